import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import tfagegender
from tests.helpers import ROOT, read_csv, read_json, write_csv
from tfagegender import Predictor, UserError


def test_evaluate_reproduces_test_metrics_of_run(trained_run, tmp_path):
    metrics, expected = (
        tfagegender.evaluate(trained_run, output=tmp_path, by="site"),
        read_json(trained_run / "metrics.json"),
    )
    assert all(metrics[name] == expected[name] for name in ("count", "age_accuracy", "gender_confusion", "breakdown"))
    assert np.load(tmp_path / "embeddings.npz")["age"].shape == (expected["count"], 128)
    issues = read_csv(tmp_path / "label_issues.csv")
    assert sorted(row["path"] for row in issues) == sorted(
        row["path"] for row in read_csv(tmp_path / "predictions.csv")
    )
    with pytest.raises(UserError, match="already exists"):
        tfagegender.evaluate(trained_run, output=tmp_path)


def test_evaluate_excludes_training_rows_and_escapes_user_text(trained_run, prepare_synthetic, tmp_path):
    metrics, splits = (
        tfagegender.evaluate(trained_run, prepare_synthetic(seed=3), tmp_path),
        read_json(trained_run / "splits.json"),
    )
    assert metrics["left_out"] == {
        "trained_on_before": len(splits["train"]),
        "chose_the_epoch": len(splits["validation"]),
    }
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;north" in page
    assert "<b>" not in page
    assert "ear: gender" in page
    assert "://" not in page
    assert {row["site"] for row in read_csv(tmp_path / "predictions.csv")} == {"<b>north</b>", "'=south"}


def test_evaluate_excludes_or_flags_training_split(trained_run, tmp_path):
    assert (
        tfagegender.evaluate(trained_run, output=tmp_path / "all", split="all")["count"]
        == read_json(trained_run / "metrics.json")["count"]
    )
    assert tfagegender.evaluate(trained_run, output=tmp_path / "train", split="train")["seen_in"] == "train"
    assert "These rows trained the model" in (tmp_path / "train" / "report.html").read_text()


def test_evaluate_excludes_copies_of_pretrained_training_images(image_root, tmp_path):
    rows = [["file", "Age", "Sex"]]
    for split in ("train", "val"):
        for number, row in enumerate(read_csv(image_root / "fairface" / f"fairface_label_{split}.csv")[:30]):
            copy = Image.open(image_root / "fairface" / row["file"]).resize((180, 180))
            (ImageOps.mirror(copy) if number % 2 else copy).save(tmp_path / f"{split}{number}.jpg", quality=80)
            rows.append([f"{split}{number}.jpg", row["age"], row["gender"]])
    source = write_csv(tmp_path / "labels.csv", rows)
    metrics = tfagegender.evaluate("face", source=source, output=tmp_path / "scores", detector="none")
    assert (metrics["count"], sum(metrics["left_out"].values())) == (30, 30)
    assert all("val" in Path(row["path"]).name for row in read_csv(tmp_path / "scores" / "predictions.csv"))


def test_evaluate_source_matches_predict_in_years(image_root, tmp_path):
    rows = [row for row in read_csv(image_root / "side_views.csv") if row["source"] == "london" and row["age"]][::20]
    label_rows = [[image_root / row["path"], row["age"], row["gender"]] for row in rows]
    source = write_csv(tmp_path / "labels.csv", [["path", "age", "gender"], *label_rows, ["gone.jpg", 3, "f"]])
    metrics = tfagegender.evaluate("face", source=source, output=tmp_path / "scores", age_groups="0-24,25+")
    ages = [result["faces"][0]["age"] for result in Predictor().predict_many(path for path, *_ in label_rows)]
    errors = [abs(age - int(row["age"])) for age, row in zip(ages, rows, strict=True)]
    assert metrics["age_mean_error"] == pytest.approx(np.mean(errors), abs=0.4)
    assert (list(metrics["age_classes"]), metrics["left_out"]) == (["0-24", "25+"], {"missing_file": 1})


def test_evaluate_export_excludes_training_rows_of_source_run(trained_run, labels_file, tmp_path):
    tfagegender.export(trained_run, tmp_path / "model", format="onnx")
    metrics = tfagegender.evaluate(tmp_path / "model", source=labels_file, output=tmp_path / "scores")
    assert metrics["count"] == read_json(trained_run / "metrics.json")["count"]


def test_evaluate_rejects_other_crop_settings(trained_run, prepare_synthetic):
    with pytest.raises(UserError, match=r"--face_margin=-0\.01"):
        tfagegender.evaluate(trained_run, prepare_synthetic(face_margin=0))


def test_evaluate_requires_regrouping_only_for_groups_head(trained_run, prepare_synthetic, tmp_path):
    data = prepare_synthetic(age_groups="0-49,50+")
    metrics = tfagegender.evaluate(trained_run, data, tmp_path)
    assert list(metrics["age_classes"]) == ["0-49", "50+"]
    for row in read_csv(tmp_path / "predictions.csv"):
        assert row["age_predicted"] == ("50+" if float(row["years_predicted"]) >= 50 else "0-49")
    with pytest.raises(UserError, match=r"add --age_groups=0-49,50\+ to regroup"):
        tfagegender.evaluate(ROOT / "tests" / "storage" / "version2" / "run", data)


def test_evaluate_ignores_crop_settings_of_precropped_data(trained_run, prepare_synthetic, labels_file, tmp_path):
    rows = [[labels_file.parent / row["path"], row["subject"], row["gender"]] for row in read_csv(labels_file)]
    source = write_csv(tmp_path / "crops.csv", [["path", "subject", "gender"], *rows])
    data = prepare_synthetic(source, detector="none", face_margin=0.5)
    assert (
        tfagegender.evaluate(trained_run, data, tmp_path / "scores")["count"]
        == read_json(trained_run / "metrics.json")["count"]
    )


def test_fused_run_predicts_on_real_profile(trained_run, image_root):
    (face,) = Predictor(trained_run)(image_root / "london/neutral_left_profile/004_01.jpg")["faces"]
    assert sum(face["age_probabilities"].values()) == pytest.approx(1, abs=1e-3)
    assert face["ear_used"]
    assert face["ear_box"][0] > face["box"][0] + face["box"][2] / 2


def test_evaluate_reads_labels_from_file_names(image_root, tmp_path):
    (tmp_path / "images").mkdir()
    paths = sorted((image_root / "wild" / "years").iterdir())[::100]
    for path in paths:
        shutil.copy(path, tmp_path / "images")
    metrics = tfagegender.evaluate(
        "face", source=tmp_path / "images", output=tmp_path / "scores", filename_pattern=r"^(?P<age>\d+)_"
    )
    assert metrics["age_years_count"] == len(paths)
    for row in read_csv(tmp_path / "scores" / "predictions.csv"):
        assert Path(row["path"]).name.startswith(f"{row['years_true']}_")
