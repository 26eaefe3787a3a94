"""Reads and writes the metadata of a dataset directory: dataset.json and rows.jsonl."""

import dataclasses
import functools
import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError
from tfagegender.core.geometry import CropPolicy
from tfagegender.core.labels import MISSING
from tfagegender.storage import filesystem
from tfagegender.storage.example_metadata import ExampleMetadata
from tfagegender.storage.schema_versions import DATASET_FILE, read_metadata
from tfagegender.storage.staging import get_committed_directory

ROWS_FILE = "rows.jsonl"
SKIPPED_FILE = "skipped.csv"
_FILE_KEYS = {"split": "part", "perceptual_hashes": "looks"}
"""The `ExampleMetadata` fields that have another name in rows.jsonl."""


class DatasetMetadata(TypedDict):
    """The content of dataset.json."""

    count: int
    skipped: dict[str, int]
    """The number of skipped rows by reason."""
    noted: dict[str, int]
    """The number of written rows by event, such as "several_faces"."""
    parts: dict[str, int]
    """The number of rows by split or fold."""
    views: dict[str, int]
    """The number of rows that have each view."""
    labels: dict[str, list[str]]
    """The class names by task."""
    classes: dict[str, dict[str, dict[str, int]]]
    """The number of rows by task, class and split."""
    dataset: str
    synthetic: bool
    split_by: str
    detector: str
    ear_locator: str
    ready_crops: bool
    """The images were precropped, so `crop` describes their framing and was not applied to them."""
    crop: dict[str, Any]
    crop_size: int
    shards: dict[str, int]
    """The size in bytes by file name."""
    rows_sha256: str
    fingerprint_includes_years: NotRequired[bool]
    """Absent from older datasets, whose fingerprints are stored in runs and must not change."""


@dataclass(frozen=True)
class PreparedDataset:
    """An opened output directory of `prepare`."""

    directory: str
    metadata: DatasetMetadata
    rows: list[ExampleMetadata]
    """Row i is the record whose `row` feature is i."""
    fingerprint: str
    """A hash of the image contents, labels, splits and crop settings. It does not depend on file paths."""

    @classmethod
    def open(cls, path: StrPath) -> PreparedDataset:
        """Reads and verifies the metadata in the directory `path`. Raises UserError if it is missing or corrupt."""
        directory = get_committed_directory(filesystem.resolve_path(path))
        if not filesystem.exists(filesystem.join(directory, DATASET_FILE)):
            problem = "is not a complete dataset directory" if filesystem.exists(directory) else "does not exist"
            raise UserError(f"{directory} {problem}: create it with 'tfagegender prepare'.")
        metadata = read_metadata(directory, DATASET_FILE)
        if "rows_sha256" not in metadata:
            raise UserError(f"{directory} is not a dataset directory: create one with 'tfagegender prepare'.")
        content = filesystem.read_bytes(filesystem.join(directory, ROWS_FILE))
        if hashlib.sha256(content).hexdigest() != metadata["rows_sha256"]:
            raise UserError(f"{directory}/{ROWS_FILE} was modified or is corrupt: run prepare again.")
        rows = [_parse_row(line) for line in content.splitlines()]
        identity = [metadata[key] for key in ("labels", "crop", "crop_size", "detector", "shards")]
        identity.append(
            [(row.digests, row.subject, row.split, row.age, row.gender, row.views, row.groups) for row in rows]
        )
        if metadata.get("fingerprint_includes_years"):
            identity.append([row.years for row in rows])
        return cls(directory, metadata, rows, hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16])

    @property
    def labels(self) -> dict[str, list[str]]:
        return dict(self.metadata["labels"])

    @property
    def crop(self) -> CropPolicy:
        return CropPolicy(**self.metadata["crop"])

    @functools.cached_property
    def folds(self) -> list[int]:
        return sorted({int(row.split.removeprefix("fold")) for row in self.rows if row.split.startswith("fold")})

    def get_shard_paths(self, splits: set[str]) -> list[str]:
        """Returns the TFRecord files of `splits`.

        Their sizes are verified, because a file that is truncated between two records raises no error when read.
        """
        paths = []
        for name, size in self.metadata["shards"].items():
            if name.partition("-")[0] in splits:
                paths.append(filesystem.join(self.directory, name))
                if not filesystem.exists(paths[-1]) or filesystem.get_size(paths[-1]) != size:
                    raise make_corrupt_shard_error(paths[-1])
        return paths


def make_corrupt_shard_error(path: str) -> UserError:
    """Returns the error for the unreadable TFRecord file `path`."""
    return UserError(f"The shard {path} is corrupt or missing: restore it or run prepare again, then rerun.")


def _parse_row(line: bytes) -> ExampleMetadata:
    values = json.loads(line)
    renamed = {name: values.pop(key) for name, key in _FILE_KEYS.items() if key in values}
    return ExampleMetadata(**values, **renamed)


def _format_row(row: ExampleMetadata) -> str:
    names = [field.name for field in dataclasses.fields(row)]
    return json.dumps({_FILE_KEYS.get(name, name): getattr(row, name) for name in names}) + "\n"


def write_rows(directory: str, rows: list[ExampleMetadata]) -> str:
    """Writes rows.jsonl in `directory`, and returns the file's SHA-256 in hexadecimal."""
    content = "".join(map(_format_row, rows)).encode()
    filesystem.write(filesystem.join(directory, ROWS_FILE), content)
    return hashlib.sha256(content).hexdigest()


def count_classes(rows: list[ExampleMetadata], labels: dict[str, list[str]]) -> dict[str, dict[str, dict[str, int]]]:
    """Returns row counts by task, class and split. It also counts the rows with an ear, which fusion needs."""
    counts: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for row in rows:
        for key in (("age", row.age), ("gender", row.gender), ("ear", "ear" in row.views)):
            counts[key][row.split] += 1
    classes = {}
    for task in ("age", "gender"):
        classes[task] = {name: dict(counts[task, index]) for index, name in enumerate(labels.get(task, []))}
        classes[task] |= {"unknown": dict(counts[task, MISSING])} if counts[task, MISSING] else {}
    return {**classes, "ear": {"visible": dict(counts["ear", True])}}
