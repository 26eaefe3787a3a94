"""Scores for how likely each label is to be wrong, given the model's probabilities.

The noise model is that 5% of the labels were drawn uniformly at random. A score is the posterior probability that a
label is one of those. Unlike the raw probability of the label, it is comparable between two classes and 101 years.
"""

import numpy as np

from tfagegender.core.age_distribution import YEAR_COUNT
from tfagegender.metrics.classification import MIN_PROBABILITY, Array, select_class_probabilities
from tfagegender.metrics.evaluation_results import EvaluationResults

_NOISE_RATE = 0.05


def compute_issue_scores(results: EvaluationResults) -> dict[str, Array]:
    """Returns scores from 0 to 1 with shape (rows,), by task. A row without a label scores 0."""
    scores = {}
    for task, class_names in results.labels.items():
        targets = results.targets[task]
        likelihoods = select_class_probabilities(results.probabilities[task], targets).astype(float)
        noise_likelihoods = (targets >= 0) / len(class_names)
        if task == "age" and results.age_distribution is not None:
            for index, row in enumerate(results.rows):
                if row.years:
                    low, high = (min(year, YEAR_COUNT - 1) for year in row.years)
                    likelihoods[index] = results.age_distribution[index, low : high + 1].sum()
                    noise_likelihoods[index] = (high + 1 - low) / YEAR_COUNT
        noise_evidence = _NOISE_RATE * noise_likelihoods
        scores[task] = noise_evidence / (noise_evidence + (1 - _NOISE_RATE) * np.maximum(likelihoods, MIN_PROBABILITY))
    return scores


def rank_label_issues(task_scores: dict[str, Array]) -> tuple[Array, Array]:
    """Returns the row indices by descending score, and each row's probability that any of its labels is wrong."""
    row_scores = 1 - np.prod([1 - scores for scores in task_scores.values()], axis=0)
    return np.argsort(-row_scores, kind="stable"), row_scores


def select_worst_errors(results: EvaluationResults, count: int) -> list[int]:
    """Returns the indices of the `count` misclassified rows that have the highest scores."""
    ranking, _ = rank_label_issues(compute_issue_scores(results))
    is_misclassified = np.any(
        [(targets >= 0) & (targets != results.predictions[task]) for task, targets in results.targets.items()], axis=0
    )
    return [int(index) for index in ranking[is_misclassified[ranking]][:count]]
