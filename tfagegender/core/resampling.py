"""Resizing, cropping and exposure correction of pixel arrays."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from tfagegender.core.geometry import Box

type Pixels = NDArray[np.uint8]
"""RGB, of shape (height, width, 3)."""

_UNDEREXPOSURE_THRESHOLD = 110
"""An image whose 98th percentile of intensity is below this is too dark for the networks."""
_MAX_EXPOSURE_GAIN = 12


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resizes with area averaging when downscaling, and bilinear interpolation otherwise."""
    is_downscaling = width * height < pixels.shape[0] * pixels.shape[1]
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)


def downsample_by_two(pixels: Pixels) -> Pixels:
    """Halves both sides. An odd row or column is dropped, because an exact factor of 2 is several times faster."""
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    return resize(pixels[: 2 * height, : 2 * width], width, height)


def rescale(pixels: Pixels, scale: float) -> Pixels:
    """Multiplies both sides by `scale`, faster than `resize` and with slight aliasing."""
    while scale <= 0.5 and min(pixels.shape[:2]) > 1:
        pixels, scale = downsample_by_two(pixels), 2 * scale
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    if (height, width) == pixels.shape[:2]:
        return pixels
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)


def correct_exposure(pixels: Pixels) -> Pixels:
    """Applies a gain to an underexposed image, and returns any other image unchanged."""
    step = max(max(pixels.shape[:2]) // 24, 1)
    intensities = np.sort(pixels[::step, ::step], axis=None, kind="stable")
    highlight = int(intensities[len(intensities) * 49 // 50])
    if highlight >= _UNDEREXPOSURE_THRESHOLD:
        return pixels
    # The gain is 1 at the threshold, so that predictions are continuous there.
    target = _UNDEREXPOSURE_THRESHOLD + 0.8 * (_UNDEREXPOSURE_THRESHOLD - highlight)
    return cv2.convertScaleAbs(pixels, alpha=min(target / max(highlight, 1), _MAX_EXPOSURE_GAIN))


def crop_and_resize(
    pixels: Pixels, region: Box, size: int, border: int = cv2.BORDER_REPLICATE, roll: float = 0, antialias: bool = True
) -> Pixels:
    """Samples a region at subpixel precision.

    Rounding `region` to whole pixels would make the sharpness, and with it a prediction, jump when a box moves.

    Args:
        pixels: The source image.
        region: The box to sample. It may extend beyond the image.
        size: The side of the output.
        border: The OpenCV border mode that fills the area outside the image.
        roll: Degrees by which `region` is rotated clockwise about its center. The output is upright.
        antialias: False takes a third of the time and may alias, which does not affect a detector.

    Returns:
        An array of shape (size, size, channels).
    """
    cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
    x, y = region.center
    span = region
    if roll:
        width, height = region.width, region.height
        span = Box.from_center((x, y), abs(width * cos) + abs(height * sin), abs(width * sin) + abs(height * cos))
    x_length, y_length = (min(region.width, region.height),) * 2 if roll else (region.width, region.height)
    x_block, columns = _get_blocks(span.x, span.width, x_length / size, pixels.shape[1], antialias)
    y_block, rows = _get_blocks(span.y, span.height, y_length / size, pixels.shape[0], antialias)
    patch = pixels[rows, columns]
    # Downscaling before padding bounds the cost, however far the region extends beyond the image.
    if x_block > 1 or y_block > 1:
        patch = resize(patch, patch.shape[1] // x_block, patch.shape[0] // y_block)
    # Supersampling by 2 keeps the remaining fractional reduction from aliasing.
    side = 2 * size if antialias and region.longer_side > size else size
    x_step, y_step = region.width / side, region.height / side
    linear = [(cos * x_step / x_block, -sin * y_step / x_block), (sin * x_step / y_block, cos * y_step / y_block)]
    center = [(x - columns.start) / x_block - 0.5, (y - rows.start) / y_block - 0.5]
    matrix = [(*row, position - sum(row) * (side - 1) / 2) for row, position in zip(linear, center, strict=True)]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(patch, np.array(matrix), (side, side), flags=flags, borderMode=border)
    return downsample_by_two(warped) if side > size else warped


def _get_blocks(start: float, length: float, reduction: float, limit: int, antialias: bool) -> tuple[int, slice]:
    """Returns how many pixels to average along one axis, and the block-aligned slice that covers the span."""
    block = max(int(reduction), 1)
    block = min(block if antialias or block != 3 else 2, limit)
    block_count = limit // block
    first = min(max(math.floor(start / block) - 1, 0), block_count - 1)
    last = min(max(math.ceil((start + length) / block) + 1, first + 1), block_count)
    return block, slice(first * block, last * block)
