"""Compare a generation of `benchmarks.peers` with the lower bound that its arithmetic sets."""

import argparse

import jax
import numpy as np

import neoljax as nj
from benchmarks.harness import describe_machine, measure_min_seconds, print_table
from benchmarks.libraries import Case
from benchmarks.libraries.neoljax import create_experiment
from neoljax.executors import cpu
from neoljax.experiment.generation import get_training_seeds
from neoljax.genome.genes import Genome
from neoljax.lifetime.spec import Outcome

TANH_OPERATIONS = 20  # operations in XLA's rational approximation, roughly
NODE_OPERATIONS = 3  # the response, the bias and the scale of the activation


def count_step_operations(experiment: nj.Experiment, genomes: Genome) -> float:
    """Return the mean operations of a step: the task's by XLA's count, plus the network's."""
    task, key = experiment.task, np.uint32(0)
    cost = jax.jit(task.advance_state).lower(task.init_state(key, 0), 0, key).cost_analysis()
    agent, _ = experiment.evaluation_spec.decoder.express_genomes(genomes, unroll_factor=1)
    network = agent.network
    connection_count = network.connections["present"].sum((0, 1)).mean()
    node_count = network.row_counts.mean()
    return float(
        cost["flops"] + 2 * connection_count + (NODE_OPERATIONS + TANH_OPERATIONS) * node_count
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{describe_machine()}\n")
    experiment = create_experiment(Case(1024, 16, 32, 1))
    state = nj.init(experiment)
    for _ in range(10):
        state = nj.step(experiment, state)[0]
    genomes_and_seeds = nj.ask(state), get_training_seeds(state)
    spec = jax.device_put(experiment.evaluation_spec)

    def evaluate_genomes() -> Outcome:
        return cpu.CPUExecutor().evaluate(spec, *genomes_and_seeds, "cpu")

    outcome, matrix = evaluate_genomes(), np.ones((1024, 1024), np.float32)
    evaluation_seconds = measure_min_seconds(evaluate_genomes)
    reproduction_seconds = measure_min_seconds(nj.tell, experiment, state, outcome)
    peak_flops = 2 * len(matrix) ** 3 / measure_min_seconds(np.dot, matrix, matrix)
    step_operations = count_step_operations(experiment, genomes_and_seeds[0])
    min_seconds = step_operations * outcome.steps.sum() / peak_flops
    row = {
        "Live steps": f"{outcome.steps.sum():,}",
        "Operations a step": f"{step_operations:.0f}",
        "Peak G operations/s": f"{peak_flops / 1e9:.0f}",
        "Floor ms": f"{1e3 * min_seconds:.2f}",
        "Lifetimes ms": f"{1e3 * evaluation_seconds:.1f}",
        "Breeding ms": f"{1e3 * reproduction_seconds:.1f}",
        "Times the floor": f"{(evaluation_seconds + reproduction_seconds) / min_seconds:.0f}",
    }
    print_table([row])
