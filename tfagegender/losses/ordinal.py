"""Order loss (Liu, Zhou and Zhu, 2020, section 3.3.2)."""

import keras
import tensorflow as tf

from tfagegender.losses.base import ProbabilityLoss


@keras.saving.register_keras_serializable("tfagegender")
class OrderLoss(ProbabilityLoss):
    """The expected distance from the true class: the sum over k of `p[k] * abs(k - label)`.

    `y_true` holds class indices of shape (batch,). A negative index gives a loss of 0.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        labels = tf.reshape(y_true, [-1, 1])
        distances = tf.abs(tf.range(y_pred.shape[-1], dtype=y_pred.dtype) - labels)
        probabilities = tf.exp(self.compute_log_probabilities(y_pred))
        return tf.reduce_sum(tf.where(labels >= 0, probabilities * distances, 0.0), axis=-1)
