"""Parallel face detection that searches only keyframes while the faces hardly move.

At 30 frames a second, every third frame is a keyframe. A frame between two keyframes gets interpolated boxes if both
have the same faces, and its pixels in those boxes still look like them. Otherwise it is searched too.
"""

import dataclasses
import itertools
import math
import threading
from collections.abc import Iterable, Iterator

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.parallel import map_in_order
from tfagegender.detection.face import FaceDetection
from tfagegender.video.appearance import Observation
from tfagegender.video.frames import Frame
from tfagegender.video.tracker import FrameDetections, Tracker

_MAX_KEYFRAME_SECONDS = 0.105
_MAX_KEYFRAME_STEP = 6
_MIN_IOU = 0.6
_MAX_APPEARANCE_DISTANCE = 0.15

type _Interval = tuple[FrameDetections, FrameDetections]
"""The detections of the keyframes before and after a frame. For a keyframe, both are its own."""


def detect_frames(tracker: Tracker, frames: Iterable[Frame]) -> Iterator[tuple[int, FrameDetections]]:
    """Yields each frame's number and detections in order, computed on `tracker.predictor.workers` threads."""
    workers = tracker.predictor.workers
    semaphore = threading.Semaphore(workers)  # The two stages share the limit.

    def detect_keyframe(item: tuple[Frame, bool]) -> tuple[Frame, FrameDetections | None]:
        frame, is_keyframe = item
        if not is_keyframe:
            return frame, None
        with semaphore:
            return frame, tracker.detect_frame(LazyImage(frame.pixels), frame.time)

    def complete_frame(item: tuple[Frame, _Interval]) -> tuple[int, FrameDetections]:
        frame, (previous, following) = item
        if previous is following:
            return frame.number, previous
        with semaphore:
            return frame.number, _detect_between(tracker, frame, previous, following)

    partial_results = map_in_order(detect_keyframe, _mark_keyframes(frames), workers)
    return map_in_order(complete_frame, _attach_intervals(partial_results), workers)


def _mark_keyframes(frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
    """The first and the last frame are keyframes."""
    keyframe_time, step = -math.inf, 0
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame
        step += 1
        is_keyframe = (
            following is None or following.time - keyframe_time > _MAX_KEYFRAME_SECONDS or step >= _MAX_KEYFRAME_STEP
        )
        if is_keyframe:
            keyframe_time, step = frame.time, 0
        yield frame, is_keyframe


def _attach_intervals(items: Iterable[tuple[Frame, FrameDetections | None]]) -> Iterator[tuple[Frame, _Interval]]:
    previous, pending_frames = None, []
    for frame, detections in items:
        if detections is None:
            pending_frames.append(frame)
            continue
        yield from ((pending, (previous or detections, detections)) for pending in pending_frames)
        yield frame, (detections, detections)
        previous, pending_frames = detections, []


def _detect_between(
    tracker: Tracker, frame: Frame, previous: FrameDetections, following: FrameDetections
) -> FrameDetections:
    image = LazyImage(frame.pixels)
    pairs = _pair_observations(previous.observations, following.observations)
    if pairs is not None:
        weight = (frame.time - previous.time) / max(following.time - previous.time, 1e-6)
        faces = [_interpolate_face(first.face, last.face, weight) for first, last in pairs]
        detections = tracker.observe_frame(image, frame.time, faces)
        if all(
            min(map(observation.compute_distance, pair)) < _MAX_APPEARANCE_DISTANCE
            for observation, pair in zip(detections.observations, pairs, strict=True)
        ):
            return detections
    return tracker.detect_frame(image, frame.time)


def _pair_observations(
    previous: list[Observation], following: list[Observation]
) -> list[tuple[Observation, Observation]] | None:
    """Returns None unless each face overlaps its own successor. After NMS, no two faces can share one."""
    if len(previous) != len(following):
        return None
    pairs = []
    for first in previous:
        last = next((other for other in following if first.face.box.iou(other.face.box) > _MIN_IOU), None)
        if last is None:
            return None
        pairs.append((first, last))
    return pairs


def _interpolate_face(first: FaceDetection, last: FaceDetection, weight: float) -> FaceDetection:
    """The score and roll are those of the nearer keyframe."""
    return dataclasses.replace(
        first if weight <= 0.5 else last,
        box=interpolate_box(first.box, last.box, weight),
        crop_box=interpolate_box(first.crop_box, last.crop_box, weight),
    )


def interpolate_box(first: Iterable[float], last: Iterable[float], weight: float) -> Box:
    """Returns `first` for a `weight` of 0, and `last` for 1."""
    return Box(*(start + weight * (end - start) for start, end in zip(first, last, strict=True)))
