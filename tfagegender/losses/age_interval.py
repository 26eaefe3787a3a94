"""The loss that trains one distribution over years from exact ages and from age ranges."""

import keras
import tensorflow as tf

from tfagegender.losses.base import ProbabilityLoss

_MIN_TARGET_STDDEV = 0.5
_TARGET_STDDEV_PER_YEAR = 0.03
_MASKED_LOGIT = -1e9


@keras.saving.register_keras_serializable("tfagegender")
class AgeIntervalLoss(ProbabilityLoss):
    """The negative log of the predicted probability inside each label's interval.

    `y_true` has shape (batch, 2) and holds the first and last year of each label, such as `[20, 29]` or `[34, 34]`.
    Negative years give a loss of 0. `y_pred` has shape (batch, year_count), where column k is the age k.

    An exact age is instead scored by cross-entropy with a Gaussian target, whose standard deviation is
    `0.5 + 0.03 * age` years, so that it also trains the neighboring years.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        log_probabilities = self.compute_log_probabilities(y_pred)
        year_count = y_pred.shape[-1]
        years = tf.range(year_count, dtype=y_pred.dtype)
        low, high = tf.split(tf.clip_by_value(y_true, 0, year_count - 1), 2, axis=-1)

        is_inside = (low <= years) & (years <= high)
        interval_loss = -tf.reduce_logsumexp(tf.where(is_inside, log_probabilities, _MASKED_LOGIT), axis=-1)

        stddev = _MIN_TARGET_STDDEV + _TARGET_STDDEV_PER_YEAR * low
        target = tf.nn.softmax(-0.5 * tf.square((years - low) / stddev))
        exact_loss = -tf.reduce_sum(target * log_probabilities, axis=-1)

        losses = tf.where(y_true[:, 0] == y_true[:, 1], exact_loss, interval_loss)
        return tf.where(y_true[:, 0] >= 0, losses, 0.0)
