"""Fitness, descriptors and rewards whose offset or scale float32 cannot hold."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.interactive.fitness_encoding import AffineMap, FitnessCodec
from neoljax.search.base import StepInfo
from neoljax.storage.configs.config import Config

TASK, POPULATION_SIZE = (
    nj.tasks.Interface(2, 1),
    nj.NEAT().population,
)  # other tests compile this shape too
# Offset and scale. Powers of two keep the transformed values exact, so results must be equal.
TRANSFORMS = [(1e9, 1.0), (-1e9, 1.0), (1.0, 2.0**-35), (0.0, 2.0**-166), (0.0, 2.0**996)]
STAGNATION_SETTINGS = {"max_stagnation": 2, "species_elitism": 0, "compatibility_threshold": 0.5}
NEAT = nj.NEAT(**STAGNATION_SETTINGS)
ARCHIVE = nj.MAPElites(population=POPULATION_SIZE, x=nj.Axis("output", -1, 1, 4), y=nj.Axis())
SLOW_SEARCHES = {
    "map-elites": ARCHIVE,
    "minimise": replace(NEAT, minimise=True),
    "median": replace(NEAT, species_fitness="median"),
    "cma-me": nj.search.CMAME(population=POPULATION_SIZE, emitters=3, x=ARCHIVE.x, y=nj.Axis()),
    "ipop": nj.IPOPCMAES(population=24, max_doublings=1),
    **{
        name: nj.ES(population=24, strategy=name)
        for name in ("CMA_ES", "HillClimbing", "PSO", "Rm_ES", "MR15_GA")
    },
}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def run_generations(population, generation_count, offset=0.0, scale=1.0):
    for _ in range(generation_count):
        outputs = np.array([genome.activate([0.5, -1]) for genome in population.ask()])
        fitness = np.round(1024 * (2 - abs(outputs[:, 0] - 0.3))) / 1024
        descriptors = outputs if population.experiment.search.descriptor_names else None
        population.tell(offset + scale * fitness, descriptors)
    return population


def get_genomes(population):
    return [genome.individual.genome for genome in population.ask()]


@pytest.mark.parametrize(
    "search",
    [
        pytest.param(NEAT, id="neat"),
        *(pytest.param(x, id=name, marks=pytest.mark.slow) for name, x in SLOW_SEARCHES.items()),
    ],
)
def test_fitness_offset_and_scale_do_not_change_selection(search, tmp_path):
    experiment = nj.Experiment(TASK, search=search)
    expected = run_generations(nj.Population(experiment), 8)
    for offset, scale in TRANSFORMS:
        saved = run_generations(nj.Population(experiment), 4, offset, scale)
        saved.save(tmp_path / "checkpoint", overwrite=True)
        restored = nj.Population(experiment).restore(tmp_path / "checkpoint")
        actual = run_generations(restored, 4, offset, scale)
        assert get_genomes(actual) == get_genomes(expected)
        assert actual.best.fitness == offset + scale * expected.best.fitness
        for column in {"best", "mean", "archive_mean"} & expected.history.keys():
            values = (actual.history[column] - offset) / scale
            np.testing.assert_allclose(values, expected.history[column], atol=1e-4)
        if expected.archive:
            grid = offset + scale * expected.archive.fitness.astype(float)
            np.testing.assert_array_equal(actual.archive.fitness, grid)
            assert actual.history["qd_score"][-1] == pytest.approx(
                np.nansum(grid), rel=1e-12, abs=0
            )


def test_background_compilation_accepts_fitness_beyond_float32():
    population = run_generations(nj.Population(nj.Experiment(TASK, search=NEAT)), 2, 0.0, 2.0**996)
    best_fitness = population.best.fitness
    population._compile_programs(population._state)
    assert population.best.fitness == best_fitness > np.finfo(np.float32).max.item()


@pytest.mark.slow
def test_archive_compares_exactly_while_fitness_changes_scale():
    population = nj.Population(nj.Experiment(TASK, search=ARCHIVE))
    generator, expected = np.random.default_rng(0), np.full(4, -np.inf)
    for offset, scale in [(0, -1e300), (0, -1e-50), (0, 1e-50), (1e9, 1), (0, 1), (1e9, 1.01)]:
        fitness, bins = (
            offset + scale * generator.random(POPULATION_SIZE),
            generator.integers(4, size=POPULATION_SIZE),
        )
        fitness[:2] = -1e305, np.nan
        population.tell(fitness, (bins[:, None] - 1.5) / 2)
        np.fmax.at(expected, bins, fitness)
        np.testing.assert_array_equal(population.archive.fitness, expected)


@pytest.mark.parametrize(("step", "is_stagnant"), [(0.0, True), (1e-3, False)])
def test_stagnation_detects_small_improvement_between_generations(step, is_stagnant):
    single_species = replace(NEAT, compatibility_threshold=1e6, target_species=0)
    population = nj.Population(nj.Experiment(TASK, search=single_species))
    for generation in range(6):
        population.tell(np.full(POPULATION_SIZE, 1e9 + 0.1 + step * generation))
    assert population.history["rescued"].any() == is_stagnant


def test_threshold_beyond_float32_ends_run():
    def evaluate_genomes(genomes, config):
        for key, genome in genomes:
            genome.fitness = 1e300 * key

    settings = {"task": TASK, "search": NEAT}
    population = nj.Population(Config(settings, options={"target": 1e300 * 2.5 * POPULATION_SIZE}))
    population.run(evaluate_genomes, 10)
    assert population.generation == 3


def test_codec_keeps_order_of_values_that_float32_merges():
    values = np.array([-1e308, -1e300, -1e-300, 0, 1e-300, 1e-40, 1, 1 + 1e-15, 1e300, 1e308])
    codec = FitnessCodec(values, AffineMap())
    codes = jnp.asarray(codec.encode_values(values))
    assert jnp.isfinite(codes).all()
    assert (codes[1:] > codes[:-1]).all()
    np.testing.assert_array_equal(codec.decode_codes(np.asarray(codes)), values)


@pytest.mark.slow
@pytest.mark.parametrize(("low", "width"), [(1e9, 1.0), (0.0, 1e-50)])
def test_descriptors_are_binned_in_float64(low, width):
    search = replace(ARCHIVE, x=nj.Axis("output", low, low + 4 * width, 4))
    population, bins = (
        nj.Population(nj.Experiment(TASK, search=search)),
        np.arange(POPULATION_SIZE) % 4,
    )
    population.tell(bins, low + width * (bins[:, None] + 0.5))
    assert population.archive.fitness.tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_exponential_weights_measures_fitness_against_its_bounds():
    search = nj.search.ExponentialWeights(population=2, rate=1.0, worst=1e9, best=1e9 + 1)
    population = nj.Population(nj.Experiment(TASK, search=search))
    for _ in range(2):
        population.tell([1e9, 1e9 + 1])
    np.testing.assert_allclose(population.history["mean"] - 1e9, [0.5, 1 / (1 + np.exp(-1))], 1e-5)


class BestFitnessState(nj.SearchState):
    best_fitness: float


class BestFitnessSearch(nj.Search):
    def init(self, key, schema, capacity):
        initial = super().init(key, schema, capacity)
        return BestFitnessState(initial.genomes, initial.next_ids, jnp.float32(-jnp.inf))

    def tell(self, key, schema, state, outcome):
        best_fitness = jnp.maximum(state.best_fitness, outcome.fitness.max())
        return replace(state, best_fitness=best_fitness), StepInfo(jnp.int32(0))


@pytest.mark.slow
def test_custom_state_rejects_fitness_that_first_scale_cannot_resolve():
    population = nj.Population(nj.Experiment(TASK, search=BestFitnessSearch(population=3)))
    for _ in range(2):
        population.tell(1e9 + np.arange(3))
    with pytest.raises(nj.UsageError, match="float32 cannot resolve"):
        population.tell(1e20 + 1e6 * np.arange(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset", "scale", "message"),
    [(1e9, 1, "cannot resolve"), (0, 1e-50, "cannot resolve"), (0, 1e300, "overflows")],
)
def test_team_rejects_rewards_that_float32_cannot_hold(offset, scale, message):
    team = nj.Team(nj.Experiment(TASK, search=nj.RTNEAT(population=4, maturity=3)))

    def run_round(offset, scale):
        for _ in range(3):
            team.act(np.ones((4, 2)))
            team.reward(offset + scale * np.arange(4))

    run_round(1e9, 0)
    with pytest.raises(nj.UsageError, match=message):
        run_round(offset, scale)
    run_round(0, 1)
    run_round(1, 1e-9)  # as after convergence


@pytest.mark.slow
def test_cma_mae_with_cvt_resolves_offset_fitness_and_descriptors():
    def run_with_offset(offset):
        search = nj.CMAMAE(population=POPULATION_SIZE, emitters=3, learning_rate=0.5)
        cvt = nj.CVT(8, ("output",), offset - 1, offset + 1)
        search = replace(search, cvt=cvt, min_threshold=offset + 1)
        population = nj.Population(nj.Experiment(TASK, search=search))
        for _ in range(5):
            outputs = np.array([genome.activate([0.5, -1]) for genome in population.ask()])
            outputs = np.round(1024 * outputs) / 1024
            population.tell(offset + 2 - abs(outputs[:, 0] - 0.25), offset + outputs)
        return population.archive.fitness - offset, population._state.search.thresholds - offset

    expected, actual = run_with_offset(0.0), run_with_offset(1e9)
    assert np.isfinite(expected).sum() > 8
    np.testing.assert_allclose(actual, expected, atol=1e-5)
