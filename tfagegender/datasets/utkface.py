"""UTKFace (Zhang, Song and Qi, 2017): aligned crops with their labels in their names."""

import re
from collections.abc import Iterator
from pathlib import Path

from tfagegender.core.labels import MAX_AGE, AgeRange
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.sample import Sample, SkippedSample, find_files

_FILENAME_PATTERN = re.compile(r"(?P<age>\d{1,3})_(?P<gender>[01])_(?:(?P<race>[0-4])?_)?\d{5,}.*")
_RACES = {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Other", None: ""}


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields every image named AGE_GENDER_RACE_TIMESTAMP. Gender 0 is male, and a few names omit the race."""
    for path in find_files(source, r"[^.].*\.jpg", "26_1_2_20170116180310000.jpg.chip.jpg"):
        match = _FILENAME_PATTERN.fullmatch(path.name)
        if match and (years := int(match["age"])) <= MAX_AGE:
            gender = "male" if match["gender"] == "0" else "female"
            yield Sample(path.name, path, None, AgeRange(years, years), gender, groups={"race": _RACES[match["race"]]})
        else:
            yield SkippedSample(path.name, "bad_name", "the name is not AGE_GENDER_RACE_TIMESTAMP")
