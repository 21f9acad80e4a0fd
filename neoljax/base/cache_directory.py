"""The on-disk cache of compiled code, which concurrent processes can share.

An entry that is missing, damaged or unwritable only costs a compilation, so none raises an error.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import jax
import platformdirs

MAX_CACHE_BYTES = 10**9
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ENTRY_SUFFIX = ".neoljax-cache"  # eviction deletes no other file


def get_cache_directory() -> Path | None:
    """Return `NEOLJAX_CACHE_DIR`, or None if it is empty.

    The default is inside a local `JAX_COMPILATION_CACHE_DIR`, or else in the user's cache.
    """
    if (value := os.environ.get("NEOLJAX_CACHE_DIR")) is not None:
        return Path(value).expanduser() if value else None
    if not jax.config.jax_enable_compilation_cache:
        return None
    jax_directory = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if jax_directory and "://" not in jax_directory:
        return Path(jax_directory, "neoljax").expanduser()
    return platformdirs.user_cache_path("neoljax")


def read_entry(name: str) -> bytes | None:
    """Return the data of an entry, or None if it is missing or fails its checksum.

    An entry holds machine code, so one that another user owns is ignored.
    """
    if (directory := get_cache_directory()) is None:
        return None
    path = directory / f"{name}{_ENTRY_SUFFIX}"
    try:
        with path.open("rb") as file:
            if hasattr(os, "geteuid") and os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            contents = file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    checksum, data = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == checksum else None


def write_entry(name: str, data: bytes) -> None:
    """Store an entry atomically. A process's first write also enforces the size limit."""
    if (directory := get_cache_directory()) is None:
        return
    with contextlib.suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            dir=directory, suffix=_ENTRY_SUFFIX, delete_on_close=False
        ) as file:
            file.write(hashlib.sha256(data).digest() + data)
            file.close()
            os.replace(file.name, directory / f"{name}{_ENTRY_SUFFIX}")
        _evict_entries(directory)


@functools.cache  # the scan takes time in proportion to the number of entries
def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries beyond the size limit."""
    max_bytes = jax.config.jax_compilation_cache_max_size
    entries = []
    for entry in os.scandir(directory):
        if entry.name.endswith(_ENTRY_SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process renamed or evicted it
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > (max_bytes if max_bytes >= 0 else MAX_CACHE_BYTES):
            Path(path).unlink(missing_ok=True)
