"""The gymnax adapter preserves an environment's dtypes, truncation and observation spaces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces

import neoljax as nj
from neoljax.agents.base import Agent
from neoljax.base.tracing import iterate_equations
from neoljax.executors.registry import EXECUTORS
from neoljax.lifetime.episode import EpisodeStart, run_episode
from neoljax.lifetime.spec import LifetimeConfig


@struct.dataclass
class RampState(environment.EnvState):
    altitude: float


class Ramp(environment.Environment):
    """Starts at an integer altitude, terminates at `max_altitude`, and is truncated at step 4."""

    def __init__(self, max_altitude=9.0):
        self.max_altitude = max_altitude

    default_params = environment.EnvParams(max_steps_in_episode=4)

    def observe_state(self, state):
        return {"time": state.time, "altitude": jnp.float32(state.altitude)}

    def reset_env(self, key, params):
        return self.observe_state(state := RampState(time=0, altitude=0)), state

    def step_env(self, key, state, action, params):
        state = RampState(state.time + 1, state.altitude + (jnp.ones(2) @ jnp.ones(2)) / 8)
        return (
            self.observe_state(state),
            state,
            state.altitude,
            state.altitude >= self.max_altitude,
            {},
        )

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Dict({"time": spaces.Discrete(8), "altitude": spaces.Box(0, 2, ())})


class FiveValueWrapper:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, *arguments):
        observation, state, reward, terminated, truncated, _ = self.env.step(*arguments)
        return observation, state, reward, terminated | truncated, {}


class FloatRamp(Ramp):
    def reset_env(self, key, params):
        return self.observe_state(state := RampState(time=0, altitude=0.0)), state


class ConstantAgent:
    has_terminal_update = True
    run_env_step = Agent.run_env_step

    def step(self, agent_state, observation, reward, is_alive):
        return agent_state, jnp.zeros(1, int), is_alive


def run_single_episode(task):
    start = EpisodeStart(jnp.zeros(1, jnp.uint32), jnp.zeros(1, int), None, jnp.ones(1, bool))
    return run_episode(ConstantAgent(), LifetimeConfig(task, 1, False), start)


@pytest.mark.parametrize(
    ("env", "settings", "expected_steps", "expected_terminated"),
    [
        (Ramp(), {}, 4, False),
        (Ramp(max_altitude=0.5), {}, 2, True),
        (Ramp(max_altitude=1.0), {}, 4, True),
        (Ramp(), {"task.max_steps": 6}, 6, False),
        (Ramp(), {"task.max_steps": 6, "task.extend_limit": False}, 4, False),
        (FiveValueWrapper(FloatRamp()), {}, 4, False),
        (nj.tasks.Damaged(nj.Experiment(Ramp()).task), {}, 4, False),
    ],
)
def test_gymnax_episode_has_promoted_state_and_separate_truncation(
    env, settings, expected_steps, expected_terminated
):
    result = run_single_episode(nj.configure({"task": env} | settings).task)
    assert (result.steps[0], result.last_transition[2][0]) == (expected_steps, expected_terminated)
    assert result.episode_return[0] == expected_steps * (expected_steps + 1) / 8


def test_gymnax_discrete_observations_are_one_hot():
    task = nj.Experiment(Ramp()).task
    assert task.observations == nj.tasks.Box([0] * 9, [2] + [1] * 8)
    observation = run_single_episode(task).last_transition[0][:, 0]
    assert observation.tolist() == [1, *np.eye(8)[4]]


def test_matrix_products_of_custom_code_have_full_precision(monkeypatch):
    for name in ("fused", "pallas", "cpu"):  # a kernel has no matrix products
        monkeypatch.setattr(type(EXECUTORS[name]), "is_preferred", lambda *_: False)
    task = nj.tasks.Fitness(1, 1, lambda network: network(jnp.ones(1)) @ jnp.ones(1))
    for source in (Ramp(), task):
        experiment = nj.Experiment(source)
        state = jax.eval_shape(nj.init, experiment)
        jaxpr = jax.make_jaxpr(nj.evaluate)(experiment, state)
        products = [x for x in iterate_equations(jaxpr) if x.primitive.name == "dot_general"]
        assert {x.params["precision"] for x in products} == {(jax.lax.Precision.HIGHEST,) * 2}
