"""Tracks in real clips, and in synthetic clips where real heads follow known paths."""

import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.clips import FRAME_RATE, compose_frame
from tfagegender import Tracker
from tfagegender.core.age_distribution import YEAR_COUNT, AgeDecoder
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.detection.face import FaceDetection
from tfagegender.video.aggregation import apply_hysteresis
from tfagegender.video.appearance import Observation
from tfagegender.video.association import TRACK_TIMEOUT_SECONDS, TrackAssociator
from tfagegender.video.blending import extract_patch, is_blend
from tfagegender.video.file_tracking import is_confirmed
from tfagegender.video.frames import FrameSampler
from tfagegender.video.reader import VideoReader


def run_tracker(predictor, frames, frame_rate=FRAME_RATE):
    """Returns the confirmed tracks and each frame's faces."""
    tracker = Tracker(predictor)
    faces = [tracker.update(frame, time=index / frame_rate)["faces"] for index, frame in enumerate(frames)]
    return list(filter(is_confirmed, tracker.finish())), faces


def blend_images(first, second, weights):
    return [cv2.addWeighted(first, 1 - weight, second, weight, 0) for weight in weights]


@pytest.mark.parametrize("name", ["book", "sister"])
def test_update_gives_one_track_with_stable_labels_for_a_real_clip(image_root, default_predictor, name):
    reader = VideoReader(str(image_root / "wild" / "videos" / f"{name}.mkv"))
    tracker = Tracker(default_predictor)
    faces = [face for frame in reader.read_frames() for face in tracker.update(frame.pixels, frame.time)["faces"]]
    assert reader.warning is None
    (track,) = filter(is_confirmed, tracker.finish())
    faces = [face for face in faces if face["track"] == track["track"]]
    assert track["start"] == 0
    assert {face["gender"] for face in faces} == {track["gender"]}
    assert len(list(itertools.groupby(face["age_group"] for face in faces))) <= 2


@pytest.mark.parametrize(("name", "expected_count"), [("walking", 7), ("classroom", 4)])
def test_tracker_counts_the_people_in_a_real_clip_at_any_frame_rate(
    image_root, default_predictor, name, expected_count
):
    detector = Tracker(default_predictor)
    associators = {fps: (FrameSampler(fps), TrackAssociator(), []) for fps in (None, 2, 1)}
    for frame in VideoReader(str(image_root / "wild" / "group_videos" / f"{name}.mp4")).read_frames():
        detections = detector.detect_frame(LazyImage(frame.pixels), frame.time)
        for sampler, associator, tracks in associators.values():
            if sampler.select_frame(frame.time):
                tracks += associator.update(detections.observations, detections.signature, frame.time).ended_tracks
    for fps, (_, associator, tracks) in associators.items():
        tracks += associator.end_tracks()
        results = [
            {"start": track.start, "end": track.end, "frames": track.frame_count, "score": track.latest.face.score}
            for track in tracks
        ]
        assert sum(map(is_confirmed, results)) == expected_count, fps


@pytest.mark.parametrize("frame_rate", [2, 12])
def test_cuts_on_one_backdrop_give_one_track_for_each_person(default_predictor, portraits, frame_rate):
    frames = [portrait for portrait in portraits for _ in range(frame_rate)]
    tracks, _ = run_tracker(default_predictor, frames, frame_rate)
    assert [(track["start"], track["frames"]) for track in tracks] == [(index, frame_rate) for index in range(10)]


@pytest.mark.parametrize("frame_rate", [6, 16])
def test_dissolves_give_one_track_for_each_person(default_predictor, portraits, frame_rate):
    weights = [0] * frame_rate + np.linspace(0, 1, frame_rate // 2, endpoint=False).tolist()
    frames = [frame for pair in itertools.pairwise(portraits) for frame in blend_images(*pair, weights)]
    tracks, _ = run_tracker(default_predictor, frames + portraits[-1:] * frame_rate, frame_rate)
    assert [track["start"] for track in tracks] == pytest.approx([0, *np.arange(9) * 1.5 + 1.3], abs=0.25)


@pytest.mark.parametrize("frame_rate", [0.1, 2, FRAME_RATE])
def test_different_person_nearby_starts_a_new_track(default_predictor, heads, frame_rate):
    backdrop = np.full((240, 480, 3), 220, np.uint8)
    first, second = (compose_frame(backdrop, placement) for placement in zip(heads.values(), (60, 200), strict=True))
    tracks, _ = run_tracker(default_predictor, [first] * 3 + [second] * 3, frame_rate)
    assert [(track["gender"], track["frames"]) for track in tracks] == [("female", 3), ("male", 3)]


@pytest.mark.parametrize("weight", [0.25, 0.5, 0.75])
def test_is_blend_accepts_a_dissolve_and_rejects_motion(portraits, weight):
    def extract_patches(*images):
        return [extract_patch(LazyImage(image), Box(70, 70, 84, 84)) for image in images]

    first, last = portraits[:2]
    assert is_blend(*extract_patches(first, *blend_images(first, last, [weight]), last))
    assert not is_blend(*extract_patches(*(np.roll(first, round(30 * step), axis=1) for step in (0, weight, 1))))


def test_fade_to_dark_and_back_does_not_split_a_track(default_predictor, portraits):
    weights = [0, 0, *np.linspace(0, 1, 10), *np.linspace(1, 0, 10), 0, 0]
    tracks, _ = run_tracker(default_predictor, blend_images(portraits[0], np.zeros_like(portraits[0]), weights))
    assert len(tracks) == 1


@pytest.mark.parametrize("frame_rate", [2, FRAME_RATE])
@pytest.mark.parametrize(("gain", "offset"), [(0, 0), (0, 255), (1.8, 60)])
def test_flash_does_not_split_tracks(default_predictor, heads, backgrounds, frame_rate, gain, offset):
    frame = compose_frame(backgrounds[0], (heads["female"], 40), (heads["male"], 300))
    flash = cv2.convertScaleAbs(frame, alpha=gain, beta=offset)
    tracks, _ = run_tracker(default_predictor, [frame] * 4 + [flash] + [frame] * 4, frame_rate)
    assert [(track["start"], track["end"]) for track in tracks] == [(0, 8 / frame_rate)] * 2


@pytest.mark.parametrize(("returning_gender", "expected_count"), [("male", 1), ("female", 2)])
def test_face_hidden_for_four_seconds_resumes_only_its_own_track(
    default_predictor, heads, backgrounds, returning_gender, expected_count
):
    before, after = (compose_frame(backgrounds[0], (heads[gender], 100)) for gender in ("male", returning_gender))
    hidden = compose_frame(backgrounds[0], (np.full_like(heads["male"], 60), 100))
    tracks, _ = run_tracker(default_predictor, [before] * 4 + [hidden] * 8 + [after] * 4, frame_rate=2)
    assert len(tracks) == expected_count


def test_track_ends_after_the_timeout(default_predictor, heads, backgrounds):
    tracker = Tracker(default_predictor)
    tracker.update(compose_frame(backgrounds[0], (heads["male"], 100)), time=0)
    tracker.update(backgrounds[0], time=TRACK_TIMEOUT_SECONDS)
    assert not tracker.ended
    tracker.update(backgrounds[0], time=TRACK_TIMEOUT_SECONDS + 0.1)
    assert [track["end"] for track in tracker.ended] == [0]


def test_small_fast_face_gives_one_track(default_predictor, heads, backgrounds):
    head = cv2.resize(heads["male"], None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)
    frames = [compose_frame(backgrounds[0], (head, x)) for x in range(0, 390, 80)]
    (track,), _ = run_tracker(default_predictor, frames, frame_rate=5)
    assert track["frames"] == 5
    assert max(track["box"][2:]) < 70


@pytest.mark.parametrize("speed", [4, 12])
def test_crossing_faces_keep_their_tracks(default_predictor, heads, backgrounds, speed):
    frames = [
        compose_frame(backgrounds[0], (heads["female"], x), (heads["male"], 360 - x)) for x in range(0, 361, speed)
    ]
    tracks, faces = run_tracker(default_predictor, frames)
    first, last = (sorted(faces[index], key=lambda face: face["box"]) for index in (0, -1))
    assert sorted(track["gender"] for track in tracks) == ["female", "male"]
    assert [face["gender"] for face in first] == ["female", "male"]
    assert [face["track"] for face in last] == [face["track"] for face in reversed(first)]


def test_track_continues_behind_an_obstacle(default_predictor, heads, backgrounds):
    frames = [compose_frame(backgrounds[0], (heads["male"], x)) for x in range(0, 361, 8)]
    for frame in frames:
        frame[:, 180:300] = 30
    (track,), _ = run_tracker(default_predictor, frames)
    assert (track["start"], track["end"]) == (0, 45 / FRAME_RATE)
    assert track["frames"] < len(frames) - 4


def test_cut_ends_a_track_and_an_exposure_change_does_not(default_predictor, heads, backgrounds):
    first, second = (compose_frame(background, (heads["male"], 100)) for background in backgrounds)
    tracks, _ = run_tracker(default_predictor, [first] * 5 + [(first * 0.7).astype(np.uint8)] * 5 + [second] * 10)
    assert [(track["start"], track["frames"]) for track in tracks] == [(0, 10), (0.5, 10)]


def associate_faces(associator, time, *faces):
    """Feeds one frame of 50-pixel faces, each given as x and the angle of its embedding in radians."""
    image = LazyImage(np.zeros((100, 400, 3), np.uint8))
    observations = []
    for x, angle in faces:
        box = Box(x, 20, 50, 50)
        embedding = np.float32([np.cos(angle), np.sin(angle)])
        observations.append(Observation(FaceDetection.from_box(box), time, embedding, extract_patch(image, box)))
    return associator.update(observations, np.ones((16, 16, 3), np.float32), time)


def test_assignment_minimizes_the_total_cost():
    associator = TrackAssociator()
    associate_faces(associator, 0, (100, 0), (150, 0))
    # The closest pair is 150 and 135, but it would leave the face at 190 out of every track's reach.
    assert [track.id for track in associate_faces(associator, 0.04, (135, 0), (190, 0)).tracks] == [1, 2]


def test_track_that_resembles_its_predecessor_again_is_merged():
    associator = TrackAssociator()
    angles = [0, 0, 0, 1.2, 1.0, 0.8, 0.55, 0.4]
    results = [associate_faces(associator, index / 10, (100, angle)) for index, angle in enumerate(angles)]
    assert [result.tracks[0].id for result in results] == [1, 1, 1, 2, 2, 2, 1, 1]
    assert results[6].merged_ids == {2: 1}
    assert [track.frame_count for track in associator.end_tracks()] == [8]


def test_identical_faces_that_were_visible_together_are_never_merged():
    associator = TrackAssociator()
    associate_faces(associator, 0, (100, 0))
    associate_faces(associator, 0.1, (160, 1.2))
    associate_faces(associator, 0.2, (100, 0), (160, 0.7))
    for index in range(3, 8):
        associate_faces(associator, index / 10, (160, 0.1))
    assert len(associator.end_tracks()) == 2


@given(st.lists(st.integers(25, 35), min_size=2, max_size=12))
def test_hysteresis_keeps_the_age_inside_its_range_and_group(ages):
    decoder = AgeDecoder(["0-29", "30+"], "years")
    smoothed = None
    for age in ages:
        distribution = np.exp(-np.abs(np.arange(YEAR_COUNT) - age) / 5)
        distribution /= distribution.sum()
        median, *age_range = decoder.estimate_age(distribution)
        current = {
            "age": median,
            "age_range": age_range,
            "age_group": decoder.group_names[decoder.select_group(distribution)],
            "age_probabilities": dict(zip(decoder.group_names, decoder.regroup(distribution), strict=True)),
            "gender": None,
            "gender_probabilities": None,
        }
        previous, smoothed = smoothed, apply_hysteresis(current, smoothed, predicts_years=True)
        assert (smoothed["age"] >= 30) == (smoothed["age_group"] == "30+")
        assert smoothed["age_range"][0] <= smoothed["age"] <= smoothed["age_range"][1]
        assert abs(smoothed["age"] - median) <= 2
        if previous and abs(previous["age"] - median) <= 1:
            assert smoothed["age_group"] == previous["age_group"]
