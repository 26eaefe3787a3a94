"""Progress bars and messages. They go to standard error, so that results can be piped."""

import functools
import io
import re
import shlex
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

SYNTHETIC_WARNING = "This model was trained on synthetic data: its predictions and metrics do not apply to real people."


def log_info(message: str) -> None:
    """Prints `message` to standard error without corrupting an active progress bar."""
    write = _get_progress_bar_class().write if "tqdm" in sys.modules else print
    write(escape_control_characters(message), file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Escapes unprintable characters other than newline, so that a file name cannot control the terminal."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1] for character in text
    )


def configure_standard_output() -> None:
    """Makes redirected standard output UTF-8, and disables newline translation, which would corrupt CSV on Windows."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        # A file name need not be valid in any encoding.
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace", newline="")


def quote_argument(argument: str) -> str:
    """Quotes a path for this platform's shell, if it needs quoting."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    return argument if re.fullmatch(r"[\w.:\\/-]+", argument) else f'"{argument}"'


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Returns `rows` as aligned text: the first column left-aligned, and the others right-aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def format_counts(counts: Mapping[str, int]) -> str:
    """Returns text such as "ok 248, no face 10"."""
    return ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in counts.items()) or "none"


def create_progress_bar(*args: Any, **options: Any) -> Any:
    """Returns a `tqdm` bar with the given arguments."""
    min_interval = 0.2 if sys.stderr.isatty() else 15  # Refresh rarely when standard error is a log file.
    return _get_progress_bar_class()(*args, mininterval=min_interval, maxinterval=60, dynamic_ncols=True, **options)


@functools.cache
def _get_progress_bar_class() -> Any:
    from tqdm import tqdm  # Imported lazily: a job of one image shows no bar.

    class ProgressBar(tqdm):
        """Has a thread lock. tqdm's default multiprocessing lock starts a second Python process to track it."""

    ProgressBar.set_lock(threading.RLock())
    return ProgressBar
