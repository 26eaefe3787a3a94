"""The output files of `track`."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.inference.formatters import FORMATS
from tfagegender.inference.predictor import Predictor
from tfagegender.inference.summary import PredictionSummary, resolve_summary_path
from tfagegender.storage import filesystem, output_files
from tfagegender.video.results import SPAN_COLUMNS, FrameResult, TrackResult, TrackWriter
from tfagegender.video.writer import is_annotated_video

_EXTENSIONS = {"output": (".jsonl", ".csv"), "frames": (".jsonl",)}
_MATCHERS = {
    "output": output_files.make_prefix_matcher(b'{"track": ', ",".join(SPAN_COLUMNS).encode()),
    "frames": output_files.make_prefix_matcher(b'{"frame": '),
}


class TrackOutputs:
    """Validates the output paths before the job starts, and writes to them within `open_files`.

    Args:
        flags: The values of `output`, `frames`, `draw` and `summary`. Each is a path or None.
        format_name: The format for standard output, which is used when `output` is None.
        overwrite: Whether earlier outputs of `track` may be replaced.
        video_paths: The input files. It is empty for a camera or stream.
    """

    def __init__(
        self, flags: Mapping[str, StrPath | None], format_name: str | None, overwrite: bool, video_paths: Sequence[str]
    ) -> None:
        if format_name is not None and format_name not in FORMATS:
            raise make_unknown_name_error("format", format_name, FORMATS)
        self.paths = {flag: filesystem.resolve_local_path(path) for flag, path in flags.items() if path is not None}
        if len(set(self.paths.values())) < len(self.paths):
            raise UserError("Two of --output, --frames, --draw and --summary are the same path: give each its own.")
        for flag, extensions in _EXTENSIONS.items():
            if path := self.paths.get(flag):
                if not path.lower().endswith(extensions):
                    raise UserError(f"Cannot write to {path}: end --{flag} in {' or '.join(extensions)}.")
                output_files.check_output_file(path, overwrite, _MATCHERS[flag], video_paths)
        if "summary" in self.paths:
            resolve_summary_path(self.paths["summary"], overwrite, video_paths)
        self._annotated_paths = _map_annotated_paths(self.paths["draw"], video_paths) if "draw" in self.paths else {}
        for path in self._annotated_paths.values():
            output_files.check_output_file(path, overwrite, is_annotated_video, video_paths)
        self._format_name = format_name
        self._overwrite = overwrite
        self._track_writer: TrackWriter | None = None
        self._frames_file: TextIO | None = None

    @contextlib.contextmanager
    def open_files(self, predictor: Predictor, is_live: bool) -> Iterator[None]:
        """Opens the outputs. A live job's text files grow in place, and others appear when the block succeeds."""
        labels = predictor.decoder.labels
        self.summary = PredictionSummary(labels, predictor.model, predictor.metadata.synthetic, ("video", "track"))
        with contextlib.ExitStack() as stack:
            files = {
                flag: stack.enter_context(_open_text_file(self.paths[flag], self._overwrite, is_ours, is_live))
                for flag, is_ours in _MATCHERS.items()
                if flag in self.paths
            }
            self._frames_file = files.get("frames")
            if "output" in files:
                format_name = self.paths["output"].rpartition(".")[2].lower()
                self._track_writer = TrackWriter(files["output"], format_name, labels)
            elif self._format_name:
                self._track_writer = TrackWriter(sys.stdout, self._format_name, labels)
            yield
        if "summary" in self.paths:
            self.summary.write(self.paths["summary"], self._overwrite)

    def stage_annotated_video(self, video_path: str | None) -> contextlib.AbstractContextManager[str]:
        """Yields a temporary path for the annotated copy of `video_path`, which is None for a camera or stream."""
        return output_files.stage_file(self._annotated_paths[video_path], self._overwrite, is_annotated_video)

    def write_tracks(self, tracks: Sequence[TrackResult]) -> None:
        """Writes `tracks`, and counts each once in the summary."""
        for track in tracks:
            self.summary.add_prediction(track)
        if self._track_writer:
            self._track_writer.write_tracks(tracks)

    def write_frames(self, results: Iterable[FrameResult]) -> None:
        """Writes `results` to the `frames` file. Without that file, they are not iterated."""
        if self._frames_file:
            self._frames_file.writelines(json.dumps(result) + "\n" for result in results)
            self._frames_file.flush()


def _map_annotated_paths(draw_path: str, video_paths: Sequence[str]) -> dict[str | None, str]:
    """Returns the output path for each video. A directory mirrors the inputs' relative paths."""
    if draw_path.lower().endswith(".mp4"):
        if len(video_paths) > 1:
            raise UserError(f"--draw is one .mp4 file, but there are {len(video_paths)} videos: give a directory.")
        return {video_paths[0] if video_paths else None: draw_path}
    if not video_paths or not (os.path.isdir(draw_path) or not os.path.splitext(draw_path)[1]):
        raise UserError(f"Cannot write to {draw_path}: end --draw in .mp4, or give a directory for video files.")
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in video_paths])
    output_paths: dict[str | None, str] = {
        path: os.path.join(draw_path, os.path.relpath(path, root) + ("" if path.lower().endswith(".mp4") else ".mp4"))
        for path in video_paths
    }
    if len(set(output_paths.values())) < len(video_paths):
        raise UserError("Two videos, such as a.avi and a.avi.mp4, would have the same name in --draw: rename one.")
    return output_paths


@contextlib.contextmanager
def _open_text_file(path: str, overwrite: bool, is_ours: Callable[[str], bool], is_live: bool) -> Iterator[TextIO]:
    def open_file(file_path: str) -> TextIO:
        return open(file_path, "a", newline="", encoding="utf-8", errors="backslashreplace")

    with output_files.stage_file(path, overwrite, is_ours) as staging_path, open_file(staging_path) as file:
        if not is_live:
            yield file
            return
    with output_files.lock_output(path), open_file(path) as file:
        yield file
