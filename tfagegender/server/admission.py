"""Admission control: limits the requests, bytes and pixels in flight, and so the server's memory."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from tfagegender.core.errors import ImageTooLargeError, UnreadableImageError
from tfagegender.core.images import LazyImage
from tfagegender.core.server_config import ServerLimits
from tfagegender.inference.results import Result
from tfagegender.server.memory import JobMemory, MemoryBudget, estimate_image_memory, release_free_memory
from tfagegender.server.uploads import UploadReader, create_busy_error
from tfagegender.server.workers import WorkerPool

type ImageHandler = Callable[[LazyImage], Response]

_LARGE_JOB_BYTES = 50 * 10**6
_MAX_JSON_BYTES = 4 * 10**6
_JSON_EXPANSION_FACTOR = 40
"""Bytes of Python objects for each byte of JSON."""


class AdmissionController:
    """Reads requests, and runs their handlers in arrival order, each when a thread and its memory are available.

    Args:
        limits: The size limits and the memory bound.
        worker_count: The number of handlers that may run at once.
    """

    def __init__(self, limits: ServerLimits, worker_count: int) -> None:
        self.limits = limits
        self.worker_count = worker_count
        self.budget = MemoryBudget.from_limits(limits, worker_count)
        self.uploads = UploadReader(self.budget)
        self.request_count = 0
        # Some formats copy the whole file to parse its header, so headers are read one at a time.
        self._header_pool = WorkerPool(1)
        self._handler_pool = WorkerPool(worker_count)
        self._reservation_lock = asyncio.Lock()
        self._job_finished = asyncio.Event()

    async def run_image_handler(self, request: Request, handler: ImageHandler) -> Response:
        """Returns the response of `handler` for the image in `request`, or an error response."""
        return await self._process_request(request, self.limits.max_bytes, functools.partial(self._run_image, handler))

    async def run_json_handler(self, request: Request, handler: Callable[[bytes], Response]) -> Response:
        """Returns the response of `handler` for the JSON body of `request`, or an error response."""

        async def run_json(content: bytes) -> Response:
            return await self._run_job(lambda: handler(content), JobMemory(len(content) * _JSON_EXPANSION_FACTOR))

        return await self._process_request(request, _MAX_JSON_BYTES, run_json)

    def close(self) -> None:
        """Stops the worker threads."""
        self._header_pool.close()
        self._handler_pool.close()

    async def _process_request(
        self, request: Request, max_bytes: int, process_body: Callable[[bytes], Awaitable[Response]]
    ) -> Response:
        async with self.uploads.read_body(request, max_bytes) as content:
            # A request counts only once it is uploaded, so that stalled clients cannot fill the queue.
            if self.request_count >= self.limits.queue:
                raise create_busy_error(f"--queue={self.limits.queue} requests are in flight")
            self.request_count += 1
            try:
                return await process_body(content)
            finally:
                self.request_count -= 1

    async def _run_image(self, handler: ImageHandler, content: bytes) -> Response:
        memory = await self._header_pool.run_job(lambda: self._read_header(content))
        if isinstance(memory, Response):
            return memory
        return await self._run_job(lambda: self._call_handler(handler, content), memory)

    async def _run_job(self, job: Callable[[], Response], memory: JobMemory) -> Response:
        async with self._reservation_lock:
            while not self.budget.has_capacity(memory, self.uploads.get_complete_bytes()):
                if not self.budget.jobs:  # The requests queued behind this one hold the memory.
                    raise create_busy_error("other uploads hold the memory that this request needs")
                self._job_finished.clear()
                await self._job_finished.wait()
            self.budget.jobs.append(memory)
        try:
            self.uploads.evict_uploads()
            if memory.working_bytes > _LARGE_JOB_BYTES:
                release_free_memory()
            return await self._handler_pool.run_job(job)
        finally:
            self.budget.jobs.remove(memory)
            self._job_finished.set()

    def _read_header(self, content: bytes) -> JobMemory | Response:
        """Returns the memory that the image needs, or an error response."""
        try:
            bounds = LazyImage(content, self.limits.max_pixels).bounds
        except UnreadableImageError as error:
            return _create_error_response(error)
        memory = estimate_image_memory(content)
        if (required_bytes := memory.working_bytes + len(content)) <= self.budget.total_bytes:
            return memory
        message = (
            f"the image is {bounds.width}x{bounds.height}, and its format needs {required_bytes / 10**6:.0f} MB"
            f" to decode, above the limit of {self.budget.total_bytes / 10**6:.0f} MB:"
            " reduce it, or raise --memory_megabytes"
        )
        return _create_error_response(ImageTooLargeError(message))

    def _call_handler(self, handler: ImageHandler, content: bytes) -> Response:
        try:
            return handler(LazyImage(content, self.limits.max_pixels))
        except UnreadableImageError as error:
            return _create_error_response(error)


def _create_error_response(error: UnreadableImageError) -> Response:
    # Workers return this instead of raising. An exception forms a reference cycle with its future, which would keep
    # the image in memory, outside the budget, until the next garbage collection.
    result = Result(path=None, status="unreadable", faces=[], error=str(error))
    return JSONResponse(result, 413 if isinstance(error, ImageTooLargeError) else 400)
