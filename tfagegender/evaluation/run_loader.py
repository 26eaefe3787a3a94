"""Opens a trained model together with a compatible data set."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import format_counts
from tfagegender.core.errors import UserError
from tfagegender.datasets.split_selection import IN_TRAINING_DATA, IN_VALIDATION_DATA, get_exclusion_reason
from tfagegender.evaluation.batch_inference import BatchPredictor, ExportedBatchPredictor, OutputProvider
from tfagegender.input_pipeline.synthetic_dataset import open_dataset_or_synthetic
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.storage import filesystem, run_directory
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.export_metadata import find_source_run
from tfagegender.storage.model_metadata import ModelMetadata, find_keras_file, resolve_model_directory
from tfagegender.storage.provenance import ProvenanceIndex
from tfagegender.storage.run_directory import RunMetadata
from tfagegender.storage.weights import StoredModel, has_weights


class TrainingDataUnavailableError(UserError):
    """No data was given, and the model's training data is unknown, missing or modified."""


@dataclass(frozen=True)
class FinishedRun:
    """A trained model and the data set to run it on.

    Attributes:
        directory: The model's directory, or its `.keras` file.
        metadata: The model's metadata.
        provenance: The records of the model's training rows and validation rows. None for a `.keras` file, and
            for an export whose source run is gone.
        dataset: The data set.
        split_indices: The run's row indices by split, if `dataset` is its training data.
    """

    directory: str
    metadata: ModelMetadata
    provenance: tuple[ProvenanceIndex, ProvenanceIndex] | None
    dataset: PreparedDataset
    split_indices: dict[str, list[int]] | None

    def create_predictor(self) -> OutputProvider:
        if not has_weights(self.directory):
            return ExportedBatchPredictor(self.directory)
        return BatchPredictor.for_all_outputs(AgeGenderClassifier.from_stored(StoredModel.open(self.directory)))

    def read_history(self) -> list[dict[str, float]]:
        path = filesystem.join(self.directory, run_directory.HISTORY_FILE)
        return list(filesystem.read_json(path)) if filesystem.exists(path) else []

    def select_usable_rows(
        self, rows: Sequence[int], exclude_leaked: bool, match_subjects: bool = True
    ) -> tuple[list[int], dict[str, int]]:
        """Drops the rows that lack a required view or have no label.

        Args:
            rows: Indices into `dataset.rows`.
            exclude_leaked: Whether to also drop the model's training and validation images, and their copies.
            match_subjects: Whether `exclude_leaked` also drops other images of the same subjects.

        Returns:
            The remaining rows, and the number of dropped rows by reason.
        """
        examples = [self.dataset.rows[index] for index in rows]
        views, tasks = self.metadata.required_views, list(self.metadata.labels)
        reasons = [get_exclusion_reason(example, views, tasks) for example in examples]
        if exclude_leaked and self.provenance:
            validation_rows = set(self.split_indices["validation"]) if self.split_indices else set()
            in_training, in_validation = (index.contains(examples, match_subjects) for index in self.provenance)
            for position, index in enumerate(rows):
                if in_training[position]:
                    reasons[position] = reasons[position] or IN_TRAINING_DATA
                elif in_validation[position] or index in validation_rows:
                    reasons[position] = reasons[position] or IN_VALIDATION_DATA
        usable_rows = [index for index, reason in zip(rows, reasons, strict=True) if not reason]
        excluded_counts = Counter(reason for reason in reasons if reason)
        if not usable_rows:
            hint = "use other data"
            if IN_TRAINING_DATA in excluded_counts:
                hint += ", or add --unrelated_subjects if equal ids name different people"
            raise UserError(f"No row is left for this model ({format_counts(excluded_counts)}): {hint}.")
        return usable_rows, dict(excluded_counts)


@contextlib.contextmanager
def open_run(run: StrPath, data: StrPath | None) -> Iterator[FinishedRun]:
    """Opens the model `run` with the prepared data set `data`, which defaults to its training data.

    Raises:
        TrainingDataUnavailableError: If `data` is None and the training data cannot be used.
    """
    directory = resolve_model_directory(run)
    metadata = ModelMetadata.read(directory)
    source_run = find_source_run(directory) or (directory if has_weights(run) else None)
    run_metadata = RunMetadata.read(source_run) if source_run and run_directory.is_started(source_run) else None
    dataset_directory = data if data is not None else _get_training_data(run, run_metadata)
    with open_dataset_or_synthetic(dataset_directory) as dataset:
        split_indices = None
        if source_run and run_metadata and dataset.fingerprint == run_metadata.data_fingerprint:
            split_indices = filesystem.read_json(filesystem.join(source_run, run_directory.SPLITS_FILE))
        elif data is None and not dataset.metadata["synthetic"]:
            raise TrainingDataUnavailableError(
                f"{dataset.directory} has changed since the run trained on it: name the data with --data."
            )
        provenance = None
        if source_run and not find_keras_file(source_run):
            source_model = StoredModel.open(source_run)
            provenance = source_model.training_provenance, source_model.validation_provenance
        yield FinishedRun(directory, metadata, provenance, dataset, split_indices)


def check_compatibility(run: FinishedRun, is_regrouped: bool) -> None:
    """Raises `UserError` if the data set's classes or crops differ from those that the model was trained on.

    Args:
        run: The model and the data set.
        is_regrouped: Whether the user asked for the predictions to be converted to other age groups.
    """
    metadata, dataset = run.metadata, run.dataset
    if "subject" in metadata.labels and run.split_indices is None:
        raise UserError("This run classifies the subjects of its training data: evaluate it without --data.")
    model_groups, dataset_groups = metadata.labels.get("age"), dataset.labels.get("age")
    accepts_any_groups = is_regrouped or metadata.age_head == "years"
    if model_groups and dataset_groups and model_groups != dataset_groups and not accepts_any_groups:
        raise UserError(
            f"The data's age groups are not the model's: add --age_groups={','.join(dataset_groups)} to regroup "
            f"its predictions, or prepare the data with --age_groups={','.join(model_groups)}."
        )
    # Crop settings have no effect on precropped faces.
    views = [view for view in metadata.views if view == "ear" or not dataset.metadata["ready_crops"]]
    if metadata.crop.get_view_settings(views) != dataset.crop.get_view_settings(views):
        flags = " ".join(f"--{name}={value}" for name, value in metadata.crop.get_view_settings(views).items())
        raise UserError(f"The data's crop settings differ from the model's: use --source, or prepare it with {flags}.")


def _get_training_data(run: StrPath, run_metadata: RunMetadata | None) -> str | None:
    """Returns the directory of the run's training data, or None if that was the synthetic data set."""
    if not run_metadata:
        raise TrainingDataUnavailableError(f"'{run}' has no data of its own here: add --data.")
    if run_metadata.data and not filesystem.exists(run_metadata.data):
        raise TrainingDataUnavailableError(
            f"The run's training data {run_metadata.data} does not exist: name the data with --data."
        )
    return run_metadata.data
