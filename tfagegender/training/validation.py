"""The validation metrics of an epoch, and the score that selects the best epoch."""

import math
from dataclasses import dataclass

import numpy as np

from tfagegender.evaluation.batch_inference import OutputProvider, Outputs
from tfagegender.evaluation.evaluator import Evaluator
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.metrics.age_error import compute_age_error_metrics, get_true_years
from tfagegender.metrics.classification import compute_accuracy, compute_log_loss
from tfagegender.metrics.evaluation_results import EvaluationResults
from tfagegender.storage.model_metadata import ModelMetadata

_ERROR_CHANGE_STDDEV_YEARS = 2
"""The typical standard deviation, over rows, of the change that fine-tuning makes to the absolute error."""


@dataclass(frozen=True)
class PrecomputedOutputs:
    """An `OutputProvider` for rows whose outputs are already known."""

    metadata: ModelMetadata
    outputs: Outputs

    def __call__(self, pipeline: InputPipeline) -> Outputs:
        return self.outputs


@dataclass(frozen=True)
class ValidationResult:
    """One evaluation of the validation rows.

    Attributes:
        metrics: `accuracy/TASK` and `loss/TASK_cross_entropy`. For labels in years, also `age_mean_error`, the bounds
            of its 95% interval and `age_within_5_years`.
        score: Higher is better: the negative mean error in years, or the mean accuracy of the tasks.
        margin: By how much an epoch must exceed this score to replace initial weights that have it. It is negative
            if a slightly lower score suffices.
    """

    results: EvaluationResults
    metrics: dict[str, float]
    score: float
    margin: float

    def format_metrics(self) -> str:
        metrics = self.metrics
        text = ", ".join(f"{task} {metrics[f'accuracy/{task}']:.1%}" for task in self.results.tasks)
        if "age_mean_error" not in metrics:
            return text
        return (
            f"{text}, mean error {metrics['age_mean_error']:.2f} years ({metrics['age_mean_error_low']:.2f} to "
            f"{metrics['age_mean_error_high']:.2f}), within 5 years {metrics['age_within_5_years']:.1%}"
        )


def validate_model(predictor: OutputProvider, pipeline: InputPipeline) -> ValidationResult:
    # Passing the same pipeline object in each epoch lets the predictor reuse its tf.data dataset.
    outputs = PrecomputedOutputs(predictor.metadata, predictor(pipeline))
    results = Evaluator(outputs, pipeline.dataset, pipeline.rows).results
    accuracies = [compute_accuracy(results.targets[task], results.predictions[task]) for task in results.tasks]
    metrics = {f"accuracy/{task}": accuracy for task, accuracy in zip(results.tasks, accuracies, strict=True)}
    for task in results.tasks:
        metrics[f"loss/{task}_cross_entropy"] = compute_log_loss(results.targets[task], results.probabilities[task])

    true_years = get_true_years(results.rows)
    exact_age_count = np.count_nonzero(~np.isnan(true_years))
    if results.age_estimates and exact_age_count:
        predicted_years = [estimate.median for estimate in results.age_estimates]
        metrics |= compute_age_error_metrics(predicted_years, true_years, [row.subject_id for row in results.rows])
        interval = np.asarray(metrics.pop("age_mean_error_interval"))
        metrics["age_mean_error_low"], metrics["age_mean_error_high"] = interval.tolist()
        if predictor.metadata.age_head == "years" and 2 * exact_age_count > sum(
            bool(row.years) for row in results.rows
        ):
            # Exact ages usually improve a model that has seen only age groups, so noise must not discard that gain.
            standard_error = _ERROR_CHANGE_STDDEV_YEARS / math.sqrt(exact_age_count)
            return ValidationResult(results, metrics, -metrics["age_mean_error"], -standard_error)

    # Accuracy is noisy, so the best of several epochs would nearly always beat the initial weights by chance.
    standard_error = math.sqrt(sum(p * (1 - p) for p in accuracies) / len(pipeline.rows)) / len(accuracies)
    return ValidationResult(results, metrics, float(np.mean(accuracies)), standard_error)
