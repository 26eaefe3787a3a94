"""Bounding boxes, and the policy that frames crops around them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Box(NamedTuple):
    """An axis-aligned box in pixels of the upright image. (x, y) is its top left corner."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_center(cls, center: tuple[float, float], width: float, height: float) -> Box:
        return cls(center[0] - width / 2, center[1] - height / 2, width, height)

    @property
    def center(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def longer_side(self) -> float:
        return max(self.width, self.height)

    def expand(self, margin: float) -> Box:
        """Adds `margin` times the width or height on each side. A negative margin shrinks the box."""
        return Box.from_center(self.center, self.width * (1 + 2 * margin), self.height * (1 + 2 * margin))

    def scale(self, factor: float) -> Box:
        return Box(self.x * factor, self.y * factor, self.width * factor, self.height * factor)

    def translate(self, right: float, down: float, roll: float = 0) -> Box:
        """Moves the box along axes that are rotated clockwise by `roll` degrees."""
        cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
        return Box(self.x + right * cos - down * sin, self.y + right * sin + down * cos, self.width, self.height)

    def get_bounding_box(self, roll: float) -> Box:
        """Returns the axis-aligned box around this box's inscribed ellipse, rotated by `roll` degrees."""
        if not roll:
            return self
        cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
        width = math.hypot(self.width * cos, self.height * sin)
        height = math.hypot(self.width * sin, self.height * cos)
        return Box.from_center(self.center, width, height)

    def intersection(self, other: Box) -> Box:
        left, top = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(left, top, max(right - left, 0), max(bottom - top, 0))

    def iou(self, other: Box) -> float:
        overlap_area = self.intersection(other).area
        return overlap_area / (self.area + other.area - overlap_area) if overlap_area else 0.0

    def distance(self, other: Box) -> float:
        """Returns the distance between the centers."""
        return math.dist(self.center, other.center)

    def to_pixels(self, bounds: Box) -> list[int]:
        """Returns integer [x, y, width, height], at least 1x1, clipped to `bounds`, which starts at the origin."""
        left = min(max(round(self.x), 0), int(bounds.width) - 1)
        top = min(max(round(self.y), 0), int(bounds.height) - 1)
        right = min(max(round(self.x + self.width), left + 1), int(bounds.width))
        bottom = min(max(round(self.y + self.height), top + 1), int(bounds.height))
        return [left, top, right - left, bottom - top]


@dataclass(frozen=True)
class CropPolicy:
    """How views are cropped from an image. It is stored with prepared datasets and with models.

    The defaults are those of the pretrained models. For faces they reproduce FairFace's framing, as measured by
    tools/pretraining/measure_crop_geometry.py.

    Attributes:
        face_margin: The margin on each side of the face box, as a fraction of its size.
        face_lift: The upward offset of the crop's center from the box's, as a fraction of the box's longer side.
        square_face: Whether the face box is extended to a square before cropping.
        ear_margin: The margin on each side of the ear box, as a fraction of its size.
    """

    face_margin: float = -0.01
    face_lift: float = -0.07
    square_face: bool = True
    ear_margin: float = 0.4

    def get_view_settings(self, views: Iterable[str]) -> dict[str, float]:
        """Returns the fields that affect the crops of `views`."""
        names = {"face": ("face_margin", "face_lift", "square_face"), "ear": ("ear_margin",)}
        return {name: getattr(self, name) for view in views for name in names[view]}

    def get_face_region(self, face: Box, roll: float = 0) -> Box:
        width, height = (face.longer_side, face.longer_side) if self.square_face else (face.width, face.height)
        return (
            Box.from_center(face.center, width, height)
            .translate(0, -self.face_lift * face.longer_side, roll)
            .expand(self.face_margin)
        )

    def get_face_box(self, crop: Box) -> Box:
        """Returns the expected face box in a pre-cropped image: the inverse of `get_face_region`."""
        x, y = crop.center
        side = crop.longer_side / (1 + 2 * self.face_margin)
        return Box.from_center((x, y + self.face_lift * side), side, side)

    def get_ear_region(self, ear: Box) -> Box:
        return ear.expand(self.ear_margin)
