"""The contents of predictions.csv and label_issues.csv."""

from collections.abc import Sequence

import numpy as np

from tfagegender.core.csv_export import format_csv
from tfagegender.core.labels import AgeRange
from tfagegender.metrics.evaluation_results import MAX_LISTED_CLASSES, EvaluationResults
from tfagegender.metrics.label_issues import compute_issue_scores, rank_label_issues

type _Columns = dict[str, Sequence[object]]


def format_predictions_csv(results: EvaluationResults) -> str:
    """Returns each row's labels, predictions, probabilities and extra columns, in the order of `results.rows`."""
    columns = _get_identity_columns(results)
    for task, class_names in results.labels.items():
        columns |= _get_class_columns(results, task)
        for index, name in enumerate(class_names if len(class_names) <= MAX_LISTED_CLASSES else ()):
            columns[f"p_{task}_{name}"] = results.probabilities[task][:, index].astype(float).round(5).tolist()
    columns |= _get_year_columns(results)
    columns |= {name: values for name, values in results.get_extra_columns().items() if name not in columns}
    return format_csv([list(columns), *zip(*columns.values(), strict=True)])


def format_label_issues_csv(results: EvaluationResults) -> str:
    """Returns every row, starting with the one whose label is most likely to be wrong."""
    task_scores = compute_issue_scores(results)
    ranking, row_scores = rank_label_issues(task_scores)
    tasks = list(task_scores)
    columns = _get_identity_columns(results)
    columns["issue_score"] = row_scores.round(5).tolist()
    columns["issue_task"] = [tasks[index] for index in np.argmax(list(task_scores.values()), axis=0)]
    for task in tasks:
        columns |= _get_class_columns(results, task)
    columns |= _get_year_columns(results)
    rows = list(zip(*columns.values(), strict=True))
    return format_csv([list(columns), *(rows[index] for index in ranking)])


def _get_identity_columns(results: EvaluationResults) -> _Columns:
    return {"path": [row.path for row in results.rows], "subject": [row.subject or "" for row in results.rows]}


def _get_class_columns(results: EvaluationResults, task: str) -> _Columns:
    return {f"{task}_true": results.get_true_labels(task), f"{task}_predicted": results.get_predicted_labels(task)}


def _get_year_columns(results: EvaluationResults) -> _Columns:
    if not results.age_estimates:
        return {}
    return {
        "years_true": [str(AgeRange(*row.years)) if row.years else "" for row in results.rows],
        "years_predicted": results.predicted_years.tolist(),
    }
