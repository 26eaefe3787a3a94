"""MTCNN (Zhang et al., 2016) on ONNX Runtime.

Candidates are rows of left, top, right, bottom and score, in pixels of the downscaled image.
"""

import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.onnx_session import open_session
from tfagegender.core.resampling import Pixels, downsample_by_two
from tfagegender.detection.face import DEFAULT_MIN_FACE, FaceDetection, MapFunction, meets_min_face
from tfagegender.detection.nms import FloatArray, merge_boxes, remove_covered_boxes, suppress_non_maxima
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY

DEFAULT_CONFIDENCE = 0.8
_WINDOW = 12
_PYRAMID_STEP = 0.709
_PROPOSAL_CONFIDENCE, _REFINED_CONFIDENCE = 0.6, 0.3
_CLOSE_UP_CONFIDENCE = 0.15
"""P-Net scores truncated profiles low, and on the smallest levels a low threshold adds few candidates."""
_WORKING_FACE_SIZE = 40
"""The image is downscaled until the smallest face searched for has this size, about that of O-Net's input."""
_SMALL_FACE_FACTOR = 2.5
"""A face below this multiple of the coarse search's minimum size triggers the fine search."""
_REFINERS = {"r": (24, 5), "o": (48, 15)}
"""The input side and the number of output columns of R-Net and O-Net."""
_GRAY = (128, 128, 128)
_BATCH_SIZE = 32
_BAND_PIXELS = 500_000


class Mtcnn:
    """The detector of the papers. It detects upright faces only. `make_detector` describes the arguments."""

    def __init__(self, min_face: int | None = None, min_confidence: float | None = None) -> None:
        self._min_face = min_face or DEFAULT_MIN_FACE
        self._min_confidence = min_confidence or DEFAULT_CONFIDENCE
        self._sessions = {name: open_session(PRETRAINED_DIRECTORY / "mtcnn" / f"{name}net.onnx") for name in "pro"}

    def detect(self, image: LazyImage, map_function: MapFunction = map) -> list[FaceDetection]:
        """Searches for large faces, and for those down to `min_face` if that finds small faces or none."""
        coarse_size = max(min(_WORKING_FACE_SIZE, image.shorter_side / 5), image.longer_side / 40, self._min_face)
        faces = self._search(image, coarse_size, math.inf, map_function)
        smallest_size = min((face.box.longer_side for face in faces), default=0)
        if self._min_face < coarse_size and smallest_size < _SMALL_FACE_FACTOR * coarse_size:
            small_faces = self._search(image, self._min_face, coarse_size, map_function)
            faces += [
                face
                for face in small_faces
                if all(face.box.intersection(other.box).area < face.box.area / 2 for other in faces)
            ]
        faces = [face for face in faces if meets_min_face(face.box, image.bounds, self._min_face)]
        return sorted(faces, key=lambda face: -(face.score or 0))

    def _search(
        self, image: LazyImage, min_size: float, max_size: float, map_function: MapFunction
    ) -> list[FaceDetection]:
        """Runs the cascade on the pyramid levels for faces from `min_size` to `max_size` pixels."""
        pixels = image.get_pixels(_WORKING_FACE_SIZE / min_size)
        scale = max(pixels.shape[:2]) / image.longer_side
        while min_size * scale >= 2 * _WORKING_FACE_SIZE and min(pixels.shape[:2]) > 1:
            pixels, scale = downsample_by_two(pixels), scale / 2
        octaves = [pixels]
        while min(octaves[-1].shape[:2]) >= 2 * _WINDOW:
            octaves.append(downsample_by_two(octaves[-1]))

        level_scales = _get_level_scales(min(pixels.shape[:2]), min_size * scale, max_size * scale)
        proposals = map_function(functools.partial(self._propose, octaves), level_scales)
        detections = self._verify(octaves, np.concatenate([np.zeros((0, 5), np.float32), *proposals]))
        if not len(detections) and max_size == math.inf:
            detections = self._refine("o", octaves, _get_close_up_boxes(*pixels.shape[:2]), self._min_confidence)
        detections = merge_boxes(detections)
        # Noise decides which candidates survive. Refining their mean again stabilizes the box.
        refined = self._refine("o", octaves, detections, None)
        boxes = [Box(x, y, right - x, bottom - y) for x, y, right, bottom in (refined[:, :4] / scale).tolist()]
        return [
            FaceDetection(box, box, score, frontal=frontal)
            for box, score, frontal in zip(boxes, detections[:, 4].tolist(), _is_frontal(refined).tolist(), strict=True)
        ]

    def _verify(self, octaves: list[Pixels], candidates: FloatArray) -> FloatArray:
        """Refines the top candidate of each cluster first, because most others then overlap a detected face."""
        candidates, detections = candidates[suppress_non_maxima(candidates, 0.6)], np.zeros((0, 5))
        for max_iou in (0.05, 1):
            indices = suppress_non_maxima(candidates, max_iou)
            refined = self._refine("r", octaves, candidates[indices], min(_REFINED_CONFIDENCE, self._min_confidence))
            refined = remove_covered_boxes(refined[suppress_non_maxima(refined, 0.6)], detections)
            detections = np.vstack([detections, self._refine("o", octaves, refined, self._min_confidence)[:, :5]])
            candidates = remove_covered_boxes(np.delete(candidates, indices, axis=0), detections)
        return detections

    def _propose(self, octaves: list[Pixels], scale: float) -> FloatArray:
        """Returns P-Net's candidates on the pyramid level at `scale`."""
        height, width = octaves[0].shape[:2]
        size = round(width * scale), round(height * scale)
        level = cv2.resize(octaves[_select_octave(octaves, 1 / scale)], size, interpolation=cv2.INTER_LINEAR)
        # Padding the smallest levels lets the window cover a face that extends beyond the image.
        padding = 2 if min(size) < 2 * _WINDOW else 0
        if padding:
            level = cv2.copyMakeBorder(level, *[padding] * 4, cv2.BORDER_CONSTANT, value=_GRAY)
        windows = self._score_windows(level, _CLOSE_UP_CONFIDENCE if padding else _PROPOSAL_CONFIDENCE)
        windows = windows[suppress_non_maxima(windows, 0.5)]
        windows[:, :4] = (windows[:, :4] - padding) * ((width / size[0], height / size[1]) * 2)
        return windows

    def _score_windows(self, level: Pixels, confidence: float) -> FloatArray:
        """Runs P-Net on one level, in horizontal bands so that memory does not grow with the image."""
        band = max(_BAND_PIXELS // level.shape[1] // 2 * 2, 2 * _WINDOW)
        bands = []
        for top in range(0, level.shape[0] - _WINDOW + 2, band):
            output = self._sessions["p"].run(None, {"pixels": level[None, top : top + band + _WINDOW - 2]})[0][0]
            rows, columns = np.nonzero(output[0] > _logit(confidence))
            cells = output[:, rows, columns].T
            corners = np.stack([2 * columns, 2 * rows + top] * 2, axis=1)
            boxes = corners + (0.5, 0.5, _WINDOW, _WINDOW) + cells[:, 1:] * (_WINDOW - 0.5)
            bands.append(np.column_stack([boxes, _sigmoid(cells[:, 0])]))
        return np.concatenate(bands)

    def _refine(
        self, network: str, octaves: list[Pixels], candidates: FloatArray, confidence: float | None
    ) -> FloatArray:
        """Scores and corrects the squares around `candidates`, and keeps those above `confidence`.

        O-Net adds ten columns: the x and then the y coordinates of the eyes, the nose and the mouth corners.
        """
        side, columns = _REFINERS[network]
        if not len(candidates):
            return np.zeros((0, columns))
        sides = (candidates[:, 2:4] - candidates[:, :2]).max(axis=1, keepdims=True)
        corners = (candidates[:, :2] + candidates[:, 2:4] - sides) / 2
        outputs = []
        for start in range(0, len(candidates), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            patches = _crop_patches(octaves, corners[batch], sides[batch], side)
            outputs.append(self._sessions[network].run(None, {"pixels": patches})[0][:, :, 0, 0])
        output = np.concatenate(outputs)
        boxes = np.hstack([corners, corners + sides]) + output[:, 1:5] * (sides + 1)
        is_valid = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        keep_mask = slice(None) if confidence is None else is_valid & (output[:, 0] > _logit(confidence))
        return np.column_stack([boxes, _sigmoid(output[:, 0]), output[:, 5:]])[keep_mask]


def _get_level_scales(shorter_side: int, min_size: float, max_size: float) -> Iterator[float]:
    """Yields the scale of each pyramid level, from the one at which a face of `min_size` fills P-Net's window."""
    scale = _WINDOW / min_size
    while shorter_side * scale >= _WINDOW * _PYRAMID_STEP and _WINDOW / scale < max_size:
        yield scale
        scale *= _PYRAMID_STEP


def _get_close_up_boxes(height: int, width: int) -> FloatArray:
    """Returns squares of about the image's size. P-Net and R-Net miss many profiles that fill the image."""
    squares = np.array([[0, 0, 0, 0], [-0.15, 0, -0.15, 0], [0.15, 0, 0.15, 0], [0.125, 0.125, -0.125, -0.125]])
    return (squares + np.array([-0.5, -0.5, 0.5, 0.5])) * min(height, width) + np.array([width, height] * 2) / 2


def _is_frontal(faces: FloatArray) -> FloatArray:
    """Returns whether each face's nose is near the line from the midpoint of the eyes to the mouth.

    O-Net predicts frontal landmarks for some profiles, but those have a lower score or a narrow box.
    """
    points = (faces[:, 5:10] + 1j * faces[:, 10:]).T
    eyes, mouth = points[:2].mean(axis=0), points[3:].mean(axis=0)
    nose_offset = np.abs(((points[2] - eyes) * np.conj(mouth - eyes)).imag)
    width, height = (faces[:, 2:4] - faces[:, :2]).T
    centered = nose_offset < 0.25 * np.abs(mouth - eyes) * np.abs(points[1] - points[0])
    return centered & (faces[:, 4] > 0.99) & (width > 0.7 * height)


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def _sigmoid(logits: FloatArray) -> FloatArray:
    return 1 / (1 + np.exp(-logits))


def _select_octave(octaves: list[Pixels], step: float) -> int:
    """Returns the index of the octave that can be sampled every `step` pixels without aliasing."""
    return min(int(math.log2(max(step, 1))), len(octaves) - 1)


def _crop_patches(octaves: list[Pixels], corners: FloatArray, sides: FloatArray, side: int) -> Pixels:
    patches = np.empty((len(corners), side, side, 3), np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for patch, (x, y), step in zip(patches, corners.tolist(), (sides[:, 0] / (side - 1)).tolist(), strict=True):
        level = _select_octave(octaves, step)
        scale = 0.5**level
        matrix = np.array([[step * scale, 0, (x + 0.5) * scale - 0.5], [0, step * scale, (y + 0.5) * scale - 0.5]])
        cv2.warpAffine(octaves[level], matrix, (side, side), patch, flags, borderValue=_GRAY)
    return patches
