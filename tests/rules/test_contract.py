"""The contract that every entry of `RULES` satisfies."""

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.encodings import ENCODINGS
from neoljax.experiment.plan import Cell
from neoljax.genome.serialization import serialize_genome
from neoljax.interactive.networks import evaluate_lifetimes
from neoljax.rules import RULES, Synapse, create_rule, get_rule_name
from neoljax.rules.features import Feature
from neoljax.rules.validation import check_rule
from tests.helpers import make_connection, make_genome_dict, make_node, stack_genomes

SHAPE = (3, 4)
GRADIENT_FEATURES = {Feature.REWARD_GRADIENT, Feature.ACTION_VALUES}
SUBSTRATE_FEATURES = {Feature.ACTION_VALUES, Feature.CPPN_QUERIES}
GRADIENT_RULES = [name for name, x in RULES.items() if x.required_features & GRADIENT_FEATURES]
# The rules whose `update` is a function of one synapse.
LOCAL_RULES = [
    name
    for name, x in RULES.items()
    if not x.required_features & (GRADIENT_FEATURES | SUBSTRATE_FEATURES)
]
PLASTIC_LOCAL_RULES = [name for name in LOCAL_RULES if RULES[name].is_plastic]


def sample_synapse(rule):
    rng = np.random.default_rng(0)

    def sample_values():
        return rng.uniform(0.3, 0.9, SHAPE).astype(np.float32)

    genes = {name: sample_values() for name in rule.gene_specs}
    return Synapse(*(sample_values() for _ in range(5)), genes, sample_values())


@jax.jit
def apply_update(rule, synapse):
    return rule.update(synapse)


@pytest.mark.parametrize("name", RULES)
def test_registry_name_round_trips(name):
    assert get_rule_name(create_rule(name)) == name


@pytest.mark.parametrize("name", RULES)
def test_some_encoding_supports_required_features(name):
    assert any(RULES[name].required_features <= x.supported_features for x in ENCODINGS.values())


@pytest.mark.parametrize("name", RULES)
def test_frozen_rule_keeps_gene_specs(name):
    rule = create_rule(name)
    assert rule.freeze_weights().gene_specs == rule.gene_specs


@pytest.mark.parametrize("name", GRADIENT_RULES)
def test_gradient_rule_rejects_local_update(name):
    rule = create_rule(name)
    with pytest.raises(nj.UsageError, match="learns"):
        rule.update(sample_synapse(rule))


@pytest.mark.parametrize("name", LOCAL_RULES)
def test_update_keeps_shapes_and_agrees_with_capabilities(name):
    rule = create_rule(name)
    synapse = sample_synapse(rule)
    weight, trace = apply_update(rule, synapse)
    chex.assert_trees_all_equal_shapes_and_dtypes((weight, trace), synapse[:2])
    assert (weight != synapse.weight).any() == rule.is_plastic
    if not rule.keeps_trace:
        other_weight, _ = apply_update(rule, synapse._replace(trace=synapse.trace + 1))
        chex.assert_trees_all_equal(other_weight, weight)


@pytest.mark.parametrize("name", LOCAL_RULES)
def test_update_is_elementwise(name):
    rule = create_rule(name)
    check_rule(rule)
    synapse, mask = sample_synapse(rule), np.eye(*SHAPE, dtype=bool)
    masked_synapse = jax.tree.map(lambda x: np.where(mask, x, np.nan), synapse)
    actual, expected = (np.array(apply_update(rule, x))[:, mask] for x in (masked_synapse, synapse))
    chex.assert_trees_all_equal(actual, expected)


@pytest.mark.parametrize("name", PLASTIC_LOCAL_RULES)
def test_rate_grid_matches_separate_updates_without_retracing(name):
    rule, rates = create_rule(name), np.float32([0, 0.1, 0.5])
    synapse = sample_synapse(rule)
    chex.clear_trace_counter()
    update = jax.jit(chex.assert_max_traces(lambda rule: rule.update(synapse)[0], n=1))
    expected = np.stack([update(rule.replace(rate=rate)) for rate in rates])
    actual = jax.jit(jax.vmap(lambda rate: rule.replace(rate=rate).update(synapse)[0]))(rates)
    chex.assert_trees_all_close(actual, expected, rtol=1e-6, atol=1e-6)
    chex.assert_trees_all_equal(np.abs(expected[0]), synapse.weight)  # a gene may set the sign


@pytest.mark.parametrize("name", LOCAL_RULES)
def test_frozen_update_changes_no_weight(name):
    rule = create_rule(name).freeze_weights()
    synapse = sample_synapse(rule)
    chex.assert_trees_all_equal(rule.update(synapse)[0], synapse.weight)


@pytest.mark.parametrize("name", PLASTIC_LOCAL_RULES)
def test_learning_leaves_padding_and_disabled_connections_unchanged(name):
    experiment = nj.configure({"task": nj.tasks.Interface(2, 1), "rule": name})
    genes = dict.fromkeys(experiment.rule.gene_specs, 0.5)
    nodes = [make_node(0, modulatory=False, **genes)]
    connections = [make_connection(-1, 0, **genes), make_connection(-2, 0, enabled=False, **genes)]
    genome_dict = make_genome_dict(2, 1, nodes, connections) | {"shared": genes}

    @jax.jit
    def run_step(decoder, genomes):
        agent, _ = decoder.express_genomes(genomes, unroll_factor=1)
        ones = jax.numpy.ones(1)
        state = agent.init_state(np.zeros(1, np.uint32))
        state, _ = agent.compute_outputs(state, (ones, ones), ones, ones > 0)
        return agent.get_learned_weights(state), agent.network.connections["present"] > 0

    genomes = stack_genomes([genome_dict], experiment.schema, (3, 4))
    weights, is_present = jax.device_get(run_step(experiment.evaluation_spec.decoder, genomes))
    assert is_present.sum() == 1
    assert weights[is_present].all()
    assert not weights[~is_present].any()


class Decay(nj.rules.Rule):
    def update(self, synapse):
        return 0.9 * synapse.weight, synapse.trace


def get_learning_settings(name):
    """Return settings under which the rule `name` changes a weight in a lifetime."""
    has_substrate = bool(RULES[name].required_features & SUBSTRATE_FEATURES)
    overrides = {
        "hebb": {"rule.weight_limit": 0.01},  # a frozen rule must not clip either
        "structural": {"rule.prune_inherited": True, "rule.interval.mean": 1},
        "modulated": {"genome.num_hidden": 8},  # some of which are modulatory
        "gradient": {"task": "convex", "rule.weight_limit": 0.01},
    }
    substrate = {"encoding": "hyperneat", "encoding.width": 3} if has_substrate else {}
    return {"rule": name} | substrate | overrides.get(name, {})


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"rule": Decay()}, id="custom"),
        *(
            pytest.param(get_learning_settings(name), id=name, marks=pytest.mark.slow)
            for name, rule_class in RULES.items()
            if rule_class.is_plastic
        ),
    ],
)
def test_frozen_network_changes_no_weight(settings):
    experiment = nj.configure({"task": "mountaincar", "search.population": 8} | settings)
    genome = serialize_genome(jax.device_get(nj.ask(nj.init(experiment)))[0], experiment.schema)
    network = nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0)
    plastic, frozen = (
        evaluate_lifetimes(x, lifetimes=2) for x in (network, nj.learning.frozen(network))
    )
    assert np.max(plastic.max_weight_change) > 0
    assert np.max(frozen.max_weight_change) == 0
