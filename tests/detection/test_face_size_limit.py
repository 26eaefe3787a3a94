from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage, encode_image
from tfagegender.detection.cropper import make_detector
from tfagegender.detection.face import DEFAULT_MIN_FACE

parametrize_detectors = pytest.mark.parametrize("detector_name", ["yunet", "mtcnn"])


def make_group_image(portraits, face_sizes, width, height):
    """Returns a JPEG with one portrait for each of `face_sizes`, side by side, and the box of each face."""
    canvas, boxes, left = np.full((height, width, 3), 128, np.uint8), [], 0
    for (pixels, face), face_size in zip(portraits, face_sizes, strict=False):
        box = Box(*face["box"])
        side = round(len(pixels) * face_size / box.longer_side)
        canvas[:side, left : left + side] = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
        boxes.append(box.scale(side / len(pixels)).translate(left, 0))
        left += side + 20
    return encode_image(canvas), boxes


def match_boxes(boxes, faces):
    return [any(box.iou(face.box) > 0.5 for face in faces) for box in boxes]


@parametrize_detectors
def test_min_face_default_equals_the_explicit_value_and_excludes_smaller_faces(portraits, detector_name):
    encoded, boxes = make_group_image(portraits, [16, 22, 26, 38, 44, 100], 800, 300)
    faces = make_detector(detector_name).detect(LazyImage(encoded))
    assert faces == make_detector(detector_name, DEFAULT_MIN_FACE).detect(LazyImage(encoded))
    assert match_boxes(boxes, faces) == [False, False, False, True, True, True]
    assert all(match_boxes(boxes[1:], make_detector(detector_name, 16).detect(LazyImage(encoded))))


@parametrize_detectors
def test_min_face_applies_to_thumbnails(portraits, detector_name):
    for face_size, expected_count in ((22, 0), (42, 1)):
        encoded, _ = make_group_image(portraits, [face_size], 100, 100)
        assert len(make_detector(detector_name).detect(LazyImage(encoded))) == expected_count


@pytest.mark.parametrize("face_sizes", [[49, 55, 62, 74], [900, 40, 46]], ids=["only_small", "beside_large"])
def test_yunet_finds_small_faces_in_a_24_megapixel_image(portraits, face_sizes):
    encoded, boxes = make_group_image(portraits, face_sizes, 6000, 4000)
    assert all(match_boxes(boxes, make_detector("yunet").detect(LazyImage(encoded))))


def test_mtcnn_finds_small_faces_in_a_large_image(portraits):
    encoded, boxes = make_group_image(portraits, [45, 55], 4000, 600)
    assert all(match_boxes(boxes, make_detector("mtcnn").detect(LazyImage(encoded))))


@parametrize_detectors
def test_detect_does_not_depend_on_the_map_function(image_root, detector_name):
    detector, paths = make_detector(detector_name), sorted(image_root.glob("wild/crowds/*"))[:3]
    expected = [detector.detect(LazyImage(path)) for path in paths]
    with ThreadPoolExecutor(3) as pool:
        assert [detector.detect(LazyImage(path), pool.map) for path in paths] == expected
    assert any(expected)


@parametrize_detectors
@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 2), (31, 31)])
def test_detect_accepts_degenerate_shapes(detector_name, shape):
    assert make_detector(detector_name).detect(LazyImage(np.zeros(shape, np.uint8))) == []
