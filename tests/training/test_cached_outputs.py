"""Frozen backbones and teachers, whose outputs are computed once."""

import os
from pathlib import Path

import numpy as np
import pytest

import tfagegender
from tests.helpers import TINY_CONFIG, read_csv, read_json
from tfagegender import UserError


def read_probabilities(directory):
    rows = read_csv(directory / "predictions.csv")
    return np.array([[float(value) for name, value in row.items() if name.startswith("p_")] for row in rows])


def test_cached_features_give_predictions_of_whole_model_and_are_reused(
    prepared_data, trained_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("TFAGEGENDER_CACHE", str(tmp_path / "cache"))
    settings = TINY_CONFIG | {"fusion": "feature", "weights": trained_run, "frozen_stages": 5, "inherit_answers": False}
    tfagegender.train(prepared_data, tmp_path / "first", **settings | {"max_train_rows": 30})
    assert "Computing the face features of 50 rows" in capsys.readouterr().err
    tfagegender.train(prepared_data, tmp_path / "second", **settings)
    assert "Computing the face features of 50 rows" in capsys.readouterr().err

    next((tmp_path / "cache").glob("*/*.safetensors")).write_bytes(b"damaged")
    tfagegender.train(prepared_data, tmp_path / "third", **settings)
    assert capsys.readouterr().err.count("Computing the") == 1
    tfagegender.evaluate(tmp_path / "third", output=tmp_path / "scores")
    for name in ("second", "scores"):
        np.testing.assert_allclose(
            read_probabilities(tmp_path / name), read_probabilities(tmp_path / "third"), atol=1e-4
        )


def test_student_learns_from_teacher_alone(prepared_data, trained_run, tmp_path):
    settings = TINY_CONFIG | {"teacher": trained_run, "teacher_weight": 1, "order_loss": 0, "epochs": 6}
    tfagegender.train(prepared_data, tmp_path, **settings)
    first_epoch, *_, last_epoch = read_json(tmp_path / "history.json")
    for task in ("age", "gender"):
        assert last_epoch[f"train/loss/{task}_distillation"] < 0.7 * first_epoch[f"train/loss/{task}_distillation"]
    assert any(Path(os.environ["TFAGEGENDER_CACHE"]).iterdir())


def test_rows_that_trained_teacher_leave_validation_and_test(prepare_synthetic, trained_run, tmp_path):
    resplit_data = prepare_synthetic(seed=5, holdout=0.33)
    metrics = tfagegender.train(resplit_data, tmp_path, teacher=trained_run, **TINY_CONFIG)
    assert metrics["left_out"]["trained_on_before"] > 2 * metrics["count"]


def test_missing_teacher_is_rejected_before_anything_is_written(prepared_data, tmp_path):
    with pytest.raises(UserError, match="nowhere does not exist"):
        tfagegender.train(prepared_data, tmp_path / "run", teacher="nowhere", **TINY_CONFIG)
    assert not (tmp_path / "run").exists()
