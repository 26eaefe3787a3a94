"""Frames and their timing, for every kind of video source."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from tfagegender.core.errors import UserError
from tfagegender.core.resampling import Pixels

_MAX_BACKWARD_JITTER_SECONDS = 0.1
_MAX_FORWARD_JUMP_SECONDS = 10
"""The default of FFmpeg's `-dts_delta_threshold`."""


class UnreadableVideoError(UserError):
    """One video cannot be read. A job with several videos continues without it."""


class Frame(NamedTuple):
    """An upright RGB frame, `time` seconds after the first. `number` counts from 0 and includes skipped frames."""

    number: int
    time: float
    pixels: Pixels


class FrameSource(Protocol):
    """A file, stream or camera, which can be read once."""

    name: str
    frame_rate: float
    is_live: bool
    warning: str | None
    """Set during `read_frames` if some frames could not be read."""

    def read_frames(self, fps: float | None = None) -> Iterator[Frame]:
        """Yields at most `fps` frames for each second of video, and then closes the source."""


class FrameSampler:
    """Selects the first frame in each interval of 1 / `fps` seconds, or every frame if `fps` is None."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._interval_index = -1

    def select_frame(self, time: float) -> bool:
        if self._fps is None:
            return True
        # The offset absorbs timestamps that were rounded down to a millisecond.
        previous_index, self._interval_index = self._interval_index, math.floor((time + 0.001) * self._fps + 0.02)
        return self._interval_index > previous_index


class Timeline:
    """Converts timestamps to nondecreasing seconds from the first frame, continuing across discontinuities.

    Args:
        frame_rate: Gives the step for a missing or discontinuous timestamp.
        allows_forward_jumps: Whether the format, like MPEG-TS, lets timestamps jump forward without a pause.
    """

    def __init__(self, frame_rate: float, allows_forward_jumps: bool) -> None:
        self._step = 1 / frame_rate
        self._max_jump = _MAX_FORWARD_JUMP_SECONDS if allows_forward_jumps else math.inf
        self._time = -self._step
        self._offset: float | None = None

    def convert_timestamp(self, timestamp: float | None) -> float:
        """Returns the time of the next frame, whose stored `timestamp` is in seconds."""
        if timestamp is not None and self._offset is not None:
            jump = timestamp + self._offset - self._time
            if -_MAX_BACKWARD_JITTER_SECONDS < jump <= self._max_jump:
                self._time = max(timestamp + self._offset, self._time)
                return self._time
        self._time += self._step
        if timestamp is not None:
            self._offset = self._time - timestamp
        return self._time
