"""Tracking of a camera or stream, with each result written as soon as it is known."""

import contextlib
import itertools
from collections import deque
from collections.abc import Sequence

from tfagegender.core.console import log_info
from tfagegender.core.images import LazyImage
from tfagegender.core.signals import STOP_SIGNALS, handle_signals
from tfagegender.inference.annotators import annotate_image
from tfagegender.video.file_tracking import is_confirmed, log_unconfirmed_count
from tfagegender.video.frames import FrameSource
from tfagegender.video.live import FrameBuffer
from tfagegender.video.outputs import TrackOutputs
from tfagegender.video.results import FrameResult, TrackResult
from tfagegender.video.tracker import MAX_RETAINED_TRACKS, Tracker
from tfagegender.video.writer import open_video_writer


def track_live_source(
    source: FrameSource, tracker: Tracker, fps: float | None, outputs: TrackOutputs
) -> list[TrackResult]:
    """Tracks `source` until it ends or SIGINT or SIGTERM arrives. Returns the last 1,000 tracks."""
    tracks: deque[TrackResult] = deque(maxlen=MAX_RETAINED_TRACKS)
    frame_count = unconfirmed_count = 0

    def write_tracks(ended_tracks: Sequence[TrackResult]) -> None:
        nonlocal unconfirmed_count
        confirmed: list[TrackResult] = [{**track, "path": source.name} for track in ended_tracks if is_confirmed(track)]
        unconfirmed_count += len(ended_tracks) - len(confirmed)
        tracks.extend(confirmed)
        outputs.write_tracks(confirmed)

    with contextlib.ExitStack() as stack:
        buffer = stack.enter_context(contextlib.closing(FrameBuffer(source.read_frames(fps), source.is_live)))
        first_frame = next(buffer)  # A source without frames fails before an earlier output is replaced.
        log_info(f"Tracking {source.name}. Press Ctrl-C to stop.")
        stack.enter_context(outputs.open_files(tracker.predictor, is_live=True))
        write_frame = None
        if "draw" in outputs.paths:
            staging_path = stack.enter_context(outputs.stage_annotated_video(None))
            write_frame = stack.enter_context(open_video_writer(staging_path, source.frame_rate))
        stack.enter_context(handle_signals(STOP_SIGNALS, lambda *_: buffer.stop()))
        try:
            # One frame at a time, because a queue of frames in a thread pool would add latency.
            for frame in itertools.chain([first_frame], buffer):
                step = tracker.process_detections(tracker.detect_frame(LazyImage(frame.pixels), frame.time))
                frame_count += 1
                write_tracks(step.ended_tracks)
                result = FrameResult(frame=frame.number, time=round(frame.time, 3), faces=step.faces, path=source.name)
                outputs.write_frames([result])
                if write_frame:
                    write_frame(frame.time, annotate_image(frame.pixels, step.faces))
        finally:
            write_tracks(tracker.end_tracks())
        outputs.summary.add_input("ok" if tracks else "no_face")
    if source.warning:
        log_info(source.warning)
    log_unconfirmed_count(source.name, unconfirmed_count)
    log_info(f"Analyzed {frame_count} frames, and dropped {buffer.dropped_count} to stay in real time.")
    return sorted(tracks, key=lambda track: track["track"])
