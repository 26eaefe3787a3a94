"""Layers of the age heads."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfagegender.core.age_distribution import YEAR_COUNT, compute_regrouping_matrix, parse_age_ranges

SPLINE_COEFFICIENT_COUNT = 18
_EPSILON = 1e-20


@functools.cache
def get_spline_basis() -> NDArray[np.float32]:
    """Returns cubic B-splines at the years 0 to 100, with shape (SPLINE_COEFFICIENT_COUNT, 101).

    The knots are uniform in sqrt(age + 1), since appearance changes fastest in childhood. They are about 1.5 years
    apart at age 0, 7 years apart at 30 and 10 years apart at 70. Stored weights depend on these values.
    """
    warped_ages = np.sqrt(np.arange(YEAR_COUNT) + 1)
    positions = np.interp(warped_ages, warped_ages[[0, -1]], [1, SPLINE_COEFFICIENT_COUNT - 2])
    distances = np.abs(positions - np.arange(SPLINE_COEFFICIENT_COUNT)[:, None])
    basis = (np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6
    return basis.astype(np.float32)


@keras.saving.register_keras_serializable("tfagegender")
class AgeSpline(keras.layers.Layer):
    """Expands 18 spline coefficients to logits for the years 0 to 100.

    The logits are smooth over years, so a small dataset suffices to train the `Dense(18)` layer before this one.
    """

    def call(self, coefficients: tf.Tensor) -> tf.Tensor:
        return coefficients @ tf.constant(get_spline_basis(), coefficients.dtype)


@keras.saving.register_keras_serializable("tfagegender")
class ClassAggregation(keras.layers.Layer):
    """Sums the probabilities of fine age bins into coarser age groups.

    Args:
        bins: The input classes, such as `["0-9", "10-19", "20+"]`.
        groups: The output classes, such as `["0-19", "20+"]`.
        logits: Whether the inputs and the outputs are logits rather than probabilities.
    """

    def __init__(self, bins: Sequence[str], groups: Sequence[str], logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bins = tuple(bins)
        self.groups = tuple(groups)
        self.logits = logits
        self._matrix = compute_regrouping_matrix(parse_age_ranges(bins), parse_age_ranges(groups))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        matrix = tf.constant(self._matrix, inputs.dtype)
        return tf.math.log(tf.nn.softmax(inputs) @ matrix + _EPSILON) if self.logits else inputs @ matrix

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bins": self.bins, "groups": self.groups, "logits": self.logits}
