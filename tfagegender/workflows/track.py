"""The `track` command: one prediction for each person in videos, a camera or a stream."""

import math
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.runtime_setup import require_module
from tfagegender.inference.predictor import Predictor
from tfagegender.video.frames import UnreadableVideoError
from tfagegender.video.inputs import VideoInput, find_videos, parse_live_input
from tfagegender.video.results import TrackResult

if TYPE_CHECKING:
    from tfagegender.video.outputs import TrackOutputs


def track(
    video: VideoInput | Iterable[VideoInput],
    *,
    output: StrPath | None = None,
    format: str | None = None,
    frames: StrPath | None = None,
    draw: StrPath | None = None,
    summary: StrPath | None = None,
    fps: float | None = None,
    overwrite: bool = False,
    **predictor_options: Any,
) -> list[TrackResult]:
    """Tracks the faces in videos, and aggregates each person's predictions.

    Args:
        video: A file or directory, a list of them, a camera index, or a stream URL as a string. A camera or stream is
            read until it ends or Ctrl-C is pressed.
        output: A .jsonl or .csv file for the tracks.
        format: `table`, `jsonl` or `csv`. Prints the tracks to standard output if `output` is None.
        frames: A .jsonl file for the faces in each analyzed frame.
        draw: An .mp4 file for an annotated copy, or a directory for a copy of each file.
        summary: A .json or .html file for the expected counts of tracks by age group and gender.
        fps: The most frames to analyze for each second of video. Defaults to every frame.
        overwrite: Whether to replace earlier outputs of this function.
        **predictor_options: The arguments of `Predictor`.

    Returns:
        The tracks, ordered by video and then by start. For a camera or stream, only the last 1,000.

    Raises:
        UserError: An argument is invalid, or none of the videos can be read.
    """
    require_module("av", "track", extra="video")
    # These modules import PyAV, which the light install has only in its video extra.
    from tfagegender.video.live import CameraReader
    from tfagegender.video.live_tracking import track_live_source
    from tfagegender.video.outputs import TrackOutputs
    from tfagegender.video.reader import VideoReader
    from tfagegender.video.tracker import Tracker
    from tfagegender.video.writer import is_annotated_video

    if fps is not None and not (math.isfinite(fps) and fps > 0):
        raise UserError(f"fps is {fps}: give a number above 0.")
    inputs = [video] if isinstance(video, str | int | os.PathLike) else list(video)
    live_input = parse_live_input(inputs)
    paths = find_videos(inputs, is_annotated_video) if live_input is None else []
    flags = {"output": output, "frames": frames, "draw": draw, "summary": summary}
    outputs = TrackOutputs(flags, format, overwrite, paths)
    tracker = Tracker(Predictor(**predictor_options))
    if live_input is None:
        tracks = _track_files(paths, tracker.predictor, fps, outputs)
    else:
        source = CameraReader(live_input) if isinstance(live_input, int) else VideoReader(live_input, is_url=True)
        tracks = track_live_source(source, tracker, fps, outputs)
    if outputs.paths:
        track_count = outputs.summary.to_dict()["track_count"]
        noun = "track" if track_count == 1 else "tracks"
        log_info(f"Found {track_count} {noun}. Wrote {', '.join(outputs.paths.values())}.")
    return tracks


def _track_files(
    paths: Sequence[str], predictor: Predictor, fps: float | None, outputs: TrackOutputs
) -> list[TrackResult]:
    tracks = []
    unreadable_count = 0
    with outputs.open_files(predictor, is_live=False):
        for path in paths:
            try:
                file_tracks = _track_file(path, predictor, fps, outputs)
            except UnreadableVideoError as error:
                if len(paths) == 1:
                    raise
                log_info(str(error))
                outputs.summary.add_input("unreadable")
                unreadable_count += 1
            else:
                outputs.summary.add_input("ok" if file_tracks else "no_face")
                tracks += file_tracks
        if unreadable_count == len(paths):
            raise UserError(f"None of the {len(paths)} videos could be read: the messages above give each cause.")
    if unreadable_count:
        log_info(f"{unreadable_count} of the {len(paths)} videos could not be read.")
    return tracks


def _track_file(path: str, predictor: Predictor, fps: float | None, outputs: TrackOutputs) -> list[TrackResult]:
    from tfagegender.video.file_tracking import TrackedFile

    with tempfile.TemporaryFile("w+") as spool:
        tracked_file = TrackedFile(path, predictor, fps, spool)
        if "draw" in outputs.paths:
            with outputs.stage_annotated_video(path) as staging_path:
                tracked_file.write_annotated_video(staging_path)
        outputs.write_tracks(tracked_file.tracks)
        outputs.write_frames(tracked_file.read_frame_results())
    return tracked_file.tracks
