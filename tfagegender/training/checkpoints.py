"""Checkpoints from which a run resumes exactly. Each is one file, replaced atomically."""

import dataclasses
import json
from dataclasses import dataclass, field

import numpy as np

from tfagegender.storage import filesystem
from tfagegender.storage.run_directory import remove_checkpoints
from tfagegender.storage.weights import Weights, load_arrays, save_arrays

_LAST_CHECKPOINT = "last.safetensors"
_STATE_KEY = "progress"


@dataclass
class TrainState:
    """The position of the training loop.

    Attributes:
        step: The number of completed steps.
        seconds: The training time so far.
        sums: The sums of the steps' results in the current epoch.
        history: The metrics of each completed epoch.
        start_score: The validation score that an epoch must exceed to replace the initial weights, if they are usable.
        best_epoch: The epoch to keep, counted from 1, or 0 for the initial weights.
        callback_learning_rate: The learning rate that a callback set, which replaces the schedule.
    """

    step: int = 0
    seconds: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    start_score: float | None = None
    best_epoch: int | None = None
    callback_learning_rate: float | None = None

    @property
    def scores(self) -> list[float]:
        return [epoch["score"] for epoch in self.history]

    @property
    def best_score(self) -> float | None:
        return None if self.best_epoch is None else [self.start_score, *self.scores][self.best_epoch]


class CheckpointManager:
    """Keeps the last state of `run`, and the weights of its best epoch."""

    def __init__(self, run: str) -> None:
        self._run = run

    def save(self, variables: Weights, state: TrainState) -> None:
        encoded_state = np.frombuffer(json.dumps(dataclasses.asdict(state)).encode(), np.uint8)
        save_arrays(self._get_path(_LAST_CHECKPOINT), {**variables, _STATE_KEY: encoded_state})
        # The previous best epoch is deleted only now that no checkpoint refers to it.
        remove_checkpoints(self._run, keep=(_LAST_CHECKPOINT, _get_epoch_filename(state.best_epoch)))

    def load(self) -> tuple[Weights, TrainState] | None:
        if not filesystem.exists(self._get_path(_LAST_CHECKPOINT)):
            return None
        variables = load_arrays(self._get_path(_LAST_CHECKPOINT))
        fields = json.loads(variables.pop(_STATE_KEY).tobytes())
        state = TrainState(**fields)
        if "best_epoch" not in fields:  # Format versions 1 and 2 kept the last of the epochs with the highest score.
            scores = enumerate([state.start_score, *state.scores])
            state.best_epoch = max(((score, epoch) for epoch, score in scores if score is not None), default=(0, None))[
                1
            ]
        return variables, state

    def save_epoch(self, epoch: int, weights: Weights) -> None:
        save_arrays(self._get_path(_get_epoch_filename(epoch)), weights)

    def load_epoch(self, epoch: int | None) -> Weights:
        return load_arrays(self._get_path(_get_epoch_filename(epoch)))

    def _get_path(self, filename: str) -> str:
        return filesystem.join(self._run, "checkpoints", filename)


def _get_epoch_filename(epoch: int | None) -> str:
    return f"epoch-{epoch}.safetensors"
