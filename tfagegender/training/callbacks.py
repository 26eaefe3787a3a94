"""Calls Keras callbacks from the training loop."""

import math
from collections.abc import Mapping, Sequence

import keras

from tfagegender.core.config import TrainConfig
from tfagegender.training.checkpoints import TrainState
from tfagegender.training.trainer import Trainer


class CallbackDispatcher:
    """Gives `callbacks` the model and the logs that `fit` would give them, and records their learning rate."""

    def __init__(
        self, callbacks: Sequence[keras.callbacks.Callback], trainer: Trainer, config: TrainConfig, steps_per_epoch: int
    ) -> None:
        self._trainer = trainer
        self._task_weights = config.get_task_weights(list(trainer.model.metadata.labels))
        self._callbacks = keras.callbacks.CallbackList(
            list(callbacks), model=trainer.model, verbose=0, epochs=config.epochs, steps=steps_per_epoch
        )
        trainer.model.stop_training = False

    def __bool__(self) -> bool:
        return bool(self._callbacks.callbacks)

    def dispatch(self, hook: str, state: TrainState, *arguments: object) -> None:
        """Calls the method `hook` of each callback. A learning rate that one of them sets replaces the schedule."""
        if not self:
            return
        previous_rate = self._trainer.learning_rate
        getattr(self._callbacks, hook)(*arguments)
        if not math.isclose(self._trainer.learning_rate, previous_rate):
            state.callback_learning_rate = self._trainer.learning_rate

    def format_logs(
        self, train_metrics: Mapping[str, float], validation_metrics: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """Renames the loop's metrics as in `fit`: `loss`, `age_accuracy`, `val_loss`, `val_age_accuracy` and so on."""
        logs = {_get_log_name(name): value for name, value in train_metrics.items()}
        if validation_metrics:
            logs |= {f"val_{_get_log_name(name)}": value for name, value in validation_metrics.items()}
            logs["val_loss"] = sum(
                weight * logs.get(f"val_{task}_cross_entropy", 0.0) for task, weight in self._task_weights.items()
            )
        return logs


def _get_log_name(metric_name: str) -> str:
    group, _, name = metric_name.rpartition("/")
    if group == "accuracy":
        return f"{name}_accuracy"
    return "loss" if name == "total" else name
