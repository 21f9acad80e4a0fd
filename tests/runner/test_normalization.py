"""Running normalization in whole runs: executors, saved runs, champions and exports."""

import json
import math
from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.agents.normalization import GENE_NAMES, NO_LIMIT
from neoljax.analysis.recording import record_episode
from tests.helpers import assert_same_run

KEY, STEP_LIMIT, GENERATIONS = "genome.normalize_inputs", 20, 6
BOUNDS = (-math.inf, 0, -math.inf), (math.inf, 4, math.inf)
# The observation of each step.
OBSERVATIONS = np.float32([[5000 + 8 * t, t % 4, (t - 5) ** 2 / 1024] for t in range(STEP_LIMIT)])
SETTINGS = {"search.population": 24, "episodes": 2}


class Ramp(nj.tasks.Task):
    """A deterministic task, in which an action above 0.9 ends the episode from step 3 on."""

    observations = nj.tasks.Box(*BOUNDS)
    actions = nj.tasks.Box((-1.0,), (1.0,))
    step_limit = STEP_LIMIT

    def reset(self, key, episode):
        return 0

    def observe(self, state):
        return jnp.asarray(OBSERVATIONS)[state]

    def step(self, state, action, key):
        reward = 1 - abs(action[0] - (state / STEP_LIMIT - 0.5))
        return state + 1, reward, (state >= 3) & (action[0] > 0.9)


class RampEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(*np.float32(BOUNDS))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return OBSERVATIONS[0], {}

    def step(self, action):
        self.time, reward, terminated = Ramp.step(None, self.time, action, None)
        observation = OBSERVATIONS[self.time % STEP_LIMIT]
        return observation, reward, bool(terminated), self.time == STEP_LIMIT, {}


def create_experiment(settings=None):
    return nj.configure({"task": Ramp()} | SETTINGS | (settings or {}))


def get_normalization(network):
    return [network.genome["shared"][name] for name in GENE_NAMES]


def compute_return(policy):
    """Step a policy through `RampEnv`, which applies no normalization itself."""
    env, total, reward, is_done = RampEnv(), 0.0, 0.0, False
    observation, _ = env.reset()
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation, reward))
        total, is_done = total + reward, terminated or truncated
    return total


def load_python_export(network, path):
    namespace = {}
    exec(nj.export(network, path).read_text(), namespace)
    return namespace["Network"]()


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("normalization") / "run"
    experiment = create_experiment({"rule": "oja", "rule.rate": 0.001})
    nj.evolve(experiment, generations=2, out=directory)
    return nj.resume(directory, generations=GENERATIONS, parts=[Ramp()]), directory


def test_resumed_run_equals_uninterrupted_run(saved_run):
    run = saved_run[0]
    assert_same_run(run, nj.evolve(run.experiment, generations=GENERATIONS))


def test_champion_repeats_its_scores_with_the_statistics_of_its_generation(saved_run):
    run, directory = saved_run
    champion = nj.load_network(directory / "champion.json")  # without the task's code
    assert get_normalization(champion)[2] == [10, NO_LIMIT, 10]
    assert 5000 < get_normalization(champion)[0][0] < 5152
    scores = [run.validation_fitness, run.fresh_fitness, compute_return(champion.start())]
    np.testing.assert_allclose(scores, champion.fitness, rtol=1e-5)


def test_python_export_normalizes_and_clips_as_numpy_does(saved_run, tmp_path):
    champion = saved_run[0].champion
    offset, gain, limit = np.array(get_normalization(champion))
    # The same network, for inputs that the caller has normalized.
    plain = replace(champion, genome=champion.genome | {"shared": {}}).with_settings(
        {"genome.scale_inputs": False}
    )
    network = load_python_export(champion, tmp_path / "champion.py")
    reference = load_python_export(plain, tmp_path / "plain.py")
    np.testing.assert_allclose(compute_return(network), champion.fitness, rtol=1e-5)
    network.reset()
    for observation in (*OBSERVATIONS, [-1e9, 2, 0], [5080, 90, 1e9]):
        inputs = np.clip((observation - offset) * gain, -limit, limit)
        assert network.activate(observation, 1) == pytest.approx(reference.activate(inputs, 1))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("gain", [1, 1], "has 2 values, but the task has 3"),
        ("offset", [0, None, 0], "must be a list of finite numbers"),
        ("limit", [1, -1, 1], "of at least 0"),
    ],
)
def test_network_file_with_invalid_normalization_is_refused(
    saved_run, tmp_path, name, values, message
):
    document = json.loads((saved_run[1] / "champion.json").read_text())
    document["genome"]["shared"][f"normalization.{name}"] = values
    (tmp_path / "network.json").write_text(json.dumps(document))
    with pytest.raises(nj.UsageError, match=message):
        nj.load_network(tmp_path / "network.json")


@pytest.mark.slow
def test_score_replay_and_flax_module_apply_the_normalization(saved_run):
    champion = saved_run[0].champion
    scores = [nj.score(champion, task, lifetimes=1)[0] for task in (None, RampEnv)]
    scores.append(record_episode(champion).returns[-1])
    np.testing.assert_allclose(scores, champion.fitness, rtol=1e-5)
    module, variables = nj.as_flax(champion)
    (policy := champion.start()).act(OBSERVATIONS[9])
    np.testing.assert_allclose(module.apply(variables, OBSERVATIONS[9]), policy.outputs, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"task": RampEnv}, {"rule": "gradient"}, {KEY: "all"}],
    ids=["cpu", "host", "gradient", "all"],
)
def test_functional_api_pools_the_steps_of_all_lifetimes(settings):
    experiment = create_experiment(settings)
    state, samples = nj.init(experiment), []
    columns = [0, 1, 2] if KEY in settings else [0, 2]
    for _ in range(3):
        outcome = nj.evaluate(experiment, state)
        state, _ = nj.tell(experiment, state, outcome)
        lengths = np.asarray(outcome.steps) // SETTINGS["episodes"]
        assert len(set(lengths)) > 1
        samples += [OBSERVATIONS[:length, columns].astype(np.float64) for length in lengths]
        offset, gain = (nj.ask(state).global_genes[name][-1, columns] for name in GENE_NAMES[:2])
        np.testing.assert_allclose(offset, np.vstack(samples).mean(0), rtol=1e-5)
        np.testing.assert_allclose(1 / gain, np.vstack(samples).std(0), rtol=1e-4)
    if KEY in settings:
        with pytest.raises(nj.UsageError, match="received only a fitness"):
            nj.tell(experiment, state, outcome.fitness)


@pytest.mark.slow
def test_each_archive_elite_repeats_its_fitness_after_saving(tmp_path):
    settings = {"search": "map-elites", "search.x.high": 16, "search.add_node": 0.5}
    nj.evolve(create_experiment(settings), generations=GENERATIONS, out=tmp_path / "run")
    run = nj.load(tmp_path / "run", parts=[Ramp()])
    elites = [*run.archive, run.champion, run.record_holder]
    normalizations = {(x.generation, str(get_normalization(x))) for x in elites}
    assert len({text for _, text in normalizations}) == len(normalizations) > 2
    returns = [
        compute_return(load_python_export(elite, tmp_path / f"{index}.py"))
        for index, elite in enumerate(elites)
    ]
    np.testing.assert_allclose(returns, [elite.fitness for elite in elites], rtol=1e-4)
    assert run.fresh_fitness == pytest.approx(run.archive.best(1)[0].fitness, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"encoding": "mlp", "search": "es", "rule": "hebb"}, {"encoding": "hyperneat"}],
    ids=["mlp", "hyperneat"],
)
def test_exports_of_other_encodings_repeat_the_test_fitness(settings, tmp_path):
    run = nj.evolve(create_experiment(settings), generations=GENERATIONS)
    assert get_normalization(run.champion)[2] == [10, NO_LIMIT, 10]
    network = load_python_export(run.champion, tmp_path / "champion.py")
    assert compute_return(network) == pytest.approx(run.fresh_fitness, rel=1e-4)
    network.reset()
    module, variables = nj.as_flax(run.champion)
    outputs = jax.jit(module.apply)(variables, OBSERVATIONS)
    np.testing.assert_allclose(outputs, [network.activate(x) for x in OBSERVATIONS], atol=1e-4)


@pytest.mark.slow
def test_each_run_of_a_sweep_has_its_own_statistics(saved_run):
    experiment = saved_run[0].experiment
    sweep = nj.sweep(experiment, {"rule.rate": [0.001, 0.01]}, seeds=2, generations=GENERATIONS)
    assert_same_run(sweep.runs[0], saved_run[0])
    assert len({str(get_normalization(run.champion)) for run in sweep.runs}) == 4


@pytest.mark.slow
def test_run_from_an_ancestor_keeps_its_normalization(saved_run):
    ancestor = saved_run[0].champion
    experiment = nj.starting_from(saved_run[0].experiment, ancestor)
    state = nj.init(experiment)
    assert nj.evaluate(experiment, state).fitness[0] == pytest.approx(ancestor.fitness, rel=1e-5)
    candidate = nj.Population(experiment).ask()[0]
    assert compute_return(candidate) == pytest.approx(ancestor.fitness, rel=1e-5)
    run = nj.evolve(experiment.with_settings({"search": "rtneat"}), generations=2)
    for network in (run.champion, *next(iter(run.kept.values())).best(1), candidate.individual):
        assert get_normalization(network) == get_normalization(ancestor)
    assert compute_return(run.champion.start()) == pytest.approx(run.fresh_fitness, rel=1e-5)


@pytest.mark.slow
def test_request_with_an_ancestor_starts_from_its_normalization_and_then_updates_it(saved_run):
    ancestor = saved_run[0].champion
    experiment = nj.starting_from(create_experiment({KEY: "all"}), ancestor)
    first = nj.init(experiment)
    first_offset, second_offset = (
        nj.ask(state).global_genes[GENE_NAMES[0]][0].tolist()
        for state in (first, nj.step(experiment, first)[0])
    )
    assert first_offset == get_normalization(ancestor)[0]
    assert second_offset[1] == pytest.approx(1.5, abs=0.1)  # and not the center of the bounds
