"""Reads tables that have one row for each subject, not for each image."""

from collections.abc import Mapping
from dataclasses import replace

from tfagegender.core.errors import UserError
from tfagegender.core.gender_labels import check_gender_column, parse_gender, parse_gender_mapping
from tfagegender.core.labels import normalize_subject_id, parse_age
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.csv_reader import TOTAL_ROW, Cells, CsvReader
from tfagegender.datasets.sample import Sample, SkippedSample


def read_subjects(
    table: CsvReader,
    config: PrepareConfig,
    column_by_field: Mapping[str, str],
    column_by_group: Mapping[str, str] | None = None,
) -> dict[str, Sample]:
    """Reads each subject's labels.

    Args:
        table: The table.
        config: Supplies `genders`.
        column_by_field: The columns that hold "subject", "gender" and, optionally, "age".
        column_by_group: The column for each key of `Sample.groups`.

    Returns:
        A sample without a path, by normalized subject id.
    """
    genders = parse_gender_mapping(config.genders)
    check_gender_column(table.path, table.read_column(column_by_field["gender"]), genders)

    def create_sample(origin: str, cells: Cells) -> Sample:
        values = {field: cells[column] for field, column in column_by_field.items()}
        age, gender = parse_age(values.get("age", "")), parse_gender(values["gender"], genders)
        groups = {name: cells.get(column, "") for name, column in (column_by_group or {}).items()}
        return Sample(origin, None, values["subject"], age, gender, groups=groups)

    samples: dict[str, Sample] = {}
    for sample in table.read_samples(create_sample):
        if isinstance(sample, SkippedSample) and sample.reason == TOTAL_ROW:
            continue
        if isinstance(sample, SkippedSample):  # One row labels many images, so an invalid row is an error.
            raise UserError(f"In {sample.origin}, {sample.detail}: correct it.")
        first = samples.setdefault(normalize_subject_id(sample.subject or ""), sample)
        if replace(sample, origin=first.origin, subject=first.subject) != first:
            raise UserError(f"{first.origin} and {sample.origin} disagree about {sample.subject}: keep one.")
    return samples
