import numpy as np

from tests.helpers import read_csv
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage


def test_ear_detector_finds_ears_in_snapshots(image_root, default_predictor):
    ears_by_path = {}
    for row in read_csv(image_root / "wild" / "ears.csv")[:150]:
        ear = Box(*(float(row[key]) for key in "xywh"))
        ears_by_path.setdefault(image_root / "wild" / row["path"], []).append(ear)
    results = default_predictor.predict_many(ears_by_path)
    boxes = [result["faces"] and result["faces"][0]["ear_box"] for result in results]
    is_match = [
        bool(box) and max(map(Box(*box).iou, ears)) >= 0.5
        for box, ears in zip(boxes, ears_by_path.values(), strict=True)
    ]
    assert np.mean(is_match) > 0.88


def test_detect_head_ignores_the_ear_of_a_neighbor(image_root, default_predictor):
    """Each head without a visible ear is placed directly beside the ear of another head."""
    rows = [row for row in read_csv(image_root / "heads.csv") if row["split"] == "test"][:200]
    neighbors = [row for row in rows if row["ear_x"] and int(row["ear_x"]) > 220]
    is_misassigned = []
    for neighbor, target in zip(neighbors, (row for row in rows if not row["ear_x"]), strict=False):
        seam_x = int(neighbor["ear_x"]) + int(neighbor["ear_w"]) + 2
        left, right = (LazyImage(image_root / row["path"]).get_pixels() for row in (neighbor, target))
        faces = default_predictor(np.hstack([left[:, :seam_x], right[:, 100:]]))["faces"]
        is_misassigned += [
            bool(face["ear_box"]) and Box(*face["ear_box"]).center[0] < seam_x
            for face in faces
            if face["box"][0] > seam_x - 30
        ]
    assert len(is_misassigned) > 20
    assert np.mean(is_misassigned) < 0.06
