"""The `evaluate` command: computes a model's metrics on labelled images, and writes a report."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from tfagegender.core import config_validation
from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import format_counts, log_info
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.labels import parse_age_groups
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.core.runtime_setup import import_tensorflow
from tfagegender.datasets.precropped_detection import choose_detector
from tfagegender.datasets.sample import SPLITS, Sample
from tfagegender.datasets.source import DatasetSource
from tfagegender.datasets.split_selection import filter_rows
from tfagegender.detection.cropper import Cropper, make_detector
from tfagegender.detection.ear_detector import EarDetector
from tfagegender.metrics.results import Metrics, format_summary_table, list_warnings
from tfagegender.storage import filesystem, manifest, staging
from tfagegender.storage.dataset_directory import SKIPPED_FILE, PreparedDataset
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY, ModelMetadata, resolve_model_directory
from tfagegender.storage.run_directory import METRICS_FILE

SOURCE_OPTIONS = ("dataset", "detector", "columns", "genders", "labels", "poses", "image_directory", "filename_pattern")


def evaluate(
    run: StrPath,
    data: StrPath | None = None,
    output: StrPath | None = None,
    *,
    source: StrPath | None = None,
    split: str | None = None,
    where: str | None = None,
    by: str | Sequence[str] = (),
    age_groups: str | None = None,
    unrelated_subjects: bool = False,
    overwrite: bool = False,
    **source_options: Any,
) -> Metrics:
    """Evaluates a model, and writes metrics.json, predictions.csv, label_issues.csv, embeddings.npz and report.html.

    The model's training and validation rows are excluded, unless `split` names one of its own splits.

    Args:
        run: A pretrained model's name, a finished run, an exported model or a `.keras` file.
        data: A prepared data set. Defaults to the run's training data.
        output: The output directory. Defaults to a directory under `RUN/evaluations`.
        source: Labelled images to crop as the model requires, in place of `data`.
        split: `train`, `validation`, `test` or `all`. Defaults to `test` for the run's training data, else `all`.
        where: `COLUMN=VALUE`, to evaluate only the matching rows.
        by: Columns to break the metrics down by, in addition to those with at most 30 values.
        age_groups: The groups in which ages are scored, such as `0-17,18-64,65+`.
        unrelated_subjects: Whether subject ids that also occur in the training data name different people.
        overwrite: Whether to replace an earlier evaluation in `output`.
        **source_options: The settings of `prepare` that say how to read `source`. See `SOURCE_OPTIONS`.

    Returns:
        The contents of metrics.json, with the output directory under the key `output`.
    """
    _check_arguments(data, source, split, source_options)
    breakdown_columns = [name.strip().casefold() for name in (by.split(",") if isinstance(by, str) else by)]
    group_names = [str(group) for group in parse_age_groups(age_groups)] if age_groups else None
    if output is not None:
        staging.check_output(filesystem.resolve_path(output), manifest.EVALUATION, overwrite)
    metadata = ModelMetadata.read(resolve_model_directory(run))

    with contextlib.ExitStack() as stack:
        if source is not None:
            data = stack.enter_context(_prepare_source(source, metadata, age_groups, source_options))
        import_tensorflow()
        from tfagegender.evaluation.evaluator import REPORT_FILE, Evaluator
        from tfagegender.evaluation.run_loader import check_compatibility, open_run

        finished_run = stack.enter_context(open_run(run, data))
        dataset, run_splits = finished_run.dataset, finished_run.split_indices
        check_compatibility(finished_run, is_regrouped=source is not None or bool(group_names))
        _check_columns(dataset, breakdown_columns)
        split = split or ("test" if run_splits else "all")
        is_run_split = run_splits is not None and split != "all"
        rows, excluded_counts = finished_run.select_usable_rows(
            _select_rows(dataset, run_splits, split, where),
            exclude_leaked=not is_run_split,
            match_subjects=not unrelated_subjects,
        )

        input_path = filesystem.resolve_path(source or dataset.directory)
        name = split if run_splits else f"{filesystem.get_basename(input_path)}-{split}"
        output_directory = filesystem.resolve_path(_get_default_output(run, name) if output is None else output)
        inputs = [input_path, finished_run.directory]
        with staging.stage_directory(output_directory, manifest.EVALUATION, overwrite, inputs) as staging_directory:
            evaluator = Evaluator(finished_run.create_predictor(), dataset, rows, group_names)
            metrics = evaluator.compute_metrics(excluded_counts, breakdown_columns)
            if is_run_split and split != "test":
                metrics["seen_in"] = split
            if not finished_run.provenance:
                metrics["training_rows_unknown"] = True
            if source is not None:
                metrics["left_out"] |= dataset.metadata["skipped"]
                skipped_path = filesystem.join(dataset.directory, SKIPPED_FILE)
                filesystem.copy(skipped_path, filesystem.join(staging_directory, SKIPPED_FILE))
            evaluator.write_predictions(staging_directory)
            evaluator.write_label_issues(staging_directory)
            evaluator.write_embeddings(staging_directory)
            title = f"{filesystem.get_basename(finished_run.directory)}: {name}"
            evaluator.write_report(staging_directory, title, metrics, finished_run.read_history())
            filesystem.write_json(filesystem.join(staging_directory, METRICS_FILE), metrics)
    log_info(f"\n{format_summary_table(metrics)}\n\nLeft out: {format_counts(metrics['left_out'])}.")
    for warning in list_warnings(metrics):
        log_info(warning)
    log_info(f"Report: {filesystem.join(output_directory, REPORT_FILE)}")
    metrics["output"] = output_directory
    return metrics


def _check_arguments(
    data: StrPath | None, source: StrPath | None, split: str | None, source_options: dict[str, Any]
) -> None:
    if split not in (None, "all", *SPLITS):
        raise make_unknown_name_error("split", split, ("all", *SPLITS))
    if data is not None and source is not None:
        raise UserError("--data and --source are mutually exclusive: give one of them.")
    for name in source_options:
        if name not in SOURCE_OPTIONS:
            raise make_unknown_name_error("option", name, SOURCE_OPTIONS)
        if source is None:
            raise UserError(f"--{name} applies only to --source: add --source, or omit --{name}.")


@contextlib.contextmanager
def _prepare_source(
    source: StrPath, metadata: ModelMetadata, age_groups: str | None, source_options: dict[str, Any]
) -> Iterator[str]:
    """Yields a temporary, unsplit data set of `source`, cropped with the model's settings."""
    # Records are JPEGs, and downscaling them to the input size reduces the compression artifacts.
    crop_size = max(min(2 * metadata.image_size, 256), metadata.image_size)
    overrides = {"split_by": "image", "crop_size": crop_size}
    config = config_validation.build_config(PrepareConfig, source_options, overrides)
    dataset_source = DatasetSource.read(source, config)
    groups = dataset_source.choose_age_groups(age_groups, ",".join(metadata.labels.get("age", [])))
    detector_name = config.detector or choose_detector(dataset_source, metadata.detector)
    config = dataclasses.replace(config, detector=detector_name)
    entries = dataset_source.entries
    if detector_name == "none" and metadata.views == ("ear",):
        entries = [_treat_as_ear_crop(entry) if isinstance(entry, Sample) else entry for entry in entries]
    ear_detector = EarDetector(metadata.ear_locator) if "ear" in metadata.views else None
    cropper = Cropper(metadata.crop, make_detector(detector_name, fast=metadata.fast_detection), ear_detector)

    import_tensorflow()
    from tfagegender.input_pipeline.builder import DatasetBuilder

    with tempfile.TemporaryDirectory() as directory:
        DatasetBuilder(config, groups, cropper, metadata.ear_locator).build(entries, directory, split=False)
        yield directory


def _treat_as_ear_crop(sample: Sample) -> Sample:
    return sample if sample.ear_box or sample.ear_path else dataclasses.replace(sample, path=None, ear_path=sample.path)


def _check_columns(dataset: PreparedDataset, columns: Sequence[str]) -> None:
    known_columns = sorted({name for row in dataset.rows for name in row.groups} | set(dataset.labels))
    for name in set(columns) - set(known_columns):
        raise make_unknown_name_error("column", name, known_columns)


def _select_rows(
    dataset: PreparedDataset, run_splits: dict[str, list[int]] | None, split: str, where: str | None
) -> list[int]:
    rows = filter_rows(dataset, where)
    if run_splits and split != "all":
        rows = sorted(set(rows) & set(run_splits[split]))
    elif split != "all":
        rows = [index for index in rows if dataset.rows[index].split == split]
    if not rows:
        raise UserError(f"No row is in the {split} split: try --split=all.")
    return rows


def _get_default_output(run: StrPath, name: str) -> str:
    model_path = resolve_model_directory(run)
    if filesystem.is_within(model_path, str(PRETRAINED_DIRECTORY)):
        return filesystem.join("runs", filesystem.get_basename(model_path), "evaluations", name)
    if filesystem.is_directory(model_path):
        return filesystem.join(model_path, "evaluations", name)
    return filesystem.join(f"{model_path}-evaluations", name)
