"""Aggregation of a track's per-frame predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tfagegender.core.geometry import Box
from tfagegender.detection.face import FaceDetection
from tfagegender.inference.results import AttributePrediction, FaceResult, Probabilities

_INITIAL_CLASSIFICATION_COUNT = 4
"""A new track is classified in this many consecutive frames."""
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.2, 1.0
_CLASSIFICATIONS_PER_INTERVAL_STEP = 10
_GENDER_MARGIN, _AGE_GROUP_MARGIN = 0.3, 0.15
"""The lead in probability at which another label replaces the previous one."""
_AGE_MARGIN_YEARS = 2


@dataclass
class PredictionAggregator:
    """A weighted sum of the classifier's outputs for one track."""

    classification_count: int = 0
    classification_time: float = -math.inf
    weighted_sums: dict[str, NDArray[Any]] = field(default_factory=dict)
    best_result: FaceResult | None = None
    """The result of the classified frame with the highest detection score."""
    relative_ear_box: Box | None = None
    """The latest ear box, relative to the face box's corner and size."""
    ear_used: bool = False
    smoothed_prediction: AttributePrediction | None = None

    @property
    def interval(self) -> float:
        """The seconds between classifications. It grows as further frames change the mean less."""
        step_count = 1 + self.classification_count // _CLASSIFICATIONS_PER_INTERVAL_STEP
        return min(step_count * _MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS)

    @property
    def probabilities(self) -> Probabilities:
        return {name: sums / sums.sum() for name, sums in self.weighted_sums.items()}

    def is_due(self, time: float) -> bool:
        """Returns whether the face should be classified in the frame at `time`."""
        is_new = self.classification_count < _INITIAL_CLASSIFICATION_COUNT
        return is_new or time - self.classification_time >= self.interval

    def add(self, probabilities: Probabilities, result: FaceResult, quality: float, time: float) -> None:
        """Adds one frame's outputs, weighted by `quality` and by the interval that the frame represents."""
        self._accumulate(probabilities, quality * self.interval, result)
        self.ear_used |= result["ear_used"]
        self.classification_count += 1
        self.classification_time = time

    def merge(self, other: PredictionAggregator) -> None:
        """Adds the sums of another track of the same person."""
        self._accumulate(other.weighted_sums, 1, other.best_result)
        self.ear_used |= other.ear_used
        self.classification_count += other.classification_count

    def _accumulate(self, outputs: Probabilities, weight: float, result: FaceResult | None) -> None:
        for name, values in outputs.items():
            self.weighted_sums[name] = self.weighted_sums.get(name, 0) + weight * values.astype(float)
        if result and (self.best_result is None or (result["score"] or 0) > (self.best_result["score"] or 0)):
            self.best_result = result


def compute_face_quality(face: FaceDetection, faces: Sequence[FaceDetection], bounds: Box) -> float:
    """Returns a weight in (0, 1] that is highest for a confident, large, unoccluded face inside `bounds`."""
    box = face.box
    occluded_area = max((box.intersection(other.box).area for other in faces if other is not face), default=0)
    visible_fraction = max(box.intersection(bounds).area - occluded_area, 0) / box.area
    return max((face.score or 1) ** 12 * min(box.longer_side / 96, 1) * visible_fraction**4, 1e-6)


def apply_hysteresis(
    current: AttributePrediction, previous: AttributePrediction | None, predicts_years: bool
) -> AttributePrediction:
    """Returns `current` with the labels of `previous`, unless another label leads by a margin.

    Args:
        current: The aggregated prediction.
        previous: The previous return value.
        predicts_years: Whether the model has an `age_distribution` output. Its `age_group` must contain `age`, so
            `age` and `age_range` are then retained together with `age_group`.
    """
    result = current.copy()
    if previous is None:
        return result
    if _is_within_margin(previous["gender"], current["gender_probabilities"], _GENDER_MARGIN):
        result["gender"] = previous["gender"]
    if not predicts_years:
        if _is_within_margin(previous["age_group"], current["age_probabilities"], _AGE_GROUP_MARGIN):
            result["age_group"] = previous["age_group"]
    elif (
        current["age_group"] != previous["age_group"]
        and current["age"] is not None
        and previous["age"] is not None
        and abs(current["age"] - previous["age"]) <= _AGE_MARGIN_YEARS
    ):
        result["age"], result["age_range"] = previous["age"], previous["age_range"]
        result["age_group"] = previous["age_group"]
    return result


def _is_within_margin(label: str | None, probabilities: dict[str, float] | None, margin: float) -> bool:
    return bool(label and probabilities and max(probabilities.values()) - probabilities[label] < margin)
