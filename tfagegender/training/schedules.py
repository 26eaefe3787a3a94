"""Learning rate schedules, as pure functions of the step and of the validation scores so far."""

import math
from collections.abc import Sequence

from tfagegender.core.config import TrainConfig

_WARMUP_FRACTION = 0.1


def compute_learning_rate(config: TrainConfig, step: int, steps_per_epoch: int, scores: Sequence[float]) -> float:
    """Returns the learning rate of `step`. `scores` holds the validation score of each completed epoch."""
    epoch = step // steps_per_epoch
    match config.schedule:
        case "one_cycle":
            progress = (step + 0.5) / (config.epochs * steps_per_epoch)
            factor = min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))
        case "step":
            factor = config.schedule_factor ** (epoch // config.schedule_epochs)
        case "cosine":  # It falls to zero and rises again, as in Liu, Zhou and Zhu (2020, section 4.2.2).
            factor = (1 + math.cos(math.pi * epoch / config.schedule_epochs)) / 2
        case "plateau":
            factor = config.schedule_factor ** _count_plateaus(scores, config.schedule_epochs)
        case _:
            factor = 1.0
    return config.learning_rate * factor


def _count_plateaus(scores: Sequence[float], max_stale_epochs: int) -> int:
    """Counts the times that more than `max_stale_epochs` consecutive epochs did not improve the best score."""
    best_score, stale_epochs, plateau_count = -math.inf, 0, 0
    for score in scores:
        best_score, stale_epochs = (score, 0) if score > best_score else (best_score, stale_epochs + 1)
        if stale_epochs > max_stale_epochs:
            plateau_count, stale_epochs = plateau_count + 1, 0
    return plateau_count
