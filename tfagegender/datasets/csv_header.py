"""Finds a table's delimiter and header row."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfagegender.core.errors import UserError
from tfagegender.core.images import IMAGE_EXTENSIONS
from tfagegender.datasets.column_names import format_columns, normalize_column_name
from tfagegender.datasets.columns import find_candidate_columns

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 30


class Header(NamedTuple):
    """A header row. `names` equals `cells`, except that an unnamed column of image paths is named `path`."""

    delimiter: str
    row_index: int
    cells: list[str]
    names: list[str]

    @property
    def headings(self) -> dict[str, str]:
        """The original heading by normalized column name, in order."""
        return {name: heading.strip() for heading in self.names if (name := normalize_column_name(heading))}


def create_reader(text: str, delimiter: str) -> Any:
    """Returns a `csv.reader` over `text`."""
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def find_header(path: Path, text: str, required: Sequence[str], mapping: Mapping[str, str] | None) -> Header:
    """Returns the widest of the first 30 rows of `text` that has every required column under some delimiter.

    The other arguments are as for `CsvReader`. Raises UserError if there is no such row.
    """
    head = "\n".join(text[:100_000].split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE])
    candidates = []
    for delimiter in _DELIMITERS:
        rows = list(create_reader(head, delimiter))
        for index, cells in enumerate(rows):
            header = Header(delimiter, index, cells, cells)
            candidates.append(header if mapping is None else _name_path_column(header, rows[index + 1 :], mapping))
    matches = [header for header in candidates if not _find_missing_columns(header, required, mapping)]
    header = max(matches or candidates or [Header(",", 0, [], [])], key=lambda row: sum(map(bool, row.names)))
    if matches:
        return header

    names = ", ".join(alternatives.replace("|", " or ") for alternatives in required)
    if len(header.headings) < 2:
        raise UserError(
            f"{path} is not in the expected format: it needs a header row that names {names}, and cells that are "
            "separated by commas, semicolons, tabs or vertical bars, not by spaces. Convert it to CSV."
        )
    missing = _find_missing_columns(header, required, mapping)[0]
    hint = "rename one" if mapping is None else f"rename one, or name it with --columns={missing}=HEADING"
    raise UserError(f"{path} has no header row that names {names} (found {format_columns(header.headings)}): {hint}.")


def _find_missing_columns(header: Header, required: Sequence[str], mapping: Mapping[str, str] | None) -> list[str]:
    headings = header.headings

    def has_column(name: str) -> bool:
        return name in headings if mapping is None else bool(find_candidate_columns(headings, name, mapping))

    return [names.partition("|")[0] for names in required if not any(map(has_column, names.split("|")))]


def _name_path_column(header: Header, next_rows: Sequence[list[str]], mapping: Mapping[str, str]) -> Header:
    """pandas writes an index under an empty heading, and renames that to `Unnamed: 0` on reading."""
    index = next((index for index, cell in enumerate(header.cells) if cell.strip() in ("", "Unnamed: 0")), None)
    if index is None or "path" in mapping or any(map(_is_image_path, header.cells)) or not any(header.cells):
        return header
    first_value = next((row[index] for row in next_rows if any(row[index : index + 1])), "")
    if not _is_image_path(first_value) or find_candidate_columns(header.headings, "path", mapping):
        return header
    return header._replace(names=[*header.cells[:index], "path", *header.cells[index + 1 :]])


def _is_image_path(text: str) -> bool:
    return os.path.splitext(text.strip())[1].lower() in IMAGE_EXTENSIONS
