"""New environments outside the checkout, filled from each pyproject.toml alone."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.helpers import PORTRAIT, ROOT
from tfagegender import Predictor

requires_downloads = pytest.mark.skipif(
    not os.environ.get("TFAGEGENDER_TEST_INSTALLS"), reason="set TFAGEGENDER_TEST_INSTALLS=1 to download 1 GB"
)


def run_command(directory, *command, exit_code=0):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == exit_code, process.stderr
    return process


def install_packages(directory, *arguments):
    if not (directory / "env").exists():
        run_command(directory, sys.executable, "-m", "venv", "env")
    run_command(directory, "env/bin/pip", "install", "--quiet", *arguments)


def assert_predicts(directory):
    result = json.loads(run_command(directory, "env/bin/tfagegender", "predict", "--format=jsonl", PORTRAIT).stdout)
    (face,), (expected,) = result["faces"], Predictor()(PORTRAIT)["faces"]
    assert face["box"] == expected["box"]
    assert face["age_probabilities"] == pytest.approx(expected["age_probabilities"], abs=1e-4)


@requires_downloads
def test_wheel_and_git_installs_predict_and_train(tmp_path):
    run_command(ROOT, sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}")
    for source in ([next(tmp_path.glob("*.whl"))], ["--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"]):
        install_packages(tmp_path, "--no-compile", *source)
        assert_predicts(tmp_path)
        assert "Finished" in run_command(tmp_path, "env/bin/tfagegender", "train", "--epochs=1").stdout


@requires_downloads
def test_light_install_is_small_matches_predictions_and_reports_missing_extras(tmp_path):
    install_packages(tmp_path, f"git+{ROOT.as_uri()}#subdirectory=lite")
    assert sum(path.lstat().st_size for path in (tmp_path / "env").rglob("*")) < 400e6
    assert_predicts(tmp_path)
    hints_by_command = {"train": "pip install .", "track a.mp4": "lite[video]", "serve": "lite[server]"}
    for command, hint in hints_by_command.items():
        (line,) = run_command(tmp_path, "env/bin/tfagegender", *command.split(), exit_code=1).stderr.splitlines()
        assert hint in line


def test_both_projects_require_tested_versions():
    pins = dict(re.findall(r"(.+)==(.+)", (ROOT / "requirements.txt").read_text()))
    full, light = (
        tomllib.loads((ROOT / directory / "pyproject.toml").read_text())["project"] for directory in (".", "lite")
    )
    extras = light["optional-dependencies"]
    for requirement in [
        *full["dependencies"],
        *light["dependencies"],
        *extras["heic"],
        *extras["video"],
        *extras["server"],
    ]:
        name, min_version = re.match(r"(.+)>=([\d.]+)", requirement).groups()
        assert pins[name].startswith(min_version)


def test_make_reports_wrong_python_version(tmp_path):
    for name in ("Makefile", ".python-version", "requirements.txt", "pyproject.toml"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    assert "uv python install 3.14" in run_command(tmp_path, "make", "demo", "PYTHON=false", exit_code=2).stdout
