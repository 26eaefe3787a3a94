"""Temperature scaling (Guo et al., 2017)."""

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("tfagegender")
class TemperatureScaling(keras.layers.Layer):
    """Computes `softmax(logits / temperature)`. `temperature` is a non-trainable weight that starts at 1."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.temperature = self.add_weight((), "ones", trainable=False, name="temperature")

    def call(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits / self.temperature)
