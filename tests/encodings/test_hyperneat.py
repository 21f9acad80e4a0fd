"""HyperNEAT substrates against closed forms."""

import json

import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from neoljax.experiment.validation import validate_experiment
from neoljax.storage.networks.graphs import compute_substrate_tables, to_direct_encoding
from tests.helpers import make_connection, make_genome_dict, make_node

SOURCE_X, DELTA_X, DELTA_Y, PRE = -1, -5, -6, -7  # ids of CPPN inputs
GAUSS_SCALE = 5**-0.5  # gauss(z) = exp(-5z²)
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (10, 5))


def create_individual(output_biases, connections, gauss_count=0, task=None, **settings):
    """Return an individual whose CPPN has linear outputs and `gauss_count` hidden nodes."""
    defaults = {
        "task": task or nj.tasks.Interface(5, 5),
        "encoding": "hyperneat",
        "encoding.layers": 0,
        "encoding.biases": False,
    }
    experiment = validate_experiment(nj.configure(defaults | settings))
    nodes = [make_node(i, bias, "identity") for i, bias in enumerate(output_biases)]
    nodes += [make_node(len(output_biases) + i, 0.0, "gauss") for i in range(gauss_count)]
    genome = make_genome_dict(
        experiment.schema.input_count,
        len(output_biases),
        nodes,
        [make_connection(*arguments) for arguments in connections],
    )
    return nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0)


def compute_input_table(individual, name):
    return compute_substrate_tables(individual).connections[name][:, :5]


def collect_outputs(policy, observations=OBSERVATIONS):
    return np.array([(policy.act(x), list(policy.outputs))[1] for x in observations])


def test_weight_scales_linearly_from_threshold_to_limit():
    actual = compute_input_table(create_individual([0.1], [(SOURCE_X, 0, 1.2)]), "weight")
    expected = [-3, -3 * 0.3 / 0.8, 0, 3 * 0.5 / 0.8, 3]
    np.testing.assert_allclose(actual, [expected] * 5, atol=1e-6)


def test_link_output_selects_connections_and_locality_seed_selects_nearby_nodes():
    is_near = np.abs(np.subtract.outer(*[np.linspace(-1, 1, 5)] * 2)) < 0.8326
    connections = [(DELTA_X, 2, GAUSS_SCALE), (2, 1, 1.0)]
    individual = create_individual([0.01, -0.5], connections, 1, **{"encoding.link_output": True})
    np.testing.assert_allclose(compute_input_table(individual, "weight"), 0.03 * is_near, atol=1e-7)
    experiment = individual.cell.experiment.with_settings({"encoding.local": True})
    ancestor = nj.Individual(
        Cell.from_experiment(experiment), json.loads(experiment.schema.spec.ancestor), 0, 0.0
    )
    assert (compute_input_table(ancestor, "present") == is_near).all()


@pytest.mark.parametrize("zoom", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_cppn_of_two_gaussians_locates_large_box_at_any_resolution(zoom):
    connections = [
        (DELTA_X, 1, 3 * GAUSS_SCALE),
        (DELTA_Y, 2, 3 * GAUSS_SCALE),
        (1, 0, 1.0),
        (2, 0, 1.0),
    ]
    individual = create_individual([-1.0], connections, 2, "boxes")
    assert 15 - nj.score(individual, nj.tasks.Boxes(zoom=zoom), lifetimes=4).mean() < 0.2


def test_constant_rule_outputs_match_shared_rule_and_exported_network(tmp_path):
    genes = {"gain": 0.1, "a": 0.5, "b": 0.2, "c": -0.3, "d": 0.0}
    settings, connections = {"rule": "abcd", "rule.rate": 1}, [(DELTA_X, 0, 0.4)]
    per_connection = create_individual(
        [0.1, *genes.values()], connections, **settings | {"rule.shared": False}
    )
    shared = create_individual([0.1], connections, **settings)
    shared.genome["shared"] = genes
    namespace, expected = {}, collect_outputs(shared.start())
    exec(nj.export(per_connection, tmp_path / "net.py").read_text(), namespace)
    for policy in (per_connection.start(), namespace["Network"]()):
        np.testing.assert_allclose(collect_outputs(policy), expected, atol=1e-5)
    assert np.abs(expected - collect_outputs(nj.learning.frozen(shared).start())).max() > 0.05


def test_gain_proportional_to_x_changes_mirrored_weights_with_opposite_sign():
    settings = {"rule": "abcd", "rule.shared": False, "rule.rate": 0.1}
    policy = create_individual([0.6, 0, 0, 1.0, 0, 0], [(SOURCE_X, 1, 1.0)], **settings).start()
    policy.act(np.ones(5))
    np.testing.assert_allclose(
        policy.weights.reshape(5, 5) - 1.5, [np.linspace(-0.1, 0.1, 5)] * 5, atol=1e-6
    )


def test_iterated_cppn_matches_equivalent_abcd_rule():
    iterated = create_individual([0.3, 0], [(PRE, 1, 0.1)], rule="iterated", **{"rule.rate": 1})
    abcd = create_individual([0.3], [], rule="abcd", **{"rule.rate": 1})
    abcd.genome["shared"] = {"gain": 0.1, "a": 0, "b": 1, "c": 0, "d": 0}
    np.testing.assert_allclose(
        collect_outputs(iterated.start()), collect_outputs(abcd.start()), atol=1e-5
    )


@pytest.mark.slow
def test_custom_substrate_solves_cartpole_and_converts_to_direct_encoding(tmp_path):
    inputs, outputs, hidden, modulatory = (
        [(x, 0, z) for x in np.linspace(-1, 1, count)]
        for count, z in ((4, -1), (2, 1), (3, 0), (1, 0.5))
    )
    encoding = nj.encodings.HyperNEAT.on(inputs, outputs, [hidden], modulatory, shortcuts=True)
    rule = nj.rules.Modulated(rate=0.01, shared=False)
    nj.evolve(
        nj.Experiment("cartpole", rule, encoding=encoding), generations=20, out=tmp_path / "run"
    )
    run = nj.load(tmp_path / "run")
    assert run.fresh_fitness >= 475
    assert {"network", "substrate", "pattern"} <= nj.figures(run).keys()
    output_nodes = [node for node in run.champion.genome["nodes"] if node["id"] < 7]
    assert {node["activation"] for node in output_nodes} == {"identity"}
    np.testing.assert_allclose(
        collect_outputs(to_direct_encoding(run.champion).start(), OBSERVATIONS[:, :4]),
        collect_outputs(run.champion.start(), OBSERVATIONS[:, :4]),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"encoding.substrate": '{"inputs": [[0, 0]], "outputs": [[0, 1]]}'},
            "1 inputs and 1 outputs",
        ),
        ({"encoding.substrate": '{"inputs": [[0, 0]], "outputs": [[0]]}'}, "same number of finite"),
        ({"encoding.substrate": '{"input": []}'}, "Did you mean 'inputs'"),
        ({"encoding.width": 2000, "encoding.layers": 2}, "4,006 nodes"),
        ({"encoding.local": True}, "link_output on"),
        ({"write_back": True}, "write_back needs the direct encoding"),
        ({"rule": "dqn", "rule.arm": "predictive"}, "predictive"),
        ({"rule": "dqn", "encoding.layers": 2}, "one hidden layer"),
        ({"rule": "pha", "encoding": "direct"}, "a substrate whose outputs are action values"),
        ({"rule": "modulated", "encoding": "es-hyperneat"}, "modulatory nodes.*hyperneat"),
        (
            {"rule": "abcd", "rule.shared": False, "encoding": "es-hyperneat"},
            "Use the encoding hyperneat",
        ),
    ],
)
def test_evolve_rejects_invalid_substrate_settings(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure({"task": "cartpole", "encoding": "hyperneat"} | settings))
