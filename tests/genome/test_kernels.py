"""The genetic operators as kernels, against the same definitions in plain JAX."""

import json

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.base.streams import Stream
from neoljax.genome.genes import PADDING
from neoljax.genome.initialization import create_initial_genomes
from neoljax.genome.numbering import assign_id_offsets
from neoljax.genome.pruning import bypass_node, delete_isolated_nodes
from neoljax.genome.reachability import compute_evaluation_order
from neoljax.kernels.mapping import enable_kernels, find_kernel_sources
from neoljax.kernels.rows import map_rows, run_as_thread
from neoljax.search.genetic import Parents, create_offspring
from tests.genome.builders import KEYS, SCHEMA, make_genome_with_innovations
from tests.helpers import HIGH_MUTATION_EXPERIMENTS

POPULATION = 51
# Neither is a multiple of the window size, and genomes fill both.
CAPACITY = (11, 21)


def call_with_and_without_kernels(function, *arguments):
    """Return the result of plain JAX, after checking that the kernels' equals it."""
    expected = function(*arguments)
    with enable_kernels(True):
        actual = function(*arguments)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    for actual_array, expected_array in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        if expected_array.dtype == np.float32:
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(actual_array, expected_array)
    return expected


@jax.jit
def prune_and_sort_nodes(keys, genomes, mask, schema, next_ids):
    genomes, next_ids = bypass_node(keys, genomes, mask, schema, next_ids)
    genomes = delete_isolated_nodes(genomes, mask, schema)
    order = map_rows(static=(1,))(compute_evaluation_order)(genomes, schema.output_count)
    return genomes, next_ids, order


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x != "defaults"))
        for x in HIGH_MUTATION_EXPERIMENTS
    ],
)
def test_kernels_create_the_same_genomes_as_plain_jax(name):
    experiment, rng = HIGH_MUTATION_EXPERIMENTS[name], np.random.default_rng(0)
    search, schema = experiment.search, experiment.schema
    initialize = jax.jit(lambda x: create_initial_genomes(x, schema, CAPACITY, shared_ids=False))
    genomes, next_ids = call_with_and_without_kernels(initialize, KEYS[:POPULATION])
    breed, blocked_count = jax.jit(create_offspring), 0
    for generation in range(60):
        keys = nj.random.fold(KEYS[:POPULATION], generation)
        indices = rng.integers(-POPULATION, POPULATION, (2, POPULATION))
        parents = Parents(*indices, *(rng.random((2, POPULATION)) < 0.9))
        genomes, next_ids, blocked_counts = call_with_and_without_kernels(
            breed, keys, search, schema, genomes, parents, next_ids
        )
        blocked_count += int(blocked_counts.sum())
        if name == "pruned" and generation % 20 == 19:
            call_with_and_without_kernels(
                prune_and_sort_nodes, keys, genomes, parents.mutates, schema, next_ids
            )
    assert blocked_count > 0 or search.mutations != "independent"


def test_kernel_copies_ancestor_and_mutates_all_copies_but_first():
    ancestor = make_genome_with_innovations([1, 2, 4], 0.5)
    schema = SCHEMA.replace(spec=nj.GenomeSpec(ancestor=json.dumps(ancestor)))
    initialize = jax.jit(lambda x: create_initial_genomes(x, schema, CAPACITY, shared_ids=True))
    genomes, next_ids = call_with_and_without_kernels(initialize, KEYS[:9])
    is_changed = (np.asarray(genomes.links.attributes["weight"])[:, :3] != 0.5).any(1)
    assert (is_changed[0], is_changed[1:].any(), next_ids.connection) == (False, True, 5)


def make_breeding_arguments(population):
    experiment = HIGH_MUTATION_EXPERIMENTS["defaults"]
    search, schema = experiment.search.replace(population=population), experiment.schema
    initialize = jax.jit(lambda x: create_initial_genomes(x, schema, CAPACITY, shared_ids=False))
    genomes, next_ids = initialize(KEYS[:population])
    rng = np.random.default_rng(0)
    parents = Parents(
        *rng.integers(population, size=(2, population)), *np.ones((2, population), bool)
    )
    return KEYS[:population], search, schema, genomes, parents, next_ids


def test_kernel_sources_are_independent_of_population_size():
    with enable_kernels(True):
        jaxprs = [jax.make_jaxpr(create_offspring)(*make_breeding_arguments(x)) for x in (9, 300)]
    small, large = ([source.text for source in find_kernel_sources(x, "cpu")] for x in jaxprs)
    assert len(small) == 2
    assert small == large


def test_kernels_under_vmap_read_each_runs_own_parents():
    with enable_kernels(True):
        keys, search, schema, genomes, parents, next_ids = make_breeding_arguments(POPULATION)
        breed = jax.jit(
            lambda pool: create_offspring(keys, search, schema, pool, parents, next_ids)
        )
        pools = genomes, jax.tree.map(lambda x: np.asarray(x)[::-1], genomes)
        actual = jax.jit(jax.vmap(breed))(jax.tree.map(lambda *x: np.stack(x), *pools))
        expected = jax.tree.map(lambda *x: np.stack(x), *map(breed, pools))
    chex.assert_trees_all_equal(actual, expected)


@pytest.mark.parametrize("uses_kernel", [False, True])
def test_assign_id_offsets_equals_rank_among_distinct_identities(uses_kernel):
    rng, assign_offsets = np.random.default_rng(0), jax.jit(run_as_thread(assign_id_offsets))
    for selected_count in range(38):
        mask, identity = rng.permutation(37) < selected_count, rng.integers(-2, 3, (2, 37))
        distinct, expected = np.unique(identity.T[mask], axis=0, return_inverse=True)
        with enable_kernels(uses_kernel):
            offsets, count = assign_offsets(mask, *identity)
        assert (np.asarray(offsets)[mask].tolist(), count) == (expected.tolist(), len(distinct))


def test_partial_connection_selects_candidates_with_lowest_keys():
    settings = {"genome.initial_connection": "partial_direct", "genome.num_hidden": 3}
    schema = nj.configure({"task": "cartpole", **settings}).schema
    create = jax.jit(lambda x: create_initial_genomes(KEYS[:9], x, (5, 26), shared_ids=True)[0])
    keys = nj.random.fold(KEYS[:9, None], Stream.INITIAL_CONNECTIONS, np.arange(26)[None])
    for count in (0, 1, 13, 26):
        spec = schema.spec.replace(connection_fraction=count / 26)
        with enable_kernels(True):
            ids = np.asarray(create(schema.replace(spec=spec)).links.id)
        np.testing.assert_array_equal(ids[:, :count], np.sort(np.argsort(keys)[:, :count]))
        assert (ids[:, count:] == PADDING).all()
