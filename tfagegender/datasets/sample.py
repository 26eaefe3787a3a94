"""The records that every data set reader yields."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box
from tfagegender.core.labels import AgeRange

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, slots=True)
class Sample:
    """The labels of one subject in one image.

    Attributes:
        origin: The file and row that the labels came from, for messages.
        path: The image, or None if there is only an ear crop.
        subject: The subject id, or None if every image shows a different subject.
        age: The age, or None if it is unknown.
        gender: "female", "male", or None if it is unknown.
        face_box: The face in pixels of the upright image, or None to detect it.
        ear_box: The ear in pixels of the upright image, or None to detect it.
        ear_path: A precropped image of the ear.
        split: One of `SPLITS` or "foldK", if the data set predefines it.
        groups: Extra columns, for filtering and for per-group metrics.
    """

    origin: str
    path: Path | None
    subject: str | None
    age: AgeRange | None = None
    gender: str | None = None
    face_box: Box | None = None
    ear_box: Box | None = None
    ear_path: Path | None = None
    split: str | None = None
    groups: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.path, self.ear_path) if path]


@dataclass(frozen=True, slots=True)
class SkippedSample:
    """A row that cannot be used. `reason` is a short key to count by, and `detail` names the values."""

    origin: str
    reason: str
    detail: str


def find_files(source: Path, pattern: str, example: str) -> list[Path]:
    """Returns the sorted files under `source` whose names match the regular expression `pattern`, ignoring case.

    Raises:
        UserError: No file matches. The message shows the file name `example`.
    """
    paths = sorted(path for path in source.rglob("*") if re.fullmatch(pattern, path.name, re.IGNORECASE))
    if not paths:
        raise UserError(f"{source} contains no file like {example}: check --source and --dataset.")
    return paths
