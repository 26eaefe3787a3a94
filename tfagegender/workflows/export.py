"""The `export` command: writes a trained model in a deployment format."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import SYNTHETIC_WARNING, log_info
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.resampling import Pixels
from tfagegender.core.runtime_setup import import_tensorflow
from tfagegender.storage import filesystem, manifest, output_files, staging
from tfagegender.storage.export_metadata import ExportReport, identify_source_run
from tfagegender.storage.model_metadata import KERAS_FILE, ModelMetadata, resolve_model_directory
from tfagegender.storage.weights import StoredModel

EXPORT_FORMATS = ("savedmodel", "keras", "onnx", "litert")
_MAX_SAMPLE_SIZE = 256
_BATCH_SIZE = 8


def export(
    run: StrPath,
    output: StrPath,
    *,
    format: str | None = None,
    int8: bool = False,
    data: StrPath | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Exports a model. The export is kept only if its outputs agree with the trained model's.

    Args:
        run: A pretrained model's name, a finished run, a Keras export or a `.keras` file.
        output: The output directory, or a single file if it ends in `.keras`.
        format: `savedmodel`, `keras`, `onnx` or `litert`. Defaults to `keras` for a `.keras` file, else `savedmodel`.
        int8: Whether to quantize an ONNX or LiteRT model. This needs data to calibrate on.
        data: The prepared data set to calibrate and verify on. Defaults to the run's training data. Without either,
            the export is verified on generated images.
        overwrite: Whether to replace an earlier export at `output`.

    Returns:
        The contents of export.json.
    """
    output_path = filesystem.resolve_path(output)
    format = _resolve_format(format, output_path, int8)
    stored_model = StoredModel.open(run)
    with _stage_output(output_path, overwrite, resolve_model_directory(run)) as local_directory:
        import_tensorflow()
        from tfagegender.exporters.verification import export_and_verify, generate_views
        from tfagegender.models.classifier import AgeGenderClassifier

        samples = _load_samples(run, data, int8)
        verification_batches = _split_into_batches(samples.get("validation") or generate_views(stored_model.metadata))
        calibration_batches = _split_into_batches(samples["train"]) if int8 else []
        model = AgeGenderClassifier.from_stored(stored_model)
        report = export_and_verify(model, format, Path(local_directory), verification_batches, calibration_batches)
        report["compared_on"] = "records" if samples else "generated images"
        report["run"], report["weights_digest"] = identify_source_run(run)
        filesystem.write_json(filesystem.join(local_directory, manifest.MODEL.metadata_file), report)
    if stored_model.metadata.synthetic:
        log_info(SYNTHETIC_WARNING)
    agreement = ", ".join(f"{task} {fraction:.1%}" for task, fraction in report["same_answers"].items())
    log_info(
        f"Wrote {output_path} in {report['precision']}. "
        f"Same predictions on {report['rows_compared']} {report['compared_on']}: {agreement}."
    )
    return report


def _resolve_format(format: str | None, output_path: str, int8: bool) -> str:
    is_keras_file = output_path.endswith(".keras")
    format = format or ("keras" if is_keras_file else "savedmodel")
    if format not in EXPORT_FORMATS:
        raise make_unknown_name_error("format", format, EXPORT_FORMATS)
    if is_keras_file and format != "keras":
        raise UserError(f"--output={output_path} is a .keras file, but --format={format}: change one of them.")
    if int8 and format not in ("onnx", "litert"):
        raise UserError(f"--format={format} has no int8 form: use --format=onnx or --format=litert.")
    return format


@contextlib.contextmanager
def _stage_output(output_path: str, overwrite: bool, input_path: str) -> Iterator[str]:
    """Yields an empty local directory. If the block succeeds, the export in it replaces `output_path` atomically."""
    with tempfile.TemporaryDirectory() as local_directory:
        if output_path.endswith(".keras"):
            filesystem.require_local_path(output_path)
            output_files.check_output_file(output_path, overwrite, _is_model_file, [input_path])
            with output_files.stage_file(output_path, overwrite, _is_model_file) as staging_path:
                yield local_directory
                filesystem.copy(filesystem.join(local_directory, KERAS_FILE), staging_path)
            return
        with staging.stage_directory(output_path, manifest.MODEL, overwrite, [input_path]) as staging_directory:
            yield local_directory
            for name in manifest.list_managed_files(local_directory, manifest.MODEL):
                filesystem.copy(filesystem.join(local_directory, name), filesystem.join(staging_directory, name))


def _is_model_file(path: str) -> bool:
    try:
        ModelMetadata.read(path)
    except UserError:
        return False
    return True


def _load_samples(run: StrPath, data: StrPath | None, int8: bool) -> dict[str, dict[str, Pixels]]:
    """Returns up to 256 images by split and view, or an empty dict if a float32 export has no data available."""
    from tfagegender.evaluation.run_loader import TrainingDataUnavailableError, open_run
    from tfagegender.input_pipeline.loader import InputPipeline

    samples = {}
    try:
        with open_run(run, data) as finished_run:
            dataset, metadata, run_splits = finished_run.dataset, finished_run.metadata, finished_run.split_indices
            for split in ("validation", "train") if int8 else ("validation",):
                rows = run_splits[split] if run_splits else range(len(dataset.rows))
                rows, _ = finished_run.select_usable_rows(rows, exclude_leaked=False)
                rows = rows[:: -(-len(rows) // _MAX_SAMPLE_SIZE)]
                samples[split] = InputPipeline(dataset, rows, metadata.views, metadata.image_size).load_images()
    except TrainingDataUnavailableError as error:
        if int8:
            raise UserError(f"--int8 needs real images to calibrate on. {error}") from None
    return samples


def _split_into_batches(views: Mapping[str, Pixels]) -> list[dict[str, Pixels]]:
    starts = range(0, len(next(iter(views.values()))), _BATCH_SIZE)
    return [{view: images[start : start + _BATCH_SIZE] for view, images in views.items()} for start in starts]
