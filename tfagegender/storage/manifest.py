"""The files that each command writes. No other file is ever deleted, and no symbolic link is followed."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem

LOCK_FILE = ".lock"
_MAX_METADATA_BYTES = 50_000_000
_FILE_MANAGER_METADATA = re.compile(r"\.DS_Store|\._.*|\.localized|Thumbs\.db|desktop\.ini|\.directory", re.IGNORECASE)


@dataclass(frozen=True)
class DirectorySchema:
    """Describes one type of output directory.

    Attributes:
        name: The type's name in messages.
        metadata_file: The JSON file that identifies the type.
        metadata_keys: The keys that `metadata_file` must contain.
        commit_marker: The file that is written last. Its presence means that the directory is complete.
        file_pattern: A regular expression for the relative paths of the managed files.
        directory_pattern: The same for the managed subdirectories.
        required_file: Another file that must exist, where `metadata_file` alone is ambiguous.
    """

    name: str
    metadata_file: str
    metadata_keys: frozenset[str]
    commit_marker: str
    file_pattern: str
    directory_pattern: str = ""
    required_file: str | None = None


_SAVED_MODEL = r"(saved_model\.pb|fingerprint\.pb|model\.json|variables/variables\.(index|data-\d+-of-\d+))"
_EVALUATION_FILES = r"(metrics\.json|predictions\.csv|label_issues\.csv|embeddings\.npz|report\.html|skipped\.csv)"
_CHECKPOINTS = r"checkpoints/(last|epoch-\d+)\.safetensors"
_TENSORBOARD = r"tensorboard/\w+/(events\.out\.tfevents\.[^/]+|embeddings\.tsv|metadata\.tsv|projector_config\.pbtxt)"

DATA = DirectorySchema(
    "data directory",
    "dataset.json",
    frozenset({"format_version", "rows_sha256", "shards"}),
    "dataset.json",
    r"dataset\.json|rows\.jsonl|skipped\.csv|(train|validation|test|fold\d+)-\d{5}\.tfrecord",
)
RUN = DirectorySchema(
    "run",
    "run.json",
    frozenset({"format_version", "data_fingerprint", "settings"}),
    "metrics.json",
    r"((face|ear)/)?((run|model|metrics|splits|history)\.json|config\.yaml|report\.html"
    r"|(predictions|validation_predictions|label_issues)\.csv"
    rf"|weights\.safetensors|(trained|chosen)_on(_looks)?\.bin|saved_model/{_SAVED_MODEL}|{_CHECKPOINTS}|{_TENSORBOARD}"
    rf"|evaluations/[^/]+/{_EVALUATION_FILES})|(face|ear)/\.lock",
    r"face|ear|((face|ear)/)?(saved_model(/variables|/assets)?|checkpoints|(tensorboard|evaluations)(/[^/]+)?)",
)
MODEL = DirectorySchema(
    "exported model",
    "export.json",
    frozenset({"format", "precision", "probability_moved"}),
    "model.json",
    rf"export\.json|model\.onnx|model\.tflite|model\.keras|{_SAVED_MODEL}",
    "variables|assets",
)
EVALUATION = DirectorySchema(
    "evaluation",
    "metrics.json",
    frozenset({"count", "subjects", "left_out", "breakdown"}),
    "metrics.json",
    _EVALUATION_FILES,
    required_file="embeddings.npz",
)


def matches_schema(directory: str, schema: DirectorySchema) -> bool:
    """Returns whether `directory` has the metadata file and keys of `schema`, so that tfagegender wrote it."""
    metadata_path = filesystem.join(directory, schema.metadata_file)
    if (
        not filesystem.exists(metadata_path)
        or filesystem.is_link(metadata_path)
        or filesystem.is_directory(metadata_path)
    ):
        return False
    if schema.required_file and not filesystem.exists(filesystem.join(directory, schema.required_file)):
        return False
    try:
        fields = json.loads(filesystem.read_bytes(metadata_path, _MAX_METADATA_BYTES))
    except ValueError:
        return False
    return isinstance(fields, dict) and schema.metadata_keys <= fields.keys()


def is_occupied(directory: str, ignoring: Sequence[str] = ()) -> bool:
    """Returns whether `directory` is a file, or contains more than `ignoring` and files such as `.DS_Store`."""
    if not filesystem.is_directory(directory):
        return filesystem.exists(directory)
    names = filesystem.list_directory(directory)
    return any(name not in ignoring and not _FILE_MANAGER_METADATA.fullmatch(name) for name in names)


def list_managed_files(directory: str, schema: DirectorySchema) -> list[str]:
    """Returns the relative paths, with forward slashes, of the files in `directory` that match `schema`."""
    return [name for name, is_directory in _walk_managed_entries(directory, schema) if not is_directory]


def remove_managed_files(directory: str, schema: DirectorySchema, under: str = "") -> None:
    """Deletes the files in `directory` that match `schema` and whose relative path starts with `under`.

    Deletes `schema.commit_marker` first and `schema.metadata_file` last, so that a partial deletion is never read as
    complete and is still recognized.
    """
    entries = [entry for entry in _walk_managed_entries(directory, schema) if entry[0].startswith(under)]
    deletion_order = {schema.metadata_file: 2, schema.commit_marker: 0}
    for name, is_directory in sorted(entries, key=lambda entry: deletion_order.get(entry[0], 1)):
        (filesystem.remove_if_empty if is_directory else filesystem.remove)(filesystem.join(directory, name))


def check_name_conflicts(directory: str, schema: DirectorySchema, prefix: str = "") -> None:
    """Raises UserError if a path that `schema` reserves is a symbolic link, or has the wrong file type."""
    for name in filesystem.list_directory(filesystem.join(directory, prefix) if prefix else directory):
        relative_path = prefix + name
        path = filesystem.join(directory, relative_path)
        is_managed = re.fullmatch(
            schema.directory_pattern if filesystem.is_directory(path) else schema.file_pattern, relative_path
        )
        is_reserved = re.fullmatch(schema.file_pattern, relative_path) or (
            not prefix and re.fullmatch(schema.directory_pattern, relative_path)
        )
        if (is_reserved and not is_managed) or (filesystem.is_link(path) and (is_managed or is_reserved)):
            raise UserError(
                f"{path} was not written by tfagegender and is in the way: move it, or use another --output."
            )
        if is_managed and filesystem.is_directory(path):
            check_name_conflicts(directory, schema, f"{relative_path}/")


def _walk_managed_entries(directory: str, schema: DirectorySchema, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Yields each relative path and whether it is a directory. A directory follows its contents."""
    for name in filesystem.list_directory(filesystem.join(directory, prefix.rstrip("/")) if prefix else directory):
        relative_path = prefix + name
        path = filesystem.join(directory, relative_path)
        if filesystem.is_link(path):
            continue
        if not filesystem.is_directory(path):
            if re.fullmatch(schema.file_pattern, relative_path.removesuffix(filesystem.PARTIAL_SUFFIX)):
                yield relative_path, False
        elif re.fullmatch(schema.directory_pattern, relative_path):
            yield from _walk_managed_entries(directory, schema, f"{relative_path}/")
            yield relative_path, True
