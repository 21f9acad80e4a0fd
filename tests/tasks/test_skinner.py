"""The Skinner box and its learning measures, against closed forms and a reference network."""

import jax
import numpy as np
import pytest
from scipy import stats

import neoljax as nj
from neoljax.analysis.learning import Learnable
from neoljax.studies import plasticity, reference_networks
from neoljax.tasks.skinner import sample_stimulus

KEYS = nj.random.fold(np.uint32(0), np.arange(10_000))


@pytest.fixture
def learner():
    return reference_networks.create_skinner_learner().with_settings({"task.sweeps": 4})


def test_reference_learner_learns_every_set_only_with_plasticity(learner):
    assert nj.learning.learnable(learner).general
    assert not nj.learning.learnable(nj.learning.frozen(learner)).learned


@pytest.mark.slow
def test_reference_learner_scores_at_chance_without_feedback(learner):
    learner = learner.with_settings({"task.feedback": 0, "task.sets": 256, "episodes": 1})
    assert nj.score(learner, lifetimes=1280).mean() == pytest.approx(0.25, abs=0.03)


def test_fixed_weights_solve_only_the_set_that_they_encode():
    network = nj.learning.frozen(reference_networks.create_skinner_learner())
    network = network.with_settings({"task.sets": 1})
    association_set = int(network.cell.experiment.task.get_association_set(0))
    for connection in network.genome["connections"]:
        if -4 <= connection["from"] < 0:
            correct_action = association_set >> 2 * (-1 - connection["from"]) & 3
            connection.update(plastic=-1.0, weight=float(correct_action == connection["to"]))
    result = nj.learning.learnable(network)
    assert result.learned == result.trained == {association_set}
    assert result.gla_score == 0


@pytest.mark.slow
def test_rule_evolved_on_four_sets_generalizes_to_the_others():
    settings = plasticity.RULE_ONLY | {"search.audit": False}
    network = reference_networks.create_skinner_learner()
    experiment = plasticity.create_rule_search(network, settings)
    runs = nj.sweep(experiment, [{}], seeds=5, generations=30).runs
    assert sum(nj.learning.learnable(run).gla_score >= 0.9 for run in runs) >= 4


def test_sweep_presents_each_stimulus_once_in_every_order():
    indices = np.arange(4)[None]
    orders = np.asarray(jax.jit(sample_stimulus)(KEYS[:, None], indices))
    assert (np.sort(orders) == indices).all()
    assert len(np.unique(orders, axis=0)) == 24


def test_temperature_samples_actions_by_softmax():
    task, logits = nj.tasks.SkinnerBox(temperature=1.0), (0.0, 1.0, 0.0, -1.0)

    @jax.jit
    def sample_actions(keys, episodes):
        state = task.reset(keys, episodes)._replace(tick=4)
        return task.step(state, logits, keys)[0].selected_action

    counts = np.bincount(sample_actions(KEYS, np.arange(KEYS.size)))
    expected = KEYS.size * np.exp(logits) / np.exp(logits).sum()
    assert stats.chisquare(counts, expected).pvalue > 1e-3


def test_check_rejects_more_sets_than_exist():
    with pytest.raises(nj.UsageError, match="more than the 256"):
        nj.evolve(nj.configure({"task": "skinner", "task.skip": 253}))


def test_stla_level_is_smallest_training_set_count_at_which_most_runs_learn():
    def create_result(trained_count, learned_count):
        return Learnable(frozenset(range(learned_count)), frozenset(range(trained_count)))

    results = [create_result(*counts) for counts in ((1, 1), (1, 256), (2, 256), (2, 1), (2, 0))]
    assert nj.learning.stla_level([*results, create_result(4, 256)]) == 2
    assert nj.learning.stla_level(results[:2]) is None
    assert create_result(6, 131).gla_score == 0.5
