"""One forward pass of YuNet (Wu, Peng and Yu, 2023), and the decoding of its output."""

import cmath
import functools
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfagegender.core.geometry import Box
from tfagegender.core.onnx_session import open_session
from tfagegender.core.resampling import Pixels
from tfagegender.detection.face import HIGH_CONFIDENCE_SCORE
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY

UPSTREAM_WEIGHTS = PRETRAINED_DIRECTORY / "yunet" / "yunet.onnx"
FALLBACK_WEIGHTS = PRETRAINED_DIRECTORY / "yunet" / "fallback.onnx"
"""The upstream weights, fine-tuned on windows around masked, occluded, tightly cropped and discolored faces."""
_STRIDES = (8, 16, 32)
_NMS_IOU_THRESHOLD = 0.3
_UPRIGHT_LANDMARK_ROLL, _UPRIGHT_SCORE = 4, 0.91
"""With a smaller landmark roll or a higher score than these, a rolled window almost never scores clearly higher."""
_FINAL_SIZE = 28
"""Refining a confident, upright proposal of this size in input pixels does not improve classification."""
_FINAL_MARGIN = 0.08
"""The minimum distance from the input's edge, in box sides. Nearer to it, proposals are a tenth too small."""


class Candidate(NamedTuple):
    """A possible face."""

    score: float
    box: Box
    roll: float = 0
    """Degrees by which `box` is rotated clockwise about its center."""
    landmark_roll: float = 0
    """Degrees by which the landmarks are rotated clockwise relative to `box`."""
    is_final: bool = False
    """Whether this proposal is accurate enough to need no refinement."""

    @property
    def has_upright_landmarks(self) -> bool:
        return abs(self.landmark_roll) < _UPRIGHT_LANDMARK_ROLL

    @property
    def is_confidently_upright(self) -> bool:
        return self.score > (HIGH_CONFIDENCE_SCORE if self.has_upright_landmarks else _UPRIGHT_SCORE)


class AnchorPrediction(NamedTuple):
    """The output of one anchor, with its box decoded to input pixels and centered on (x, y)."""

    score: float
    x: float
    y: float
    width: float
    height: float
    position: list[int]
    """The anchor's stride, row and column."""
    landmark_offsets: list[float]

    def decode_landmarks(self) -> list[complex]:
        """Returns the right eye, left eye, nose, right mouth corner and left mouth corner, each as x + yj."""
        stride, row, column = self.position
        offsets = itertools.batched(self.landmark_offsets, 2, strict=True)
        return [stride * complex(column + x, row + y) for x, y in offsets]

    def compute_roll_vector(self) -> complex:
        """Returns a vector whose phase is the clockwise roll of the landmarks."""
        right_eye_x, right_eye_y, left_eye_x, left_eye_y, _, _, right_x, right_y, left_x, left_y = self.landmark_offsets
        horizontal = complex(left_eye_x - right_eye_x + left_x - right_x, left_eye_y - right_eye_y + left_y - right_y)
        vertical = complex(right_x + left_x - right_eye_x - left_eye_x, right_y + left_y - right_eye_y - left_eye_y)
        # In a profile the eyes coincide, so the vertical axis alone determines the angle.
        return self.position[0] * (horizontal - 1j * vertical)


class YuNetNetwork:
    """YuNet in ONNX Runtime. Every method takes uint8 RGB pixels of any size, and a `min_score` between 0 and 1."""

    def __init__(self, weights: Path = UPSTREAM_WEIGHTS) -> None:
        self._session = open_session(weights)

    def predict_anchors(self, pixels: Pixels, min_score: float) -> list[AnchorPrediction]:
        """Returns the anchors that score above `min_score`."""
        height, width = pixels.shape[:2]
        if height % 32 or width % 32:
            pixels = cv2.copyMakeBorder(pixels, 0, -height % 32, 0, -width % 32, cv2.BORDER_CONSTANT)
        output = self._session.run(None, {"pixels": pixels[None]})[0][0]
        # The score is the geometric mean of two probabilities, so each of them exceeds the square of the score.
        (indices,) = (output[:, 1] > math.log(min_score**2 / (1 - min_score**2))).nonzero()
        # A face activates about ten anchors, for which plain Python is faster than NumPy.
        positions = _get_anchor_grid(*pixels.shape[:2])[indices].tolist()
        anchors = map(_decode_anchor, output[indices].tolist(), positions, strict=True)
        return [anchor for anchor in anchors if anchor.score > min_score]

    def detect_candidates(self, pixels: Pixels, min_score: float, allow_final: bool = False) -> list[Candidate]:
        """Returns the candidates that remain after non-maximum suppression, by descending score.

        With `allow_final`, a large, upright and confident candidate is averaged over its anchors and marked as final.
        """
        anchors = self.predict_anchors(pixels, min_score)
        boxes = [(x - width / 2, y - height / 2, width, height) for _, x, y, width, height, _, _ in anchors]
        indices = cv2.dnn.NMSBoxes(boxes, [anchor.score for anchor in anchors], 0, _NMS_IOU_THRESHOLD)
        candidates = [_average_anchors([anchors[index]]) for index in indices]
        bounds = Box(0, 0, pixels.shape[1], pixels.shape[0])
        return [_finalize(candidate, anchors, bounds) for candidate in candidates] if allow_final else candidates

    def detect_central_face(self, window: Pixels, min_score: float) -> Candidate | None:
        """Returns the face at the center of a square `window`, or None."""
        side = len(window)
        anchors = [
            anchor
            for anchor in self.predict_anchors(window, min_score)
            if abs(anchor.x - side / 2) < side / 6 and abs(anchor.y - side / 2) < side / 6 and anchor.height > side / 4
        ]
        if not anchors:
            return None
        return _average_anchors(anchors)


def _finalize(candidate: Candidate, anchors: list[AnchorPrediction], bounds: Box) -> Candidate:
    size, padded_box = candidate.box.longer_side, candidate.box.expand(_FINAL_MARGIN)
    is_at_edge = padded_box.intersection(bounds).area < 0.999 * padded_box.area
    if candidate.score <= HIGH_CONFIDENCE_SCORE or size < _FINAL_SIZE or is_at_edge:
        return candidate
    (x, y), height = candidate.box.center, candidate.box.height
    mean = _average_anchors(
        [anchor for anchor in anchors if math.hypot(anchor.x - x, anchor.y - y, anchor.height - height) < size / 3]
    )
    return mean._replace(is_final=True) if mean.is_confidently_upright else candidate


def _average_anchors(anchors: list[AnchorPrediction]) -> Candidate:
    """Noise decides which anchor of a face scores highest, whereas their weighted mean is stable."""
    scores, *columns, _, _ = zip(*anchors, strict=True)
    weights = [score**8 for score in scores]
    x, y, width, height = (math.sumprod(weights, column) / sum(weights) for column in columns)
    roll_vector = sum(weight * anchor.compute_roll_vector() for weight, anchor in zip(weights, anchors, strict=True))
    return Candidate(max(scores), Box.from_center((x, y), width, height), 0, math.degrees(cmath.phase(roll_vector)))


def _decode_anchor(output: list[float], position: list[int]) -> AnchorPrediction:
    class_logit, object_logit, offset_x, offset_y, log_width, log_height = output[:6]
    stride, row, column = position
    score = ((1 + math.exp(-max(class_logit, -30))) * (1 + math.exp(-object_logit))) ** -0.5
    x, y = stride * (column + offset_x), stride * (row + offset_y)
    width, height = stride * math.exp(min(log_width, 8)), stride * math.exp(min(log_height, 8))
    return AnchorPrediction(score, x, y, width, height, position, output[6:])


@functools.lru_cache(maxsize=16)
def _get_anchor_grid(height: int, width: int) -> NDArray[np.int_]:
    """Returns the stride, row and column of each anchor, in the order of the network's output."""
    grids = [np.indices((height // stride, width // stride)).reshape(2, -1).T for stride in _STRIDES]
    return np.concatenate([np.insert(grid, 0, stride, axis=1) for grid, stride in zip(grids, _STRIDES, strict=True)])
