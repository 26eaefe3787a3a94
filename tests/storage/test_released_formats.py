"""Directories that the releases c88325c (version 1) and 11677f6 (version 2) wrote, and the predictions they gave."""

import shutil
from pathlib import Path

import pytest

import tfagegender
from tests.helpers import TINY_CONFIG, read_csv, read_json
from tfagegender import Predictor
from tfagegender.storage.dataset_directory import PreparedDataset

SETTINGS = TINY_CONFIG | {"fusion": "feature", "epochs": 3, "center_loss": 0.01}
FIXTURES = Path(__file__).parent


@pytest.fixture(params=["version1", "version2"])
def release(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


def read_probabilities(path):
    return [float(value) for row in read_csv(path) for name, value in row.items() if name.startswith("p_")]


def assert_same_predictions(model, expected_faces, image_root):
    predictor = Predictor(model)
    for path, faces in expected_faces.items():
        for face, expected in zip(predictor(image_root / path)["faces"], faces, strict=True):
            for name, value in expected.items():
                assert face[name] == pytest.approx(value, abs=2e-3), (path, name)


def test_dataset_opens_with_the_fingerprint_that_its_run_recorded(release):
    dataset = PreparedDataset.open(release / "data")
    assert len(dataset.rows) == read_json(release / "data" / "dataset.json")["count"] == 40
    assert dataset.fingerprint == read_json(release / "run" / "run.json")["data_fingerprint"]


@pytest.mark.parametrize("name", ["run", "model"])
def test_version_1_model_gives_same_predictions(image_root, name):
    assert_same_predictions(FIXTURES / "version1" / name, read_json(FIXTURES / "version1" / "answers.json"), image_root)


@pytest.mark.parametrize("name", ["run", "model", "score", "regrouped"])
def test_version_2_model_gives_same_predictions(image_root, name):
    expected = read_json(FIXTURES / "version2" / "predictions.json")[name.replace("model", "run")]
    assert_same_predictions(FIXTURES / "version2" / name, expected, image_root)


@pytest.mark.parametrize("name", ["score", "regrouped"])
def test_version_2_run_with_fine_age_bins_is_rebuilt_in_keras(name, tmp_path):
    run = FIXTURES / "version2" / name
    tfagegender.evaluate(run, FIXTURES / "version2" / "data2", tmp_path)
    expected = read_probabilities(run / "predictions.csv")
    assert read_probabilities(tmp_path / "predictions.csv") == pytest.approx(expected, abs=1e-4)


def test_run_is_evaluated_exported_and_trained_from(release, tmp_path):
    run, data = release / "run", release / "data"
    metrics = tfagegender.evaluate(run, data, tmp_path / "scores")
    assert metrics["age_confusion"] == read_json(run / "metrics.json")["age_confusion"]
    expected = read_probabilities(run / "predictions.csv")
    assert read_probabilities(tmp_path / "scores" / "predictions.csv") == pytest.approx(expected, abs=1e-4)
    tfagegender.export(run, release / "model", format="onnx", data=data, overwrite=True)
    tfagegender.train(data, tmp_path / "child", weights=run, **SETTINGS | {"epochs": 1})
    for model in (release / "model", tmp_path / "child"):
        assert Predictor(model).settings["detector"] == read_json(data / "dataset.json")["detector"]


def test_unfinished_run_resumes_with_its_stored_settings(release):
    tfagegender.train(release / "data", release / "unfinished", **SETTINGS)
    resumed, uninterrupted = (read_json(release / name / "history.json") for name in ("unfinished", "run"))
    # Version 1 augmented with other random numbers.
    tolerance = 0.1 if release.name == "version1" else 1e-3
    for name in ("train/loss/age_center", "train/loss/total"):
        assert [epoch[name] for epoch in resumed] == pytest.approx([epoch[name] for epoch in uninterrupted], tolerance)
    metadata = read_json(release / "unfinished" / "model.json")
    assert (metadata["age_head"], metadata["ear_optional"]) == ("groups", release.name == "version2")
