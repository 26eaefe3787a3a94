"""Augmentation as a pure function of a seed, so that a resumed run sees the same pixels.

The private functions take float images in [0, 255], and `random_values` that are uniform in [-1, 1).
"""

import math

import tensorflow as tf

from tfagegender.core.config import TrainConfig
from tfagegender.input_pipeline.corruptions import apply_corruptions

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_MAX_NOISE_AMPLITUDE = 12.0
_WARP_VALUE_COUNT = 7


def augment_views(images: dict[str, tf.Tensor], seed: tf.Tensor, config: TrainConfig) -> dict[str, tf.Tensor]:
    """Augments the views of one example.

    The flip, color, blur and noise are properties of the photo, so the views share them. Each has its own warp.

    Args:
        images: A square uint8 image for each view.
        seed: An integer tensor of shape (2,).
        config: The strength of each augmentation.

    Returns:
        A uint8 image of shape (config.image_size, config.image_size, 3) for each view.
    """
    value_counts = [1, 2, 3, 6] + [_WARP_VALUE_COUNT] * len(images)
    random_values = tf.random.stateless_uniform([sum(value_counts)], seed, -1, 1)
    flip_values, blur_values, noise_values, color_values, *warp_values = tf.split(random_values, value_counts)
    flip_sign = tf.where(flip_values[0] < 0, -1.0, 1.0) if config.flip else 1.0
    augmented = {}
    for index, (view, pixels) in enumerate(images.items()):
        image = _warp_image(tf.cast(pixels, tf.float32), warp_values[index], flip_sign, config)
        if config.blur:
            image = _reduce_resolution(image, blur_values, config)
        if config.grain:
            image = _sharpen_and_add_noise(image, noise_values, seed, config)
        if config.color_jitter or config.saturation or config.grey:
            image = _jitter_color(image, color_values, config)
        if config.erase:
            image = _erase_rectangle(image, seed * 2 + index + 1, config)
        if config.spoil:
            image = apply_corruptions(image, seed * 3 + index + 1, config.spoil)
        augmented[view] = tf.saturate_cast(image + 0.5, tf.uint8)
    return augmented


def _should_apply(random_value: tf.Tensor, probability: float) -> tf.Tensor:
    return random_value < 2 * probability - 1


def _warp_image(image: tf.Tensor, random_values: tf.Tensor, flip_sign: tf.Tensor, config: TrainConfig) -> tf.Tensor:
    """Resizes, flips, zooms, rotates, translates and changes the perspective in one resampling."""
    zoom, rotation, shift_x, shift_y, perspective_x, perspective_y, perspective_choice = tf.unstack(random_values)
    scale, angle = 1 + zoom * config.zoom, rotation * math.radians(config.tilt)
    cos, sin = scale * tf.cos(angle), scale * tf.sin(angle)
    perspective = tf.where(_should_apply(perspective_choice, 0.5), config.perspective, 0.0)
    # This maps output to input coordinates, both normalized to [-0.5, 0.5].
    homography = tf.stack(
        [cos * flip_sign, -sin, shift_x * config.shift,
         sin * flip_sign, cos, shift_y * config.shift,
         perspective_x * perspective, perspective_y * perspective, 1.0]
    )  # fmt: skip
    size, input_size = config.image_size, float(image.shape[0])
    normalize = [[1 / size, 0, 0.5 / size - 0.5], [0, 1 / size, 0.5 / size - 0.5], [0, 0, 1]]
    denormalize = [[input_size, 0, (input_size - 1) / 2], [0, input_size, (input_size - 1) / 2], [0, 0, 1]]
    transform = tf.reshape(tf.constant(denormalize) @ tf.reshape(homography, [3, 3]) @ tf.constant(normalize), [1, 9])
    warped = tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=transform[:, :8] / transform[:, 8:],
        output_shape=[size, size],
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
    return tf.reshape(warped, [size, size, 3])


def _reduce_resolution(image: tf.Tensor, random_values: tf.Tensor, config: TrainConfig) -> tf.Tensor:
    """Simulates a small face by downsampling to between 25% and 75% of the size and upsampling again."""
    size = config.image_size

    def resample_image() -> tf.Tensor:
        reduced_size = tf.cast(size * (0.5 + 0.25 * random_values[1]), tf.int32)
        return tf.image.resize(tf.image.resize(image, [reduced_size, reduced_size], "area"), [size, size])

    return tf.cond(_should_apply(random_values[0], config.blur), resample_image, lambda: image)


def _sharpen_and_add_noise(
    image: tf.Tensor, random_values: tf.Tensor, seed: tf.Tensor, config: TrainConfig
) -> tf.Tensor:
    """A model that has trained only on blurry crops is unstable on the high frequencies of a sharp photo."""

    def add_high_frequencies() -> tf.Tensor:
        detail = image - tf.nn.avg_pool2d(image[None], 3, 1, "SAME")[0]
        noise = tf.random.stateless_uniform([*image.shape[:2], 1], -seed - 1, -1, 1) * _MAX_NOISE_AMPLITUDE
        return image + (1 + random_values[1]) * detail + (1 + random_values[2]) / 2 * noise

    return tf.cond(_should_apply(random_values[0], config.grain), add_high_frequencies, lambda: image)


def _erase_rectangle(image: tf.Tensor, seed: tf.Tensor, config: TrainConfig) -> tf.Tensor:
    """Random erasing: fills a rectangle of 20% to 60% of each side with one color."""
    choice, center, extent, color = tf.split(tf.random.stateless_uniform([8], seed, -1, 1), [1, 2, 2, 3])

    def fill_rectangle() -> tf.Tensor:
        is_inside = tf.abs(tf.linspace(-1.0, 1.0, config.image_size)[:, None] - center) < 0.4 + 0.2 * extent
        return tf.where((is_inside[:, None, 0] & is_inside[None, :, 1])[..., None], 127.5 * (1 + color), image)

    return tf.cond(_should_apply(choice[0], config.erase), fill_rectangle, lambda: image)


def _jitter_color(image: tf.Tensor, random_values: tf.Tensor, config: TrainConfig) -> tf.Tensor:
    """Changes the saturation, color cast, contrast and brightness with one matrix and one offset."""
    brightness, contrast, saturation, red, blue, grayscale_choice = tf.unstack(random_values)
    brightness, contrast = 1 + brightness * config.color_jitter, 1 + contrast * config.color_jitter
    saturation = tf.where(_should_apply(grayscale_choice, config.grey), 0.0, 1 + saturation * config.saturation)
    color_cast = 1 + tf.stack([red, 0.0, blue]) * (config.saturation / 4) * saturation
    matrix = (saturation * tf.eye(3) + (1 - saturation) * tf.constant(_LUMA_WEIGHTS)[:, None]) * color_cast
    transformed = tf.reshape(image, [-1, 3]) @ (matrix * brightness * contrast)
    return tf.reshape(transformed, image.shape) + brightness * (1 - contrast) * tf.reduce_mean(image)
