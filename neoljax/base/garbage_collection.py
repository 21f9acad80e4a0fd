"""A pause of the garbage collector, for code that creates many objects and little garbage."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector in the block, unless the program has disabled it or frozen objects."""
    if not gc.isenabled() or gc.get_freeze_count():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This moves the new objects to the oldest generation, so the next collection skips them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
