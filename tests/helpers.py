"""Fixtures and assertions that several test modules share."""

import functools
import math

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import neoljax as nj
from neoljax.executors import registry
from neoljax.executors.base import DeviceSpec
from neoljax.executors.compilation import convert_leaves_to_arrays, describe_shapes
from neoljax.executors.pallas import PallasExecutor
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.genome.serialization import deserialize_genome, serialize_genome
from neoljax.runner.compilation import compute_state_shapes

EXECUTORS = ["portable", "cpu", "fused"]


@functools.cache
def compile_pallas_interpreter(structure, leaves):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    evaluate = jax.jit(functools.partial(PallasExecutor(buckets=(2,)).evaluate, platform="gpu"))
    with plgpu.force_gpu_interpret_mode():
        lowered = evaluate.lower(*structure.unflatten(leaves))
    # A CPU takes minutes to fuse an unrolled network.
    return lowered.compile(
        {"xla_disable_hlo_passes": "fusion", "xla_backend_optimization_level": 0}
    )


def evaluate_on(executor_name, spec, genomes, seeds):
    """Run lifetimes on the default device, or on the CPU if the executor needs one."""
    executor = registry.EXECUTORS[executor_name]
    if executor_name == "pallas" and jax.default_backend() != "gpu":
        arguments = convert_leaves_to_arrays((spec, genomes, seeds))
        leaves, structure = jax.tree.flatten(describe_shapes(arguments, None))
        return jax.device_get(compile_pallas_interpreter(structure, tuple(leaves))(*arguments))
    platform = "cpu" if executor_name in ("cpu", "host") else jax.default_backend()
    arguments = jax.device_put((spec, genomes, seeds), jax.devices(platform)[0])
    return jax.device_get(executor.evaluate(*arguments, platform))


def select_executor(name, experiment, platform):
    """Return the name of the executor that `experiment` gets, and the note."""
    genomes = nj.ask(
        compute_state_shapes(experiment, choose_initial_capacity(experiment.schema, 1))
    )
    executor, note = registry.select_executor(
        name, experiment.evaluation_spec, genomes, DeviceSpec(platform)
    )
    return executor.name, note


def make_node(id, bias=0.0, activation="tanh", **attributes):
    defaults = {"response": 1.0, "aggregation": "sum"}
    return {"id": id, "bias": bias, "activation": activation, **defaults, **attributes}


def make_connection(source, target, weight=1.0, *, innovation=None, enabled=True, **attributes):
    innovation = 100 * (source + 50) + target if innovation is None else innovation
    endpoints = {"from": source, "to": target}
    return {
        **endpoints,
        "weight": weight,
        "enabled": enabled,
        "innovation": innovation,
        **attributes,
    }


def make_genome_dict(inputs, outputs, nodes, connections):
    return {
        "num_inputs": inputs,
        "num_outputs": outputs,
        "nodes": nodes,
        "connections": connections,
    }


def stack_genomes(genome_dicts, schema, capacity=(8, 16)):
    genomes = [deserialize_genome(genome_dict, schema, capacity) for genome_dict in genome_dicts]
    return jax.tree.map(lambda *rows: np.stack(rows), *genomes)


def list_genome_dicts(genomes, schema):
    genomes = jax.device_get(genomes)
    return [serialize_genome(genomes[i], schema) for i in range(len(genomes.nodes.id))]


def assert_same_run(first, second):
    np.testing.assert_equal(first.history, second.history)
    np.testing.assert_equal(first.species_rows, second.species_rows)
    if first.stored_population and second.stored_population:
        np.testing.assert_equal(first.population.arrays, second.population.arrays)
    assert first.champion.genome == second.champion.genome
    assert first.record_holder.genome == second.record_holder.genome
    assert (first.fresh_fitness, first.stopped_by) == (second.fresh_fitness, second.stopped_by)


class NonFiniteXOR(nj.tasks.XOR):
    """Its reward is infinite for outputs above `limit`, and NaN in episode `fails_at`."""

    limit: float = 0.9
    fails_at: int = -1

    def reset(self, key, episode):
        state = nj.tasks.XOR.reset(self, key, episode)
        return state._replace(total_error=jnp.where(episode == self.fails_at, math.nan, 0.0))

    def step(self, state, action, key):
        state, reward, done = nj.tasks.XOR.step(self, state, action, key)
        return (
            state,
            jnp.where(action[0] > self.limit, math.inf, reward + 0 * state.total_error),
            done,
        )


HIGH_MUTATION_SETTINGS = {
    "task": "cartpole",
    "task.max_steps": 40,
    "search.population": 51,
    "search.add_node": 0.5,
    "search.add_link": 0.9,
    "search.delete_node": 0.15,
    "search.delete_link": 0.2,
    "search.crossover.interspecies": 0.3,
    "genome.enabled.enable_rate": 0.1,
    "genome.enabled.disable_rate": 0.05,
}


MIXED_FUNCTION_SETTINGS = {
    "rule": "oja",
    "rule.evolve_rate": True,
    "write_back": True,
    "episodes": 2,
    "genome.recurrent": True,
    "genome.activations": "tanh,relu,gauss",
    "genome.aggregations": "sum,max",
    "genome.initial_connection": "partial_direct",
    "genome.num_hidden": 1,
    "search.mutations": "single",
    "search.surer_mutations": True,
}


PRUNING_SETTINGS = {
    "search.pruning.phased": True,
    **{f"search.pruning.{name}": 1 for name in ("headroom", "patience")},
    "search.pruning.stall": 0,
    "search.pruning.delete_node": 0.6,
}


HIGH_MUTATION_EXPERIMENTS = {
    "defaults": nj.configure(HIGH_MUTATION_SETTINGS),
    "neat-python": nj.configure(HIGH_MUTATION_SETTINGS, preset="neat-python"),
    "neat-2002": nj.configure(HIGH_MUTATION_SETTINGS, preset="neat-2002"),
    "pruned": nj.configure(HIGH_MUTATION_SETTINGS | MIXED_FUNCTION_SETTINGS | PRUNING_SETTINGS),
    "varied": nj.configure(HIGH_MUTATION_SETTINGS | MIXED_FUNCTION_SETTINGS),
}


def assert_valid_genome(genome, schema):
    ids = [node["id"] for node in genome["nodes"]]
    connections = genome["connections"]
    pairs, innovations = (
        [(connection["from"], connection["to"]) for connection in connections],
        [connection["innovation"] for connection in connections],
    )
    assert ids[: schema.output_count] == list(range(schema.output_count))
    assert ids == sorted(set(ids))
    assert innovations == sorted(set(innovations))
    assert len(set(pairs)) == len(pairs)
    assert all((a in ids or -schema.input_count <= a < 0) and b in ids for a, b in pairs)
    assert all(
        schema.spec.weight.low <= connection["weight"] <= schema.spec.weight.high
        for connection in connections
    )
    assert schema.is_recurrent or nx.is_directed_acyclic_graph(nx.DiGraph(pairs))
