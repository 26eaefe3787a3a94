"""Handlers for SIGINT (Ctrl-C) and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def handle_signals(signals: Sequence[signal.Signals], handler: Callable[..., object]) -> Iterator[None]:
    """Installs `handler` for `signals` during the block. Does nothing outside the main thread."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler) for signal_number in signals if is_main_thread
    }
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler or signal.SIG_DFL)


def interrupt_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Makes SIGTERM raise KeyboardInterrupt during the block, so that temporary files are deleted."""
    return handle_signals([signal.SIGTERM], signal.default_int_handler)
