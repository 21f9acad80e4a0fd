"""`decode_genome`, against the network's formula in NumPy and the fitness of the user's loop."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.agents.normalization import Normalization, attach_normalization
from neoljax.experiment.plan import Cell
from tests.helpers import make_connection, make_genome_dict, make_node

NORMALIZED = nj.configure(
    {"task": "xor", "search.population": 51, "genome.normalize_inputs": "all"}
)
XOR = nj.Experiment("xor")


def make_genome(experiment=XOR, input_count=2, activation="tanh"):
    nodes, connections = [make_node(0, 0.5, activation)], [make_connection(-input_count, 0)]
    genome = make_genome_dict(input_count, 1, nodes, connections)
    return nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0).to_arrays()


@pytest.fixture(scope="module")
def state():
    """The second generation, whose normalization has measured the first one's observations."""
    return nj.step(NORMALIZED, nj.init(NORMALIZED))[0]


def test_decoded_network_standardizes_inputs_and_repeats_loop_fitness(state, tmp_path):
    fitness = np.asarray(nj.evaluate(NORMALIZED, state).fitness)
    network = nj.decode_genome(NORMALIZED, nj.ask(state)[fitness.argmax()])
    assert network.genome["shared"]["normalization.offset"] == pytest.approx([0.5, 0.5])
    assert network.genome["shared"]["normalization.gain"] == pytest.approx([2, 2])
    assert nj.score(network, lifetimes=1)[0] == pytest.approx(fitness.max(), rel=1e-6)
    assert nj.load_network(nj.export(network, tmp_path / "a.json")).genome == network.genome


def test_decode_genome_rejects_genome_without_attached_normalization(state):
    with pytest.raises(nj.UsageError, match=r"no input normalization.*nj\.ask\(state\)"):
        nj.decode_genome(NORMALIZED, state.search.genomes[0])


def test_decode_genome_rejects_batch_tracer_and_other_types():
    genome = make_genome()
    with pytest.raises(nj.UsageError, match=r"batch of shape \(3,\).*genome\[index\]"):
        nj.decode_genome(XOR, genome[None][np.zeros(3, int)])
    with pytest.raises(nj.UsageError, match="genome is traced"):
        jax.eval_shape(lambda x: nj.decode_genome(XOR, x), genome)
    with pytest.raises(nj.UsageError, match="must be one genome"):
        nj.decode_genome(XOR, {"nodes": []})
    with pytest.raises(nj.UsageError, match="experiment must be an Experiment"):
        nj.decode_genome(genome, XOR)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "hebb", "rule.evolve_rate": True}, "connection genes are .*'gain'"),
        ({"genome.activations": "tanh,relu"}, "node genes are .*'activation'"),
        ({"task": nj.tasks.Interface(2, 2)}, "a node for each output"),
        ({"task": nj.tasks.Interface(1, 1)}, "from -2 to 0 refers to a node"),
        ({"encoding": "mlp", "search": "es"}, "genes are"),
    ],
)
def test_decode_genome_rejects_genome_of_other_experiment(settings, message):
    with pytest.raises(nj.UsageError, match=f"genome does not fit.*{message}"):
        nj.decode_genome(nj.configure({"task": "xor"} | settings), make_genome())


def test_decode_genome_rejects_foreign_normalization_and_activation():
    normalization = Normalization._make(np.ones((3, 2), np.float32))
    with pytest.raises(nj.UsageError, match="It has an input normalization"):
        nj.decode_genome(XOR, attach_normalization(make_genome(), normalization))
    two, three = (
        XOR.with_settings({"genome.activations": x}) for x in ("tanh,relu", "tanh,relu,sin")
    )
    with pytest.raises(nj.UsageError, match="activation index 2"):
        nj.decode_genome(two, make_genome(three, activation="sin"))


def test_decode_genome_inverts_to_arrays_with_padding():
    network = nj.decode_genome(XOR, make_genome().resize((4, 8)))
    assert network.genome["nodes"] == [make_node(0, 0.5)]
    assert network.genome["connections"] == [make_connection(-2, 0)]


def test_score_and_export_of_genome_name_decode_genome(tmp_path):
    with pytest.raises(nj.UsageError, match=r"nj\.decode_genome\(experiment, genome\)"):
        nj.score(make_genome())
    with pytest.raises(nj.UsageError, match=r"nj\.decode_genome\(experiment, genome\)"):
        nj.export(make_genome(), tmp_path / "a.json")
