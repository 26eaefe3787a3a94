"""The motion and appearance model of one track. Distances in the frame are measured in face sizes."""

import math
from collections import deque

import numpy as np

from tfagegender.video.aggregation import PredictionAggregator
from tfagegender.video.appearance import Embeddings, Observation
from tfagegender.video.blending import Patch, is_blend

_GALLERY_SIZE = 32
_MIN_GALLERY_DISTANCE = 0.06
_VELOCITY_SECONDS = 0.25
_VARIATION_SECONDS = 1.0
"""The time constants of the two moving averages."""

_BASE_TOLERANCE = 0.28
"""Under 0.1% of the pairs of held-out people in the same pose and studio are closer than this."""
_MAX_TOLERANCE = 0.75
_VARIATION_WEIGHT, _INITIAL_VARIATION, _MAX_VARIATION = 1.3, 0.1, 0.2
"""Variation is the mean appearance distance between consecutive observations."""
_MOTION_WEIGHT, _MAX_SUDDEN_SPEED = 0.25, 0.5
_MAX_MISSED_SECONDS, _MAX_CONTINUOUS_SECONDS = 0.5, 2.1
"""After a longer run of missed detections, or a longer gap of any kind, only `_BASE_TOLERANCE` applies."""

_DISSOLVE_DISTANCE = 0.28
_DISSOLVE_SECONDS = 2.0
_DISSOLVE_START_COUNT = 2
_HISTORY_STEP_SECONDS = 0.06


class Track:
    """One person's observations within one shot.

    Attributes:
        merge_candidates: The tracks that may be the same person: they were never visible together with this track,
            and one of the two started near the other.
        predecessor: The patch of the person whom this track replaced from one frame to the next, if any.
    """

    def __init__(self, track_id: int, shot: int, observation: Observation) -> None:
        self.id = track_id
        self.shot = shot
        self.start = observation.time
        self.latest = observation
        self.frame_count = 1
        self.predictions = PredictionAggregator()
        self.merge_candidates: set[Track] = set()
        self.predecessor: Patch | None = None
        self._velocity = 0j
        self._speed = 0.0
        self._variation: float | None = None
        self._gallery = observation.embedding[None]
        self._history = deque([observation])

    @property
    def end(self) -> float:
        return self.latest.time

    def compute_motion_cost(self, observation: Observation) -> float:
        """Returns a cost from 0 to about 1, or infinity if the face cannot have moved to `observation` in time."""
        box, previous_box = observation.face.crop_box, self.latest.face.crop_box
        elapsed = max(observation.time - self.end, 0)
        size = (box.longer_side + previous_box.longer_side) / 2
        displacement = complex(*box.center) - complex(*previous_box.center)
        # A hidden person may have kept moving, or stopped.
        error = min(abs(displacement - self._velocity * elapsed) / size, abs(displacement) / size + 0.3)
        scale_error = abs(math.log(box.longer_side / previous_box.longer_side))
        max_error, max_scale_error = min(0.7 + 10 * elapsed, 4), min(0.5 + 0.6 * elapsed, 1.1)
        if error > max_error or scale_error > max_scale_error:
            return math.inf
        return error / max_error + 0.3 * scale_error / max_scale_error

    def compute_appearance_distance(self, observation: Observation) -> float:
        """Returns the distance from `observation` to the most similar stored view of this person."""
        gallery_distance = 1 - float((self._gallery @ observation.embedding).max())
        return min(gallery_distance, self.latest.compute_distance(observation))

    def compute_tolerance(self, observation: Observation, previous_frame_time: float) -> float:
        """Returns the largest appearance distance that matches. It grows with the track's recent change and motion."""
        elapsed = max(observation.time - self.end, 0)
        if previous_frame_time - self.end > _MAX_MISSED_SECONDS or elapsed > _MAX_CONTINUOUS_SECONDS:
            return _BASE_TOLERANCE
        variation = _INITIAL_VARIATION * min(math.sqrt(elapsed), 1) if self._variation is None else self._variation
        # A cut also displaces the face, so the displacement counts only up to a plausible speed.
        motion = max(
            self._speed * max(elapsed, _VELOCITY_SECONDS),
            min(self._measure_motion(observation) - 0.3, _MAX_SUDDEN_SPEED * elapsed),
        )
        return min(_BASE_TOLERANCE + _VARIATION_WEIGHT * variation + _MOTION_WEIGHT * motion, _MAX_TOLERANCE)

    def find_dissolve_start(self, observation: Observation) -> Observation | None:
        """Returns the earlier observation from which a dissolve into a different appearance leads to `observation`."""
        if observation.time - self._history[-1].time < _HISTORY_STEP_SECONDS:
            return None
        history = list(self._history)
        similarities = np.array([earlier.embedding for earlier in history]) @ observation.embedding
        (indices,) = np.nonzero(similarities[:-1] < 1 - _DISSOLVE_DISTANCE)
        for index in indices[::-2][:_DISSOLVE_START_COUNT]:
            first, middle = history[index], history[(indices[-1] + len(history)) // 2]
            if is_blend(first.patch, middle.patch, observation.patch):
                return first
        return None

    def continues_dissolve(self, earlier: Observation, observation: Observation) -> bool:
        """Returns whether the change from `earlier` to `observation` is the rest of a dissolve from `predecessor`."""
        if self.predecessor is None or observation.time - self.start > _DISSOLVE_SECONDS:
            return False
        return is_blend(self.predecessor, earlier.patch, observation.patch)

    def clear_appearance(self) -> None:
        """Discards every stored view except the latest."""
        self._gallery = self.latest.embedding[None]
        self._history = deque([self.latest])

    def update(self, observation: Observation) -> None:
        """Adds the observation that was assigned to this track."""
        elapsed = max(observation.time - self.end, 1e-3)
        velocity = (complex(*observation.face.crop_box.center) - complex(*self.latest.face.crop_box.center)) / elapsed
        rate = max(1 - math.exp(-elapsed / _VELOCITY_SECONDS), 1 / self.frame_count)
        self._velocity += rate * (velocity - self._velocity)
        self._speed += rate * (self._measure_motion(observation) / elapsed - self._speed)
        variation = self._variation or 0
        rate = max(1 - math.exp(-elapsed / _VARIATION_SECONDS), 1 / self.frame_count)
        self._variation = variation + rate * (
            min(self.latest.compute_distance(observation), _MAX_VARIATION) - variation
        )
        if (self._gallery @ observation.embedding).max() < 1 - _MIN_GALLERY_DISTANCE:
            self._extend_gallery(observation.embedding)
        if observation.time - self._history[-1].time >= _HISTORY_STEP_SECONDS:
            self._history.append(observation)
        while observation.time - self._history[0].time > _DISSOLVE_SECONDS:
            self._history.popleft()
        self.latest = observation
        self.frame_count += 1

    def merge(self, other: Track) -> None:
        """Adds the observations and predictions of `other`, a later track of the same person."""
        self._extend_gallery(other._gallery)
        self.frame_count += other.frame_count
        self.predictions.merge(other.predictions)
        if other.end > self.end:
            self.latest, self._history, self._variation = other.latest, other._history, other._variation
            self._velocity, self._speed = other._velocity, other._speed

    def _extend_gallery(self, embeddings: Embeddings) -> None:
        """Adds `embeddings`. A full gallery drops the older one of its two most similar views."""
        self._gallery = np.vstack([self._gallery, embeddings])
        while len(self._gallery) > _GALLERY_SIZE:
            redundant_index = np.triu(self._gallery @ self._gallery.T, 1).max(axis=1).argmax()
            self._gallery = np.delete(self._gallery, redundant_index, axis=0)

    def _measure_motion(self, observation: Observation) -> float:
        """Returns the displacement since the latest observation, plus a term for the change in size."""
        box, previous_box = observation.face.crop_box, self.latest.face.crop_box
        scale_change = abs(math.log(box.longer_side / previous_box.longer_side))
        return box.distance(previous_box) / previous_box.longer_side + 2 * scale_change
