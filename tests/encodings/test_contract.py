"""Properties that every entry of `ENCODINGS` must have."""

import contextlib
import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.encodings import ENCODINGS, create_encoding, get_encoding_name
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.genome.initialization import create_initial_genomes
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.rules import RULES
from tests.helpers import list_genome_dicts, stack_genomes

LANE_COUNT = 3
KEYS = nj.random.fold(np.uint32(0), np.arange(LANE_COUNT))


def configure_experiment(encoding_name, task, rule_name):
    settings = {"task": task, "encoding": encoding_name, "rule": rule_name}
    return validate_experiment(nj.configure(settings))


@functools.cache
def create_experiment(encoding_name, rule_name="none"):
    """Return an experiment on the first task that the encoding and the rule accept."""
    for task in ("xor", "cartpole"):
        with contextlib.suppress(nj.UsageError):
            return configure_experiment(encoding_name, task, rule_name)
    return configure_experiment(encoding_name, "forager", rule_name)


def create_genomes(schema):
    capacity = choose_initial_capacity(schema, LANE_COUNT)
    return create_initial_genomes(KEYS, schema, capacity, shared_ids=True)[0]


def run_first_step(decoder, genomes, keys):
    """Return the lane arrays, the states before and after one step, and the outputs."""
    agent = decoder.express_genomes(genomes, unroll_factor=1)[0]
    inputs = jnp.linspace(0.1, 0.9, decoder.observations.size)[:, None]
    state, ones = agent.init_state(keys), jnp.ones(keys.size)
    next_state, outputs = agent.compute_outputs(state, inputs * ones[None], ones, ones > 0)
    return agent.lane_arrays, state, next_state, jnp.asarray(outputs)


def list_rule_cases(*, is_supported):
    """Return the pairs of an encoding and a rule with required features that it has, or lacks."""
    return [
        (encoding_name, rule_name)
        for encoding_name, encoding in ENCODINGS.items()
        for rule_name, rule in RULES.items()
        if rule.required_features
        and (rule.required_features <= encoding.supported_features) == is_supported
    ]


@pytest.mark.parametrize("name", ENCODINGS)
def test_registry_name_round_trips(name):
    assert get_encoding_name(create_encoding(name)) == name


@pytest.mark.parametrize("name", ENCODINGS)
def test_agent_has_lanes_last_and_is_not_retraced_for_numeric_settings(name):
    experiment = create_experiment(name)
    decoder = experiment.evaluation_spec.decoder
    genomes = jax.eval_shape(lambda: create_genomes(experiment.schema))
    chex.clear_trace_counter()
    run_step = jax.jit(chex.assert_max_traces(run_first_step, n=1))
    lane_arrays, state, next_state, outputs = run_step.eval_shape(decoder, genomes, KEYS)
    chex.assert_shape(outputs, (decoder.actions.size, LANE_COUNT))
    chex.assert_tree_shape_suffix(lane_arrays, (LANE_COUNT,))
    chex.assert_trees_all_equal_shapes_and_dtypes(state, next_state)
    scaled_settings = {
        key: 0.9 * value
        for key, value in experiment.settings.items()
        if key.startswith("encoding.") and isinstance(value, float)
    }
    changed = experiment.with_settings(scaled_settings | {"genome.weight.mutate_power": 0.123})
    run_step.eval_shape(changed.evaluation_spec.decoder, genomes, KEYS)


@pytest.mark.parametrize("name", ENCODINGS)
def test_capabilities_match_expressed_agent(name):
    experiment, encoding = create_experiment(name), ENCODINGS[name]
    decoder = experiment.evaluation_spec.decoder
    assert decoder.encoding.estimate_lane_size(decoder, 8) > 0
    assert encoding.has_substrate == hasattr(encoding, "build_substrate_tables")
    agent, weight_indices = jax.eval_shape(
        lambda: decoder.express_genomes(create_genomes(experiment.schema), unroll_factor=1)
    )
    assert encoding.has_network == hasattr(agent, "network")
    if weight_indices is None:
        with pytest.raises(nj.UsageError, match="write_back"):
            encoding().check_compatibility(decoder, experiment.genome, write_back=True)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=() if x in ("direct", "vector") else pytest.mark.slow)
        for x in ENCODINGS
    ],
)
def test_outputs_are_independent_of_padding_and_other_lanes(name):
    experiment = create_experiment(name)
    schema, decoder = experiment.schema, experiment.evaluation_spec.decoder
    genomes = jax.jit(lambda: create_genomes(schema))()
    expected = np.asarray(jax.jit(run_first_step)(decoder, genomes, KEYS)[-1])
    capacity = genomes.nodes.capacity + 3, genomes.links.capacity + 5
    last_genome = stack_genomes(list_genome_dicts(genomes, schema)[-1:], schema, capacity)
    actual = jax.jit(run_first_step)(decoder, last_genome, KEYS[-1:])[-1]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected[:, -1:], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rule_name"), list_rule_cases(is_supported=True))
def test_lifetime_traces_for_rule_with_supported_features(name, rule_name):
    experiment = create_experiment(name, rule_name)
    spec, seeds = experiment.evaluation_spec, EpisodeSeeds.broadcast_seeds(LANE_COUNT, 0, 0)

    def evaluate_genomes():
        agent = spec.decoder.express_genomes(create_genomes(experiment.schema), unroll_factor=1)[0]
        return run_lifetime(agent, spec.lifetime, seeds)

    outcome = jax.eval_shape(evaluate_genomes)
    chex.assert_tree_shape(outcome._replace(learned_weights=None), (LANE_COUNT,))
    assert len(outcome.metrics) == len(experiment.rule.metric_names)


@pytest.mark.parametrize(("name", "rule_name"), list_rule_cases(is_supported=False))
def test_validation_names_unsupported_feature(name, rule_name):
    missing_features = RULES[rule_name].required_features - ENCODINGS[name].supported_features
    with pytest.raises(nj.UsageError, match="|".join(map(re.escape, missing_features))):
        configure_experiment(name, create_experiment(name).task, rule_name)
