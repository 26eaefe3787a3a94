import json
import shutil

import numpy as np
import pytest
import yaml

import tfagegender
from tests.helpers import ROOT, TINY_CONFIG, read_csv, read_json
from tfagegender import Predictor, UserError

VARIANTS = {
    "face": {},
    "broken": {"weights": "no/such/run"},
    "ear": {"view": "ear"},
    "score": {"fusion": "score"},
    "adapted": {"view": "ear", "adapt": True, "unrelated_subjects": True},
}


def test_sweep_reuses_runs_and_records_failures(prepare_synthetic, tmp_path):
    data, output, config = prepare_synthetic(folds=3), tmp_path / "sweep", tmp_path / "sweep.yaml"
    variants = {name: {"adapt": False} | settings for name, settings in VARIANTS.items()}
    sweep_config = {"base": TINY_CONFIG, "grid": {"scheme": variants}, "folds": [1], "paper": {"ear": {"age": 60.97}}}
    config.write_text(yaml.safe_dump(sweep_config | {"adaptation": {"where": "site==south"}}, sort_keys=False))
    with pytest.raises(UserError, match="--data=data=DIRECTORY,ears=DIRECTORY"):
        tfagegender.sweep(config, data, output)

    result = tfagegender.sweep(config, f"heads={data},ears={data}", output)
    assert result["failed"] == ["broken"]
    assert "60.97%" in (output / "results.md").read_text()
    runs = {row["variant"]: output / "runs" / row["run"] for row in read_csv(output / "runs.csv")}
    # Score fusion trained no run of its own, and the face run used only the rows with an ear.
    assert len(list((output / "runs").glob("**/history.json"))) == len(runs) + 1
    assert read_json(runs["face"] / "splits.json") == read_json(runs["ear"] / "splits.json")
    score_metrics = read_json(runs["score"] / "metrics.json")
    assert score_metrics["score_rules"]["basic"]["age_accuracy"] == score_metrics["age_accuracy"]
    entries = {entry["variant"]: entry for entry in read_csv(output / "results.csv")}
    test_paths = {row["path"] for row in read_csv(runs["adapted"] / "predictions.csv")}
    is_correct = [
        row["age_true"] == row["age_predicted"]
        for row in read_csv(runs["face"] / "predictions.csv")
        if row["path"] in test_paths
    ]
    assert float(entries["face"]["age"]) == pytest.approx(np.mean(is_correct))
    assert read_json(runs["adapted"] / "metrics.json")["left_out"]["trained_on_before"] > 0

    modification_times = {path: path.stat().st_mtime_ns for path in output.glob("runs/*/metrics.json")}
    assert tfagegender.sweep(config, {"heads": data, "ears": data}, output)["markdown"] == result["markdown"]
    assert modification_times == {path: path.stat().st_mtime_ns for path in output.glob("runs/*/metrics.json")}

    (ear,) = Predictor(runs["ear"], detector="none")(np.zeros((50, 30, 3), np.uint8))["faces"]
    assert ear["ear_box"] == [0, 0, 30, 50]
    assert ear["gender"] in ("female", "male")


def run_sweep(grid, data, directory, **base):
    (directory / "grid.yaml").write_text(yaml.safe_dump({"base": TINY_CONFIG | base, "grid": grid}))
    result = tfagegender.sweep(directory / "grid.yaml", data, directory / "sweep")
    return result, [row["run"] for row in read_csv(directory / "sweep" / "runs.csv")]


@pytest.mark.parametrize("grid", [{"seed": [0, 1]}, {"require_ear": [False, True]}])
def test_sweep_trains_one_run_for_each_variant(prepared_data, tmp_path, grid):
    assert len(set(run_sweep(grid, prepared_data, tmp_path)[1])) == 2


def test_sweep_rejects_fold_axis_and_notes_pooled_folds(prepare_synthetic, tmp_path):
    data = prepare_synthetic(folds=3)
    with pytest.raises(UserError, match="list the folds under 'folds'"):
        run_sweep({"fold": [0, 1]}, data, tmp_path)
    assert "validation rows are another fold's test rows" in run_sweep({"dropout": [0]}, data, tmp_path)[0]["markdown"]


def test_run_id_depends_on_parent_weights_but_not_on_absent_default_settings(prepared_data, tmp_path):
    def list_run_names():
        return run_sweep({"dropout": [0]}, prepared_data, tmp_path, weights=str(tmp_path / "parent"))[1]

    tfagegender.train(prepared_data, tmp_path / "parent", **TINY_CONFIG)
    (first,) = list_run_names()
    metadata_path = tmp_path / "sweep" / "runs" / first / "run.json"
    metadata = read_json(metadata_path)
    del metadata["settings"]["erase"]
    metadata_path.write_text(json.dumps(metadata))
    assert list_run_names() == [first]
    tfagegender.train(prepared_data, tmp_path / "parent", overwrite=True, seed=1, **TINY_CONFIG)
    assert list_run_names() != [first]


def test_sweep_reuses_finished_run_of_format_version_2(tmp_path):
    fixtures = ROOT / "tests" / "storage" / "version2"
    run = shutil.copytree(fixtures / "run", tmp_path / "sweep" / "runs" / "old")
    (tmp_path / "sweep" / "runs.csv").write_bytes(b"data,variant,fold,seed,run\r\n")
    settings = read_json(run / "run.json")["settings"]
    report, run_names = run_sweep({"seed": [settings["seed"]]}, fixtures / "data", tmp_path, **settings)
    assert (run_names, report["failed"]) == (["old"], [])
    (entry,), metrics = report["entries"], read_json(run / "metrics.json")
    assert entry["age"] == metrics["age_accuracy"]
    assert entry["validation"] == pytest.approx(np.mean(list(metrics["validation"].values())))
