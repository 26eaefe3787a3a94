"""The layers from an embedding to each task's probabilities."""

import functools

import keras

from tfagegender.core.age_distribution import AGE_DISTRIBUTION, YEAR_BINS
from tfagegender.layers import AgeSpline, ClassAggregation, TemperatureScaling
from tfagegender.layers.age import SPLINE_COEFFICIENT_COUNT
from tfagegender.models.backbones.spec import BackboneSpec
from tfagegender.models.layer_factory import LayerFactory, Tensor, relu
from tfagegender.storage.model_metadata import ModelMetadata


def build_heads(
    embedding: Tensor,
    prefix: str,
    metadata: ModelMetadata,
    backbone: BackboneSpec,
    dropout: float,
    ear_presence: Tensor | None = None,
) -> dict[str, Tensor]:
    """Returns `TASK`, `TASK_logits` and `TASK_features` for each task, and `age_distribution` for a years head.

    Args:
        embedding: A tensor of shape (batch, feature_count).
        prefix: The name of the tower that produced `embedding`, or `joined` for feature fusion.
        metadata: The tasks and the type of head.
        backbone: The backbone, which defines the hidden layers of `head="auto"`.
        dropout: The dropout rate.
        ear_presence: For feature fusion with an optional ear, the (batch, 1) mask of the rows that have one.
    """
    factory = LayerFactory(f"{prefix}_head", dropout_rate=dropout)
    if metadata.head == "adience":
        embedding = _apply_adience_block(factory, embedding, "shared", 256)
    elif backbone.build_shared_layers:
        embedding = backbone.build_shared_layers(LayerFactory(prefix, dropout_rate=dropout), embedding)

    outputs = {}
    for task in metadata.labels:
        if metadata.head == "adience":
            features = classifier_input = _apply_adience_block(factory, embedding, f"{task}.hidden", 128)
        else:
            features = embedding
            for index, units in enumerate(backbone.task_hidden_units):
                features = factory.apply_dropout(features) if index else features
                features = relu(factory.apply_dense(features, f"{task}.hidden{index}", units))
            classifier_input = factory.apply_dropout(features)
        outputs[f"{task}_features"] = features
        if task == "age" and metadata.age_head == "years":
            outputs |= _build_years_head(factory, classifier_input, metadata.labels["age"], ear_presence)
        else:
            fine_bins = metadata.get_fine_age_bins(prefix) if task == "age" else None
            outputs |= _build_class_head(factory, classifier_input, task, metadata, fine_bins, ear_presence)
    return outputs


def _build_class_head(
    factory: LayerFactory,
    features: Tensor,
    task: str,
    metadata: ModelMetadata,
    fine_bins: list[str] | None,
    ear_presence: Tensor | None,
) -> dict[str, Tensor]:
    class_names = metadata.labels[task]
    logits = _apply_classifier(factory, features, task, len(fine_bins or class_names), ear_presence)
    if fine_bins:
        name = f"{factory.prefix}.age.group_logits"
        logits = ClassAggregation(fine_bins, class_names, logits=True, dtype="float32", name=name)(logits)
    probabilities = TemperatureScaling(dtype="float32", name=f"{factory.prefix}.{task}.calibration")(logits)
    return {task: probabilities, f"{task}_logits": logits}


def _build_years_head(
    factory: LayerFactory, features: Tensor, groups: list[str], ear_presence: Tensor | None
) -> dict[str, Tensor]:
    prefix = f"{factory.prefix}.age"
    coefficients = _apply_classifier(factory, features, "age", SPLINE_COEFFICIENT_COUNT, ear_presence)
    year_logits = AgeSpline(dtype="float32", name=f"{prefix}.spline")(coefficients)
    distribution = TemperatureScaling(dtype="float32", name=f"{prefix}.calibration")(year_logits)
    aggregation = functools.partial(ClassAggregation, [str(year) for year in YEAR_BINS], groups, dtype="float32")
    return {
        "age": aggregation(name=f"{prefix}.groups")(distribution),
        "age_logits": aggregation(logits=True, name=f"{prefix}.group_logits")(year_logits),
        AGE_DISTRIBUTION: distribution,
        f"{AGE_DISTRIBUTION}_logits": year_logits,
    }


def _apply_classifier(
    factory: LayerFactory, features: Tensor, task: str, units: int, ear_presence: Tensor | None
) -> Tensor:
    prefix = f"{factory.prefix}.{task}"
    dense = functools.partial(keras.layers.Dense, units, dtype="float32")
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    logits = dense(kernel_initializer=initializer, name=f"{prefix}.classifier")(features)
    if ear_presence is None:
        return logits
    ear_bias = dense(use_bias=False, kernel_initializer="zeros", name=f"{prefix}.ear_bias")(ear_presence)
    return keras.layers.Add(dtype="float32", name=f"{prefix}.add_ear_bias")([logits, ear_bias])


def _apply_adience_block(factory: LayerFactory, x: Tensor, name: str, units: int) -> Tensor:
    """A hidden layer of Liu, Zhou and Zhu (2020): dense, batch normalization, dropout and ReLU."""
    x = factory.apply_dense(x, name, units)
    x = factory.apply_batch_norm(x, f"{name}_norm")
    return relu(factory.apply_dropout(x))
