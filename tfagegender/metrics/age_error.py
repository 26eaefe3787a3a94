"""The error of predicted ages, in years."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfagegender.core.labels import MAX_AGE, AgeRange
from tfagegender.metrics.classification import Array
from tfagegender.metrics.confidence_intervals import SubjectIds, compute_mean_interval
from tfagegender.storage.example_metadata import ExampleMetadata

TOLERANCE_YEARS = 5
ERROR_BOUNDS = (0, MAX_AGE)
_AGE_BANDS = (*(AgeRange(start, start + 9) for start in range(0, 80, 10)), AgeRange(80, MAX_AGE))


def get_true_years(rows: Sequence[ExampleMetadata]) -> Array:
    """Returns each row's age in years, with NaN where the label is a range or is missing."""
    return np.array([row.years[0] if row.years and row.years[0] == row.years[1] else np.nan for row in rows], float)


def compute_age_error_metrics(
    predicted_years: ArrayLike, true_years: ArrayLike, subject_ids: SubjectIds
) -> dict[str, Any]:
    """Computes the mean absolute error, its 95% interval, and the fraction of errors of at most five years.

    Args:
        predicted_years: Predicted ages with shape (rows,).
        true_years: True ages with shape (rows,). Rows that hold NaN or None are ignored.
        subject_ids: Each row's subject, which is the independent unit of the interval.

    Returns:
        `age_mean_error`, `age_mean_error_interval` and `age_within_5_years`, or an empty dict if no row has a true age.
    """
    errors = np.abs(np.asarray(predicted_years, float) - np.asarray(true_years, float))
    is_labelled = ~np.isnan(np.asarray(true_years, float))
    if not is_labelled.any():
        return {}
    errors, subject_ids = errors[is_labelled], np.asarray(subject_ids)[is_labelled]
    return {
        "age_mean_error": float(errors.mean()),
        "age_mean_error_interval": compute_mean_interval(errors, subject_ids, ERROR_BOUNDS),
        "age_within_5_years": float(np.mean(errors <= TOLERANCE_YEARS)),
    }


def compute_age_bias(predicted_years: Array, true_years: Array) -> dict[str, dict[str, float]]:
    """Computes the error within each decade of true age.

    Args:
        predicted_years: Predicted ages with shape (rows,).
        true_years: True ages with shape (rows,). Rows that hold NaN are ignored.

    Returns:
        For each non-empty band, such as `"20-29"`, its `count`, `mean_error` and `bias`. The bias is the mean of the
        predicted minus the true age.
    """
    bands = {}
    for band in _AGE_BANDS:
        errors = (predicted_years - true_years)[(band.low <= true_years) & (true_years <= band.high)]
        if len(errors):
            bands[str(band)] = {
                "count": len(errors),
                "mean_error": float(np.abs(errors).mean()),
                "bias": float(errors.mean()),
            }
    return bands
