"""Atomic file writes, overwrite checks and CSV output."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from neoljax.base.text import StorageError

if TYPE_CHECKING:
    import pandas as pd

TEMPORARY_SUFFIX = ".unfinished"


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete and synced to disk."""
    temporary_path = path.with_name(path.name + TEMPORARY_SUFFIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. Previously saved files are intact. "
            "Fix the cause, then retry or resume."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def write_output_file(path: str | os.PathLike, content: bytes, *, overwrite: bool) -> Path:
    """Write `content` atomically after `check_output_path`, and return the expanded path."""
    path = check_output_path(path, overwrite=overwrite)
    with write_atomically(path) as file:
        file.write(content)
    return path


def check_output_path(path: str | os.PathLike, *, overwrite: bool) -> Path:
    """Return the expanded `path`, or raise `StorageError` if it exists and must not be replaced."""
    path = Path(path).expanduser()
    if path.exists() and not (overwrite and path.is_file()):
        raise StorageError(
            f"{path} exists. Choose another path. To replace a file, pass --overwrite or "
            "overwrite=True."
        )
    return path


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if is_formula else value


def write_csv(table: "pd.DataFrame", file: BinaryIO, *, header: bool = True) -> None:
    """Append `table` to `file` as CSV, with formula-like strings escaped."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped = {name: text_columns[name].map(_escape_formula) for name in text_columns}
    table.assign(**escaped).to_csv(file, index=False, header=header, lineterminator="\r\n")
