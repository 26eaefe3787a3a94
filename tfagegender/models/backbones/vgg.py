"""VGG (Simonyan and Zisserman, 2015)."""

from collections.abc import Sequence

import keras

from tfagegender.models.layer_factory import LayerFactory, Tensor, relu


def build_vgg(factory: LayerFactory, x: Tensor, *, depths: Sequence[int]) -> Tensor:
    layer_index = 0  # PyTorch's numbering also counts the ReLU and pooling layers.
    for stage, (depth, filters) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True)):
        factory.stage = stage
        for _ in range(depth):
            x = relu(factory.apply_conv(x, f"features.{layer_index}", filters, 3, use_bias=True))
            layer_index += 2
        x = keras.layers.MaxPooling2D(2)(x)
        layer_index += 1
    return x


def pool_and_flatten(feature_maps: Tensor) -> Tensor:
    return keras.layers.Flatten()(keras.layers.AdaptiveAveragePooling2D(7)(feature_maps))


def build_embedding(factory: LayerFactory, pooled_features: Tensor) -> Tensor:
    return relu(factory.apply_dense(pooled_features, "pre_logits.fc1", 4096))


def build_shared_layers(factory: LayerFactory, embedding: Tensor) -> Tensor:
    return relu(factory.apply_dense(factory.apply_dropout(embedding), "pre_logits.fc2", 4096))
