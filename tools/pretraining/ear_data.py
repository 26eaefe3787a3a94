"""The ear detector's training examples: their split by subject, and their augmentation."""

import csv
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tfagegender.core.geometry import Box, CropPolicy
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels, crop_and_resize, resize
from tfagegender.detection.cropper import Cropper
from tfagegender.detection.ear_detector import INPUT_SIZE, crop_middle_band, get_search_window
from tfagegender.detection.yunet import YuNet

BAND_HEIGHT = 80
_CACHED_SIZE = 208
_CACHED_MARGIN = 0.2


@dataclass(frozen=True)
class EarRow:
    path: Path
    source: str
    split: str
    ears: list[Box]
    """The clearly visible ears, the most visible first."""
    ambiguous_ears: list[Box]


def read_rows(image_root: Path) -> list[EarRow]:
    boxes_by_clarity = defaultdict(list)
    for record in _read_table(image_root / "head_ears.csv"):
        boxes_by_clarity[record["path"], record["clarity"]].append(_parse_box(record, ""))
    rows = []
    for record in [
        row for name in ("heads", "side_views", "no_ear") for row in _read_table(image_root / f"{name}.csv")
    ]:
        path = record["path"]
        clearest = [_parse_box(record, "ear_")] if record.get("ear_x") else []
        ears = clearest + [box for box in boxes_by_clarity[path, "clear"] if box not in clearest]
        rows.append(
            EarRow(
                image_root / path,
                path.partition("/")[0],
                _assign_split(record),
                ears,
                boxes_by_clarity[path, "doubtful"],
            )
        )
    return rows


def _read_table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def _parse_box(record: dict[str, str], prefix: str) -> Box:
    return Box(*(float(record[prefix + letter]) for letter in "xywh"))


def _assign_split(record: dict[str, str]) -> str:
    """The test split holds the test heads, and a fifth of the side views' subjects, selected by a hash."""
    bucket = int(hashlib.sha256(record["subject"].encode()).hexdigest(), 16) % 10
    is_test = bucket < 2 or record["path"].startswith("fairface/val")
    return record.get("split") or ("test" if is_test else "train")


@dataclass(frozen=True)
class Example:
    """A search window with a margin, and boxes in its pixel coordinates."""

    pixels: Pixels
    """RGBA; alpha is 255 on the person, 128 on a plain backdrop and 0 outside the image."""
    ears: list[Box]
    ambiguous_ears: list[Box]
    source: str

    @classmethod
    def from_row(cls, row: EarRow, detector: YuNet) -> Example | None:
        image = LazyImage(row.path)
        head, _ = Cropper(CropPolicy(), detector, None).detect_main_head(image, None, next(iter(row.ears), None), False)
        if head.face is None:
            return None
        region = get_search_window(head.face.crop_box).expand(_CACHED_MARGIN)
        alpha = np.full(image.get_pixels().shape[:2], 255, np.uint8)
        if row.source == "london":
            hsv = cv2.cvtColor(image.get_pixels(), cv2.COLOR_RGB2HSV)
            alpha[cv2.medianBlur(cv2.inRange(hsv, (0, 0, 165), (180, 22, 255)), 7) > 0] = 128
        pixels = crop_and_resize(np.dstack([image.get_pixels(), alpha]), region, _CACHED_SIZE, cv2.BORDER_CONSTANT)
        ears, ambiguous_ears = (
            [box.translate(-region.x, -region.y).scale(_CACHED_SIZE / region.width) for box in boxes]
            for boxes in (row.ears, row.ambiguous_ears)
        )
        return cls(pixels, ears, ambiguous_ears, row.source)


def augment_example(example: Example, negatives: list[Example], rng: np.random.Generator) -> Example:
    """Applies a random flip, rotation, scale, background, lighting and blur, and sometimes occludes an ear."""
    scale = INPUT_SIZE / _CACHED_SIZE * (1 + 2 * _CACHED_MARGIN) * np.exp(rng.normal(0, 0.09))
    matrix = cv2.getRotationMatrix2D((_CACHED_SIZE / 2, _CACHED_SIZE / 2), np.clip(rng.normal(0, 11), -35, 35), scale)
    matrix[:, 2] += (INPUT_SIZE - _CACHED_SIZE) / 2 + rng.normal(0, 0.03 * INPUT_SIZE, 2)
    if rng.random() < 0.5:
        matrix[0] = (0, 0, INPUT_SIZE) - matrix[0]
    warped = cv2.warpAffine(example.pixels, matrix, (INPUT_SIZE, INPUT_SIZE))
    pixels, alpha = np.ascontiguousarray(warped[..., :3]), warped[..., 3]
    if example.source != "heads" and rng.random() < 0.6:
        cv2.copyTo(_make_background(negatives, rng), cv2.inRange(alpha, 0, 200), pixels)
        alpha = np.full_like(alpha, 255)
    ears = [_transform_box(ear, matrix) for ear in example.ears]
    if ears and rng.random() < 0.04:
        ear = ears.pop(0)
        axes = round(0.9 * ear.width), round(0.8 * ear.height)
        patch = cv2.ellipse(np.zeros_like(alpha), np.intp(ear.center).tolist(), axes, 0, 0, 360, 1, -1)
        cv2.copyTo(_make_background(negatives, rng) // rng.integers(1, 4, dtype=np.uint8), patch, pixels)
    pixels = _distort_colors(pixels, rng)
    pixels[alpha == 0] = 0
    top = (INPUT_SIZE - BAND_HEIGHT) / 2
    ears = [ear.translate(0, -top) for ear in ears]
    ears = [ear for ear in ears if 0 <= ear.center[0] < INPUT_SIZE and 0 <= ear.center[1] < BAND_HEIGHT]
    ambiguous_ears = [_transform_box(box, matrix).translate(0, -top) for box in example.ambiguous_ears]
    return Example(crop_middle_band(pixels, BAND_HEIGHT), ears, ambiguous_ears, example.source)


def _transform_box(box: Box, matrix: np.ndarray) -> Box:
    """Transforms the box's inscribed ellipse, which approximates an ear, and returns its bounding box."""
    width, height = np.hypot(*(matrix[:, :2] * (box.width, box.height)).T)
    return Box.from_center(tuple(matrix @ (*box.center, 1)), width, height)


def _make_background(negatives: list[Example], rng: np.random.Generator) -> Pixels:
    """Returns a tiled patch of an image without ears, overlaid with random ellipses."""
    source = negatives[rng.integers(len(negatives))].pixels[64:144, 64:144, :3]
    side = int(rng.integers(30, 160))
    tiled = np.tile(np.rot90(resize(source, side, side), rng.integers(1, 4)), (INPUT_SIZE // side + 1,) * 2 + (1,))
    background = np.ascontiguousarray(
        tiled[:INPUT_SIZE, :INPUT_SIZE, rng.permutation(3) if rng.random() < 0.6 else slice(3)]
    )
    for x, y, a, b, angle in rng.integers(0, INPUT_SIZE, (rng.integers(12), 5)).tolist():
        color = rng.integers(0, 256, 3).tolist()
        cv2.ellipse(
            background, (x, y), (a // 3, b // 6), angle, 0, 360, color, int(rng.choice([-1, 1, 2])), cv2.LINE_AA
        )
    return background


def _distort_colors(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    if rng.random() < 0.2:  # A head of 25 to 60 pixels.
        side = int(rng.integers(45, 110))
        pixels = resize(resize(pixels, side, side), INPUT_SIZE, INPUT_SIZE)
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.6, 1.3)
    matrix = (saturation * np.eye(3) + (1 - saturation) / 3) * rng.uniform(0.55, 1.3) * rng.uniform(0.92, 1.08, (3, 1))
    return cv2.transform(pixels, np.column_stack([matrix, np.full(3, rng.uniform(-20, 25))]))
