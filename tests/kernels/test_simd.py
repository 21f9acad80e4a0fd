"""Vector code against the scalar kernel of the same function."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from neoljax.base.batching import reduce_max_over_batch
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import find_kernel_sources, map_threads
from neoljax.kernels.simd import map_simd
from tests.kernels import primitive_programs as programs
from tests.kernels.random_programs import SHAPES, create_program


@pytest.fixture(autouse=True)
def _run_on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def map_blocks(function, lane_count):
    """Return a function like `jax.vmap(function)`, whose threads each run `lane_count` lanes."""

    def call_on_blocks(*arguments):
        def split_blocks(x):
            return jnp.moveaxis(x.reshape(-1, lane_count, *x.shape[1:]), 1, -1)

        results = map_threads(map_simd(function), 0)(*map(split_blocks, arguments))
        return jax.tree.map(lambda x: lax.collapse(jnp.moveaxis(x, -1, 1), 0, 2), results)

    return call_on_blocks


def assert_matches_scalar_kernel(function, *arguments, lane_count=8):
    arguments = [np.resize(x, (len(x) + -len(x) % lane_count, *x.shape[1:])) for x in arguments]
    chex.assert_trees_all_equal(
        jax.jit(map_blocks(function, lane_count))(*arguments),
        jax.jit(map_threads(function, 0))(*arguments),
    )


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x not in (1, 7))) for x in range(100)]
)
def test_random_program_matches_scalar_kernel(seed):
    rng = np.random.default_rng(seed)
    arguments = [rng.integers(-50, 50, (32, *shape), np.int32) for shape in SHAPES]
    # Closed-over arguments mix uniform and varying values.
    shared = {index: x[0] for index, x in enumerate(arguments) if rng.random() < seed % 3 / 3}
    program = create_program(seed)

    def run_program(*arrays):
        return program(*(jnp.asarray(shared.get(index, x)) for index, x in enumerate(arrays)))

    assert_matches_scalar_kernel(run_program, *arguments, lane_count=(8, 16, 4, 8)[seed % 4])


def test_float_primitives_match_scalar_kernel():
    x, y = programs.create_pairs(programs.FLOATS)
    noise = np.random.default_rng(0).normal(0, 5, (2, 500)).astype(np.float32)
    assert_matches_scalar_kernel(programs.apply_float_primitives, *np.hstack([[x, y], noise]))


@pytest.mark.parametrize(
    "dtype", ["int32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("uint32", "int8"))]
)
def test_integer_primitives_match_scalar_kernel(dtype):
    pairs = programs.create_pairs(programs.INTEGERS.astype(dtype))
    assert_matches_scalar_kernel(programs.apply_integer_primitives, *pairs)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 4), (9, 11)])
def test_array_primitives_match_scalar_kernel(shape):
    assert_matches_scalar_kernel(programs.apply_array_primitives, *programs.create_arrays(shape))


@pytest.mark.slow
def test_jax_random_draws_match_scalar_kernel():
    assert_matches_scalar_kernel(programs.draw_random_values, np.arange(16, dtype=np.int32))


@pytest.mark.parametrize("size", [3, 40])
def test_bool_arrays_match_scalar_kernel(size):
    def apply_all(flags, index):
        updated = flags.at[index].set(~flags[index - 1])
        table = jnp.asarray(np.arange(size) % 3 == 0)
        return updated, updated.argmax(), flags.argmin(), flags.all(), flags < table, table[index]

    rng = np.random.default_rng(0)
    indices = rng.integers(size, size=16, dtype=np.int32)
    assert_matches_scalar_kernel(apply_all, rng.random((16, size)) < 0.6, indices)


def test_counter_of_a_divergent_loop_indexes_without_a_gather():
    def sum_prefix(values, count):
        return lax.fori_loop(0, count, lambda i, total: total + values[i], 0.0)

    def run_block(values, counts):
        return map_simd(sum_prefix)(values.cumsum(0), counts)

    values, counts = np.ones((1, 40, 8), np.float32), np.int32([[0, 1, 2, 40, 4, 5, 6, 7]])
    traced = jax.jit(map_threads(run_block, 0)).trace(values, counts)
    (source,) = find_kernel_sources(traced.jaxpr, "cpu")
    assert "GATHER" not in source.text.rpartition("while (true)")[2]
    result = traced.lower().compile()(values, counts)
    np.testing.assert_array_equal(result, counts * (counts + 1) / 2)


def test_reduce_max_over_batch_covers_only_active_lanes():
    def reduce_if_small(x):
        def reduce_lanes():
            return reduce_max_over_batch(x), reduce_max_over_batch(x == 7)

        return lax.cond(x < 3, reduce_lanes, lambda: (x, True))

    maxima, flags = jax.jit(map_blocks(reduce_if_small, 8))(np.arange(8, dtype=np.int32))
    assert maxima.tolist() == [2, 2, 2, 3, 4, 5, 6, 7]
    assert flags.tolist() == [False] * 3 + [True] * 5


def test_map_simd_outside_a_kernel_is_vmap():
    values = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(map_simd(jnp.sum)(values), values.sum(0))


def test_lane_count_must_be_a_power_of_two():
    with pytest.raises(KernelError, match=r"power of two of lanes, not \[6\]"):
        find_kernel_sources(jax.make_jaxpr(map_blocks(jnp.sin, 6))(np.ones(6, np.float32)), "cpu")


def test_narrow_dense_layer_matches_numpy():
    def apply_layer(inputs, kernel):
        return inputs @ kernel, kernel.reshape(20, 3, 20).max((0, 2))

    rng = np.random.default_rng(0)
    inputs, kernels = (rng.integers(-999, 999, x, np.int32) for x in ((8, 400), (8, 400, 3)))
    outputs, maxima = jax.jit(map_blocks(apply_layer, 8))(inputs, kernels)
    np.testing.assert_array_equal(outputs, np.einsum("li,lio->lo", inputs, kernels))
    np.testing.assert_array_equal(maxima, kernels.reshape(8, 20, 3, 20).max((1, 3)))
