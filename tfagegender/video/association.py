"""Assignment of each frame's faces to tracks."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfagegender.video.appearance import Observation
from tfagegender.video.shot_detection import FrameSignature, ShotBoundaryDetector
from tfagegender.video.track_state import Track

TRACK_TIMEOUT_SECONDS = 8.0
"""A track ends when its face has not been detected for this long."""
_MERGE_DISTANCE = 0.2
"""Stricter than a match, because it is tested in every frame."""
_MAX_FLASH_GAP_SECONDS = 1.05
_MAX_POSE_GAP_SECONDS, _MAX_POSE_DISTANCE = 5.0, 0.5
_MOTION_COST_WEIGHT = 0.5
_MISSED_TRACK_COST = 0.1
_COST_LIMIT = 1.5
"""Above the cost of every feasible pair."""


class Association(NamedTuple):
    """The outcome of one frame."""

    tracks: list[Track]
    """The track of each observation."""
    ended_tracks: list[Track]
    merged_ids: dict[int, int]
    """For each track that was merged, the ID of the earlier track that it joined."""


class TrackAssociator:
    """Maintains the active tracks.

    A face that differs too much from every nearby track starts a new one. If it later resembles such a track again,
    for example after the head turned back, the two tracks are merged.
    """

    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._track_ids = itertools.count(1)
        self._shot_detector = ShotBoundaryDetector()
        self._previous_time = -math.inf

    def update(self, observations: Sequence[Observation], signature: FrameSignature, time: float) -> Association:
        """Assigns the `observations` of the frame at `time` to tracks."""
        shot = self._shot_detector.update(signature, time)
        result = Association([], [track for track in self._tracks if self._has_ended(track, shot, time)], {})
        for track in result.ended_tracks:
            self._remove_track(track)
        assigned = self._assign_observations([track for track in self._tracks if track.shot == shot], observations)
        missed_tracks = [track for track in self._tracks if track not in assigned.values()]
        previous_ends = {track: track.end for track in assigned.values()}
        for index, observation in enumerate(observations):
            if index in assigned:
                track = self._extend_track(assigned[index], observation, result.ended_tracks)
            else:
                track = self._start_track(observation, shot, missed_tracks)
            result.tracks.append(track)
        for track in result.tracks:
            track.merge_candidates.difference_update(result.tracks)
        for index, track in enumerate(result.tracks):
            result.tracks[index] = self._merge_duplicates(track, previous_ends.get(track, time), result.merged_ids)
        self._previous_time = time
        return result

    def end_tracks(self) -> list[Track]:
        """Ends and returns every active track."""
        tracks, self._tracks = self._tracks, []
        return tracks

    def _has_ended(self, track: Track, shot: int, time: float) -> bool:
        if track.shot not in (shot, self._shot_detector.interrupted_shot):
            return time - track.end > _MAX_FLASH_GAP_SECONDS  # A face in a flash can still join the resumed track.
        # A track that was detected in the previous frame continues at any frame rate.
        return time - track.end > TRACK_TIMEOUT_SECONDS and track.end < self._previous_time

    def _assign_observations(self, tracks: Sequence[Track], observations: Sequence[Observation]) -> dict[int, Track]:
        """Returns the assignment with the minimum total cost, by observation index."""
        import lap  # It is in the light install's video extra.

        if not (tracks and observations):
            return {}
        costs = np.array([[self._compute_cost(track, observation) for track in tracks] for observation in observations])
        _, track_indices, _ = lap.lapjv(costs.clip(max=2 * _COST_LIMIT), extend_cost=True, cost_limit=_COST_LIMIT)
        return {index: tracks[track_index] for index, track_index in enumerate(track_indices) if track_index >= 0}

    def _compute_cost(self, track: Track, observation: Observation) -> float:
        motion_cost = track.compute_motion_cost(observation)
        if math.isinf(motion_cost):
            return math.inf
        distance = track.compute_appearance_distance(observation)
        tolerance = track.compute_tolerance(observation, self._previous_time)
        if distance > tolerance and not track.continues_dissolve(track.latest, observation):
            return math.inf
        return distance + _MOTION_COST_WEIGHT * motion_cost + _MISSED_TRACK_COST * (track.end < self._previous_time)

    def _start_track(self, observation: Observation, shot: int, missed_tracks: Sequence[Track] = ()) -> Track:
        track = Track(next(self._track_ids), shot, observation)
        for other in missed_tracks:
            if math.isfinite(other.compute_motion_cost(observation)):
                track.merge_candidates.add(other)
                other.merge_candidates.add(track)
                if other.end == self._previous_time and other.latest.face.crop_box.iou(observation.face.crop_box) > 0.3:
                    track.predecessor = other.latest.patch
        self._tracks.append(track)
        return track

    def _extend_track(self, track: Track, observation: Observation, ended_tracks: list[Track]) -> Track:
        """Returns `track` with `observation` added, or a new track if `track` dissolved into another person."""
        dissolve_start = track.find_dissolve_start(observation)
        if dissolve_start and not track.continues_dissolve(dissolve_start, observation):
            self._remove_track(track)
            ended_tracks.append(track)
            successor = self._start_track(observation, track.shot)
            successor.predecessor = dissolve_start.patch
            return successor
        track.update(observation)
        if dissolve_start:  # The dissolve that started this track is still in progress.
            track.clear_appearance()
        return track

    def _merge_duplicates(self, track: Track, previous_end: float, merged_ids: dict[int, int]) -> Track:
        """Merges `track`, which was just observed, with its other fragments. Returns the earliest of them."""
        for other in sorted(track.merge_candidates, key=lambda candidate: -candidate.id):
            if other in track.merge_candidates and _is_duplicate(track, other, previous_end):
                track, duplicate = sorted((track, other), key=lambda candidate: candidate.id)
                track.merge(duplicate)
                merged_ids[duplicate.id] = track.id
                for candidate in track.merge_candidates - duplicate.merge_candidates:
                    candidate.merge_candidates.discard(track)
                track.merge_candidates &= duplicate.merge_candidates
                self._remove_track(duplicate)
        return track

    def _remove_track(self, track: Track) -> None:
        self._tracks.remove(track)
        for other in track.merge_candidates:
            other.merge_candidates.discard(track)


def _is_duplicate(track: Track, other: Track, previous_end: float) -> bool:
    """Returns whether `other` is the same person as `track`, which was observed now and last at `previous_end`."""
    if other.shot == track.shot and other.compute_appearance_distance(track.latest) < _MERGE_DISTANCE:
        return True
    fills_gap = previous_end < other.start and other.latest.face.crop_box.distance(track.latest.face.crop_box) < (
        track.latest.face.crop_box.longer_side
    )
    if not fills_gap:
        return False
    # A flash, a hand or an extreme pose interrupted `track`, and then it resumed at the same position.
    gap = track.end - previous_end
    return gap <= _MAX_FLASH_GAP_SECONDS or (
        gap <= _MAX_POSE_GAP_SECONDS
        and other.shot == track.shot
        and track.compute_appearance_distance(other.latest) < _MAX_POSE_DISTANCE
    )
