"""Simulated occlusion, sepia toning, gamma changes and underexposure."""

import tensorflow as tf

# Each corruption's probability at a strength of 1.
_OCCLUSION_PROBABILITY = 0.2
_SEPIA_PROBABILITY = 0.06
_GAMMA_PROBABILITY = 0.3
_UNDEREXPOSURE_PROBABILITY = 0.06

_SEPIA_GAINS = (1.15, 0.95, 0.7)
# Center x, center y, radius x, radius y and the maximum shift of the center, as fractions of the side.
_OCCLUDERS = (
    (0.5, 0.74, 0.34, 0.24, 0.05),  # A small mask.
    (0.5, 0.78, 0.46, 0.3, 0.05),  # A large mask.
    (0.5, 0.34, 0.32, 0.08, 0.05),  # Sunglasses.
    (0.5, 0.5, 0.18, 0.18, 0.5),  # A hand.
)


def apply_corruptions(image: tf.Tensor, seed: tf.Tensor, strength: float) -> tf.Tensor:
    """Randomly corrupts a square float image in [0, 255]. `strength` scales the probability of each corruption."""
    random_values = tf.random.stateless_uniform([15], seed)
    choices, occlusion_values = random_values[:4], random_values[4:13]
    gamma, brightness = tf.unstack(random_values[13:])
    corruptions = (
        (_OCCLUSION_PROBABILITY, lambda: _add_occlusion(image, occlusion_values)),
        (_SEPIA_PROBABILITY, lambda: tf.reduce_mean(image, axis=2, keepdims=True) * _SEPIA_GAINS),
        (_GAMMA_PROBABILITY, lambda: 255 * (tf.maximum(image, 0) / 255) ** (0.7 + 0.8 * gamma)),
        (_UNDEREXPOSURE_PROBABILITY, lambda: image * (0.1 + 0.4 * brightness)),
    )
    for choice, (probability, corrupt_image) in zip(tf.unstack(choices), corruptions, strict=True):
        image = tf.cond(choice < probability * strength, corrupt_image, lambda image=image: image)
    return image


def _add_occlusion(image: tf.Tensor, random_values: tf.Tensor) -> tf.Tensor:
    """Fills a rounded rectangle with a nearly gray color. `random_values` are uniform in [0, 1)."""
    occluder_choice, shift, scale, brightness, tint = tf.split(random_values, [1, 2, 2, 1, 3])
    occluder = tf.gather(_OCCLUDERS, tf.cast(occluder_choice[0] * len(_OCCLUDERS), tf.int32))
    center = occluder[:2] + (2 * shift - 1) * occluder[4]
    radii = occluder[2:4] * (0.75 + 0.5 * scale)
    coordinates = tf.linspace(0.0, 1.0, image.shape[0])[:, None]
    distances = tf.square(tf.square((coordinates - center) / radii))
    is_inside = distances[None, :, 0] + distances[:, None, 1] < 1
    return tf.where(is_inside[..., None], 255 * brightness**0.7 * (0.8 + 0.4 * tint), image)
