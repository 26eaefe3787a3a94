"""YuNet's coarse-to-fine search of one image: which passes run, and which proposals are refined."""

import functools
from typing import NamedTuple

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels, rescale
from tfagegender.detection.face import HIGH_CONFIDENCE_SCORE, MapFunction
from tfagegender.detection.yunet_network import Candidate, YuNetNetwork
from tfagegender.detection.yunet_proposals import build_pyramid, propose_faces, remove_duplicates
from tfagegender.detection.yunet_refinement import ROTATION_PENALTY, CandidateRefiner, blend_scores

_COARSE_FACE_SIZE, _FINE_FACE_SIZE = 8, 16
"""The size to which a face of `min_face` pixels is scaled in each pass."""
_MIN_COARSE_SIDE = 96
"""The minimum longer side of the coarse pass's input."""
_FULL_DECODE_PIXELS = 3_000_000
"""Up to this size, one full decode costs less than a reduced one that may have to be repeated for the crops."""
_SMALL_FACE_FACTOR = 1.75
"""The fine pass runs if the smallest face is below this multiple of `min_face`, times the number of faces."""
_MIN_PROPOSAL_FACTOR = 0.75
"""A proposal below this multiple of `min_face` is not refined, since its face would not be reported."""
_MIN_PROPOSAL_SCORE, _PROBABLE_SCORE = 0.35, 0.55
_MIN_HINT_SCORE, _MAX_HINT_COUNT = 0.05, 16
"""A face near `min_face` often gets only a faint coarse response. The strongest of these hints are probed."""
_MIN_PROBE_SCORE = 0.7
"""A probe above this score triggers the fine pass."""
_HINT_FACE_FACTOR = 2
"""The face size that a probe assumes, as a multiple of `min_face`, because a hint's own box is often too large."""
_MAX_SIDEWAYS_SCORE = 0.8
"""A face that is rotated by 90 degrees seldom scores more than this in an upright window."""


class SearchConfig(NamedTuple):
    """The arguments of `YuNet`, with defaults applied."""

    min_face: int
    min_confidence: float
    fast: bool


class ImageSearch:
    """Searches one image. Candidates are in full-resolution pixels. `networks` is the upstream and fallback pair."""

    def __init__(
        self,
        networks: tuple[YuNetNetwork, YuNetNetwork],
        config: SearchConfig,
        image: LazyImage,
        map_function: MapFunction,
    ) -> None:
        self._networks = networks
        self._config = config
        self._image = image
        self._map = map_function
        scale = max(_COARSE_FACE_SIZE / config.min_face, _MIN_COARSE_SIDE / image.longer_side)
        self._fine_scale = scale * _FINE_FACE_SIZE / _COARSE_FACE_SIZE
        if not config.fast:
            scale = max(scale, min(max(image.shorter_side / 2, 100), 600) / image.shorter_side)
            scale = min(scale, self._fine_scale * 2)  # This bounds the upscaling of a long, thin image.
        self._coarse_scale = scale
        decode_scale = 1 if image.bounds.area <= _FULL_DECODE_PIXELS else scale if config.fast else 2 * scale
        self._coarse_levels = build_pyramid(*self._get_pixels(scale, decode_scale))

    def detect_faces(self, rotation: int) -> list[Candidate]:
        """Returns the faces whose roll is near `rotation` degrees, by descending score."""
        min_score = min(_MIN_PROPOSAL_SCORE, self._config.min_confidence)
        responses = self._propose(self._coarse_levels, rotation, min(_MIN_HINT_SCORE, min_score))
        proposals = [response for response in responses if response.score > min_score]
        if self._coarse_scale >= self._fine_scale:
            return self._verify(proposals, [])
        if self._suggests_small_faces([proposal for proposal in proposals if proposal.score > _PROBABLE_SCORE]):
            # The crops of small faces need the higher resolution, so decoding at it now avoids a third decode.
            return self._verify(remove_duplicates(proposals + self._propose_fine(rotation, 2 * self._fine_scale)), [])
        faces = self._verify(proposals, [])
        if not faces:
            return [] if rotation else self._verify(self._propose_fine(rotation, self._fine_scale), [])
        probes = self._probe_hints([response for response in responses if not _is_covered(response, faces)])
        if probes or self._suggests_small_faces(faces):
            return self._verify(remove_duplicates(probes + self._propose_fine(rotation, self._fine_scale)), faces)
        return faces

    def select_rotations(self, upright_faces: list[Candidate]) -> list[int]:
        """Returns the rotations to search. The best upright face rules out those at which it scores lower."""
        rotations = [90, 180, 270]
        if not upright_faces:
            return rotations
        face = upright_faces[0]
        if face.roll == 0 and face.score > _MAX_SIDEWAYS_SCORE:
            rotations = [180]
        rotated_faces = [face._replace(roll=rotation) for rotation in rotations]
        results = self._map(self._create_refiner().score_window, rotated_faces)
        return [int(result.roll) for result in results if result and result.score > face.score - ROTATION_PENALTY]

    def detect_close_up(self) -> list[Candidate]:
        """Returns the face that fills the image, if there is one."""
        face = self._create_refiner().detect_close_up(self._image.bounds)
        return [face] if face and face.score > self._config.min_confidence else []

    def _get_pixels(self, scale: float, decode_scale: float) -> tuple[Pixels, float]:
        """Returns the image at `decode_scale` or larger, and the factor that resizes those pixels to `scale`."""
        pixels = self._image.get_pixels(decode_scale)
        return pixels, scale * self._image.longer_side / max(pixels.shape[:2])

    def _create_refiner(self) -> CandidateRefiner:
        """The refiner reads the pixels that the passes so far have decoded."""
        return CandidateRefiner.from_image(self._networks, self._image, 0)

    def _suggests_small_faces(self, faces: list[Candidate]) -> bool:
        """The larger a group is, the more likely it is to include a face that the coarse pass missed."""
        max_size = _SMALL_FACE_FACTOR * self._config.min_face * len(faces)
        return any(face.box.longer_side < max_size for face in faces)

    def _propose(self, levels: list[Pixels], rotation: int, min_score: float) -> list[Candidate]:
        detect = functools.partial(
            self._networks[0].detect_candidates, min_score=min_score, allow_final=self._config.fast
        )
        return remove_duplicates(propose_faces(detect, levels, self._image.bounds, rotation, self._map))

    def _propose_fine(self, rotation: int, decode_scale: float) -> list[Candidate]:
        level = rescale(*self._get_pixels(self._fine_scale, decode_scale))
        return self._propose([level], rotation, min(_MIN_PROPOSAL_SCORE, self._config.min_confidence))

    def _probe_hints(self, responses: list[Candidate]) -> list[Candidate]:
        """Returns the probable faces in windows around the small `responses`."""
        size = _HINT_FACE_FACTOR * self._config.min_face
        hints = [
            response._replace(box=Box.from_center(response.box.center, size, size))
            for response in responses
            if response.box.longer_side < 2 * size
        ]
        probes = self._map(self._create_refiner().score_window, hints[:_MAX_HINT_COUNT])
        return [probe for probe in probes if probe and probe.score > _MIN_PROBE_SCORE]

    def _verify(self, proposals: list[Candidate], known_faces: list[Candidate]) -> list[Candidate]:
        """Returns `known_faces` and the proposals that pass refinement, without duplicates."""
        min_size = _MIN_PROPOSAL_FACTOR * self._config.min_face
        faces, unrefined = list(known_faces), []
        for proposal in proposals:
            if proposal.is_final and proposal.score > self._config.min_confidence:
                faces.append(proposal)
            elif proposal.box.longer_side >= min_size and not _is_covered(proposal, faces):
                unrefined.append(proposal)
        if unrefined:
            refiner = self._create_refiner()
            windows = list(self._map(refiner.score_window, unrefined))
            confident_faces = [face for face in (*faces, *windows) if face and face.score > HIGH_CONFIDENCE_SCORE]
            refine = functools.partial(self._refine, refiner, confident_faces)
            faces += filter(None, self._map(refine, list(zip(unrefined, windows, strict=True))))
        return remove_duplicates(faces)

    def _refine(
        self, refiner: CandidateRefiner, confident_faces: list[Candidate], scored: tuple[Candidate, Candidate | None]
    ) -> Candidate | None:
        """`scored` is a proposal and the result of its upright window."""
        proposal, face = scored
        if proposal.score > _PROBABLE_SCORE or not confident_faces:
            face = refiner.estimate_roll(proposal, face)
        elif face is None or face.score <= _PROBABLE_SCORE:
            return None  # Beside a high-confidence face, such a proposal is usually an ear or a hand.
        face = face and blend_scores(proposal, face)
        if not (face and face.score > self._config.min_confidence) and proposal.roll == 0:
            face = refiner.refine_with_fallback_detector(proposal, bool(confident_faces))
        return face if face and face.score > self._config.min_confidence else None


def _is_covered(proposal: Candidate, faces: list[Candidate]) -> bool:
    return any(proposal.box.intersection(face.box).area > 0.6 * proposal.box.area for face in faces)
