"""export.json, which records how an exported model was verified and which run it came from."""

from typing import NotRequired, TypedDict

from tfagegender.core.config_validation import StrPath
from tfagegender.storage import filesystem
from tfagegender.storage.manifest import MODEL
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY, resolve_model_directory
from tfagegender.storage.weights import compute_weights_digest, has_weights


class ExportReport(TypedDict):
    """The contents of export.json."""

    format: str
    precision: str
    rows_compared: int
    compared_on: NotRequired[str]
    """`records` or `generated images`."""
    probability_moved: float
    """The mean total variation distance from the trained model's probabilities, in the worst output."""
    same_answers: dict[str, float]
    """The fraction of rows for which the predicted class is the trained model's, by task."""
    run: NotRequired[str]
    """The source run, which holds the provenance. An export is for sharing, so it holds no hashes of images."""
    weights_digest: NotRequired[str]


def identify_source_run(model: StrPath) -> tuple[str, str]:
    """Returns the `run` and `weights_digest` to record in an export of `model`, which may itself be an export."""
    location = resolve_model_directory(model)
    if report := _read_report(location):
        return report["run"], report["weights_digest"]
    # A pretrained model is recorded by name, which stays valid in another installation.
    is_pretrained = filesystem.is_within(location, str(PRETRAINED_DIRECTORY))
    run = filesystem.get_basename(location) if is_pretrained else filesystem.resolve_path(model)
    return run, compute_weights_digest(model)


def find_source_run(export_directory: str) -> str | None:
    """Returns the directory of the run that `export_directory` was exported from, if its weights are unchanged."""
    report = _read_report(export_directory)
    if report and has_weights(report["run"]) and compute_weights_digest(report["run"]) == report["weights_digest"]:
        return resolve_model_directory(report["run"])
    return None


def _read_report(directory: str) -> ExportReport | None:
    """Returns export.json, if it exists and names a source run."""
    path = filesystem.join(directory, MODEL.metadata_file)
    report: ExportReport | None = filesystem.read_json(path) if filesystem.exists(path) else None
    return report if report and "run" in report else None
