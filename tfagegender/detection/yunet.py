"""The default face detector. docs/detection.md describes its steps."""

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.detection.face import (
    DEFAULT_MIN_FACE,
    HIGH_CONFIDENCE_SCORE,
    FaceDetection,
    MapFunction,
    meets_min_face,
)
from tfagegender.detection.yunet_network import FALLBACK_WEIGHTS, Candidate, YuNetNetwork
from tfagegender.detection.yunet_refinement import ROTATION_PENALTY, CandidateRefiner
from tfagegender.detection.yunet_search import ImageSearch, SearchConfig

DEFAULT_CONFIDENCE = 0.76
MTCNN_BOX_SCALE = 0.945
"""The size of MTCNN's box relative to YuNet's, from tools/pretraining/measure_crop_geometry.py. The centers agree."""
_ALIGNMENT_FACE_SIZE = 40
"""The minimum size, in decoded pixels, of a face in `align_external_box`."""


class YuNet:
    """Detects faces at any roll. Threads may share an instance.

    Args:
        min_face: The minimum longer side of a reported box, in pixels. None means `DEFAULT_MIN_FACE`.
        min_confidence: The minimum score, between 0 and 1. None means `DEFAULT_CONFIDENCE`.
        fast: False starts at up to twice the resolution and refines every proposal. That takes up to three times as
            long on a portrait, and gives the more stable boxes that `prepare` crops training data with.
    """

    def __init__(self, min_face: int | None = None, min_confidence: float | None = None, fast: bool = True) -> None:
        self._config = SearchConfig(min_face or DEFAULT_MIN_FACE, min_confidence or DEFAULT_CONFIDENCE, fast)
        self._networks = YuNetNetwork(), YuNetNetwork(FALLBACK_WEIGHTS)

    def detect(self, image: LazyImage, map_function: MapFunction = map) -> list[FaceDetection]:
        """Returns the faces by descending score. `map_function` runs tiles and windows, and affects no result."""
        search = ImageSearch(self._networks, self._config, image, map_function)
        candidates = search.detect_faces(0)
        if not candidates or candidates[0].score < HIGH_CONFIDENCE_SCORE:
            best_score = (candidates[0].score if candidates else self._config.min_confidence) + ROTATION_PENALTY
            for rotation in search.select_rotations(candidates):
                rotated = search.detect_faces(rotation)
                if rotated and rotated[0].score > best_score:
                    candidates, best_score = rotated, rotated[0].score
        faces = map(_convert_to_detection, candidates or search.detect_close_up())
        return [face for face in faces if meets_min_face(face.box, image.bounds, self._config.min_face)]

    def align_external_box(self, image: LazyImage, box: Box) -> FaceDetection:
        """Returns `box`, which came from another detector, with the `crop_box` and `roll` that YuNet gives its face."""
        refiner = CandidateRefiner.from_image(self._networks, image, _ALIGNMENT_FACE_SIZE / box.longer_side)
        # Some detectors enclose the eyes and mouth, and others the whole head.
        for margin, rotation in ((0, 0), (-0.2, 0), (0, 90), (0, 180), (0, 270)):
            proposal = refiner.score_window(Candidate(0, box.expand(margin), rotation))
            candidate = proposal and refiner.estimate_roll(proposal, refiner.score_window(proposal))
            if candidate and candidate.score > self._config.min_confidence:
                face = _convert_to_detection(candidate)
                return FaceDetection(box, face.crop_box, roll=face.roll)
        return FaceDetection.from_box(box)


def _convert_to_detection(candidate: Candidate) -> FaceDetection:
    box, roll = candidate.box, candidate.roll
    return FaceDetection(box.get_bounding_box(roll), box.expand((MTCNN_BOX_SCALE - 1) / 2), candidate.score, roll)
