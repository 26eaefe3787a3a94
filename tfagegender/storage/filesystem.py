"""File operations on local paths and bucket URLs. TensorFlow is imported only for a bucket.

etils.epath would replace the local and remote branches, but it adds 66 ms to every start and 4 MB to the light install.
"""

import contextlib
import glob
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any

from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError
from tfagegender.core.runtime_setup import import_tensorflow

PARTIAL_SUFFIX = ".partial"


def is_remote(path: str) -> bool:
    """Returns whether `path` is a URL, such as `gs://bucket/run`."""
    return "://" in path


def resolve_path(path: StrPath) -> str:
    """Returns the canonical form of `path`: absolute, with `~` and symbolic links resolved, unless it is a URL."""
    text = os.fspath(path).removeprefix("file://")
    if "\0" in text:
        raise UserError(f"The path {text!r} contains a NUL character: correct it.")
    return text.rstrip("/") if is_remote(text) else os.path.realpath(os.path.expanduser(text))


def require_local_path(path: StrPath) -> str:
    """Returns `path` with `~` expanded and otherwise unchanged. Raises UserError for a URL."""
    text = os.fspath(path)
    if is_remote(text):
        raise UserError(f"{text} is not a local path, and only data and run directories may be remote: copy it here.")
    return os.path.expanduser(text)


def resolve_local_path(path: StrPath) -> str:
    """Returns the canonical form of `path`. Raises UserError for a URL."""
    return resolve_path(require_local_path(path))


def expand_wildcards(path: str) -> list[str]:
    """Returns the sorted matches of `*`, `?` and `**` in `path`, which Windows shells pass on unexpanded.

    Returns `[path]` if it exists, is a URL, or has no match. Square brackets are literal.
    """
    if is_remote(path) or not ("*" in path or "?" in path) or os.path.lexists(path):
        return [path]
    return sorted(glob.glob(os.path.expanduser(path).replace("[", "[[]"), recursive=True)) or [path]


def join(directory: str, *names: str) -> str:
    """Joins path components, with forward slashes for a URL."""
    return "/".join([directory, *names]) if is_remote(directory) else os.path.join(directory, *names)


def get_basename(path: str) -> str:
    return PurePath(path).name


def is_within(path: str, directory: str) -> bool:
    """Returns whether `path` is `directory` or lies below it. Both must be canonical."""
    return PurePath(path).is_relative_to(directory)


def exists(path: str) -> bool:
    """Returns whether `path` exists. A broken symbolic link counts as existing."""
    with translate_io_errors("read", path):
        return bool(_get_gfile().exists(path)) if is_remote(path) else os.path.lexists(path)


def is_directory(path: str) -> bool:
    return bool(_get_gfile().isdir(path)) if is_remote(path) else os.path.isdir(path)


def is_link(path: str) -> bool:
    """Returns whether `path` is a symbolic link or a Windows junction."""
    return not is_remote(path) and (os.path.islink(path) or os.path.isjunction(path))


def list_directory(directory: str) -> list[str]:
    """Returns the sorted names in `directory`, or an empty list if it is not a directory."""
    if not is_directory(directory):
        return []
    with translate_io_errors("read", directory):
        names = _get_gfile().listdir(directory) if is_remote(directory) else os.listdir(directory)
    return sorted(name.rstrip("/") for name in names)


def get_size(path: str) -> int:
    """Returns the size of a file in bytes."""
    return int(_get_gfile().stat(path).length) if is_remote(path) else os.path.getsize(path)


def read_bytes(path: str, limit: int = -1) -> bytes:
    """Returns the content of a file, or at most its first `limit` bytes."""
    with translate_io_errors("read", path), _open_file(path, "rb") as file:
        return bytes(file.read(limit))


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}): restore it.") from None


def make_directory(path: str) -> None:
    """Creates `path` and its missing parents."""
    with translate_io_errors("write", path):
        if is_remote(path):
            _get_gfile().makedirs(path)
        else:
            os.makedirs(path, exist_ok=True)


def remove(path: str) -> None:
    """Deletes a file if it exists. For a symbolic link, deletes the link and not its target."""
    if exists(path):
        with translate_io_errors("write", path):
            (_get_gfile().remove if is_remote(path) else os.unlink)(path)


def remove_if_empty(directory: str) -> None:
    if is_directory(directory) and not is_link(directory) and not list_directory(directory):
        with translate_io_errors("write", directory):
            (_get_gfile().rmtree if is_remote(directory) else os.rmdir)(directory)


@contextlib.contextmanager
def replace_atomically(path: str, suffix: str = PARTIAL_SUFFIX) -> Iterator[str]:
    """Yields a temporary path to write, and renames it to `path` if the block raises nothing."""
    temporary_path = path + suffix
    make_directory(os.path.dirname(path) or ".")
    remove(temporary_path)
    with translate_io_errors("write", path):
        try:
            yield temporary_path
            if is_remote(path):
                _get_gfile().rename(temporary_path, path, overwrite=True)
            else:
                os.replace(temporary_path, path)
        finally:
            remove(temporary_path)


def write(path: str, content: str | bytes) -> None:
    """Replaces `path` atomically with `content`. Text is encoded as UTF-8."""
    with replace_atomically(path) as temporary_path, _open_file(temporary_path, "wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        if not is_remote(path):
            file.flush()
            os.fsync(file.fileno())


def write_json(path: str, value: object) -> None:
    write(path, json.dumps(value, indent=2) + "\n")


def copy(source: str, path: str) -> None:
    """Copies `source` to `path` atomically and in constant memory, with a hard link where possible."""
    with replace_atomically(path) as temporary_path:
        if is_remote(source) or is_remote(path):
            _get_gfile().copy(source, temporary_path)
            return
        try:
            os.link(source, temporary_path)
        except OSError:
            shutil.copyfile(source, temporary_path)


@contextlib.contextmanager
def translate_io_errors(operation: str, path: str) -> Iterator[None]:
    """Converts OSError and TensorFlow's OpError to UserError. `operation` is "read" or "write"."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and "OpError" not in (base.__name__ for base in type(error).__mro__):
            raise
        cause = getattr(error, "strerror", None) or str(getattr(error, "message", error)).partition("\n")[0]
        hint = "free some space or check the path" if operation == "write" else "check the path"
        raise UserError(f"Cannot {operation} {path} ({cause.rpartition('; ')[2]}): {hint}.") from None


def _open_file(path: str, mode: str) -> IO[bytes]:
    file: IO[bytes] = _get_gfile().GFile(path, mode) if is_remote(path) else open(path, mode)  # noqa: SIM115
    return file


def _get_gfile() -> Any:
    return import_tensorflow().io.gfile
