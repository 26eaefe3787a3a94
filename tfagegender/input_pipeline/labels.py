"""The label tensors that models train on. -1 marks a missing label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfagegender.core.age_distribution import AGE_DISTRIBUTION, parse_age_ranges
from tfagegender.core.errors import UserError
from tfagegender.core.labels import MISSING
from tfagegender.datasets.split_selection import get_age_range, get_class_indices
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.model_metadata import ModelMetadata

TEACHER_PREFIX = "teacher_"
"""`teacher_TASK` holds a teacher's probabilities over the classes that the student's classifier predicts."""

type LabelTable = dict[str, NDArray[Any]]
"""Arrays with one entry for each row of a dataset."""


def create_label_table(dataset: PreparedDataset, labels: Mapping[str, Sequence[str]]) -> LabelTable:
    """Returns each task's class indices, and the first and last year of each age under `age_distribution`."""
    table = get_class_indices(dataset.rows, labels)
    if "age" in labels:
        age_ranges = [get_age_range(row, dataset) or (MISSING, MISSING) for row in dataset.rows]
        table[AGE_DISTRIBUTION] = np.array(age_ranges, np.int32)
    return table


def gather_labels(table: LabelTable, rows: tf.Tensor) -> dict[str, tf.Tensor]:
    return {name: tf.gather(values, rows) for name, values in table.items()}


def standardize_labels(y: Any, metadata: ModelMetadata) -> dict[str, tf.Tensor]:
    """Returns `y` with int32 class indices of shape (batch,), in the model's own age groups.

    Age ranges take precedence over age class indices, because the dataset's groups may differ from the model's.
    """
    if not isinstance(y, Mapping):
        raise UserError(
            f"The labels must be a dict with the keys {', '.join(metadata.labels)}, as load_dataset yields."
        )
    labels = {name: tf.convert_to_tensor(values) for name, values in y.items()}
    for task in labels.keys() & metadata.labels.keys():
        if _holds_class_indices(labels[task]):
            labels[task] = tf.cast(tf.reshape(labels[task], [-1]), tf.int32)
    if "age" not in metadata.labels:
        return labels
    if AGE_DISTRIBUTION in labels and labels[AGE_DISTRIBUTION].shape[-1] == 2:
        ranges = labels[AGE_DISTRIBUTION] = tf.cast(labels[AGE_DISTRIBUTION], tf.int32)
        group_lows, group_highs = _get_group_bounds(metadata).T
        is_inside = (group_lows <= ranges[:, :1]) & (ranges[:, 1:] <= group_highs)
        group_indices = tf.argmax(tf.cast(is_inside, tf.int32), axis=1, output_type=tf.int32)
        labels["age"] = tf.where(tf.reduce_any(is_inside, axis=1), group_indices, MISSING)
    elif metadata.age_head == "years" and "age" in labels and _holds_class_indices(labels["age"]):
        ranges = tf.gather(_get_group_bounds(metadata), tf.maximum(labels["age"], 0))
        labels.setdefault(AGE_DISTRIBUTION, tf.where(labels["age"][:, None] >= 0, ranges, MISSING))
    return labels


def get_sample_weights(labels: Mapping[str, tf.Tensor], sample_weight: Any) -> dict[str, tf.Tensor]:
    """Expands Keras's `sample_weight`, which is None, one tensor or a dict, to a float32 vector for each label."""
    weights = {}
    for name, values in labels.items():
        given = sample_weight.get(name) if isinstance(sample_weight, Mapping) else sample_weight
        weights[name] = tf.ones(tf.shape(values)[:1]) if given is None else tf.cast(tf.reshape(given, [-1]), tf.float32)
    return weights


def mask_missing_labels(
    labels: Mapping[str, tf.Tensor], sample_weight: Any = None
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """Returns labels and sample weights for stock Keras losses. A missing label becomes 0, with a weight of 0."""
    weights = get_sample_weights(labels, sample_weight)
    for name, values in labels.items():
        smallest = values if values.shape.rank == 1 else tf.reduce_min(values, axis=-1)
        weights[name] = tf.where(smallest >= 0, weights[name], 0.0)
    return {name: tf.maximum(values, 0) for name, values in labels.items()}, weights


def _holds_class_indices(values: tf.Tensor) -> bool:
    """False for one-hot or soft labels, which only a loss that the user compiles can take."""
    return bool(values.shape.rank == 1 or values.shape[-1] == 1)


def _get_group_bounds(metadata: ModelMetadata) -> NDArray[np.int32]:
    return np.array(parse_age_ranges(metadata.labels["age"]), np.int32)
