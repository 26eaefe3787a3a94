"""YuNet's second stage: each proposal is scored again in a window of fixed size around it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels, correct_exposure, crop_and_resize
from tfagegender.detection.yunet_network import Candidate, YuNetNetwork


class Window(NamedTuple):
    size: int
    """The side of the network's input, in pixels."""
    context: float
    """The side of the cropped region, in face sides."""


WINDOW = Window(96, 1.6)
_WIDE_WINDOW = Window(128, 1.8)
_MIN_WINDOW_SCORE = 0.3
_PROPOSAL_WEIGHT = 0.3
"""The weight of the proposal's score in a face's score. The rest is the window's."""

ROTATION_PENALTY = 0.03
"""A rotated window must score higher by this margin, because each rotation is another chance of a false positive."""
_ROLL_STEP = 35
_RELIABLE_LANDMARKS_SCORE = 0.8
"""Below this score, the landmarks do not reliably indicate the roll."""
_LANDMARK_GAIN, _MAX_ROLL_CORRECTION = 3, 15
"""The landmarks show only a fraction of the true roll, so their angle is amplified and clipped."""

_MIN_RECENTERING_SCORE, _MIN_FALLBACK_SCORE = 0.55, 0.6
"""Early exits after the first and the second pass of the fallback detector."""
_FALLBACK_PENALTY = 0.02
"""The fine-tuning data has no animals, so the fallback detector must exceed the threshold by this margin."""
_CONTEXT_BONUS = 0.16
"""Added for a low-confidence face in an image with a high-confidence one, where false positives are much rarer."""
_MAX_FALLBACK_SCORE = 0.84
"""The fallback detector is less precise, so its faces never count as high-confidence."""
_CLOSE_UP_ASPECT_RATIO = 1.3
"""The ratio of a face's height to its width. An image that is wider than high by this ratio is no close-up."""


@dataclass(frozen=True)
class CandidateRefiner:
    """Refines candidates in one image.

    Attributes:
        network: The upstream detector.
        fallback_network: The detector that was fine-tuned on occluded faces.
        pixels: The image.
        scale: The size of `pixels` relative to full resolution, in which candidates are expressed.
    """

    network: YuNetNetwork
    fallback_network: YuNetNetwork
    pixels: Pixels
    scale: float

    @classmethod
    def from_image(
        cls, networks: tuple[YuNetNetwork, YuNetNetwork], image: LazyImage, min_scale: float
    ) -> CandidateRefiner:
        """Fetches the pixels once, so that no window depends on the order in which threads run."""
        pixels = image.get_pixels(min_scale)
        return cls(*networks, pixels, max(pixels.shape[:2]) / image.longer_side)

    def score_window(
        self, candidate: Candidate, window: Window = WINDOW, network: YuNetNetwork | None = None
    ) -> Candidate | None:
        """Returns the face at the center of a window around `candidate`, rotated by its roll, or None."""
        size, center, roll = window.size, candidate.box.center, candidate.roll
        side = window.context * candidate.box.longer_side
        region = Box.from_center(center, side, side).scale(self.scale)
        pixels = crop_and_resize(self.pixels, region, size, cv2.BORDER_CONSTANT, roll, antialias=False)
        face = (network or self.network).detect_central_face(correct_exposure(pixels), _MIN_WINDOW_SCORE)
        if face is None:
            return None
        x, y = face.box.center
        pixel_size = side / size
        box = Box.from_center(center, face.box.width * pixel_size, face.box.height * pixel_size)
        box = box.translate((x - size / 2) * pixel_size, (y - size / 2) * pixel_size, roll)
        return Candidate(face.score, box, roll, face.landmark_roll)

    def estimate_roll(self, proposal: Candidate, upright: Candidate | None) -> Candidate | None:
        """Returns the face at the roll that scores highest. `upright` is `score_window(proposal)`."""
        score = upright.score if upright else 0
        has_reliable_landmarks = score >= _RELIABLE_LANDMARKS_SCORE
        if upright and (upright.is_confidently_upright or (has_reliable_landmarks and upright.has_upright_landmarks)):
            return upright
        start = upright or proposal
        step = math.copysign(_ROLL_STEP, start.landmark_roll)
        for roll_offset in (step,) if has_reliable_landmarks else (step, -step):
            rolled = self.score_window(start._replace(roll=proposal.roll + roll_offset))
            if rolled and rolled.score - ROTATION_PENALTY > score:
                correction = _LANDMARK_GAIN * rolled.landmark_roll
                roll = rolled.roll + min(max(correction, -_MAX_ROLL_CORRECTION), _MAX_ROLL_CORRECTION)
                return rolled._replace(score=rolled.score - ROTATION_PENALTY, roll=roll)
        return upright

    def refine_with_fallback_detector(self, proposal: Candidate, has_confident_face: bool) -> Candidate | None:
        """Scores a proposal that the upstream detector's window rejects, by averaging several passes.

        Args:
            proposal: An upright proposal.
            has_confident_face: Whether the image contains a high-confidence face.
        """
        passes = self._run_fallback_detector(proposal)
        if passes is None:
            return None
        recentered, face = passes
        score = (proposal.score + recentered.score + face.score) / 3 - _FALLBACK_PENALTY
        predictions = [proposal, face]
        if wide := self.score_window(face, _WIDE_WINDOW):
            predictions.append(wide)
            bonus = _CONTEXT_BONUS if has_confident_face else -_FALLBACK_PENALTY
            score = max(score, (proposal.score + face.score + wide.score) / 3 + bonus)
        weights = [prediction.score**4 for prediction in predictions]
        coordinates = zip(*(prediction.box for prediction in predictions), strict=True)
        box = Box(*(math.sumprod(values, weights) / sum(weights) for values in coordinates))
        return Candidate(min(score, _MAX_FALLBACK_SCORE), box)

    def detect_close_up(self, bounds: Box) -> Candidate | None:
        """Returns a face that fills `bounds`. The first stage proposes nothing for some tightly cropped masks."""
        if not bounds.width / _CLOSE_UP_ASPECT_RATIO <= bounds.height <= 2 * bounds.width:
            return None
        side = min(bounds.longer_side, _CLOSE_UP_ASPECT_RATIO * bounds.width)
        passes = self._run_fallback_detector(Candidate(0, Box.from_center(bounds.center, side, side)))
        if passes is None:
            return None
        recentered, face = passes
        score = (recentered.score + face.score) / 2 - 2 * _FALLBACK_PENALTY  # No proposal supports this face.
        return face._replace(score=min(score, _MAX_FALLBACK_SCORE))

    def _run_fallback_detector(self, proposal: Candidate) -> tuple[Candidate, Candidate] | None:
        """Runs two passes, because the first recenters a box that is inaccurate under occlusion."""
        recentered = self.score_window(proposal, network=self.fallback_network)
        if not recentered or recentered.score < _MIN_RECENTERING_SCORE:
            return None
        face = self.score_window(recentered, network=self.fallback_network)
        return (recentered, face) if face and face.score >= _MIN_FALLBACK_SCORE else None


def blend_scores(proposal: Candidate, face: Candidate) -> Candidate:
    """Mixes the proposal's score into `face`'s, unless `face` has another roll, at which it was not proposed."""
    weight = _PROPOSAL_WEIGHT if face.roll == proposal.roll else 0
    return face._replace(score=(1 - weight) * face.score + weight * proposal.score)
