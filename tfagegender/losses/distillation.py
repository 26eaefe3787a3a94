"""Knowledge distillation (Hinton, Vinyals and Dean, 2015)."""

import keras
import tensorflow as tf

from tfagegender.losses.base import ProbabilityLoss


@keras.saving.register_keras_serializable("tfagegender")
class DistillationLoss(ProbabilityLoss):
    """The Kullback-Leibler divergence from a teacher's probabilities to the student's.

    `y_true` holds the teacher's probabilities, of shape (batch, classes). An all-zero row gives a loss of 0.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.math.xlogy(y_true, y_true) - y_true * self.compute_log_probabilities(y_pred), axis=-1)
