"""Trains the variants of a sweep. Identical runs are trained once."""

import dataclasses
import gc
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tfagegender.core.config import VIEWS, TrainConfig
from tfagegender.core.console import log_info
from tfagegender.core.errors import TrainingStoppedError, UserError
from tfagegender.evaluation.batch_inference import BatchPredictor
from tfagegender.evaluation.evaluator import PREDICTIONS_FILE, VALIDATION_PREDICTIONS_FILE, Evaluator
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.storage import filesystem, run_directory, sweep_directory
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.run_directory import RunMetadata
from tfagegender.storage.sweep_directory import RunIndexRow
from tfagegender.storage.weights import StoredModel
from tfagegender.sweeps.scores import VariantResult
from tfagegender.sweeps.sweep_config import SweepConfig, Variant
from tfagegender.training.run import get_member_config, train_run


class SweepRunner:
    """Trains or reuses the runs of each variant.

    Args:
        sweep_config: The sweep.
        datasets: The prepared data sets, by name.
        directory: The sweep's output directory, which the caller has locked.
        strategy: The `tf.distribute` strategy of every run.

    Attributes:
        runs: The rows of runs.csv so far.
    """

    def __init__(
        self, sweep_config: SweepConfig, datasets: Mapping[str, PreparedDataset], directory: str, strategy: Any
    ) -> None:
        self._sweep_config = sweep_config
        self._datasets = datasets
        self._directory = directory
        self._strategy = strategy
        self._errors_by_run: dict[str, Exception] = {}
        self._runs_by_id = sweep_directory.index_runs(directory)
        self.runs: list[RunIndexRow] = []

    def run_variant(self, variant: Variant) -> VariantResult:
        """Trains each unfinished fold and seed. If one fails, the error is recorded and the others still run."""
        dataset = self._datasets[variant.data]
        folds: list[int | None] = [*(self._sweep_config.folds or dataset.folds)] if dataset.folds else [None]
        result = VariantResult(variant.name, pools_folds=len(folds) > 1)
        for fold in folds:
            for seed in variant.seeds:
                try:
                    config = self._resolve_train_config(variant, fold, seed)
                    run = self._train_if_unfinished(config, dataset, f"{variant.name}, fold {fold}, seed {seed}")
                    self.runs.append(RunIndexRow(variant.table, variant.name, fold, seed, filesystem.get_basename(run)))
                    _add_run_scores(result, run, dataset)
                except TrainingStoppedError:
                    raise
                except Exception as error:
                    result.failure = str(error).strip().partition("\n")[0] or type(error).__name__
                    log_info(f"Failed: {result.failure}")
        return result

    def _resolve_train_config(self, variant: Variant, fold: int | None, seed: int) -> TrainConfig:
        """Returns the settings of one run, after training the adaptation run that it starts from, if any."""
        # If any variant in the table requires ears, all train on the rows with an ear, unless the grid varies that.
        table_configs = [other.config for other in self._sweep_config.variants if other.table == variant.table]
        require_ear = variant.config.require_ear
        if len({config.require_ear for config in table_configs}) == 1:
            require_ear = any("ear" in config.required_views for config in table_configs)
        config = dataclasses.replace(variant.config, fold=fold, seed=seed, require_ear=require_ear)
        if variant.adaptation and "ear" in config.views:
            adaptation_dataset = self._datasets[self._sweep_config.adaptation_data]
            adaptation_run = self._train_if_unfinished(variant.adaptation, adaptation_dataset, "adaptation")
            weights: dict[str, Any] = {"ear_weights" if "ear" in config.towers else "weights": adaptation_run}
            config = dataclasses.replace(config, **weights)
        return get_member_config(config, config.view) if config.fusion == "none" else config

    def _get_run_directory(self, config: TrainConfig, dataset: PreparedDataset) -> str:
        """Looks the run up by its id, so that a score fusion shares its members with the single-view variants."""
        metadata = RunMetadata.from_config(config, dataset)
        run_id = sweep_directory.compute_run_id(metadata)
        name = sweep_directory.format_run_name(config, run_id)
        run = self._runs_by_id.setdefault(run_id, filesystem.join(self._directory, "runs", name))
        if run_directory.is_started(run) and RunMetadata.read(run).parents not in (None, metadata.parents):
            log_info(f"{run} started from an earlier release of a shipped model. To train it again, delete it.")
        return run

    def _train_if_unfinished(self, config: TrainConfig, dataset: PreparedDataset, description: str) -> str:
        """Returns the directory of the finished run."""
        run = self._get_run_directory(config, dataset)
        if run in self._errors_by_run:
            raise self._errors_by_run[run]
        if not run_directory.is_finished(run):
            members = {
                view: self._train_if_unfinished(get_member_config(config, view), dataset, f"{description}: {view}")
                for view in (VIEWS if config.fusion == "score" else ())
            }
            log_info(f"== {description}")
            try:
                train_run(config, dataset, run, self._strategy, member_paths=members)
            except UserError as error:
                self._errors_by_run[run] = error.with_traceback(None)
                raise
            finally:
                keras.backend.clear_session()
                gc.collect()
        return run


def _add_run_scores(result: VariantResult, run: str, dataset: PreparedDataset) -> None:
    split_indices = filesystem.read_json(filesystem.join(run, run_directory.SPLITS_FILE))
    if not filesystem.exists(filesystem.join(run, VALIDATION_PREDICTIONS_FILE)):
        _write_validation_predictions(run, dataset, split_indices["validation"])
    for scores, split, filename in (
        (result.validation, "validation", VALIDATION_PREDICTIONS_FILE),
        (result.test, "test", PREDICTIONS_FILE),
    ):
        predictions_csv = filesystem.read_bytes(filesystem.join(run, filename)).decode()
        scores.add_run([dataset.rows[index] for index in split_indices[split]], predictions_csv)


def _write_validation_predictions(run: str, dataset: PreparedDataset, rows: Sequence[int]) -> None:
    """Computes the file from the run's weights. Runs in format version 1 or 2 did not write it."""
    predictor = BatchPredictor.for_all_outputs(AgeGenderClassifier.from_stored(StoredModel.open(run)))
    Evaluator(predictor, dataset, rows).write_predictions(run, VALIDATION_PREDICTIONS_FILE)
