"""Draws boxes and captions on an image."""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from tfagegender.core.geometry import Box
from tfagegender.core.resampling import Pixels
from tfagegender.inference.formatters import format_prediction
from tfagegender.inference.results import FaceResult

_FACE_COLOR, _EAR_COLOR, _TEXT_COLOR = (0, 120, 64), (255, 150, 0), (255, 255, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MAX_FULL_CAPTION_COUNT = 6
_NEARBY_CANDIDATE_COUNT = 24


def annotate_image(pixels: Pixels, faces: Sequence[FaceResult]) -> Pixels:
    """Returns a copy of the uint8 RGB array `pixels`, of shape (height, width, 3), with `faces` drawn on it."""
    canvas = pixels.copy()
    longer_side = max(canvas.shape)
    scales = [min(max(face["box"][2] / 300, longer_side / 2200, 0.4), longer_side / 700 + 0.2) for face in faces]
    texts = [_format_caption(face, is_abbreviated=len(faces) > _MAX_FULL_CAPTION_COUNT) for face in faces]
    sizes = [
        cv2.getTextSize(text, _FONT, scale, _get_thickness(scale))[0] for text, scale in zip(texts, scales, strict=True)
    ]
    label_sizes = [(width + 2 * (height // 3), height + 2 * (height // 3)) for width, height in sizes]
    label_boxes = position_labels([Box(*face["box"]) for face in faces], label_sizes, Box(0, 0, *canvas.shape[1::-1]))
    for face, scale, label_box in zip(faces, scales, label_boxes, strict=True):
        cv2.rectangle(canvas, face["box"], _FACE_COLOR, _get_thickness(scale) + 1)
        if face["ear_box"]:
            cv2.rectangle(canvas, face["ear_box"], _EAR_COLOR, _get_thickness(scale) + 1)
        if label_box:
            _draw_leader_line(canvas, Box(*face["box"]), label_box, _get_thickness(scale))
    for text, scale, (_, height), label_box in zip(texts, scales, sizes, label_boxes, strict=True):
        if label_box:
            left, top, *size = map(int, label_box)
            cv2.rectangle(canvas, (left, top, *size), _FACE_COLOR, -1)
            origin = left + height // 3, top + height + height // 6
            cv2.putText(canvas, text, origin, _FONT, scale, _TEXT_COLOR, _get_thickness(scale), cv2.LINE_AA)
    return canvas


def position_labels(faces: Sequence[Box], sizes: Sequence[tuple[int, int]], frame: Box) -> list[Box | None]:
    """Positions each label near its face, overlapping no other label and, where possible, no face.

    Args:
        faces: The face boxes.
        sizes: The width and height of each face's label, in pixels.
        frame: The image's bounds.

    Returns:
        A box for each label, or None where the image has no free area left.
    """
    occupied_boxes: list[Box] = []
    label_boxes = []
    for face, size in zip(faces, sizes, strict=True):
        nearby_candidates = itertools.islice(_generate_label_candidates(face, size, frame), _NEARBY_CANDIDATE_COUNT)
        label_box = _find_free_box(nearby_candidates, [*occupied_boxes, *faces]) or _find_free_box(
            _generate_label_candidates(face, size, frame), occupied_boxes
        )
        label_boxes.append(label_box)
        occupied_boxes += [label_box] if label_box else []
    return label_boxes


def _find_free_box(candidates: Iterator[Box], obstacles: Sequence[Box]) -> Box | None:
    left, top, width, height = np.reshape(obstacles, (-1, 4)).T
    for box in candidates:
        overlaps_horizontally = (box.x < left + width) & (left < box.x + box.width)
        if not (overlaps_horizontally & (box.y < top + height) & (top < box.y + box.height)).any():
            return box
    return None


def _generate_label_candidates(face: Box, size: tuple[int, int], frame: Box) -> Iterator[Box]:
    """Yields boxes directly above and below `face`, and then at increasing distances."""
    width, height = size
    for ring in range(int(frame.height / height) + 1):
        for horizontal_step in sorted(range(-ring, ring + 1), key=abs):
            vertical_offset = (ring - abs(horizontal_step)) * (height + 1)
            x = max(min(face.x + horizontal_step * (width // 2 + 1), frame.width - width), 0)
            for y in (face.y - height - vertical_offset, face.y + face.height + vertical_offset):
                yield Box(x, max(min(y, frame.height - height), 0), width, height)


def _draw_leader_line(canvas: Pixels, face: Box, label: Box, thickness: int) -> None:
    x, y = label.center
    nearest_face_point = int(min(max(x, face.x), face.x + face.width)), int(min(max(y, face.y), face.y + face.height))
    cv2.line(canvas, nearest_face_point, (int(x), int(y)), _FACE_COLOR, thickness, cv2.LINE_AA)


def _format_caption(face: FaceResult, is_abbreviated: bool) -> str:
    age, _, gender = format_prediction(face)
    parts = (age.partition(" ")[0], gender[0].upper()) if is_abbreviated else (age, gender)
    separator = " " if is_abbreviated else ", "
    text = face.get("error", "").replace("_", " ") or separator.join(part for part in parts if part != "-")
    return f"#{track} {text}" if (track := face.get("track")) else text


def _get_thickness(scale: float) -> int:
    return max(round(1.5 * scale), 1)
