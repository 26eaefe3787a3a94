import numpy as np
import pytest
from mtcnn import MTCNN

from tests.helpers import read_csv
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.onnx_session import open_session
from tfagegender.detection import mtcnn
from tfagegender.detection.ear_detector import EAR_DETECTORS, EarDetector
from tfagegender.detection.mtcnn import Mtcnn
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY


@pytest.fixture(scope="module")
def reference_detector():
    return MTCNN()


@pytest.mark.parametrize(
    ("stage", "name", "shape"), [(0, "pnet", (31, 40)), (1, "rnet", (24, 24)), (2, "onet", (48, 48))]
)
def test_networks_match_the_mtcnn_package(reference_detector, stage, name, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)
    *offsets, scores = (output.numpy() for output in reference_detector.stages[stage].model((pixels - 127.5) / 128))
    output = open_session(PRETRAINED_DIRECTORY / "mtcnn" / f"{name}.onnx").run(None, {"pixels": pixels})[0]
    output = np.moveaxis(output, 1, -1).reshape(*scores.shape[:-1], -1)
    np.testing.assert_allclose(1 / (1 + np.exp(-output[..., 0])), scores[..., 1], atol=1e-4)
    np.testing.assert_allclose(output[..., 1:], np.concatenate(offsets, axis=-1), atol=1e-4)


@pytest.fixture(scope="module")
def group_pixels(image_root):
    rows = [row for row in read_csv(image_root / "heads.csv") if row["split"] == "test"][:8]
    return np.hstack(
        [LazyImage(image_root / row["path"]).resize(100 + 8 * index)[:100] for index, row in enumerate(rows)]
    )


def test_detect_matches_the_mtcnn_package_on_a_group(reference_detector, group_pixels):
    expected = [Box(*face["box"]) for face in reference_detector.detect_faces(group_pixels)]
    detections = Mtcnn().detect(LazyImage(group_pixels))
    assert len(expected) >= 6
    assert all(max(box.iou(face.box) for face in detections) > 0.6 for box in expected)
    assert [face.score for face in detections] == sorted((face.score for face in detections), reverse=True)
    assert all(face.box.longer_side >= 60 for face in Mtcnn(min_face=60).detect(LazyImage(group_pixels)))


def test_detect_does_not_depend_on_the_band_size(group_pixels, monkeypatch):
    unbanded = Mtcnn().detect(LazyImage(group_pixels))
    monkeypatch.setattr(mtcnn, "_BAND_PIXELS", 1)
    np.testing.assert_allclose(
        [face.box for face in Mtcnn().detect(LazyImage(group_pixels))], [face.box for face in unbanded], atol=0.1
    )


def test_detect_finds_tightly_cropped_profiles_and_marks_them_non_frontal(image_root):
    rows = [row for row in read_csv(image_root / "side_views.csv") if row["source"] == "fairface"][::9]
    detector = Mtcnn()
    detections = [detector.detect(LazyImage(image_root / row["path"])) for row in rows]
    assert sum(bool(faces) and not faces[0].frontal for faces in detections) >= 0.96 * len(rows)


@pytest.mark.parametrize("name", EAR_DETECTORS)
def test_ear_detector_finds_ears_on_left_and_right_profiles(image_root, name):
    detector, ear_detector, ious = Mtcnn(), EarDetector(name), []
    for row in [row for row in read_csv(image_root / "side_views.csv") if "profile" in row["path"]][::11]:
        image = LazyImage(image_root / row["path"])
        ear = ear_detector.detect(image, detector.detect(image)[0])
        ious.append(ear.box.iou(Box(*(float(row[f"ear_{letter}"]) for letter in "xywh"))) if ear else 0)
    assert np.mean(np.array(ious) >= 0.5) >= 0.9
