"""The interface and the size limit that the face detectors share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage

type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like the built-in `map` with one iterable: results are in input order. It may run the calls on several threads."""

DEFAULT_MIN_FACE = 32
"""In pixels of the longer side of the reported box. Accuracy falls steeply below it: see docs/detection.md."""
MIN_FACE_LIMIT = 12
"""The lowest accepted value of `min_face`."""
HIGH_CONFIDENCE_SCORE = 0.88
"""YuNet seldom gives this score to a false positive, or to an occluded, strongly rolled or inverted face."""


@dataclass(frozen=True, slots=True)
class FaceDetection:
    """A detected face, in full-resolution pixels of the upright image.

    Attributes:
        box: The axis-aligned box that results report. It may extend beyond the image.
        crop_box: The box that crops are framed around, before rotation by `roll`. Every detector scales it to match
            MTCNN's box, so that a crop policy has the same meaning for all of them.
        score: The confidence between 0 and 1, or None for a box that the user supplied.
        roll: The head's clockwise rotation in degrees, or 0 if it is nearly upright.
        frontal: Whether MTCNN's landmarks indicate a frontal pose with high confidence.
    """

    box: Box
    crop_box: Box
    score: float | None = None
    roll: float = 0
    frontal: bool = False

    @classmethod
    def from_box(cls, box: Box) -> FaceDetection:
        return cls(box, box)


class FaceDetector(Protocol):
    def detect(self, image: LazyImage, map_function: MapFunction = map) -> list[FaceDetection]:
        """Returns the faces by descending score. The result does not depend on `map_function`."""


def meets_min_face(box: Box, bounds: Box, min_face: int) -> bool:
    """Returns whether `box` has a side of at least `min_face` pixels once it is clipped and rounded for reporting."""
    return max(box.to_pixels(bounds)[2:]) >= min_face
