"""`--summary`."""

import re
from pathlib import Path

import pytest

import tfagegender
from tests.helpers import read_csv, read_json
from tests.inference.images import BLANK_IMAGE, create_crowd
from tfagegender import UserError
from tfagegender.inference.summary import PredictionSummary, resolve_summary_path

LABELS = {"age": ["0-19", "20+"], "gender": ["female", "<b>male"]}


def create_prediction(age=None, gender=None):
    tasks = {"age": age, "gender": gender}
    return {f"{task}_probabilities": p and dict(zip(LABELS[task], p, strict=True)) for task, p in tasks.items()}


def test_summary_matches_worked_values(tmp_path):
    summary = PredictionSummary(LABELS, tmp_path / "<i>run", units=("video", "track"))
    tracks = [create_prediction([0.25, 0.75], [0.8, 0.2]), create_prediction([1, 0], [0.5, 0.5]), create_prediction()]
    summary.add_result({"status": "ok", "faces": tracks})
    summary.add_input("unreadable")
    for name in ("summary.json", "summary.html"):
        summary.write(resolve_summary_path(tmp_path / name, overwrite=False), overwrite=False)
    counts = read_json(tmp_path / "summary.json")
    assert (counts["video_count"], counts["track_count"], counts["unclassified_count"]) == (2, 3, 1)
    assert counts["age_counts"] == {"0-19": 1.25, "20+": 0.75}
    assert counts["gender_counts"] == {"female": 1.3, "<b>male": 0.7}
    assert counts["age_gender_counts"] == {
        "0-19": {"female": 0.7, "<b>male": 0.55},
        "20+": {"female": 0.6, "<b>male": 0.15},
    }
    page = (tmp_path / "summary.html").read_text()
    assert re.findall(r"--fraction: ([\d.]+)", page) == ["0.8571", "0.2143", "1.0000", "0.7857"]
    assert not re.search(r"<b>male|<i>|<script|https?:|src=", page)
    assert str(tmp_path) not in page


@pytest.mark.parametrize("task", ["age", "gender"])
@pytest.mark.parametrize("face_count", [0, 2])
def test_summary_supports_single_task_model_and_empty_job(tmp_path, task, face_count):
    summary = PredictionSummary({task: LABELS[task]}, "run", synthetic=True)
    summary.add_result({"status": "ok", "faces": [create_prediction(**{task: [0.25, 0.75]})] * face_count})
    counts = summary.to_dict()
    assert list(counts[f"{task}_counts"].values()) == [0.25 * face_count, 0.75 * face_count]
    assert counts["age_gender_counts"] is None
    summary.write(str(tmp_path / "summary.html"), overwrite=False)
    assert "synthetic" in (tmp_path / "summary.html").read_text()


@pytest.mark.parametrize("output", ["o.csv", "o.jsonl"])
def test_summary_after_resume_equals_column_sums_of_whole_job(image_directory, output):
    create_crowd([256] * 3, (768, 300)).save("b/1.jpg")
    BLANK_IMAGE.save("b/blank.jpg")
    Path("b/empty.jpg").touch()
    tfagegender.predict("b", output="complete.csv", summary="complete.json")
    tfagegender.predict(["b/1.jpg", "b/blank.jpg", "b/empty.jpg"], output=output, summary="resumed.json")
    assert len(tfagegender.predict("b", output=output, summary="resumed.json", resume=True)) == 3
    rows = [row for row in read_csv(Path("complete.csv")) if row["face"]]
    for counts in (read_json(Path("complete.json")), read_json(Path("resumed.json"))):
        assert (counts["image_count"], counts["face_count"]) == (5, 5)
        assert counts["status_counts"] == {"ok": 3, "no_face": 1, "unreadable": 1}
        for task in ("age", "gender"):
            assert sum(counts[f"{task}_counts"].values()) == pytest.approx(5, abs=1e-3)
            for label, count in counts[f"{task}_counts"].items():
                assert count == pytest.approx(sum(float(row[f"{task}_probability_{label}"]) for row in rows))


@pytest.mark.parametrize(("name", "foreign_content"), [("s.json", '{"a": 1}'), ("s.html", "<!doctype html>\n<p>")])
def test_summary_replaces_only_earlier_summary_and_never_with_failure(image_directory, name, foreign_content):
    for overwrite in (False, True):
        tfagegender.predict("b/1.jpg", summary=name, overwrite=overwrite)
    content = Path(name).read_bytes()
    with pytest.raises(UserError, match="already exists"):
        tfagegender.predict("b", summary=name)
    Path("b/1.jpg").write_bytes(b"corrupt")
    with pytest.raises(UserError, match="was not replaced"):
        tfagegender.predict("b/1.jpg", summary=name, overwrite=True)
    assert Path(name).read_bytes() == content
    Path(name).write_text(foreign_content)
    with pytest.raises(UserError, match="not written by this command"):
        tfagegender.predict("b", summary=name, overwrite=True)
