"""Deferral of SIGINT and SIGTERM until the running chunks are saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def defer_signals(stop_event: threading.Event) -> Iterator[None]:
    """Set `stop_event` on a signal, and deliver the signal on exit. A second is not deferred."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread receives signals
        return
    received: list[int] = []
    previous_handlers = {
        signal_number: handler
        for signal_number in _SIGNALS
        if (handler := signal.getsignal(signal_number)) not in (signal.SIG_IGN, None)
    }

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(signal_number: int, frame: object) -> None:
        received.append(signal_number)
        stop_event.set()
        restore_handlers()

    for signal_number in previous_handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()
    if received:
        signal.raise_signal(received[0])
