"""predict's output file, which grows by one image at a time and can be resumed.

A resumed job keeps an outdated result in the file until the image's new result is written. A failure to read the
image again therefore loses nothing.
"""

import contextlib
import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO

from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem, output_files
from tfagegender.storage import prediction_journal as journal
from tfagegender.storage.prediction_journal import Artifacts, JournalEntry
from tfagegender.storage.staging import STAGING_SUFFIX

is_result_file = output_files.make_prefix_matcher(b'{"path": ', b"path,status,face,x,y,")


class ResultFile:
    """An open output and its journal. `open_result_file` creates it.

    Attributes:
        entries: The journal entries of the results that the file held when it was opened.
        is_replacement: Whether an earlier output will be replaced when the file is closed.
        preserved_count: The number of images that are unreadable now, and keep their earlier result.
        has_superseded_results: Whether the file needs compaction.
        has_readable_results: Whether any result in the file has another status than `unreadable`.
    """

    def __init__(
        self, output_file: BinaryIO, journal_file: BinaryIO, entries: list[JournalEntry], is_replacement: bool
    ) -> None:
        self._output_file = output_file
        self._journal_file = journal_file
        self._outdated_indices: dict[str, list[int]] = defaultdict(list)
        self.entries = entries
        self.is_replacement = is_replacement
        self.preserved_count = 0
        self.has_superseded_results = False
        self.has_readable_results = any(entry.file_stamp is not None for entry in entries)

    def select_pending(self, image_paths: Sequence[str], is_complete: Callable[[Artifacts], bool]) -> list[str]:
        """Returns the images that have no result, have changed, or whose artifacts fail `is_complete`."""
        if not self.has_readable_results:
            return list(image_paths)
        indices_by_path = defaultdict(list)
        for index, entry in enumerate(self.entries):
            indices_by_path[entry.image_path].append(index)
        pending_paths = []
        for image_path in image_paths:
            if indices := indices_by_path.get(journal.get_canonical_path(image_path)):
                entry = self.entries[index := indices.pop()]
                if not (file_stamp := journal.get_file_stamp(image_path)):
                    self.preserved_count += 1
                    continue
                if file_stamp == entry.file_stamp and is_complete(entry.artifacts):
                    continue
                self._outdated_indices[entry.image_path].append(index)
            pending_paths.append(image_path)
        return pending_paths

    def append(self, image_path: str, text: str, is_readable: bool, artifacts: Artifacts) -> None:
        """Writes one image's result, unless it is a failure and the image has an earlier result."""
        canonical_path = journal.get_canonical_path(image_path)
        indices = self._outdated_indices.get(canonical_path)
        superseded_index = indices.pop() if indices else None
        if superseded_index is not None and not is_readable:
            self.preserved_count += 1
            return
        self.has_superseded_results |= superseded_index is not None
        self.has_readable_results |= is_readable
        content = text.encode(errors=sys.getfilesystemencodeerrors())
        file_stamp = journal.get_file_stamp(image_path) if is_readable else None
        entry = JournalEntry(canonical_path, file_stamp, len(content), zlib.crc32(content), artifacts, superseded_index)
        self._journal_file.write(journal.encode_line(entry))
        self._journal_file.flush()
        self._output_file.write(content)
        self._output_file.flush()


@contextlib.contextmanager
def open_result_file(
    path: str, header: str, settings: Mapping[str, object], image_paths: Sequence[str], resume: bool, overwrite: bool
) -> Iterator[ResultFile]:
    """Locks `path` and yields it for appending.

    Args:
        path: The output file.
        header: The text that precedes the first result.
        settings: Every value that affects a result. A resumed job must have the same ones.
        image_paths: The job's images.
        resume: Whether to continue an earlier output, or an interrupted replacement of one.
        overwrite: Whether to replace an earlier output. The new results are written beside it, and replace it only
            if the block raises nothing.
    """
    with output_files.lock_output(path):
        output_files.check_output_file(path, resume or overwrite, is_result_file)
        is_replacement = os.path.exists(path) and (not resume or os.path.exists(path + STAGING_SUFFIX))
        active_path = path + STAGING_SUFFIX if is_replacement else path
        journal_path = journal.get_journal_path(active_path)
        output_files.check_output_file(active_path, True, is_result_file)
        is_resumed = resume and os.path.exists(active_path) and os.path.getsize(active_path) > 0
        entries = _resume_output(active_path, header, settings, image_paths) if is_resumed else []
        entries = entries or _start_output(active_path, header, settings)
        result_file = None
        try:
            with open(active_path, "ab") as output_file, open(journal_path, "ab") as journal_file:
                result_file = ResultFile(output_file, journal_file, entries, is_replacement)
                yield result_file
        except BaseException:
            # An empty replacement would redirect the next --resume away from the earlier output.
            if result_file and is_replacement and not result_file.has_readable_results:
                filesystem.remove(active_path)
                filesystem.remove(journal_path)
            raise
        finally:
            if result_file and result_file.has_superseded_results:
                journal.compact_output(active_path, settings, journal.read_journal(active_path, settings), set())
        if is_replacement:
            # Delete the old journal first, so that the new output is never paired with the old settings.
            filesystem.remove(journal.get_journal_path(path))
            os.replace(active_path, path)
            os.replace(journal_path, journal.get_journal_path(path))


def _start_output(path: str, header: str, settings: Mapping[str, object]) -> list[JournalEntry]:
    content = header.encode()
    entries = [JournalEntry("", None, len(content), zlib.crc32(content))] if header else []
    filesystem.remove(path)
    journal.write_journal(path, settings, entries)
    with filesystem.translate_io_errors("write", path), open(path, "xb") as file:
        file.write(content)
    return entries


def _resume_output(
    path: str, header: str, settings: Mapping[str, object], image_paths: Sequence[str]
) -> list[JournalEntry]:
    entries = journal.read_journal(path, settings)
    if header and entries and entries[0].checksum != zlib.crc32(header.encode()):
        raise UserError(f"Cannot resume {path}: an earlier version wrote it with other columns. Use --overwrite.")
    requested_paths = set(map(journal.get_canonical_path, image_paths))
    recorded_paths = [entry.image_path for entry in entries if entry.image_path]
    if recorded_paths and requested_paths.isdisjoint(recorded_paths):
        raise UserError(
            f"Cannot resume {path}: its results are for other images, such as {recorded_paths[0]}. "
            "Repeat its inputs, or choose another --output."
        )
    return journal.compact_output(path, settings, entries, requested_paths)
