import json
import shutil

import numpy as np
import pytest

import tfagegender
from tests.helpers import read_csv, read_json, start_python, wait_for_exit
from tfagegender import UserError
from tfagegender.exporters import verification
from tfagegender.inference.backends import load_backend
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.storage.dataset_directory import PreparedDataset


@pytest.mark.parametrize(
    ("format", "int8"), [("savedmodel", False), ("onnx", False), ("onnx", True), ("litert", False), ("litert", True)]
)
def test_export_matches_run_and_rejects_wrong_shapes(trained_run, prepared_data, tmp_path, format, int8):
    report = tfagegender.export(trained_run, tmp_path, format=format, int8=int8)
    assert (report["precision"], report["compared_on"]) == ("int8" if int8 else "float32", "records")
    metadata, backend = load_backend(tmp_path)
    test_rows = read_json(trained_run / "splits.json")["test"]
    views = InputPipeline(PreparedDataset.open(prepared_data), test_rows, metadata.views, 32).load_images()
    expected = [float(row["p_gender_male"]) for row in read_csv(trained_run / "predictions.csv")]
    assert backend(views)["gender"][:, 1] == pytest.approx(expected, abs=0.1 if int8 else 1e-4)
    for shape in [(2, 64, 48, 3), (2, 16, 64, 3)]:
        with pytest.raises(Exception, match=r"(?i)shape|dimensions|concatenation"):
            backend({"face": np.ones(shape, np.uint8), "ear": views["ear"][:2]})


def test_export_discards_model_that_fails_verification(trained_run, tmp_path, monkeypatch):
    def convert_with_negated_classifier(model, convert=verification.convert_to_onnx):
        weights = model.get_named_weights()
        model.set_named_weights({name: -value for name, value in weights.items() if "classifier" in name})
        return convert(model)

    monkeypatch.setattr(verification, "convert_to_onnx", convert_with_negated_classifier)
    with pytest.raises(UserError, match="disagrees with the trained model"):
        tfagegender.export(trained_run, tmp_path / "model", format="onnx")
    assert not list(tmp_path.iterdir())


def test_export_without_data_verifies_on_generated_images_unless_int8(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "run.json").write_text(json.dumps(read_json(run / "run.json") | {"data": str(tmp_path / "moved")}))
    assert tfagegender.export(run, tmp_path / "model", format="onnx")["compared_on"] == "generated images"
    with pytest.raises(UserError, match=r"--int8 needs real images.*moved does not exist.*--data"):
        tfagegender.export(run, tmp_path / "int8", format="onnx", int8=True)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("model.keras", {"format": "onnx"}, "is a .keras file, but --format=onnx"),
        ("model", {"int8": True}, "--format=savedmodel has no int8 form"),
        ("model", {"format": "onyx"}, "Did you mean 'onnx'"),
    ],
)
def test_export_rejects_conflicting_options(tmp_path, output, options, message):
    with pytest.raises(UserError, match=message):
        tfagegender.export("face", tmp_path / output, **options)


def test_keras_directory_keeps_provenance_and_keras_file_reports_its_absence(trained_run, prepared_data, tmp_path):
    directory, file = tmp_path / "model", tmp_path / "model.keras"
    tfagegender.export(trained_run, directory, format="keras")
    assert sorted(path.name for path in directory.iterdir()) == ["export.json", "model.json", "model.keras"]
    expected, actual = read_json(trained_run / "metrics.json"), tfagegender.evaluate(directory)
    assert (actual["count"], actual["age_log_loss"]) == pytest.approx((expected["count"], expected["age_log_loss"]))
    assert "training_rows_unknown" not in actual

    assert tfagegender.export(directory, file)["run"] == str(trained_run)
    metrics = tfagegender.evaluate(file, prepared_data)
    assert (metrics["count"], metrics["training_rows_unknown"]) == (100, True)
    assert "no record of its training rows" in (tmp_path / "model.keras-evaluations/data-all/report.html").read_text()
    assert tfagegender.export(file, tmp_path / "onnx", format="onnx")["compared_on"] == "generated images"
    with pytest.raises(UserError, match="already exists"):
        tfagegender.export(trained_run, file)
    with pytest.raises(UserError, match="is also an input"):
        tfagegender.export(file, file, overwrite=True)


def test_export_does_not_overwrite_foreign_keras_file(tmp_path):
    (tmp_path / "model.keras").write_text("notes")
    with pytest.raises(UserError, match="was not written by this command"):
        tfagegender.export("face", tmp_path / "model.keras", overwrite=True)
    assert (tmp_path / "model.keras").read_text() == "notes"


SERVING_SCRIPT = """
import sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
outputs = model.signatures["serving_encoded"](face=tf.stack([tf.io.read_file(path) for path in sys.argv[2:]]))
assert "tfagegender" not in sys.modules
print(outputs["age_years"].numpy().tolist())
"""


def test_serving_encoded_reproduces_predicted_ages_with_tensorflow_alone(image_root, tmp_path):
    tfagegender.export("face", tmp_path / "model")
    images = sorted((image_root / "wild" / "ears").iterdir())[:30]
    faces = [face for result in tfagegender.predict(images, crops=tmp_path / "crops") for face in result["faces"]]
    process = start_python("-c", SERVING_SCRIPT, tmp_path / "model", *(face["face_crop"] for face in faces))
    exit_code, output, errors = wait_for_exit(process)
    assert exit_code == 0, errors
    assert len(faces) > 20
    assert np.abs(np.array(json.loads(output)) - [face["age"] for face in faces]).mean() < 0.5
