"""`--resume` and `--overwrite` never lose a finished result."""

import os
import shutil
from pathlib import Path

import pytest

import tfagegender
from tests.helpers import read_csv
from tests.inference.images import BLANK_IMAGE
from tfagegender import UserError
from tfagegender.storage import prediction_journal
from tfagegender.workflows.predict import stream_predictions

IMAGE_PATHS = ["b/1.jpg", "b/2.jpg", "b/2023/1.jpg"]


@pytest.fixture(params=["o.csv", "o.jsonl"])
def finished_job(image_directory, request):
    """The options of a finished job over a list file, and its output's content."""
    Path("list.txt").write_text("\n".join(IMAGE_PATHS))
    options = {"list_file": "list.txt", "output": request.param}
    tfagegender.predict(**options)
    return options, Path(request.param).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model": "ear"}, "the model was"), ({"detector": "mtcnn"}, "detector was yunet and is now mtcnn")],
)
def test_resume_rejects_changed_settings(image_directory, change, message):
    tfagegender.predict("b/1.jpg", output="o.csv")
    with pytest.raises(UserError, match=message):
        tfagegender.predict("b", output="o.csv", resume=True, **change)
    assert len(read_csv(image_directory.parent / "o.csv")) == 1


@pytest.mark.parametrize("output", ["o.csv", "o.jsonl"])
def test_resume_repeats_modified_image_and_matches_equivalent_paths(image_directory, output):
    tfagegender.predict("b", output=output)
    BLANK_IMAGE.save(image_directory / "1.jpg")
    assert [result["status"] for result in tfagegender.predict("./b", output=output, resume=True)] == ["no_face"]
    lines = (image_directory.parent / output).read_text().splitlines()[-3:]
    assert [("2.jpg" in line, "no_face" in line) for line in lines] == [(True, False), (False, False), (False, True)]
    assert not tfagegender.predict(image_directory, output=output, resume=True)


@pytest.mark.parametrize("flag", ["resume", "overwrite"])
@pytest.mark.parametrize("content", ["my notes, with no line feed", "path,age\na.jpg,3\n"])
def test_predict_never_replaces_foreign_output(image_directory, flag, content):
    tfagegender.predict("b", output="o.csv")
    (image_directory.parent / "o.csv").write_text(content)
    with pytest.raises(UserError, match="not written by this command"):
        tfagegender.predict("b", output="o.csv", **{flag: True})
    assert (image_directory.parent / "o.csv").read_text() == content


def test_resume_rejects_edited_output_and_missing_journal(image_directory):
    tfagegender.predict("b", output="o.csv")
    with open("o.csv", "a") as file:
        file.write("my remark")
    with pytest.raises(UserError, match="was changed after"):
        tfagegender.predict("b", output="o.csv", resume=True)
    shutil.copy("o.csv", "copy.csv")
    with pytest.raises(UserError, match="is missing or corrupt"):
        tfagegender.predict("b", output="copy.csv", resume=True)
    assert (image_directory.parent / "o.csv").read_text().endswith("my remark")


def test_overwrite_keeps_old_output_until_complete_and_excludes_second_writer(image_directory):
    tfagegender.predict("b/1.jpg", output="o.csv")
    first = stream_predictions("b", output="o.csv", overwrite=True)
    next(first)
    with pytest.raises(UserError, match="Another process is writing"):
        tfagegender.predict("b", output="o.csv", resume=True)
    first.close()
    assert len(read_csv(image_directory.parent / "o.csv")) == 1
    assert len(tfagegender.predict("b", output="o.csv", resume=True)) == 2
    assert len(read_csv(image_directory.parent / "o.csv")) == 3


@pytest.mark.parametrize("extra_options", [{}, {"draw": "annotated", "crops": "crops"}])
def test_resume_keeps_results_of_missing_images(finished_job, extra_options, capsys):
    options, content = finished_job
    os.rename("b", "unmounted")
    assert not tfagegender.predict(**options, **extra_options, resume=True)
    assert Path(options["output"]).read_bytes() == content
    assert "Kept the earlier results of 3 images" in capsys.readouterr().err


def test_resume_keeps_result_of_corrupted_image_and_retries_it(finished_job):
    options, content = finished_job
    Path("b/1.jpg").write_bytes(b"corrupt")
    assert [result["status"] for result in tfagegender.predict(**options, resume=True)] == ["unreadable"]
    assert Path(options["output"]).read_bytes() == content
    BLANK_IMAGE.save("b/1.jpg")
    assert [result["status"] for result in tfagegender.predict(**options, resume=True)] == ["no_face"]
    assert Path(options["output"]).read_text().count("b/1.jpg") == 1


@pytest.mark.parametrize("missing_path", ["b", "b/2023"])
def test_overwrite_keeps_output_when_its_images_are_missing(finished_job, missing_path):
    options, content = finished_job
    os.rename(missing_path, "unmounted")
    with pytest.raises(UserError, match="was not replaced"):
        tfagegender.predict(**options, overwrite=True)
    assert Path(options["output"]).read_bytes() == content
    os.rename("unmounted", missing_path)
    tfagegender.predict(**options, resume=True)
    assert Path(options["output"]).read_bytes() == content
    assert not list(Path().glob("*partial*"))


def test_overwrite_accepts_image_that_was_already_unreadable(image_directory):
    Path("b/2.jpg").write_bytes(b"corrupt")
    tfagegender.predict("b", output="o.csv")
    tfagegender.predict("b", output="o.csv", overwrite=True, age_groups="0-17,18+")
    assert "age_probability_18+" in read_csv(Path("o.csv"))[0]


@pytest.mark.parametrize("function_name", ["compact_output", "write_journal"])
def test_resume_recovers_from_crash_while_dropping_superseded_results(finished_job, function_name, monkeypatch):
    """The first call of each function opens the job, and the second one closes it."""
    options, content = finished_job
    functions = [getattr(prediction_journal, function_name)]
    BLANK_IMAGE.save("b/2.jpg")
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(prediction_journal, function_name, lambda *arguments: functions.pop()(*arguments))
        tfagegender.predict(**options, resume=True)
    assert not tfagegender.predict(**options, resume=True)
    lines = Path(options["output"]).read_bytes().splitlines()
    assert lines[:-1] == [line for line in content.splitlines() if b"b/2.jpg" not in line]
    assert b"no_face" in lines[-1]


def test_resume_keeps_one_result_for_each_occurrence_of_repeated_image(image_directory):
    tfagegender.predict(["b/1.jpg"] * 2, output="o.csv")
    assert len(tfagegender.predict(["b/1.jpg"] * 3, output="o.csv", resume=True, draw="annotated")) == 3
    assert len(read_csv(Path("o.csv"))) == 3


def test_csv_with_columns_of_version_0_2_is_overwritten_but_not_resumed(image_directory, monkeypatch):
    columns = "path,status,face,x,y,width,height,score,ear_x,ear_y,ear_width,ear_height,age_group,age_probability"
    with monkeypatch.context() as patch:
        patch.setattr("tfagegender.inference.formatters._get_columns", lambda _: columns.split(","))
        tfagegender.predict("b/1.jpg", output="o.csv")
    with pytest.raises(UserError, match="other columns"):
        tfagegender.predict("b", output="o.csv", resume=True)
    tfagegender.predict("b", output="o.csv", overwrite=True)
    assert [bool(row["age"]) for row in read_csv(Path("o.csv"))] == [True] * 3
