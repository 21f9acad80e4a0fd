"""The digest of a component's data, as files store it."""

import hashlib
from collections.abc import Iterable

import jax
import numpy as np
from numpy.typing import ArrayLike

from neoljax.base.fields import iterate_settings


def digest_arrays(arrays: Iterable[ArrayLike]) -> str:
    """Digest the float32 values of `arrays`, or return "" if there are none."""
    with np.errstate(over="ignore"):
        buffers = [np.asarray(array, np.float32).tobytes() for array in arrays]
    return hashlib.sha256(b"|".join(buffers)).hexdigest()[:16] if buffers else ""


def compute_fingerprint(component: object) -> str:
    """Digest the leaves of `component` that are not settings."""
    if digest := getattr(component, "source_fingerprint", ""):  # its leaves were transformed
        return digest
    settings = {setting.key for setting in iterate_settings(component)}
    return digest_arrays(
        leaf
        for path, leaf in jax.tree.leaves_with_path(component)
        if jax.tree_util.keystr(path, simple=True, separator=".") not in settings
    )
