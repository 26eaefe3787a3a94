"""Conversion of decoded frames to the upright RGB pixels that a player displays."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from tfagegender.core.resampling import Pixels
from tfagegender.video.frames import UnreadableVideoError

_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_SDR_OPTIONS = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
_COLOR_SPACE_NAMES = {8: "YCgCo", 10: "BT.2020 constant luminance", 14: "ICtCp"}
"""By value of FFmpeg's AVColorSpace."""
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}
"""The argument of `cv2.flip`, by whether the x and y axes are reversed."""


class FrameConverter:
    """Applies a stream's sample aspect ratio, color metadata and display matrix.

    Args:
        name: The video's name in error messages.
        sample_aspect_ratio: The width of a pixel divided by its height.
    """

    def __init__(self, name: str, sample_aspect_ratio: float) -> None:
        self._name = name
        self._sample_aspect_ratio = sample_aspect_ratio
        self._reformatter: Any = VideoReformatter()
        self._matrix: list[int] | None = None

    def convert_frame(self, frame: Any) -> Pixels:
        """Returns the pixels of an `av.VideoFrame`. HLG and PQ frames are tone-mapped to BT.709."""
        options = _SDR_OPTIONS if frame.color_trc in _HDR_TRANSFERS else {}
        width = max(round(frame.width * self._sample_aspect_ratio), 1)
        try:
            pixels = self._reformatter.reformat(frame, width, frame.height, "rgb24", threads=1, **options).to_ndarray()
        except av.FFmpegError as error:
            color_space = _COLOR_SPACE_NAMES.get(frame.colorspace, frame.colorspace)
            raise UnreadableVideoError(
                f"Cannot convert {self._name} to RGB from color space {color_space} and pixel format "
                f"{frame.format.name} ({error.strerror}): convert it to BT.709."
            ) from None
        if self._matrix is None:
            side_data = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = [1, 0, 0, 0, 1] if side_data is None else np.frombuffer(side_data, np.int32).tolist()
        return _apply_display_matrix(pixels, self._matrix)


def _apply_display_matrix(pixels: Pixels, matrix: list[int]) -> Pixels:
    """The matrix maps (x, y) to (ax + cy, bx + dy). Its rotation is rounded to a multiple of 90 degrees."""
    a, b, _, c, d, *_ = matrix
    if abs(b) > abs(a):
        pixels, a, d = cv2.transpose(pixels), c, b
    flip_code = _FLIP_CODES.get((a < 0, d < 0))
    return pixels if flip_code is None else cv2.flip(pixels, flip_code)
