"""Writes side_views.csv and no_ear.csv from ear_boxes.csv and the labels of London and FairFace.

usage: python -m tools.pretraining.make_ear_tables PHOTOS
"""

import argparse
import csv
from pathlib import Path

from tfagegender.core.csv_export import format_csv
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.registry import DATASETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_root", type=Path, metavar="PHOTOS")
    image_root = parser.parse_args().image_root
    samples = {
        sample.path.relative_to(image_root).as_posix(): sample
        for name in ("london", "fairface")
        for sample in DATASETS[name].read(image_root / name, PrepareConfig())
    }
    header, *boxes = csv.reader(Path(__file__).with_name("ear_boxes.csv").read_text().splitlines())
    side_views, no_ear = [["path", "subject", "age", "gender", *header[1:], "source"]], [["path", "subject"]]
    for path, *box in boxes:
        sample = samples[path]
        if any(box):
            side_views.append(
                [path, sample.subject, str(sample.age or ""), sample.gender, *box, path.partition("/")[0]]
            )
        else:
            no_ear.append([path, sample.subject])
    for name, rows in (("side_views.csv", side_views), ("no_ear.csv", no_ear)):
        with (image_root / name).open("x", newline="") as file:
            file.write(format_csv(rows))


if __name__ == "__main__":
    main()
