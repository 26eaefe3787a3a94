"""ResNet (He et al., 2016), with the stride in the bottleneck's 3x3 convolution as in torchvision."""

from collections.abc import Sequence

import keras

from tfagegender.models.layer_factory import LayerFactory, Tensor, apply_max_pool, relu

type _ConvConfig = tuple[int, int, int]
"""Filters, kernel size and stride."""


def build_resnet(factory: LayerFactory, x: Tensor, *, depths: Sequence[int], bottleneck: bool) -> Tensor:
    x = factory.apply_conv(x, "conv1", 64, 7, 2)
    x = apply_max_pool(relu(factory.apply_batch_norm(x, "bn1")))
    for stage, depth in enumerate(depths, start=1):
        factory.stage = stage
        filters = 32 * 2**stage
        for index in range(depth):
            stride = 2 if index == 0 and stage > 1 else 1
            if bottleneck:
                convolutions = [(filters, 1, 1), (filters, 3, stride), (4 * filters, 1, 1)]
            else:
                convolutions = [(filters, 3, stride), (filters, 3, 1)]
            x = _build_residual_block(factory, x, f"layer{stage}.{index}", convolutions, stride)
    return x


def _build_residual_block(
    factory: LayerFactory, x: Tensor, name: str, convolutions: Sequence[_ConvConfig], stride: int
) -> Tensor:
    shortcut = x
    for index, convolution in enumerate(convolutions, start=1):
        x = factory.apply_conv(relu(x) if index > 1 else x, f"{name}.conv{index}", *convolution)
        x = factory.apply_batch_norm(x, f"{name}.bn{index}")
    if stride > 1 or shortcut.shape[-1] != x.shape[-1]:
        shortcut = factory.apply_conv(shortcut, f"{name}.downsample.0", x.shape[-1], 1, stride)
        shortcut = factory.apply_batch_norm(shortcut, f"{name}.downsample.1")
    return relu(keras.layers.Add()([shortcut, x]))
