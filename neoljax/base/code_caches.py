"""The caches whose keys hold user code by reference, and so go stale when that code changes."""

import threading
from collections.abc import Callable, Hashable

import jax

# Held by a background thread while it traces, as it could otherwise refill a cache with old code.
BACKGROUND_TRACING_LOCK = threading.RLock()
_CLEAR_FUNCTIONS: list[Callable[[], None]] = []
# The latest digest of the traced code of each user component, by its tree structure or function.
traced_digests: dict[Hashable, str] = {}


def register_cache[F](function: F) -> F:
    """Register the `functools` cache of `function` with `clear_code_caches`."""
    _CLEAR_FUNCTIONS.append(function.cache_clear)  # type: ignore[attr-defined]
    return function


def clear_code_caches() -> None:
    """Discard every traced and compiled program, and every registered cache."""
    with BACKGROUND_TRACING_LOCK:
        for clear_cache in _CLEAR_FUNCTIONS:
            clear_cache()
        jax.clear_caches()
