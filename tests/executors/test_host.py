"""Gymnasium's environments, in worker processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import neoljax as nj
from neoljax.executors.host import workers
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.tasks.gymnasium_spaces import flatten_spaces
from tests.helpers import assert_same_run


def create_scripted_experiment(fault=None, trigger_path=None):
    """Use CartPole's spaces, to share its programs. A local class is pickled by value."""

    class ScriptedEnv(gymnasium.Env):
        observation_space = spaces.Box(-np.inf, np.inf, (4,))
        action_space = spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.step_count, self.observation = 0, self.np_random.normal(size=4).astype(np.float32)
            return self.observation[: 1 if fault == "narrow" else 4], {}

        def step(self, action):
            self.step_count += 1
            if trigger_path and Path(trigger_path).exists():
                {"crash": os.abort, "hang": lambda: time.sleep(99), "raise": lambda: 1 / 0}[fault]()
            reward = float(action == (self.observation[0] > 0)) if trigger_path else 1
            is_done = self.step_count == 3
            observation = self.observation * (np.nan if fault == "nan" else 1)
            return (
                observation,
                reward,
                is_done and fault != "truncate",
                is_done and fault == "truncate",
                {},
            )

    return nj.Experiment(nj.tasks.Gymnasium.make(ScriptedEnv), "bcm")


@pytest.mark.parametrize("write_back", [False, True])
def test_host_lifetimes_match_a_python_loop_over_gymnasium(write_back):
    experiment = nj.Experiment(
        "gymnasium:CartPole-v1", nj.rules.BCM(rate=0.2), episodes=2, write_back=write_back
    )
    outcome = nj.evaluate(experiment, state := nj.init(experiment))
    seeds, env = (
        EpisodeSeeds.broadcast_seeds(1, state.episode_keys.training, 0),
        gymnasium.make("CartPole-v1"),
    )
    returns, networks = [], nj.Population(experiment).ask()
    for network in networks:
        returns.append(0)
        for index in range(2):
            seed = int(nj.random.fold(seeds.derive_episode(2, index)[0], "reset")[0])
            observation, reward, done_flags = env.reset(seed=seed)[0], 0, [False]
            network.reset()
            while not any(done_flags):
                observation, reward, *done_flags, _ = env.step(network.act(observation, reward))
                returns[-1] += reward
    is_equal = outcome.steps == returns
    assert is_equal.mean() > 0.95  # rounding may change a nearly tied action
    np.testing.assert_array_equal(outcome.fitness, outcome.steps / 2)
    assert outcome.max_weight_change.max() > 0.1
    if write_back:
        learned = np.array([network.weights for network in networks])
        assert np.median(np.abs(outcome.learned_weights[:, :8] - learned)) < 1e-5


def evaluate_initial_population(experiment):
    return nj.evaluate(experiment, nj.init(experiment))


@pytest.mark.parametrize("fault", [None, "truncate"])
def test_episode_ends_on_termination_truncation_or_step_limit(fault):
    assert set(
        evaluate_initial_population(
            create_scripted_experiment(fault).with_settings({"task.max_steps": 10})
        ).fitness
    ) == {3}
    assert set(
        evaluate_initial_population(
            create_scripted_experiment(fault).with_settings({"task.max_steps": 2})
        ).fitness
    ) == {2}


def test_invalid_observations_are_neither_broadcast_nor_zeroed():
    assert np.isnan(evaluate_initial_population(create_scripted_experiment("nan")).fitness).all()
    with pytest.raises(nj.UsageError, match=r"declares 4 observations, but gives shape \(1,\)"):
        evaluate_initial_population(create_scripted_experiment("narrow"))
    with pytest.raises(nj.UsageError, match="Observation 0 becomes NaN"):
        nj.check_task(create_scripted_experiment("nan"))


def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    experiment = nj.Experiment("gymnasium:CartPole-v1", "bcm")
    expected = evaluate_initial_population(experiment)
    monkeypatch.setattr(workers, "count_workers", lambda: 7)
    monkeypatch.setattr(workers, "_workers", [None] * 7)
    np.testing.assert_equal(tuple(evaluate_initial_population(experiment)), tuple(expected))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        pytest.param("raise", "ZeroDivisionError.*line \\d+", marks=pytest.mark.slow),
        ("crash", "SIGABRT"),
        pytest.param("hang", "hung in <lambda>", marks=pytest.mark.slow),
    ],
)
def test_worker_failure_raises_and_leaves_a_resumable_run(fault, message, tmp_path):
    trigger_path = tmp_path / "fail"
    experiment, directory = create_scripted_experiment(fault, str(trigger_path)), tmp_path / "run"
    nj.evolve(experiment, generations=2, out=directory)
    trigger_path.touch()
    with pytest.raises(nj.RunFailed, match=message):
        nj.resume(directory, generations=4, parts=[experiment], timeout=0.5)
    assert nj.load(directory).generations == 2
    assert nj.export(nj.load_network(directory), tmp_path / "without_the_task.py").exists()
    trigger_path.unlink()
    assert_same_run(nj.resume(directory, parts=[experiment]), nj.evolve(experiment, generations=4))


def test_workers_import_a_module_created_after_they_started(tmp_path, monkeypatch):
    evaluate_initial_population(create_scripted_experiment())
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "late.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\nclass Pole(CartPoleEnv): ..."
    )
    assert evaluate_initial_population(nj.Experiment("late:Pole", "bcm")).fitness.max() > 20


def test_compound_spaces_are_flattened():
    class Compound(gymnasium.Env):
        observation_space = spaces.Dict(cell=spaces.Discrete(3), map=spaces.Box(0, 9, (2, 2)))
        action_space = spaces.Dict(
            a=spaces.MultiDiscrete([2, 3]),
            b=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(2)]),
        )

        def step(self, action):
            self.action = action
            return {"cell": 1, "map": np.ones((2, 2), np.float32)}, 0, False, False, {}

    task, env = nj.Experiment(Compound()).task, Compound()
    assert (task.observations.size, task.actions.size) == (7, 9)
    observation = flatten_spaces(env, task.codec).step(
        np.array([0.1, 0.9, 0.2, 0.1, 0.3, 0.4, 0.6, 0.7, 0.2])
    )[0]
    assert observation.tolist() == [0, 1, 0, 1, 1, 1, 1]
    np.testing.assert_equal(env.action, {"a": [1, 2], "b": (6, [1, 0])})


@pytest.mark.slow
def test_child_process_that_used_workers_exits(tmp_path):
    (script := tmp_path / "child.py").write_text(
        "import multiprocessing\n"
        "def use_worker():\n"
        "    from neoljax.executors.host import workers\n"
        "    with workers.acquire_worker() as worker:\n"
        "        print(worker.call_function(abs, -3))\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=use_worker).start()\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, timeout=120, check=True)
    assert process.stdout.strip() == b"3"
