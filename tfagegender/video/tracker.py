"""Face tracking with one aggregated prediction for each person."""

from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box
from tfagegender.core.images import ImageSource, LazyImage
from tfagegender.core.runtime_setup import require_module
from tfagegender.detection.face import FaceDetection
from tfagegender.inference.predictor import Predictor
from tfagegender.video.aggregation import apply_hysteresis, compute_face_quality
from tfagegender.video.appearance import AppearanceEncoder, Observation
from tfagegender.video.association import TrackAssociator
from tfagegender.video.results import FrameResult, TrackedFace, TrackResult
from tfagegender.video.shot_detection import FrameSignature, compute_frame_signature
from tfagegender.video.track_state import Track

MAX_RETAINED_TRACKS = 1000
_MIN_FRAME_SECONDS = 1 / 30
_TRANSITION_SECONDS, _TRANSITION_WEIGHT = 0.4, 0.1
"""Just after one person replaces another, a frame may be a blend of both, so it gets a low weight."""


class FrameDetections(NamedTuple):
    """Everything that is computed from one frame alone."""

    image: LazyImage
    time: float
    observations: list[Observation]
    signature: FrameSignature


class TrackerStep(NamedTuple):
    """The outcome of one frame. `merged_ids` maps each merged track's ID to that of the earlier track it joined."""

    faces: list[TrackedFace]
    ended_tracks: list[TrackResult]
    merged_ids: dict[int, int]


class Tracker:
    """Tracks the faces in consecutive frames, and aggregates each track's predictions.

    Args:
        predictor: Detects and classifies the faces. Defaults to `Predictor()`.

    Attributes:
        ended: The last 1,000 tracks that have ended.
    """

    def __init__(self, predictor: Predictor | None = None) -> None:
        require_module("lap", "Tracker", extra="video")
        self.predictor = predictor or Predictor()
        if self.predictor.cropper.detector is None:
            raise UserError("Tracking needs a detector: remove --detector=none.")
        self.ended: deque[TrackResult] = deque(maxlen=MAX_RETAINED_TRACKS)
        self._encoder = AppearanceEncoder()
        self._associator = TrackAssociator()
        self._frame_count = 0
        self._last_frame_time = self._last_clock_time = 0.0

    def update(self, frame: ImageSource, time: float | None = None) -> FrameResult:
        """Processes the next frame.

        Args:
            frame: Any image that `Predictor` accepts, such as a uint8 array of shape (height, width, 3).
            time: The frame's time in seconds. By default it follows the clock, by at least 1/30 second for each frame.

        Returns:
            The frame's faces, each with its `track` ID and the prediction aggregated so far.
        """
        clock_time = monotonic()
        if time is None:
            time = (
                self._last_frame_time + max(clock_time - self._last_clock_time, _MIN_FRAME_SECONDS)
                if self._frame_count
                else 0.0
            )
        self._last_frame_time, self._last_clock_time = time, clock_time
        step = self.process_detections(self.detect_frame(self.predictor.open_image(frame), time))
        self.ended.extend(step.ended_tracks)
        self._frame_count += 1
        return FrameResult(frame=self._frame_count - 1, time=round(time, 3), faces=step.faces)

    def finish(self) -> list[TrackResult]:
        """Ends every active track, and returns the contents of `ended` in order of ID."""
        self.ended.extend(self.end_tracks())
        return sorted(self.ended, key=lambda track: track["track"])

    def detect_frame(self, image: LazyImage, time: float) -> FrameDetections:
        """Runs the stateless first half of `update`. Several threads may call it at once."""
        return self.observe_frame(image, time, [face for face in self.predictor.cropper.detect_faces(image) if face])

    def observe_frame(self, image: LazyImage, time: float, faces: Sequence[FaceDetection]) -> FrameDetections:
        """Like `detect_frame`, for `faces` that are already known."""
        observations = self._encoder.observe_faces(image, faces, time)
        return FrameDetections(image, time, observations, compute_frame_signature(image.get_pixels(0)))

    def process_detections(self, detections: FrameDetections) -> TrackerStep:
        """Runs the second half of `update`, without adding to `ended`. The frames must arrive in order."""
        association = self._associator.update(detections.observations, detections.signature, detections.time)
        self._classify_faces(detections.image, association.tracks)
        return TrackerStep(
            [self._build_face_result(track, detections.image.bounds) for track in association.tracks],
            [self._build_track_result(track) for track in association.ended_tracks],
            association.merged_ids,
        )

    def end_tracks(self) -> list[TrackResult]:
        """Ends and returns every active track, without adding to `ended`."""
        return [self._build_track_result(track) for track in self._associator.end_tracks()]

    def _classify_faces(self, image: LazyImage, tracks: Sequence[Track]) -> None:
        due_tracks = [track for track in tracks if track.predictions.is_due(track.end)]
        if not due_tracks:
            return
        predictor, faces = self.predictor, [track.latest.face for track in tracks]
        crops = [predictor.crop_head(image, track.latest.face, faces) for track in due_tracks]
        for track, crop, probabilities in zip(due_tracks, crops, predictor.classify_crops(crops), strict=True):
            aggregator, face, ear = track.predictions, track.latest.face, crop.head.ear
            weight = compute_face_quality(face, faces, image.bounds)
            if track.predecessor and track.end - track.start < _TRANSITION_SECONDS:
                weight *= _TRANSITION_WEIGHT
            aggregator.add(probabilities, predictor.build_face_result(crop, probabilities), weight, track.end)
            aggregator.relative_ear_box = (
                ear.bounding_box.translate(-face.box.x, -face.box.y).scale(1 / face.box.longer_side) if ear else None
            )
            aggregated = predictor.decoder.decode(aggregator.probabilities)
            aggregator.smoothed_prediction = apply_hysteresis(
                aggregated, aggregator.smoothed_prediction, predictor.metadata.age_head == "years"
            )

    def _build_face_result(self, track: Track, bounds: Box) -> TrackedFace:
        aggregator, face = track.predictions, track.latest.face
        assert aggregator.smoothed_prediction, "A track is classified in its first frame."
        ear_box = aggregator.relative_ear_box and aggregator.relative_ear_box.scale(face.box.longer_side)
        result: TrackedFace = {
            "track": track.id,
            "box": face.box.to_pixels(bounds),
            "score": round(face.score or 0, 5),
            "ear_box": ear_box.translate(face.box.x, face.box.y).to_pixels(bounds) if ear_box else None,
            "ear_used": aggregator.ear_used,
            **aggregator.smoothed_prediction,
        }
        if not aggregator.weighted_sums:
            result["error"] = "no_ear"
        return result

    def _build_track_result(self, track: Track) -> TrackResult:
        aggregator = track.predictions
        assert aggregator.best_result, "A track is classified in its first frame."
        result: TrackResult = {
            "track": track.id,
            "start": round(track.start, 3),
            "end": round(track.end, 3),
            "frames": track.frame_count,
            "box": aggregator.best_result["box"],
            "score": aggregator.best_result["score"],
            "ear_box": aggregator.best_result["ear_box"],
            "ear_used": aggregator.ear_used,
            **self.predictor.decoder.decode(aggregator.probabilities),
        }
        if not aggregator.weighted_sums:
            result["error"] = "no_ear"
        return result
