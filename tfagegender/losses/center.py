"""Center loss (Wen et al., 2016), as in equation 1 of Yaman et al. (2019)."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("tfagegender")
class CenterLoss(keras.layers.Layer):
    """Half the squared distance from each feature vector to the center of its class.

    It is a layer because it has state. During training the centers move by Wen's update rule, not by the optimizer.
    A call adds `loss_weight` times the mean loss to the model through `add_loss`.

    Args:
        num_classes: The number of classes.
        loss_weight: The weight of the loss, which the paper calls lambda.
        update_rate: The rate at which the centers move, which the paper calls alpha.
        normalize: Whether to scale the features to unit length first. Raw features can have a squared length in the
            hundreds, and then outweigh the cross-entropy.

    Call arguments:
        features: A float tensor of shape (batch, feature_count).
        labels: Class indices of shape (batch,). A negative index gives a loss of 0.

    Returns:
        The unweighted losses, of shape (batch,).
    """

    def __init__(
        self,
        num_classes: int,
        loss_weight: float = 1.0,
        update_rate: float = 0.5,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.num_classes = num_classes
        self.loss_weight = loss_weight
        self.update_rate = update_rate
        self.normalize = normalize

    def build(self, features_shape: tuple[int | None, ...]) -> None:
        shape = (self.num_classes, features_shape[-1])
        self.centers = self.add_weight(shape, "zeros", trainable=False, aggregation="none", name="centers")

    def call(self, features: tf.Tensor, labels: tf.Tensor, training: bool = False) -> tf.Tensor:
        losses = self.compute_example_losses(features, labels, training)
        self.add_loss(self.loss_weight * tf.reduce_mean(losses))
        return losses

    def compute_example_losses(self, features: tf.Tensor, labels: tf.Tensor, training: bool) -> tf.Tensor:
        """Like a call, but leaves the weighting and the reduction to the caller."""
        features = tf.cast(features, tf.float32)
        features = tf.math.l2_normalize(features, axis=1) if self.normalize else features
        one_hot = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), self.num_classes)
        offsets = (features - one_hot @ self.centers) * tf.reduce_sum(one_hot, axis=1, keepdims=True)
        if training:
            totals = [tf.matmul(one_hot, tf.stop_gradient(offsets), transpose_a=True), tf.reduce_sum(one_hot, axis=0)]
            # The rule is not linear in the counts, so averaging the replicas' updates would differ from one device.
            offset_sums, counts = tf.distribute.get_replica_context().all_reduce("SUM", totals)
            self.centers.assign_add(self.update_rate * offset_sums / (1 + counts[:, None]))
        return 0.5 * tf.reduce_sum(tf.square(offsets), axis=-1)

    def compute_output_shape(self, features_shape: tuple[int | None, ...]) -> tuple[int | None]:
        return (features_shape[0],)

    def get_config(self) -> dict[str, Any]:
        names = ("num_classes", "loss_weight", "update_rate", "normalize")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
