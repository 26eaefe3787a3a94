"""95% confidence intervals that treat subjects, not rows, as the independent units.

Each function takes one value and one subject id for each row, and returns `[low, high]`.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfagegender.metrics.classification import Array

type SubjectIds = Sequence[str] | Array

_Z_SCORE = 1.96
_MIN_SUBJECT_COUNT = 10
"""Fewer subjects give an unreliable estimate of the correlation within a subject."""


def compute_proportion_interval(is_correct: Array, subject_ids: SubjectIds) -> list[float]:
    """Returns the Wilson score interval of the mean of `is_correct`, at the effective sample size."""
    sums, row_counts = _aggregate_by_subject(is_correct, subject_ids)
    proportion = float(sums.sum() / row_counts.sum())
    # The lower bound of the effective sample size, at which each subject's rows are perfectly correlated.
    sample_size = float(row_counts.sum() ** 2 / np.square(row_counts).sum())
    if len(row_counts) >= _MIN_SUBJECT_COUNT and (variance := _compute_clustered_variance(sums, row_counts)) > 0:
        sample_size = min(max(proportion * (1 - proportion) / variance, sample_size), float(row_counts.sum()))
    correction = _Z_SCORE**2 / sample_size
    center = (proportion + correction / 2) / (1 + correction)
    margin = _Z_SCORE * math.sqrt((proportion * (1 - proportion) + correction / 4) / sample_size) / (1 + correction)
    return [max(min(center - margin, proportion), 0.0), min(max(center + margin, proportion), 1.0)]


def compute_difference_interval(differences: Array, subject_ids: SubjectIds) -> list[float]:
    """Returns the interval of the mean of paired `differences` between proportions, which lie from -1 to 1."""
    sums, row_counts = _aggregate_by_subject(differences, subject_ids)
    mean, mean_row_count = float(sums.sum() / row_counts.sum()), row_counts.mean()
    # One pseudo-subject in each direction keeps the interval from collapsing when few rows differ.
    variance = _compute_clustered_variance(
        np.append(sums, [mean_row_count, -mean_row_count]), np.append(row_counts, [mean_row_count, mean_row_count])
    )
    margin = _Z_SCORE * math.sqrt(variance)
    return [max(mean - margin, -1.0), min(mean + margin, 1.0)]


def compute_mean_interval(values: Array, subject_ids: SubjectIds, bounds: tuple[float, float]) -> list[float]:
    """Returns Student's t interval of the mean of `values`, clipped to `bounds`. One subject gives `bounds`."""
    from scipy.special import stdtrit  # The light install has no SciPy.

    sums, row_counts = _aggregate_by_subject(values, subject_ids)
    if len(row_counts) == 1:
        return [float(bound) for bound in bounds]
    mean = sums.sum() / row_counts.sum()
    margin = stdtrit(len(row_counts) - 1, 0.975) * math.sqrt(_compute_clustered_variance(sums, row_counts))
    return [float(max(mean - margin, bounds[0])), float(min(mean + margin, bounds[1]))]


def _aggregate_by_subject(values: Array, subject_ids: SubjectIds) -> tuple[Array, Array]:
    """Returns each subject's sum of `values` and row count."""
    subject_indices = np.unique(subject_ids, return_inverse=True)[1]
    return np.bincount(subject_indices, values), np.bincount(subject_indices)


def _compute_clustered_variance(sums: Array, row_counts: Array) -> float:
    """Returns the cluster-robust variance of the mean over all rows."""
    residuals = sums - row_counts * sums.sum() / row_counts.sum()
    return float(np.square(residuals).sum() / row_counts.sum() ** 2 * len(sums) / (len(sums) - 1))
