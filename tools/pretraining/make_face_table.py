"""Writes PHOTOS/faces.csv, the label file from which the shipped face models are trained.

usage: python -m tools.pretraining.make_face_table PHOTOS

FairFace's training faces train. The shipped face model has seen them all, so the validation and test rows are faces
cropped from the `train` rows of heads.csv, on which no face model trains. They are saved in PHOTOS/head_faces.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

from tfagegender.core.csv_export import format_csv
from tfagegender.core.geometry import CropPolicy
from tfagegender.core.images import LazyImage, encode_image
from tfagegender.detection.cropper import Cropper, make_detector

COLUMNS = ["path", "subject", "age", "gender", "race", "split"]
VALIDATION_COUNT, TEST_COUNT = 1000, 100
CROP_SIZE = 224


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def list_training_faces(image_root: Path) -> Iterator[dict[str, str]]:
    for row in read_rows(image_root / "fairface" / "fairface_label_train.csv"):
        subject = f"fairface-train-{Path(row['file']).stem}"
        yield row | {"path": f"fairface/{row['file']}", "subject": subject, "split": "train"}


def crop_held_out_faces(image_root: Path) -> Iterator[dict[str, str]]:
    cropper = Cropper(CropPolicy(), make_detector("yunet"), None)
    heads = [row for row in read_rows(image_root / "heads.csv") if row["split"] == "train"]
    (image_root / "head_faces").mkdir(exist_ok=True)
    for index, row in enumerate(heads[: VALIDATION_COUNT + TEST_COUNT]):
        image = LazyImage(image_root / row["path"])
        head, _ = cropper.detect_main_head(image, None, None, False)
        if head.face:
            path = f"head_faces/{row['subject']}.png"
            (image_root / path).write_bytes(encode_image(cropper.crop_views(image, head, CROP_SIZE)["face"], ".png"))
            yield row | {"path": path, "split": "validation" if index < VALIDATION_COUNT else "test"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_root", type=Path, metavar="PHOTOS")
    image_root = parser.parse_args().image_root
    rows = [
        [row[name] for name in COLUMNS] for row in (*list_training_faces(image_root), *crop_held_out_faces(image_root))
    ]
    (image_root / "faces.csv").write_text(format_csv([COLUMNS, *rows]), newline="")


if __name__ == "__main__":
    main()
