"""Pooling for vision transformers."""

import math
from typing import Any

import keras
import tensorflow as tf

_EPSILON = 1e-6


@keras.saving.register_keras_serializable("tfagegender")
class CenterTokenPooling(keras.layers.Layer):
    """Layer-normalizes patch tokens and averages the central ones, which cover the face in a face crop.

    It maps (batch, token_count, channels) to (batch, channels).

    Args:
        token_count: The number of tokens, which form a square grid.
        border: The number of tokens to ignore at each edge of the grid.
    """

    def __init__(self, token_count: int, border: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.token_count = token_count
        self.border = border

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        side = math.isqrt(self.token_count)
        grid = tf.reshape(tf.cast(tokens, tf.float32), [-1, side, side, tokens.shape[-1]])
        center = grid[:, self.border : side - self.border, self.border : side - self.border]
        mean, variance = tf.nn.moments(center, axes=[3], keepdims=True)
        pooled = tf.reduce_mean((center - mean) * tf.math.rsqrt(variance + _EPSILON), axis=[1, 2])
        return tf.cast(pooled, self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], input_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "token_count": self.token_count, "border": self.border}
