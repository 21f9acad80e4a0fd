"""Launching kernels on the CPU."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from neoljax.kernels import clang, host, probe
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import map_threads


@pytest.fixture(autouse=True)
def cpu_device():
    with jax.default_device("cpu"):
        yield


def sum_range(count):
    return lax.fori_loop(0, count, lambda index, total: total + index, 0)


@pytest.mark.parametrize("core_count", [1, 7])
def test_concurrent_launches_compute_every_lane_once(core_count, monkeypatch):
    monkeypatch.setattr(host, "count_cores", lambda: core_count)
    launch = jax.jit(
        map_threads(sum_range, (0,)),
        in_shardings=jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0]),
    )
    counts = np.random.default_rng(0).integers(2000, size=(40, 501), dtype=np.int32)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(launch, counts))
    np.testing.assert_array_equal(actual, counts * (counts - 1) // 2)


def test_every_thread_flushes_subnormal_numbers():
    values = jax.jit(map_threads(lambda x: x * 1e-3, (0,)))(jnp.full(10**6, 1e-37))
    assert not np.asarray(values).any()


def test_compile_library_needs_no_system_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    text = '#include "xla/ffi/api/c_api.h"\nextern "C" int get_answer() { return 42; }'
    assert b"get_answer" in clang.compile_library(text)


def test_collected_kernel_loads_from_the_disk_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NEOLJAX_CACHE_DIR", str(tmp_path))
    with host.collect_kernels() as builds:
        lowered = jax.jit(map_threads(lambda x: x * 8191, (0,))).lower(np.arange(3))
    ((name, build),) = builds.items()
    build.result()
    assert lowered.compile()(np.arange(3)).tolist() == [0, 8191, 16382]
    monkeypatch.setattr(host, "_registered_names", set())
    monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda *_, **__: None)
    assert host.load_kernel(name)
    assert not host.load_kernel("kernel-unknown")


def test_probe_detects_wrong_values(monkeypatch):
    assert probe._run_probe("cpu") is None
    monkeypatch.setattr(probe, "_compute_lane", lambda _, x, y: (x * 1.0, x[0] > y[1]))
    assert probe._run_probe("cpu") == "its probe kernel computed wrong values"


def test_unusable_temporary_directory_is_a_kernel_error(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(KernelError, match="TMPDIR"):
        clang.compile_library("")
