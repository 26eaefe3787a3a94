"""The optimizers of `train`."""

import keras
import tensorflow as tf

from tfagegender.core.config import TrainConfig


@keras.saving.register_keras_serializable("tfagegender")
class SynchronizedLossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Skips a step if the gradients of any replica overflow. Keras checks only the first replica's."""

    def check_finite(self, grads: list[tf.Tensor]) -> tf.Tensor:
        has_overflow = tf.cast(~super().check_finite(grads), tf.float32)
        return tf.distribute.get_replica_context().all_reduce("SUM", has_overflow) == 0


def create_optimizer(config: TrainConfig) -> keras.optimizers.Optimizer:
    if config.optimizer == "sgd":
        return keras.optimizers.SGD(config.learning_rate, momentum=0.9)
    if config.optimizer == "adam":
        return keras.optimizers.Adam(config.learning_rate)
    optimizer = keras.optimizers.AdamW(config.learning_rate, config.weight_decay)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer
