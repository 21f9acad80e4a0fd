"""Reading text files that users supply."""

import json
from pathlib import Path

from neoljax.base.errors import UsageError


class StorageError(UsageError):
    """A file cannot be read or written."""


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file of at most `max_bytes`, in the encoding that its byte-order mark states."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise StorageError(
            f"{path} is past the limit of {max_bytes / 1e6:g} MB. Is it the right file?"
        )
    # An invalid byte is harmless in a comment. In a value, the value's validation rejects it.
    return data.decode(json.detect_encoding(data), errors="replace")
