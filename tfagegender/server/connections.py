"""Connection handling on top of uvicorn: resource limits, early error responses and a bounded shutdown."""

import asyncio
import contextlib
import socket
import time
from typing import cast

import uvicorn
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tfagegender.server.uploads import UPLOAD_TIMEOUT_SECONDS

SHUTDOWN_GRACE_SECONDS = 5
"""Leaves time to exit before `docker stop` kills the process, after 10 seconds."""
MAX_CONNECTIONS = 512
"""Half of Linux's default limit on open files."""
_MAX_HEADER_BYTES = 2**16
_MAX_UNSENT_BYTES = 16 * 10**6


class BoundedHttpProtocol(HttpToolsProtocol):
    """Limits the connection count, header size and unsent response bytes, which uvicorn leaves unbounded.

    At a limit it closes the connection that has been idle for longest, so stalled clients cannot lock others out.
    """

    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._last_activity_time = time.monotonic()
        if len(self.connections) > MAX_CONNECTIONS:
            next(peer for peer in self._list_connections() if peer._is_waiting_for_client())._abort()

    def data_received(self, data: bytes | memoryview) -> None:
        self._last_activity_time = time.monotonic()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self._abort()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.transport.get_write_buffer_size():
            unsent_bytes = 0
            for peer in reversed(self._list_connections()):
                if peer is not self and (buffer_size := peer.transport.get_write_buffer_size()):
                    unsent_bytes += buffer_size
                    if unsent_bytes > _MAX_UNSENT_BYTES:
                        peer._abort()

    def _list_connections(self) -> list[BoundedHttpProtocol]:
        """Returns all open connections, the least recently active first."""
        return sorted(cast(set[BoundedHttpProtocol], self.connections), key=lambda peer: peer._last_activity_time)

    def _is_waiting_for_client(self) -> bool:
        return self.cycle is None or self.cycle.more_body or self.cycle.response_started

    def _abort(self) -> None:
        self.connections.discard(self)
        self.transport.abort()


class _Exchange:
    """Tracks one request and its response, and holds the response open until the request body has ended."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._has_unread_body = scope["method"] == "POST"
        self.response_started = False

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_unread_body = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        self.response_started = True
        if self._has_unread_body and message["type"] == "http.response.start":
            message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
        elif self._has_unread_body:
            message = {**message, "more_body": True}
        await self._send(message)

    async def finish_response(self, timeout_seconds: float) -> None:
        if self._has_unread_body:
            with contextlib.suppress(TimeoutError, asyncio.CancelledError):
                async with asyncio.timeout(timeout_seconds):
                    while self._has_unread_body:
                        await self.receive()
            await self._send({"type": "http.response.body"})


class GracefulCloseMiddleware:
    """Ensures that a request which ends early still gets its response.

    Closing a socket with unread data resets the connection, and most clients then lose the response. So the rest of
    a rejected body is read and discarded first. A request that the shutdown cancels gets a 503.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        except asyncio.CancelledError:
            if not exchange.response_started:
                response = JSONResponse({"error": "The server is shutting down."}, 503)
                await response(scope, exchange.receive, exchange.send)
        await exchange.finish_response(UPLOAD_TIMEOUT_SECONDS)


class HttpServer(uvicorn.Server):
    """A uvicorn server that logs no requests, and stops soon after `SHUTDOWN_GRACE_SECONDS` whatever clients do."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            GracefulCloseMiddleware(app),
            http=BoundedHttpProtocol,
            ws="none",
            lifespan="off",
            log_level="error",
            access_log=False,
            server_header=False,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn's timeout_graceful_shutdown logs a traceback for each request, and responds with a 500.
        deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
        graceful_shutdown = asyncio.create_task(super().shutdown(sockets))
        while not (graceful_shutdown.done() or self.force_exit) and time.monotonic() < deadline:
            await asyncio.wait([graceful_shutdown], timeout=0.1)
        for task in self.server_state.tasks:
            task.cancel()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=0.5)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await graceful_shutdown
