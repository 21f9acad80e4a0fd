"""The fused and the portable executor differ by rounding alone.

XLA fuses multiplications with additions, simplifies algebra, and has its own approximations of
tanh and rsqrt. Without those, whole lifetimes of chaotic tasks agree to the last bit.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import pytest

from tests.executors.populations import GRAPH_SETTINGS, create_arguments
from tests.helpers import evaluate_on

STRICT_FLAGS = (
    "--xla_cpu_max_isa=AVX",  # which has no fused multiply-add; only a whole process can set it
    "--xla_disable_hlo_passes=algsimp",
    "--xla_cpu_experimental_ynn_fusion_type=",
)
CASES = {
    "tanh": {"task": "cartpole", "rule": "bcm", "genome.activations": "tanh"},
    "modulated": {"task": "tmaze", "rule": "modulated"},
    "walker": {"task": "bipedalwalker", "task.max_steps": 100},
}


def assert_executors_are_bit_identical(name):
    jnp.tanh = lambda x: x / (1 + jnp.abs(x))
    jax.lax.rsqrt = lambda x: 1 / jnp.sqrt(x)
    arguments = create_arguments(GRAPH_SETTINGS | CASES[name], population=64)
    expected = evaluate_on("portable", *arguments)
    assert len(set(expected.steps)) > 3
    chex.assert_trees_all_equal(evaluate_on("fused", *arguments), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_executors_are_bit_identical_under_strict_rounding(name):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": " ".join(STRICT_FLAGS)}
    # NumPy's list of extensions determines the kernels' target, which then has no FMA either.
    environment["NPY_DISABLE_CPU_FEATURES"] = "X86_V3 X86_V4"
    command = [sys.executable, "-m", "tests.executors.test_rounding", name]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    assert_executors_are_bit_identical(sys.argv[1])
