"""`track` on a mock camera, and on streams from a server on 127.0.0.1."""

import http.server
import signal
import threading
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import tfagegender
from tests.helpers import read_json, start_python, wait_for_exit, wait_until
from tests.video.clips import compose_frame, read_jsonl, write_clip
from tfagegender import UserError
from tfagegender.video.frames import Frame
from tfagegender.video.inputs import parse_live_input
from tfagegender.video.live import FrameBuffer
from tfagegender.video.reader import VideoReader


@pytest.fixture
def server(tmp_path):
    """Serves the files in `tmp_path`. Under /live/, a response has no length and stays open until `end` is set."""
    state = SimpleNamespace(requests=[], end=threading.Event())

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            state.requests.append(self.path)
            content = (tmp_path / self.path.partition("?")[0].rpartition("/")[2]).read_bytes()
            is_live = self.path.startswith("/live/")
            self.send_response(200)
            if not is_live:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            if is_live:
                state.end.wait()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        state.address = f"127.0.0.1:{http_server.server_port}"
        yield state
        state.end.set()
        http_server.shutdown()


@pytest.fixture
def two_shot_clip(heads, backgrounds, tmp_path):
    """A woman for 2 seconds, and then a man in another shot for 12."""
    first = compose_frame(backgrounds[0], (heads["female"], 20))
    second = compose_frame(backgrounds[1], (heads["male"], 300))
    return write_clip(tmp_path / "a.ts", [first] * 4 + [second] * 24, frame_rate=2)


def test_file_over_http_keeps_every_frame_and_hides_credentials(server, two_shot_clip, tmp_path, capsys):
    url = f"http://user:secret@{server.address}/a.ts?token=secret"
    tracks = tfagegender.track(url, format="jsonl", frames=tmp_path / "frames.jsonl")
    assert [(track["gender"], track["frames"]) for track in tracks] == [("female", 4), ("male", 24)]
    assert tracks[0]["path"] == f"http://{server.address}/a.ts"
    assert "secret" not in "".join(capsys.readouterr()) + (tmp_path / "frames.jsonl").read_text()


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_every_output_of_a_stalled_stream(server, two_shot_clip, tmp_path, stop_signal):
    names = {"output": "tracks.jsonl", "frames": "frames.jsonl", "summary": "summary.json", "draw": "drawn.mp4"}
    paths = {flag: tmp_path / name for flag, name in names.items()}
    flags = [f"--{flag}={path}" for flag, path in paths.items()]
    process = start_python("-m", "tfagegender", "track", f"http://{server.address}/live/a.ts", *flags)
    wait_until(lambda: paths["frames"].exists() and '"gender": "male"' in paths["frames"].read_text(), process)
    process.send_signal(stop_signal)
    exit_code, _, messages = wait_for_exit(process)
    assert exit_code == 0, messages
    tracks = read_jsonl(paths["output"])
    assert tracks[-1]["gender"] == "male"
    assert read_json(paths["summary"])["track_count"] == len(tracks)
    assert len(list(VideoReader(str(paths["draw"])).read_frames())) == len(read_jsonl(paths["frames"]))


def test_stream_without_data_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr("tfagegender.video.reader.STREAM_TIMEOUT_SECONDS", 0.2)
    (tmp_path / "empty.ts").touch()
    with pytest.raises(UserError, match=r"no data for 0\.2 seconds"):
        tfagegender.track(f"http://{server.address}/live/empty.ts")


def test_local_playlist_cannot_fetch_a_url(server, two_shot_clip, tmp_path):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:14\n#EXTINF:14,\nhttp://{server.address}/a.ts\n#EXT-X-ENDLIST\n"
    (tmp_path / "a.m3u8").write_text(playlist)
    with pytest.raises(UserError, match="as a video"):
        tfagegender.track(tmp_path / "a.m3u8")
    assert server.requests == []
    assert len(tfagegender.track(f"http://{server.address}/a.m3u8")) == 2


def test_camera_track_is_written_when_it_ends(heads, backgrounds, tmp_path, monkeypatch):
    output, frames_path = tmp_path / "tracks.jsonl", tmp_path / "frames.jsonl"
    frames = [compose_frame(backgrounds[0], (heads["female"], 20))] * 3 + backgrounds[:1] * 10
    state = SimpleNamespace(frame_count=0, tracks_while_open=None, is_released=False)

    def read_frame():
        # Waiting for the previous frame's line makes the number of dropped frames zero.
        wait_until(lambda: not state.frame_count or count_lines(frames_path) == state.frame_count)
        if state.frame_count == len(frames):
            state.tracks_while_open = read_jsonl(output)
            return False, None
        state.frame_count += 1
        return True, cv2.cvtColor(frames[state.frame_count - 1], cv2.COLOR_RGB2BGR)

    camera = SimpleNamespace(
        isOpened=lambda: True, get=lambda _: 1, read=read_frame, release=lambda: setattr(state, "is_released", True)
    )
    monkeypatch.setattr(cv2, "VideoCapture", {2: camera}.get)
    monkeypatch.setattr("tfagegender.video.live.monotonic", lambda: state.frame_count)
    (track,) = tfagegender.track("2", output=output, frames=frames_path)
    assert (track["path"], track["gender"], track["end"]) == ("camera 2", "female", 2)
    assert state.tracks_while_open == [track]
    assert state.is_released


def count_lines(path):
    return path.read_text().count("\n") if path.exists() else 0


def test_missing_camera_is_an_error(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: SimpleNamespace(isOpened=lambda: False))
    with pytest.raises(UserError, match="Cannot open camera 0"):
        tfagegender.track(0)


def test_frame_buffer_drops_the_frames_that_a_slow_consumer_missed():
    is_exhausted = threading.Event()

    def generate_frames():
        yield from (Frame(number, number / 10, np.zeros((1, 1, 3), np.uint8)) for number in range(100))
        is_exhausted.set()

    buffer = FrameBuffer(generate_frames(), drops_frames=True)
    wait_until(is_exhausted.is_set)
    assert [frame.number for frame in buffer] == [97, 98, 99]
    assert buffer.dropped_count == 97


def test_parse_live_input_accepts_only_one_typed_index_or_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2024").mkdir()
    assert [parse_live_input([value]) for value in ("0", 1, "2024", tmp_path / "0")] == [0, 1, None, None]
    with pytest.raises(UserError, match="must be the only input"):
        parse_live_input(["0", "a.mp4"])
    with pytest.raises(UserError, match="give a local path"):
        parse_live_input(["file://a.mp4"])
