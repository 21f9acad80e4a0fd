"""Brax and Playground tasks, against the libraries' own environments and training wrappers."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import neoljax as nj
from neoljax.analysis.recording import record_episode
from tests.helpers import assert_same_run

pytestmark = [
    pytest.mark.filterwarnings("ignore::FutureWarning"),  # raised inside MJX
    pytest.mark.filterwarnings("ignore:Brax System"),
    pytest.mark.filterwarnings("ignore:Accessing .* directly from `Data`"),  # raised inside Brax
]
KEY, EPISODE = np.uint32(3), np.int32(0)


@pytest.fixture
def brax_envs():
    return pytest.importorskip("brax.envs", reason="needs the `brax` extra")


@pytest.fixture
def playground():
    return pytest.importorskip("mujoco_playground", reason="needs the `playground` extra")


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to MUJOCO_LOG.TXT


def has_native_brax_support():
    return hasattr(pytest.importorskip("mujoco").MjModel, "geom_solmix")


def run_task(task, actions):
    """Return the observation, reward, termination and truncation of each step up to the last."""

    def step(state, action):
        state, *results = task.compute_transition(state, tuple(action), KEY)
        return state, (task.observe(state), *results)

    results = jax.jit(lambda: jax.lax.scan(step, task.init_state(KEY, EPISODE), actions)[1])()
    observations, rewards, terminated, truncated = (np.array(x[: task.step_limit]) for x in results)
    if len(rewards) == task.step_limit:  # the episode loop applies the limit
        truncated[-1] |= ~terminated[-1]
    count = np.flatnonzero(terminated | truncated)[0] + 1
    return observations[:count], rewards[:count], terminated[:count], truncated[:count]


def run_library(env, actions):
    """Return what `run_task` does, for an environment in an `EpisodeWrapper`."""

    def step(state, action):
        state = env.step(state, action)
        return state, (state.obs, state.reward, state.done > 0, state.info["truncation"] > 0)

    key = jax.random.key_data(nj.random.for_jax(KEY))
    with jax.numpy_rank_promotion("allow"):
        results = jax.jit(lambda: jax.lax.scan(step, env.reset(key), actions)[1])()
    count = np.flatnonzero(results[2])[0] + 1
    observations, rewards, done, truncated = (np.asarray(x[:count]) for x in results)
    return observations, rewards, done & ~truncated, truncated


def assert_same_episode(task, env, tolerance=1e-5):
    """Compare the episodes under random actions, and return whether they terminated."""
    shape = task.step_limit + 2, task.actions.size
    actions = np.float32(np.random.default_rng(0).uniform(-1, 1, shape))
    actual, expected = run_task(task, actions), run_library(env, actions)
    for values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(values, expected_values, rtol=tolerance, atol=tolerance)
    return expected[2][-1]


@pytest.mark.slow
def test_brax_task_terminates_on_the_same_step_as_brax(brax_envs):
    task = nj.tasks.create_task("brax:Inverted_Pendulum").replace(backend="mjx", max_steps=60)
    env = brax_envs.create("inverted_pendulum", 60, auto_reset=False, backend="mjx")
    assert assert_same_episode(task, env)
    assert nj.tasks.get_task_name(task) == "brax:inverted_pendulum"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["generalized", "spring", "positional"])
def test_brax_hopper_matches_brax_on_native_backend(brax_envs, backend):
    if not has_native_brax_support():
        pytest.skip("needs the `brax` extra's MuJoCo")
    task = nj.tasks.create_task("brax:hopper").replace(backend=backend, max_steps=10)
    env = brax_envs.create("hopper", 10, auto_reset=False, backend=backend)
    assert_same_episode(task, env, 1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "PendulumSwingup",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("ReacherEasy", "WalkerWalk")),
    ],
)
def test_playground_task_with_action_repeat_matches_playground(playground, brax_envs, name):
    task = nj.tasks.create_task(f"playground:{name}")
    env = playground.registry.load(name, config_overrides={"impl": "jax"})
    assert (task.max_steps, task.action_repeat) == (1000, 1)
    env = brax_envs.training.EpisodeWrapper(env, 7, 2)
    assert not assert_same_episode(task.replace(max_steps=7, action_repeat=2), env, 1e-3)


def test_training_wrappers_become_task_settings(playground, brax_envs):
    env = playground.registry.load(
        "PendulumSwingup", config_overrides={"impl": "jax", "episode_length": 30}
    )
    cases = [
        (env, nj.tasks.Playground, 30, 1),
        (playground.wrapper.wrap_for_brax_training(env, 9, 2), nj.tasks.Playground, 9, 2),
        (brax_envs.training.EpisodeWrapper(env, 8, 4), nj.tasks.Playground, 8, 4),
        (brax_envs.create("fast", 9, 3, batch_size=4), nj.tasks.Brax, 9, 3),
    ]
    for source, *expected in cases:
        task = nj.tasks.adapt_environment(source)
        assert [type(task), task.max_steps, task.action_repeat] == expected
        assert task.env is source.unwrapped


def test_termination_before_step_limit_matches_brax(brax_envs):
    class EarlyTermination(brax_envs.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(done=(state.obs[0] > 0).astype(state.done.dtype))

    env = brax_envs.training.EpisodeWrapper(
        EarlyTermination(brax_envs.get_environment("fast")), 30, 1
    )
    assert assert_same_episode(nj.tasks.adapt_environment(env), env)


def test_custom_wrapper_around_episode_wrapper_keeps_rewards_and_truncation(brax_envs):
    class DoubledReward(brax_envs.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(reward=2 * state.reward)

    env = DoubledReward(brax_envs.create("fast", 7, 2, auto_reset=False))
    task = nj.tasks.adapt_environment(env)
    assert task.step_limit == 4
    assert not assert_same_episode(task.replace(max_steps=6), env)
    with pytest.raises(nj.UsageError, match="batched by a VmapWrapper"):
        nj.tasks.adapt_environment(DoubledReward(brax_envs.create("fast", batch_size=2)))


@pytest.mark.parametrize(
    ("key", "expected"),
    [("auto", [5, 6]), ("privileged_state", [1, 2, 3, 4]), ("all", [1, 2, 3, 4, 5, 6])],
)
def test_observation_key_selects_dictionary_entries(brax_envs, key, expected):
    observation = {"state": np.float32([5, 6]), "privileged_state": np.float32([1, 2, 3, 4])}

    class DictionaryObservation(brax_envs.Wrapper):
        def reset(self, rng):
            return self.env.reset(rng).replace(obs=jax.tree.map(jnp.asarray, observation))

        def step(self, state, action):
            return state

    task = nj.tasks.Brax.from_env(DictionaryObservation(brax_envs.get_environment("fast")))
    task = task.replace(observation_key=key)
    assert task.observations.size == len(expected)
    assert task.observe(task.init_state(KEY, EPISODE)).tolist() == expected
    assert task.codec.encode_observation(observation).tolist() == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "brax:hoper"}, "Brax environment.*hopper"),
        ({"task": "playground:WalkerWlak"}, "Playground environment.*WalkerWalk"),
        ({"task": "brax:fast", "task.backend": "bullet"}, "task.backend"),
        ({"task": "brax:fast", "task.action_repeat": 0}, "task.action_repeat"),
        ({"task": "brax:fast", "task.observation_key": "state"}, "observation_key='state'"),
    ],
)
def test_invalid_setting_raises_usage_error(playground, brax_envs, settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure(settings), generations=1)


def test_unsupported_environment_object_raises_usage_error(playground, brax_envs):
    env = playground.registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    warp = sys.modules["mujoco.mjx"].Impl.WARP
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(env.mjx_model), "impl", warp)  # loading with Warp would start it
        with pytest.raises(nj.UsageError, match="impl='warp'"):
            nj.evolve(nj.Experiment(env), generations=1)
    task = nj.tasks.Brax.from_env(brax_envs.get_environment("fast")).replace(backend="spring")
    with pytest.raises(nj.UsageError, match="applies only to brax:ID"):
        nj.evolve(nj.Experiment(task), generations=1)


def test_native_brax_backend_with_later_mujoco_raises_usage_error(brax_envs):
    if has_native_brax_support():
        pytest.skip("needs MuJoCo 4.1 or later")
    with pytest.raises(nj.UsageError, match=r"generalized backend.*\[brax\]"):
        nj.evolve(nj.Experiment("brax:inverted_pendulum"), generations=1)


def test_robot_task_without_menagerie_raises_before_loading(playground, monkeypatch, tmp_path):
    monkeypatch.setattr("mujoco_playground._src.mjx_env.MENAGERIE_PATH", tmp_path / "absent")
    monkeypatch.setattr(playground.registry, "load", lambda *_, **__: pytest.fail("load ran"))
    with pytest.raises(nj.UsageError, match="needs the MuJoCo Menagerie"):
        nj.tasks.create_task("playground:Go1JoystickFlatTerrain")


@pytest.mark.parametrize(
    ("extra", "module"), [("brax", "brax.envs"), ("playground", "mujoco_playground")]
)
def test_missing_extra_raises_usage_error_with_install_command(monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(nj.UsageError, match=rf"pip install .*\[{extra}\]"):
        nj.tasks.create_task(f"{extra}:name")


SMALL_RUN = {"search": "es", "search.population": 8, "task.max_steps": 20}


@pytest.mark.slow
def test_saved_playground_run_resumes_in_another_process_and_replays(playground):
    experiment = nj.configure({"task": "playground:PendulumSwingup"} | SMALL_RUN)
    nj.evolve(experiment, generations=2, out="run")
    command = [sys.executable, "-m", "neoljax", "resume", "run", "--generations", "4", "--json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert output.returncode == 0, output.stderr
    run = nj.evolve(experiment, generations=4)
    assert json.loads(output.stdout)["fresh_fitness"] == run.fresh_fitness
    assert_same_run(nj.load("run"), run)
    assert Image.open(nj.replay(run, "replay.gif")).n_frames == 21
    assert record_episode(run.champion).scenes[0].pose["qpos"].shape == (1,)


@pytest.mark.slow
def test_run_of_environment_object_resumes_only_with_an_equal_environment(brax_envs):
    def create_env(n_frames):
        return brax_envs.create("inverted_pendulum", 20, backend="mjx", n_frames=n_frames)

    experiment = nj.Experiment(create_env(1)).with_settings(SMALL_RUN)
    nj.evolve(experiment, generations=2, out="run")
    with pytest.raises(nj.UsageError, match="task"):
        nj.resume("run", generations=4, parts=[create_env(2)])
    resumed = nj.resume("run", generations=4, parts=[create_env(1)])
    assert_same_run(resumed, nj.evolve(experiment, generations=4))


@pytest.mark.slow
def test_kernel_returns_match_playground_stepped_by_the_champion(playground):
    settings = {"task": "playground:CartpoleBalance", "task.max_steps": 200}
    experiment = nj.configure(settings, preset="locomotion")
    run = nj.evolve(experiment, generations=3, executor="cpu")
    env = playground.registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    reset, step, returns = jax.jit(env.reset), jax.jit(env.step), np.zeros(30)
    with jax.numpy_rank_promotion("allow"):
        for episode in range(len(returns)):
            state, policy = reset(jax.random.PRNGKey(episode)), run.champion.start()
            for _ in range(200):
                state = step(state, np.float32(policy.act(np.asarray(state.obs))))
                returns[episode] += float(state.reward)
    margin = 4 * returns.std() / len(returns) ** 0.5
    assert margin < returns.mean() / 10
    assert run.fresh_fitness == pytest.approx(returns.mean(), abs=margin)
