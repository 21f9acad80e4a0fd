"""The preset `minatar`, scored by gymnax's own stepping."""

import gymnax
import jax
import pytest

import neoljax as nj


@pytest.mark.slow
def test_breakout_champion_scores_the_same_in_gymnax_and_returns_the_ball():
    run = nj.evolve(
        nj.configure({"task": "gymnax:Breakout-MinAtar"}, preset="minatar"), generations=20
    )
    env, params = gymnax.make("Breakout-MinAtar")
    returns = set()
    for key in jax.random.split(jax.random.key(0), 8):  # the ball starts on one of two sides
        (observation, state), policy = env.reset(key, params), run.champion.start()
        total, is_done = 0.0, False
        while not is_done:
            action = policy.act(observation.ravel().tolist())
            observation, state, reward, *flags, _ = env.step(key, state, action, params)
            total, is_done = total + float(reward), any(flags)
        returns.add(total)
    assert returns == set(nj.score(run).tolist())
    assert max(returns) >= 3
