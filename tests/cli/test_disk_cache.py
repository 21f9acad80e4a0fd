"""The compilation cache that the command line enables."""

import warnings
from pathlib import Path

import jax
import pytest

from neoljax.executors import disk_cache


@pytest.mark.parametrize("cache_directory", ["default", "custom"])
def test_enable_disk_cache_limits_size_of_default_directory_only(cache_directory, monkeypatch):
    options = {"jax_compilation_cache_dir": None if cache_directory == "default" else "custom"}
    options["jax_compilation_cache_max_size"] = -1
    config = type("Config", (), options | {"update": lambda _, *pair: options.update([pair])})()
    monkeypatch.setattr(disk_cache, "jax", type("Jax", (), {"config": config}))
    disk_cache.enable_disk_cache()
    assert options["jax_compilation_cache_max_size"] == (
        10**9 if cache_directory == "default" else -1
    )


def test_corrupt_cache_entry_is_replaced():
    def compile_function():
        def compute_cache_probe(value):
            return value + 1

        return jax.jit(compute_cache_probe).lower(1.0).compile()

    threshold = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        compile_function()
        (path,) = Path(jax.config.jax_compilation_cache_dir).glob("jit_compute_cache_probe-*-cache")
        path.write_bytes(path.read_bytes()[:100])
        with warnings.catch_warnings():
            disk_cache.replace_damaged_entries()
            compile_function()
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", threshold)
    assert path.stat().st_size > 100
