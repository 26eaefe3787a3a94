"""Consistency loss, which makes predictions invariant to augmentation."""

import keras
import tensorflow as tf

from tfagegender.losses.base import ProbabilityLoss


@keras.saving.register_keras_serializable("tfagegender")
class ConsistencyLoss(ProbabilityLoss):
    """The symmetric Kullback-Leibler divergence `(KL(p, q) + KL(q, p)) / 2`.

    Both arguments are predictions of shape (batch, classes), for two augmentations of the same images.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        log_p, log_q = self.compute_log_probabilities(y_true), self.compute_log_probabilities(y_pred)
        return tf.reduce_sum((tf.exp(log_p) - tf.exp(log_q)) * (log_p - log_q), axis=-1) / 2
