"""Rules, episodes and write-back against the NEOL reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neoljax.tasks import Box, Discrete
from tests.helpers import EXECUTORS
from tests.oracles.replay import ReplayShape

pytestmark = pytest.mark.oracle("plasticity")


def get_case_settings(case):
    params, rule = case["params"], case["rule"]
    settings = {
        "rule": rule,
        "write_back": case["write_back"],
        "genome.squash_outputs": True,
        "genome.preactivation_limit": params["preact_clip"],
    }
    if rule == "none":
        return settings
    rule_settings = (
        {"threshold_rate": params["theta_rate"]}
        if rule == "bcm"
        else {"trace_decay": params["trace_decay"]}
    )
    rule_settings |= {
        "rate": params["eta"],
        "reward_scale": params["reward_scale"],
        "weight_limit": params["weight_clip"],
    }
    return settings | {f"rule.{name}": value for name, value in rule_settings.items()}


def get_replay_shape(case, oracle):
    similar_cases = [
        other for other in oracle["cases"] if other["write_back"] == case["write_back"]
    ]
    return ReplayShape.from_cases(similar_cases, "episodes")


def assert_actions(space, outputs, expected, tolerance):
    if space["type"] == "discrete":
        assert Discrete(space["n"]).decode_outputs(outputs.T).tolist() == expected
    else:
        actions = Box(tuple(space["low"]), tuple(space["high"])).decode_outputs(outputs.T)
        assert_allclose(np.stack(actions, 1), expected, atol=2 * tolerance, rtol=0)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_lifetime_matches_the_reference(case, oracle, executor):
    shape, genome, tolerance = get_replay_shape(case, oracle), case["genome"], case["tolerance"]
    initial_weights = np.array([connection["weight"] for connection in genome["connections"]])
    max_weight_change = 0.0
    for count, episode in enumerate(case["episodes"], 1):
        result = shape.replay_episodes(
            executor, genome, case["episodes"][:count], get_case_settings(case)
        )
        assert_allclose(result.outputs, episode["outputs"], atol=tolerance["outputs"], rtol=0)
        assert_actions(
            case["action_space"], result.outputs, episode["actions"], tolerance["outputs"]
        )
        max_weight_change = max(
            max_weight_change, np.abs(episode["weights_after"] - initial_weights).max(initial=0)
        )
        assert result.max_weight_change == pytest.approx(
            max_weight_change, abs=tolerance["weights"]
        )
        if result.weights is not None:
            assert_allclose(
                result.weights, episode["weights_after"], atol=tolerance["weights"], rtol=0
            )
    assert result.fitness == pytest.approx(case["fitness"], rel=1e-5, abs=1e-4)
    inherited_weights = initial_weights if result.weights is None else result.weights
    assert_allclose(
        inherited_weights, case["genome_weights_after"], atol=tolerance["weights"], rtol=0
    )
