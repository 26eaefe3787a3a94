"""One replica's forward pass with the multi-task loss, and the training metrics that follow from it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from tfagegender.core.age_distribution import AGE_DISTRIBUTION, YEAR_BINS, compute_regrouping_matrix, parse_age_ranges
from tfagegender.core.errors import UserError
from tfagegender.input_pipeline.feature_loader import POOLED_SUFFIX
from tfagegender.input_pipeline.labels import get_sample_weights, standardize_labels
from tfagegender.input_pipeline.loader import SECOND_AUGMENTATION_SUFFIX
from tfagegender.layers.preprocessing import compute_presence_mask
from tfagegender.storage.model_metadata import ModelMetadata

if TYPE_CHECKING:
    from tfagegender.models.classifier import AgeGenderClassifier

type Tensors = dict[str, tf.Tensor]


class ForwardPass(NamedTuple):
    outputs: Tensors
    labels: Tensors
    sample_weights: Tensors
    loss_terms: Tensors
    """This replica's part of each term and of the `total`."""
    global_batch_size: tf.Tensor


def compute_forward_pass(model: AgeGenderClassifier, x: Any, y: Any, sample_weight: Any, training: bool) -> ForwardPass:
    """Runs `model` on `x`, which holds views or cached backbone features, and computes the multi-task loss."""
    metadata = model.metadata
    x = x if isinstance(x, Mapping) else {metadata.views[0]: x}
    uses_cached_features = metadata.views[0] + POOLED_SUFFIX in x
    network = model.graph.head_network if uses_cached_features else model.network
    input_names = network.input_names if uses_cached_features else metadata.views
    if missing_inputs := set(input_names) - x.keys():
        raise UserError(f"The batch has no {' or '.join(sorted(missing_inputs))} input: it has {', '.join(x)}.")
    inputs = {name: x[name] for name in input_names}
    labels = standardize_labels(y, metadata)
    if missing_tasks := metadata.labels.keys() - labels.keys():
        raise UserError(f"The labels have no {' or '.join(sorted(missing_tasks))}: use -1 for unknown labels.")
    sample_weights = get_sample_weights({task: labels[task] for task in metadata.labels}, sample_weight)

    if training and model.loss_config.consistency:
        inputs = _append_second_augmentation(inputs, x)
        labels = {name: tf.concat([values, values], axis=0) for name, values in labels.items()}
        sample_weights = {task: tf.tile(weights, [2]) for task, weights in sample_weights.items()}

    ear_presence = compute_presence_mask(inputs["ear"])[:, 0] if "ear" in inputs else None
    if ear_presence is not None and "ear" in metadata.required_views:
        sample_weights = {task: weights * ear_presence for task, weights in sample_weights.items()}

    outputs = network(inputs, training=training)
    replica_batch_size = tf.cast(tf.shape(next(iter(inputs.values())))[0], tf.float32)
    global_batch_size = tf.distribute.get_replica_context().all_reduce("SUM", replica_batch_size)
    scaled_weights = {task: weights / global_batch_size for task, weights in sample_weights.items()}
    loss_terms = model.multitask_loss.compute_terms(
        outputs, labels, scaled_weights, ear_presence, model.trainable_variables, training
    )
    if network.losses:  # A library backbone may have regularizers.
        regularization = tf.add_n([tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in network.losses])
        loss_terms["total"] += tf.nn.scale_regularization_loss(regularization)
    return ForwardPass(outputs, labels, sample_weights, loss_terms, global_batch_size)


def _append_second_augmentation(inputs: Tensors, x: Mapping[str, tf.Tensor]) -> Tensors:
    if any(view + SECOND_AUGMENTATION_SUFFIX not in x for view in inputs):
        raise UserError("Consistency loss needs two augmentations of each image: pass consistency to load_dataset.")
    return {view: tf.concat([images, x[view + SECOND_AUGMENTATION_SUFFIX]], axis=0) for view, images in inputs.items()}


def compute_metric_values(forward_pass: ForwardPass, metadata: ModelMetadata) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
    """Returns the per-example values and weights of `TASK_accuracy` and `age_mean_error`.

    The age error is the distance in years from the predicted median to the label's interval.
    """
    outputs, labels, sample_weights = forward_pass[:3]
    predictions = {task: tf.argmax(outputs[task], axis=1, output_type=tf.int32) for task in metadata.labels}
    metric_values = {}
    if AGE_DISTRIBUTION in outputs:
        medians = tf.reduce_sum(tf.cast(tf.cumsum(outputs[AGE_DISTRIBUTION], axis=1)[:, :-1] <= 0.5, tf.int32), axis=1)
        group_by_year = compute_regrouping_matrix(YEAR_BINS, parse_age_ranges(metadata.labels["age"])).argmax(axis=1)
        predictions["age"] = tf.gather(group_by_year.astype("int32"), medians)
        low, high = tf.unstack(labels[AGE_DISTRIBUTION], axis=1)
        errors = tf.cast(tf.abs(medians - tf.clip_by_value(medians, low, high)), tf.float32)
        metric_values["age_mean_error"] = errors, tf.where(low >= 0, sample_weights["age"], 0.0)
    for task, predicted in predictions.items():
        is_correct = tf.cast(predicted == labels[task], tf.float32)
        metric_values[f"{task}_accuracy"] = is_correct, tf.where(labels[task] >= 0, sample_weights[task], 0.0)
    return metric_values
