"""Row operations on a sharded population, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

from neoljax.base.sharding import MESH_AXIS, RowLayout, population_layout, take_rows
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.rows import map_rows, run_as_thread
from tests.virtual_devices import create_process, find_collective_shapes

COLUMN_COUNT = 7


@pytest.fixture(scope="module")
def process():
    with create_process() as executor:
        yield executor


@map_rows(shared=(0, 3), static=(4,), pool=(0, 1, 2))
def combine_parents(pool, first, second, offset, scale):
    total = scale * pool["id"][first] - pool["id"][second] + offset
    return total, total.max(1) + pool["age"][second]


@run_as_thread
def accumulate_values(values):
    return jnp.cumsum(values)


def create_population(row_count):
    generator, shape = np.random.default_rng(0), (row_count, COLUMN_COUNT)
    weight = generator.normal(size=shape).astype(np.float32)
    weight[:, :2] = -0.0, np.nan
    return {
        "id": generator.integers(-99, 99, shape, np.int32),
        "weight": weight,
        "enabled": generator.random(shape) < 0.5,
        "age": np.arange(row_count, dtype=np.int32),
        "empty": np.zeros((row_count, 0), np.int32),
    }


def compute_results(population, indices):
    children, maxima = combine_parents(population, indices, indices[::-1], jnp.int32(5), 3)
    return {
        "permuted": take_rows(population, indices),
        "few": take_rows(population, np.array([-1, 0, 2])),
        "scalar": take_rows(population, indices[0]),
        "clipped": take_rows(population, jnp.array([len(indices)])),
        "children": children,
        "totals": accumulate_values(maxima),
        "pair": combine_parents(population, indices[:2], indices[1:3], jnp.int32(5), 3)[0],
    }


def run_sharded(population, indices, uses_kernels):
    layout = RowLayout(Mesh(np.array(jax.devices()), (MESH_AXIS,)), len(indices))

    def call_with_layout(population):
        with population_layout(layout), enable_kernels(uses_kernels):
            results = compute_results(layout.remove_padding(population), jnp.asarray(indices))
        padded = layout.add_padding(results)
        return jax.lax.with_sharding_constraint(padded, jax.tree.map(layout.get_sharding, padded))

    padded = layout.add_padding(population)
    padded = jax.device_put(padded, jax.tree.map(layout.get_sharding, padded))
    compiled = jax.jit(call_with_layout).lower(padded).compile()
    results = layout.remove_padding(jax.device_get(compiled(padded)))
    return results, find_collective_shapes(compiled)


@pytest.mark.parametrize(
    ("row_count", "uses_kernels"),
    [
        (5, True),  # the last of the four shards holds only padding
        pytest.param(16, False, marks=pytest.mark.slow),
        pytest.param(18, False, marks=pytest.mark.slow),
    ],
)
def test_sharded_rows_equal_numpy_without_gathering_population(process, row_count, uses_kernels):
    population = create_population(row_count)
    indices = np.random.default_rng(1).integers(row_count, size=row_count, dtype=np.int32)
    results, shapes = process.submit(run_sharded, population, indices, uses_kernels).result(120)
    ids = population["id"]
    children = 3 * ids[indices] - ids[indices[::-1]] + 5
    selections = {"permuted": indices, "few": [-1, 0, 2], "scalar": indices[0], "clipped": [-1]}
    expected = {
        **{
            name: {key: array[index] for key, array in population.items()}
            for name, index in selections.items()
        },
        "children": children,
        "totals": np.cumsum(children.max(1) + indices[::-1], dtype=np.int32),
        "pair": 3 * ids[indices[:2]] - ids[indices[1:3]] + 5,
    }

    def describe_bits(array):
        return array.shape, array.dtype, array.tobytes()

    assert jax.tree.map(describe_bits, results) == jax.tree.map(describe_bits, expected)
    gene_shapes = [shape for shape in shapes if shape[-1:] == (COLUMN_COUNT,) and len(shape) > 1]
    assert gene_shapes
    assert max(shape[0] for shape in gene_shapes) < row_count
