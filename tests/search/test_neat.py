"""NEAT's offspring allocation, speciation, stagnation and parent selection."""

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.generation import advance_generation
from neoljax.experiment.state import SearchSpec
from neoljax.genome.distance import Distance
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.mapping import enable_kernels
from neoljax.lifetime.spec import Outcome
from neoljax.search.neat.offspring import allocate_offspring
from neoljax.search.neat.parents import select_parents
from neoljax.search.neat.ranking import rank_by_species
from neoljax.search.neat.speciation import assign_species
from neoljax.search.neat.stagnation import StagnationState, update_stagnation
from tests.helpers import make_connection, make_genome_dict, make_node, stack_genomes


def make_ranking(sizes, fitness, max_species=None):
    species = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return jax.jit(rank_by_species, static_argnums=2)(
        np.float32(fitness), species, max_species or len(sizes)
    )


def test_allocate_offspring_2002_is_proportional_to_mean_fitness():
    search = nj.NEAT(population=10, selection="2002", min_species_size=0)
    ranking = make_ranking([6, 3, 1], np.repeat([4, 3, 1], [6, 3, 1]))
    assert jax.jit(allocate_offspring)(search, ranking, np.ones(3, bool)).tolist() == [5, 4, 1]


def test_allocate_offspring_neat_python_moves_halfway_to_target():
    # Scores 3, 1, 0 give targets 75, 25, 2; sizes 20, 30, 50 move to 48, 28, 26, and rescale
    # to 47, 27, 25. The smallest species gets the remainder.
    search = nj.NEAT(population=100, selection="neat-python", min_species_size=2)
    ranking = make_ranking([20, 30, 50], np.repeat([4, 2, 1], [20, 30, 50]))
    assert jax.jit(allocate_offspring)(search, ranking, np.ones(3, bool)).tolist() == [47, 27, 26]


@pytest.mark.parametrize("selection", ["2002", "neat-python"])
def test_allocate_offspring_sums_to_population_size(selection):
    rng, allocate = np.random.default_rng(0), jax.jit(allocate_offspring)
    for _ in range(200):
        species_count = rng.integers(1, 9)
        sizes = 1 + rng.multinomial(51 - species_count, rng.dirichlet(np.ones(species_count)))
        fitness = rng.choice([0, 1e-30, 1, 1e37]) * rng.normal(size=51) + rng.choice([0, -500, 7])
        can_reproduce = (np.arange(8) < species_count) & (
            (rng.random(8) < 0.7) | (np.arange(8) == 0)
        )
        min_size = int(rng.integers(0, 7))
        search = nj.NEAT(population=51, selection=selection, min_species_size=min_size)
        counts = np.asarray(allocate(search, make_ranking(sizes, fitness, 8), can_reproduce))
        assert counts.sum() == 51
        assert (counts[can_reproduce] >= min_size).all()
        assert not counts[~can_reproduce].any()


def assign_species_sequentially(variant, points, previous, threshold):
    """Speciate scalars sequentially, as the paper or neat-python does."""
    representatives, species = list(previous), {}
    if variant == "neat-python":
        for index, point in enumerate(previous):
            unassigned = [i for i in range(len(points)) if i not in species]
            nearest = min(unassigned, key=lambda i: abs(points[i] - point))
            species[nearest], representatives[index] = index, points[nearest]
    for i, point in enumerate(points):
        if i not in species:
            compatible = [
                index
                for index, representative in enumerate(representatives)
                if abs(point - representative) < threshold
            ]
            if variant == "neat-python":
                compatible.sort(key=lambda index: abs(point - representatives[index]))
            species[i] = compatible[0] if compatible else len(representatives)
            representatives += [] if compatible else [point]
    return [species[i] for i in range(len(points))]


@pytest.mark.parametrize("variant", ["2002", pytest.param("neat-python", marks=pytest.mark.slow)])
@pytest.mark.parametrize("uses_kernels", [pytest.param(False, marks=pytest.mark.slow), True])
def test_assign_species_matches_sequential_reference(variant, uses_kernels):
    rng, schema = np.random.default_rng(0), GenomeSchema(nj.GenomeSpec(), {}, 1, 1, False)
    search = nj.NEAT(population=200, speciation=variant, distance=Distance(weight=1.0))

    def make_genomes(weights):
        return stack_genomes(
            [
                make_genome_dict(1, 1, [make_node(0)], [make_connection(-1, 0, weight)])
                for weight in weights
            ],
            schema,
        )

    for existing_count, threshold in [(0, 0.5), (3, 3.0), (20, 0.5), (40, 100.0)]:
        points, previous = (
            np.float32(rng.uniform(-10, 10, 200)),
            np.float32(rng.uniform(-10, 10, 64)),
        )
        arguments = (
            make_genomes(points),
            make_genomes(previous),
            np.int32(existing_count),
            np.float32(threshold),
        )
        with enable_kernels(uses_kernels):
            species, _, crowded_count = jax.jit(assign_species)(search, *arguments)
        assert species.tolist() == assign_species_sequentially(
            variant, points, previous[:existing_count], threshold
        )
        assert crowded_count == 0
    with enable_kernels(uses_kernels):
        species, representative_index, crowded_count = jax.jit(assign_species)(
            search, *arguments[:2], np.int32(0), np.float32(0)
        )
    assert (representative_index.tolist(), crowded_count) == (list(range(64)), 200 - 64)
    nearest = np.abs(points[:, None] - points[:64]).argmin(1)
    assert species.tolist() == nearest.tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"species_elitism": 0}, [False, True, False, True]),
        ({"species_elitism": 1}, [True, True, False, True]),
        ({"species_elitism": 0, "population_stagnation": 9}, [True, False, True, False]),
    ],
)
def test_update_stagnation_excludes_stagnant_species(settings, expected):
    species_state = StagnationState(np.float32([9, 5, 8, 1]), np.int32([4, 3, 4, 99]))
    ranking, population_state = (
        make_ranking([1] * 4, [9, 5, 8, 2]),
        StagnationState(np.float32(9), np.int32(9)),
    )
    result = jax.jit(update_stagnation)(
        nj.NEAT(max_stagnation=5, **settings), ranking, species_state, population_state
    )
    assert result.can_reproduce.tolist() == expected


def test_select_parents_samples_best_members_and_copies_elites():
    search, fitness = nj.NEAT(population=400, survival=0.1, elitism=2), np.arange(400.0)
    fitness[399] = np.nan
    keys, offspring_counts = nj.random.fold(np.uint32(0), np.arange(400)), np.int32([250, 150])
    parents = jax.jit(select_parents)(
        keys, search, make_ranking([100, 300], fitness), offspring_counts, np.zeros(400)
    )
    primary, secondary, crossover_mask, mutation_mask = map(np.asarray, parents)
    assert primary[~mutation_mask].tolist() == [99, 98, 398, 397]
    assert {*primary[:250], *secondary[:250]} == set(range(90, 100))
    assert {*primary[250:], *secondary[250:]} == set(range(369, 399))
    assert (primary >= secondary)[crossover_mask].all()


@pytest.mark.slow
def test_gpu_program_of_tell_has_one_loop_and_equals_cpu_program(monkeypatch):
    experiment = nj.Experiment("xor", search=nj.NEAT(compatibility_threshold=0.5))
    search_spec, state = SearchSpec.from_experiment(experiment), nj.init(experiment)
    outcomes = list(map(Outcome.from_fitness, np.random.default_rng(0).normal(size=(5, 150))))
    expected = state
    for outcome in outcomes:
        expected, _ = nj.tell(experiment, expected, outcome)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    advance = jax.jit(lambda *arguments: advance_generation(search_spec, *arguments)[0])
    with enable_kernels(True):
        assert advance.lower(state, outcomes[0]).as_text().count("stablehlo.while") == 1
        for outcome in outcomes:
            state = advance(state, outcome)
    chex.assert_trees_all_equal(state, expected)
