"""The image corruptions that evaluate_pretrained.py measures robustness with. They are independent of training's."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from tfagegender.core.geometry import Box
from tfagegender.core.resampling import Pixels

_SEPIA_MATRIX = np.array([[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]])
_MASK_OUTLINE = np.array([(0, 0.55), (0.5, 0.45), (1, 0.55), (0.92, 0.85), (0.5, 1.02), (0.08, 0.85)])
"""In fractions of the face box: from the bridge of the nose to the chin."""
_MASK_COLOR = (165, 200, 230)
_TYPICAL_FACE_BOX = (114, 94, 140, 180)
"""In a 368x368 head image."""


def darken(pixels: Pixels) -> Pixels:
    return pixels // 8


def apply_sepia(pixels: Pixels) -> Pixels:
    return cv2.transform(pixels, _SEPIA_MATRIX)


def draw_mask(pixels: Pixels, face_box: Sequence[int] | None) -> Pixels:
    """Returns a copy with a pale blue polygon over the nose and mouth of `face_box`, or of a typical face box."""
    x, y, width, height = face_box or _TYPICAL_FACE_BOX
    return cv2.fillPoly(pixels.copy(), [(_MASK_OUTLINE * (width, height) + (x, y)).astype(np.int32)], _MASK_COLOR)


def rotate(pixels: Pixels, degrees: float) -> Pixels:
    """Rotates counterclockwise about the center, and keeps the size."""
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    return cv2.warpAffine(pixels, matrix, (width, height))


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def crop_with_margin(pixels: Pixels, box: Box, margin: float) -> Pixels:
    """Crops `box`, enlarged on each side by `margin` times its size and clipped to the image."""
    x, y, width, height = box.expand(margin).to_pixels(Box(0, 0, *pixels.shape[1::-1]))
    return pixels[y : y + height, x : x + width]
