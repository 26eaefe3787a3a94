"""SigLIP 2 (Tschannen et al., 2025) on keras-hub's encoder, which has no converter for Hugging Face's files."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import safetensors

from tfagegender.core.config import PRETRAINED_IMAGE_SIZE, SIGLIP_IMAGE_SIZE
from tfagegender.layers import AreaResizing, CenterTokenPooling, PixelNormalization
from tfagegender.models.backbones import mobilenet
from tfagegender.models.backbones.download import download_weights
from tfagegender.models.backbones.library import freeze_leading_layers, import_keras_hub, standardize_features
from tfagegender.models.layer_factory import STAGE_COUNT, LayerFactory, Tensor, relu
from tfagegender.storage.weights import Weights

NORMALIZATION: dict[str, Any] = {"scale": (2 / 255,) * 3, "offset": (-1.0,) * 3}
_REPOSITORY = "google/siglip2-base-patch16-224"
_PATCH_SIZE = 16
_POOLED_BLOCKS = (8, 10, 12)
"""The tokens after these blocks, counted from 1, hold details of age that the pooled output loses."""
_TOKEN_SIZE = 768
_FEATURE_COUNT = (1 + len(_POOLED_BLOCKS)) * _TOKEN_SIZE
_EMBEDDING_SIZE = 256


def extract_siglip_features(factory: LayerFactory, images: Tensor) -> tuple[None, Tensor]:
    """Returns the encoder's pooled output and the mean central tokens of three blocks: 3,072 features in all."""
    _, backbone = _build_backbone(f"{factory.prefix}.backbone")
    freeze_leading_layers(backbone, factory.frozen_stages)
    return None, backbone(images)


def build_siglip_embedding(factory: LayerFactory, features: Tensor) -> Tensor:
    """One hidden layer, which gives a lower log loss on age than a linear head does, even with 1,500 rows."""
    standardized_features = factory.apply_dropout(standardize_features(factory, features))
    return relu(factory.apply_dense(standardized_features, "hidden", _EMBEDDING_SIZE))


def extract_siglip_and_mobilenet_features(factory: LayerFactory, pixels: Tensor) -> tuple[None, Tensor]:
    """The backbone of `face_large`. Returns SigLIP's features, followed by MobileNet's embedding."""
    _, siglip_features = extract_siglip_features(factory, PixelNormalization(**NORMALIZATION)(pixels))
    images = PixelNormalization()(AreaResizing(PRETRAINED_IMAGE_SIZE)(pixels))
    feature_maps = mobilenet.build_mobilenet(factory, images)
    # The embedding counts as part of the last stage here, so that it is frozen and cached with the rest.
    last_stage = dataclasses.replace(factory, stage=STAGE_COUNT - 1)
    mobilenet_features = mobilenet.build_embedding(last_stage, keras.layers.GlobalAveragePooling2D()(feature_maps))
    return None, keras.layers.Concatenate()([siglip_features, mobilenet_features])


def build_siglip_and_mobilenet_embedding(factory: LayerFactory, features: Tensor) -> Tensor:
    """Concatenates both networks' embeddings, so that a linear head can add their logits."""
    siglip_embedding = build_siglip_embedding(factory, features[:, :_FEATURE_COUNT])
    return keras.layers.Concatenate()([siglip_embedding, features[:, _FEATURE_COUNT:]])


def load_siglip_weights() -> Weights:
    """Returns one tower's weights, named without the tower's prefix."""
    path = download_weights(_REPOSITORY, "use a model that needs no download, such as face", size="1.5 GB")
    with keras.StatelessScope(initialize_variables=False):  # Only the variables' order and shapes are needed.
        encoder, backbone = _build_backbone("backbone")
    with safetensors.safe_open(path, "numpy") as checkpoint:
        values = {id(variable): value for variable, value in _map_checkpoint(encoder, checkpoint)}
    return {
        f"backbone/{index}": np.ascontiguousarray(values[id(variable)]).reshape(variable.shape)
        for index, variable in enumerate(backbone.weights)
    }


def _build_backbone(name: str) -> tuple[Any, keras.Model]:
    encoder = import_keras_hub().models.SigLIPVisionEncoder(
        patch_size=_PATCH_SIZE,
        hidden_dim=_TOKEN_SIZE,
        num_layers=12,
        num_heads=12,
        intermediate_dim=3072,
        intermediate_activation="gelu_approximate",
        image_shape=(SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE, 3),
    )
    pooling = CenterTokenPooling((SIGLIP_IMAGE_SIZE // _PATCH_SIZE) ** 2, border=2)
    token_features = [pooling(encoder.encoder_layers[block - 1].output) for block in _POOLED_BLOCKS]
    features = keras.layers.Concatenate()([encoder.output, *token_features])
    return encoder, keras.Model(encoder.input["images"], features, name=name)


def _map_checkpoint(encoder: Any, checkpoint: Any) -> Iterator[tuple[keras.Variable, Any]]:
    """Yields each variable of `encoder` with its value in `checkpoint`, up to a reshape."""

    def read_tensor(name: str) -> Any:
        return checkpoint.get_tensor(f"vision_model.{name}")

    embedding, head = encoder.embedding, encoder.head
    yield embedding.position_ids, np.arange(embedding.num_positions)
    yield embedding.position_embedding.embeddings, read_tensor("embeddings.position_embedding.weight")
    yield embedding.patch_embedding.kernel, read_tensor("embeddings.patch_embedding.weight").transpose(2, 3, 1, 0)
    yield embedding.patch_embedding.bias, read_tensor("embeddings.patch_embedding.bias")
    yield head.probe, read_tensor("head.probe")

    # PyTorch's MultiheadAttention stores the query, key and value projections as one matrix.
    projections = head.attention.query_dense, head.attention.key_dense, head.attention.value_dense
    kernels, biases = (np.split(read_tensor(f"head.attention.in_proj_{name}"), 3) for name in ("weight", "bias"))
    for projection, kernel, bias in zip(projections, kernels, biases, strict=True):
        yield projection.kernel, kernel.T
        yield projection.bias, bias

    layers = {
        "post_layernorm": encoder.post_layer_norm,
        "head.attention.out_proj": head.attention.output_dense,
        "head.layernorm": head.layer_norm,
        "head.mlp.fc1": head.mlp.fc1,
        "head.mlp.fc2": head.mlp.fc2,
    }
    for index, block in enumerate(encoder.encoder_layers):
        block_layers = {
            "self_attn.q_proj": block.self_attn.query_dense,
            "self_attn.k_proj": block.self_attn.key_dense,
            "self_attn.v_proj": block.self_attn.value_dense,
            "self_attn.out_proj": block.self_attn.output_dense,
            "layer_norm1": block.layer_norm1,
            "layer_norm2": block.layer_norm2,
            "mlp.fc1": block.mlp.fc1,
            "mlp.fc2": block.mlp.fc2,
        }
        layers |= {f"encoder.layers.{index}.{name}": layer for name, layer in block_layers.items()}
    for name, layer in layers.items():
        kernel, bias = layer.weights  # For layer normalization, these are gamma and beta.
        yield kernel, read_tensor(f"{name}.weight").T
        yield bias, read_tensor(f"{name}.bias")
