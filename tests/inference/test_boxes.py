"""Face boxes that the user supplies."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfagegender
from tests.helpers import PORTRAIT, read_csv, write_csv
from tests.inference.images import PORTRAIT_IMAGE
from tfagegender import UserError
from tfagegender.cli.main import main
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.detection.yunet import YuNet


@pytest.mark.parametrize("margin", [-0.15, 0, 0.3])
def test_predict_reframes_box_from_another_detector(predictor, margin):
    (detected_face,) = predictor(PORTRAIT_IMAGE)["faces"]
    box = [round(value) for value in Box(*detected_face["box"]).expand(margin)]
    (face,) = predictor.predict(PORTRAIT_IMAGE, boxes=[box])["faces"]
    assert face["box"] == box
    assert detected_face["age_range"][0] <= face["age"] <= detected_face["age_range"][1]
    reframed, detected = (
        YuNet().align_external_box(LazyImage(PORTRAIT_IMAGE), Box(*box)),
        YuNet(fast=False).detect(LazyImage(PORTRAIT_IMAGE))[0],
    )
    assert reframed.crop_box.iou(detected.crop_box) > 0.88


def test_predict_reads_box_table_and_rejects_invalid_boxes(image_directory, predictor):
    tfagegender.predict("b", output="detected.csv")
    assert [len(result["faces"]) for result in tfagegender.predict(boxes="detected.csv")] == [1, 1, 1]
    rows = [
        ["File", "x1", "y1", "x2", "y2"],
        ["1.jpg", 170, 110, 360, 330],
        ["1.jpg", 0, 400, 90, 500],
        ["2.jpg", 900, 0, 990, 90],
    ]
    first, second = tfagegender.predict(["b/1.jpg", "b/2.jpg"], boxes=write_csv(image_directory / "boxes.csv", rows))
    assert [face["box"] for face in first["faces"]] == [[170, 110, 190, 220], [0, 400, 90, 100]]
    assert "lies mostly outside" in second["error"]
    assert json.dumps(predictor(PORTRAIT_IMAGE, np.zeros((0, 4)))["faces"]) == "[]"
    with pytest.raises(UserError, match="in pixels"):
        predictor(PORTRAIT_IMAGE, [[0.1, 0.1, 0.5, 0.5]])


def test_invalid_boxes_are_reported_and_valid_ones_predicted(image_directory, predictor):
    boxes = [[900, 0, 90, 90], [170, 110, 190, 220], [10, 10, 1, 30]]
    outside, valid, narrow = predictor(PORTRAIT, boxes)["faces"]
    assert [valid] == predictor(PORTRAIT, boxes[1:2])["faces"]
    assert (outside["box"], outside["error"], outside["age"]) == (boxes[0], "box_outside_image", None)
    assert (narrow["box"], narrow["error"], narrow["gender"]) == (boxes[2], "box_too_small", None)

    rows = [["path", "x", "y", "w", "h"], *(["b/1.jpg", *box] for box in boxes[:2]), ["b/2.jpg", *boxes[0]]]
    tfagegender.predict(boxes=write_csv(Path("boxes.csv"), rows), output="o.csv", crops="crops", draw="annotated")
    assert [(row["status"], row["error"][:17], row["face_crop"]) for row in read_csv(Path("o.csv"))] == [
        ("ok", "box_outside_image", ""),
        ("ok", "", "crops/1.jpg.face2.png"),
        ("unreadable", "the box [900, 0, ", ""),
    ]


def test_columns_flag_maps_box_table_columns(image_directory, capsys):
    write_csv(Path("boxes.csv"), [["a", "b", "c", "d", "e"], ["b/1.jpg", 170, 110, 190, 220]])
    main(["predict", "--boxes=boxes.csv", "--columns=path=a,face_x=b,face_y=c,face_w=d,face_h=e", "--format=jsonl"])
    assert [face["box"] for face in json.loads(capsys.readouterr().out)["faces"]] == [[170, 110, 190, 220]]
