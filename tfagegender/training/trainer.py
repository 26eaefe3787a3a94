"""One distributed training step, and the variables that it changes."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tfagegender.core.config import TrainConfig
from tfagegender.input_pipeline.labels import LabelTable, gather_labels
from tfagegender.input_pipeline.loader import Batch
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.models.forward_pass import compute_metric_values
from tfagegender.storage.weights import Weights
from tfagegender.training.optimizers import SynchronizedLossScaleOptimizer, create_optimizer


class Trainer:
    """Runs `AgeGenderClassifier.apply_gradient_step` on every replica of `strategy`.

    Args:
        model: A model that was created in the scope of `strategy`.
        config: The optimizer's settings.
        label_table: The labels of every row of the dataset.
        strategy: The distribution strategy.
        head_only: Whether the batches hold cached features. Checkpoints then omit the frozen backbone.
    """

    def __init__(
        self,
        model: AgeGenderClassifier,
        config: TrainConfig,
        label_table: LabelTable,
        strategy: tf.distribute.Strategy,
        head_only: bool = False,
    ) -> None:
        self.model = model
        self.strategy = strategy
        self._label_table = label_table
        self._network = model.graph.head_network if head_only else model.network
        self._uses_loss_scaling = model.compute_dtype == "float16"
        with strategy.scope():
            self._optimizer = create_optimizer(config)
            optimizer = SynchronizedLossScaleOptimizer(self._optimizer) if self._uses_loss_scaling else self._optimizer
            model.compile(optimizer, auto_scale_loss=False)
            optimizer.build(model.trainable_variables)
        self._step = tf.function(self._run_distributed_step, autograph=False)

    @property
    def learning_rate(self) -> float:
        return float(self._optimizer.learning_rate.numpy())

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._optimizer.learning_rate = value

    def run_step(self, batch: Batch, stop_requested: bool = False) -> dict[str, tf.Tensor]:
        """Returns the sums over all replicas of `loss/TERM`, `right/TASK`, `labelled/TASK` and `stop_requests`."""
        return dict(self._step(batch, tf.constant(float(stop_requested))))

    def _run_distributed_step(self, batch: Batch, stop_requested: tf.Tensor) -> dict[str, tf.Tensor]:
        sums = self.strategy.run(self.run_replica_step, (batch, stop_requested))
        return {name: self.strategy.experimental_local_results(value)[0] for name, value in sums.items()}

    def run_replica_step(self, batch: Batch, stop_requested: tf.Tensor) -> dict[str, tf.Tensor]:
        forward_pass = self.model.apply_gradient_step(batch, gather_labels(self._label_table, batch["row"]))
        values = {f"loss/{name}": value for name, value in forward_pass.loss_terms.items()}
        metric_values = compute_metric_values(forward_pass, self.model.metadata)
        for task in self.model.metadata.labels:
            is_correct, weights = metric_values[f"{task}_accuracy"]
            values[f"right/{task}"] = tf.reduce_sum(is_correct * weights)
            values[f"labelled/{task}"] = tf.reduce_sum(weights)
        values["stop_requests"] = stop_requested
        sums = tf.distribute.get_replica_context().all_reduce("SUM", tf.stack(list(values.values())))
        return dict(zip(values, tf.unstack(sums), strict=True))

    def get_model_weights(self) -> Weights:
        """Returns the weights of the layers that the batches pass through."""
        return _read_variables(self._get_model_variables())

    def get_state(self) -> Weights:
        """Returns the value of every variable that a step changes."""
        return _read_variables(self._get_state_variables())

    def restore_state(self, state: Weights) -> None:
        for name, variable in self._get_state_variables().items():
            # The loss scale is absent if the run began in another precision.
            if name in state or not name.startswith("loss_scale/"):
                variable.assign(state[name])

    def _get_model_variables(self) -> dict[str, keras.Variable]:
        layer_names = {layer.name for layer in self._network.layers}
        variables = self.model.get_named_variables()
        return {name: variable for name, variable in variables.items() if name.rpartition("/")[0] in layer_names}

    def _get_state_variables(self) -> dict[str, keras.Variable]:
        seed_states = [variable for variable in self._network.variables if variable.name == "seed_generator_state"]
        variables = {
            **self._get_model_variables(),
            **{f"centers/{task}": layer.centers for task, layer in self.model.multitask_loss.center_losses.items()},
            **{f"dropout/{index}": variable for index, variable in enumerate(seed_states)},
            **{f"optimizer/{index}": variable for index, variable in enumerate(self._optimizer.variables)},
        }
        if self._uses_loss_scaling:
            variables["loss_scale/scale"] = self.model.optimizer.dynamic_scale
            variables["loss_scale/steps"] = self.model.optimizer.step_counter
        return variables


def _read_variables(variables: Mapping[str, keras.Variable]) -> Weights:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
