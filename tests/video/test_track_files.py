"""`track` on files and directories."""

import av
import numpy as np
import pytest

import tfagegender
from tests.helpers import read_csv, read_json
from tests.video.clips import FRAME_RATE, compose_frame, read_jsonl, write_clip
from tfagegender import UserError
from tfagegender.cli.main import main
from tfagegender.video.reader import VideoReader


@pytest.fixture
def video_directory(heads, backgrounds, tmp_path):
    directory = tmp_path / "videos"
    (directory / "later").mkdir(parents=True)
    both = compose_frame(backgrounds[0], (heads["female"], 20), (heads["male"], 300))
    write_clip(directory / "a.mkv", [both] * 3)
    (directory / "b.mp4").write_bytes(b"not a video")
    write_clip(directory / "c.mp4", backgrounds[:1] * 3)
    write_clip(directory / "later" / "a.mp4", [compose_frame(backgrounds[1], (heads["male"], 100))] * 3)
    (directory / "notes.txt").write_text("notes")
    return directory


def test_directory_gives_one_table_despite_an_unreadable_file(video_directory, tmp_path, capsys):
    paths = {name: tmp_path / name for name in ("tracks.csv", "frames.jsonl", "summary.json")}
    flags = [f"--{flag}={path}" for flag, path in zip(("output", "frames", "summary"), paths.values(), strict=True)]
    main(["track", str(video_directory), str(video_directory / "a.mkv"), *flags])
    first, second = str(video_directory / "a.mkv"), str(video_directory / "later" / "a.mp4")
    rows = read_csv(paths["tracks.csv"])
    assert [(row["path"], row["track"]) for row in rows] == [(first, "1"), (first, "2"), (second, "1")]
    assert [len(frame["faces"]) for frame in read_jsonl(paths["frames.jsonl"]) if frame["path"] == first] == [2] * 3
    summary = read_json(paths["summary.json"])
    assert (summary["track_count"], summary["status_counts"]) == (3, {"ok": 2, "unreadable": 1, "no_face": 1})
    male_count = sum(float(row["gender_probability_male"]) for row in rows)
    assert summary["gender_counts"]["male"] == pytest.approx(male_count, abs=1e-4)
    messages = capsys.readouterr().err
    assert "b.mp4 as a video" in messages
    assert ".txt 1" in messages


def test_draw_mirrors_a_directory_and_its_results_are_not_tracked(video_directory):
    drawn = video_directory / "drawn"
    first_tracks = tfagegender.track(video_directory, draw=drawn)
    names = {path.relative_to(drawn).as_posix() for path in drawn.rglob("*") if path.is_file()}
    assert names == {"a.mkv.mp4", "c.mp4", "later/a.mp4"}
    assert tfagegender.track(video_directory) == first_tracks
    with pytest.raises(UserError, match="there are 4 videos"):
        tfagegender.track(video_directory, draw=drawn / "all.mp4")


def test_earlier_output_survives_when_no_video_is_readable(video_directory, tmp_path):
    output = tmp_path / "tracks.jsonl"
    tracks = tfagegender.track(video_directory / "a.mkv", output=output)
    with pytest.raises(UserError, match="None of the 2 videos"):
        tfagegender.track([video_directory / "b.mp4", video_directory / "notes.txt"], output=output, overwrite=True)
    assert read_jsonl(output) == tracks != []


def test_two_real_clips_side_by_side_give_two_tracks(image_root, tmp_path):
    clips = (VideoReader(str(path)).read_frames(10) for path in sorted(image_root.glob("wild/videos/*")))
    frames = [np.hstack([left.pixels, right.pixels]) for left, right in zip(*clips, strict=False)]
    assert len(tfagegender.track(write_clip(tmp_path / "both.mp4", frames, 10))) == 2


def test_frames_give_merged_tracks_their_final_number(heads, backgrounds, tmp_path):
    frame = compose_frame(backgrounds[0], (heads["male"], 100))
    interruption = compose_frame(backgrounds[0], (heads["male"][:, ::-1, ::-1], 100))
    clip = write_clip(tmp_path / "a.mp4", [frame] * 4 + [interruption] * 3 + [frame] * 4)
    (track,) = tfagegender.track(clip, frames=tmp_path / "frames.jsonl")
    faces = [face for result in read_jsonl(tmp_path / "frames.jsonl") for face in result["faces"]]
    assert [(face["track"], face["age"]) for face in faces] == [(1, track["age"])] * 11


def test_draw_writes_every_frame_with_interpolated_boxes(heads, tmp_path):
    frames = [compose_frame(np.full((240, 480, 3), 200, np.uint8), (heads["male"], 20 * x)) for x in range(11)]
    tfagegender.track(write_clip(tmp_path / "a.mp4", frames), fps=4, draw=tmp_path / "drawn.mp4")
    left_edges = []
    for frame in VideoReader(str(tmp_path / "drawn.mp4")).read_frames():
        red, green, _ = frame.pixels.astype(int).transpose(2, 0, 1)
        left_edges.append(np.flatnonzero((green - red > 50).any(axis=0))[0])
    assert np.diff(left_edges) == pytest.approx([20] * 10, abs=4)


def test_rotated_video_with_uneven_timestamps_is_drawn_upright(heads, backgrounds, tmp_path):
    upright, timestamps = compose_frame(backgrounds[0], (heads["female"], 300)), [0, 1, 2, 3, 10, 11, 25]
    clip = write_clip(
        tmp_path / "a.mp4",
        [np.rot90(upright)] * len(timestamps),
        timestamps=timestamps,
        configure=lambda _, stream: stream.set_display_rotation(-90),
    )
    (track,) = tfagegender.track(clip, frames=tmp_path / "frames.jsonl", draw=tmp_path / "drawn.mp4")
    expected_times = [timestamp / FRAME_RATE for timestamp in timestamps]
    assert 300 < track["box"][0] < 420
    assert [frame["time"] for frame in read_jsonl(tmp_path / "frames.jsonl")] == expected_times
    with av.open(tmp_path / "drawn.mp4") as drawn:
        frames = list(drawn.decode(video=0))
        assert (drawn.streams.video[0].cctx.name, frames[0].format.name) == ("h264", "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx(expected_times)
    assert np.abs(frames[0].to_ndarray(format="rgb24") - upright.astype(int)).mean() < 10


def test_truncated_file_keeps_its_tracks_and_logs_a_warning(image_root, tmp_path, capsys):
    content = (image_root / "wild" / "videos" / "book.mkv").read_bytes()
    (tmp_path / "half.mkv").write_bytes(content[: len(content) // 2])
    (track,) = tfagegender.track(tmp_path / "half.mkv", fps=10)
    assert track["frames"] == pytest.approx(10 * (track["end"] - track["start"]) + 1, abs=1)
    assert "truncated" in capsys.readouterr().err


def test_overwrite_replaces_only_earlier_outputs(backgrounds, tmp_path):
    clip, other_clip = (write_clip(tmp_path / name, backgrounds[:1] * 2) for name in ("a.mp4", "holiday.mp4"))
    (tmp_path / "notes.csv").write_text("notes")
    for options in ({"draw": clip}, {"draw": other_clip}, {"output": tmp_path / "notes.csv"}):
        with pytest.raises(UserError, match=r"also an input|not written by this command"):
            tfagegender.track(clip, overwrite=True, **options)
    with pytest.raises(UserError, match="as a video"):
        tfagegender.track(tmp_path / "notes.csv")
    for _ in range(2):
        assert tfagegender.track(clip, draw=tmp_path / "b.mp4", output=tmp_path / "b.jsonl", overwrite=True) == []
    assert {path.name for path in tmp_path.iterdir()} == {"a.mp4", "holiday.mp4", "notes.csv", "b.mp4", "b.jsonl"}
