"""Convolutions that compute the same values as Keras's, and train faster on a CPU."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

_MAX_MATMUL_OUTPUT_SIZE = 7
_MAX_MATMUL_KERNEL_SIZE = 5


@keras.saving.register_keras_serializable("tfagegender")
class CpuConv2D(keras.layers.Conv2D):
    """A `Conv2D` that trains with matrix multiplications (im2col) where that is faster on a CPU.

    oneDNN reorders the kernel at every call. For 1x1 kernels and small feature maps that costs more than the
    arithmetic, and a matrix multiplication is up to four times as fast.
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.trainable and self._can_use_matmul(inputs)):
            return super().call(inputs)
        kernel = tf.cast(self.kernel.value, inputs.dtype)
        if self.kernel_size[0] == self.strides[0] == 1:
            outputs = _multiply_patches(inputs, kernel)
        else:
            outputs = _convolve_with_im2col(inputs, kernel, self.strides[0], self.padding.upper())
        if self.use_bias:
            outputs = tf.nn.bias_add(outputs, tf.cast(self.bias.value, inputs.dtype))
        return self.activation(outputs)

    def _can_use_matmul(self, inputs: tf.Tensor) -> bool:
        if not _has_simple_geometry(self) or self.groups > 1 or not inputs.shape[1:].is_fully_defined():
            return False
        kernel_size, output_size = self.kernel_size[0], self.compute_output_shape(inputs.shape)[1]
        is_pointwise = kernel_size == self.strides[0] == 1
        is_small = kernel_size <= _MAX_MATMUL_KERNEL_SIZE and output_size <= _MAX_MATMUL_OUTPUT_SIZE
        return (is_pointwise or is_small) and not tf.config.list_physical_devices("GPU")


@keras.saving.register_keras_serializable("tfagegender")
class CpuDepthwiseConv2D(keras.layers.DepthwiseConv2D):
    """A `DepthwiseConv2D` whose kernels larger than 3x3 train several times faster on a CPU.

    oneDNN has only a slow reference implementation of their kernel gradient. TensorFlow uses its own implementation
    for an op with explicit padding, so this layer requests the gradient with explicit padding.
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or self.kernel_size[0] <= 3 or not _has_simple_geometry(self):
            return super().call(inputs)
        strides, padding = [1, *self.strides, 1], self.padding.upper()
        pad_size = self.kernel_size[0] // 2 if padding == "SAME" else 0
        explicit_padding = [[0, 0], [pad_size, pad_size], [pad_size, pad_size], [0, 0]]

        @tf.custom_gradient
        def convolve(images: tf.Tensor, kernel: tf.Tensor) -> Any:
            def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                return (
                    tf.nn.depthwise_conv2d_backprop_input(tf.shape(images), kernel, upstream, strides, padding),
                    tf.nn.depthwise_conv2d_backprop_filter(images, kernel.shape, upstream, strides, explicit_padding),
                )

            return tf.nn.depthwise_conv2d(images, kernel, strides, padding), compute_gradients

        outputs = convolve(inputs, tf.cast(self.kernel.value, inputs.dtype))
        if self.use_bias:
            outputs = tf.nn.bias_add(outputs, tf.cast(self.bias.value, inputs.dtype))
        return self.activation(outputs)


def _has_simple_geometry(layer: CpuConv2D | CpuDepthwiseConv2D) -> bool:
    """The fast paths cover square, odd, undilated kernels with symmetric padding, in channels-last layout."""
    is_square = len(set(layer.kernel_size)) == len(set(layer.strides)) == 1
    is_symmetric = layer.kernel_size[0] % 2 == 1 and (layer.padding == "valid" or layer.strides[0] == 1)
    return is_square and is_symmetric and max(layer.dilation_rate) == 1 and layer.data_format == "channels_last"


def _multiply_patches(patches: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    filter_count = kernel.shape[-1]
    outputs = tf.reshape(patches, [-1, patches.shape[-1]]) @ tf.reshape(kernel, [-1, filter_count])
    return tf.reshape(outputs, [-1, *patches.shape[1:3], filter_count])


def _extract_patches(
    images: tf.Tensor, size: int, stride: int = 1, padding: str = "SAME", flipped: bool = False
) -> tf.Tensor:
    """Returns each output position's inputs, concatenated along the channels. SAME requires `stride=1`."""
    if padding == "SAME":
        images = tf.pad(images, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
    _, height, width, channel_count = images.shape
    positions = np.arange(height * width, dtype=np.int32).reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(positions, (size, size))[::stride, ::stride]
    windows = windows[..., ::-1, ::-1] if flipped else windows
    patches = tf.gather(tf.reshape(images, [-1, height * width, channel_count]), windows.ravel(), axis=1)
    return tf.reshape(patches, [-1, *windows.shape[:2], size * size * channel_count])


def _convolve_with_im2col(inputs: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    size, _, channel_count, filter_count = kernel.shape

    @tf.custom_gradient
    def convolve(images: tf.Tensor, weights: tf.Tensor) -> Any:
        patches = _extract_patches(images, size, stride, padding)

        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            flat_patches = tf.reshape(patches, [-1, patches.shape[-1]])
            flat_upstream = tf.reshape(upstream, [-1, filter_count])
            kernel_gradient = tf.reshape(tf.matmul(flat_patches, flat_upstream, transpose_a=True), weights.shape)
            if padding != "SAME":
                return tf.nn.conv2d_transpose(upstream, weights, tf.shape(images), stride, padding), kernel_gradient
            # The input gradient is the upstream gradient convolved with the flipped kernel.
            upstream_patches = tf.reshape(_extract_patches(upstream, size, flipped=True), [-1, size**2 * filter_count])
            flat_kernel = tf.reshape(tf.transpose(weights, [2, 0, 1, 3]), [channel_count, -1])
            input_gradient = tf.matmul(upstream_patches, flat_kernel, transpose_b=True)
            return tf.reshape(input_gradient, tf.shape(images)), kernel_gradient

        return _multiply_patches(patches, weights), compute_gradients

    return convolve(inputs, kernel)
