"""A child process with virtual CPU devices, whose count JAX fixes at its first computation."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import jax

DEVICE_COUNT = 4


def _configure_jax():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICE_COUNT)
    jax.config.update("jax_numpy_rank_promotion", "raise")


def create_process():
    """Return an executor that calls module-level functions with `DEVICE_COUNT` devices."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _configure_jax)


def find_collective_shapes(compiled):
    """Return the shapes of the arrays that a program's collectives produce on each device."""
    pattern = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)\("
    return {
        tuple(map(int, re.findall(r"\d+", dimensions)))
        for types in re.findall(pattern, compiled.as_text())
        for dimensions in re.findall(r"\[([\d,]*)\]", types)
    }
