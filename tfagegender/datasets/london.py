"""The Face Research Lab London Set (DeBruine and Jones, 2017)."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfagegender.core.labels import normalize_subject_id
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.csv_reader import CsvReader
from tfagegender.datasets.sample import Sample, SkippedSample, find_files
from tfagegender.datasets.subject_metadata import read_subjects


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields every image, with its expression, pose and ethnicity as groups."""
    table = CsvReader(source / "london_faces_info.csv", ["face_id", "face_gender", "face_age"])
    columns = {"subject": "face_id", "gender": "face_gender", "age": "face_age"}
    subjects = read_subjects(table, config, columns, {"ethnicity": "face_eth"})
    for path in find_files(source, r"\d{3}_\d\d\.jpe?g", "neutral_left_profile/001_01.jpg"):
        if match := re.fullmatch(r"(neutral|smiling)_(\w+)", path.parent.name):
            origin, subject_id = f"{path.parent.name}/{path.name}", path.name[:3]
            if labels := subjects.get(normalize_subject_id(subject_id)):
                groups = {"expression": match[1], "pose": match[2], **labels.groups}
                yield replace(labels, origin=origin, path=path, subject=f"london-{subject_id}", groups=groups)
            else:
                yield SkippedSample(origin, "no_labels", f"face {subject_id} is not in london_faces_info.csv")
