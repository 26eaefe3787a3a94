"""Reads request bodies into memory, within a budget that all requests share. Nothing is written to disk."""

import asyncio
import contextlib
import io
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from tfagegender.server.memory import MemoryBudget

UPLOAD_TIMEOUT_SECONDS = 60
_STALL_SECONDS, _STALL_BYTES = 1, 16_000
"""An upload is stalled while it takes more than `_STALL_SECONDS` to send `_STALL_BYTES`."""


def create_busy_error(cause: str) -> HTTPException:
    """Returns a 503 error that asks the client to retry."""
    return HTTPException(503, f"The server is busy ({cause}): try again.", {"Retry-After": "1"})


@dataclass(eq=False)
class _Upload:
    expected_bytes: int
    timeout: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(UPLOAD_TIMEOUT_SECONDS))
    received_bytes: int = 0
    last_progress_time: float = field(default_factory=time.monotonic)
    is_complete: bool = False
    is_evicted: bool = False

    def add_bytes(self, byte_count: int) -> None:
        if self.received_bytes % _STALL_BYTES + byte_count >= _STALL_BYTES:
            self.last_progress_time = time.monotonic()
        self.received_bytes += byte_count

    def get_eviction_priority(self) -> tuple[bool, int]:
        is_stalled = time.monotonic() - self.last_progress_time > _STALL_SECONDS
        return is_stalled, self.expected_bytes - self.received_bytes


class UploadReader:
    """Reads request bodies and limits their total size.

    Only received bytes are counted, so a client cannot reserve memory by declaring a length. When the total exceeds
    the budget, incomplete uploads are evicted with a 503: stalled ones first, then those with the most left to send.

    Args:
        budget: Gives the maximum total size of the bodies in memory.
    """

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._uploads: set[_Upload] = set()

    @contextlib.asynccontextmanager
    async def read_body(self, request: Request, max_bytes: int) -> AsyncIterator[bytes]:
        """Yields the body of `request`, or its form field `file`, and counts it until the context exits.

        Raises:
            HTTPException: 400 if the body is malformed, 408 on timeout, 413 above `max_bytes` and 503 on eviction.
        """
        upload = _Upload(int(request.headers.get("content-length", max_bytes)))
        _check_size(upload.expected_bytes, max_bytes)
        self._uploads.add(upload)
        try:
            yield await self._receive_content(request, upload, max_bytes)
        finally:
            self._uploads.discard(upload)

    def get_received_bytes(self) -> int:
        """Returns the total size of the bodies in memory."""
        return sum(upload.received_bytes for upload in self._uploads)

    def get_complete_bytes(self) -> int:
        """Returns the total size of the complete bodies, which cannot be evicted."""
        return sum(upload.received_bytes for upload in self._uploads if upload.is_complete)

    def evict_uploads(self) -> None:
        """Cancels incomplete uploads until the bodies in memory fit the budget."""
        while self.get_received_bytes() > self._budget.get_upload_limit():
            candidates = (upload for upload in self._uploads if upload.received_bytes and not upload.is_complete)
            evicted = max(candidates, key=_Upload.get_eviction_priority)
            self._uploads.remove(evicted)
            evicted.is_evicted = True
            if not evicted.timeout.expired():
                evicted.timeout.reschedule(0)

    async def _receive_content(self, request: Request, upload: _Upload, max_bytes: int) -> bytes:
        chunks = self._stream_chunks(request, upload, max_bytes)
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
        try:
            async with upload.timeout:
                content = await (_read_form_file(request, chunks) if is_form else _join_chunks(chunks))
        except TimeoutError:
            if not upload.is_evicted:
                raise HTTPException(408, f"The upload took more than {UPLOAD_TIMEOUT_SECONDS} seconds.") from None
        except ClientDisconnect:
            raise HTTPException(400, "The client disconnected during the upload.") from None
        if upload.is_evicted:
            raise create_busy_error("the uploads in flight exceed its memory budget")
        upload.is_complete = True
        return content

    async def _stream_chunks(self, request: Request, upload: _Upload, max_bytes: int) -> AsyncGenerator[bytes]:
        async for chunk in request.stream():
            upload.add_bytes(len(chunk))
            _check_size(upload.received_bytes, max_bytes)
            self.evict_uploads()
            yield chunk


async def _join_chunks(chunks: AsyncGenerator[bytes]) -> bytes:
    # getvalue returns the buffer without a copy, whereas bytes.join would double the peak memory.
    with io.BytesIO() as buffer:
        async for chunk in chunks:
            buffer.write(chunk)
        return buffer.getvalue()


async def _read_form_file(request: Request, chunks: AsyncGenerator[bytes]) -> bytes:
    parser = MultiPartParser(request.headers, chunks, max_files=1, max_fields=16)
    parser.spool_max_size = 0  # With any other value, larger files are written to a temporary file.
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"Cannot parse the multipart form: {error}") from None
    try:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise HTTPException(400, "The form has no file in the field 'file'. Paths and URLs are not accepted.")
        return await file.read()
    finally:
        await form.close()


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(413, f"The request is larger than the limit of {max_bytes / 10**6:g} MB.")
