"""The temporary directories in which kernels are compiled and loaded."""

import contextlib
import tempfile
from collections.abc import Iterator

from neoljax.kernels.errors import KernelError


@contextlib.contextmanager
def open_build_directory() -> Iterator[str]:
    """Yield a private temporary directory, and raise an `OSError` of the block as `KernelError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="neoljax-") as directory:
            yield directory
    except OSError as error:
        raise KernelError(
            f"it needs a TMPDIR in which libraries can be written and executed ({error})"
        ) from None
