import json
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagegender
from tests.helpers import TINY_CONFIG, read_csv, read_json, start_python, wait_for_exit, write_csv
from tfagegender import UserError
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.storage import filesystem
from tfagegender.storage.dataset_directory import PreparedDataset

WITH_TENSORFLOW_ALONE = """
import json, sys
import numpy as np, tensorflow as tf
predictions = {}
for run in sys.argv[1:]:
    model, views = tf.saved_model.load(f"{run}/saved_model"), dict(np.load(f"{run}/views.npz"))
    serve = model.signatures["serving_default"]
    assert serve(**{view: images[:1] for view, images in views.items()})["age"].shape == (1, 3)
    names = {task: [name.decode() for name in value.numpy()] for task, value in model.signatures["labels"]().items()}
    outputs = serve(**views)
    predictions[run] = {f"p_{t}_{n}": outputs[t][:, i].numpy().tolist() for t in names for i, n in enumerate(names[t])}
assert "tfagegender" not in sys.modules
print(json.dumps(predictions))
"""


def test_saved_model_of_each_fusion_matches_trained_model_in_fresh_process(prepared_data, trained_run, tmp_path):
    runs = [shutil.copytree(trained_run, tmp_path / "feature"), tmp_path / "score" / "face", tmp_path / "score" / "ear"]
    for fusion in ("spatial", "intensity", "channel", "score"):
        tfagegender.train(prepared_data, tmp_path / fusion, fusion=fusion, **TINY_CONFIG | {"report": True})
        runs.append(tmp_path / fusion)
    for directory in runs:
        views, rows = read_json(directory / "model.json")["views"], read_json(directory / "splits.json")["test"]
        np.savez(
            directory / "views.npz", **InputPipeline(PreparedDataset.open(prepared_data), rows, views, 32).load_images()
        )
    exit_code, output, stderr = wait_for_exit(start_python("-c", WITH_TENSORFLOW_ALONE, *runs))
    assert exit_code == 0, stderr
    for directory in runs:
        columns, trained = json.loads(output)[str(directory)], read_csv(directory / "predictions.csv")
        assert len(columns) == 5
        for name, values in columns.items():
            assert values == pytest.approx([float(row[name]) for row in trained], abs=1e-4)
    assert len(read_json(tmp_path / "score" / "metrics.json")["score_rules"]) == 5


def test_run_learns_and_keeps_best_validation_epoch(trained_run):
    metrics, history = read_json(trained_run / "metrics.json"), read_json(trained_run / "history.json")
    assert history[-1]["train/loss/total"] < 0.8 * history[0]["train/loss/total"]
    scores = [epoch["score"] for epoch in history]
    assert metrics["best_epoch"] == 1 + scores.index(max(scores))
    assert metrics["validation"]["gender_accuracy"] == history[metrics["best_epoch"] - 1]["validation/accuracy/gender"]
    assert metrics["left_out"] == {}
    assert {"count", "age_accuracy", "age_one_off", "gender_accuracy"} <= metrics.keys()


def test_tensorboard_gets_every_summary(trained_run):
    tags = {
        directory.name: set(EventAccumulator(str(directory)).Reload().Tags()["tensors"])
        for directory in (trained_run / "tensorboard").iterdir()
    }
    losses = {f"loss/{term}" for term in ("total", "age_cross_entropy", "age_order", "age_center", "gender_center")}
    assert losses | {"accuracy/age", "learning_rate", "images_per_second", "inputs"} <= tags["train"]
    assert {"accuracy/gender", "confusion/age"} <= tags["validation"] & tags["test"]
    assert np.loadtxt(trained_run / "tensorboard/test/embeddings.tsv").shape == (
        read_json(trained_run / "metrics.json")["count"],
        128,
    )


def test_fusion_on_data_without_ears_is_rejected_before_writing(prepare_synthetic, labels_file, tmp_path):
    rows = [[labels_file.parent / row["path"], row["subject"], row["gender"]] for row in read_csv(labels_file)]
    data = prepare_synthetic(write_csv(tmp_path / "faces.csv", [["path", "subject", "gender"], *rows]), detector="none")
    with pytest.raises(UserError, match=r"holds no ears.*--fusion=none"):
        tfagegender.train(data, tmp_path / "run", fusion="feature", **TINY_CONFIG)
    assert not (tmp_path / "run").exists()
    metrics = tfagegender.train(data, tmp_path / "run", **TINY_CONFIG)
    assert "gender_accuracy" in metrics
    assert "age_accuracy" not in metrics


def test_rows_that_trained_initial_weights_leave_validation_and_test(
    trained_run, prepared_data, prepare_synthetic, tmp_path
):
    resplit = prepare_synthetic(seed=5, holdout=0.33)
    metrics = tfagegender.train(resplit, tmp_path, weights=trained_run, **TINY_CONFIG)
    trained_subjects = {
        PreparedDataset.open(prepared_data).rows[row].subject for row in read_json(trained_run / "splits.json")["train"]
    }
    held_out = [row for row in PreparedDataset.open(resplit).rows if row.split != "train"]
    assert metrics["left_out"]["trained_on_before"] == sum(row.subject in trained_subjects for row in held_out)
    assert not trained_subjects & {row["subject"] for row in read_csv(tmp_path / "predictions.csv")}


def test_directories_may_be_in_bucket(labels_file, tmp_path, monkeypatch):
    """A file:// URL stands in for a bucket, once it is not resolved to a local path."""
    monkeypatch.setattr(filesystem, "resolve_path", str)
    data, run = f"file://{tmp_path}/data", f"file://{tmp_path}/run"
    for overwrite in (False, True):
        tfagegender.prepare(labels_file, data, crop_size=32, locate_ears=False, overwrite=overwrite)
        assert tfagegender.train(data, run, overwrite=overwrite, **TINY_CONFIG)["run"] == run
    assert (tmp_path / "run" / "saved_model" / "saved_model.pb").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"data", "run"}


@pytest.mark.parametrize("name", ["data/dataset.json", "run/run.json", "run/model.json"])
def test_newer_format_versions_are_rejected(name, prepared_data, trained_run, tmp_path):
    shutil.copytree(prepared_data, tmp_path / "data")
    shutil.copytree(trained_run, tmp_path / "run")
    (tmp_path / name).write_text(json.dumps(read_json(tmp_path / name) | {"format_version": 4}))
    with pytest.raises(UserError, match=f"{name} has format version 4.*upgrade"):
        tfagegender.evaluate(tmp_path / "run", tmp_path / "data")
