"""Batch normalization."""

from typing import Any

import keras
import tensorflow as tf

EPSILON = 1e-5
_MOMENTUM = 0.9


@keras.saving.register_keras_serializable("tfagegender")
class FusedBatchNormalization(keras.layers.Layer):
    """PyTorch's batch normalization on TensorFlow's fused kernel, which Keras 3 does not use.

    It takes inputs of shape (batch, channels) or (batch, height, width, channels). Each replica normalizes its own
    batch, and the moving statistics are averaged so that all replicas hold the same values.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        def add_channel_weight(name: str, initializer: str, trainable: bool) -> Any:
            return self.add_weight(
                (input_shape[-1],), initializer, trainable=trainable, autocast=False, aggregation="none", name=name
            )

        self.gamma = add_channel_weight("gamma", "ones", trainable=True)
        self.beta = add_channel_weight("beta", "zeros", trainable=True)
        self.mean = add_channel_weight("mean", "zeros", trainable=False)
        self.variance = add_channel_weight("variance", "ones", trainable=False)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        uses_batch_statistics = bool(training and self.trainable)
        is_vector = inputs.shape.rank == 2
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs[:, None, None] if is_vector else inputs,
            *(tf.convert_to_tensor(weight.value) for weight in (self.gamma, self.beta, self.mean, self.variance)),
            epsilon=EPSILON,
            is_training=uses_batch_statistics,
            exponential_avg_factor=1 - _MOMENTUM,
        )
        if uses_batch_statistics:
            mean, variance = average_across_replicas([mean, variance])
            self.mean.assign(mean)
            self.variance.assign(variance)
        return outputs[:, 0, 0] if is_vector else outputs

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def average_across_replicas(vectors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the mean of each vector over the replicas, using a single all-reduce."""
    context = tf.distribute.get_replica_context()
    if not vectors or context is None or context.num_replicas_in_sync == 1:
        return vectors
    mean = context.all_reduce("MEAN", tf.stop_gradient(tf.concat(vectors, axis=0)))
    return list(tf.split(mean, [vector.shape[0] for vector in vectors]))
