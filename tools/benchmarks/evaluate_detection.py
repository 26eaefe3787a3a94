"""Prints the tables of docs/detection.md, measured with the default detector settings.

usage: python -m tools.benchmarks.evaluate_detection IMAGE_ROOT [SECTION...] [--limit=N]

The sections are crowds, detection_rates, robustness, small_faces and face_sizes. `--limit` caps the number of heads.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2

from tfagegender import Predictor
from tfagegender.core.geometry import Box
from tfagegender.core.images import ImageSource, LazyImage, encode_image
from tfagegender.core.parallel import map_in_order
from tfagegender.core.resampling import Pixels, resize
from tfagegender.detection.face import FaceDetection
from tfagegender.detection.yunet import YuNet
from tfagegender.inference.results import FaceResult
from tools.benchmarks.image_transforms import apply_sepia, darken, draw_mask, rotate
from tools.benchmarks.labelled_images import HALVES, LabelledImages, Row, is_age_correct, is_gender_correct, parse_box
from tools.benchmarks.markdown import format_proportion, format_table

MIN_IOU = 0.5
MIN_RECALL_SIDE = 40
"""Recall counts the valid faces whose shorter side has at least this many pixels."""
FACE_SIZES = (16, 24, 32, 40, 48, 64)
PASTED_FACE_SIZES = (36, 40, 48, 64)
HEAD_BOUNDS = Box(0, 0, 368, 368)


def detect_boxes(sources: Iterable[ImageSource]) -> list[list[Box]]:
    """Returns the boxes that `predict` reports for each image."""
    detector = YuNet()

    def detect(source: ImageSource) -> list[Box]:
        image = LazyImage(source)
        return [Box(*face.box.to_pixels(image.bounds)) for face in detector.detect(image)]

    return list(map_in_order(detect, sources))


def has_match(box: Box, others: Iterable[Box]) -> bool:
    return any(box.iou(other) >= MIN_IOU for other in others)


def split_into_halves[T](items: Iterable[T]) -> tuple[Sequence[T], Sequence[T]]:
    ordered = sorted(items)
    return ordered[::2], ordered[1::2]


def format_crowds(images: LabelledImages) -> str:
    rows_by_path = defaultdict(list)
    for row in images.read_table("wild/crowds.csv"):
        rows_by_path[row["path"]].append(row)
    lines = []
    for half, paths in zip(HALVES, split_into_halves(rows_by_path), strict=True):
        is_recalled, is_correct = [], []
        for path, boxes in zip(paths, detect_boxes(paths), strict=True):
            valid_boxes = [parse_box(row) for row in rows_by_path[path] if row["invalid"] == "0"]
            is_recalled += [has_match(box, boxes) for box in valid_boxes if min(box[2:]) >= MIN_RECALL_SIDE]
            is_correct += [has_match(box, map(parse_box, rows_by_path[path])) for box in boxes]
        lines.append([half.title(), len(paths), format_proportion(is_recalled), format_proportion(is_correct)])
    return format_table("Crowds", ["Half", "Images", "Recall", "Precision"], lines)


def format_detection_rates(images: LabelledImages) -> str:
    lines = []
    for name in ("ears", "masks", "years", "apparent", "no_faces"):
        paths = list(images.root.glob(f"wild/{name}/*"))
        rates = [format_proportion(detect_boxes(half)) for half in split_into_halves(paths)]
        lines.append([f"`wild/{name}`", len(paths), *rates])
    return format_table("Images in which a face is reported", ["Set", "Images", "First half", "Second half"], lines)


def format_robustness(images: LabelledImages) -> str:
    """Scores the detection of the face at the center of each test head, and of any face in the London profiles."""
    transforms: dict[str, Callable[[Pixels], Pixels]] = {
        "unchanged": lambda pixels: pixels,
        "at an eighth of the brightness": darken,
        "in sepia": apply_sepia,
        "with a drawn mask": lambda pixels: draw_mask(pixels, None),
    }
    for degrees in (90, 180, 270, 40, -40):
        transforms[f"rotated by {degrees}°"] = lambda pixels, degrees=degrees: rotate(pixels, degrees)
    heads, lines = images.load_heads(), []
    for title, transform in transforms.items():
        results = detect_boxes(transform(LazyImage(row["path"]).get_pixels()) for row in heads)
        is_detected = (any(box.distance(HEAD_BOUNDS) < box.longer_side / 2 for box in boxes) for boxes in results)
        lines.append([f"Test heads, {title}", len(heads), format_proportion(is_detected)])
    profiles = sorted(images.root.glob("london/*profile/*"))
    gray_profiles = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in profiles)
    for title, sources in (("London profiles", profiles), ("London profiles in gray", gray_profiles)):
        lines.append([title, len(profiles), format_proportion(detect_boxes(sources))])
    return format_table("Robustness", ["Set", "Images", "The face is detected"], lines)


def format_small_faces(images: LabelledImages) -> str:
    """Pastes one small head into each snapshot. Its large face gives the search no other reason to go finer."""
    snapshots = [LazyImage(row["path"]).get_pixels() for row in images.load_snapshots()]
    heads = [LazyImage(row["path"]).get_pixels() for row in images.load_heads()[: len(snapshots)]]
    head_boxes = [min(boxes, key=HEAD_BOUNDS.distance, default=HEAD_BOUNDS) for boxes in detect_boxes(heads)]
    lines = []
    for face_size in PASTED_FACE_SIZES:
        composites, expected_boxes = [], []
        for snapshot, head, box in zip(snapshots, heads, head_boxes, strict=False):
            side = min(round(len(head) * face_size / box.longer_side), len(snapshot))
            composites.append(snapshot.copy())
            composites[-1][:side, :side] = resize(head, side, side)
            expected_boxes.append(box.scale(side / len(head)))
        is_detected = map(has_match, expected_boxes, detect_boxes(composites), strict=True)
        lines.append([face_size, len(composites), format_proportion(is_detected)])
    return format_table("One small face beside a large one", ["Longer side", "Images", "It is detected"], lines)


def format_face_sizes(images: LabelledImages) -> str:
    """Classifies validation heads that are downscaled to each face size, with the box from the full-size image."""
    predictor = Predictor(ears=False)

    def classify_at_each_size(row: Row) -> list[FaceResult | None]:
        image = LazyImage(row["path"])
        faces = predictor.cropper.detect_faces(image)
        face = min(filter(None, faces), key=lambda face: face.box.distance(image.bounds), default=None)
        if face is None:
            return [None] * (len(FACE_SIZES) + 1)
        results: list[FaceResult | None] = []
        for face_size in (*FACE_SIZES, face.box.longer_side):
            side = round(image.longer_side * face_size / face.box.longer_side)
            scale = side / image.longer_side
            scaled_face = FaceDetection(face.box.scale(scale), face.crop_box.scale(scale), face.score, face.roll)
            crops = predictor.crop_head(LazyImage(encode_image(image.resize(side))), scaled_face, [])
            results.append(predictor.build_face_result(crops, predictor.classify_crops([crops])[0]))
        return results

    rows = LabelledImages(images.root, "train", images.limit).load_heads()
    results_by_size = zip(*map_in_order(classify_at_each_size, rows), strict=True)
    checks = is_age_correct, is_gender_correct
    lines = [
        [size, *(format_proportion(map(check, rows, faces, strict=True)) for check in checks)]
        for size, faces in zip((*FACE_SIZES, "Original"), results_by_size, strict=True)
    ]
    return format_table(f"Accuracy by face size, on {len(rows)} heads", ["Longer side", "Age group", "Gender"], lines)


SECTIONS = {
    "crowds": format_crowds,
    "detection_rates": format_detection_rates,
    "robustness": format_robustness,
    "small_faces": format_small_faces,
    "face_sizes": format_face_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_root", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--limit", type=int, default=1000)
    arguments = parser.parse_args()
    images = LabelledImages(arguments.image_root, limit=arguments.limit)
    for section in arguments.sections or SECTIONS:
        print(SECTIONS[section](images), flush=True)


if __name__ == "__main__":
    main()
