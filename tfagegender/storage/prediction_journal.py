"""The journal that makes predict's output resumable.

It is a hidden JSON Lines file beside the output: the job's settings, and then one `JournalEntry` for each image. An
entry is written before its result, so the output never contains bytes that the journal does not describe.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem, output_files
from tfagegender.storage.staging import STAGING_SUFFIX

type Artifacts = Mapping[str, Sequence[str]]
"""By flag name (`draw` or `crops`): an image's base path, followed by the files that were written for it."""


class JournalEntry(NamedTuple):
    """Describes the bytes of one image's result, or of the header.

    Attributes:
        image_path: The image's canonical path, or "" for the header.
        file_stamp: The value of `get_file_stamp`, or None if the image was unreadable.
        length: The number of bytes in the output.
        checksum: Their CRC-32.
        artifacts: The image's annotated copy and crops.
        superseded_index: The index of an earlier entry that this one replaces.
    """

    image_path: str
    file_stamp: list[int] | None
    length: int
    checksum: int
    artifacts: Artifacts = {}  # noqa: RUF012
    superseded_index: int | None = None


def get_journal_path(output_path: str) -> str:
    return output_files.get_sidecar_path(output_path, "journal")


def get_canonical_path(image_path: str) -> str:
    """Resolves the directory of `image_path` but not its file name, so that two links to a file remain two images."""
    directory, name = os.path.split(image_path)
    return os.path.join(os.path.realpath(directory), name)


def get_file_stamp(path: str) -> list[int]:
    """Returns the file's size and modification time in nanoseconds, or an empty list if it is inaccessible."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return []
    return [status.st_size, status.st_mtime_ns]


def encode_line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def write_journal(output_path: str, settings: Mapping[str, object], entries: Sequence[JournalEntry]) -> None:
    """Replaces the journal of `output_path` atomically."""
    filesystem.write(get_journal_path(output_path), b"".join(map(encode_line, [settings, *entries])))


def read_journal(output_path: str, settings: Mapping[str, object]) -> list[JournalEntry]:
    """Returns the entries. Raises UserError if the journal is missing or corrupt, or recorded other `settings`."""
    journal_path = get_journal_path(output_path)
    try:
        first_line, *lines = filesystem.read_bytes(journal_path).split(b"\n")[:-1]
        stored_settings, entries = dict(json.loads(first_line)), [JournalEntry(*json.loads(line)) for line in lines]
    except UserError, ValueError, TypeError:
        raise UserError(
            f"Cannot resume {output_path}: its journal {os.path.basename(journal_path)} is missing or corrupt. "
            "Use --overwrite instead of --resume."
        ) from None
    changes = [
        f"{name} was {stored_settings.get(name)} and is now {value}"
        for name, value in settings.items()
        if stored_settings.get(name) != value
    ]
    if changes:
        raise UserError(f"Cannot resume {output_path}: {'; '.join(changes)}. Repeat its settings, or use --overwrite.")
    return entries


def compact_output(
    output_path: str, settings: Mapping[str, object], entries: Sequence[JournalEntry], retried_paths: set[str]
) -> list[JournalEntry]:
    """Rewrites the output and its journal, and returns the remaining entries.

    Drops a truncated last result, superseded results, and the `unreadable` results of `retried_paths`.

    Raises:
        UserError: The output contains bytes that `entries` do not describe.
    """
    offsets = dict(_locate_entries(output_path, entries))
    superseded_indices = {entries[index].superseded_index for index in offsets}
    kept_entries = []
    with (
        filesystem.replace_atomically(output_path, f"{STAGING_SUFFIX}-copy") as temporary_path,
        open(output_path, "rb") as source,
        open(temporary_path, "xb") as destination,
    ):
        for index, offset in offsets.items():
            entry = entries[index]
            is_retried = entry.file_stamp is None and entry.image_path in retried_paths
            if not is_retried and index not in superseded_indices:
                source.seek(offset)
                destination.write(source.read(entry.length))
                kept_entries.append(entry._replace(superseded_index=None))
    write_journal(output_path, settings, kept_entries)
    return kept_entries


def _locate_entries(output_path: str, entries: Sequence[JournalEntry]) -> Iterator[tuple[int, int]]:
    """Yields the index and byte offset of each entry whose bytes are in the output."""
    offset = max_missing_length = 0
    with open(output_path, "rb") as file:
        for index, entry in enumerate(entries):
            file.seek(offset)
            if zlib.crc32(file.read(entry.length)) == entry.checksum:
                yield index, offset
                offset += entry.length
            else:  # The result was truncated, or an interrupted compaction has already dropped it.
                max_missing_length = max(max_missing_length, entry.length)
    if os.path.getsize(output_path) - offset >= max(max_missing_length, 1):
        raise UserError(f"Cannot resume {output_path}: it was changed after predict wrote it. Use --overwrite.")
