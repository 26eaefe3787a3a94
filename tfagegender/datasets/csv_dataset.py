"""The default layout: a table with one row for each image, labels in file names, or both."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.gender_labels import check_gender_column, parse_gender, parse_gender_mapping
from tfagegender.core.labels import MISSING_VALUES, check_age_column, normalize_text, parse_age
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.box_validation import check_box_sizes
from tfagegender.datasets.cell_parsers import parse_box, parse_path, parse_split
from tfagegender.datasets.column_names import format_columns, parse_column_mapping, split_words
from tfagegender.datasets.columns import ColumnMapping, get_group_name
from tfagegender.datasets.csv_reader import Cells, convert_row
from tfagegender.datasets.label_table import LabelTable, read_label_table
from tfagegender.datasets.sample import Sample, SkippedSample

_CLASS_INDEX_WORDS = {"group", "agegroup", "range", "class", "category", "bin", "bucket", "label", "index", "code"}
_MAX_CLASS_INDEX = 12


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields one entry for each row of the table `source`, or for each image in the directory `source`."""
    mapping, genders = parse_column_mapping(config.columns), parse_gender_mapping(config.genders)
    table = read_label_table(source, config, mapping)
    _check_required_columns(source, table.columns, config)
    check_gender_column(source, table.get_values("gender"), genders)
    check_age_column(source, table.get_values("age"))
    if "age" not in mapping:
        _check_age_is_not_class_index(source, table)

    convert = functools.partial(_create_sample, table, genders, _requires_subject(config))
    entries = [convert_row(convert, origin, cells) for origin, cells in table.rows]
    samples = [entry for entry in entries if isinstance(entry, Sample)]
    for view, columns in table.columns.boxes.items():
        boxes = [(sample.path, box) for sample in samples if sample.path and (box := getattr(sample, f"{view}_box"))]
        check_box_sizes(boxes, view, columns, mapping)
    for task in ("age", "gender"):
        if task not in {*table.columns.fields, *mapping} and (extra_columns := table.columns.extra_columns):
            log_info(
                f"No column holds the {task}. If one of {format_columns(extra_columns)} does, add "
                f"--columns={task}=HEADING."
            )
    yield from entries


def _requires_subject(config: PrepareConfig) -> bool:
    return config.task == "subject" or not (config.distinct_people or config.split_by == "image")


def _check_required_columns(source: Path, columns: ColumnMapping, config: PrepareConfig) -> None:
    names = format_columns([*columns.fields.values(), *columns.extra_columns])
    if config.task != "subject" and columns.fields.keys().isdisjoint(("age", "gender")):
        raise UserError(
            f"{source} has no age or gender column (it has {names}): name one with --columns=age=HEADING or "
            "--columns=gender=HEADING, or read it from the file names with --filename_pattern. "
            "For subject classification only, use prepare --task=subject."
        )
    if "subject" not in columns.fields and _requires_subject(config):
        hint = "name it with --columns=subject=HEADING, or read it from the file names with --filename_pattern"
        if config.task == "subject":
            raise UserError(f"{source} has no subject column (it has {names}), which --task=subject needs: {hint}.")
        raise UserError(
            f"{source} has no subject column (it has {names}), so one subject could be in two splits: {hint}. "
            "If every image shows a different subject, pass --distinct_people."
        )


def _check_age_is_not_class_index(source: Path, table: LabelTable) -> None:
    """Refuses a column such as `age_class` that holds 0, 1, 2 and so on, which would be read as years."""
    column = table.columns.fields.get("age", "")
    if _CLASS_INDEX_WORDS.isdisjoint(split_words(column)):
        return
    values = sorted({normalize_text(value) for value in table.get_values("age")} - MISSING_VALUES)
    matches = [re.fullmatch(r"(-?\d\d?)([.,]0+)?", value) for value in values]
    if values and all(match and int(match[1]) <= _MAX_CLASS_INDEX for match in matches):
        raise UserError(
            f"In {source}, '{column}' holds only {', '.join(values)}, which may be class indices: replace them with "
            f"ranges such as 20-29, or pass --columns=age={column} if they are years."
        )


def _create_sample(
    table: LabelTable, genders: Mapping[str, str | None], requires_subject: bool, origin: str, cells: Cells
) -> Sample | SkippedSample:
    columns = table.columns

    def get_value(field: str) -> str:
        return cells[columns.fields[field]] if field in columns.fields else ""

    if not (get_value("path") or get_value("ear_path")):
        return SkippedSample(origin, "no_path", "the path is blank")
    if requires_subject and not get_value("subject"):
        return SkippedSample(origin, "no_subject", "the subject is blank")
    return Sample(
        origin,
        parse_path(table.image_directory, get_value("path")),
        get_value("subject") or None,
        age=parse_age(get_value("age"), normalize_text(get_value("age_unit")) or columns.age_unit),
        gender=parse_gender(get_value("gender"), genders),
        face_box=parse_box(cells, columns.boxes.get("face")),
        ear_box=parse_box(cells, columns.boxes.get("ear")),
        ear_path=parse_path(table.image_directory, get_value("ear_path")),
        split=parse_split(get_value("split"), get_value("fold")),
        groups={get_group_name(name): cells[name] for name in columns.extra_columns},
    )
