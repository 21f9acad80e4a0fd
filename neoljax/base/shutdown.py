"""Keeps queued background work from delaying the exit of the process."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError


def cancel_at_exit[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Raise `CancelledError` instead of calling `function` once the interpreter is exiting.

    Python runs every queued job of a thread pool before it exits.
    """

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        if getattr(threading, "_SHUTTING_DOWN", False):
            raise CancelledError
        return function(*args, **kwargs)

    return call_function
