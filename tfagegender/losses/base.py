"""The base class of the losses that act on class probabilities."""

from typing import Any

import keras
import tensorflow as tf

_MIN_PROBABILITY = 1e-30


class ProbabilityLoss(keras.losses.Loss):
    """A loss whose `y_pred` holds probabilities of shape (batch, classes), or logits if `from_logits` is true."""

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def compute_log_probabilities(self, predictions: tf.Tensor) -> tf.Tensor:
        if self.from_logits:
            return tf.nn.log_softmax(predictions)
        return tf.math.log(tf.maximum(predictions, _MIN_PROBABILITY))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}
