"""Serves a model over HTTP."""

import contextlib
import dataclasses
import socket
from typing import Any

from tfagegender.core.config_validation import build_config
from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.parallel import get_core_count
from tfagegender.core.runtime_setup import require_module
from tfagegender.core.server_config import ServerLimits
from tfagegender.core.signals import STOP_SIGNALS, handle_signals
from tfagegender.inference.predictor import Predictor


def serve(*, host: str = "127.0.0.1", port: int = 8000, workers: int | None = None, **options: Any) -> None:
    """Serves predictions and the web page until Ctrl-C or SIGTERM.

    After the signal, requests in flight have 5 seconds to finish, and the rest get a 503.

    Args:
        host: The IPv4 or IPv6 address to listen on.
        port: The TCP port, or 0 for any free port.
        workers: The number of requests that may run at once. Default: the number of cores.
        **options: The fields of `ServerLimits` and the other arguments of `Predictor`.
    """
    for module in ("fastapi", "uvicorn", "httptools", "python_multipart"):
        require_module(module, "serve", extra="server")
    from tfagegender.server.admission import AdmissionController
    from tfagegender.server.app import create_app
    from tfagegender.server.connections import HttpServer
    from tfagegender.server.memory import limit_malloc_retention

    limit_options = {field.name: options.pop(field.name, None) for field in dataclasses.fields(ServerLimits)}
    limits = build_config(ServerLimits, limit_options)
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise UserError(f"workers is {workers!r}: give a whole number of at least 1.")
    limit_malloc_retention()
    # Each request runs on one thread. The predictor's own threads would allocate outside the memory budget.
    predictor = Predictor(workers=1, **options)
    with (
        _create_listener(host, port) as listener,
        contextlib.closing(AdmissionController(limits, workers or get_core_count())) as admission,
    ):
        server = HttpServer(create_app(predictor, admission))
        # uvicorn raises the signal again after its shutdown. This handler absorbs it, so that the exit code is 0.
        with handle_signals(STOP_SIGNALS, server.handle_exit):
            log_info(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
            server.run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
        raise UserError(f"Cannot listen on {host}:{port} ({cause}): choose another --host or --port.") from None
    # Connections inherit TCP_NODELAY. Without it, each response body waits 40 ms for the ACK of its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
