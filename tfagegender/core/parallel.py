"""Order-preserving parallel maps on threads."""

import functools
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


@functools.cache
def get_core_count() -> int:
    """Returns the number of cores that this process may use, limited by its container's CPU quota."""
    return max(math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota(_CGROUP_DIRECTORY))), 1)


def read_cpu_quota(cgroup_directory: Path) -> float:
    """Returns the CPU quota in cores from cgroup v1 or v2, or infinity if there is none."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(field) for name in names for field in (cgroup_directory / name).read_text().split())
        except OSError, ValueError:
            continue
        if quota > 0:
            return quota / period
    return math.inf


def map_in_order[In, Out](
    function: Callable[[In], Out], items: Iterable[In], workers: int | None = None
) -> Iterator[Out]:
    """Yields `function(item)` for each item in input order, with at most 4 items pending for each worker.

    Unlike `Executor.map`, it yields finished results while `items` is still producing. It runs on threads, since
    OpenCV, ONNX Runtime and hashlib release the GIL. `workers` defaults to `get_core_count()`.
    """
    workers = workers or get_core_count()
    yield from map_with_executor(ThreadPoolExecutor(workers), function, items, workers)


def map_with_executor[In, Out](
    executor: Executor, function: Callable[[In], Out], items: Iterable[In], workers: int
) -> Iterator[Out]:
    """Implements `map_in_order` on `executor`, and then shuts that down."""
    pending: deque[Future[Out]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            while pending and (len(pending) > 4 * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_chunks[In, Out](function: Callable[[In], Out], items: Iterable[In], chunk_size: int = 16) -> Iterator[Out]:
    """Like `map_in_order`, with `chunk_size` items in each task, for calls as short as the scheduling overhead."""
    for results in map_in_order(
        lambda chunk: [function(item) for item in chunk], itertools.batched(items, chunk_size, strict=False)
    ):
        yield from results


class ParallelMap:
    """An eager replacement for `map` that runs on the calling thread and up to `workers - 1` pooled threads.

    The caller processes items too and never waits for a task that has not started. A call therefore cannot deadlock
    when it is nested, when other callers occupy the pool, or after a fork. One item never leaves the calling thread.
    """

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._executor = ThreadPoolExecutor(max(workers - 1, 1))  # It starts threads on demand.

    def __call__[In, Out](self, function: Callable[[In], Out], items: Iterable[In]) -> list[Out]:
        """Returns `list(map(function, items))`."""
        queue = deque(enumerate(items))
        outputs: list[Any] = [None] * len(queue)

        def drain_queue() -> None:
            while True:
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                outputs[index] = function(item)

        futures = [self._executor.submit(drain_queue) for _ in range(min(self.workers, len(outputs)) - 1)]
        try:
            drain_queue()
        finally:
            queue.clear()
            for future in futures:
                if not future.cancel():
                    future.result()
        return outputs
