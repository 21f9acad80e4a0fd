"""The mode `sparse`: its genomes, and the experiments for which it is the default."""

import collections
import json

import jax
import numpy as np
import pytest
import scipy.stats

import neoljax as nj
from neoljax.experiment.grid import build_cells
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.genome.initialization import create_initial_genomes
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.mapping import enable_kernels
from tests.genome.builders import KEYS
from tests.helpers import list_genome_dicts, make_connection, make_genome_dict, make_node

MODE, FAN_IN = "genome.initial_connection", "genome.initial_fan_in"
WIDE_TASK = nj.tasks.Interface(250, 2)
# 10 inputs in strata of 4, 3 and 3; 2 outputs and 2 hidden nodes; recurrent.
SCHEMA = GenomeSchema(
    nj.GenomeSpec(num_hidden=2, initial_connection="sparse", initial_fan_in=3), {}, 10, 2, True
)


def sample_genomes(count, *, shared_ids, capacity=(4, 24)):
    return jax.jit(
        lambda: create_initial_genomes(KEYS[:count], SCHEMA, capacity, shared_ids=shared_ids)
    )()


@pytest.mark.parametrize("shared_ids", [True, False])
def test_sparse_genomes_have_expected_connections_and_unambiguous_ids(shared_ids):
    genomes, next_ids = sample_genomes(300, shared_ids=shared_ids)
    endpoints_by_id, input_counts = collections.defaultdict(set), collections.Counter()
    for genome in list_genome_dicts(genomes, SCHEMA):
        node_ids = [node["id"] for node in genome["nodes"]]
        pairs = [(x["from"], x["to"]) for x in genome["connections"]]
        assert len(set(pairs)) == len(pairs)
        assert sorted(target for source, target in pairs if source < 0) == sorted(3 * node_ids)
        assert {pair for pair in pairs if pair[0] >= 0} == {
            *((node, node) for node in node_ids),
            *((hidden, output) for hidden in node_ids[2:] for output in (0, 1)),
        }
        input_counts.update(-source for source, _ in pairs if source < 0)
        for connection, pair in zip(genome["connections"], pairs, strict=True):
            endpoints_by_id[connection["innovation"]].add(pair)
    assert len(set().union(*endpoints_by_id.values())) == len(endpoints_by_id)
    assert set(map(len, endpoints_by_id.values())) == {1}
    assert max(endpoints_by_id) < next_ids.connection
    assert (np.diff(genomes.links.id[:, :20]) > 0).all()
    expected_counts = [1200 / 4] * 4 + [1200 / 3] * 6
    observed_counts = [input_counts[index] for index in range(1, 11)]
    assert scipy.stats.chisquare(observed_counts, expected_counts).pvalue > 0.01


@pytest.mark.slow
def test_sparse_genomes_do_not_depend_on_kernels_or_capacity():
    expected = list_genome_dicts(sample_genomes(20, shared_ids=False)[0], SCHEMA)
    with enable_kernels(True):
        actual = list_genome_dicts(sample_genomes(8, shared_ids=False, capacity=(9, 41))[0], SCHEMA)
    for actual_genome, expected_genome in zip(actual, expected[:8], strict=True):
        assert actual_genome["connections"] == [
            x | {"weight": pytest.approx(x["weight"], abs=1e-5)}
            for x in expected_genome["connections"]
        ]


@pytest.mark.parametrize(
    ("settings", "preset", "expected_mode", "expected_stdev"),
    [
        ({}, None, "sparse", 1),
        ({"search": "map-elites"}, None, "sparse", 1),
        ({FAN_IN: 50}, None, "sparse", 0.5),
        ({"search": "es", FAN_IN: 50}, None, "sparse", 0.5),
        ({"task": nj.tasks.Interface(128, 2)}, None, "full_direct", 0.195),
        ({MODE: "full_direct"}, None, "full_direct", 0.1),
        ({"search.add_link": 0}, None, "full_direct", 0.1),
        ({"search": "es"}, None, "full_direct", 0.1),
        ({"encoding": "mlp"}, None, "full_direct", 1),
        ({"encoding": "hyperneat"}, None, "full_direct", 1),
        ({}, "soltoggio", "full_direct", 0.1),
        ({}, "neat-2002", "full_direct", 0.5),
        ({}, "neat-python", "full_direct", 1),
        ({}, "neol", "full_direct", 1),
        ({}, "odneat", "full_direct", 0.5),
    ],
)
def test_default_start_is_sparse_only_where_connections_are_added(
    settings, preset, expected_mode, expected_stdev
):
    resolved = nj.configure({"task": WIDE_TASK, **settings}, preset=preset).settings
    assert (resolved[MODE], resolved["genome.weight.stdev"]) == (expected_mode, expected_stdev)


def test_each_cell_of_a_sweep_gets_its_own_default_start():
    def list_modes(experiment, grid):
        return [cell.settings[MODE] for cell in build_cells(experiment, grid)]

    experiment = nj.Experiment(WIDE_TASK)
    assert list_modes(experiment, {"search": ["neat", "es"]}) == ["sparse", "full_direct"]
    assert list_modes(experiment, {"search.add_link": [0, 0.5]}) == ["full_direct", "sparse"]
    explicit = nj.configure({"task": "xor", MODE: "full_direct"})
    assert list_modes(explicit, [{"name": "wide", "task": WIDE_TASK}]) == ["full_direct"]


@pytest.mark.parametrize(("fan_in", "expected_power"), [(10, 0.3), (100, 0.075)])
def test_weight_scale_follows_the_fan_in_of_an_ancestor(fan_in, expected_power):
    connections = [make_connection(-n, 0, 1.0, innovation=n) for n in range(1, fan_in + 1)]
    ancestor = make_genome_dict(250, 2, [make_node(0), make_node(1)], connections)
    experiment = nj.configure({"task": WIDE_TASK, "genome.ancestor": json.dumps(ancestor)})
    assert experiment.genome.weight.mutate_power == expected_power


def test_capacity_does_not_depend_on_the_input_count():
    schemas = (
        validate_experiment(nj.Experiment(nj.tasks.Interface(count, 10))).schema
        for count in (200, 50_000)
    )
    assert {choose_initial_capacity(schema, 150) for schema in schemas} == {(10 + 24, 160 + 64)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({FAN_IN: 0}, "initial_fan_in must be at least 1"),
        ({FAN_IN: 251}, "initial_fan_in=251 exceeds the 250 inputs"),
        ({FAN_IN: 4, MODE: "full_direct"}, "no effect with genome.initial_connection=full_direct"),
        ({FAN_IN: 4, "encoding": "mlp"}, "initial_fan_in needs the direct encoding"),
        ({"genome.max_links": 31}, "has 32 links"),
        (
            {"task": nj.tasks.Interface(80_000, 30), FAN_IN: 1, "genome.num_hidden": 900},
            "innovation numbers, past the limit",
        ),
    ],
)
def test_invalid_sparse_settings_are_rejected(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        validate_experiment(nj.configure({"task": WIDE_TASK, **settings}))


@pytest.mark.slow
def test_population_saved_with_a_dense_start_restores_under_the_sparse_default(tmp_path):
    experiment = nj.configure({"task": WIDE_TASK, "search.population": 4})
    saved = nj.Population(experiment.with_settings({MODE: "full_direct"}))
    saved.save(tmp_path / "population")
    restored = nj.Population(experiment).restore(tmp_path / "population")
    assert restored.experiment.settings == saved.experiment.settings
    inputs = np.linspace(0, 1, 250)
    assert [x.activate(inputs) for x in restored.ask()] == [x.activate(inputs) for x in saved.ask()]
    restored.tell([0, 1, 2, 3])
