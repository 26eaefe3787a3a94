"""Interpretation of `track`'s inputs as files, directories, a camera or a stream."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import format_counts, log_info
from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem

type VideoInput = StrPath | int

STREAM_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp")
VIDEO_EXTENSIONS = {
    ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m2v", ".m4v",
    ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv",
    ".y4m",
}  # fmt: skip


def parse_live_input(inputs: Sequence[VideoInput]) -> int | str | None:
    """Returns the camera index or stream URL in `inputs`, or None if they are all paths.

    A `Path`, or a string of digits that names an existing file, is always a path.
    """
    live_inputs = [live_input for value in inputs if (live_input := _parse_live_value(value)) is not None]
    if live_inputs and len(inputs) > 1:
        raise UserError(f"A camera index or stream URL must be the only input, but {len(inputs)} inputs were given.")
    return live_inputs[0] if live_inputs else None


def redact_url(url: str) -> str:
    """Returns `url` without its user name, password and query, which may be secret."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1).partition("?")[0]


def find_videos(inputs: Sequence[VideoInput], is_annotated_video: Callable[[str], bool]) -> list[str]:
    """Returns each given file and the videos under each given directory, once each and in a fixed order.

    Within a directory, hidden files, other extensions and the results of `--draw` are skipped.
    """
    paths: dict[str, str] = {}
    skipped_counts: Counter[str] = Counter()
    for value in inputs:
        path = filesystem.require_local_path(str(value) if isinstance(value, int) else value)
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist: check the path.")
        if not os.path.isdir(path):
            paths.setdefault(os.path.realpath(path), path)
            continue
        for file_path in _list_files(path):
            extension = os.path.splitext(file_path)[1].lower()
            if extension not in VIDEO_EXTENSIONS:
                skipped_counts[extension or "no extension"] += 1
            elif extension == ".mp4" and os.path.isfile(file_path) and is_annotated_video(file_path):
                skipped_counts["written by --draw"] += 1
            else:
                paths.setdefault(os.path.realpath(file_path), file_path)
    if skipped_counts:
        log_info(f"Skipped {skipped_counts.total()} other files: {format_counts(dict(skipped_counts.most_common(8)))}.")
    if not paths:
        raise UserError("No videos found: give video files, a directory that has some, a camera index or a stream URL.")
    return list(paths.values())


def _parse_live_value(value: VideoInput) -> int | str | None:
    if isinstance(value, int):
        return value
    if not isinstance(value, str) or os.path.lexists(value):
        return None
    if value.isdecimal():
        return int(value)
    scheme, separator, address = value.partition("://")
    if not separator:
        return None
    if scheme.lower() not in STREAM_SCHEMES:
        raise UserError(f"Cannot read {redact_url(value)}: give a local path, or a {', '.join(STREAM_SCHEMES)} URL.")
    return f"{scheme.lower()}://{address}"


def _list_files(root: str) -> Iterator[str]:
    def log_error(error: OSError) -> None:
        log_info(f"Cannot list {error.filename} ({error.strerror}): its videos are skipped.")

    visited = set()  # A symbolic link may lead to a parent directory.
    for directory, subdirectory_names, file_names in os.walk(root, onerror=log_error, followlinks=True):
        if os.path.realpath(directory) in visited:
            subdirectory_names.clear()
            continue
        visited.add(os.path.realpath(directory))
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not name.startswith("."))
        yield from (os.path.join(directory, name) for name in sorted(file_names) if not name.startswith("."))
