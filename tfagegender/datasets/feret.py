"""Color FERET (Phillips et al., 1998)."""

import functools
from collections.abc import Iterator
from pathlib import Path

from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.gender_labels import parse_gender
from tfagegender.core.labels import parse_age
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.csv_reader import read_text
from tfagegender.datasets.sample import Sample, SkippedSample, find_files

AGE_GROUPS = "18-28,29-38,39-48,49-58,59+"
_POSES = ("pl", "pr", "hl", "hr", "ql", "qr", "fa", "fb", "ra", "rb", "rc", "rd", "re")
_FILENAME_PATTERN = r"\d{5}_\d{6}_[a-z]{2}(_[abc])?\.ppm(\.bz2)?"


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields the color images in `config.poses`. The age is the image's year minus the year of birth."""
    poses = [pose.strip().lower() for pose in config.poses.split(",")]
    for pose in set(poses) - set(_POSES):
        raise make_unknown_name_error("pose", pose, _POSES)
    read_ground_truth = functools.cache(_read_ground_truth)
    paths = find_files(source, _FILENAME_PATTERN, "dvd1/data/images/00001/00001_930831_pl.ppm.bz2")
    # smaller/ and thumbnails/ duplicate the images, and so does a .bz2 file beside its decompressed copy.
    path_by_name = {path.name.partition(".")[0]: path for path in reversed(paths) if path.parents[1].name == "images"}
    for name, path in sorted(path_by_name.items()):
        subject, date, pose = name.split("_")[:3]
        if pose not in poses or any(part.startswith("gray_feret") for part in path.parts):
            continue
        truth = read_ground_truth(path.parents[2] / "ground_truths" / "name_value" / subject / f"{subject}.txt")
        try:
            age = parse_age(str(1900 + int(date[:2]) - int(truth["yob"])))
            groups = {"pose": pose, "race": truth.get("race", "")}
            yield Sample(path.name, path, f"feret-{subject}", age, parse_gender(truth["gender"]), groups=groups)
        except ValueError as error:
            yield SkippedSample(path.name, "bad_value", str(error))


def _read_ground_truth(path: Path) -> dict[str, str]:
    """Reads one subject's `name=value` lines."""
    lines = (line.partition("=") for line in read_text(path).splitlines())
    truth = {name.strip().lower(): value.strip() for name, _, value in lines}
    if not {"yob", "gender"} <= truth.keys():
        raise UserError(f"{path} lacks the lines gender=... and yob=...: use --dataset=csv for other layouts.")
    return truth
