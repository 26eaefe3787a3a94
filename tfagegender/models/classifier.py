"""The Keras model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagegender.core.config import LossConfig
from tfagegender.core.errors import UserError
from tfagegender.input_pipeline.labels import mask_missing_labels, standardize_labels
from tfagegender.layers import FusedBatchNormalization
from tfagegender.layers.normalization import average_across_replicas
from tfagegender.losses.multitask import MultiTaskLoss
from tfagegender.models.backbones.registry import get_backbone_spec
from tfagegender.models.forward_pass import ForwardPass, compute_forward_pass, compute_metric_values
from tfagegender.models.graph import ClassifierGraph
from tfagegender.models.layer_factory import Tensor
from tfagegender.models.precision import use_precision
from tfagegender.storage.model_metadata import ModelMetadata
from tfagegender.storage.weights import StoredModel, Weights


@keras.saving.register_keras_serializable("tfagegender")
class AgeGenderClassifier(keras.Model):
    """A functional model from face and ear crops to age and gender probabilities.

    Create one with `tfagegender.create_model` or `tfagegender.load_model`. The input is a dict with a uint8 RGB
    tensor of shape (batch, image_size, image_size, 3) for each of `metadata.views`. The output is a dict of float32
    probabilities: `age` (batch, group_count), `gender` (batch, 2) and, for a years head, `age_distribution`
    (batch, 101). If it is compiled without a loss, it uses the multi-task loss of `loss_config`.

    A view is one crop of a person, `face` or `ear`, and a tower is the backbone that reads it. A years head predicts
    one distribution over the ages 0 to 100, and sums it into the age groups.

    Args:
        metadata: The architecture, the class names and the crop policy.
        loss_config: The weights of the loss terms.
        dropout: The dropout rate in the heads.
        frozen_stages: For each tower, the number of leading stages that do not train.
        freeze_batch_norm: Whether batch normalization keeps its weights and statistics.

    Example:

    ```python
    model = tfagegender.create_model("DATA", fusion="feature", center_loss=0.1)
    model.compile(optimizer="adam")
    model.fit(tfagegender.load_dataset("DATA", "train", image_size=128, batch_size=32), epochs=4)
    ```
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        loss_config: LossConfig | None = None,
        dropout: float = 0.0,
        frozen_stages: Mapping[str, int] | None = None,
        freeze_batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        graph = ClassifierGraph(metadata, dropout, frozen_stages or {})
        super().__init__(graph.inputs, {name: graph.outputs[name] for name in metadata.output_names}, **kwargs)
        self.metadata = metadata
        self.graph = graph
        self.loss_config = loss_config or LossConfig()
        self.dropout_rate = dropout
        output_shapes = {name: output.shape for name, output in graph.outputs.items()}
        self.multitask_loss = MultiTaskLoss(metadata, self.loss_config, output_shapes)
        metric_names = [f"{task}_accuracy" for task in metadata.labels]
        metric_names += ["age_mean_error"] if metadata.age_head == "years" else []
        self.task_metrics = {name: keras.metrics.Mean(name) for name in metric_names}
        for layer in self._flatten_layers() if freeze_batch_norm else ():
            if isinstance(layer, FusedBatchNormalization | keras.layers.BatchNormalization):
                layer.trainable = False

    @classmethod
    def from_stored(cls, stored: StoredModel, **kwargs: Any) -> AgeGenderClassifier:
        """Returns a model with the weights of `stored`. `kwargs` go to the constructor."""
        model = cls(stored.metadata, **kwargs)
        weights = get_backbone_spec(stored.metadata).add_omitted_weights(stored)
        if model.get_named_variables().keys() != weights.keys():
            raise UserError("The weights do not match the architecture in model.json: restore the original files.")
        model.set_named_weights(weights)
        return model

    @property
    def network(self) -> keras.Model:
        """The same layers as a model that also returns the intermediate tensors.

        These are `TASK_logits` (before temperature scaling), `TASK_features` (the input of the task's classifier)
        and `TOWER_maps` (a convolutional backbone's last feature maps). Score fusion has no logits of its own, and
        returns its two classifiers' outputs with the prefixes `face_` and `ear_`.
        """
        return self.graph.network

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> dict[str, Tensor]:
        # A dataset may hold more views than this model takes.
        views = {view: inputs[view] for view in self.metadata.views} if isinstance(inputs, Mapping) else inputs
        return dict(super().call(views, training=training))

    def predict_probabilities(self, views: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The function that exported models compute."""
        return dict(self(dict(views), training=False))

    def get_named_variables(self) -> dict[str, keras.Variable]:
        """Returns the weights by `LAYER/WEIGHT`. A nested backbone's weights are numbered, as their names repeat."""
        return {
            f"{layer.name}/{index if isinstance(layer, keras.Model) else weight.name}": weight
            for layer in self.layers
            for index, weight in enumerate(layer.weights)
        }

    def get_named_weights(self) -> Weights:
        return {name: np.asarray(variable.numpy()) for name, variable in self.get_named_variables().items()}

    def set_named_weights(self, weights: Weights) -> None:
        variables = self.get_named_variables()
        for name, value in weights.items():
            variables[name].assign(value.astype(variables[name].dtype, copy=False))

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        # The task metrics belong to the multi-task loss, and are not updated under another loss.
        unused = list(self.task_metrics.values()) if self.compiled and self.loss is not None else []
        return [metric for metric in super().metrics if metric not in unused]

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        if self.loss is not None:
            logs: dict[str, tf.Tensor] = super().train_step(data)
            self._synchronize_batch_norm()
            return logs
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        return self._update_metrics(x, self.apply_gradient_step(x, y, sample_weight))

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        if self.loss is not None:
            return dict(super().test_step(data))
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        return self._update_metrics(x, compute_forward_pass(self, x, y, sample_weight, training=False))

    def apply_gradient_step(self, x: Any, y: Any, sample_weight: Any = None) -> ForwardPass:
        """Updates the weights from one replica's batch. Both `fit` and `train.py` train through this method."""
        variables = self.trainable_variables
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in variables])
            forward_pass = compute_forward_pass(self, x, y, sample_weight, training=True)
            scaled_loss = self.optimizer.scale_loss(forward_pass.loss_terms["total"])
        self.optimizer.apply(tape.gradient(scaled_loss, variables), variables)
        self._synchronize_batch_norm()
        return forward_pass

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> tf.Tensor:
        """Returns the compiled loss with missing labels masked, or else the multi-task loss of a new forward pass."""
        if getattr(self, "loss", None) is None:
            return compute_forward_pass(self, x, y, sample_weight, training).loss_terms["total"]
        labels, sample_weights = mask_missing_labels(self._select_output_labels(y), sample_weight)
        return super().compute_loss(x, labels, {name: y_pred[name] for name in labels}, sample_weights, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, tf.Tensor]:
        labels = self._select_output_labels(y)
        _, sample_weights = mask_missing_labels(labels, sample_weight)
        return dict(super().compute_metrics(x, labels, {name: y_pred[name] for name in labels}, sample_weights))

    def _select_output_labels(self, y: Any) -> dict[str, tf.Tensor]:
        labels = standardize_labels(y, self.metadata)
        return {name: labels[name] for name in self.metadata.output_names if name in labels}

    def _update_metrics(self, x: Any, forward_pass: ForwardPass) -> dict[str, tf.Tensor]:
        # Each replica holds a part of the loss, and the tracker takes their mean.
        replica_count = tf.distribute.get_replica_context().num_replicas_in_sync
        loss_tracker = next(metric for metric in self.metrics if metric.name == "loss")
        loss_tracker.update_state(
            forward_pass.loss_terms["total"] * replica_count, forward_pass.global_batch_size / replica_count
        )
        for name, (values, weights) in compute_metric_values(forward_pass, self.metadata).items():
            self.task_metrics[name].update_state(values, weights)
        return self.compute_metrics(x, forward_pass.labels, forward_pass.outputs, forward_pass.sample_weights)

    def _synchronize_batch_norm(self) -> None:
        """Averages the statistics of `keras.layers.BatchNormalization`, which each replica updates separately."""
        if tf.distribute.get_replica_context().num_replicas_in_sync > 1:
            statistics = [weight for weight in self.weights if weight.name in ("moving_mean", "moving_variance")]
            means = average_across_replicas([tf.convert_to_tensor(weight.value) for weight in statistics])
            for weight, mean in zip(statistics, means, strict=True):
                weight.assign(mean)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "metadata": self.metadata.to_dict(),
            "loss_config": dataclasses.asdict(self.loss_config),
            "dropout": self.dropout_rate,
            "precision": self.compute_dtype,
            "frozen_layers": [index for index, layer in enumerate(self._list_graph_layers()) if not layer.trainable],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> AgeGenderClassifier:
        metadata = ModelMetadata.from_dict(config["metadata"], "The model's config")
        with use_precision(config["precision"]):
            model = cls(metadata, LossConfig(**config["loss_config"]), config["dropout"], name=config["name"])
        frozen_layers = set(config["frozen_layers"])
        # Setting `trainable` also sets it on the sublayers, which come later in the list.
        for index, layer in enumerate(model._list_graph_layers()):
            if layer.trainable == (index in frozen_layers):
                layer.trainable = not layer.trainable
        return model

    def _list_graph_layers(self) -> list[keras.layers.Layer]:
        return [sublayer for layer in self.layers for sublayer in layer._flatten_layers()]
