"""The multi-task loss that `fit` and `train.py` share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagegender.core.age_distribution import AGE_DISTRIBUTION
from tfagegender.core.config import LossConfig
from tfagegender.input_pipeline.labels import TEACHER_PREFIX
from tfagegender.losses.age_interval import AgeIntervalLoss
from tfagegender.losses.center import CenterLoss
from tfagegender.losses.consistency import ConsistencyLoss
from tfagegender.losses.distillation import DistillationLoss
from tfagegender.losses.ordinal import OrderLoss
from tfagegender.storage.model_metadata import ModelMetadata

type Tensors = Mapping[str, tf.Tensor]

_UNREDUCED_LOSS_KWARGS: dict[str, Any] = {"from_logits": True, "reduction": None, "dtype": "float32"}


class MultiTaskLoss(keras.layers.Layer):
    """Computes `beta * age + (1 - beta) * gender + l2`, where each task's loss is a weighted sum of terms.

    `beta` is `config.beta`, the weight of the age task. A model with one task gives that task the weight 1.

    Args:
        metadata: The model's tasks and heads.
        config: The weights of the terms.
        output_shapes: The shape of each output of `AgeGenderClassifier.network`.
    """

    def __init__(self, metadata: ModelMetadata, config: LossConfig, output_shapes: Mapping[str, Any]) -> None:
        super().__init__(dtype="float32", name="multitask_loss")
        self._config = config
        self._predicts_years = metadata.age_head == "years"
        self._task_weights = config.get_task_weights(list(metadata.labels))
        # Score fusion holds two independent classifiers, whose outputs are prefixed with their view.
        self._prefixes = ("face_", "ear_") if metadata.fusion == "score" else ("",)
        self.center_losses = {}
        for prefix in self._prefixes if config.center_loss else ():
            for task, class_names in metadata.labels.items():
                normalize = config.center_features == "unit"
                center_loss = CenterLoss(len(class_names), update_rate=config.center_rate, normalize=normalize)
                center_loss.build(output_shapes[f"{prefix}{task}_features"])
                self.center_losses[prefix + task] = center_loss
        self.built = True

    def compute_terms(
        self,
        outputs: Tensors,
        labels: Tensors,
        sample_weights: Tensors,
        ear_presence: tf.Tensor | None,
        trainable_variables: Sequence[keras.Variable],
        training: bool,
    ) -> dict[str, tf.Tensor]:
        """Returns this replica's part of each unweighted term and of the weighted `total`. The parts sum over replicas.

        Args:
            outputs: The outputs of `AgeGenderClassifier.network`. With consistency loss, the second half of the batch
                is another augmentation of the first half.
            labels: The result of `standardize_labels`.
            sample_weights: For each task, weights of shape (batch,), already divided by the global batch size so that
                a label has the same weight in every batch and on every replica.
            ear_presence: A (batch,) mask that limits score fusion's ear classifier to the rows with an ear.
            trainable_variables: The variables whose kernels the L2 term covers.
            training: Whether to update the class centers.
        """
        terms, total = {}, tf.zeros([])
        for prefix in self._prefixes:
            for task, task_weight in self._task_weights.items():
                row_weights = sample_weights[task]
                if prefix == "ear_" and ear_presence is not None:
                    row_weights *= ear_presence
                classes = tf.where(row_weights > 0, labels[task], -1)
                for name, weight, losses in self._compute_task_terms(prefix, task, outputs, labels, classes, training):
                    term = tf.reduce_sum(losses * row_weights)
                    terms[f"{prefix}{task}_{name}"] = term
                    total += task_weight * weight * term
        if self._config.l2:
            kernels = [variable.value for variable in trainable_variables if variable.name == "kernel"]
            terms["l2"] = tf.nn.scale_regularization_loss(sum(map(tf.nn.l2_loss, kernels), tf.zeros([])))
            total += self._config.l2 * terms["l2"]
        return {"total": total, **terms}

    def _compute_task_terms(
        self, prefix: str, task: str, outputs: Tensors, labels: Tensors, classes: tf.Tensor, training: bool
    ) -> Iterator[tuple[str, float, tf.Tensor]]:
        """Yields the name, the weight and the per-example losses of each term."""
        config, class_logits = self._config, outputs[f"{prefix}{task}_logits"]
        if task == "age" and self._predicts_years:
            logits = outputs[f"{prefix}{AGE_DISTRIBUTION}_logits"]
            is_labelled = labels[AGE_DISTRIBUTION][:, 0] >= 0
            label_losses = AgeIntervalLoss(**_UNREDUCED_LOSS_KWARGS)(labels[AGE_DISTRIBUTION], logits)
        else:
            logits, is_labelled = class_logits, classes >= 0
            label_losses = tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(classes, logits.shape[-1]), logits)
        if config.label_smoothing:
            uniform_losses = -tf.reduce_mean(tf.nn.log_softmax(logits), axis=-1)
            label_losses += config.label_smoothing * (uniform_losses - label_losses)

        teacher_probabilities = labels.get(TEACHER_PREFIX + task)
        label_weight = 1.0 if teacher_probabilities is None else 1 - config.teacher_weight
        yield "cross_entropy", label_weight, tf.where(is_labelled, label_losses, 0.0)
        if teacher_probabilities is not None:
            yield (
                "distillation",
                config.teacher_weight,
                DistillationLoss(**_UNREDUCED_LOSS_KWARGS)(teacher_probabilities, logits),
            )
        if config.order_loss and task == "age":
            yield "order", config.order_loss, OrderLoss(**_UNREDUCED_LOSS_KWARGS)(classes, class_logits)
        if config.center_loss:
            features = outputs[f"{prefix}{task}_features"]
            center_loss = self.center_losses[prefix + task]
            yield "center", config.center_loss, center_loss.compute_example_losses(features, classes, training)
        if config.consistency and training:
            divergences = ConsistencyLoss(**_UNREDUCED_LOSS_KWARGS)(*tf.split(logits, 2))
            yield "consistency", config.consistency, tf.where(is_labelled, tf.tile(divergences, [2]), 0.0)
