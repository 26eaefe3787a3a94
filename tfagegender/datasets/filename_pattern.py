"""Labels that `--filename_pattern` reads from file names."""

import os
import re
from collections import Counter
from pathlib import Path

from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.images import IMAGE_EXTENSIONS
from tfagegender.datasets.column_names import normalize_column_name
from tfagegender.datasets.columns import resolve_columns

PATTERN_EXAMPLE = r"--filename_pattern='(?P<subject>\d+)A(?P<age>\d+)'"


class FilenamePattern:
    """A regular expression whose named groups act as columns.

    It is searched for in the file name, ignoring case. A pattern that contains `/` is searched for in the whole
    relative path, so that it can read labels from directory names.

    Attributes:
        columns: The meaning of each named group.
    """

    def __init__(self, pattern: str) -> None:
        try:
            self._regex = re.compile(pattern, re.IGNORECASE)
        except re.PatternError as error:
            raise UserError(
                f"--filename_pattern is not a valid regular expression ({error}): write it like {PATTERN_EXAMPLE}."
            ) from None
        headings = {normalize_column_name(name): name for name in self._regex.groupindex}
        fields = ["subject", "age", "gender", "split", "fold"]
        self.columns = resolve_columns("--filename_pattern", headings, {}, fields, views=[])
        if not self.columns.fields:
            raise UserError(
                f"--filename_pattern={pattern} has no group named subject, age or gender: write it like "
                f"{PATTERN_EXAMPLE}."
            )

    def parse_path(self, path: str) -> dict[str, str] | None:
        """Returns the text of each named group in the relative path `path`, or None if the pattern does not match."""
        path = path.replace("\\", "/")
        match = self._regex.search(path if "/" in self._regex.pattern else path.rpartition("/")[2])
        return {normalize_column_name(name): text for name, text in match.groupdict("").items()} if match else None


def list_images(root: Path) -> list[str]:
    """Returns the sorted relative paths of the images under `root`, except hidden ones. Symbolic links are followed."""

    def raise_user_error(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename} ({error.strerror}): check its permissions.")

    paths, visited, ignored_counts = [], set(), Counter[str]()
    for directory, subdirectories, names in root.walk(on_error=raise_user_error, follow_symlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (directory / name for name in names if not name.startswith(".")):
            if path.suffix.lower() in IMAGE_EXTENSIONS:
                paths.append(path.relative_to(root).as_posix())
            else:
                ignored_counts[path.suffix.lower() or "no extension"] += 1
    if ignored_counts:
        counts = ", ".join(f"{extension} {count}" for extension, count in ignored_counts.most_common(8))
        log_info(f"Ignored the files in {root} that have no image extension: {counts}.")
    if not paths:
        raise UserError(f"{root} contains no image: check --source.")
    return sorted(paths)
