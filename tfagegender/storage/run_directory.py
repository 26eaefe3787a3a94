"""A run's directory: its metadata, its lock, and whether a command may resume it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from tfagegender.core.config import PRETRAINED_MODELS, RUNTIME_SETTINGS, TrainConfig
from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem, manifest, schema_versions, staging
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.locks import acquire_lock
from tfagegender.storage.manifest import LOCK_FILE, RUN
from tfagegender.storage.schema_versions import RUN_FILE
from tfagegender.storage.weights import compute_weights_digest, has_weights

CONFIG_FILE = "config.yaml"
HISTORY_FILE = "history.json"
SPLITS_FILE = "splits.json"
METRICS_FILE = RUN.commit_marker


@dataclass(frozen=True)
class RunMetadata:
    """The contents of run.json.

    Attributes:
        data: The dataset's directory, or None for the synthetic demo data.
        settings: The fields of `TrainConfig`.
        parents: The digest of each tower's initial model, and of the `teacher`. Format version 1 has none.
    """

    data: str | None
    data_fingerprint: str
    settings: dict[str, Any]
    parents: dict[str, str] | None

    @classmethod
    def from_config(cls, config: TrainConfig, dataset: PreparedDataset) -> RunMetadata:
        sources = config.get_parent_models()
        if config.teacher and has_weights(config.teacher):
            sources["teacher"] = config.teacher
        parents = {name: compute_weights_digest(source) for name, source in sources.items()}
        data = None if dataset.metadata["synthetic"] else dataset.directory
        return cls(data, dataset.fingerprint, dataclasses.asdict(config), parents)

    @classmethod
    def read(cls, run: str) -> RunMetadata:
        try:
            return cls(**schema_versions.read_metadata(run, RUN_FILE))
        except TypeError as error:
            raise UserError(f"{run}/{RUN_FILE} is damaged ({error}): restore it.") from None

    def list_differences(self, requested: RunMetadata) -> list[str]:
        """Describes each difference that prevents the `requested` run from resuming this one."""
        stored_settings = dataclasses.asdict(TrainConfig()) | self.settings
        differences = [
            f"{name} was {stored_settings[name]} and is now {value}"
            for name, value in requested.settings.items()
            if name not in RUNTIME_SETTINGS and stored_settings[name] != value
        ]
        if self.data_fingerprint != requested.data_fingerprint:
            differences.append(
                f"the data in {requested.data or 'the demo'} is not what it started on, in {self.data or 'the demo'}"
            )
        if not differences and self.parents is not None and self._get_user_parents() != requested._get_user_parents():
            differences.append("its initial weights or its teacher have changed")
        return differences

    def _get_user_parents(self) -> dict[str, str]:
        """The shipped models change between releases, which must not prevent resuming from a checkpoint."""
        sources = TrainConfig(**self.settings).get_parent_models()
        return {
            name: digest for name, digest in (self.parents or {}).items() if sources.get(name) not in PRETRAINED_MODELS
        }


def is_finished(run: str) -> bool:
    return filesystem.exists(filesystem.join(staging.get_committed_directory(run), METRICS_FILE))


def is_started(run: str) -> bool:
    return manifest.matches_schema(staging.get_committed_directory(run), RUN)


def can_start_or_resume(run: str, metadata: RunMetadata) -> bool:
    if not is_started(run):
        return not manifest.is_occupied(run)
    return not is_finished(run) and not RunMetadata.read(run).list_differences(metadata)


def read_unfinished_settings(run: str) -> Mapping[str, Any]:
    """Returns the settings that an unfinished `run` resumes with, or nothing for any other directory."""
    if not is_started(run) or is_finished(run):
        return {}
    return {name: value for name, value in RunMetadata.read(run).settings.items() if name not in RUNTIME_SETTINGS}


def remove_checkpoints(run: str, keep: tuple[str, ...] = ()) -> None:
    """Deletes the checkpoints of `run`, except for the file names in `keep`."""
    if not keep:
        manifest.remove_managed_files(run, RUN, "checkpoints")
        return
    for name in manifest.list_managed_files(run, RUN):
        if name.startswith("checkpoints/") and filesystem.get_basename(name) not in keep:
            filesystem.remove(filesystem.join(run, name))


@contextlib.contextmanager
def lock_run(run: str, metadata: RunMetadata, overwrite: bool, inputs: list[str]) -> Iterator[str]:
    """Starts or resumes `run` under a lock, and yields the directory to train in.

    That is `run` itself, unless `overwrite` replaces an earlier run. Then it is a staging directory, and the earlier
    run stays intact until the block finishes. `inputs` are paths that must not be overwritten.
    """
    if not is_started(run) and manifest.is_occupied(run, [LOCK_FILE, RUN_FILE + filesystem.PARTIAL_SUFFIX]):
        raise UserError(f"{run} exists and is not a run: choose another --output.")
    filesystem.make_directory(run)
    with acquire_lock(filesystem.join(run, LOCK_FILE), f"training {run}"):
        staging.finish_interrupted_commit(run, RUN)
        manifest.check_name_conflicts(run, RUN)
        if not (overwrite and is_started(run)):
            if is_finished(run):
                raise UserError(f"{run} is a finished run: choose another --output, or add --overwrite to replace it.")
            _start_or_resume(run, metadata)
            yield run
            return
        staging.check_output(run, RUN, overwrite, inputs)
        staging.reject_staging_symlinks(run)
        staging_directory = staging.get_staging_directory(run)
        if not can_start_or_resume(staging_directory, metadata):
            staging.discard_staged_files(run, RUN)
        _start_or_resume(staging_directory, metadata)
        yield staging_directory
        staging.commit_directory(run, RUN)


def _start_or_resume(run: str, metadata: RunMetadata) -> None:
    if not is_started(run):
        schema_versions.write_metadata(run, RUN_FILE, dataclasses.asdict(metadata))
    elif differences := RunMetadata.read(run).list_differences(metadata):
        raise UserError(
            f"Cannot resume {run}, because {'; '.join(differences)}: "
            "repeat its settings, choose another --output, or add --overwrite."
        )
    filesystem.write(filesystem.join(run, CONFIG_FILE), yaml.safe_dump(metadata.settings, sort_keys=False))
