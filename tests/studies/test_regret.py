"""The learner that the regret bound covers, and its measured regret."""

import numpy as np
import pytest

import neoljax as nj
from neoljax.analysis import regret
from neoljax.experiment.plan import Cell
from neoljax.studies import regret as regret_study
from tests.helpers import make_connection, make_genome_dict, make_node


def test_gradient_rule_matches_projected_descent_through_a_hidden_node():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 20))
    y[:2] = -1, 1  # so that outputs are not rescaled
    settings = {"task": nj.tasks.Dataset.of(x, y, sequence=True), "rule": "gradient"}
    settings |= {"rule.rate": 3, "rule.weight_limit": 0.6, "genome.activations": "identity"}
    experiment = nj.configure(settings | {"genome.recurrent": False, "genome.scale_inputs": False})
    nodes = [make_node(index, activation="identity") for index in (0, 1)]
    genome = make_genome_dict(
        1, 1, nodes, [make_connection(-1, 1, 0.5), make_connection(1, 0, -0.5)]
    )
    weights, total = np.array([0.5, -0.5]), 0
    for observation, target in zip(x, y, strict=True):
        error = weights.prod() * observation - target
        total += error**2 / 20
        weights = np.clip(weights - 3 * 2 * error * observation * weights[::-1] / 20, -0.6, 0.6)
    network = nj.Individual(Cell.from_experiment(experiment), genome, 0, 0)
    assert nj.score(network, lifetimes=1)[0] == pytest.approx(-total, rel=1e-5)
    with pytest.raises(nj.UsageError, match="smooth"):
        nj.evolve(nj.Experiment("cartpole", "gradient"))


def test_exponential_weights_matches_its_formula_and_keeps_its_genomes():
    search = nj.ExponentialWeights(population=3, rate=0.5, worst=-2.0, best=2.0)
    experiment = nj.Experiment("xor", search=search)
    initial_state = nj.init(experiment)
    state, _ = nj.tell(experiment, initial_state, [2, 0, np.nan])
    expected = np.exp(-0.5 * np.array([0, 0.5, 1]))
    np.testing.assert_allclose(
        search.compute_probabilities(state.search), expected / expected.sum(), rtol=1e-6
    )
    state, stats = nj.tell(experiment, state, [1, 0, 0])
    assert float(stats.mean) == pytest.approx(expected[0] / expected.sum())
    np.testing.assert_array_equal(
        *(nj.ask(x).links.attributes["weight"] for x in (initial_state, state))
    )


def test_comparator_loss_matches_grid_search():
    rng = np.random.default_rng(0)
    x, y = rng.choice([-1.0, 1.0], (50, 4)), 3 * rng.normal(size=50)
    y += 2 * x[:, 0]
    totals = [*(x.T @ x).ravel(), *x.T @ y, y @ y / 2]
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 201)] * 2), -1).reshape(-1, 2)
    expected = (np.square(grid @ x[:, [0, 2]].T - y).sum(1) / 2).min()
    assert regret.compute_comparator_loss(totals, 1.0, [0, 2]) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_regret_grows_as_square_root_within_its_bound_and_linearly_when_frozen():
    horizons = [100, 400, 1600]
    for rate_multiplier, expected_slope in ((1, 0.5), (0, 1)):
        runs = [
            regret_study.measure_inner_regret("quadratic", False, rate_multiplier, rounds, 30)
            for rounds in horizons
        ]
        assert not any((regrets > bound).any() for regrets, bound in runs)
        actual_slope = regret.estimate_growth_exponent(
            horizons, np.transpose([regrets for regrets, _ in runs])
        )[0]
        assert actual_slope == pytest.approx(expected_slope, abs=0.1)
    regrets, bound = regret_study.measure_outer_regret(400, 4)
    assert 0 < regrets.min() <= regrets.max() < bound
