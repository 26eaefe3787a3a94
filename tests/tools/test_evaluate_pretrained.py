import contextlib

import pytest

from tfagegender import Predictor
from tfagegender.core.geometry import Box
from tools.benchmarks.accuracy_tables import format_accuracy_table, format_age_error_table
from tools.benchmarks.central_face import CentralFacePredictor
from tools.benchmarks.labelled_images import LabelledImages


def test_central_face_predictor_matches_predictor(image_root):
    heads = LabelledImages(image_root, limit=16).load_heads()
    # London's JPEG files are large enough to be decoded at a reduced scale.
    london = LabelledImages(image_root, limit=4).load_london()
    with contextlib.closing(CentralFacePredictor(["ear", "face"])) as central:
        for rows, bounds in ((heads, Box(0, 0, 368, 368)), (london, Box(0, 0, 675, 675))):
            for model, faces in central.predict(rows).items():
                results = Predictor(model).predict_many(row["path"] for row in rows)
                for face, result in zip(faces, results, strict=True):
                    expected = min(result["faces"], key=lambda each, bounds=bounds: bounds.distance(Box(*each["box"])))
                    for key in ("box", "age_group", "gender"):
                        assert face[key] == expected[key]
                    assert face["age_probabilities"] == pytest.approx(expected["age_probabilities"], abs=1e-4)


def test_central_face_predictor_reuses_cache_of_same_model_only(image_root, tmp_path, monkeypatch):
    rows = LabelledImages(image_root, limit=3).load_london()
    with contextlib.closing(CentralFacePredictor(["face"], tmp_path)) as central:
        expected = central.predict(rows)["face"]
    classified_models = []
    classify_crops = Predictor.classify_crops

    def record_call(predictor, crops):
        classified_models.append(predictor.model)
        return classify_crops(predictor, crops)

    monkeypatch.setattr(Predictor, "classify_crops", record_call)
    with contextlib.closing(CentralFacePredictor(["face", "ear"], tmp_path)) as central:
        assert central.predict(rows)["face"] == expected
    assert classified_models == ["ear"] * 3


def test_accuracy_table_counts_missing_prediction_as_incorrect():
    rows = [{"subject": str(index), "age": age, "gender": "male"} for index, age in enumerate(["34", "70+", "3-9", ""])]
    faces = [{"age_group": group, "gender": "male"} for group in ("30-39", "60-69")]
    table = format_accuracy_table("Title", {"All": (rows, {"model": [*faces, None, faces[0]]})})
    cells = table.splitlines()[-1].split(" | ")
    assert [cell.split()[0] for cell in cells[2:]] == ["4", "75.0%", "33.3%", "75.0%"]


def test_age_error_table_matches_worked_values():
    rows = [{"age": "80", "apparent_age": "75"}, {"age": "20", "apparent_age": "24"}, {"age": "5", "apparent_age": "5"}]
    faces = [{"age": 70, "age_range": [60, 79]}, {"age": 22, "age_range": [20, 30]}, None]
    cells = format_age_error_table("Title", {"All": (rows, {"model": faces})}).splitlines()[-1].split(" | ")
    assert [cell.split()[0] for cell in cells[2:]] == ["3", "2", "6.00", "-4.00", "50.0%", "3.50"]
