"""Named layers, from which the built-in backbones and the heads are assembled."""

from dataclasses import dataclass
from typing import Any

import keras

from tfagegender.layers import CpuConv2D, CpuDepthwiseConv2D, FusedBatchNormalization, PerReplicaDropout

type Tensor = Any

STAGE_COUNT = 5
"""A backbone halves the resolution five times. Layers after its pooling are in stage 5 and are never frozen."""
_CHANNEL_FUSION_CHANNELS = 6


@dataclass
class LayerFactory:
    """Creates and applies layers that are named `PREFIX.NAME`, where NAME is the name in timm's checkpoints.

    Attributes:
        prefix: The tower or head that the layers belong to, such as `face` or `joined_head`.
        frozen_stages: Layers are not trainable while `stage` is below this.
        dropout_rate: The rate of `apply_dropout`.
        stage: The current stage, which a backbone increments when it halves the resolution.
    """

    prefix: str
    frozen_stages: int = 0
    dropout_rate: float = 0.0
    stage: int = 0

    def get_layer_kwargs(self, name: str) -> dict[str, Any]:
        return {"name": f"{self.prefix}.{name}", "trainable": self.stage >= self.frozen_stages}

    def apply_conv(
        self, x: Tensor, name: str, filters: int, kernel_size: int, stride: int = 1, use_bias: bool = False
    ) -> Tensor:
        x, padding = _pad_symmetrically(x, kernel_size, stride)
        kwargs = self.get_layer_kwargs(name)
        # If frozen, channel fusion's first kernel would weight both views equally, which is intensity fusion.
        kwargs["trainable"] |= x.shape[-1] == _CHANNEL_FUSION_CHANNELS
        layer = CpuConv2D(
            filters, kernel_size, stride, padding, use_bias=use_bias, kernel_initializer="he_normal", **kwargs
        )
        return layer(x)

    def apply_depthwise_conv(self, x: Tensor, name: str, kernel_size: int, stride: int) -> Tensor:
        x, padding = _pad_symmetrically(x, kernel_size, stride)
        return CpuDepthwiseConv2D(kernel_size, stride, padding, use_bias=False, **self.get_layer_kwargs(name))(x)

    def apply_batch_norm(self, x: Tensor, name: str) -> Tensor:
        return FusedBatchNormalization(**self.get_layer_kwargs(name))(x)

    def apply_dense(self, x: Tensor, name: str, units: int) -> Tensor:
        return keras.layers.Dense(units, **self.get_layer_kwargs(name))(x)

    def apply_dropout(self, x: Tensor) -> Tensor:
        return PerReplicaDropout(self.dropout_rate)(x) if self.dropout_rate else x


def _pad_symmetrically(x: Tensor, kernel_size: int, stride: int) -> tuple[Tensor, str]:
    """PyTorch pads both sides equally. TensorFlow's "same" padding does so only at stride 1."""
    if stride == 1:
        return x, "same"
    return (keras.layers.ZeroPadding2D(kernel_size // 2)(x) if kernel_size > 1 else x), "valid"


def relu(x: Tensor) -> Tensor:
    return keras.layers.ReLU()(x)


def apply_max_pool(x: Tensor) -> Tensor:
    """Pools 3x3 windows at stride 2. It follows a ReLU, so zero padding changes no maximum."""
    return keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
