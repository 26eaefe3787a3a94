"""Detects tables whose width and height columns actually hold the bottom right corner."""

import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfagegender.core.errors import UnreadableImageError, UserError
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage

_MAX_IMAGES = 200
_MIN_CORNER_FRACTION = 0.95
_MIN_BOXES_FOR_SHAPE = 10


def check_box_sizes(
    boxes: Sequence[tuple[Path, Box]], view: str, columns: Mapping[str, str], mapping: Mapping[str, str]
) -> None:
    """Raises UserError if the widths and heights are plausible as corners and implausible as sizes.

    Args:
        boxes: Each box of the table, with the path of its image.
        view: "face" or "ear".
        columns: The result of `resolve_box_columns`.
        mapping: The result of `parse_column_mapping`. Sizes that it names are trusted.
    """
    if not {"x", "w"} <= columns.keys() or mapping.get(f"{view}_w"):
        return
    valid_as_corners = [(path, box) for path, box in boxes if box.x < box.width and box.y < box.height]
    if len(valid_as_corners) <= _MIN_CORNER_FRACTION * len(boxes):
        return
    if evidence := _describe_overflow(valid_as_corners) or _describe_shapes([box for _, box in valid_as_corners]):
        width, height = columns["w"], columns["h"]
        raise UserError(
            f"The {view} boxes' columns '{width}' and '{height}' appear to hold the far corner, because {evidence}: "
            f"if they do, add --columns={view}_x2={width},{view}_y2={height}; if they are sizes, add "
            f"--columns={view}_w={width},{view}_h={height}."
        )


def _describe_overflow(boxes: Sequence[tuple[Path, Box]]) -> str | None:
    box_count = fitting_count = overflow_count = 0
    for path, box in boxes[:: math.ceil(len(boxes) / _MAX_IMAGES)]:
        with contextlib.suppress(UnreadableImageError):
            bounds = LazyImage(path).bounds
            box_count += 1
            fitting_count += box.width <= bounds.width + 1 and box.height <= bounds.height + 1
            overflow_count += box.x + box.width > bounds.width + 1 or box.y + box.height > bounds.height + 1
    if fitting_count > _MIN_CORNER_FRACTION * box_count and overflow_count > box_count / 2:
        return f"{overflow_count} of {box_count} checked boxes overflow their images, and would fit as corners"
    return None


def _describe_shapes(boxes: Sequence[Box]) -> str | None:
    """Finds misread boxes that do not overflow. Faces and ears have a nearly constant aspect ratio."""
    if len(boxes) < _MIN_BOXES_FOR_SHAPE:
        return None
    spread_as_sizes = statistics.pstdev(math.log(box.width / box.height) for box in boxes)
    spread_as_corners = statistics.pstdev(math.log((box.width - box.x) / (box.height - box.y)) for box in boxes)
    if spread_as_sizes > max(2 * spread_as_corners, 0.1):
        return "their aspect ratios vary widely as sizes, and little as corners"
    return None
