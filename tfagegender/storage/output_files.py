"""Single output files: tables, images and videos. One is replaced only if tfagegender wrote it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from tfagegender.core.errors import UserError
from tfagegender.core.signals import interrupt_on_sigterm
from tfagegender.storage import filesystem
from tfagegender.storage.locks import acquire_lock
from tfagegender.storage.staging import STAGING_SUFFIX

SIGNATURE = "Drawn by tfagegender"
"""The metadata comment that identifies every image and video that tfagegender writes."""


def make_prefix_matcher(*prefixes: bytes) -> Callable[[str], bool]:
    """Returns a predicate: whether a file starts with one of `prefixes`, or is truncated within one."""

    def is_ours(path: str) -> bool:
        content = filesystem.read_bytes(path, max(map(len, prefixes)))
        return any(prefix.startswith(content[: len(prefix)]) for prefix in prefixes)

    return is_ours


def is_annotated_image(path: str) -> bool:
    """Returns whether `path` is an image that `--draw` or `--crops` wrote."""
    return os.path.isfile(path) and SIGNATURE.encode() in filesystem.read_bytes(path, 512)


def check_output_file(path: str, may_replace: bool, is_ours: Callable[[str], bool], inputs: Sequence[str] = ()) -> None:
    """Raises UserError unless `path` is missing or may be replaced.

    Args:
        path: The output file.
        may_replace: Whether the user allowed replacing an earlier output.
        is_ours: Returns whether an existing file was written by the calling command.
        inputs: The command's input files, which are never replaced.
    """
    if not os.path.lexists(path):
        return
    if any(
        os.path.exists(input_path) and os.path.exists(path) and os.path.samefile(path, input_path)
        for input_path in inputs
    ):
        raise UserError(f"{path} is also an input: choose another output.")
    if os.path.islink(path) or not os.path.isfile(path) or not is_ours(path):
        raise UserError(f"{path} exists and was not written by this command: choose another output.")
    if not may_replace:
        raise UserError(f"{path} already exists: choose another output, or add --overwrite to replace it.")


@contextlib.contextmanager
def lock_output(path: str) -> Iterator[None]:
    """Excludes other writers of `path`, and converts SIGTERM to KeyboardInterrupt, during the block."""
    filesystem.make_directory(os.path.dirname(path))
    with interrupt_on_sigterm(), acquire_lock(get_sidecar_path(path, "lock"), f"writing {path}"):
        yield


@contextlib.contextmanager
def stage_file(path: str, overwrite: bool, is_ours: Callable[[str], bool]) -> Iterator[str]:
    """Yields a temporary path, which replaces `path` if the block raises nothing. See `check_output_file`."""
    with lock_output(path), filesystem.replace_atomically(path, STAGING_SUFFIX) as temporary_path:
        yield temporary_path
        check_output_file(path, overwrite, is_ours)  # Another program may have written there during the block.


def write_annotated_image(path: str, content: bytes) -> None:
    """Writes an encoded image that contains `SIGNATURE` atomically. Replaces only another such image."""
    check_output_file(path, True, is_annotated_image)
    with filesystem.replace_atomically(path, STAGING_SUFFIX) as temporary_path, open(temporary_path, "xb") as file:
        file.write(content)


def remove_annotated_image(path: str) -> None:
    """Deletes `path` if it is an image that contains `SIGNATURE`."""
    if not filesystem.is_link(path) and is_annotated_image(path):
        filesystem.remove(path)


def get_sidecar_path(path: str, purpose: str) -> str:
    """Returns the path of a hidden file beside `path`, whose name ends in `purpose`."""
    directory, name = os.path.split(path)
    return os.path.join(directory, f".{name}.tfagegender-{purpose}")
