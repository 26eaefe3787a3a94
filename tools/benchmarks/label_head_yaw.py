"""Writes heads_by_turn.csv: heads.csv with the model-labelled column `turn`, which is `turned`, `frontal` or `unknown`.

usage: python -m tools.benchmarks.label_head_yaw PHOTOS

A head is turned if YuNet places its nose more than a quarter of the distance between the eyes off their midpoint.
"""

import argparse
import csv
from pathlib import Path

from tfagegender.core.csv_export import format_csv
from tfagegender.core.images import LazyImage
from tfagegender.core.parallel import map_in_chunks
from tfagegender.detection.yunet_network import YuNetNetwork

_INPUT_SIZE = 128
_MIN_SCORE = 0.5


def classify_yaw(network: YuNetNetwork, path: Path) -> str:
    """Returns `turned` or `frontal` for the face at the center of the image, or `unknown` if there is none."""
    anchors = network.predict_anchors(LazyImage(path).resize(_INPUT_SIZE), _MIN_SCORE)
    center = _INPUT_SIZE / 2
    central = [anchor for anchor in anchors if max(abs(anchor.x - center), abs(anchor.y - center)) < _INPUT_SIZE / 5]
    if not central:
        return "unknown"
    face = max(central, key=lambda anchor: anchor.score)
    right_eye_x, left_eye_x, nose_x = (landmark.real for landmark in face.decode_landmarks()[:3])
    nose_offset = abs(nose_x - (right_eye_x + left_eye_x) / 2)
    return "turned" if nose_offset > abs(left_eye_x - right_eye_x) / 4 else "frontal"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_root", type=Path, metavar="PHOTOS")
    image_root = parser.parse_args().image_root
    header, *rows = csv.reader((image_root / "heads.csv").read_text().splitlines())
    network = YuNetNetwork()
    labels = map_in_chunks(lambda row: classify_yaw(network, image_root / row[0]), rows)
    content = format_csv([[*header, "turn"], *([*row, label] for row, label in zip(rows, labels, strict=True))])
    with (image_root / "heads_by_turn.csv").open("x", newline="") as file:
        file.write(content)


if __name__ == "__main__":
    main()
