"""The `predict` command: its inputs, exit code and handling of failures."""

import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import tfagegender
from tests.helpers import PORTRAIT, read_csv, run_command, start_python, wait_for_exit
from tests.inference.images import PORTRAIT_IMAGE
from tfagegender import UserError
from tfagegender.detection.yunet import YuNet
from tfagegender.inference.formatters import flatten_results


def test_predict_walks_directory_and_counts_skipped_files(image_directory, capsys):
    (image_directory.parent / "elsewhere").mkdir()
    for name in ("elsewhere/linked.jpg", "b/3.mpo", "b/IMG_4", "b/5.cr2"):
        shutil.copy(PORTRAIT, name)
    (image_directory / "link").symlink_to("../elsewhere")
    (image_directory / "loop").symlink_to(".")
    os.mkfifo(image_directory / "pipe.jpg")
    statuses = {os.path.basename(result["path"]): result["status"] for result in tfagegender.predict("b")}
    assert statuses == dict.fromkeys(["1.jpg", "2.jpg", "3.mpo", "IMG_4", "linked.jpg"], "ok") | {
        "pipe.jpg": "unreadable"
    }
    assert "Skipped 1 files that are not images in a supported format: .cr2 1" in capsys.readouterr().err


@pytest.mark.parametrize("text", ['\ufeff"b\\1.jpg"\r\n\r\n b/2.jpg \r\n', "b/1.jpg\rb/2.jpg", "~/b/1.jpg\n~/b/2.jpg"])
def test_list_file_accepts_windows_text_and_home_directory(image_directory, text, monkeypatch):
    monkeypatch.setenv("HOME", str(image_directory.parent))
    (image_directory.parent / "list.txt").write_bytes(text.encode())
    tfagegender.predict(list_file="~/list.txt", output="~/a.csv", draw="~/d")
    assert [row["status"] for row in read_csv(image_directory.parent / "a.csv")] == ["ok", "ok"]
    assert (image_directory.parent / "d" / "2.jpg").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"list_file": "nul.txt"}, "NUL characters"),
        ({"paths": "b", "draw": "loop"}, "Cannot write"),
        ({"paths": "b", "columns": "x=left"}, "add --boxes"),
        ({"paths": "b", "summary": "summary.txt"}, "end --summary in"),
        ({"paths": "b", "crops": "b/1.jpg"}, "not a directory"),
        ({"paths": "b", "workers": 0}, "workers is 0"),
        ({"paths": "b/*.png"}, "does not exist"),
        ({"paths": "s3://bucket/a.jpg"}, "not a local path"),
        ({"paths": "b", "output": "s3://bucket/a.csv"}, "not a local path"),
        ({"paths": "b", "model": "s3://bucket/run"}, "not a local path"),
    ],
)
def test_predict_rejects_invalid_options(image_directory, options, message):
    (image_directory.parent / "nul.txt").write_text("b/1.jpg\0b/2.jpg")
    (image_directory.parent / "loop").symlink_to("loop")
    with pytest.raises(UserError, match=message):
        tfagegender.predict(**options)


def test_command_exits_1_without_readable_image_and_disables_telemetry(tmp_path):
    (tmp_path / "a.jpg").write_text("not an image")
    clean_environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    # The import is mocked, so that a regression in the variable cannot send telemetry from this test.
    check = "import os; from tfagegender.core import onnx_session as s; s.importlib.import_module = lambda _: 0; "
    check += "s.load_onnxruntime(); print(os.environ['ORT_DISABLE_TELEMETRY'])"
    for environment, expected in ((clean_environment, "1"), (clean_environment | {"ORT_DISABLE_TELEMETRY": "0"}, "0")):
        assert subprocess.check_output([sys.executable, "-c", check], env=environment, text=True).strip() == expected
    code, output, _ = run_command("predict", tmp_path / "a.jpg", env=clean_environment | {"HOME": str(tmp_path)})
    assert (code, "unreadable" in output) == (1, True)
    assert list(tmp_path.iterdir()) == [tmp_path / "a.jpg"]


@pytest.fixture
def mixed_directory(tmp_path):
    directory = tmp_path / "mixed_directory"
    for name in ("a/me.jpg", "b/me.jpg", "=1+1 é.JPG"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PORTRAIT, directory / name)
    Image.fromarray(np.hstack([PORTRAIT_IMAGE, PORTRAIT_IMAGE])).save(directory / "a" / "two.webp")
    Image.new("RGB", (1, 300)).save(directory / "blank.png")
    (directory / "cut.jpg").write_bytes(PORTRAIT.read_bytes()[:9000])
    (directory / "empty.jpg").touch()
    (directory / "notes.txt").write_text("not an image")
    return directory


def test_predict_writes_csv_and_annotated_copies_for_mixed_inputs(mixed_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(mixed_directory)
    before = {path: path.read_bytes() for path in mixed_directory.rglob("*.*")}
    tfagegender.predict(
        ["=1+1 é.JPG", "a", "b", "blank.png", "cut.jpg", "empty.jpg", "notes.txt"],
        output=tmp_path / "out.csv",
        draw=tmp_path / "drawn",
    )
    rows = read_csv(tmp_path / "out.csv")
    assert [row["status"] for row in rows] == ["ok"] * 5 + ["no_face"] + ["unreadable"] * 3
    assert rows[0]["path"] == "'=1+1 é.JPG"
    assert all((tmp_path / "drawn" / name).exists() for name in ("a/me.jpg", "b/me.jpg", "a/two.webp.jpg"))
    with pytest.raises(UserError, match="would replace the input"):
        tfagegender.predict(mixed_directory, draw=mixed_directory, overwrite=True)
    with pytest.raises(UserError, match="already exists"):
        tfagegender.predict(mixed_directory, output=tmp_path / "out.csv")
    assert before == {path: path.read_bytes() for path in mixed_directory.rglob("*.*")}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_resume_continues_output_truncated_at_any_offset(mixed_directory, tmp_path, suffix):
    output = tmp_path / f"out.{suffix}"
    tfagegender.predict(mixed_directory, output=output)
    complete_content = output.read_bytes()
    for length in np.linspace(5, len(complete_content), 7).astype(int):
        output.write_bytes(output.read_bytes()[:length])
        repeated_results = tfagegender.predict(mixed_directory, output=output, resume=True)
        assert sorted(output.read_bytes().splitlines()) == sorted(complete_content.splitlines())
    assert {result["status"] for result in repeated_results} == {"unreadable"}


def test_command_prints_table_without_importing_tensorflow(tmp_path):
    (tmp_path / "list.txt").write_text(f"{PORTRAIT}\nmissing.jpg\n")
    code, output, imports = wait_for_exit(
        start_python("-X", "importtime", "-m", "tfagegender", "predict", f"--list_file={tmp_path}/list.txt")
    )
    assert (code, len(output.splitlines())) == (0, 3)
    assert "unreadable" in output.splitlines()[2]
    assert "tensorflow" not in imports


@pytest.mark.parametrize("error", [SyntaxError("not a TIFF file"), MemoryError(), cv2.error("assertion\nfailed")])
def test_job_continues_whatever_one_image_raises(image_directory, monkeypatch, error):
    def detect_or_raise(self, image, *arguments, detect=YuNet.detect):
        if image.bounds.width == 100:
            raise error
        return detect(self, image, *arguments)

    Image.new("RGB", (100, 100)).save("b/2.jpg")
    monkeypatch.setattr(YuNet, "detect", detect_or_raise)
    results = tfagegender.predict("b", output="o.csv")
    assert [result["status"] for result in results] == ["ok", "unreadable", "ok"]
    assert results[1]["error"].startswith(type(error).__name__)
    assert "\n" not in results[1]["error"]


def test_predict_expands_wildcards_and_keeps_brackets_literal(image_directory):
    image_directory.rename("[b]")
    assert [result["path"] for result in tfagegender.predict("[b]/*.jpg")] == ["[b]/1.jpg", "[b]/2.jpg"]
    assert len(tfagegender.predict("[b]/**/1.jp?")) == 2


def test_flatten_results_matches_csv_rows(mixed_directory, tmp_path):
    results = tfagegender.predict(mixed_directory, output=tmp_path / "o.csv")
    rows, csv_rows = flatten_results(results), read_csv(tmp_path / "o.csv")
    assert [row["status"] for row in rows].count("ok") == 5
    for row, csv_row in zip(rows, csv_rows, strict=True):
        assert list(row) == list(csv_row)
        cells = {key: "" if value is None else str(value) for key, value in row.items()}
        assert cells | {"ear_used": cells["ear_used"].lower()} == csv_row
    assert flatten_results(results[0]) == rows[:1]
