"""A sweep's output directory: its runs, and the index and tables that each invocation rewrites."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfagegender.core.config import PRETRAINED_MODELS, RUNTIME_SETTINGS, TrainConfig
from tfagegender.core.csv_export import format_csv
from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem, manifest, run_directory
from tfagegender.storage.locks import acquire_lock
from tfagegender.storage.manifest import LOCK_FILE
from tfagegender.storage.run_directory import RunMetadata
from tfagegender.storage.schema_versions import RUN_FILE

_INDEX_FILE = "runs.csv"
_SCHEMA = manifest.DirectorySchema(
    "sweep", _INDEX_FILE, frozenset(), "results.csv", r"runs\.csv|results\.(md|csv)", "runs"
)
_MODEL_SETTINGS = ("weights", "face_weights", "ear_weights", "teacher")


class RunIndexRow(NamedTuple):
    """A row of runs.csv. The field names are its header."""

    data: str
    variant: str
    fold: int | None
    seed: int
    run: str


@contextlib.contextmanager
def lock_sweep(directory: str) -> Iterator[None]:
    """Creates or reopens the sweep in `directory`, and locks it against other processes."""
    index_path, header = filesystem.join(directory, _INDEX_FILE), format_csv([RunIndexRow._fields]).encode()
    is_sweep = filesystem.exists(index_path) and filesystem.read_bytes(index_path, len(header)) == header
    if not is_sweep and manifest.is_occupied(directory, ignoring=[LOCK_FILE, _INDEX_FILE + filesystem.PARTIAL_SUFFIX]):
        raise UserError(f"{directory} exists and was not written by this command: choose another --output.")
    manifest.check_name_conflicts(directory, _SCHEMA)
    filesystem.make_directory(directory)
    with acquire_lock(filesystem.join(directory, LOCK_FILE), f"sweeping in {directory}"):
        if not is_sweep:
            write_index(directory, [])
        yield


def write_index(directory: str, rows: Sequence[RunIndexRow]) -> None:
    filesystem.write(filesystem.join(directory, _INDEX_FILE), format_csv([RunIndexRow._fields, *rows]))


def compute_run_id(metadata: RunMetadata) -> str:
    """Returns a hash of the run's data, the content of its initial weights and teacher, and its non-default settings.

    An id is recomputed from the migrated run.json and never read from a directory name, so settings may be renamed.
    """
    defaults = dataclasses.asdict(TrainConfig())
    config, parents = TrainConfig(**metadata.settings), metadata.parents or {}
    ignored_names = {*RUNTIME_SETTINGS, *_MODEL_SETTINGS} - {"precision"}
    non_default_settings = sorted(
        (name, value)
        for name, value in metadata.settings.items()
        if name not in ignored_names and value != defaults[name]
    )
    models = {tower: config.get_tower_weights(tower) for tower in config.towers} | {"teacher": config.teacher}
    # A pretrained model is identified by name, because its weights may change between releases.
    model_ids = [model if model in PRETRAINED_MODELS else parents.get(role, model) for role, model in models.items()]
    identity = repr((non_default_settings, model_ids, metadata.data_fingerprint))
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def format_run_name(config: TrainConfig, run_id: str) -> str:
    """Returns the name of a new run's directory, such as `resnet18-face-fold0-seed0-1a2b3c4d`."""
    backbone = re.sub(r"[^\w.-]+", "_", config.backbone.rpartition("/")[2])  # It may be a URL or a path.
    inputs = config.view if config.fusion == "none" else config.fusion
    fold = "" if config.fold is None else f"-fold{config.fold}"
    return f"{backbone}-{inputs}{fold}-seed{config.seed}-{run_id}"


def index_runs(directory: str) -> dict[str, str]:
    """Returns the directory of each started or finished run, by run id."""
    return {compute_run_id(RunMetadata.read(run)): run for run in _list_runs(directory)}


def predates_years_head(directory: str) -> bool:
    """Returns whether the sweep in `directory` holds a run in format version 1 or 2, which had no `age_head`."""
    metadata_paths = (filesystem.join(run, RUN_FILE) for run in _list_runs(directory))
    return any(
        "age_head" not in filesystem.read_json(path)["settings"] for path in metadata_paths if filesystem.exists(path)
    )


def _list_runs(directory: str) -> list[str]:
    runs_directory = filesystem.join(directory, "runs")
    paths = [filesystem.join(runs_directory, name) for name in filesystem.list_directory(runs_directory)]
    return [path for path in paths if not filesystem.is_link(path) and run_directory.is_started(path)]
