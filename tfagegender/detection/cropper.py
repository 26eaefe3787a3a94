"""Head detection and the cropping of each view, shared by `prepare` and `predict`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfagegender.core.config import DETECTORS, VIEWS
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.geometry import Box, CropPolicy
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels, correct_exposure
from tfagegender.detection.ear_detector import EarDetection, EarDetector
from tfagegender.detection.face import MIN_FACE_LIMIT, FaceDetection, FaceDetector, MapFunction
from tfagegender.detection.mtcnn import Mtcnn
from tfagegender.detection.yunet import YuNet

_MIN_EAR_DISTANCE, _MAX_EAR_DISTANCE = 0.15, 1.5
"""From a face's center to its ear's, in face sides. Below the minimum, the ear itself was detected as a face."""


@dataclass(frozen=True, slots=True)
class HeadDetection:
    """A face and its ear. `face` is None where the whole image is used as the face crop."""

    face: FaceDetection | None
    ear: EarDetection | None


def make_detector(
    name: str, min_face: int | None = None, min_confidence: float | None = None, fast: bool = True
) -> FaceDetector | None:
    """Creates a face detector.

    Args:
        name: `yunet`, `mtcnn`, or `none`, for which None is returned.
        min_face: The minimum longer side of a reported box, in pixels. None means `DEFAULT_MIN_FACE`.
        min_confidence: The minimum score, between 0 and 1. None means the detector's default.
        fast: See `YuNet`. MTCNN ignores it.
    """
    if name not in DETECTORS:
        raise make_unknown_name_error("detector", name, DETECTORS)
    if min_face is not None and min_face < MIN_FACE_LIMIT:
        raise UserError(f"min_face is {min_face}: it must be at least {MIN_FACE_LIMIT} pixels.")
    if min_confidence is not None and not 0 < min_confidence < 1:
        raise UserError(f"min_confidence is {min_confidence}: it must be a number between 0 and 1.")
    if name == "none":
        return None
    return YuNet(min_face, min_confidence, fast) if name == "yunet" else Mtcnn(min_face, min_confidence)


class Cropper:
    """Detects heads and crops their views according to `policy`. Either detector may be None."""

    def __init__(self, policy: CropPolicy, detector: FaceDetector | None, ear_detector: EarDetector | None) -> None:
        self.policy = policy
        self.detector = detector
        self._ear_detector = ear_detector

    def detect_faces(self, image: LazyImage, map_function: MapFunction = map) -> Sequence[FaceDetection | None]:
        """Returns the faces by descending score, or `[None]` if there is no detector."""
        return self.detector.detect(image, map_function) if self.detector else [None]

    def detect_head(
        self, image: LazyImage, face: FaceDetection | None, all_faces: Sequence[FaceDetection | None] = ()
    ) -> HeadDetection:
        """Returns `face` with its ear. An ear that could belong to another of `all_faces` is discarded."""
        if self._ear_detector is None:
            return HeadDetection(face, None)
        target = face or FaceDetection.from_box(self.policy.get_face_box(image.bounds))
        ear = self._ear_detector.detect(image, target)
        if ear and any(_could_own_ear(other, target, ear) for other in all_faces if other and other is not face):
            return HeadDetection(face, None)
        return HeadDetection(face, ear)

    def detect_main_head(
        self, image: LazyImage, face_box: Box | None, ear_box: Box | None, detect_ear: bool
    ) -> tuple[HeadDetection, list[str]]:
        """Returns the head that a dataset row's labels describe, and the names of the counters to increment.

        `face_box` and `ear_box` are the row's annotations, which replace detection where they are not None.
        """
        face = FaceDetection.from_box(face_box) if face_box else None
        faces: list[FaceDetection] = []
        counters = []
        if self.detector and not face:
            faces = self.detector.detect(image)
            face = _select_face_near_ear(faces, ear_box) if ear_box else _select_main_face(faces, image.bounds)
            counters += ["several_faces"] if len(faces) > 1 else []
            counters += [] if face else ["no_face_found"]
        if ear_box:
            roll = face.roll if face else 0
            return HeadDetection(face, EarDetection(ear_box.get_bounding_box(90 * round(roll / 90)), roll)), counters
        if not (detect_ear and self._ear_detector):
            return HeadDetection(face, None), counters
        head = self.detect_head(image, face, faces)
        return head, [*counters, "ear_located" if head.ear else "no_ear_found"]

    def crop_views(
        self, image: LazyImage, head: HeadDetection, size: int, views: Sequence[str] = VIEWS
    ) -> dict[str, Pixels]:
        """Returns a (size, size, 3) crop for each of `views` that `head` has."""
        crops = {}
        if "face" in views and head.face:
            region = self.policy.get_face_region(head.face.crop_box, head.face.roll)
            crops["face"] = image.crop(region, size, roll=head.face.roll)
        elif "face" in views:
            crops["face"] = image.resize(size)
        if "ear" in views and head.ear:
            crops["ear"] = image.crop(self.policy.get_ear_region(head.ear.box), size, roll=head.ear.roll)
        # Pre-cropped images and the papers' MTCNN crops keep their exposure.
        if isinstance(self.detector, YuNet):
            return {view: correct_exposure(pixels) for view, pixels in crops.items()}
        return crops


def _compute_ear_distance(face: FaceDetection, ear: Box) -> float:
    """Returns the distance between the centers, in face sides."""
    return face.crop_box.distance(ear) / face.crop_box.longer_side


def _could_own_ear(other: FaceDetection, target: FaceDetection, ear: EarDetection) -> bool:
    """An ear is about a third as tall as its face, which rules out much larger and much smaller faces."""
    has_matching_size = 0.15 < ear.box.longer_side / other.crop_box.longer_side < 0.6
    return has_matching_size and _compute_ear_distance(other, ear.box) < 1.3 * _compute_ear_distance(target, ear.box)


def _select_face_near_ear(faces: list[FaceDetection], ear: Box) -> FaceDetection | None:
    nearby_faces = [
        face
        for face in faces
        if _MIN_EAR_DISTANCE < _compute_ear_distance(face, ear) < _MAX_EAR_DISTANCE
        and face.crop_box.longer_side > ear.longer_side
    ]
    return min(nearby_faces, key=lambda face: _compute_ear_distance(face, ear), default=None)


def _select_main_face(faces: list[FaceDetection], bounds: Box) -> FaceDetection | None:
    """Prefers large faces and central faces."""
    radius = math.hypot(bounds.width, bounds.height) / 2
    return max(
        faces, key=lambda face: face.box.longer_side * (1 - 0.75 * face.box.distance(bounds) / radius), default=None
    )
