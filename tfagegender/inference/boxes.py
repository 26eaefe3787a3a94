"""Validates face boxes that the user supplies."""

from collections.abc import Iterable, Sequence

import numpy as np

from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box

type Boxes = Iterable[Sequence[float]]

_MIN_SIDE = 2
_MIN_VISIBLE_FRACTION = 0.25
_PROBLEMS = {"box_outside_image": "lies mostly outside", "box_too_small": f"has a side under {_MIN_SIDE} pixels in"}


def parse_boxes(boxes: Boxes) -> list[Box]:
    """Converts one `[x, y, width, height]`, or an iterable or array of them.

    Raises:
        UserError: The shape is wrong, a value is not finite, or every box is under 2 pixels, as normalized ones are.
    """
    try:
        values = np.array(list(boxes), float)
    except ValueError, TypeError:
        values = np.zeros(1)
    values = values[None] if values.shape == (4,) else values
    if not values.size:
        return []
    if values.shape[1:] != (4,) or not np.isfinite(values).all() or values[:, 2:].min(axis=1).max() < _MIN_SIDE:
        raise UserError(
            f"Give boxes as [[x, y, width, height], ...], in pixels and at least {_MIN_SIDE} pixels wide and high."
        )
    return [Box(*row) for row in values.tolist()]


def get_box_error(box: Box, bounds: Box) -> str | None:
    """Returns the `error` field for a `box` that is unusable in an image with `bounds`, or None for a valid box."""
    if min(box.width, box.height) < _MIN_SIDE:
        return "box_too_small"
    return "box_outside_image" if box.intersection(bounds).area < _MIN_VISIBLE_FRACTION * box.area else None


def describe_box_error(box: Box, error: str, bounds: Box) -> str:
    """Returns a message for `error`, a value returned by `get_box_error`."""
    return f"the box {[round(value) for value in box]} {_PROBLEMS[error]} the {bounds.width}x{bounds.height} image"
