"""Adience (Eidinger, Enbar and Hassner, 2014), with its official folds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tfagegender.core.errors import UserError
from tfagegender.core.gender_labels import parse_gender
from tfagegender.core.labels import normalize_subject_id, parse_age, parse_age_groups
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.csv_reader import Cells, CsvReader
from tfagegender.datasets.sample import Sample, SkippedSample

AGE_GROUPS = "0-2,4-6,8-12,15-20,25-32,38-43,48-53,60-100"
_IMAGE_PREFIXES = {"faces": "coarse_tilt_aligned_face", "aligned": "landmark_aligned_face"}
_COLUMNS = ["user_id", "original_image", "face_id", "age", "gender"]


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields the five folds. As in the paper, a row needs one of the eight exact age ranges, and the gender f or m."""
    edition = next((name for name in _IMAGE_PREFIXES if (source / name).is_dir()), None)
    if edition is None:
        raise UserError(f"{source} has neither faces/ nor aligned/: unpack Adience's images beside its fold files.")
    age_groups, previous_rows = parse_age_groups(AGE_GROUPS), set()

    def create_sample(fold: int, origin: str, cells: Cells) -> Sample | SkippedSample:
        subject = normalize_subject_id(cells["face_id"])
        name = f"{_IMAGE_PREFIXES[edition]}.{subject}.{cells['original_image']}"
        path = source / edition / cells["user_id"] / name
        age, gender = parse_age(cells["age"]), parse_gender(cells["gender"])
        if age not in age_groups:
            return SkippedSample(origin, "age_not_a_range", f"'{cells['age']}' is not one of the eight ranges")
        if gender is None:
            return SkippedSample(origin, "no_gender", f"'{cells['gender']}' is not f or m")
        # One image can contain several faces, so a row is a duplicate only if all its cells are equal.
        if (key := tuple(cells.values())) in previous_rows:
            return SkippedSample(origin, "repeated_row", f"{name} is listed twice")
        previous_rows.add(key)
        return Sample(origin, path, f"adience-{subject}", age, gender, split=f"fold{fold}")

    for fold in range(5):
        table = CsvReader(source / f"fold_{fold}_data.txt", _COLUMNS)
        yield from table.read_samples(partial(create_sample, fold))
