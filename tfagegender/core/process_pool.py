"""A pool of forked processes, for jobs whose threads would contend for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from tfagegender.core.errors import UserError
from tfagegender.core.parallel import map_with_executor

_is_forking_allowed = False
_worker_function: Callable[[Any], Any]


def allow_forking() -> None:
    """Call this only at the start of a process that runs no user code."""
    global _is_forking_allowed
    # Windows cannot fork. macOS's system libraries and a running OpenCV thread pool do not survive it.
    _is_forking_allowed = sys.platform == "linux" and "cv2" not in sys.modules


def can_fork() -> bool:
    return _is_forking_allowed


def map_in_processes[In, Out](function: Callable[[In], Out], items: Iterable[In], workers: int) -> Iterator[Out]:
    """Like `map_in_order`. The workers inherit `function` and its loaded models, so only items are pickled."""
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _initialize_worker, (function,))
    try:
        yield from map_with_executor(executor, _call_worker_function, items, workers)
    except BrokenExecutor:
        raise UserError("A worker process was killed, probably for lack of memory: lower --workers.") from None


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and the parent handles it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphaned worker would otherwise wait forever, and hold the output's lock that it inherited."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
