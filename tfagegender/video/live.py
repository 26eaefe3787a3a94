"""Cameras, and a frame buffer that keeps a slow consumer close to real time."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from time import monotonic

import cv2

from tfagegender.video.frames import Frame, FrameSampler, UnreadableVideoError

_MAX_DELAY_SECONDS = 0.25
_MAX_BUFFERED_FRAMES = 16
_POLL_SECONDS = 0.1
_MAX_CAMERA_INDEX = 99
"""OpenCV reads the hundreds of a larger index as a backend ID."""


class CameraReader:
    """A `FrameSource` for the camera with OpenCV's `index`."""

    def __init__(self, index: int) -> None:
        self.name = f"camera {index}"
        self.is_live = True
        self.warning: str | None = None
        if not 0 <= index <= _MAX_CAMERA_INDEX:
            raise UnreadableVideoError(f"{index} is neither a file nor a camera index from 0 to {_MAX_CAMERA_INDEX}.")
        self._capture = cv2.VideoCapture(index)
        if not self._capture.isOpened():
            raise UnreadableVideoError(f"Cannot open {self.name}: check its index, connection and permissions.")
        frame_rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.frame_rate: float = frame_rate if frame_rate > 0 else 30

    def read_frames(self, fps: float | None = None) -> Iterator[Frame]:
        """Yields at most `fps` frames a second, timed by the clock, and then releases the camera."""
        sampler, start_time = FrameSampler(fps), None
        try:
            for number in itertools.count():
                is_read, bgr_pixels = self._capture.read()
                if not is_read:
                    break
                clock_time = monotonic()
                start_time = clock_time if start_time is None else start_time
                if sampler.select_frame(clock_time - start_time):
                    yield Frame(number, clock_time - start_time, cv2.cvtColor(bgr_pixels, cv2.COLOR_BGR2RGB))
        finally:
            self._capture.release()
        if start_time is None:
            raise UnreadableVideoError(f"Cannot read a frame from {self.name}: check that no other program uses it.")
        self.warning = f"Cannot read more frames from {self.name}: it may have been disconnected."


class FrameBuffer:
    """Reads `frames` on a thread, so that a stalled source cannot delay `stop`.

    Args:
        frames: The iterator to read.
        drops_frames: Whether frames more than 0.25 seconds older than the newest are dropped. Otherwise the thread
            waits for the consumer.
    """

    def __init__(self, frames: Iterator[Frame], drops_frames: bool) -> None:
        self.dropped_count = 0
        self._drops_frames = drops_frames
        self._frames: deque[Frame] = deque()
        self._condition = threading.Condition()
        self._is_stopped = self._is_exhausted = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._fill_buffer, args=[frames], daemon=True)
        self._thread.start()

    def __iter__(self) -> FrameBuffer:
        return self

    def __next__(self) -> Frame:
        with self._condition:
            while not (self._frames or self._is_exhausted or self._is_stopped):
                self._condition.wait(_POLL_SECONDS)
            if self._is_stopped:
                raise StopIteration
            if not self._frames:
                raise self._error or StopIteration
            self._condition.notify()
            return self._frames.popleft()

    def stop(self) -> None:
        """Ends the iteration. It takes no lock, so a signal handler may call it."""
        self._is_stopped = True

    def close(self) -> None:
        """Stops the thread. A thread that is blocked on the network ends at its read timeout."""
        self.stop()
        self._thread.join(timeout=1)

    def _fill_buffer(self, frames: Iterator[Frame]) -> None:
        try:
            for frame in frames:
                self._append_frame(frame)
                if self._is_stopped:
                    break
        except Exception as error:  # The consumer raises it.
            self._error = error
        with self._condition:
            self._is_exhausted = True
            self._condition.notify()

    def _append_frame(self, frame: Frame) -> None:
        with self._condition:
            while not (self._drops_frames or self._is_stopped) and len(self._frames) >= _MAX_BUFFERED_FRAMES:
                self._condition.wait(_POLL_SECONDS)
            self._frames.append(frame)
            while self._drops_frames and (
                len(self._frames) > _MAX_BUFFERED_FRAMES or frame.time - self._frames[0].time > _MAX_DELAY_SECONDS
            ):
                self._frames.popleft()
                self.dropped_count += 1
            self._condition.notify()
