"""The contents of metrics.json, and their text form."""

from collections.abc import Mapping
from typing import Any, TypedDict

from tfagegender.core.console import SYNTHETIC_WARNING, format_table

_SPLIT_USES = {"train": "trained the model", "validation": "selected the model's epoch"}
_UNKNOWN_PROVENANCE_WARNING = (
    "This model has no record of its training rows, so none could be excluded. "
    "If it was trained on any of these images or subjects, the metrics overstate its accuracy."
)


class Metrics(TypedDict, total=False):
    """The contents of metrics.json. Each task also has the other `TASK_...` keys in docs/evaluation.md."""

    count: int
    subjects: int
    left_out: dict[str, int]
    """The number of excluded rows, by reason."""
    synthetic: bool
    breakdown: dict[str, dict[str, dict[str, Any]]]
    """Metrics by column name and column value."""
    age_accuracy: float
    age_accuracy_interval: list[float]
    age_one_off: float
    age_years_count: int
    age_mean_error: float
    age_mean_error_interval: list[float]
    age_within_5_years: float
    age_range_coverage: float
    age_bands: dict[str, dict[str, float]]
    gender_accuracy: float
    gender_accuracy_interval: list[float]
    score_rules: dict[str, dict[str, float]]
    validation: dict[str, float]
    best_epoch: int
    training_seconds: float
    seen_in: str
    """`train` or `validation`, if that split of the model's training data was evaluated."""
    training_rows_unknown: bool
    """Present if the model has no provenance, so that its training rows could not be excluded."""
    run: str
    output: str


def format_summary_table(metrics: Mapping[str, Any]) -> str:
    """Returns the terminal table of each task's accuracy, followed by the error in years if there is one."""
    rows = [
        [
            task,
            metrics[f"{task}_count"],
            format_with_interval(metrics, f"{task}_accuracy"),
            f"{metrics[f'{task}_baseline']:.1%}",
        ]
        for task in ("age", "gender", "subject")
        if f"{task}_accuracy" in metrics
    ]
    table = format_table([["task", "rows", "accuracy (95% interval)", "guessing"], *rows])
    return "\n\n".join(filter(None, [table, format_age_error(metrics)]))


def format_age_error(metrics: Mapping[str, Any]) -> str:
    """Returns two sentences on the error in years, or an empty string if no row is labelled in years."""
    if "age_mean_error" not in metrics:
        return ""
    low, high = metrics["age_mean_error_interval"]
    return (
        f"On the {metrics['age_years_count']} rows labelled in years, the mean error is "
        f"{metrics['age_mean_error']:.2f} years ({low:.2f} to {high:.2f}).\n"
        f"{metrics['age_within_5_years']:.1%} are within 5 years, "
        f"and age_range contains {metrics['age_range_coverage']:.1%} of the true ages."
    )


def list_warnings(metrics: Mapping[str, Any]) -> list[str]:
    """Returns each reason why `metrics` may overstate the accuracy on new subjects."""
    warnings = []
    if split_use := _SPLIT_USES.get(metrics.get("seen_in", "")):
        warnings.append(f"These rows {split_use}, so the metrics overstate its accuracy on new subjects.")
    if metrics.get("training_rows_unknown"):
        warnings.append(_UNKNOWN_PROVENANCE_WARNING)
    if metrics["synthetic"]:
        warnings.append(SYNTHETIC_WARNING)
    return warnings


def format_with_interval(metrics: Mapping[str, Any], name: str) -> str:
    """Formats the proportion `metrics[name]` as `56.2% (45.3 to 66.6)`, or as an empty string if it is absent."""
    if name not in metrics:
        return ""
    low, high = metrics[f"{name}_interval"]
    return f"{metrics[name]:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def format_age_error_columns(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Returns the table cells of the error in years by heading. They are empty if `metrics` has no such error."""
    if "age_mean_error" not in metrics:
        return {"Mean error in years": "", "Within 5 years": ""}
    low, high = metrics["age_mean_error_interval"]
    return {
        "Mean error in years": f"{metrics['age_mean_error']:.2f} ({low:.2f} to {high:.2f})",
        "Within 5 years": f"{metrics['age_within_5_years']:.1%}",
    }
