"""A test for dissolves, in which each frame is a weighted sum of two images.

An appearance embedding changes as much when a head turns as when one person dissolves into another. The pixels
distinguish the two cases, because motion is not linear in pixel values.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels, crop_and_resize

_PATCH_SIZE = 48
_PATCH_SCALE = 2
"""The side of a patch divided by the side of the face box, so that slightly displaced patches overlap."""
_COMPARISON_SIZE = 16
_MAX_RESIDUAL = 0.2
"""The error of the best weighted sum, relative to the difference between the two images, at equal weights."""
_MAX_CORRELATION = 0.95
"""Two images that correlate more strongly differ only in lighting, as in a fade."""


class Patch(NamedTuple):
    """A thumbnail of the square `region` of a frame."""

    region: Box
    pixels: Pixels


def extract_patch(image: LazyImage, crop_box: Box) -> Patch:
    """Returns the patch around the face in `crop_box`."""
    side = _PATCH_SCALE * crop_box.longer_side
    region = Box.from_center(crop_box.center, side, side)
    return Patch(region, image.crop(region, _PATCH_SIZE, antialias=False))


def is_blend(first: Patch, middle: Patch, last: Patch) -> bool:
    """Returns whether `middle` is a weighted sum of `first` and `last`, at the same frame coordinates."""
    region = middle.region.expand(-0.2)
    start, target, end = (_resample_patch(patch, region) for patch in (first, middle, last))
    if start @ end >= _MAX_CORRELATION * np.linalg.norm(start) * np.linalg.norm(end):
        return False
    change = end - start
    weight = (target - start) @ change / (change @ change)
    residual = np.linalg.norm(target - start - weight * change) / np.linalg.norm(change)
    # A patch that merely resembles one end has a small residual too, so the limit falls to 0 at both ends.
    return bool(residual < _MAX_RESIDUAL * 4 * weight * (1 - weight))


def _resample_patch(patch: Patch, region: Box) -> NDArray[Any]:
    """Returns the flattened, high-pass filtered pixels of `region`, which is in frame coordinates."""
    local_region = region.translate(-patch.region.x, -patch.region.y).scale(_PATCH_SIZE / patch.region.width)
    pixels = crop_and_resize(patch.pixels, local_region, _COMPARISON_SIZE).astype(np.float32)
    return np.ravel(pixels - cv2.blur(pixels, (7, 7)))
