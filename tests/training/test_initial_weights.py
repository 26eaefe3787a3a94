"""Training from trained models, and predicting without an ear."""

import numpy as np
import pytest

import tfagegender
from tests.helpers import PORTRAIT, TINY_CONFIG, read_json
from tfagegender import Predictor
from tfagegender.core.age_distribution import AgeDecoder
from tfagegender.core.config import EAR_LOGIT_WEIGHTS, TrainConfig, build_train_config, read_config_file
from tfagegender.core.images import LazyImage
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage.dataset_directory import PreparedDataset

CROP = LazyImage(PORTRAIT).get_pixels()[100:356:2, 140:396:2][None].copy()
FEATURE_FUSION = TINY_CONFIG | {"fusion": "feature"}


@pytest.fixture(scope="module")
def shipped_outputs():
    return {view: tfagegender.load_model(view).predict_probabilities({view: CROP}) for view in ("face", "ear")}


def test_default_fusion_starts_with_predictions_of_shipped_models(prepared_data, shipped_outputs):
    model, face, ear = tfagegender.create_model(prepared_data, fusion="feature"), *shipped_outputs.values()
    without_ear = model.predict_probabilities({"face": CROP, "ear": 0 * CROP})
    with_ear = model.predict_probabilities({"face": CROP, "ear": CROP})
    for name, task in (("age_distribution", "age"), ("gender", "gender")):
        np.testing.assert_allclose(without_ear[name], face[name], atol=1e-4)
        product = face[name].numpy() * ear[name].numpy() ** EAR_LOGIT_WEIGHTS[task]
        np.testing.assert_allclose(with_ear[name], product / product.sum(), atol=1e-4)


def test_groups_head_starts_near_shipped_years_head(prepared_data, shipped_outputs):
    model = tfagegender.create_model(prepared_data, age_head="groups")
    expected = AgeDecoder(model.metadata.labels["age"], "years").regroup(
        shipped_outputs["face"]["age_distribution"].numpy()
    )
    np.testing.assert_allclose(model.predict_probabilities({"face": CROP})["age"], expected, atol=0.06)


def test_defaults_depend_on_initial_weights_and_paper_configs_override_them():
    assert build_train_config({}).learning_rate < build_train_config({"weights": "imagenet"}).learning_rate
    assert build_train_config({"weights": "imagenet"}).learning_rate == TrainConfig.learning_rate
    assert build_train_config({"backbone": "resnet18"}).weights == "imagenet"
    paper = build_train_config(read_config_file("ear_paper").train, {"backbone": "mobilenet_v3"})
    assert (paper.weights, paper.required_views, paper.age_head) == ("imagenet", ("face", "ear"), "groups")


def test_train_keeps_initial_weights_when_validation_accuracy_drops(prepared_data, trained_run, tmp_path, capsys):
    settings = FEATURE_FUSION | {"optimizer": "sgd", "learning_rate": 3, "schedule": "constant"}
    metrics = tfagegender.train(prepared_data, tmp_path, weights=trained_run, **settings)
    assert metrics["best_epoch"] == 0
    assert metrics["gender_confusion"] == read_json(trained_run / "metrics.json")["gender_confusion"]
    assert f"the face tower from {trained_run} and the ear tower from {trained_run}." in capsys.readouterr().err


@pytest.mark.parametrize(("initial", "trained", "best_epoch"), [(0.5, 0.51, 0), (0.5, 0.9, 1), (1.0, 1.0, 0)])
def test_epoch_must_beat_initial_weights_by_standard_error(
    prepared_data, trained_run, tmp_path, monkeypatch, initial, trained, best_epoch
):
    accuracies = iter([initial, initial, trained, trained])
    monkeypatch.setattr("tfagegender.training.validation.compute_accuracy", lambda *_: next(accuracies))
    assert tfagegender.train(prepared_data, tmp_path, weights=trained_run, **FEATURE_FUSION)["best_epoch"] == best_epoch


def test_keep_last_epoch_overrides_validation_scores(prepared_data, trained_run, tmp_path, monkeypatch):
    accuracies = iter([0.9, 0.9, 0.8, 0.8, 0.5, 0.5])
    monkeypatch.setattr("tfagegender.training.validation.compute_accuracy", lambda *_: next(accuracies))
    settings = FEATURE_FUSION | {"epochs": 2, "keep_last_epoch": True}
    assert tfagegender.train(prepared_data, tmp_path, weights=trained_run, **settings)["best_epoch"] == 2


def test_validation_rows_of_parent_stay_excluded_from_child_scores(prepared_data, trained_run, labels_file, tmp_path):
    header, *lines = labels_file.read_text().splitlines()
    parent_rows = read_json(trained_run / "splits.json")
    dataset = PreparedDataset.open(prepared_data)
    splits = {dataset.rows[row].path: split for split, rows in parent_rows.items() for row in rows}
    # The child validates on the parent's test rows, and never sees the parent's validation rows.
    subjects = sorted({dataset.rows[row].subject for row in parent_rows["test"]})
    rows = [f"{header},split"]
    for line in lines:
        name, subject = line.split(",")[:2]
        split = splits[str(labels_file.parent / name)]
        if split != "validation":
            rows.append(f"{labels_file.parent}/{line},{'validation' if subject in subjects[:2] else split}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    tfagegender.prepare(tmp_path / "labels.csv", tmp_path / "data", age_groups="0-19,20-49,50+", crop_size=32)
    tfagegender.train(tmp_path / "data", tmp_path / "child", weights=trained_run, **FEATURE_FUSION)
    metrics = tfagegender.evaluate(tmp_path / "child", prepared_data, tmp_path / "scores", split="all")
    assert metrics["left_out"]["chose_the_epoch"] == len(parent_rows["validation"]) + 4


def test_tower_that_starts_from_other_view_is_described(prepared_data, tmp_path):
    tfagegender.train(prepared_data, tmp_path, view="ear", **TINY_CONFIG)
    initial_weights = InitialWeights.load(build_train_config(TINY_CONFIG, {"face_weights": str(tmp_path)}))
    assert initial_weights.descriptions == {"face": f"the ear tower of {tmp_path}, which has no face tower"}


@pytest.mark.parametrize(("fusion", "hide_ears"), [("score", None), ("spatial", None), ("feature", 0)])
def test_fusion_predicts_without_ear_only_if_trained_with_ear_dropout(prepared_data, tmp_path, fusion, hide_ears):
    metrics = tfagegender.train(prepared_data, tmp_path, fusion=fusion, hide_ears=hide_ears, **TINY_CONFIG)
    crop = np.full((80, 80, 3), 128, np.uint8)
    (face,) = Predictor(tmp_path, detector="none")(crop)["faces"]
    assert not face["ear_used"]
    if hide_ears == 0:
        assert (face["error"], face["age"], face["gender"]) == ("no_ear", None, None)
        assert metrics["left_out"] == {"no_ear": 10}
    else:
        assert (face["gender"] in ("female", "male"), metrics["left_out"]) == (True, {})
    if fusion == "score":
        (face_only,) = Predictor(tmp_path / "face", detector="none")(crop)["faces"]
        assert face["age_probabilities"] == pytest.approx(face_only["age_probabilities"], abs=1e-4)
