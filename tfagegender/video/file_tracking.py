"""Tracking of a whole file. A second pass labels each frame with its tracks' final predictions."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, TextIO, cast

from tfagegender.core.console import create_progress_bar, log_info
from tfagegender.detection.face import HIGH_CONFIDENCE_SCORE
from tfagegender.inference.annotators import annotate_image
from tfagegender.inference.predictor import Predictor
from tfagegender.video.frames import Frame
from tfagegender.video.keyframes import detect_frames, interpolate_box
from tfagegender.video.reader import VideoReader
from tfagegender.video.results import FrameResult, TrackedFace, TrackResult
from tfagegender.video.tracker import Tracker
from tfagegender.video.writer import open_video_writer

_MIN_FRAME_COUNT = 3
_MIN_DURATION_SECONDS = 0.4


def is_confirmed(track: TrackResult) -> bool:
    """Returns false for a probable false detection: a low score in one frame, or in two close frames."""
    is_persistent = track["frames"] >= _MIN_FRAME_COUNT or track["end"] - track["start"] >= _MIN_DURATION_SECONDS
    return is_persistent or (track["score"] or 0) > HIGH_CONFIDENCE_SCORE


def log_unconfirmed_count(name: str, count: int) -> None:
    if count:
        noun = "face" if count == 1 else "faces"
        log_info(f"{name}: omitted {count} low-confidence {noun} that appeared in under {_MIN_FRAME_COUNT} frames.")


class TrackedFile:
    """Tracks the video file `path` on construction.

    Args:
        path: The video file.
        predictor: Detects and classifies the faces, on `predictor.workers` threads.
        fps: The most frames to analyze for each second of video, or None for all.
        spool: An empty temporary file for each frame's boxes, so that memory does not grow with the video's length.

    Attributes:
        tracks: The confirmed tracks, numbered from 1 in order of appearance.
    """

    def __init__(self, path: str, predictor: Predictor, fps: float | None, spool: TextIO) -> None:
        self._path = path
        self._spool = spool
        tracks, merged_ids = self._run_tracker(Tracker(predictor), fps)
        confirmed_tracks = sorted(filter(is_confirmed, tracks), key=lambda track: track["track"])
        log_unconfirmed_count(path, len(tracks) - len(confirmed_tracks))
        self._tracks_by_id: dict[int, TrackResult] = {
            track["track"]: {**track, "track": number, "path": path}
            for number, track in enumerate(confirmed_tracks, start=1)
        }
        self.tracks = list(self._tracks_by_id.values())
        for merged_id, target_id in sorted(merged_ids.items()):  # A target always has the smaller ID.
            if target_id in self._tracks_by_id:
                self._tracks_by_id[merged_id] = self._tracks_by_id[target_id]

    def read_frame_results(self) -> Iterator[FrameResult]:
        """Yields each analyzed frame's faces, with the final predictions."""
        self._spool.seek(0)
        for number, time, detections in map(json.loads, self._spool):
            faces = [
                _build_face(self._tracks_by_id[track_id], box=box, score=score, ear_box=ear_box)
                for track_id, box, score, ear_box in detections
                if track_id in self._tracks_by_id
            ]
            yield FrameResult(frame=number, time=time, faces=faces, path=self._path)

    def write_annotated_video(self, output_path: str) -> None:
        """Writes every frame. The boxes of a frame that `fps` skipped are interpolated."""
        reader = VideoReader(self._path)
        results = itertools.pairwise(itertools.chain(self.read_frame_results(), [None]))
        previous, following = next(results)
        with open_video_writer(output_path, reader.frame_rate) as write_frame:
            for frame in _read_with_progress(reader, None, "Drawing"):
                if following and frame.number >= following["frame"]:
                    previous, following = next(results)
                assert previous
                write_frame(frame.time, annotate_image(frame.pixels, _interpolate_faces(previous, following, frame)))

    def _run_tracker(self, tracker: Tracker, fps: float | None) -> tuple[list[TrackResult], dict[int, int]]:
        reader = VideoReader(self._path)
        tracks: list[TrackResult] = []
        merged_ids: dict[int, int] = {}
        for number, detections in detect_frames(tracker, _read_with_progress(reader, fps, "Tracking")):
            step = tracker.process_detections(detections)
            boxes = [[face["track"], face["box"], face["score"], face["ear_box"]] for face in step.faces]
            self._spool.write(json.dumps([number, round(detections.time, 3), boxes]) + "\n")
            tracks += step.ended_tracks
            merged_ids |= step.merged_ids
        if reader.warning:
            log_info(reader.warning)
        return tracks + tracker.end_tracks(), merged_ids


def _read_with_progress(reader: VideoReader, fps: float | None, stage: str) -> Iterator[Frame]:
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left" if reader.duration else None
    options = {"desc": f"{stage} {os.path.basename(reader.name)!r}", "unit": "s", "delay": 1}
    with create_progress_bar(total=reader.duration, bar_format=bar_format, **options) as progress_bar:
        for frame in reader.read_frames(fps):
            progress_bar.update(min(frame.time, reader.duration or math.inf) - progress_bar.n)
            yield frame


def _build_face(track: TrackResult, **detection: Any) -> TrackedFace:
    prediction = {key: value for key, value in track.items() if key not in ("start", "end", "frames", "path")}
    return cast(TrackedFace, prediction | detection)


def _interpolate_faces(previous: FrameResult, following: FrameResult | None, frame: Frame) -> Sequence[TrackedFace]:
    if following is None or frame.number == previous["frame"]:
        return previous["faces"]
    weight = (frame.number - previous["frame"]) / (following["frame"] - previous["frame"])
    end_boxes = {face["track"]: face["box"] for face in following["faces"]}
    faces = []
    for face in previous["faces"]:
        box = list(map(round, interpolate_box(face["box"], end_boxes.get(face["track"], face["box"]), weight)))
        ear_box = face["ear_box"]
        if ear_box:
            ear_box = [ear_box[0] + box[0] - face["box"][0], ear_box[1] + box[1] - face["box"][1], *ear_box[2:]]
        faces.append(cast(TrackedFace, {**face, "box": box, "ear_box": ear_box}))
    return faces
