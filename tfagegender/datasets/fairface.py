"""FairFace (Kärkkäinen and Joo, 2021)."""

from collections.abc import Iterator
from pathlib import Path

from tfagegender.core.gender_labels import parse_gender, parse_gender_mapping
from tfagegender.core.labels import check_age_column, parse_age
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.cell_parsers import parse_path
from tfagegender.datasets.csv_reader import Cells, CsvReader
from tfagegender.datasets.sample import Sample, SkippedSample


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields the official training split as train, and the validation split, which papers report on, as test."""
    yield from _read_split(source, config, "train", "train")
    yield from _read_split(source, config, "val", "test")


def _read_split(
    source: Path, config: PrepareConfig, official_name: str, split: str
) -> Iterator[Sample | SkippedSample]:
    genders = parse_gender_mapping(config.genders)

    def create_sample(origin: str, cells: Cells) -> Sample | SkippedSample:
        path = parse_path(source, cells["file"])
        if path is None:
            return SkippedSample(origin, "no_path", "the path is blank")
        return Sample(
            origin,
            path,
            # FairFace has no subject ids. This one lets the leakage check recognize a re-encoded copy of the image.
            f"fairface-{official_name}-{path.stem}",
            age=parse_age(cells["age"]),
            gender=parse_gender(cells["gender"], genders),
            split=split,
            groups={"race": cells.get("race", "")},
        )

    table = CsvReader(source / f"fairface_label_{official_name}.csv", ["file", "age", "gender"])
    check_age_column(table.path, table.read_column("age"))
    return table.read_samples(create_sample)
