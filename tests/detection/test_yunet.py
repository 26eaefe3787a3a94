import cv2
import numpy as np
import pytest

from tests.helpers import PORTRAIT, ROOT, read_csv, read_json
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.detection import yunet_proposals
from tfagegender.detection.yunet import YuNet
from tfagegender.detection.yunet_network import YuNetNetwork

SEPIA = np.array([[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]])


def compute_detection_rate(paths):
    detector = YuNet()
    return np.mean([bool(detector.detect(LazyImage(path))) for path in paths])


def test_network_matches_the_upstream_detector():
    """The expected values are those of `yuface.detect` 2023.5.1, which truncates to integers."""
    anchors = YuNetNetwork().predict_anchors(np.ascontiguousarray(LazyImage(PORTRAIT).get_pixels()[:576:2, ::2]), 0.5)
    anchor = max(anchors, key=lambda anchor: anchor.score)
    box = Box.from_center((anchor.x, anchor.y), anchor.width, anchor.height)
    expected = [92, 86, 63, 91, 102, 111, 97, 155, 97, 134, 119, 115, 136, 153, 136]
    actual = [100 * anchor.score, *box, *np.array(anchor.decode_landmarks()).view(float)]
    assert actual == pytest.approx(np.add(expected, 0.5), abs=0.6)


def test_detect_reproduces_version_2_boxes_exactly_unless_fast(image_root):
    for path, (expected,) in read_json(ROOT / "tests/storage/version2/predictions.json")["run"].items():
        image = LazyImage(image_root / path)
        (exact_face,), (fast_face,) = YuNet(fast=False).detect(image), YuNet().detect(image)
        assert exact_face.box.to_pixels(image.bounds) == expected["box"]
        assert exact_face.score == pytest.approx(expected["score"], abs=1e-4)
        assert fast_face.box.iou(exact_face.box) > 0.85


@pytest.mark.parametrize("degrees", [90, 180, 270, 40, -40])
def test_rotated_image_keeps_its_gender_and_gets_a_rotated_box(portraits, default_predictor, degrees):
    matrix, is_match = cv2.getRotationMatrix2D((183.5, 183.5), degrees, 1), []
    for pixels, upright in portraits:
        faces = default_predictor(cv2.warpAffine(pixels, matrix, (368, 368)))["faces"]
        box = Box(*upright["box"])
        expected = Box.from_center(tuple(matrix @ (*box.center, 1)), box.width, box.height).get_bounding_box(degrees)
        is_match.append(
            any(face["gender"] == upright["gender"] and expected.iou(Box(*face["box"])) > 0.6 for face in faces)
        )
    assert len(is_match) > 30
    assert np.mean(is_match) >= 0.9


@pytest.mark.parametrize(
    "corrupt",
    [lambda pixels: pixels // 8, lambda pixels: cv2.transform(pixels, SEPIA), lambda pixels: pixels[..., 1]],
    ids=["dark", "sepia", "gray"],
)
def test_corrupted_image_keeps_its_gender(portraits, default_predictor, corrupt):
    is_match = [
        any(face["gender"] == original["gender"] for face in default_predictor(corrupt(pixels))["faces"])
        for pixels, original in portraits
    ]
    assert np.mean(is_match) > 0.9


def test_detect_finds_profiles_with_drawn_masks(image_root):
    detector, is_detected = YuNet(), []
    for path in sorted(image_root.glob("london/*profile/*"))[::8]:
        pixels = LazyImage(path).get_pixels().copy()
        box = detector.detect(LazyImage(pixels))[0].box
        center, radii = (box.center[0], box.y + 0.76 * box.height), (0.52 * box.width, 0.28 * box.height)
        cv2.ellipse(pixels, np.intp(center).tolist(), np.intp(radii).tolist(), 0, 0, 360, (225, 230, 240), -1)
        is_detected.append(any(face.box.iou(box) > 0.5 for face in detector.detect(LazyImage(pixels))))
    assert np.mean(is_detected) > 0.93


def test_detect_finds_faces_in_real_masks(image_root):
    assert compute_detection_rate(image_root.glob("wild/masks/*")) >= 0.92


def test_detect_finds_faces_in_crops_and_thumbnails(image_root):
    paths = [path for name in ("years", "apparent") for path in sorted(image_root.glob(f"wild/{name}/*"))[::8]]
    assert compute_detection_rate(paths) > 0.99


def test_detect_rejects_animals_and_objects(image_root):
    assert compute_detection_rate(image_root.glob("wild/no_faces/*")) <= 0.02


def test_detect_recall_and_precision_in_crowds(image_root):
    rows_by_path, detector, is_recalled, is_correct = {}, YuNet(), [], []
    for row in read_csv(image_root / "wild" / "crowds.csv"):
        rows_by_path.setdefault(row["path"], []).append((Box(*(float(row[key]) for key in "xywh")), row["invalid"]))
    for path, rows in rows_by_path.items():
        image = LazyImage(image_root / "wild" / path)
        boxes = [face.box.intersection(image.bounds) for face in detector.detect(image)]
        targets = [box for box, invalid in rows if invalid == "0" and min(box.width, box.height) >= 40]
        is_recalled += [any(target.iou(box) >= 0.5 for box in boxes) for target in targets]
        is_correct += [any(target.iou(box) >= 0.5 for target, _ in rows) for box in boxes]
    assert np.mean(is_recalled) > 0.92
    assert np.mean(is_correct) > 0.96


def test_detect_costs_less_on_a_portrait_than_one_fine_pass(portraits, monkeypatch):
    input_areas, predict_anchors = [], YuNetNetwork.predict_anchors

    def record_input_area(network, pixels, min_score):
        input_areas.append(pixels.size / 3)
        return predict_anchors(network, pixels, min_score)

    monkeypatch.setattr(YuNetNetwork, "predict_anchors", record_input_area)
    detector = YuNet()
    for pixels, _ in portraits:
        detector.detect(LazyImage(pixels))
    assert sum(input_areas) / len(portraits) < (368 / 2) ** 2


def test_detect_reports_each_face_of_a_tiled_panorama_once(portraits):
    panorama = LazyImage(np.hstack([cv2.resize(pixels, (184, 184)) for pixels, _ in portraits[:30]]))
    # Some heads have a neighbor at the edge of their image.
    centers = [face.box.center for face in YuNet().detect(panorama)]
    assert panorama.longer_side / 4 > yunet_proposals._TILE_SIZE
    assert sorted(int(x // 184) for x, y in centers if abs(y - 92) < 40 and abs(x % 184 - 92) < 40) == list(range(30))


@pytest.mark.parametrize("side", [48, 300, 1500])
def test_detect_finds_a_face_that_fills_the_image(side):
    crop = cv2.resize(LazyImage(PORTRAIT).get_pixels()[110:335, 155:380], (side, side), interpolation=cv2.INTER_AREA)
    (face,) = YuNet().detect(LazyImage(crop))
    assert face.box.longer_side > 0.7 * side
