"""The labelled image sets that the models are scored on. tools/README.md describes their directory."""

import csv
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfagegender.core.geometry import Box
from tfagegender.core.labels import NINE_AGE_GROUPS, get_age_class, parse_age, parse_age_groups

type Row = dict[str, str]
"""One line of a label table. Its `path` is absolute."""

HALVES = ("first", "second")
_HEAD_BOUNDS = Box(0, 0, 368, 368)
_AGE_GROUPS = parse_age_groups(NINE_AGE_GROUPS)


@dataclass(frozen=True)
class LabelledImages:
    """Loads the label tables under `root`.

    Attributes:
        root: The directory that tools/README.md calls PHOTOS.
        split: The split of the heads: `test`, or `train` for choosing between models.
        limit: The maximum size of each set. The sample is seeded, and a smaller one is a subset of a larger one.
    """

    root: Path
    split: str = "test"
    limit: int | None = None

    def load_heads(self) -> list[Row]:
        return self.sample([row for row in self.read_table("heads.csv") if row["split"] == self.split])

    def load_london(self) -> list[Row]:
        return self.sample([row for row in self.read_table("side_views.csv") if row["source"] == "london"])

    def load_apparent_ages(self) -> list[Row]:
        return self.sample(_add_halves(self.read_table("wild/apparent.csv")))

    def load_exact_ages(self) -> list[Row]:
        paths = self.root.absolute().glob("wild/years/*")
        return self.sample(_add_halves([{"path": str(path), "age": path.name.partition("_")[0]} for path in paths]))

    def load_snapshots(self) -> list[Row]:
        return self.sample(_add_halves([{"path": str(path)} for path in self.root.absolute().glob("wild/ears/*")]))

    def read_table(self, name: str) -> list[Row]:
        """Returns every row of the CSV file `name`, which is relative to `root`."""
        table = self.root.absolute() / name
        with table.open(encoding="utf-8", newline="") as file:
            return [{**row, "path": str(table.parent / row["path"])} for row in csv.DictReader(file)]

    def sample[T](self, items: Sequence[T]) -> list[T]:
        """Returns up to `limit` of `items`, shuffled with a fixed seed."""
        return random.Random(0).sample(items, len(items))[: self.limit]


def _add_halves(rows: list[Row]) -> list[Row]:
    """Adds the column `half`. Thresholds are tuned on the first half, which is every other file in name order."""
    ordered = sorted(rows, key=lambda row: row["path"])
    return [{**row, "half": HALVES[index % 2]} for index, row in enumerate(ordered)]


def parse_box(row: Row, prefix: str = "") -> Box:
    """Returns the box in the columns x, y, w and h, whose names start with `prefix`."""
    return Box(*(float(row[prefix + letter]) for letter in "xywh"))


def find_central_head(faces: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Returns the face whose `box` is nearest the center of an image in `heads/`, which the labels describe."""
    return min(faces, key=lambda face: _HEAD_BOUNDS.distance(Box(*face["box"])), default=None)


def get_age_group(age: str) -> str:
    """Returns the name of the FairFace age group that contains `age`, such as `34` or `30-39`."""
    return str(_AGE_GROUPS[get_age_class(parse_age(age), _AGE_GROUPS)])


def is_age_correct(row: Row, face: Mapping[str, Any] | None) -> bool:
    """An image without a prediction counts as incorrect."""
    return face is not None and face["age_group"] == get_age_group(row["age"])


def is_gender_correct(row: Row, face: Mapping[str, Any] | None) -> bool:
    """An image without a prediction counts as incorrect."""
    return face is not None and face["gender"] == row["gender"]
