import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tfagegender.core.geometry import Box, CropPolicy
from tfagegender.core.resampling import crop_and_resize

boxes = st.builds(Box, *[st.floats(-300, 300)] * 2, *[st.floats(2, 400)] * 2)
RAMP = np.dstack([*np.mgrid[:200, :240][::-1], np.zeros((200, 240))]).astype(np.uint8)
"""The red channel is x and the green channel is y."""


@given(boxes)
def test_to_pixels_stays_inside_the_image(box):
    x, y, width, height = box.to_pixels(Box(0, 0, 120, 90))
    assert 0 <= x < x + width <= 120
    assert 0 <= y < y + height <= 90


@given(boxes, boxes)
def test_iou_is_symmetric_and_at_most_one(a, b):
    assert 0 <= a.iou(b) <= 1 + 1e-9
    assert a.iou(b) == pytest.approx(b.iou(a))


@given(boxes, st.floats(-0.2, 1), st.floats(-0.3, 0.3))
def test_get_face_box_inverts_get_face_region(face, margin, offset_y):
    policy = CropPolicy(margin, offset_y)
    restored = policy.get_face_box(policy.get_face_region(face))
    assert (*restored.center, restored.longer_side) == pytest.approx((*face.center, face.longer_side), abs=1e-6)


@given(st.builds(Box, *[st.floats(-30, 150)] * 2, *[st.floats(40, 200)] * 2))
def test_crop_and_resize_samples_the_region_and_replicates_the_border(region):
    crop = crop_and_resize(RAMP, region, 32)
    centers = (np.arange(32) + 0.5) / 32
    assert crop[16, :, 0] == pytest.approx(np.clip(region.x + centers * region.width - 0.5, 0, 239), abs=4)
    assert crop[:, 16, 1] == pytest.approx(np.clip(region.y + centers * region.height - 0.5, 0, 199), abs=4)


@given(st.integers(10, 60).map(lambda integer: integer + 0.495), st.floats(34, 126))
def test_crop_and_resize_is_continuous_in_the_region(corner, side):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    assume(side // 32 == (side + 0.01) // 32)
    a, b = (
        crop_and_resize(noise, Box(*[corner + shift] * 2, *[side + shift] * 2), 32).astype(int) for shift in (0, 0.01)
    )
    assert np.abs(a - b).mean() < 1.5


@given(st.floats(-180, 180))
def test_crop_and_resize_undoes_the_roll(roll):
    region = Box(80, 50, 60, 100)
    crop = crop_and_resize(RAMP, region, 20, roll=roll)
    for row, column in ((0, 0), (19, 4)):
        x, y = region.translate((column - 9.5) * 3, (row - 9.5) * 5, roll).center
        assert crop[row, column, :2] == pytest.approx([x - 0.5, y - 0.5], abs=2)
