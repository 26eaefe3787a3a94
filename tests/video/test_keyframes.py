"""Detection on keyframes, compared with detection on every frame."""

import numpy as np

from tests.video.clips import compose_frame
from tfagegender import Tracker
from tfagegender.core.images import LazyImage
from tfagegender.video.frames import Frame
from tfagegender.video.keyframes import detect_frames
from tfagegender.video.reader import VideoReader


def test_interpolated_boxes_match_detected_ones_in_a_real_clip(image_root, default_predictor, monkeypatch):
    frames = list(VideoReader(str(image_root / "wild" / "videos" / "sister.mkv")).read_frames())
    tracker = Tracker(default_predictor)
    detect_frame, searched_times = tracker.detect_frame, []
    monkeypatch.setattr(
        tracker, "detect_frame", lambda image, time: searched_times.append(time) or detect_frame(image, time)
    )
    for frame, (number, detections) in zip(frames, detect_frames(tracker, frames), strict=True):
        expected = detect_frame(LazyImage(frame.pixels), frame.time).observations[0]
        actual = detections.observations[0]
        assert number == frame.number
        assert actual.face.box.iou(expected.face.box) > 0.75
    assert len(searched_times) < len(frames) / 2


def test_entrances_exits_and_flashes_between_keyframes_are_exact(default_predictor, heads, backgrounds):
    empty = backgrounds[0]
    occupied = compose_frame(empty, (heads["male"], 100))
    images = [empty] * 4 + [occupied] * 3 + [np.zeros_like(empty)] + [occupied] * 6 + [empty] * 3
    frames = [Frame(number, number / 30, pixels) for number, pixels in enumerate(images)]
    face_counts = [len(detections.observations) for _, detections in detect_frames(Tracker(default_predictor), frames)]
    assert face_counts == [int(pixels is occupied) for pixels in images]
