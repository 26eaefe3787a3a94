"""Encoding of annotated videos with PyAV."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from tfagegender.core.resampling import Pixels
from tfagegender.storage.output_files import SIGNATURE
from tfagegender.video.reader import open_video_file

_TIME_BASE = Fraction(1, 1000)


def is_annotated_video(path: str) -> bool:
    """Returns whether `open_video_writer` wrote `path`."""
    try:
        with open_video_file(path) as container:
            return bool(container.metadata.get("comment") == SIGNATURE)
    except av.FFmpegError:
        return False


@contextlib.contextmanager
def open_video_writer(path: str, frame_rate: float) -> Iterator[Callable[[float, Pixels], None]]:
    """Yields a function that appends RGB pixels at a time in seconds.

    The file is an MP4 with H.264 in 4:2:0, tagged as BT.709, which browsers play. It has the first frame's size.
    """
    with av.open(Path(path), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        container.metadata["comment"] = SIGNATURE
        options = {"preset": "veryfast", "crf": "21"}
        stream = container.add_stream("libx264", Fraction(frame_rate).limit_denominator(1001), options)
        codec = stream.cctx
        codec.pix_fmt, codec.time_base = "yuv420p", _TIME_BASE
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_trc, codec.color_primaries = ColorTrc.BT709, ColorPrimaries.BT709
        reformatter: Any = VideoReformatter()
        previous_pts = -1

        def write_frame(time: float, pixels: Pixels) -> None:
            nonlocal previous_pts
            if previous_pts < 0:  # 4:2:0 requires even dimensions.
                codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24"),
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            previous_pts = max(round(time / _TIME_BASE), previous_pts + 1)
            frame.pts, frame.time_base = previous_pts, _TIME_BASE
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode(None))
