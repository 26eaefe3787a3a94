"""The ear detector: a small network that predicts the more visible ear in a window around a face."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.onnx_session import open_session
from tfagegender.core.resampling import Pixels, correct_exposure
from tfagegender.detection.face import FaceDetection
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY

INPUT_SIZE = 128
CELL = 16
"""The stride of the output grid, in input pixels."""
_WINDOW_SCALE = 1.8
"""The side of the search window, in face sides."""


class EarDetection(NamedTuple):
    """An ear. `box` is the box before its clockwise rotation by `roll` degrees about its center."""

    box: Box
    roll: float = 0

    @property
    def bounding_box(self) -> Box:
        return self.box.get_bounding_box(self.roll)


@dataclass(frozen=True)
class EarDetectorConfig:
    path: Path
    min_probability: float
    box_scale: float = 1
    """Human annotators draw ear boxes about a tenth larger than the model-labelled training boxes."""
    side_views_only: bool = False
    """Trained without frontal heads or dark images, and with all the target probability on one ear."""


EAR_DETECTORS = {
    "snapshots": EarDetectorConfig(PRETRAINED_DIRECTORY / "ear_locators" / "snapshots.onnx", 0.75, box_scale=1.05),
    # Models of format version 1 were trained on this detector's crops.
    "side_views": EarDetectorConfig(
        PRETRAINED_DIRECTORY / "ear_locators" / "side_views.onnx", 0.5, side_views_only=True
    ),
}


def get_search_window(face: Box) -> Box:
    return Box.from_center(face.center, _WINDOW_SCALE * face.longer_side, _WINDOW_SCALE * face.longer_side)


def crop_middle_band(window: Pixels, height: int) -> Pixels:
    """Returns the central `height` rows. Ears are at the height of the face, so the others need no search."""
    top = (len(window) - height) // 2
    return window[top : top + height]


def decode_ear_box(cells: NDArray[np.float32]) -> tuple[Box, float, float]:
    """Averages the boxes of the top-scoring cell and its neighbors, weighted by probability.

    Args:
        cells: The network's output, of shape (rows, columns, 5). Each cell holds a logit, where "no ear" has logit 0,
            then the x and y offsets of the ear's center and the logarithms of its width and height, in cell units.

    Returns:
        The box in cell units relative to the window's center, the probability of that ear, and that of any ear.
    """
    row, column = divmod(int(cells[..., 0].argmax()), cells.shape[1])
    max_logit = max(float(cells[row, column, 0]), 0)
    odds = np.exp(cells[..., 0].astype(np.float64) - max_logit)
    neighborhood = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    weights = odds[neighborhood].ravel()
    local_odds, all_odds = float(weights.sum()), float(odds.sum())
    votes = (cells[neighborhood][..., 1:] + _get_cell_centers(*cells.shape[:2])[neighborhood]).reshape(-1, 4)
    x, y, log_width, log_height = (weights @ votes / local_odds).tolist()
    total = all_odds + math.exp(-max_logit)
    return Box.from_center((x, y), math.exp(log_width), math.exp(log_height)), local_odds / total, all_odds / total


@functools.cache
def _get_cell_centers(rows: int, columns: int) -> NDArray[np.float64]:
    y, x = np.indices((rows, columns)) + 0.5
    return np.dstack([x - columns / 2, y - rows / 2, np.zeros((rows, columns, 2))])


class EarDetector:
    """Detects at most one ear for a face. `name` is a key of `EAR_DETECTORS`."""

    def __init__(self, name: str = "snapshots") -> None:
        self._config = EAR_DETECTORS[name]
        self._session = open_session(self._config.path)
        self._height = self._session.get_inputs()[0].shape[1]

    def detect(self, image: LazyImage, face: FaceDetection) -> EarDetection | None:
        """Returns the more visible ear of `face`, or None if no ear is visible."""
        if face.frontal and self._config.side_views_only:
            return None
        ear, probability = self.predict_box(image, face)
        clipped_box = ear.bounding_box.intersection(image.bounds)
        if probability <= self._config.min_probability or min(clipped_box.width, clipped_box.height) < 2:
            return None
        return ear if ear.roll else EarDetection(clipped_box)

    def predict_box(self, image: LazyImage, face: FaceDetection) -> tuple[EarDetection, float]:
        """Returns the most probable ear box and its probability, without applying a threshold."""
        window, side_views_only = get_search_window(face.crop_box), self._config.side_views_only
        pixels = image.crop(window, INPUT_SIZE, cv2.BORDER_CONSTANT, face.roll, antialias=side_views_only)
        band = crop_middle_band(pixels, self._height)
        band = band if side_views_only else correct_exposure(band)
        cell_box, ear_probability, any_ear_probability = decode_ear_box(
            self._session.run(None, {"window": band[None]})[0][0]
        )
        offset = cell_box.scale(window.width * CELL / INPUT_SIZE)
        scaled = offset.scale(self._config.box_scale)
        box = Box.from_center(window.center, scaled.width, scaled.height).translate(*offset.center, face.roll)
        return EarDetection(box, face.roll), ear_probability if side_views_only else any_ear_probability
