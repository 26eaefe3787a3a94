"""Joins a label file, or a directory listing, with the columns that `--filename_pattern` adds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.columns import ColumnMapping, resolve_columns
from tfagegender.datasets.csv_reader import Cells, CsvReader
from tfagegender.datasets.filename_pattern import PATTERN_EXAMPLE, FilenamePattern, list_images
from tfagegender.datasets.sample import SkippedSample
from tfagegender.storage import filesystem


@dataclass(frozen=True)
class LabelTable:
    """Unparsed rows with their origins, the meaning of their columns, and the base directory of their paths."""

    rows: list[tuple[str, Cells | SkippedSample]]
    columns: ColumnMapping
    image_directory: Path

    def get_values(self, field: str) -> list[str]:
        """Returns the cells of `field`, or an empty list if no column holds it."""
        column = self.columns.fields.get(field)
        return [cells[column] for _, cells in self.rows if column and not isinstance(cells, SkippedSample)]


def read_label_table(source: Path, config: PrepareConfig, mapping: Mapping[str, str]) -> LabelTable:
    """Reads the rows of `source`, resolves their columns and logs the mapping.

    Args:
        source: A table, or a directory of images.
        config: Supplies `image_directory` and `filename_pattern`.
        mapping: The result of `parse_column_mapping`.
    """
    pattern = FilenamePattern(config.filename_pattern) if config.filename_pattern else None
    pattern_fields = pattern.columns.fields if pattern else {}
    for field in pattern_fields.keys() & mapping.keys():
        raise UserError(f"--columns and --filename_pattern both set the {field}: remove it from one of them.")
    if source.is_dir():
        table = _list_directory(source, config)
    else:
        reader = CsvReader(source, ["path|ear_path"], mapping)
        columns = resolve_columns(source, reader.headings, {**mapping, **dict.fromkeys(pattern_fields, "")})
        table = LabelTable(list(reader.read_rows()), columns, _get_image_directory(source, config))
    if pattern:
        table = _add_pattern_columns(table, pattern)
    log_info(f"Columns of {source.name}: {table.columns}.")
    return table


def _get_image_directory(source: Path, config: PrepareConfig) -> Path:
    if not config.image_directory:
        return source.parent
    directory = Path(filesystem.require_local_path(config.image_directory)).absolute()
    if not directory.is_dir():
        raise UserError(f"--image_directory={config.image_directory} is not a directory: check the path.")
    return directory


def _list_directory(source: Path, config: PrepareConfig) -> LabelTable:
    if not config.filename_pattern:
        raise UserError(
            f"{source} is a directory: give a CSV file, name its layout with --dataset, or read the labels from the "
            f"file names, as in {PATTERN_EXAMPLE}."
        )
    for flag in ("image_directory", "columns"):
        if getattr(config, flag):
            raise UserError(f"--{flag} applies to a table, but --source={source} is a directory: omit --{flag}.")
    rows: list[tuple[str, Cells | SkippedSample]] = [(path, {"file": path}) for path in list_images(source)]
    return LabelTable(rows, ColumnMapping({"path": "file"}, {}, "years", []), source)


def _add_pattern_columns(table: LabelTable, pattern: FilenamePattern) -> LabelTable:
    """A group that holds a field becomes the column `<GROUP>`, so that the table's column of that name is kept."""
    columns, groups = table.columns, pattern.columns
    column_by_group = {group: f"<{group}>" for group in groups.fields.values()}
    for name in set(groups.extra_columns) & {*columns.fields.values(), *columns.extra_columns}:
        raise UserError(f"--filename_pattern has a group named '{name}', which is also a column: rename the group.")
    path_columns = [columns.fields[field] for field in ("path", "ear_path") if field in columns.fields]

    def add_cells(origin: str, cells: Cells | SkippedSample) -> Cells | SkippedSample:
        if isinstance(cells, SkippedSample):
            return cells
        path = next(filter(None, map(cells.get, path_columns)), "")
        if (values := pattern.parse_path(path)) is None:
            return SkippedSample(origin, "bad_name", f"'{path}' does not match --filename_pattern")
        return cells | {column_by_group.get(group, group): value for group, value in values.items()}

    fields = columns.fields | {field: column_by_group[group] for field, group in groups.fields.items()}
    age_unit = groups.age_unit if "age" in groups.fields else columns.age_unit
    return LabelTable(
        [(origin, add_cells(origin, cells)) for origin, cells in table.rows],
        ColumnMapping(fields, columns.boxes, age_unit, columns.extra_columns + groups.extra_columns),
        table.image_directory,
    )
