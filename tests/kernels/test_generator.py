"""Generated kernels against XLA. They run on the default device: a GPU, or else the host."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from neoljax.kernels import memory
from neoljax.kernels.errors import KernelError
from neoljax.kernels.mapping import map_threads
from tests.kernels import primitive_programs as programs
from tests.kernels.random_programs import SHAPES, create_program


def compute_actual_and_expected(function, *arguments):
    """Return the kernel's results and XLA's."""
    actual = jax.jit(map_threads(function, 0))(*arguments)
    with jax.default_matmul_precision("highest"):
        return actual, jax.jit(lambda *x: lax.map(lambda row: function(*row), x))(*arguments)


def assert_matches_xla(function, *arguments, rtol=0.0, atol=0.0):
    actual, expected = compute_actual_and_expected(function, *arguments)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=rtol, atol=atol)


def assert_random_program_matches_xla(seed):
    rng = np.random.default_rng(seed)
    arguments = [rng.integers(-50, 50, (70, *shape), np.int32) for shape in SHAPES]
    chex.assert_trees_all_equal(*compute_actual_and_expected(create_program(seed), *arguments))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(x, marks=[pytest.mark.slow] * (x not in (1, 2, 7, 8))) for x in range(300)],
)
def test_random_program_matches_xla(seed):
    assert_random_program_matches_xla(seed)


@pytest.mark.parametrize(
    "seed", [1001, *(pytest.param(x, marks=pytest.mark.slow) for x in (1000, 1002))]
)
def test_random_program_matches_xla_with_all_buffers_in_the_workspace(seed, monkeypatch):
    monkeypatch.setattr(memory, "MAX_FRAME_BYTES", 0)
    monkeypatch.setattr("neoljax.kernels.cuda.MAX_WORKSPACE_BYTES", 1)  # one warp for 70 lanes
    monkeypatch.setattr("neoljax.kernels.host.count_cores", lambda: 40)  # more than one warp
    assert_random_program_matches_xla(seed)


@pytest.mark.parametrize("size", [3, 40])
def test_loop_carries_are_assigned_simultaneously(size):
    def rotate_carries(first, second):
        def step(index, carry):
            a, b, c, d = carry
            return b, a, c[::-1] + d, (c + d).at[index].set(a[0])

        return lax.fori_loop(0, 3, step, (first, second, first, first)), first

    assert_matches_xla(rotate_carries, *np.arange(4 * size, dtype=np.int32).reshape(2, 2, size))


def test_vmapped_loops_and_branches_match_xla():
    def process_row(row):
        row, count = lax.while_loop(
            lambda x: x[0].sum() < 50, lambda x: (x[0].at[x[1]].add(9), x[1] + 1), (row, 0)
        )
        return lax.cond(count % 2 == 0, jnp.sort, jnp.negative, row), count

    rows = np.random.default_rng(0).integers(9, size=(4, 6, 8), dtype=np.int32)
    assert_matches_xla(jax.vmap(process_row), rows)


def test_float_primitives_match_xla_at_special_values():
    assert_matches_xla(
        programs.apply_float_primitives,
        *programs.create_pairs(programs.FLOATS),
        rtol=2e-5,
        atol=1e-6,
    )


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8", "uint16"])
def test_integer_primitives_match_xla_on_overflow_and_division_by_zero(dtype):
    assert_matches_xla(
        programs.apply_integer_primitives, *programs.create_pairs(programs.INTEGERS.astype(dtype))
    )


@pytest.mark.parametrize("shape", [(3, 4), (9, 11)])
def test_array_primitives_match_xla_with_ties_and_nan(shape):
    assert_matches_xla(programs.apply_array_primitives, *programs.create_arrays(shape))


def test_jax_random_draws_match_xla():
    assert_matches_xla(
        programs.draw_random_values, np.arange(20, dtype=np.int32), rtol=1e-5, atol=1e-6
    )


def test_nested_vmap_and_traced_closure_match_vmap():
    def apply_nested(vectorize, scale, rows, columns):
        def combine(shared, row, column):
            return shared * row[:, None] - column, scale * row.sum()

        inner = vectorize(combine, (None, 0, -1))
        middle = jax.vmap(inner, (0, None, 1))
        return jax.vmap(middle, (None, 2, None))(scale * jnp.arange(3), rows, columns)

    rng = np.random.default_rng(0)
    arguments = np.int32(3), rng.integers(9, size=(5, 4, 2)), rng.integers(9, size=(4, 3, 6, 5))
    with jax.numpy_rank_promotion("allow"):
        actual, expected = (
            jax.jit(apply_nested, static_argnums=0)(f, *arguments) for f in (map_threads, jax.vmap)
        )
    chex.assert_trees_all_equal(actual, expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.linalg.eigh, "`eigh`"),
        (lambda x: x.astype(jnp.float16), "`convert_element_type` on float16"),
        (lambda x: jnp.sort(x.astype(jnp.bfloat16)), "on bfloat16"),
        (lambda x: x.at[x.argmax(0)].apply(jnp.sin), "`scatter` with a function"),
        (lambda x: jax.debug.print("{}", x) or x, "`debug_print`"),
        (lambda x: jax.random.normal(jax.random.key(x.argmax(), impl="rbg")), "on key<rbg>"),
        (lambda x: jax.random.key(x.argmax()), "typed `jax.random` key"),
    ],
)
def test_map_threads_error_names_unsupported_operation(function, message):
    with pytest.raises(KernelError, match=message):
        jax.eval_shape(map_threads(function, 0), np.ones((2, 3, 3), np.float32))


def test_sums_of_products_do_not_depend_on_array_size():
    def combine_rows(x, y, z):
        return x * y + z, z + x * y, x * y - z, z - x * y, x * y - y * z, x * y

    def combine_in_both_ways(*rows):
        return combine_rows(*rows), combine_rows(*(row[:3] for row in rows))

    arguments = np.random.default_rng(0).normal(size=(3, 20, 67)).astype(np.float32)
    (long, short), (expected, _) = compute_actual_and_expected(combine_in_both_ways, *arguments)
    chex.assert_trees_all_equal(short, tuple(x[:, :3] for x in long))
    chex.assert_trees_all_close(long, expected, atol=2e-6)


def test_long_rows_match_xla_in_reductions_transposes_and_reshapes():
    def apply_all(x):
        columns = x.reshape(24, 18).T
        return (
            [x.sum(0), x.max((0, 1)), x.prod(1), (x > 2).any(0), (x > -3).all(1), (x > 2).any(2)],
            [columns[2:8].reshape(2, 3, 24), columns.reshape(18, 4, 6), columns.reshape(3, 8, 18)],
            lax.fori_loop(0, 3, lambda i, total: total + columns[i], columns[-1]),
        )

    assert_matches_xla(apply_all, np.random.default_rng(0).integers(-3, 4, (3, 6, 4, 18), np.int32))
