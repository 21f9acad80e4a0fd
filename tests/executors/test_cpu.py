"""What the cpu executor adds to the fused one: blocks of SIMD lanes that share a layout."""

import chex
import jax
import pytest

import neoljax as nj
from neoljax.executors.registry import EXECUTORS
from tests.executors.populations import create_arguments
from tests.executors.test_fused import CASES
from tests.helpers import evaluate_on

SLOW_CASES = "task lunarlander", "task gymnax:Breakout-MinAtar", "hyperneat", "flax", "descriptors"


@pytest.mark.parametrize(
    "name", ["modulated t-maze", *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_CASES)]
)
def test_block_of_lanes_has_the_bits_of_single_lanes(name):
    with jax.default_device("cpu"), jax.numpy_rank_promotion("allow"):
        arguments = create_arguments(CASES[name]())
        scalar = EXECUTORS["fused"].evaluate(*arguments, "cpu")
        chex.assert_trees_all_equal(evaluate_on("cpu", *arguments), scalar)


def test_memory_estimate_is_linear_in_the_capacity():
    spec = nj.Experiment("cartpole").evaluation_spec
    small, large = (
        EXECUTORS["cpu"].estimate_lane_bytes(spec, (count, 3 * count)) for count in (2_000, 20_000)
    )
    assert 9 * small < large <= 10 * small


@pytest.mark.slow
def test_wide_dense_layers_match_portable_and_single_lanes():
    settings = {"encoding": "mlp", "encoding.layers": 2, "encoding.width": 64}
    with jax.default_device("cpu"):
        arguments = create_arguments(settings | {"task": "heading", "episodes": 1})
        actual = EXECUTORS["cpu"].evaluate(*arguments, "cpu")
        chex.assert_trees_all_equal(actual, EXECUTORS["fused"].evaluate(*arguments, "cpu"))
        expected = EXECUTORS["portable"].evaluate(*arguments, "cpu")
    chex.assert_trees_all_close(actual, expected, rtol=1e-3, atol=1e-4)
