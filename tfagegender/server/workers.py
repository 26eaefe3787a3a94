"""Runs blocking jobs on worker threads."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class WorkerPool:
    """A pool of daemon threads that run jobs in arrival order.

    `ThreadPoolExecutor` joins its threads at exit, so one slow image would delay the shutdown without limit.

    Args:
        worker_count: The number of threads.
    """

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        for _ in range(worker_count):
            threading.Thread(target=self._run_worker, daemon=True).start()

    async def run_job[T](self, job: Callable[[], T]) -> T:
        """Runs `job` on a worker thread and returns its result."""
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """Stops each thread after the queued jobs, without waiting for them."""
        for _ in range(self._worker_count):
            self._jobs.put(None)

    def _run_worker(self) -> None:
        while self._run_next_job():
            pass

    def _run_next_job(self) -> bool:
        # A separate method, so that an idle thread holds no reference to its last job's image.
        if (item := self._jobs.get()) is None:
            return False
        future, job = item
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
        return True
