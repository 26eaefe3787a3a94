"""Score fusion: the more confident of two classifiers makes the prediction (Yaman et al., 2019, Table 1)."""

from typing import Any

import keras
import tensorflow as tf


def compute_confidence(probabilities: tf.Tensor, rule: str) -> tf.Tensor:
    """Returns the confidence under `rule` for each row of `probabilities`, which has shape (batch, classes)."""
    class_count = probabilities.shape[-1]
    ranked = tf.math.top_k(probabilities, class_count).values
    first, second = ranked[:, 0], ranked[:, 1]
    match rule:
        case "basic":
            return first
        case "d2s":
            return first - second
        case "d2sr":
            return 1 - second / first
        case "avg_diff":
            return tf.reduce_mean(ranked[:, :1] - ranked[:, 1:], axis=1)
        case "diff1":
            return tf.reduce_sum((ranked[:, :-1] - ranked[:, 1:]) / tf.range(1.0, class_count), axis=1)
    raise ValueError(f"Unknown confidence rule '{rule}'.")


def is_ear_more_confident(face: tf.Tensor, ear: tf.Tensor, rule: str) -> tf.Tensor:
    """Compares two batches of probabilities and returns a (batch, 1) boolean mask. A tie selects the face."""
    return (compute_confidence(ear, rule) > compute_confidence(face, rule))[:, None]


@keras.saving.register_keras_serializable("tfagegender")
class MaxConfidenceFusion(keras.layers.Layer):
    """Selects, for each row, the output of the more confident of a face classifier and an ear classifier.

    Args:
        rule: The confidence rule: `basic`, `d2s`, `d2sr`, `avg_diff` or `diff1`.

    Call arguments:
        probabilities: The face's and the ear's probabilities, each of shape (batch, classes).
        values: The face's and the ear's tensors to select from. Defaults to `probabilities`.
        ear_presence: An optional (batch, 1) mask. Where it is 0, the face is selected.
    """

    def __init__(self, rule: str = "basic", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule = rule

    def call(
        self, probabilities: list[tf.Tensor], values: list[tf.Tensor] | None = None, ear_presence: tf.Tensor = None
    ) -> tf.Tensor:
        face_probabilities, ear_probabilities = probabilities
        selects_ear = is_ear_more_confident(face_probabilities, ear_probabilities, self.rule)
        if ear_presence is not None:
            selects_ear &= ear_presence > 0
        face_values, ear_values = values or probabilities
        return tf.where(selects_ear, ear_values, face_values)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rule": self.rule}
