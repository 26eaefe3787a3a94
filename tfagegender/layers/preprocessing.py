"""Layers that act on input images."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
IMAGENET_SCALE = tuple(1 / (255 * std) for std in _IMAGENET_STD)
IMAGENET_OFFSET = tuple(-mean / std for mean, std in zip(_IMAGENET_MEAN, _IMAGENET_STD, strict=True))


@keras.saving.register_keras_serializable("tfagegender")
class PixelNormalization(keras.layers.Layer):
    """Computes `pixels * scale + offset` from RGB pixels in [0, 255]. The defaults are ImageNet's statistics.

    Args:
        scale: One factor for each output channel.
        offset: One offset for each output channel.
        bgr: Whether to reverse the channels first, as weights that come from Caffe expect.
    """

    def __init__(
        self,
        scale: Sequence[float] = IMAGENET_SCALE,
        offset: Sequence[float] = IMAGENET_OFFSET,
        bgr: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.scale = tuple(map(float, scale))
        self.offset = tuple(map(float, offset))
        self.bgr = bgr

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        images = tf.cast(pixels, tf.float32)
        images = tf.reverse(images, [-1]) if self.bgr else images
        return tf.cast(tf.nn.bias_add(images * tf.constant(self.scale), self.offset), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale, "offset": self.offset, "bgr": self.bgr}


@keras.saving.register_keras_serializable("tfagegender")
class AreaResizing(keras.layers.Layer):
    """Downsamples square images to `size` pixels by area averaging.

    It uses matrix products because `tf.image.resize(method="area")` has no gradient and no ONNX equivalent.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, images: tf.Tensor) -> tf.Tensor:
        input_size = images.shape[1]
        edges = np.linspace(0, input_size, self.size + 1)
        coverage = np.clip(edges - np.arange(input_size)[:, None], 0, 1)
        matrix = tf.constant(np.diff(coverage, axis=1) * self.size / input_size, images.dtype)
        resized_columns = tf.transpose(images, [0, 3, 1, 2]) @ matrix
        resized = tf.transpose(resized_columns, [0, 1, 3, 2]) @ matrix
        return tf.transpose(resized, [0, 3, 2, 1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}


@keras.saving.register_keras_serializable("tfagegender")
class PresenceMask(keras.layers.Layer):
    """Maps uint8 images to a (batch, 1) mask: 0 for an all-zero image, which marks a missing view, and 1 otherwise."""

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        return compute_presence_mask(pixels)


def compute_presence_mask(pixels: tf.Tensor) -> tf.Tensor:
    flattened = tf.cast(tf.reshape(pixels, [-1, int(np.prod(pixels.shape[1:]))]), tf.float32)
    return tf.minimum(tf.reduce_max(flattened, axis=1, keepdims=True), 1.0)
