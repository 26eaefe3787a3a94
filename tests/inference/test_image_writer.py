"""`--draw` and `--crops`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tfagegender
from tests.helpers import PORTRAIT, read_csv
from tests.inference.images import BLANK_IMAGE, PORTRAIT_IMAGE, create_crowd
from tfagegender import Predictor, UserError
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.inference.annotators import position_labels


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def test_draw_replaces_only_annotated_images(image_directory):
    with pytest.raises(UserError, match="would replace the input"):
        tfagegender.predict("b", output="o.csv", resume=True, draw="b/2023")
    with pytest.raises(UserError, match="not written by this command"):
        tfagegender.predict("b/1.jpg", draw="b/2023", overwrite=True)
    assert (image_directory / "2023" / "1.jpg").read_bytes() == PORTRAIT.read_bytes()
    for _ in range(2):
        assert len(tfagegender.predict("b", draw="b/drawn", overwrite=True)) == 3


@given(st.lists(st.builds(Box, st.integers(0, 200), st.integers(0, 100), *[st.integers(20, 60)] * 2), max_size=40))
def test_position_labels_keeps_labels_in_frame_without_overlap(faces):
    frame = Box(0, 0, 400, 300)
    label_boxes = position_labels(faces, [(45, 16)] * len(faces), frame)
    assert all(label_box.intersection(frame) == label_box for label_box in label_boxes)
    assert not any(a.intersection(b).area for index, a in enumerate(label_boxes) for b in label_boxes[:index])


@pytest.mark.parametrize(
    ("first_inputs", "second_inputs", "expected_names"),
    [
        (["images"], ["images"], ["2023/a.jpg", "a.jpg"]),
        (["images/2023/a.jpg"], ["images/a.jpg", "images/2023/a.jpg"], ["a.jpg", "a-2.jpg"]),
    ],
)
def test_resume_never_reuses_file_names_of_another_image(image_directory, first_inputs, second_inputs, expected_names):
    options = {"output": "o.csv", "draw": "annotated", "crops": "crops", "resume": True}
    os.makedirs("images/2023")
    shutil.copy(PORTRAIT, "images/2023/a.jpg")
    tfagegender.predict(first_inputs, **options)
    first_content = Path("annotated", expected_names[0]).read_bytes()
    PORTRAIT_IMAGE.resize((256, 300)).save("images/a.jpg")
    assert len(tfagegender.predict(second_inputs, **options)) == 1
    assert list_files("annotated") == sorted(expected_names)
    assert Path("annotated", expected_names[0]).read_bytes() == first_content
    assert [row["face_crop"] for row in read_csv(Path("o.csv"))] == [f"crops/{n}.face1.png" for n in expected_names]


def test_resume_writes_missing_annotated_copies_and_crops(image_directory):
    tfagegender.predict("b", output="o.csv")
    options = {"output": "o.csv", "draw": "annotated", "crops": "crops", "resume": True}
    tfagegender.predict("b", **options)
    assert list_files("annotated") == list_files("b")
    assert [os.path.isfile(row["face_crop"]) for row in read_csv(Path("o.csv"))] == [True] * 3
    os.remove("annotated/2.jpg")
    assert [result["path"] for result in tfagegender.predict("b", **options)] == ["b/2.jpg"]
    assert not tfagegender.predict("b", **options)
    with pytest.raises(UserError, match="repeat --crops"):
        tfagegender.predict("b", output="o.csv", resume=True)


@pytest.mark.parametrize("model", ["face", "ear"])
def test_crops_equal_model_inputs_and_leave_results_unchanged(image_directory, model, monkeypatch):
    create_crowd([1500, 900], (2400, 1800)).save("large.jpg", quality=95)
    options, model_inputs = {"model": model, "min_face": 200, "workers": 1}, []
    (expected,) = tfagegender.predict("large.jpg", **options)

    def record_inputs(self, crops, *arguments, classify=Predictor.classify_crops):
        model_inputs.extend(crop.views[model] for crop in crops)
        return classify(self, crops, *arguments)

    monkeypatch.setattr(Predictor, "classify_crops", record_inputs)
    (result,) = tfagegender.predict("large.jpg", crops="crops", draw="annotated", **options)
    assert len(model_inputs) == 2
    for face, pixels in zip(result["faces"], model_inputs, strict=True):
        crops = {view: np.asarray(Image.open(face.pop(f"{view}_crop"))) for view in ("face", "ear")}
        np.testing.assert_array_equal(crops[model], pixels)
    assert result == expected


def test_crops_replace_only_earlier_crops_and_delete_outdated_ones(image_directory):
    create_crowd([256] * 2, (512, 300)).save("b/1.jpg")
    tfagegender.predict("b", crops="b/crops", ears=False)
    assert "1.jpg.face2.png" in list_files("b/crops")
    with pytest.raises(UserError, match="add --overwrite"):
        tfagegender.predict("b", crops="b/crops")
    shutil.copy(PORTRAIT, "b/1.jpg")
    assert len(tfagegender.predict("b", crops="b/crops", ears=False, overwrite=True)) == 3
    assert list_files("b/crops") == ["1.jpg.face1.png", "2.jpg.face1.png", "2023/1.jpg.face1.png"]

    BLANK_IMAGE.save("b/crops/1.jpg.ear7.png")
    with pytest.raises(UserError, match="not written by this command"):
        tfagegender.predict("b/1.jpg", crops="b/crops", overwrite=True)
    with pytest.raises(UserError, match="would replace the input"):
        tfagegender.predict("b", crops="b/crops", overwrite=True)
    os.mkdir("linked")
    os.symlink("../b", "linked/2023")
    with pytest.raises(UserError, match="symbolic link"):
        tfagegender.predict(["b/2.jpg", "b/2023"], crops="linked")


def test_draw_decodes_each_image_once(image_directory, monkeypatch):
    reductions = []

    def record_decode(self, reduction, decode=LazyImage._decode):
        reductions.append(reduction)
        return decode(self, reduction)

    monkeypatch.setattr(LazyImage, "_decode", record_decode)
    tfagegender.predict("b", draw="annotated", crops="crops")
    assert reductions.count(1) == 3


def test_job_continues_after_long_name_and_image_that_cannot_be_encoded(image_directory, capsys):
    shutil.copy(PORTRAIT, f"b/{'é' * 125}.jpg")
    Image.new("RGB", (66000, 1)).save("b/0.bmp")  # JPEG is limited to 65,500 pixels.
    results = tfagegender.predict("b", draw="annotated", crops="crops")
    assert [result["status"] for result in results] == ["no_face"] + ["ok"] * 4
    assert len(list_files("annotated")) == 4
    assert "--draw failed for b/0.bmp" in capsys.readouterr().err
