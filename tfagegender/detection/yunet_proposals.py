"""YuNet's first stage: proposals from a tiled image pyramid."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tfagegender.core.geometry import Box
from tfagegender.core.resampling import Pixels, correct_exposure, rescale
from tfagegender.detection.face import MapFunction
from tfagegender.detection.yunet_network import Candidate

_MAX_FACE_SIZE = 224
"""The network's score falls for larger faces, so those are detected on the next pyramid level."""
_PYRAMID_FACTOR = 5
_TILE_SIZE = 1024
"""Tiling bounds the network's memory, whatever the size of the image."""
_TILE_OVERLAP = 128
"""A larger face can be split between tiles, but has at least 25 pixels on the next pyramid level."""
_NMS_IOU_THRESHOLD = 0.35


type CandidateDetector = Callable[[Pixels], list[Candidate]]


class _Tile(NamedTuple):
    level: Pixels
    top: int
    left: int


def build_pyramid(pixels: Pixels, scale: float) -> list[Pixels]:
    """Returns `pixels` at `scale`, followed by the smaller levels that are needed for faces that fill the image."""
    levels = [rescale(pixels, scale)]
    while min(levels[-1].shape[:2]) >= _MAX_FACE_SIZE:
        levels.append(rescale(levels[-1], 1 / _PYRAMID_FACTOR))
    return levels


def propose_faces(
    detect: CandidateDetector, levels: Sequence[Pixels], bounds: Box, rotation: int, map_function: MapFunction
) -> list[Candidate]:
    """Runs `detect` on every tile of every level.

    Args:
        detect: Returns the candidates in one tile.
        levels: Downscaled copies of one image.
        bounds: The image's bounds at full resolution, which is the coordinate system of the result.
        rotation: The clockwise roll of the faces to search for: 0, 90, 180 or 270 degrees.
        map_function: Runs the tiles.

    Returns:
        The proposals of all tiles. A face may have several.
    """
    tiles = [tile for level in levels for tile in _split_into_tiles(correct_exposure(level), rotation)]
    propose = functools.partial(_propose_in_tile, detect, bounds, rotation)
    return list(itertools.chain.from_iterable(map_function(propose, tiles)))


def remove_duplicates(candidates: list[Candidate]) -> list[Candidate]:
    """Applies non-maximum suppression, and sorts by descending score."""
    if len(candidates) < 2:
        return candidates
    boxes = [candidate.box.get_bounding_box(candidate.roll) for candidate in candidates]
    scores = [candidate.score for candidate in candidates]
    return [candidates[index] for index in cv2.dnn.NMSBoxes(boxes, scores, 0, _NMS_IOU_THRESHOLD)]


def _split_into_tiles(level: Pixels, rotation: int) -> Iterator[_Tile]:
    rotated = np.rot90(level, rotation // 90) if rotation else level
    starts = (range(0, max(side - _TILE_OVERLAP, 1), _TILE_SIZE - _TILE_OVERLAP) for side in rotated.shape[:2])
    return (_Tile(rotated, top, left) for top, left in itertools.product(*starts))


def _propose_in_tile(detect: CandidateDetector, bounds: Box, rotation: int, tile: _Tile) -> list[Candidate]:
    level, top, left = tile
    height, width = level.shape[:2]
    pixel_size = bounds.longer_side / max(height, width)
    pixels = np.ascontiguousarray(level[top : top + _TILE_SIZE, left : left + _TILE_SIZE])
    proposals = []
    for candidate in detect(pixels):
        box = candidate.box
        x, y = box.center
        centered = Box.from_center(bounds.center, box.width * pixel_size, box.height * pixel_size)
        offset = (left + x - width / 2) * pixel_size, (top + y - height / 2) * pixel_size
        proposals.append(candidate._replace(box=centered.translate(*offset, rotation), roll=rotation))
    return proposals
