"""Windows and macOS behavior, simulated on any platform."""

import csv
import io
import shutil
import subprocess
import sys

import pytest

import tfagegender
from tests.helpers import PORTRAIT, ROOT
from tfagegender import UserError
from tfagegender.cli.main import main
from tfagegender.core.console import quote_argument
from tfagegender.storage import manifest, staging


def test_redirected_windows_stdout_gets_utf8_csv_with_single_line_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PORTRAIT, "写真.jpg")
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", stdout)
    main(["predict", "*.jpg", "--format=csv"])
    text = stdout.buffer.getvalue().decode()
    assert (text.count("\r"), text.count("\r\n")) == (2, 2)
    assert [row["path"] for row in csv.DictReader(io.StringIO(text))] == ["写真.jpg"]


def test_track_receives_one_list_with_wildcards_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.mp4", "a.mp4"):
        (tmp_path / name).touch()
    calls = []
    monkeypatch.setitem(vars(tfagegender), "track", lambda sources, **_: calls.append(sources))
    main(["track", "*.mp4", "0", "rtsp://127.0.0.1/live?id=1"])
    assert calls == [["a.mp4", "b.mp4", "0", "rtsp://127.0.0.1/live?id=1"]]


@pytest.mark.parametrize(
    ("platform", "path", "expected"),
    [
        ("win32", r"C:\runs\demo", r"C:\runs\demo"),
        ("win32", r"C:\My Runs\R&D", r'"C:\My Runs\R&D"'),
        ("linux", "/my runs/$a", "'/my runs/$a'"),
    ],
)
def test_quote_argument_follows_platform_shell(platform, path, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert quote_argument(path) == expected


@pytest.mark.parametrize(("system", "script_directory"), [("Windows_NT", ".venv/Scripts"), ("", ".venv/bin")])
def test_makefile_uses_platform_script_directory(system, script_directory):
    commands = subprocess.check_output(["make", "--dry-run", "demo", f"OS={system}"], cwd=ROOT, text=True)
    assert f"{script_directory}/python train.py" in commands


@pytest.mark.parametrize("name", [".DS_Store", "._notes", "Thumbs.db", "desktop.ini"])
def test_directory_with_only_file_manager_metadata_counts_as_empty(tmp_path, name):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    (output_directory / name).write_text("metadata")
    with staging.stage_directory(str(output_directory), manifest.MODEL, overwrite=False) as staging_directory:
        shutil.copy(PORTRAIT, f"{staging_directory}/model.onnx")
    assert {path.name for path in output_directory.iterdir()} == {name, "model.onnx"}
    with pytest.raises(UserError, match="not written by this command"):
        staging.check_output(str(output_directory), manifest.MODEL, overwrite=True)
