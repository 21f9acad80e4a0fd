"""Evolution strategies over direct and flax encodings, with the audit and `nj.tune`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.results.run import RunWarning
from neoljax.runner.audit import LowSensitivityWarning
from neoljax.search.strategies.evosax_strategy import EvosaxStrategy
from neoljax.storage.networks.graphs import to_direct_encoding
from tests.helpers import assert_same_run

KEY = np.uint32(0)


def test_open_es_step_matches_formula_with_traced_settings():
    fitness = jnp.array([3.0, jnp.nan, 1.0, 7.0, -2.0, 0.0])

    def run_step(noise, rate):
        strategy = EvosaxStrategy(
            "OpenAI-ES", 6, jnp.ones(2), noise=noise, step_size=rate, optimizer="sgd"
        )
        initial_state = strategy.init(KEY)
        return initial_state.candidates, strategy.step(KEY + 1, initial_state, fitness).evosax_state

    noises, rates = np.float32([0.4, 0.1]), np.float32([0.384, 1.0])
    with jax.checking_leaks():
        candidates, states = jax.device_get(jax.jit(jax.vmap(run_step))(noises, rates))
    ranks = np.array([4, 0, 3, 5, 1, 2]) / 5 - 0.5
    for samples, mean, noise, rate in zip(candidates, states.mean, noises, rates, strict=True):
        np.testing.assert_allclose(samples[:3] + samples[3:], 2, atol=1e-6)
        np.testing.assert_allclose(
            mean, 1 + rate / (6 * noise) * ranks @ (samples - 1) / noise, rtol=1e-4
        )
    np.testing.assert_array_equal(states.std, noises)


def test_cma_es_weights_sum_to_one_under_tied_fitness():
    strategy = EvosaxStrategy("cma-es", 16, jnp.zeros(3), noise=1.0)
    initial_state = jax.jit(strategy.init)(KEY)
    mean = jax.jit(strategy.step)(KEY, initial_state, jnp.zeros(16)).evosax_state.mean
    weights = np.log(8.5) - np.log(np.arange(1, 9))
    np.testing.assert_allclose(
        mean, weights / weights.sum() @ initial_state.candidates[:8], atol=1e-5
    )


MLP_SETTINGS = {"task": "cartpole", "search": "es", "encoding": "mlp", "encoding.width": 3}
PLASTIC_SETTINGS = MLP_SETTINGS | {
    "rule": "abcd",
    "rule.shared": False,
    "rule.rate": 0.05,
    "search.population": 32,
}


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("es") / "run"
    nj.evolve(nj.configure(PLASTIC_SETTINGS), generations=20, out=directory)
    return nj.resume(directory, generations=40), directory


@pytest.mark.slow
def test_mlp_with_per_connection_rule_evolves_and_resumes(trained_run):
    run, directory = trained_run
    assert run.fresh_fitness > 400
    assert run.history["weight_change"].all()
    assert_same_run(run, nj.evolve(nj.configure(PLASTIC_SETTINGS), generations=40))
    assert nj.load_network(directory / "champion.json").genome == run.champion.genome
    assert "weight traces" in nj.figures(run)


@pytest.mark.slow
def test_mlp_champion_matches_direct_encoding_and_exports(trained_run, tmp_path):
    champion, inputs = trained_run[0].champion, np.random.default_rng(0).normal(size=(30, 4))
    namespace = {}
    exec(nj.export(champion, tmp_path / "net.py").read_text(), namespace)
    policies = champion.start(), to_direct_encoding(champion).start(), namespace["Network"]()
    expected, *actual = ([(x.act(row), list(x.outputs))[1] for row in inputs] for x in policies)
    np.testing.assert_allclose(actual, [expected] * 2, atol=1e-4)
    module, variables = nj.as_flax(champion)
    np.testing.assert_allclose(module.apply(variables, inputs[0]), expected[0], atol=1e-5)


class NormalizedMLP(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.LayerNorm()(nn.Dense(64)(x)))


@pytest.mark.slow
def test_custom_flax_module_keeps_initializer_scales_and_has_distinct_settings():
    experiment = nj.Experiment("cartpole", encoding=nj.encodings.Flax(NormalizedMLP(2)))
    genes = nj.ask(nj.init(experiment)).global_genes
    assert (genes["weight@LayerNorm_0/scale"] == 1).all()
    assert genes["weight@Dense_0/kernel"].std() == pytest.approx(1 / 8, rel=0.2)
    mismatched = experiment.replace(encoding=nj.encodings.Flax(NormalizedMLP(3)))
    assert mismatched.settings != experiment.settings
    with pytest.raises(nj.UsageError, match="4 inputs to 2 outputs"):
        nj.evolve(mismatched)


@pytest.mark.slow
def test_es_varies_only_genes_named_in_evolves():
    settings = {"search": "es", "search.evolves": "bias,a,b", "rule.b.mutate_rate": 0}
    experiment = nj.configure({"task": "xor", "rule": "abcd"} | settings)
    genomes = jax.device_get(nj.ask(nj.init(experiment)))
    values = (
        genomes.global_genes
        | genomes.nodes.attributes
        | {"weight": genomes.links.attributes["weight"]}
    )
    assert {name for name, x in values.items() if np.ptp(x, axis=0).any()} == {"bias", "a"}
    assert not genomes.nodes.attributes["bias"][:, 1:].any()


class ConstantWeight(nj.rules.Rule):
    """Sets each weight to the gene `level`."""

    level: nj.Gene = nj.Gene(mean=0.0, stdev=0.0, low=0, high=20, per="genome")

    def update(self, synapse):
        return synapse.genes["level"], synapse.trace


def make_constant_weight_experiment(noise):
    search = nj.ES(population=8, strategy="Open_ES", noise=noise, evolves=("rule",))
    experiment = nj.Experiment("damaged:heading", ConstantWeight(), search)
    low_gain_settings = {
        "genome.bias.stdev": 0,
        "genome.response.mean": 0.1,
        "task.motor_offset": -0.3,
    }
    return experiment.with_settings(low_gain_settings)


def test_audit_reports_missed_value_only_when_noise_is_too_small(tmp_path):
    with (
        pytest.warns(LowSensitivityWarning, match="level"),
        pytest.warns(RunWarning, match="18.8 scores"),
    ):
        run = nj.evolve(make_constant_weight_experiment(0.01), generations=30, out=tmp_path / "run")
    ((finding,), (saved,)) = run.audit, nj.load(tmp_path / "run").audit
    assert (finding.stuck, finding.missed, finding.reach) == (True, True, pytest.approx(0.0005))
    assert saved == finding
    assert "Missed a better value" in nj.report(run, tmp_path / "page.html").read_text()
    (finding,) = nj.evolve(make_constant_weight_experiment(3.0), generations=30).audit
    assert (finding.stuck, finding.missed) == (False, False)


@pytest.mark.slow
def test_tune_increases_noise_that_is_too_small(tmp_path):
    sizes = {"rounds": 3, "candidates": 4, "seeds": 1, "final_seeds": 3, "generations": 5}
    result = nj.tune(
        make_constant_weight_experiment(0.05),
        {"search.noise": (0.01, 5)},
        out=tmp_path / "t",
        **sizes,
    )
    assert result.settings["search.noise"] > 0.1
    assert result.gain.low > 0
    assert len(result.trials) == 12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.strategy": "CMAE"}, "Did you mean 'CMA_ES'"),
        ({"search.strategy": "Open_ES", "search.population": 7}, "must be even"),
        ({"search.strategy": "PSO", "search.step_size": 1}, "has no step_size"),
        ({"search.add_node": 0.1}, "Unknown setting"),
        ({"search.evolves": "rule"}, "has none of"),
        ({"search.evolves": "wieght"}, "Did you mean 'weight'"),
        ({"search.strategy": "PSO", "search.averages": 2}, "averages=2 needs a distribution"),
        ({"search.step_cost": -1}, "search.step_cost"),
        ({"write_back": True}, "write_back off"),
        ({"encoding": "mlp", "rule": "modulated"}, "encoding=mlp does not support"),
        ({"encoding": "mlp", "genome.num_hidden": 3}, "genome.num_hidden needs the direct"),
        pytest.param(
            {
                "encoding": "mlp",
                "encoding.width": 300,
                "search.strategy": "CMA_ES",
                "encoding.layers": 3,
            },
            "GB",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_evolve_rejects_invalid_es_settings(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure({"task": "cartpole", "search": "es"} | settings))


@pytest.mark.slow
def test_vmapped_runs_match_separate_runs():
    search = nj.ES(population=6)  # so small that the covariance has equal eigenvalues
    experiment = nj.Experiment("sphere", search=search, encoding="vector")

    def compute_candidates(seed):
        def run_generation(_, state):
            return nj.step(experiment, state)[0]

        return nj.ask(
            jax.lax.fori_loop(0, 4, run_generation, nj.init(experiment, seed))
        ).global_genes["values"]

    stacked = jax.jit(jax.vmap(compute_candidates))(np.arange(2))
    np.testing.assert_allclose(stacked[1], jax.jit(compute_candidates)(1), atol=1e-4)
    assert np.abs(stacked[0] - stacked[1]).max() > 0.1
