"""The `prepare` command: converts labelled images to TFRecords."""

import dataclasses
from typing import Any

from tfagegender.core import config_validation
from tfagegender.core.config import read_config_file
from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import format_counts, format_table, log_info
from tfagegender.core.geometry import CropPolicy
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.core.runtime_setup import import_tensorflow
from tfagegender.datasets.precropped_detection import choose_detector
from tfagegender.datasets.sample import SPLITS, SkippedSample
from tfagegender.datasets.source import DatasetSource
from tfagegender.detection.cropper import Cropper, make_detector
from tfagegender.detection.ear_detector import EarDetector
from tfagegender.storage import filesystem, manifest, staging
from tfagegender.storage.dataset_directory import SKIPPED_FILE, DatasetMetadata


def prepare(
    source: StrPath, output: StrPath, *, config: StrPath | None = None, overwrite: bool = False, **options: Any
) -> DatasetMetadata:
    """Crops and splits labelled images, and writes them as a dataset directory.

    Args:
        source: A label table, a directory of images (with `filename_pattern`), or a public data set's directory (with
            `dataset`).
        output: The directory to write.
        config: A YAML file or the name of a bundled recipe. Its `prepare` section and its `task` set defaults.
        overwrite: Whether to replace an earlier output of `prepare`.
        **options: Fields of `PrepareConfig`. They override `config`.

    Returns:
        The content of `output`/dataset.json.
    """
    recipe = read_config_file(config)
    settings = config_validation.build_config(
        PrepareConfig, {"task": recipe.train.get("task")}, recipe.prepare, options
    )
    dataset_source = DatasetSource.read(source, settings)
    age_groups = dataset_source.choose_age_groups(settings.age_groups)
    output_directory = filesystem.resolve_path(output)
    input_paths = [filesystem.resolve_path(path) for path in (source, settings.image_directory) if path]
    staging.check_output(output_directory, manifest.DATA, overwrite, input_paths)
    settings = dataclasses.replace(settings, detector=settings.detector or choose_detector(dataset_source))

    import_tensorflow()
    from tfagegender.input_pipeline.builder import DatasetBuilder

    builder = DatasetBuilder(settings, age_groups, _create_cropper(settings, dataset_source))
    with staging.stage_directory(output_directory, manifest.DATA, overwrite, input_paths) as staging_directory:
        metadata = builder.build(dataset_source.entries, staging_directory)
    log_info(f"Wrote {metadata['count']} rows to {output_directory}.\n\n{_format_class_table(metadata)}\n")
    if metadata["noted"]:
        log_info(f"Noted: {format_counts(metadata['noted'])}.")
    if ungrouped_count := metadata["noted"].get("age_in_no_group"):
        log_info(
            f"Rows whose age fits no age group ({ungrouped_count}) still train the default years head, "
            "and are only left out of age group accuracy."
        )
    log_info(_format_skipped_rows(metadata, builder.skipped))
    return metadata


def _create_cropper(config: PrepareConfig, source: DatasetSource) -> Cropper:
    detector = make_detector(config.detector or "none", fast=False)
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(CropPolicy)}
    default_policy = CropPolicy() if detector else source.spec.crop_policy
    policy = dataclasses.replace(default_policy, **{name: value for name, value in values.items() if value is not None})
    return Cropper(policy, detector, EarDetector() if config.locate_ears else None)


def _format_class_table(metadata: DatasetMetadata) -> str:
    split_sizes = metadata["parts"]
    splits = [split for split in SPLITS if split in split_sizes] or list(split_sizes)
    rows: list[list[object]] = [["", *splits], ["rows", *(split_sizes[split] for split in splits)]]
    for task, classes in metadata["classes"].items():
        rows += [[f"{task} {name}", *(counts.get(split, 0) for split in splits)] for name, counts in classes.items()]
    return format_table(rows)


def _format_skipped_rows(metadata: DatasetMetadata, skipped: list[SkippedSample]) -> str:
    if not skipped:
        return "No row was skipped."
    examples = {entry.reason: entry for entry in reversed(skipped)}
    lines = [
        f"{count:>6}  {reason.replace('_', ' ')}, such as {examples[reason].origin}: {examples[reason].detail}"
        for reason, count in metadata["skipped"].items()
    ]
    return "\n".join([f"Skipped, as listed in {SKIPPED_FILE}:", *lines])
