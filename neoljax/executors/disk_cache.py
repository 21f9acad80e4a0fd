"""JAX's persistent cache, for the plain `jit` calls of processes that neoljax itself starts."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import jax

from neoljax.base.cache_directory import MAX_CACHE_BYTES, get_cache_directory

_READ_ERROR = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def enable_disk_cache() -> None:
    """Cache every program. A directory that the user chose keeps the user's own size limit."""
    if jax.config.jax_compilation_cache_dir is None:
        if (directory := get_cache_directory()) is None:
            return
        with contextlib.suppress(OSError):
            directory.mkdir(0o700, parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK):
            return
        jax.config.update("jax_compilation_cache_dir", str(directory / "xla"))
        if jax.config.jax_compilation_cache_max_size < 0:
            jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def replace_damaged_entries() -> None:
    """Handle JAX's warning of an unreadable entry by deleting it, so that JAX writes it again.

    The warning names only the function, so all of that function's entries are deleted.
    """
    show_warning: Callable[..., None] = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: object, **options: object) -> None:
        if match := _READ_ERROR.match(str(message)):
            directory = Path(jax.config.jax_compilation_cache_dir)
            for path in directory.glob(f"{glob.escape(match[1])}-*-cache"):
                path.unlink(missing_ok=True)
        else:
            show_warning(message, *arguments, **options)

    warnings.filterwarnings("always", _READ_ERROR.pattern)
    warnings.showwarning = handle_warning
