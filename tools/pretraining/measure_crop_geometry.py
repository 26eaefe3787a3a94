"""Measures the geometry of FairFace's crops relative to each detector's box, on training faces.

usage: python -m tools.pretraining.measure_crop_geometry FAIRFACE

MTCNN's medians are the defaults of `CropPolicy`. The ratio of the two detectors' sides is `yunet.MTCNN_BOX_SCALE`.
"""

import sys
from pathlib import Path

import numpy as np

from tfagegender.core.images import LazyImage
from tfagegender.core.parallel import map_in_chunks
from tfagegender.detection.cropper import make_detector


def print_crop_geometry(name: str, paths: list[Path]) -> None:
    detector, crop = make_detector(name), LazyImage(paths[0]).bounds
    boxes = [faces[0].box for faces in map_in_chunks(lambda path: detector.detect(LazyImage(path)), paths) if faces]
    metrics = {
        "side": [box.longer_side for box in boxes],
        "face_margin": [(crop.longer_side / box.longer_side - 1) / 2 for box in boxes],
        "face_lift": [(box.center[1] - crop.center[1]) / box.longer_side for box in boxes],
        "horizontal_offset": [(box.center[0] - crop.center[0]) / box.longer_side for box in boxes],
    }
    for metric, values in metrics.items():
        print(name, metric, "quartiles:", np.percentile(values, [25, 50, 75]).round(3))


def main(fairface: Path) -> None:
    for name in ("mtcnn", "yunet"):
        print_crop_geometry(name, sorted((fairface / "train").glob("*.jpg"))[:300])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
