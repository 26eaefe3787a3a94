"""File locks that exclude a second writer."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator

from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem


@contextlib.contextmanager
def acquire_lock(lock_file: str, activity: str) -> Iterator[None]:
    """Holds `lock_file` during the block. The operating system releases it if the process dies.

    Args:
        lock_file: The file to create. Buckets have no locks, so a URL excludes only processes on this host.
        activity: Completes the error message "Another process is ...", such as "writing ages.csv".

    Raises:
        UserError: The lock is already held.
    """
    import filelock  # Imported lazily: the import costs as much as predicting ten images.

    if filesystem.is_remote(lock_file):
        digest = hashlib.sha256(lock_file.encode()).hexdigest()[:16]
        lock_file = os.path.join(tempfile.gettempdir(), f"tfagegender-{digest}.lock")
    lock = filelock.FileLock(lock_file)
    with filesystem.translate_io_errors("write", lock_file):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another process is {activity}: wait for it, or choose another --output.") from None
    try:
        yield
    finally:
        # Unlink before releasing, so that the file cannot be another writer's lock. Windows refuses this.
        with contextlib.suppress(OSError):
            os.unlink(lock_file)
        lock.release()
