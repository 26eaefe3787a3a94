"""MobileNetV3-Large (Howard et al., 2019), the default backbone, with a sixth of ResNet-18's arithmetic."""

from typing import NamedTuple

import keras

from tfagegender.models.layer_factory import LayerFactory, Tensor, relu


class _BlockConfig(NamedTuple):
    kernel_size: int
    expanded_filters: int
    output_filters: int
    stride: int = 1
    squeeze_filters: int = 0


_BLOCK_GROUPS = (
    (_BlockConfig(3, 64, 24, 2), _BlockConfig(3, 72, 24)),
    (_BlockConfig(5, 72, 40, 2, 24), _BlockConfig(5, 120, 40, 1, 32), _BlockConfig(5, 120, 40, 1, 32)),
    (_BlockConfig(3, 240, 80, 2), _BlockConfig(3, 200, 80), _BlockConfig(3, 184, 80), _BlockConfig(3, 184, 80)),
    (_BlockConfig(3, 480, 112, 1, 120), _BlockConfig(3, 672, 112, 1, 168)),
    (_BlockConfig(5, 672, 160, 2, 168), _BlockConfig(5, 960, 160, 1, 240), _BlockConfig(5, 960, 160, 1, 240)),
)


def build_mobilenet_blocks(factory: LayerFactory, x: Tensor, group_count: int) -> Tensor:
    """Builds the stem and the first `group_count` groups of inverted residual blocks."""
    x = factory.apply_conv(x, "conv_stem", 16, 3, 2)
    shortcut = _hard_swish(factory.apply_batch_norm(x, "bn1"))
    x = factory.apply_depthwise_conv(shortcut, "blocks.0.0.conv_dw", 3, 1)
    x = relu(factory.apply_batch_norm(x, "blocks.0.0.bn1"))
    x = factory.apply_conv(x, "blocks.0.0.conv_pw", 16, 1)
    x = keras.layers.Add()([shortcut, factory.apply_batch_norm(x, "blocks.0.0.bn2")])
    for group_index, blocks in enumerate(_BLOCK_GROUPS[:group_count], start=1):
        factory.stage += blocks[0].stride - 1
        for block_index, block in enumerate(blocks):
            name = f"blocks.{group_index}.{block_index}"
            x = _build_inverted_residual(factory, x, name, block, use_hard_swish=group_index > 2)
    return x


def build_mobilenet(factory: LayerFactory, x: Tensor) -> Tensor:
    x = build_mobilenet_blocks(factory, x, len(_BLOCK_GROUPS))
    x = factory.apply_conv(x, "blocks.6.0.conv", 960, 1)
    return _hard_swish(factory.apply_batch_norm(x, "blocks.6.0.bn1"))


def build_embedding(factory: LayerFactory, pooled_features: Tensor) -> Tensor:
    return _hard_swish(factory.apply_dense(pooled_features, "conv_head", 1280))


def _hard_swish(x: Tensor) -> Tensor:
    return keras.layers.Activation("hard_silu")(x)


def _build_inverted_residual(
    factory: LayerFactory, inputs: Tensor, name: str, block: _BlockConfig, use_hard_swish: bool
) -> Tensor:
    activation = _hard_swish if use_hard_swish else relu
    x = factory.apply_conv(inputs, f"{name}.conv_pw", block.expanded_filters, 1)
    x = activation(factory.apply_batch_norm(x, f"{name}.bn1"))
    x = factory.apply_depthwise_conv(x, f"{name}.conv_dw", block.kernel_size, block.stride)
    x = activation(factory.apply_batch_norm(x, f"{name}.bn2"))
    if block.squeeze_filters:
        gate = keras.layers.GlobalAveragePooling2D(keepdims=True)(x)
        gate = relu(factory.apply_conv(gate, f"{name}.se.conv_reduce", block.squeeze_filters, 1, use_bias=True))
        gate = factory.apply_conv(gate, f"{name}.se.conv_expand", block.expanded_filters, 1, use_bias=True)
        x = keras.layers.Multiply()([x, keras.layers.Activation("hard_sigmoid")(gate)])
    x = factory.apply_conv(x, f"{name}.conv_pwl", block.output_filters, 1)
    x = factory.apply_batch_norm(x, f"{name}.bn3")
    has_shortcut = block.stride == 1 and inputs.shape[-1] == block.output_filters
    return keras.layers.Add()([inputs, x]) if has_shortcut else x
