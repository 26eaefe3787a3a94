"""The training loop: steps, validation after each epoch, checkpoints and signals."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfagegender.core.config import TrainConfig
from tfagegender.core.console import create_progress_bar, log_info
from tfagegender.core.errors import TrainingStoppedError, UserError
from tfagegender.core.signals import STOP_SIGNALS, handle_signals
from tfagegender.evaluation.batch_inference import OutputProvider
from tfagegender.input_pipeline.feature_loader import FeaturePipeline
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.training.callbacks import CallbackDispatcher
from tfagegender.training.checkpoints import CheckpointManager, TrainState
from tfagegender.training.schedules import compute_learning_rate
from tfagegender.training.strategy import broadcast_from_chief, has_accelerator, is_chief
from tfagegender.training.summary_writer import SummaryWriter
from tfagegender.training.trainer import Trainer
from tfagegender.training.validation import ValidationResult, validate_model

_STEPS_PER_SYNC = 16
"""Reading a step's result makes the host wait for the device, so fast steps are read in groups of this size."""


class TrainingLoop:
    """Trains for `config.epochs`, and writes checkpoints and TensorBoard summaries to the directory `run`."""

    def __init__(
        self,
        trainer: Trainer,
        config: TrainConfig,
        train_pipeline: InputPipeline | FeaturePipeline,
        validation_pipeline: InputPipeline,
        predictor: OutputProvider,
        run: str,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> None:
        self._trainer = trainer
        self._config = config
        self._train_pipeline = train_pipeline
        self._validation_pipeline = validation_pipeline
        self._predictor = predictor
        self._is_chief = is_chief(trainer.strategy)
        self._checkpoints = CheckpointManager(run)
        self._summary_writer = SummaryWriter(run if self._is_chief else None)
        self._steps_per_epoch = train_pipeline.count_steps(config.batch_size)
        self._callbacks = CallbackDispatcher(callbacks, trainer, config, self._steps_per_epoch)
        self._state = TrainState()
        self._last_save_time = time.monotonic()

    def run(self, validate_initial_weights: bool = False) -> TrainState:
        """Trains from the last checkpoint, if there is one.

        Args:
            validate_initial_weights: Whether the initial weights are kept if no epoch improves on them.
        """
        self._restore_checkpoint()
        config, state = self._config, self._state
        if validate_initial_weights and state.step == 0:
            self._validate_initial_weights()
        batches = iter(
            self._trainer.strategy.distribute_datasets_from_function(
                lambda context: self._train_pipeline.build_training_dataset(config, state.step, context)
            )
        )
        step_count = config.epochs * self._steps_per_epoch
        with (
            create_progress_bar(total=step_count, initial=state.step, unit="step", disable=not self._is_chief) as bar,
            _defer_stop_signals() as stop_event,
            self._train_pipeline.report_corrupt_shards(),
            contextlib.closing(self._summary_writer),
        ):
            self._callbacks.dispatch("on_train_begin", state)
            while len(state.history) < config.epochs and not self._trainer.model.stop_training:
                bar.set_description(f"Epoch {len(state.history) + 1}/{config.epochs}", refresh=False)
                self._callbacks.dispatch("on_epoch_begin", state, len(state.history))
                self._train_epoch(batches, bar, stop_event)
                self._end_epoch()
            self._callbacks.dispatch("on_train_end", state)
        return state

    def _restore_checkpoint(self) -> None:
        if checkpoint := self._checkpoints.load():
            variables, self._state = checkpoint
            self._trainer.restore_state(variables)
            log_info(f"Resuming from step {self._state.step}.")
        if broadcast_from_chief(self._trainer.strategy, self._state.step) != self._state.step:
            raise UserError("This worker does not see the chief's checkpoint: put --output on shared storage.")

    def _train_epoch(self, batches: Iterator[Any], bar: Any, stop_event: threading.Event) -> None:
        config, state = self._config, self._state
        end_step = (len(state.history) + 1) * self._steps_per_epoch
        has_fast_steps = has_accelerator(config) or isinstance(self._train_pipeline, FeaturePipeline)
        steps_per_sync = _STEPS_PER_SYNC if has_fast_steps and not self._callbacks else 1
        while state.step < end_step and not self._trainer.model.stop_training:
            start_time, steps = time.monotonic(), range(state.step, min(state.step + steps_per_sync, end_step))
            results = [self._run_step(step, next(batches), stop_event.is_set()) for step in steps]
            sums = {name: sum(float(result[name]) for result in results) for name in results[0]}
            if not math.isfinite(sums["loss/total"]):
                raise self._make_divergence_error()
            should_stop = sums.pop("stop_requests")
            state.step += len(steps)
            state.sums = {name: state.sums.get(name, 0) + value for name, value in sums.items()}

            metrics = _compute_means(sums, len(steps))
            throughput = len(steps) * config.batch_size / (time.monotonic() - start_time)
            scalars = {**metrics, "learning_rate": self._trainer.learning_rate, "images_per_second": throughput}
            self._summary_writer.write_scalars("train", scalars, state.step)
            bar.set_postfix_str(f"loss {metrics['loss/total']:.3f}, {throughput:.0f} images/s", refresh=False)
            bar.update(len(steps))
            batch_index = steps[-1] % self._steps_per_epoch
            self._callbacks.dispatch("on_train_batch_end", state, batch_index, self._callbacks.format_logs(metrics))

            if should_stop or time.monotonic() - self._last_save_time > 60 * config.checkpoint_minutes:
                self._save_checkpoint()
            if should_stop:
                raise TrainingStoppedError(f"Stopped and saved at step {state.step}: run the same command to continue.")

    def _run_step(self, step: int, batch: Any, stop_requested: bool) -> dict[str, Any]:
        state = self._state
        if step == 0 and isinstance(self._train_pipeline, InputPipeline):
            get_local = self._trainer.strategy.experimental_local_results
            images = {view: get_local(batch[view])[0].numpy() for view in self._train_pipeline.views}
            self._summary_writer.write_inputs(images)
        if state.callback_learning_rate is None:
            self._trainer.learning_rate = compute_learning_rate(self._config, step, self._steps_per_epoch, state.scores)
        self._callbacks.dispatch("on_train_batch_begin", state, step % self._steps_per_epoch)
        return self._trainer.run_step(batch, stop_requested)

    def _validate(self, label: str) -> ValidationResult:
        validation = validate_model(self._predictor, self._validation_pipeline)
        self._summary_writer.write_scalars("validation", validation.metrics, self._state.step)
        self._summary_writer.write_confusion_matrices("validation", validation.results, self._state.step)
        if self._is_chief:
            log_info(f"{label}: validation {validation.format_metrics()}")
        return validation

    def _validate_initial_weights(self) -> None:
        validation = self._validate("Start")
        self._state.start_score = validation.score + validation.margin
        self._keep_epoch(0)

    def _end_epoch(self) -> None:
        state, epoch_index = self._state, len(self._state.history)
        validation = self._validate(f"Epoch {epoch_index + 1}")
        train_metrics = _compute_means(state.sums, max(state.step - epoch_index * self._steps_per_epoch, 1))
        is_best = state.best_score is None or validation.score > state.best_score
        state.history.append(
            {
                "score": validation.score,
                "seconds": state.seconds + time.monotonic() - self._last_save_time,
                **{f"train/{name}": value for name, value in train_metrics.items()},
                **{f"validation/{name}": value for name, value in validation.metrics.items()},
            }
        )
        state.sums = {}
        if is_best or self._config.keep_last_epoch:
            self._keep_epoch(epoch_index + 1)
        logs = self._callbacks.format_logs(train_metrics, validation.metrics)
        self._callbacks.dispatch("on_epoch_end", state, epoch_index, logs)
        self._save_checkpoint()

    def _keep_epoch(self, epoch: int) -> None:
        self._state.best_epoch = epoch
        if self._is_chief:
            self._checkpoints.save_epoch(epoch, self._trainer.get_model_weights())

    def _save_checkpoint(self) -> None:
        self._state.seconds += time.monotonic() - self._last_save_time
        if self._is_chief:
            variables = self._trainer.get_state()
            # The loss is computed before the update, so it reveals a diverged update one step late.
            if not all(np.isfinite(value).all() for value in variables.values()):
                raise self._make_divergence_error()
            self._checkpoints.save(variables, self._state)
        self._last_save_time = time.monotonic()

    def _make_divergence_error(self) -> UserError:
        return UserError(
            f"The loss or the weights became NaN or infinite near step {self._state.step + 1}, and the last "
            "checkpoint is unchanged: start a new run with a lower --learning_rate or --center_loss."
        )


def _compute_means(sums: Mapping[str, float], step_count: int) -> dict[str, float]:
    means = {name: value / step_count for name, value in sums.items() if name.startswith("loss/")}
    for name, labelled_count in sums.items():
        group, _, task = name.partition("/")
        if group == "labelled" and labelled_count:
            means[f"accuracy/{task}"] = sums[f"right/{task}"] / labelled_count
    return means


@contextlib.contextmanager
def _defer_stop_signals() -> Iterator[threading.Event]:
    """Makes Ctrl-C and SIGTERM set an event, so that the current step can finish and be saved."""
    stop_event = threading.Event()
    with handle_signals(STOP_SIGNALS, lambda *_: stop_event.set()):
        yield stop_event
    if stop_event.is_set():
        raise TrainingStoppedError("Stopped and saved after the last epoch: run the same command to finish.")
