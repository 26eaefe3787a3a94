"""Notre Dame's collections F and J2: profiles named SSSSSdN, with genders in a user-supplied table."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.labels import normalize_subject_id
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.column_names import parse_column_mapping
from tfagegender.datasets.columns import resolve_columns
from tfagegender.datasets.csv_reader import CsvReader
from tfagegender.datasets.sample import Sample, SkippedSample, find_files
from tfagegender.datasets.subject_metadata import read_subjects


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields every image, with its subject's gender from the table `config.labels`."""
    if not config.labels:
        raise UserError("UND's images have no labels: add --labels=FILE, a CSV with the columns subject and gender.")
    fields, mapping = ["subject", "gender"], parse_column_mapping(config.columns)
    table = CsvReader(Path(config.labels).expanduser(), fields, mapping)
    columns = resolve_columns(table.path, table.headings, mapping, fields, views=[])
    log_info(f"Columns of {table.path.name}: {columns}.")
    subjects = read_subjects(table, config, columns.fields)
    for path in find_files(source, r"\d{5}d\d+\w*\.(jpe?g|png|ppm|tiff?|bmp)", "02463d677.ppm"):
        subject_id = path.name[:5]
        if sample := subjects.get(normalize_subject_id(subject_id)):
            yield replace(sample, origin=path.name, path=path, subject=f"und-{subject_id}")
        else:
            yield SkippedSample(path.name, "no_labels", f"subject {subject_id} is not in {config.labels}")
