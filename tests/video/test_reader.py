"""Time, orientation, color and damage in video files."""

import itertools

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc
from hypothesis import given
from hypothesis import strategies as st

from tests.video.clips import write_clip
from tfagegender import UserError
from tfagegender.video.frames import Timeline
from tfagegender.video.reader import VideoReader
from tfagegender.video.writer import open_video_writer

NOISE_FRAMES = list(np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), np.uint8))
EXPECTED_TIMES = pytest.approx(np.arange(30) / 10)


def read_times(path, fps=None):
    """Returns the frames' times and the reader's warning."""
    reader = VideoReader(str(path))
    return [frame.time for frame in reader.read_frames(fps)], reader.warning


def read_first_pixels(path):
    return next(VideoReader(str(path)).read_frames()).pixels


def add_long_audio(container, _):
    audio = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 6 * 8000), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux(audio.encode(frame) + audio.encode(None))


@pytest.mark.parametrize("second_start", [0, 600])
def test_time_continues_across_concatenated_transport_streams(tmp_path, second_start):
    parts = [
        write_clip(tmp_path / "part.ts", NOISE_FRAMES, 10, range(start, start + 30)).read_bytes()
        for start in (0, second_start)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert read_times(tmp_path / "joined.ts", fps=5) == (pytest.approx(np.arange(30) / 5), None)


def test_every_b_frame_in_an_avi_has_its_own_time(tmp_path):
    options = {"preset": "veryfast", "x264-params": "bframes=2:b-adapt=0:scenecut=0"}
    path = write_clip(tmp_path / "a.avi", NOISE_FRAMES, 10, options=options)
    assert read_times(path, fps=10) == (EXPECTED_TIMES, None)


@given(st.lists(st.none() | st.floats(-100, 100)), st.booleans())
def test_timeline_starts_at_zero_and_never_decreases(timestamps, allows_forward_jumps):
    times = list(map(Timeline(25, allows_forward_jumps).convert_timestamp, timestamps))
    assert times == sorted(times)
    assert times[:1] in ([], [0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {"timestamps": range(100, 130)}),
        ("a.mkv", {"configure": add_long_audio}),
        ("a.flv", {"configure": add_long_audio}),
        ("a.avi", {}),
    ],
)
def test_only_a_truncated_file_gets_a_warning(tmp_path, name, options):
    path = write_clip(tmp_path / name, NOISE_FRAMES, 10, **options)
    assert read_times(path) == (EXPECTED_TIMES, None)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    times, warning = read_times(path)
    assert 5 < len(times) < 20
    assert "truncated" in warning


@pytest.mark.parametrize(("quarter_turns", "is_mirrored"), list(itertools.product(range(4), [False, True])))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    stored = np.kron([[0, 80], [160, 240]], np.ones((16, 32))).astype(np.uint8)[..., None].repeat(3, axis=2)
    path = write_clip(
        tmp_path / "a.mp4",
        [stored],
        configure=lambda _, stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    # FFmpeg rotates counterclockwise, and then mirrors.
    expected = np.rot90(stored, quarter_turns)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_allclose(read_first_pixels(path), expected, atol=8)


def write_tagged_clip(path, luma, colorspace, transfer=ColorTrc.BT709, primaries=ColorPrimaries.BT709):
    def set_tags(_, stream):
        stream.cctx.colorspace, stream.cctx.color_trc, stream.cctx.color_primaries = colorspace, transfer, primaries

    planes = np.vstack([luma, np.full((len(luma) // 2, luma.shape[1]), 128)]).astype(np.uint8)
    return write_clip(path, [av.VideoFrame.from_ndarray(planes, "yuv420p")], configure=set_tags)


@pytest.mark.parametrize(("transfer", "white_level"), [(ColorTrc.ARIB_STD_B67, 0.75), (ColorTrc.SMPTE2084, 0.58)])
def test_hdr_reference_white_is_tone_mapped_to_near_white(tmp_path, transfer, white_level):
    # The levels are those of ITU-R BT.2408. Without tone mapping they decode as 191 and 148.
    luma = np.full((32, 32), round(16 + 219 * white_level))
    path = write_tagged_clip(tmp_path / "a.mkv", luma, Colorspace.BT2020, transfer, ColorPrimaries.BT2020)
    assert read_first_pixels(path).mean() > 205


@pytest.mark.parametrize(("colorspace", "name"), [(8, "YCgCo"), (14, "ICtCp")])
def test_unsupported_color_space_is_named(tmp_path, colorspace, name):
    path = write_tagged_clip(tmp_path / "a.mkv", np.full((32, 32), 100), colorspace)
    with pytest.raises(UserError, match=f"color space {name}"):
        read_first_pixels(path)


def test_text_file_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("These lines are not a video.\n" * 200)
    with pytest.raises(UserError, match="is a text file"):
        VideoReader(str(tmp_path / "notes.txt"))


def test_writer_encodes_and_tags_bt709(tmp_path):
    with open_video_writer(str(tmp_path / "a.mp4"), 30) as write_frame:
        write_frame(0, np.full((33, 47, 3), (0, 255, 0), np.uint8))
    with av.open(tmp_path / "a.mp4") as container:
        (frame,) = container.decode(video=0)
    assert (frame.colorspace, frame.color_trc, frame.color_primaries, frame.color_range) == (1, 1, 1, 1)
    # The luma of pure green is 16 + 219 * 0.7152 in BT.709, and 145 in BT.601.
    assert frame.to_ndarray()[: frame.height].mean() == pytest.approx(172.6, abs=1.5)
