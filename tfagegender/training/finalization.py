"""The steps after the last epoch: calibration, the test metrics, the report and the SavedModel."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagegender.core.config import TrainConfig
from tfagegender.core.console import log_info
from tfagegender.datasets.split_selection import SplitIndices
from tfagegender.evaluation.batch_inference import BatchPredictor, OutputProvider
from tfagegender.evaluation.evaluator import REPORT_FILE, VALIDATION_PREDICTIONS_FILE, Evaluator
from tfagegender.exporters.saved_model import write_saved_model
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.metrics.results import format_summary_table
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.storage import filesystem, staging
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.run_directory import HISTORY_FILE, METRICS_FILE, SPLITS_FILE
from tfagegender.storage.weights import StoredModel
from tfagegender.training.cached_outputs import CachedFeaturePredictor
from tfagegender.training.calibration import calibrate_model
from tfagegender.training.checkpoints import TrainState
from tfagegender.training.summary_writer import SummaryWriter

_YEAR_METRICS = ("age_mean_error", "age_within_5_years")


def finalize_run(
    config: TrainConfig,
    dataset: PreparedDataset,
    run: str,
    stored: StoredModel,
    splits: SplitIndices,
    state: TrainState,
    cached_features: Mapping[str, Any] | None = None,
) -> None:
    """Writes the files of a finished run. It computes in float32 on one device, as the exported model does."""
    model = AgeGenderClassifier.from_stored(stored)
    metadata = model.metadata
    predictor: OutputProvider = (
        CachedFeaturePredictor(model, cached_features) if cached_features else BatchPredictor.for_all_outputs(model)
    )
    if config.calibrate and config.fusion != "score":  # Score fusion's two classifiers are already calibrated.
        pipeline = InputPipeline(dataset, splits.rows["validation"], metadata.views, metadata.image_size)
        calibrate_model(model, predictor, pipeline)
    dataclasses.replace(stored, weights=model.get_named_weights()).save(run)
    filesystem.write_json(filesystem.join(run, HISTORY_FILE), state.history)
    filesystem.write_json(filesystem.join(run, SPLITS_FILE), splits.rows)
    write_saved_model(model, filesystem.join(run, "saved_model"))

    validation, test = (Evaluator(predictor, dataset, splits.rows[split]) for split in ("validation", "test"))
    validation.write_predictions(run, VALIDATION_PREDICTIONS_FILE)
    test.write_predictions(run)
    metrics = test.compute_metrics(splits.excluded)
    validation_metrics: Mapping[str, Any] = validation.compute_metrics({})
    metrics["validation"] = {
        f"{task}_accuracy": validation_metrics[f"{task}_accuracy"] for task in validation.results.tasks
    }
    if state.best_epoch is not None:
        metrics["best_epoch"] = state.best_epoch
        metrics["training_seconds"] = round(state.seconds, 1)
    _write_test_summaries(run, test, metrics, state.step)
    final_directory = staging.get_final_path(run)
    if config.report:
        test.write_report(run, f"{filesystem.get_basename(final_directory)}: test split", metrics, state.history)
    filesystem.write_json(filesystem.join(run, METRICS_FILE), metrics)

    descriptions = {None: "both models", 0: "the starting weights, which no epoch clearly beat"}
    selected_weights = descriptions.get(state.best_epoch, f"epoch {state.best_epoch}")
    log_info(f"\nKept {selected_weights}. On the test split:\n\n{format_summary_table(metrics)}\n")
    if config.report:
        log_info(f"Report: {filesystem.join(final_directory, REPORT_FILE)}")


def finalize_score_fusion(
    config: TrainConfig, dataset: PreparedDataset, run: str, member_runs: Mapping[str, str], splits: SplitIndices
) -> None:
    """Combines the finished `face` and `ear` runs in `member_runs` into one model."""
    face, ear = (StoredModel.open(member_runs[view]) for view in ("face", "ear"))
    metadata = dataclasses.replace(
        face.metadata,
        fusion="score",
        views=config.views,
        score_rule=config.score_rule,
        synthetic=face.metadata.synthetic or ear.metadata.synthetic,
        ear_optional=config.ear_optional,
        ear_fine_age_bins=ear.metadata.fine_age_bins,
    )
    stored = StoredModel(
        metadata,
        face.weights | ear.weights,
        face.training_provenance | ear.training_provenance,
        face.validation_provenance | ear.validation_provenance,
    )
    finalize_run(config, dataset, run, stored, splits, TrainState())


def _write_test_summaries(run: str, test: Evaluator, metrics: Mapping[str, Any], step: int) -> None:
    results = test.results
    scalars = {f"accuracy/{task}": metrics[f"{task}_accuracy"] for task in results.tasks}
    scalars |= {name: metrics[name] for name in _YEAR_METRICS if name in metrics}
    columns = {task: [name or "unknown" for name in results.get_true_labels(task)] for task in results.labels}
    columns["path"] = [row.path for row in results.rows]
    with contextlib.closing(SummaryWriter(run)) as summary_writer:
        summary_writer.write_scalars("test", scalars, step)
        summary_writer.write_confusion_matrices("test", results, step)
        summary_writer.write_embeddings(test.outputs[f"{next(iter(results.labels))}_features"], columns)
