"""IPOP restarts of CMA-ES."""

import jax
import numpy as np
import pytest

import neoljax as nj
from benchmarks.search_quality.restarts import score_network
from neoljax.experiment.generation import get_training_seeds
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.lifetime.spec import Outcome
from tests.helpers import assert_same_run
from tests.search.compilation import jit_unoptimized

SIZE, POPULATION = 2, 6
EXPERIMENT = nj.configure(
    {
        "task": nj.tasks.Fitness(1, SIZE, score_network),
        "encoding": "vector",
        "search": "ipop-cma-es",
        "search.population": POPULATION,
        "search.max_doublings": 1,
    }
)
# The paper's plateau is 10 + ceil(30 * SIZE / sample_size) iterations long.
FIRST_DESCENT, LATER_DESCENT = 20, 2 * 15


def record_generations(search, generation_count):
    """Return the states and metrics when the best fitness is constant and the others are random."""
    schema, generator = EXPERIMENT.schema, np.random.default_rng(0)
    capacity = choose_initial_capacity(schema, POPULATION)
    tell = jit_unoptimized(lambda key, *arguments: search.tell(key, schema, *arguments))
    states = [jit_unoptimized(lambda key: search.init(key, schema, capacity))(np.uint32(0))]
    fitness, metrics = generator.random((generation_count, POPULATION), np.float32), []
    fitness[:, 0] = 1
    for generation, values in enumerate(fitness):
        state, info = tell(np.uint32(generation), states[-1], Outcome.from_fitness(values))
        states.append(state)
        metrics.append(info.metrics)
    return jax.device_get((states, metrics, fitness))


@pytest.fixture(scope="module")
def generations():
    return record_generations(EXPERIMENT.search, FIRST_DESCENT + LATER_DESCENT + 2)


def test_plateau_restarts_and_doubles_up_to_the_cap(generations):
    states, metrics, _ = generations
    expected = [(0, 6)] * FIRST_DESCENT + [(1, 12)] * LATER_DESCENT + [(2, 12)] * 2
    assert [(x["restarts"], x["sample_size"]) for x in metrics] == expected
    restarted = states[FIRST_DESCENT].strategy_state.evosax_state
    assert restarted.std == np.float32(0.3)
    np.testing.assert_allclose(restarted.C, np.eye(SIZE), atol=1e-6)
    assert (restarted.mean != states[0].strategy_state.evosax_state.mean).all()


def test_doubled_iteration_recombines_the_better_half_of_both_generations(generations):
    states, _, fitness = generations
    first, second, updated = (x.strategy_state for x in states[FIRST_DESCENT:][:3])
    np.testing.assert_array_equal(second.evosax_state.mean, first.evosax_state.mean)
    samples = np.concatenate([first.candidates, second.candidates])
    assert len(np.unique(samples, axis=0)) == 2 * POPULATION
    order = np.argsort(-fitness[FIRST_DESCENT:][:2].ravel(), stable=True)
    weights = np.log(6.5) - np.log(np.arange(1, 7))
    expected = weights / weights.sum() @ samples[order[:6]]
    np.testing.assert_allclose(updated.evosax_state.mean, expected, atol=1e-6)


def test_generations_of_an_iteration_share_their_episodes(generations):
    run_state = jax.eval_shape(lambda: nj.init(EXPERIMENT))
    run_state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), run_state)
    indices = [
        get_training_seeds(run_state.replace(search=state, generation=np.int32(generation)))[1][0]
        for generation, state in enumerate(generations[0])
    ]
    assert indices[FIRST_DESCENT - 2 :][:6] == [18, 19, 20, 20, 22, 22]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["CMA_ES", "Sep_CMA_ES"])
def test_first_descent_matches_plain_strategy(strategy):
    plain, restarting = (
        record_generations(search.replace(strategy=strategy), 10)[0][-1].strategy_state.candidates
        for search in (nj.ES(population=POPULATION), EXPERIMENT.search)
    )
    np.testing.assert_allclose(restarting, plain, atol=1e-4)


@pytest.mark.slow
def test_rastrigin_is_solved_and_resumes_within_an_iteration(tmp_path):
    settings = {"encoding.values.mean": 3, "search.noise": 0.7, "search.max_doublings": 5}
    experiment = EXPERIMENT.with_settings(settings)
    run = nj.evolve(experiment, generations=4000)
    assert run.env_steps == 4000 * POPULATION
    # The first descent ends in a local optimum, and the champion outlasts later restarts.
    assert run.history["best"][run.history["restarts"] == 0][-1] < -0.99
    assert run.fresh_fitness > -1e-6
    generation = int(np.argmax(run.history["restarts"] == 2)) + 3
    nj.evolve(experiment, generations=generation, out=tmp_path / "run")
    assert_same_run(nj.resume(tmp_path / "run", generations=4000, parts=[experiment.task]), run)
    assert "sample_size" in nj.figures(run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.strategy": "Open_ES"}, "Open_ES has no IPOP restarts"),
        ({"search.averages": 2}, "search.averages=2"),
        ({"search.population": 2**20, "search.max_doublings": 4}, "above 8,388,608"),
    ],
)
def test_evolve_rejects_invalid_settings(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure({"task": "xor", "search": "ipop-cma-es"} | settings))


def test_schedule_of_the_task_is_rejected():
    with pytest.raises(nj.UsageError, match="force cannot be scheduled with search=ipop-cma-es"):
        nj.IPOPCMAES().check_schedule(["task.force"], ["task.force"])
