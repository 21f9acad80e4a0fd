"""The mushroom body agent against an independent circuit model and published results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import neoljax as nj
from neoljax.agents import kenyon
from neoljax.agents.fly import FlyAgent
from neoljax.analysis.statistics import Interval
from neoljax.base.spaces import OutputMap
from neoljax.studies import fly_published
from neoljax.studies.fly_evaluation import (
    classify_difference,
    create_fly,
    estimate_gain,
    evaluate_conditions,
    meets_criterion,
)

EXPERIMENT = nj.configure({"task": "forager"}, preset="fly")
KEYS = nj.random.fold(np.uint32(0), np.arange(300))


def simulate_full_circuit(codes, synapse_counts, events, rates, forgetting):
    """Yield the odor values after each step, with a strength and a sign for every synapse."""
    signs, strengths = np.where(np.arange(49) < 25, 1, -1), np.full(synapse_counts.shape, 0.5)

    def compute_values():
        drive = codes @ (synapse_counts * signs * (2 * strengths - 1)).sum(1)
        return np.clip(drive / (codes @ synapse_counts.sum(1)), -1, 1)

    for time, (odor, reward) in enumerate(events):
        if odor < 6:
            error = reward - compute_values()[odor]
            rate = rates[int(error <= 0)] * abs(error) * codes[odor][:, None] * (synapse_counts > 0)
            strengths += rate * ((error * signs > 0) - strengths)
        if time and time % 25 == 0:
            strengths = 0.5 + (strengths - 0.5) * (1 - forgetting) ** 25
        yield compute_values()


@pytest.mark.parametrize("has_full_circuit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_odor_values_match_reference_circuit_in_float64(has_full_circuit):
    rng, rule = np.random.default_rng(0), nj.rules.Dopamine()
    codes, synapse_counts = rng.random((6, 300)) < 0.2, rng.poisson(0.5, (300, 49)).astype(float)
    events = np.stack([rng.integers(8, size=400), rng.choice([-1, 1], 400)], 1)
    with jax.enable_x64():
        genes = {
            "rate_up": rule.rate_up.encode_value(0.9),
            "rate_down": rule.rate_down.encode_value(0.3),
            "forgetting": 3e-3,
            "steering": 2.0,
        }
        agent = FlyAgent(
            rule=rule,
            observations=EXPERIMENT.task.observations,
            actions=EXPERIMENT.task.actions,
            scale_inputs=False,
            output_map=OutputMap(),
            genes={name: jnp.array([value]) for name, value in genes.items()},
            input_weights=None,
            output_weights=synapse_counts,
            forgetting_period=25,
            has_full_circuit=has_full_circuit,
        )

        def step_agent(state, event):
            observation = jnp.concatenate([jnp.ones(12), jnp.arange(6) == event[0]])[:, None]
            state = agent.compute_outputs(state, observation, event[1:] * 1.0, jnp.ones(1, bool))[0]
            return state, state.odor_values[:, 0]

        odor_sets = (2 ** np.arange(6) @ codes)[None]
        initial_state = jax.jit(FlyAgent.init_state_from_odor_sets)(agent, odor_sets, KEYS[:1])
        actual = np.asarray(jax.lax.scan(step_agent, initial_state, events)[1])
    expected = list(simulate_full_circuit(codes, synapse_counts, events, (0.9, 0.3), 3e-3))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_sample_odor_variants_retain_four_of_six_glomeruli():
    sample_odors = jax.vmap(lambda key, index: kenyon.sample_odor(key, index, 60), (None, 0))
    odors = np.asarray(jax.jit(jax.vmap(sample_odors, (0, None)))(KEYS, np.arange(6)))
    assert (odors.sum(-1) == 6).all()
    assert (odors[:, [1, 2, 4, 5]] & odors[:, [0, 0, 3, 3]]).sum(-1).min() == 4
    assert (odors[:, 0] & odors[:, 3]).sum(-1).mean() == pytest.approx(0.6, abs=0.15)


def test_select_active_cells_takes_largest_drives_and_breaks_ties_uniformly():
    drive = np.repeat(np.int32([0, 5, 9]), [100, 40, 10])
    select_cells = jax.jit(jax.vmap(kenyon.select_active_cells, (0, None, None)))
    codes = np.asarray(select_cells(KEYS, drive, 30))
    assert (codes.sum(1) == 30).all()
    assert codes[:, 140:].all()
    assert not codes[:, :100].any()
    assert stats.chisquare(codes[:, 100:140].sum(0)).pvalue > 1e-3


@pytest.mark.parametrize("row", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in (2, 3, 4))])
def test_forgetting_sweep_matches_published_rewards(row):
    parameters, expected = fly_published.SWEEP[row]
    rewards = evaluate_conditions(create_fly(EXPERIMENT, **parameters), 400)
    actual = [values.mean() for values in rewards.values()]
    assert (np.abs(np.subtract(actual, expected)) <= [6, 3, 5]).all()


@pytest.mark.slow
def test_frozen_fly_has_mean_reward_near_zero():
    assert abs(nj.score(nj.learning.frozen(create_fly(EXPERIMENT)), lifetimes=40).mean()) < 2


@pytest.mark.filterwarnings("ignore:.*(noise spans|have notes)")
@pytest.mark.slow
def test_audit_reports_forgetting_gene_that_starts_in_insensitive_range(tmp_path):
    grid = {"encoding.forgetting.mean": [-6, 0]}
    insensitive, corrected = nj.sweep(EXPERIMENT, grid, seeds=1, generations=25).runs
    assert insensitive.champion.parameters["forgetting"] < 2e-5
    assert 7e-4 < corrected.champion.parameters["forgetting"] < 4e-3
    assert [x.parameter for x in insensitive.audit if x.stuck and x.missed] == ["forgetting"]
    assert not any(x.stuck or x.missed for x in corrected.audit)
    evolved = evaluate_conditions(corrected.champion)
    default = evaluate_conditions(create_fly(EXPERIMENT))
    assert meets_criterion(estimate_gain(evolved["in distribution"], default["in distribution"]))
    assert estimate_gain(evolved["stationary"], default["stationary"]).high < 0
    loaded = nj.load_network(nj.export(corrected, tmp_path / "fly.json"))
    assert loaded.parameters == corrected.champion.parameters
    with pytest.raises(nj.UsageError, match=r"Export it as \.json"):
        nj.export(corrected, tmp_path / "fly.py")


def test_classify_difference_checks_categories_in_order():
    expected = {(3, 1, 3.9): "equivalent", (3.5, 1.6, 5.4): "uncertain", (-5, -9, -1): "worse"}
    assert {x: classify_difference(Interval(*x), 4) for x in expected} == expected
