"""The versions of the JSON files that describe stored datasets, runs and models, and their migrations."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem

DATASET_FILE = "dataset.json"
RUN_FILE = "run.json"
MODEL_FILE = "model.json"
VERSION = 3

type Fields = dict[str, Any]


def _migrate_dataset_v1(fields: Fields) -> Fields:
    return {**fields, "ear_locator": "side_views", "ready_crops": fields["detector"] == "none", "classes": {}}


def _migrate_run_v1(fields: Fields) -> Fields:
    settings = {**fields["settings"], "hide_ears": 0.0}
    sources = {settings[name] for name in ("weights", "face_weights", "ear_weights")}
    if settings["center_loss"]:
        settings["center_features"] = "raw"
    if sources - {None, "imagenet", "torchvision", "none"}:
        settings["inherit_answers"] = False
    return {**fields, "settings": settings, "parents": None}


def _migrate_run_v2(fields: Fields) -> Fields:
    settings = {**fields["settings"], "age_head": "groups"}
    if settings["frozen_stages"] == 5:
        settings["cache_features"] = False
    return {**{name: value for name, value in fields.items() if name != "defaults"}, "settings": settings}


def _migrate_model_v1(fields: Fields) -> Fields:
    return {**fields, "detector": "mtcnn", "ear_locator": "side_views"}


def _migrate_model_v2(fields: Fields) -> Fields:
    names = {"age_pieces": "fine_age_bins", "ear_age_pieces": "ear_fine_age_bins"}
    return {"age_head": "groups", **{names.get(name, name): value for name, value in fields.items()}}


_MIGRATIONS: dict[str, dict[int, Callable[[Fields], Fields]]] = {
    DATASET_FILE: {1: _migrate_dataset_v1},
    RUN_FILE: {1: _migrate_run_v1, 2: _migrate_run_v2},
    MODEL_FILE: {1: _migrate_model_v1, 2: _migrate_model_v2},
}
"""By file name and by the version that each migration reads."""


def write_metadata(directory: str, filename: str, fields: Mapping[str, object]) -> None:
    filesystem.write_json(filesystem.join(directory, filename), {"format_version": VERSION, **fields})


def read_metadata(directory: str, filename: str) -> Any:
    """Returns the fields of the JSON file `filename`, migrated to the current version."""
    path = filesystem.join(directory, filename)
    try:
        fields = json.loads(filesystem.read_bytes(path))
    except ValueError as error:
        raise _make_damaged_error(path, error) from None
    return migrate_metadata(fields, filename, path)


def migrate_metadata(fields: Fields, filename: str, origin: str) -> Fields:
    """Migrates `fields`, which have the schema of `filename`. `origin` names their source in error messages."""
    try:
        fields = dict(fields)
        version = int(fields.pop("format_version"))
        for from_version, migration in _MIGRATIONS[filename].items():
            fields = migration(fields) if version <= from_version else fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _make_damaged_error(origin, error) from None
    if version > VERSION:
        raise UserError(
            f"{origin} has format version {version}, and this tfagegender reads up to {VERSION}: upgrade tfagegender."
        )
    return fields


def _make_damaged_error(path: str, error: Exception) -> UserError:
    return UserError(f"{path} is damaged ({error}): restore it, or run the command that wrote it again.")
