"""Dropout for distributed training."""

import keras
import tensorflow as tf

_REPLICA_SEED_STRIDE = 1_000_003


@keras.saving.register_keras_serializable("tfagegender")
class PerReplicaDropout(keras.layers.Dropout):
    """Dropout with a different mask on each replica. `keras.layers.Dropout` draws the same mask on all of them."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or not self.rate:
            return inputs
        seed = tf.cast(self.seed_generator.next(), tf.int64)
        replica_id = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        replica_seed = seed + replica_id * [_REPLICA_SEED_STRIDE, 0]
        return tf.nn.experimental.stateless_dropout(inputs, self.rate, replica_seed, noise_shape=self.noise_shape)
