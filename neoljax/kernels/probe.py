"""Checks that generated kernels compile, launch and compute correctly on this machine."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from neoljax.base.precision import with_single_precision
from neoljax.kernels import cuda, host
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import map_threads
from neoljax.kernels.memory import MAX_FRAME_BYTES

_PROBE_LOCK = threading.Lock()
_LANE_COUNT = 70  # more than one block of threads, and not a whole number of them
_TABLE = np.arange(MAX_FRAME_BYTES, dtype=np.float32)  # a copy of it needs the workspace


def _compute_lane(scale: Array, counts: Array, same_counts: Array) -> tuple[Array, Array]:
    table = lax.fori_loop(0, counts[0], lambda i, x: x.at[i].add(scale), jnp.asarray(_TABLE))
    return jnp.stack([table[counts[1]], table[same_counts[0]]]), counts[0] > same_counts[1]


@with_single_precision
def _is_probe_correct(platform: str) -> bool:
    counts = np.random.default_rng(0).integers(100, size=(_LANE_COUNT, 2), dtype=np.int32)
    launch = map_threads(_compute_lane, (None, 0, 0))
    device_counts = jax.device_put(counts, jax.local_devices(backend=platform)[0])
    values, flags = jax.jit(lambda x: launch(0.5, x, x))(device_counts)
    is_below = counts[:, 1] < counts[:, 0]
    expected = np.stack([counts[:, 1] + 0.5 * is_below, counts[:, 0]], 1)
    return np.array_equal(values, expected) and np.array_equal(flags, is_below)


def _run_probe(platform: str) -> str | None:
    try:
        # A new thread is outside whatever function the caller may be tracing.
        with ThreadPoolExecutor(1) as pool:
            is_correct = pool.submit(_is_probe_correct, platform).result()
    except KernelError as error:
        return str(error)
    except Exception as error:  # XLA and the driver report failures through many exception types
        return f"its probe kernel failed with {type(error).__name__}: {error!s:.200}"
    return None if is_correct else "its probe kernel computed wrong values"


@functools.cache
def find_platform_error(platform: str) -> str | None:
    """Return why kernels cannot be used on `platform`, or None. On a GPU it runs a small one."""
    if platform == "cpu":
        try:
            host.check_toolchain()
        except KernelError as error:
            return str(error)
        return None
    if platform != "gpu":
        return f"it needs an NVIDIA GPU, and the device is a {platform.upper()}"
    with _PROBE_LOCK:
        while (error_message := _run_probe(platform)) and len(cuda.LAUNCHERS) > 1:
            del cuda.LAUNCHERS[0]
    return error_message
