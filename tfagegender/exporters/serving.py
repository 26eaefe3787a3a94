"""TensorFlow ops for the `serving_encoded` signature: image decoding before the model, and labels after it."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfagegender.core.age_distribution import YEAR_BINS, AgeDecoder, get_years, parse_age_ranges
from tfagegender.storage.model_metadata import ModelMetadata

_QUANTILES = (0.1, 0.5, 0.9)


def decode_views(encoded_views: Mapping[str, tf.Tensor], metadata: ModelMetadata) -> dict[str, tf.Tensor]:
    """Decodes images and resizes them to the model's input size.

    Args:
        encoded_views: JPEG or PNG strings with shape (batch,), by view. An optional view's string may be empty.
        metadata: The model's metadata.

    Returns:
        uint8 images with shape (batch, size, size, 3), by view. An empty string gives an all-zero image.
    """
    return {
        view: _decode_batch(encoded_views[view], view, metadata.image_size, view in metadata.required_views)
        for view in metadata.views
    }


def decode_outputs(probabilities: Mapping[str, tf.Tensor], metadata: ModelMetadata) -> dict[str, tf.Tensor]:
    """Converts probabilities to labels and years, as `predict` does.

    Args:
        probabilities: The outputs in `metadata.output_names`.
        metadata: The model's metadata.

    Returns:
        `probabilities`, and for each task `TASK_label` with shape (batch,) and `TASK_classes` with shape
        (batch, classes). A model of age adds `age_years` with shape (batch,) and `age_range` with shape (batch, 2).
    """
    outputs = dict(probabilities)
    class_indices = {task: tf.argmax(probabilities[task], axis=1) for task in metadata.labels}
    if "age" in metadata.labels:
        decoder = AgeDecoder(metadata.labels["age"], metadata.age_head)
        outputs["age_years"], outputs["age_range"] = _estimate_ages(probabilities[decoder.output_name], metadata)
        if metadata.age_head == "years":
            group_by_year = [decoder.select_group(one_hot) for one_hot in np.eye(len(YEAR_BINS))]
            class_indices["age"] = tf.gather(group_by_year, tf.cast(outputs["age_years"], tf.int32))
    for task, class_names in metadata.labels.items():
        outputs[f"{task}_label"] = tf.gather(class_names, class_indices[task])
        # TensorFlow Serving's row format requires a batch dimension in every output.
        outputs[f"{task}_classes"] = tf.broadcast_to(class_names, tf.shape(probabilities[task]))
    return outputs


def _decode_batch(encoded_images: tf.Tensor, view: str, size: int, is_required: bool) -> tf.Tensor:
    def decode_or_zero(encoded: tf.Tensor) -> tf.Tensor:
        return tf.cond(encoded == "", lambda: tf.zeros([size, size, 3], tf.uint8), lambda: _decode_image(encoded, size))

    assertions = []
    if is_required:
        message = f"The {view} input is required, but it holds an empty string in place of a JPEG or PNG image."
        assertions.append(tf.Assert(tf.reduce_all(encoded_images != ""), [message]))
    with tf.control_dependencies(assertions):
        return tf.map_fn(
            tf.autograph.experimental.do_not_convert(decode_or_zero),
            tf.ensure_shape(encoded_images, [None]),
            fn_output_signature=tf.TensorSpec([size, size, 3], tf.uint8),
        )


def _decode_image(encoded: tf.Tensor, size: int) -> tf.Tensor:
    # This op decodes PNG too. Unlike decode_image, it offers the DCT method that training uses.
    image = tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")
    resized = tf.cond(
        tf.size(image) > size * size * 3,
        lambda: tf.image.resize(image, [size, size], "area"),
        lambda: tf.image.resize(image, [size, size], "bilinear"),
    )
    return tf.saturate_cast(resized + 0.5, tf.uint8)


def _estimate_ages(probabilities: tf.Tensor, metadata: ModelMetadata) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the median and the central 80% interval. This is `AgeDecoder.estimate_age` for a batch, in a graph."""
    bins = YEAR_BINS if metadata.age_head == "years" else parse_age_ranges(metadata.labels["age"])
    bin_starts = np.array([age_bin.low for age_bin in bins], np.float64)
    bin_widths = np.array([len(get_years(age_bin)) for age_bin in bins], np.float64)
    probabilities = tf.cast(probabilities, tf.float64)
    cumulative = tf.cumsum(probabilities, axis=1)
    masses = cumulative[:, -1:] * np.array(_QUANTILES)
    indices = tf.searchsorted(cumulative, masses, side="right")
    excess_masses = tf.gather(cumulative, indices, batch_dims=1) - masses
    fractions = tf.clip_by_value(1 - excess_masses / tf.gather(probabilities, indices, batch_dims=1), 0, 1 - 1e-9)
    quantiles = tf.gather(bin_starts, indices) + tf.gather(bin_widths, indices) * fractions
    low, median, high = tf.unstack(tf.floor(quantiles), len(_QUANTILES), axis=1)
    if metadata.age_head != "years":
        median = tf.round(10 * tf.clip_by_value(quantiles[:, 1] - 0.5, low, high)) / 10
    return tf.cast(median, tf.float32), tf.cast(tf.stack([low, high], axis=1), tf.int32)
