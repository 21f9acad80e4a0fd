"""Kernels of scalarized functions, against XLA."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from neoljax.kernels import scalarization
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import find_kernel_sources, map_threads, scalarize
from neoljax.kernels.simd import map_simd
from tests.kernels import primitive_programs as programs
from tests.kernels.random_programs import SHAPES, create_program
from tests.kernels.test_generator import assert_matches_xla


def generate_text(function, *arguments):
    jaxpr = jax.make_jaxpr(map_threads(scalarize(function), 0))(*arguments)
    (source,) = find_kernel_sources(jaxpr, "cpu")
    return source.text.partition("void run_item")[2]


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x not in (1, 2, 7))) for x in range(60)]
)
def test_scalarized_random_program_matches_xla(seed, monkeypatch):
    if seed % 2:  # mixes elements with whole arrays, and keeps most loops
        monkeypatch.setattr(scalarization, "_MAX_ARRAY_SIZE", 36)
        monkeypatch.setattr(scalarization, "_MAX_UNROLLED_OPERATIONS", 10)
    monkeypatch.setattr(scalarization, "_MAX_ANALYSIS_PASSES", seed % 5)
    rng = np.random.default_rng(seed)
    arrays = [rng.integers(-50, 50, (70, *shape), np.int32) for shape in SHAPES]

    def run_with_constants(*arguments):
        pairs = zip(arguments, arrays, strict=True)
        mixed = [x if (i + seed) % 3 else jnp.asarray(y[0]) for i, (x, y) in enumerate(pairs)]
        return create_program(seed)(*mixed)

    assert_matches_xla(scalarize(run_with_constants), *arrays)


def test_scalarized_array_primitives_match_xla_with_ties_and_nan():
    assert_matches_xla(scalarize(programs.apply_array_primitives), *programs.create_arrays((3, 4)))


@pytest.mark.parametrize(
    "dtype",
    ["int32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("uint32", "int8", "float32"))],
)
def test_folded_constants_match_xla(dtype):
    if dtype == "float32":
        function, values = programs.apply_float_primitives, programs.FLOATS[2:-3]
    else:
        function, values = programs.apply_integer_primitives, programs.INTEGERS.astype(dtype)
    constants = programs.create_pairs(values)
    kernel = map_threads(scalarize(lambda _: function(*map(jnp.asarray, constants))), 0)
    actual = jax.tree.map(lambda x: x[0], jax.jit(kernel)(np.zeros(1)))
    chex.assert_trees_all_close(
        actual,
        jax.jit(function)(*constants),
        rtol=2e-5 * (dtype == "float32"),
        atol=np.finfo(np.float32).tiny,  # XLA flushes subnormals to 0, and folding does not
    )


def test_identities_of_zero_one_and_signs_match_xla():
    def combine_values(x, y):
        values = jnp.stack([x, -x, y, -y, 0.0, 1.0, -1.0, 2.0])
        flags = jnp.stack([x > 0, y > 0, False, True])
        functions = lax.add, lax.sub, lax.mul, lax.max
        return (
            [function(values[:, None], values[None]) for function in functions],
            [values[:, None] / values[None, :4], values / -1, values**3.0, values**2, -values],
            [flags[:, None] & flags[None], flags[:, None] | flags[None]],
        )

    arguments = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float32)
    assert_matches_xla(scalarize(combine_values), *arguments, rtol=1e-6)


def test_zeros_of_a_constant_matrix_are_not_computed_through_a_loop():
    def multiply_repeatedly(count):
        matrix = jnp.eye(40).at[0, 0].set(1.5)
        return lax.fori_loop(0, count, lambda _, x: matrix @ x, jnp.ones(40)).sum()

    text = generate_text(multiply_repeatedly, np.arange(3))
    assert text.count("(1.5f)") == 1
    assert text.count("\nfloat b") == 1  # the only element that the loop changes


@pytest.mark.parametrize("idle_increment", [0, 1])
def test_scan_exits_early_only_if_it_has_reached_a_fixed_point(idle_increment):
    def halve_value(value):
        def step(carry, _):
            return lax.cond(
                carry[1], lambda x: (x // 2, x > 9), lambda x: (x + idle_increment, False), carry[0]
            ), None

        return lax.scan(step, (value, value != 3), length=70)[0]

    values = np.int32([0, 3, 9, 10, 100, 5000, 2**30, 7])
    kernel = map_threads(map_simd(scalarize(halve_value)), 0)
    actual = jax.tree.map(np.ravel, jax.jit(kernel)(values.reshape(2, 4)))
    chex.assert_trees_all_equal(actual, jax.jit(jax.vmap(halve_value))(values))
    assert ("while (true)" in generate_text(halve_value, values)) == (idle_increment == 0)


def test_unread_carries_of_an_enclosing_loop_are_not_computed():
    @scalarize
    def step(state):
        return state[0] + 1, jnp.tan(state[0] + state[1])

    def run_steps(index, count):
        return lax.fori_loop(0, count, lambda _, x: step(x), (jnp.zeros(3), jnp.ones(3)))[index]

    for index, is_computed in enumerate([False, True]):
        jaxpr = jax.make_jaxpr(map_threads(functools.partial(run_steps, index), 0))(np.arange(2))
        assert ("= tanf(" in find_kernel_sources(jaxpr, "cpu")[0].text) == is_computed


def test_scalarized_function_error_names_unsupported_operation():
    with pytest.raises(KernelError, match="`eigh`"):
        generate_text(jnp.linalg.eigh, np.ones((2, 3, 3), np.float32))


def test_loop_with_a_nested_run_time_loop_is_not_unrolled():
    def add_counts(count):
        def add_count(index, total):
            return lax.while_loop(lambda x: x < count * index, lambda x: x + 3, total)

        return lax.fori_loop(0, 9, add_count, 0)

    assert generate_text(add_counts, np.arange(3)).count("while (true)") == 1


def test_scalarized_function_over_the_element_limit_is_refused(monkeypatch):
    monkeypatch.setattr(scalarization, "_MAX_ELEMENT_COUNT", 1000)
    with pytest.raises(KernelError, match="1,000 elements"):
        generate_text(lambda x: x @ x, np.ones((2, 11, 11), np.float32))
