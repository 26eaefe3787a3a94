"""Evaluates a model on rows of a data set, and writes the result files."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagegender.core.age_distribution import AGE_DISTRIBUTION, AgeDecoder, parse_age_ranges
from tfagegender.core.config import SCORE_RULES
from tfagegender.core.labels import get_age_class
from tfagegender.datasets.split_selection import get_age_range, get_class_indices
from tfagegender.evaluation.batch_inference import BatchPredictor, OutputProvider
from tfagegender.evaluation.gradcam import compute_grad_cam, has_feature_maps
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.layers.score_fusion import is_ear_more_confident
from tfagegender.metrics.classification import Array, compute_accuracy
from tfagegender.metrics.csv_tables import format_label_issues_csv, format_predictions_csv
from tfagegender.metrics.evaluation_results import EvaluationResults
from tfagegender.metrics.label_issues import select_worst_errors
from tfagegender.metrics.report import ReportExample, render_report
from tfagegender.metrics.results import Metrics
from tfagegender.storage import filesystem
from tfagegender.storage.dataset_directory import PreparedDataset

PREDICTIONS_FILE = "predictions.csv"
VALIDATION_PREDICTIONS_FILE = "validation_predictions.csv"
LABEL_ISSUES_FILE = "label_issues.csv"
REPORT_FILE = "report.html"
EMBEDDINGS_FILE = "embeddings.npz"
_WORST_ERROR_COUNT = 12
_GRAD_CAM_EXAMPLE_COUNT = 6


class Evaluator:
    """Gets a model's outputs for `rows` on construction, and decodes them as `predict` does.

    Args:
        predictor: The source of the outputs.
        dataset: The data set.
        rows: Indices into `dataset.rows`.
        age_groups: The groups in which ages are scored. Defaults to the data set's.

    Attributes:
        outputs: The raw outputs of `predictor`.
        results: The targets and the decoded predictions.
    """

    def __init__(
        self,
        predictor: OutputProvider,
        dataset: PreparedDataset,
        rows: Sequence[int],
        age_groups: Sequence[str] | None = None,
    ) -> None:
        self._predictor = predictor
        self._metadata = metadata = predictor.metadata
        self._pipeline = InputPipeline(dataset, rows, metadata.views, metadata.image_size)
        self.outputs = predictor(self._pipeline)

        examples = [dataset.rows[row] for row in rows]
        labels, targets = dict(metadata.labels), get_class_indices(examples, metadata.labels)
        probabilities = {task: self.outputs[task] for task in labels}
        age_estimates = None
        if "age" in labels:
            self._age_decoder = AgeDecoder(labels["age"], metadata.age_head, age_groups or dataset.labels.get("age"))
            age_output = self.outputs[self._age_decoder.output_name]
            labels["age"] = self._age_decoder.group_names
            groups = parse_age_ranges(labels["age"])
            targets["age"] = np.array([get_age_class(get_age_range(row, dataset), groups) for row in examples])
            probabilities["age"] = self._age_decoder.regroup(age_output)
            age_estimates = [self._age_decoder.estimate_age(row) for row in age_output]
        predictions = {task: self._select_classes(task) for task in labels}
        self.results = EvaluationResults(
            examples, labels, targets, probabilities, predictions, age_estimates, self.outputs.get(AGE_DISTRIBUTION)
        )

    def compute_metrics(self, excluded_counts: Mapping[str, int], breakdown_columns: Sequence[str] = ()) -> Metrics:
        """Returns the contents of metrics.json. `excluded_counts` is the number of omitted rows by reason."""
        metrics = self.results.compute_metrics(breakdown_columns)
        metrics["left_out"] = dict(excluded_counts)
        metrics["synthetic"] = self._metadata.synthetic or self._pipeline.dataset.metadata["synthetic"]
        member_outputs = {f"{view}_{name}" for view in ("face", "ear") for name in self._metadata.output_names}
        if self._metadata.fusion == "score" and member_outputs <= self.outputs.keys():
            metrics["score_rules"] = {
                rule: {f"{task}_accuracy": self._compute_rule_accuracy(task, rule) for task in self.results.tasks}
                for rule in SCORE_RULES
            }
        return metrics

    def write_predictions(self, directory: str, filename: str = PREDICTIONS_FILE) -> None:
        filesystem.write(filesystem.join(directory, filename), format_predictions_csv(self.results))

    def write_label_issues(self, directory: str) -> None:
        filesystem.write(filesystem.join(directory, LABEL_ISSUES_FILE), format_label_issues_csv(self.results))

    def write_embeddings(self, directory: str) -> None:
        """Writes each row's path, and the features of each task for which the model outputs them."""
        output_names = {task: f"{task}_features" for task in self.results.labels}
        arrays: dict[str, Any] = {
            task: self.outputs[name] for task, name in output_names.items() if name in self.outputs
        }
        # NumPy cannot write to a bucket, and an in-memory buffer would double the memory use.
        with tempfile.TemporaryDirectory() as local_directory, filesystem.translate_io_errors("write", local_directory):
            local_path = os.path.join(local_directory, EMBEDDINGS_FILE)
            np.savez(local_path, path=[row.path for row in self.results.rows], **arrays)
            filesystem.copy(local_path, filesystem.join(directory, EMBEDDINGS_FILE))

    def write_report(
        self, directory: str, title: str, metrics: Metrics, history: Sequence[Mapping[str, float]]
    ) -> None:
        """Writes report.html. It includes Grad-CAM if the predictor runs a Keras model that has feature maps."""
        predictor, pipeline = self._predictor, self._pipeline
        model = predictor.model if isinstance(predictor, BatchPredictor) and has_feature_maps(predictor.model) else None
        # Rows are stored in random order, so the first rows are an unbiased sample.
        sample_size = min(_GRAD_CAM_EXAMPLE_COUNT, len(pipeline.rows)) if model is not None else 0
        error_indices = select_worst_errors(self.results, _WORST_ERROR_COUNT)
        crops = self._load_crops([*range(sample_size), *error_indices])
        worst_errors = [ReportExample(index, crops[index], {}) for index in error_indices]
        grad_cam_examples = []
        if model is not None:
            batch = {view: np.stack([crops[index][view] for index in range(sample_size)]) for view in pipeline.views}
            heatmaps = compute_grad_cam(model, batch)
            grad_cam_examples = [
                ReportExample(index, crops[index], {key: values[index] for key, values in heatmaps.items()})
                for index in range(sample_size if heatmaps else 0)
            ]
        page = render_report(title, self.results, metrics, history, worst_errors, grad_cam_examples)
        filesystem.write(filesystem.join(directory, REPORT_FILE), page)

    def _select_classes(self, task: str, output_prefix: str = "") -> Array:
        if task != "age":
            return np.asarray(self.outputs[output_prefix + task].argmax(1))
        age_output = self.outputs[output_prefix + self._age_decoder.output_name]
        return np.array([self._age_decoder.select_group(row) for row in age_output])

    def _compute_rule_accuracy(self, task: str, rule: str) -> float:
        """Returns the accuracy that the members of a score fusion would have under the confidence rule `rule`."""
        face, ear = self.outputs[f"face_{task}"], self.outputs[f"ear_{task}"]
        has_ear = np.array(["ear" in row.views for row in self.results.rows])
        uses_ear = has_ear & np.asarray(is_ear_more_confident(face, ear, rule))[:, 0]
        predictions = np.where(uses_ear, self._select_classes(task, "ear_"), self._select_classes(task, "face_"))
        return compute_accuracy(self.results.targets[task], predictions)

    def _load_crops(self, indices: Sequence[int]) -> dict[int, dict[str, Array]]:
        """Returns the crops of the rows at `indices` of `results.rows`, by index and view."""
        pipeline, unique_indices = self._pipeline, list(dict.fromkeys(indices))
        if not unique_indices:
            return {}
        rows = [pipeline.rows[index] for index in unique_indices]
        views = InputPipeline(pipeline.dataset, rows, pipeline.views, pipeline.image_size).load_images()
        return {
            index: {view: images[position] for view, images in views.items()}
            for position, index in enumerate(unique_indices)
        }
