"""The T-mazes, against closed-form returns and a reference network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.studies import reference_networks

KEYS = nj.random.fold(np.uint32(0), np.arange(10_000))


def run_scripted_policy(task, policy):
    """Return the final state and the mean return of a policy that follows a route of turn bits.

    `fixed` keeps its route, and `explore` takes the next route after a low reward. `straight`
    never turns, and `unmirrored` does not mirror its turns when homing.
    """

    def step_policy(carry, _):
        state, route, is_running, episode_return = carry
        _, junction_flag, _, _, _ = task.observe(state)
        is_homing = state.cell > task.end_cell
        depth = jnp.where(is_homing, 2 * task.end_cell - state.cell, state.cell)
        direction = 2.0 * (route >> jnp.maximum(task.junctions - depth // 2, 0) & 1) - 1
        action = {"straight": 0.0, "unmirrored": direction * junction_flag}.get(
            policy, jnp.where(is_homing, -direction, direction) * junction_flag
        )
        if policy == "explore":
            is_last_tick = (state.cell == task.end_cell * (1 + task.homing)) & (state.tick == 2)
            route = (route + (is_last_tick & (state.pending_reward < 0.5))) % 2**task.junctions
        state, reward, done = task.step(state, (action,), KEYS)
        return (state, route, is_running & ~done, episode_return + is_running * reward), None

    zeros = jnp.zeros(KEYS.size, int)
    carry = task.reset(KEYS, jnp.arange(KEYS.size)), zeros, zeros == 0, 0.0 * zeros
    (state, _, is_running, returns), _ = jax.lax.scan(step_policy, carry, length=task.step_limit)
    assert not is_running.any()
    return state, float(returns.mean())


@pytest.mark.parametrize(
    ("name", "policy", "expected"),
    [
        ("tmaze", "explore", 98.8),
        ("tmaze", "fixed", 60),
        ("tmaze", "straight", -40),
        pytest.param("tmaze-homing", "explore", 98.8, marks=pytest.mark.slow),
        ("tmaze-homing", "unmirrored", 60 - 30),
        pytest.param("double-tmaze", "explore", 194, marks=pytest.mark.slow),
        ("double-tmaze", "fixed", 80),
        ("double-tmaze-homing", "explore", 194),
    ],
)
def test_scripted_policy_has_closed_form_return(name, policy, expected):
    state, mean_return = run_scripted_policy(nj.tasks.create_task(name), policy)
    tolerance = 0.5 if policy in ("fixed", "unmirrored") else 0.05
    assert mean_return == pytest.approx(expected, abs=tolerance)
    for index, (trial, _) in enumerate(state.reward_switches, 1):
        assert set((trial - 50 * index).tolist()) == set(range(-15, 16))


@pytest.fixture(scope="module")
def learner():
    return reference_networks.create_maze_learner().with_settings({"episodes": 1})


@pytest.fixture(scope="module")
def frozen_learner(learner):
    return nj.learning.frozen(learner).with_settings({"task.move_spread": 0})


@pytest.mark.slow
def test_reference_learner_is_optimal_only_with_plasticity(learner, frozen_learner):
    np.testing.assert_allclose(nj.score(learner, lifetimes=4), [98.4, 99.2] * 2, atol=1e-3)
    assert nj.score(frozen_learner, lifetimes=4).mean() == pytest.approx(60, abs=1e-3)


def test_settling_reports_decreasing_weight_change_for_reference_learner(learner, frozen_learner):
    assert nj.learning.settling(frozen_learner).settled
    settling = nj.learning.settling(learner)
    assert settling.reward[-1] == pytest.approx(25)
    assert settling.speed[0] > settling.speed[-1]


@pytest.mark.slow
def test_evolved_learner_adapts_at_any_switch_trial():
    experiment = nj.configure({"task": "tmaze", "rule": "modulated", "search.population": 300})
    sweep = nj.sweep(experiment, [{}], seeds=2, generations=150, target=95)
    champion = max(sweep.runs, key=lambda run: run.fresh_fitness).champion
    for trial in (20, 80):
        settings = {"task.move_at": trial, "task.move_spread": 0}
        assert nj.score(champion.with_settings(settings)).mean() >= 90
    assert nj.score(nj.learning.frozen(champion)).mean() < 65
