"""Replaces a directory so that one complete version survives a failure or a kill at any moment.

The new files are written to OUTPUT.tfagegender-partial/new. When they are complete, a `ready` marker redirects
readers to that copy, and the files are linked or copied into OUTPUT one by one. If that is interrupted, the next
writer completes it. No step requires an atomic directory rename, which buckets lack.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from tfagegender.core.errors import UserError
from tfagegender.core.signals import interrupt_on_sigterm
from tfagegender.storage import filesystem, manifest
from tfagegender.storage.locks import acquire_lock
from tfagegender.storage.manifest import LOCK_FILE, DirectorySchema

STAGING_SUFFIX = ".tfagegender-partial"


def get_staging_directory(directory: str) -> str:
    """Returns the directory in which the next version of `directory` is written."""
    return filesystem.join(directory + STAGING_SUFFIX, "new")


def get_final_path(path: str) -> str:
    """Returns the path that the staged `path` will have after its directory is committed."""
    return re.sub(rf"{re.escape(STAGING_SUFFIX)}[/\\]new(?![^/\\])", "", path)


def get_committed_directory(directory: str) -> str:
    """Returns the location of the latest complete version: `directory`, or its staged copy during a commit."""
    return get_staging_directory(directory) if filesystem.exists(_get_ready_marker(directory)) else directory


def check_output(directory: str, schema: DirectorySchema, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    """Raises UserError unless `directory` is missing, is empty, or matches `schema` while `overwrite` is true.

    Also raises if one of the canonical paths `inputs` lies inside a directory that would be replaced.
    """
    committed_directory = get_committed_directory(directory)
    if not manifest.is_occupied(committed_directory, ignoring=[LOCK_FILE]):
        return
    if not manifest.matches_schema(committed_directory, schema):
        raise UserError(f"{directory} exists and was not written by this command: choose another --output.")
    if not overwrite:
        raise UserError(f"{directory} already exists: choose another --output, or add --overwrite to replace it.")
    for path in inputs:
        if filesystem.is_within(path, directory):
            raise UserError(
                f"The input {path} is inside {directory}, which would be replaced: choose another --output."
            )
    manifest.check_name_conflicts(directory, schema)


@contextlib.contextmanager
def stage_directory(
    directory: str, schema: DirectorySchema, overwrite: bool, inputs: Sequence[str] = ()
) -> Iterator[str]:
    """Yields an empty directory, whose files replace those of `directory` if the block raises nothing.

    Holds a lock during the block. The arguments are those of `check_output`.
    """
    check_output(directory, schema, overwrite, inputs)
    staging_directory = get_staging_directory(directory)
    reject_staging_symlinks(directory)
    filesystem.make_directory(directory + STAGING_SUFFIX)
    try:
        with (
            interrupt_on_sigterm(),
            acquire_lock(filesystem.join(directory + STAGING_SUFFIX, LOCK_FILE), f"writing {directory}"),
        ):
            finish_interrupted_commit(directory, schema)
            try:
                discard_staged_files(directory, schema)
                filesystem.make_directory(staging_directory)
                yield staging_directory
                check_output(directory, schema, overwrite)  # Another program may have written there during the block.
                commit_directory(directory, schema)
            finally:
                if not filesystem.exists(_get_ready_marker(directory)):
                    discard_staged_files(directory, schema)
    finally:
        filesystem.remove_if_empty(directory + STAGING_SUFFIX)


def reject_staging_symlinks(directory: str) -> None:
    """Raises UserError if the staging directory of `directory` is reached through a symbolic link."""
    for path in (directory + STAGING_SUFFIX, get_staging_directory(directory)):
        if filesystem.is_link(path):
            raise UserError(f"{path} is a symbolic link at the staging path of the output: remove it.")


def commit_directory(directory: str, schema: DirectorySchema) -> None:
    """Replaces the managed files of `directory` with the staged ones."""
    if not filesystem.is_remote(directory) and not filesystem.exists(directory):
        with filesystem.translate_io_errors("write", directory):
            os.rename(get_staging_directory(directory), directory)
        return
    filesystem.write(_get_ready_marker(directory), "")
    finish_interrupted_commit(directory, schema)


def finish_interrupted_commit(directory: str, schema: DirectorySchema) -> None:
    """Copies the staged files into `directory` if the `ready` marker exists. Safe to repeat."""
    if not filesystem.exists(_get_ready_marker(directory)):
        return
    reject_staging_symlinks(directory)
    manifest.check_name_conflicts(directory, schema)
    manifest.remove_managed_files(directory, schema)
    staging_directory = get_staging_directory(directory)
    for name in sorted(
        manifest.list_managed_files(staging_directory, schema), key=lambda name: name == schema.commit_marker
    ):
        filesystem.copy(filesystem.join(staging_directory, name), filesystem.join(directory, name))
    filesystem.remove(_get_ready_marker(directory))
    discard_staged_files(directory, schema)


def discard_staged_files(directory: str, schema: DirectorySchema) -> None:
    """Deletes the staged files of `directory`."""
    manifest.remove_managed_files(get_staging_directory(directory), schema)
    filesystem.remove(_get_ready_marker(directory) + filesystem.PARTIAL_SUFFIX)
    filesystem.remove_if_empty(get_staging_directory(directory))
    filesystem.remove_if_empty(directory + STAGING_SUFFIX)


def _get_ready_marker(directory: str) -> str:
    return filesystem.join(directory + STAGING_SUFFIX, "ready")
