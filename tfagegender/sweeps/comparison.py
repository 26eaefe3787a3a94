"""Compares variants on the rows that they have in common, with paired confidence intervals."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagegender.core.labels import MAX_AGE
from tfagegender.metrics.age_error import ERROR_BOUNDS
from tfagegender.metrics.confidence_intervals import (
    compute_difference_interval,
    compute_mean_interval,
    compute_proportion_interval,
)
from tfagegender.sweeps.scores import TASKS, SplitScores, VariantResult

type ResultRow = dict[str, Any]
"""A row of results.csv."""

_REPORTED_METRICS = ("age", "gender", "age_mean_error", "age_within_5_years")


def compare_variants(
    table: str,
    results: Sequence[VariantResult],
    breakdown_column: str | None,
    paper_accuracies: Mapping[str, Mapping[str, float]],
) -> list[ResultRow]:
    """Computes the rows of one results table. The first successful variant is the baseline of the differences.

    Args:
        table: The name of the data set.
        results: The variants.
        breakdown_column: A column for each of whose values the comparison is repeated.
        paper_accuracies: Published accuracies in percent, by variant name and task.

    Returns:
        One row for each variant on the test rows that all variants share, and then the same for each subset.
    """
    entries = [
        {"data": table, "rows": "all", "variant": result.name, "failure": result.failure}
        for result in results
        if result.failure
    ]
    successful = [result for result in results if not result.failure]
    if not successful:
        return entries
    baseline = successful[0].test
    validation_scores = _compute_validation_scores(successful)
    best_name = max(validation_scores, key=validation_scores.__getitem__, default=None)
    subsets = {"all": _select_shared_keys(baseline.rows, [result.test.rows for result in successful])}
    for key in subsets["all"] if breakdown_column else ():
        value = baseline.rows[key].groups.get(str(breakdown_column), "")
        subsets.setdefault(f"{breakdown_column}={value}", []).append(key)
    for subset, keys in subsets.items():
        for result in successful:
            entry: ResultRow = {"data": table, "rows": subset, "variant": result.name, "count": len(keys)}
            entry |= {"validation": validation_scores.get(result.name), "chosen": result.name == best_name}
            entry |= {"pools_folds": result.pools_folds}
            published = paper_accuracies.get(f"{table}: {result.name}") or paper_accuracies.get(result.name) or {}
            entry |= {f"paper_{task}": value for task, value in published.items() if subset == "all"}
            for metric in _REPORTED_METRICS:
                entry |= _compare_metric(metric, result.test, baseline, keys)
            entries.append(entry)
    return entries


def _compute_validation_scores(results: Sequence[VariantResult]) -> dict[str, float]:
    """Returns each variant's mean accuracy over tasks on the shared validation rows, or nothing if none is shared."""
    task_accuracies = []
    for task in TASKS:
        scored_rows = [result.validation.values.get(task, {}) for result in results]
        if keys := _select_shared_keys(scored_rows[0], scored_rows):
            task_accuracies.append([result.validation.get_row_means(task, keys).mean() for result in results])
    if not task_accuracies:
        return {}
    return dict(zip((result.name for result in results), np.mean(task_accuracies, axis=0).tolist(), strict=True))


def _compare_metric(metric: str, scores: SplitScores, baseline: SplitScores, keys: Sequence[Hashable]) -> ResultRow:
    keys = _select_shared_keys(keys, [scores.values.get(metric, {}), baseline.values.get(metric, {})])
    if not keys:
        return {}
    subject_ids = [baseline.rows[key].subject_id for key in keys]
    values = scores.get_row_means(metric, keys)
    differences = values - baseline.get_row_means(metric, keys)
    if metric == "age_mean_error":
        interval = compute_mean_interval(values, subject_ids, ERROR_BOUNDS)
        difference_interval = compute_mean_interval(differences, subject_ids, (-MAX_AGE, MAX_AGE))
    else:
        interval = compute_proportion_interval(values, subject_ids)
        difference_interval = compute_difference_interval(differences, subject_ids)
    entry = {metric: float(values.mean()), f"{metric}_interval": interval}
    if scores is not baseline:
        entry[f"{metric}_difference"] = float(differences.mean())
        entry[f"{metric}_difference_interval"] = difference_interval
    return entry


def _select_shared_keys(keys: Iterable[Hashable], mappings: Sequence[Mapping[Hashable, Any]]) -> list[Hashable]:
    return [key for key in keys if all(key in mapping for mapping in mappings)]
