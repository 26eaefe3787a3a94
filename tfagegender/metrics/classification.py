"""Classification metrics.

`targets` and `predictions` hold class indices with shape (rows,), and `probabilities` has shape (rows, classes).
Every metric ignores the rows whose target is `MISSING`.
"""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

MIN_PROBABILITY = 1e-12
_RELIABILITY_BIN_COUNT = 10


def compute_accuracy(targets: Array, predictions: Array) -> float:
    """Returns the fraction of labelled rows whose prediction equals the target."""
    return float(_import_sklearn_metrics().accuracy_score(*_select_labelled_rows(targets, predictions)))


def compute_confusion_matrix(targets: Array, predictions: Array, class_count: int) -> Array:
    """Returns counts with shape (true class, predicted class)."""
    classes = np.arange(class_count)
    labelled = _select_labelled_rows(targets, predictions)
    return np.asarray(_import_sklearn_metrics().confusion_matrix(*labelled, labels=classes))


def compute_precision_and_recall(targets: Array, predictions: Array, class_count: int) -> tuple[Array, Array]:
    """Returns two arrays with shape (class_count,), which hold NaN where the denominator is zero."""
    precision, recall, _, _ = _import_sklearn_metrics().precision_recall_fscore_support(
        *_select_labelled_rows(targets, predictions),
        labels=np.arange(class_count),
        average=None,
        zero_division=np.nan,
    )
    return precision, recall


def compute_log_loss(targets: Array, probabilities: Array) -> float:
    """Returns the mean negative log-probability of the targets."""
    target_probabilities = select_class_probabilities(probabilities, targets)[targets >= 0]
    return float(-np.mean(np.log(np.maximum(target_probabilities, MIN_PROBABILITY))))


def compute_reliability_bins(targets: Array, predictions: Array, probabilities: Array) -> list[dict[str, float]]:
    """Returns the `count`, mean `confidence` and `accuracy` of each non-empty bin of ten equal confidence bins."""
    confidence = select_class_probabilities(probabilities, predictions)[targets >= 0]
    is_correct = (predictions == targets)[targets >= 0]
    bin_indices = np.minimum((confidence * _RELIABILITY_BIN_COUNT).astype(int), _RELIABILITY_BIN_COUNT - 1)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    return [
        {
            "count": int(mask.sum()),
            "confidence": float(confidence[mask].mean()),
            "accuracy": float(is_correct[mask].mean()),
        }
        for mask in masks
    ]


def compute_calibration_error(targets: Array, predictions: Array, probabilities: Array) -> float:
    """Returns the expected calibration error: the mean absolute difference between confidence and accuracy."""
    bins = compute_reliability_bins(targets, predictions, probabilities)
    differences = [abs(entry["confidence"] - entry["accuracy"]) for entry in bins]
    return float(np.average(differences, weights=[entry["count"] for entry in bins]))


def select_class_probabilities(probabilities: Array, classes: Array) -> Array:
    """Returns `probabilities[row, classes[row]]` for each row."""
    return np.asarray(probabilities[np.arange(len(classes)), classes])


def normalize_rows(counts: Array) -> Array:
    """Divides each row of `counts` by its sum. A row of zeros stays zero."""
    return np.asarray(counts / np.maximum(counts.sum(1, keepdims=True), 1))


def _select_labelled_rows(targets: Array, predictions: Array) -> tuple[Array, Array]:
    return targets[targets >= 0], predictions[targets >= 0]


def _import_sklearn_metrics() -> ModuleType:
    # Deferred: the import takes most of a second, and the light install has no scikit-learn.
    import sklearn.metrics

    module: ModuleType = sklearn.metrics
    return module
