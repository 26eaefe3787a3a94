"""The results of tracking, and their text formats."""

import json
from collections.abc import Sequence
from typing import NotRequired, TextIO, TypedDict

from tfagegender.core.console import escape_control_characters
from tfagegender.core.csv_export import format_csv
from tfagegender.inference.formatters import (
    Labels,
    format_prediction,
    get_prediction_cells,
    get_probability_cells,
    get_probability_column,
)
from tfagegender.inference.results import FaceResult

SPAN_COLUMNS = ("track", "start", "end", "frames")
_PREDICTION_COLUMNS = ("age", "age_low", "age_high", "age_group", "age_probability", "gender", "gender_probability")
_TABLE_LINE = "{:<7}{:<10}{:<10}{:<8}{:<13}{:<13}{:<13}{}\n"


class TrackedFace(FaceResult):
    """A face in one frame, with the prediction of its track."""

    track: int


class FrameResult(TypedDict):
    """The faces in the frame with the index `frame`, at `time` seconds."""

    frame: int
    time: float
    faces: list[TrackedFace]
    path: NotRequired[str]


class TrackResult(TrackedFace):
    """One person from `start` to `end` seconds, detected in `frames` frames.

    `box`, `score` and `ear_box` come from the classified frame with the highest score.
    """

    start: float
    end: float
    frames: int
    path: NotRequired[str]


class TrackWriter:
    """Writes a header and then tracks to `file`, as `table`, `jsonl` or `csv`."""

    def __init__(self, file: TextIO, format_name: str, labels: Labels) -> None:
        self._file = file
        self._format_name = format_name
        class_columns = [
            get_probability_column(task, name) for task in ("age", "gender") for name in labels.get(task, ())
        ]
        self._columns = [*SPAN_COLUMNS, *_PREDICTION_COLUMNS, "path", *class_columns]
        headers = {
            "table": _TABLE_LINE.format(*SPAN_COLUMNS, "age", "group", "gender", "path"),
            "jsonl": "",
            "csv": format_csv([self._columns]),
        }
        print(headers[format_name], end="", file=file, flush=True)

    def write_tracks(self, tracks: Sequence[TrackResult]) -> None:
        """Writes one line for each track, and flushes the file."""
        for track in tracks:
            print(self._format_track(track), end="", file=self._file, flush=True)

    def _format_track(self, track: TrackResult) -> str:
        if self._format_name == "jsonl":
            return json.dumps(track) + "\n"
        cells = {**track, **get_prediction_cells(track), **get_probability_cells(track)}
        if self._format_name == "csv":
            return format_csv([map(cells.get, self._columns)])
        path = escape_control_characters(track["path"]).replace("\n", "\\n")
        return _TABLE_LINE.format(*map(cells.get, SPAN_COLUMNS), *format_prediction(track), path)
