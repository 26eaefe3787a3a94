"""Decoding of video files and network streams with PyAV."""

import os
from collections.abc import Iterator
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import av

from tfagegender.core.images import MAX_PIXELS
from tfagegender.video.conversion import FrameConverter
from tfagegender.video.frames import Frame, FrameSampler, Timeline, UnreadableVideoError
from tfagegender.video.inputs import STREAM_SCHEMES, redact_url

STREAM_TIMEOUT_SECONDS = 15
_STREAM_OPTIONS = {
    "protocol_whitelist": ",".join([*STREAM_SCHEMES, "tls", "crypto", "httpproxy"]),
    "analyzeduration": "500000",  # In microseconds. The frames that arrive during the analysis are already late.
}
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")
"""FFmpeg renders text files as video with these."""
_SEGMENTED_FORMATS = ("hls", "dash")
_MAX_MISSING_SECONDS = 0.5


def open_video_file(path: str) -> Any:
    """Returns an input container that can read only local files, even if `path` is a playlist of URLs."""
    return av.open(Path(path), container_options={"protocol_whitelist": "file", "fflags": "-genpts"})


class VideoReader:
    """A `FrameSource` for a video file or a network stream.

    Args:
        source: A local path, or a URL if `is_url` is true.
        is_url: Permits network protocols and forbids local files. Set it only for a URL that the user gave.

    Attributes:
        duration: The approximate length in seconds, if the container states it.

    Raises:
        UnreadableVideoError: `source` cannot be opened, or has no decodable video stream.
    """

    def __init__(self, source: str, is_url: bool = False) -> None:
        self.name = redact_url(source) if is_url else source
        self.warning: str | None = None
        self._container = self._open_stream(source) if is_url else self._open_file(source)
        try:
            self._stream = self._select_stream()
        except UnreadableVideoError:
            self.close()
            raise
        self.frame_rate = float(self._stream.guessed_rate or self._stream.average_rate or 30)
        self.duration = self._container.duration / av.time_base if self._container.duration else None
        self._is_segmented = self._container.format.name in _SEGMENTED_FORMATS
        self.is_live = is_url and not (self.duration if self._is_segmented else self._container.size)

    def close(self) -> None:
        self._container.close()

    def read_frames(self, fps: float | None = None) -> Iterator[Frame]:
        """Yields at most `fps` frames for each second of video, and then closes the container."""
        with self._container as container:
            timeline = Timeline(self.frame_rate, bool(container.format.flags & av.format.Flags.ts_discont.value))
            converter = FrameConverter(self.name, float(self._stream.sample_aspect_ratio or 1))
            sampler, time_base, start_time, number = FrameSampler(fps), self._stream.time_base, monotonic(), -1
            for number, frame in enumerate(self._decode_frames()):
                timestamp = frame.best_effort_timestamp
                time = timeline.convert_timestamp(None if timestamp is None else float(timestamp * time_base))
                if self.is_live and self._is_segmented:  # Otherwise each segment would arrive as one burst.
                    sleep(max(start_time + time - monotonic(), 0))
                if sampler.select_frame(time):
                    yield Frame(number, time, converter.convert_frame(frame))
        if number < 0:
            raise UnreadableVideoError(f"No frame of {self.name} can be decoded: it is damaged or truncated.")

    def _open_file(self, path: str) -> Any:
        if not os.path.isfile(path):
            problem = "is not a file" if os.path.exists(path) else "does not exist"
            raise UnreadableVideoError(f"{path} {problem}: check the path.")
        try:
            return open_video_file(path)
        except av.FFmpegError as error:
            remedy = "check the file" if isinstance(error, OSError) else "it is not a video, or is damaged or truncated"
            raise UnreadableVideoError(f"Cannot read {path} as a video ({error.strerror}): {remedy}.") from None

    def _open_stream(self, url: str) -> Any:
        try:
            return av.open(url, container_options=_STREAM_OPTIONS, timeout=STREAM_TIMEOUT_SECONDS)
        except av.FFmpegError as error:
            raise UnreadableVideoError(f"Cannot open {self.name} ({_describe_error(error)}): check the URL.") from None

    def _select_stream(self) -> Any:
        stream = self._container.streams.best("video")
        if stream is None or stream.cctx is None or stream.disposition & av.stream.Disposition.attached_pic:
            raise UnreadableVideoError(f"{self.name} has no video stream that can be decoded: give a video file.")
        if stream.cctx.name in _TEXT_CODECS:
            raise UnreadableVideoError(f"{self.name} is a text file: give a video file.")
        width, height = stream.cctx.width, stream.cctx.height
        if width * height > MAX_PIXELS:
            limit = MAX_PIXELS // 10**6
            raise UnreadableVideoError(f"{self.name} is {width}x{height}, above the limit of {limit} megapixels.")
        return stream

    def _decode_frames(self) -> Iterator[Any]:
        """Yields every decodable frame, and sets `warning` if data is damaged or missing."""
        damage_warning = f"{self.name} is truncated or damaged: the tracks cover only the frames that could be read."
        end_time, packet_count = 0.0, 0
        try:
            # The container's duration covers every stream, and the audio may outlast the video.
            for packet in self._container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None:
                    end_time = max(end_time, float((timestamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index != self._stream.index:
                    continue
                packet_count += bool(packet.size)
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    if not self.is_live:  # A live stream usually starts between two keyframes.
                        self.warning = damage_warning
        except av.FFmpegError as error:
            self.warning = (
                f"{self.name} was interrupted ({_describe_error(error)})." if self.is_live else damage_warning
            )
        if not self.is_live and self._is_truncated(end_time, packet_count):
            self.warning = damage_warning

    def _is_truncated(self, end_time: float, packet_count: int) -> bool:
        """Returns whether the packets end before the time that the header states."""
        container, stream = self._container, self._stream
        if container.duration_estimation_method != "stream" or 0 < stream.frames <= packet_count:
            return False
        # For AVI, FFmpeg scales `duration` to the file's size, but `frames` keeps the length in ticks.
        stated_end = float(stream.frames * stream.time_base) if container.format.name == "avi" else self.duration
        return end_time < (stated_end or 0) - _MAX_MISSING_SECONDS - 1 / self.frame_rate


def _describe_error(error: av.FFmpegError) -> str:
    is_timeout = isinstance(error, av.ExitError | TimeoutError)
    return f"no data for {STREAM_TIMEOUT_SECONDS} seconds" if is_timeout else str(error.strerror)
