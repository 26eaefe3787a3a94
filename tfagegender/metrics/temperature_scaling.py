"""Temperature scaling (Guo et al., 2017), which changes the confidence but not the most probable class."""

import numpy as np

from tfagegender.metrics.classification import Array

# The search is bounded, because the optimum diverges on a small or error-free validation split.
_CANDIDATE_TEMPERATURES = np.geomspace(0.5, 8, 121)
_MIN_ROW_COUNT = 30


def softmax(logits: Array) -> Array:
    """Converts `logits` with shape (rows, classes) to probabilities."""
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(1, keepdims=True))


def fit_temperature(targets: Array, logits: Array) -> float:
    """Finds the temperature that maximizes the likelihood of `targets` under `softmax(logits / temperature)`.

    Args:
        targets: Class indices with shape (rows,), or the first and last index of a range of classes with shape
            (rows, 2). A missing label is `MISSING`.
        logits: Uncalibrated logits with shape (rows, classes).

    Returns:
        A temperature from 0.5 to 8, or 1 if fewer than 30 rows are labelled.
    """
    bounds, classes = targets.reshape(len(targets), -1), np.arange(logits.shape[1])
    is_labelled = bounds[:, 0] >= 0
    if is_labelled.sum() < _MIN_ROW_COUNT:
        return 1.0
    is_target = ((bounds[:, :1] <= classes) & (classes <= bounds[:, -1:]))[is_labelled]

    def compute_loss(temperature: float) -> float:
        likelihoods = softmax(logits[is_labelled] / temperature).sum(axis=1, where=is_target)
        return float(-np.log(np.maximum(likelihoods, 1e-12)).mean())

    return float(min(_CANDIDATE_TEMPERATURES, key=compute_loss))
