"""A model's predictions on labelled rows, and the metrics computed from them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tfagegender.core.age_distribution import AgeEstimate
from tfagegender.metrics import classification
from tfagegender.metrics.age_error import compute_age_bias, compute_age_error_metrics, get_true_years
from tfagegender.metrics.classification import Array
from tfagegender.metrics.confidence_intervals import compute_proportion_interval
from tfagegender.metrics.results import Metrics
from tfagegender.storage.example_metadata import ExampleMetadata

MAX_LISTED_CLASSES = 30
"""A task with more classes gets no confusion matrix, per-class metrics or probability columns."""
_MAX_BREAKDOWN_VALUES = 30


@dataclass(frozen=True)
class EvaluationResults:
    """Targets and predictions, in the order of `rows`.

    Attributes:
        rows: The evaluated rows.
        labels: The class names, by task.
        targets: Class indices with shape (rows,), or `MISSING`, by task.
        probabilities: Probabilities with shape (rows, classes), by task.
        predictions: The predicted class indices with shape (rows,), by task. For a model that predicts years, the
            age class is the group of the median, which need not be the most probable group.
        age_estimates: Each row's age in years, if the model predicts age.
        age_distribution: Probabilities of the years 0 to 100 with shape (rows, 101), if the model predicts years.
    """

    rows: Sequence[ExampleMetadata]
    labels: Mapping[str, Sequence[str]]
    targets: Mapping[str, Array]
    probabilities: Mapping[str, Array]
    predictions: Mapping[str, Array]
    age_estimates: Sequence[AgeEstimate] | None = None
    age_distribution: Array | None = None

    @functools.cached_property
    def tasks(self) -> list[str]:
        """The tasks that have a target in at least one row."""
        return [task for task in self.labels if (self.targets[task] >= 0).any()]

    @functools.cached_property
    def subject_ids(self) -> Array:
        return np.array([row.subject_id for row in self.rows])

    @functools.cached_property
    def true_years(self) -> Array:
        """NaN where the label is not a single year, and in every row if the model does not predict age."""
        return get_true_years(self.rows) if self.age_estimates else np.full(len(self.rows), np.nan)

    @functools.cached_property
    def predicted_years(self) -> Array:
        """NaN in every row if the model does not predict age."""
        if not self.age_estimates:
            return np.full(len(self.rows), np.nan)
        return np.array([estimate.median for estimate in self.age_estimates])

    def get_true_labels(self, task: str) -> list[str]:
        """Returns each row's class name, or an empty string if it has no target."""
        return [self.labels[task][index] if index >= 0 else "" for index in self.targets[task]]

    def get_predicted_labels(self, task: str) -> list[str]:
        return [self.labels[task][index] for index in self.predictions[task]]

    def get_extra_columns(self) -> dict[str, list[str]]:
        """Returns the values of the label table's other columns, by column name."""
        names = sorted({name for row in self.rows for name in row.groups})
        return {name: [row.groups.get(name, "") for row in self.rows] for name in names}

    def compute_metrics(self, breakdown_columns: Sequence[str] = ()) -> Metrics:
        """Returns the metrics, broken down by `breakdown_columns` and by every column with at most 30 values."""
        metrics: dict[str, Any] = {"count": len(self.rows), "subjects": len(set(self.subject_ids))}
        for task in self.tasks:
            metrics |= {f"{task}_{name}": value for name, value in self._compute_task_metrics(task).items()}
        metrics |= self._compute_year_metrics()
        metrics["breakdown"] = self._compute_breakdown(breakdown_columns)
        return cast(Metrics, metrics)

    def _compute_task_metrics(self, task: str) -> dict[str, Any]:
        targets, predictions, probabilities = self.targets[task], self.predictions[task], self.probabilities[task]
        class_count, is_labelled = len(self.labels[task]), targets >= 0
        class_sizes = np.bincount(targets[is_labelled], minlength=class_count)
        precision, recall = classification.compute_precision_and_recall(targets, predictions, class_count)
        metrics = self._compute_proportion("accuracy", predictions == targets, is_labelled)
        if task == "age":
            metrics |= self._compute_proportion("one_off", np.abs(predictions - targets) <= 1, is_labelled)
        metrics |= {
            "count": int(is_labelled.sum()),
            "balanced_accuracy": float(np.nanmean(recall)),
            "baseline": float(class_sizes.max() / class_sizes.sum()),
            "calibration_error": classification.compute_calibration_error(targets, predictions, probabilities),
            "log_loss": classification.compute_log_loss(targets, probabilities),
        }
        if class_count <= MAX_LISTED_CLASSES:
            metrics["confusion"] = classification.compute_confusion_matrix(targets, predictions, class_count).tolist()
            metrics["classes"] = {
                name: {
                    "count": int(class_sizes[index]),
                    "recall": _replace_nan_with_none(recall[index]),
                    "precision": _replace_nan_with_none(precision[index]),
                }
                for index, name in enumerate(self.labels[task])
            }
        return metrics

    def _compute_year_metrics(self) -> dict[str, Any]:
        is_labelled = ~np.isnan(self.true_years)
        if not is_labelled.any():
            return {}
        _, low, high = np.array(self.age_estimates).T
        is_in_range = (low <= self.true_years) & (self.true_years <= high)
        return {
            "age_years_count": int(is_labelled.sum()),
            **compute_age_error_metrics(self.predicted_years, self.true_years, self.subject_ids),
            "age_range_coverage": float(is_in_range[is_labelled].mean()),
            "age_bands": compute_age_bias(self.predicted_years, self.true_years),
        }

    def _compute_breakdown(self, requested_columns: Sequence[str]) -> dict[str, dict[str, dict[str, Any]]]:
        columns = {task: self.get_true_labels(task) for task in self.tasks if task != "subject"}
        columns |= self.get_extra_columns()
        if len({"ear" in row.views for row in self.rows}) > 1:
            columns.setdefault("ear", ["visible" if "ear" in row.views else "hidden" for row in self.rows])
        breakdown = {}
        for name, values in columns.items():
            distinct_values, value_array = set(values), np.array(values)
            if name in requested_columns or 1 < len(distinct_values) <= _MAX_BREAKDOWN_VALUES:
                breakdown[name] = {
                    value: self._compute_subset_metrics(value_array == value)
                    for value in self.labels.get(name) or sorted(distinct_values)
                    if value and value in distinct_values
                }
        return breakdown

    def _compute_subset_metrics(self, mask: Array) -> dict[str, Any]:
        metrics: dict[str, Any] = {"count": int(mask.sum())}
        for task in self.tasks:
            if (task_mask := mask & (self.targets[task] >= 0)).any():
                is_correct = self.predictions[task] == self.targets[task]
                metrics |= self._compute_proportion(f"{task}_accuracy", is_correct, task_mask)
        age_error = compute_age_error_metrics(self.predicted_years[mask], self.true_years[mask], self.subject_ids[mask])
        return metrics | age_error

    def _compute_proportion(self, name: str, is_correct: Array, mask: Array) -> dict[str, Any]:
        interval = compute_proportion_interval(is_correct[mask], self.subject_ids[mask])
        return {name: float(is_correct[mask].mean()), f"{name}_interval": interval}


def _replace_nan_with_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
