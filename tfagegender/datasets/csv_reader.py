"""Reads delimited text files, and tolerates the ways in which editors and spreadsheets save them."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from tfagegender.core.errors import UserError
from tfagegender.core.labels import AmbiguousLabelError
from tfagegender.datasets.column_names import normalize_column_name
from tfagegender.datasets.csv_header import create_reader, find_header
from tfagegender.datasets.sample import Sample, SkippedSample
from tfagegender.storage import filesystem

type Cells = dict[str, str]
"""One row's text by normalized column name."""

TOTAL_ROW = "total_row"
"""The skip reason of a spreadsheet's sum row."""
_ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b\u2060"))


def read_text(path: Path) -> str:
    """Reads a file with `decode_text`."""
    return decode_text(filesystem.read_bytes(str(path)), path)


def decode_text(content: bytes, origin: object) -> str:
    """Decodes UTF-8, normalizes line endings and removes zero-width characters. `origin` is named in errors."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise UserError(f"{origin} is not UTF-8 text: save it as UTF-8 (in Excel, 'CSV UTF-8').") from None
    if "\0" in text:
        raise UserError(f"{origin} contains NUL characters, so it is not UTF-8 text: save it as UTF-8, in lines.")
    return text.translate(_ZERO_WIDTH_CHARACTERS)


class CsvReader:
    """A table whose delimiter and header row are detected.

    Args:
        path: A UTF-8 text file.
        required: The columns that identify the header row. `a|b` requires either of two.
        mapping: The result of `parse_column_mapping`. If it is given, even empty, `required` names fields, which also
            match by alias. Otherwise `required` names exact columns.

    Attributes:
        headings: The original heading by normalized column name, in order.
    """

    def __init__(self, path: Path, required: Sequence[str], mapping: Mapping[str, str] | None = None) -> None:
        self.path = path
        self._text = read_text(path)
        self._header = find_header(path, self._text, required, mapping)
        self.headings = self._header.headings
        self._columns = [normalize_column_name(cell) for cell in self._header.names]
        for name in self.headings:
            if self._columns.count(name) > 1:
                raise UserError(f"{path} has two columns named '{name}': rename or remove one.")

    def read_rows(self) -> Iterator[tuple[str, Cells | SkippedSample]]:
        """Yields each data row's origin and its cells, or a `SkippedSample` if it is not an ordinary row."""
        delimiter, column_count = self._header.delimiter, len(self._columns)
        header_names = [normalize_column_name(cell) for cell in self._header.cells]
        rows = create_reader(self._text, delimiter)
        try:
            for row in itertools.islice(rows, self._header.row_index + 1, None):
                origin = f"{self.path.name} row {rows.line_num}"
                values = [value.strip() for value in row]
                # After an unclosed quote, the csv module reads the following rows as one cell and raises no error.
                if any("\n" in cell and cell.count(delimiter) >= column_count > 3 for cell in row):
                    raise csv.Error("a quoted cell spans whole rows")
                if "".join(values) in ("", "```") or _is_repeated_header(values, header_names):
                    continue
                if values[0].casefold() in ("total", "total:", "grand total"):
                    yield origin, SkippedSample(origin, TOTAL_ROW, "the row holds column totals")
                elif any(values[column_count:]):
                    detail = f"{len(values)} cells under {column_count} columns"
                    yield origin, SkippedSample(origin, "too_many_cells", detail)
                else:
                    cells = itertools.zip_longest(self._columns, values, fillvalue="")
                    yield origin, {name: value for name, value in cells if name}
        except csv.Error as error:
            raise UserError(f"{self.path} row {rows.line_num} is not valid CSV ({error}): check its quotes.") from None

    def read_column(self, column: str) -> Iterator[str]:
        """Yields the cells of one column, or blanks if the table has no such column."""
        return (cells.get(column, "") for _, cells in self.read_rows() if not isinstance(cells, SkippedSample))

    def read_samples(self, convert: Callable[[str, Cells], Sample | SkippedSample]) -> Iterator[Sample | SkippedSample]:
        """Yields `convert_row(convert, origin, cells)` for each row."""
        return (convert_row(convert, origin, cells) for origin, cells in self.read_rows())


def convert_row(
    convert: Callable[[str, Cells], Sample | SkippedSample], origin: str, cells: Cells | SkippedSample
) -> Sample | SkippedSample:
    """Returns `convert(origin, cells)`. A ValueError skips the row, and an AmbiguousLabelError raises UserError."""
    try:
        return cells if isinstance(cells, SkippedSample) else convert(origin, cells)
    except AmbiguousLabelError as error:
        raise UserError(f"In {origin}, {error}.") from None
    except ValueError as error:
        return SkippedSample(origin, "bad_value", str(error))


def _is_repeated_header(values: Sequence[str], names: Sequence[str]) -> bool:
    """Concatenated files repeat the header."""
    pairs = zip(values, names, strict=False)
    return len(values) == len(names) and all(normalize_column_name(value) == name for value, name in pairs)
