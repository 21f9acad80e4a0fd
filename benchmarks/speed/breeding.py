"""Time `nj.tell`, which speciates and breeds one generation, against copying the genomes once."""

import argparse
import time

from benchmarks.harness import describe_machine, measure_min_seconds, print_table, run_isolated

WARMUP_GENERATIONS = 30
# 400 inputs and 150 hidden nodes, with about 1,200 of the possible connections.
WIDE_SETTINGS = {
    "task": "gymnax:Breakout-MinAtar",
    "genome.num_hidden": 150,
    "genome.initial_connection": "partial_direct",
    "genome.connection_fraction": 0.02,
}
CASES = ("defaults", "peers", "wide")


def _measure_tell(case: str, population: int) -> dict[str, str]:
    import jax
    import numpy as np

    import neoljax as nj

    if case == "peers":
        from benchmarks.libraries import Case
        from benchmarks.libraries.neoljax import create_experiment

        experiment = create_experiment(Case(population, 16, 32, 1))
    else:
        settings = WIDE_SETTINGS if case == "wide" else {"task": "cartpole"}
        experiment = nj.configure({**settings, "search.population": population})
    rng = np.random.default_rng(0)
    fitness = rng.normal(size=(WARMUP_GENERATIONS, population)).astype(np.float32)
    start_time = time.perf_counter()
    state = jax.block_until_ready(nj.init(experiment))
    init_seconds = time.perf_counter() - start_time
    jax.block_until_ready(nj.tell(experiment, state, fitness[0]))
    compile_seconds = time.perf_counter() - start_time - init_seconds
    for generation_fitness in fitness:
        if nj.needs_growth(experiment, state):
            state = nj.grow(experiment, state)
        state = nj.tell(experiment, state, generation_fitness)[0]

    tell_seconds = measure_min_seconds(nj.tell, experiment, state, fitness[0])
    genomes = nj.ask(state)
    arrays = [np.asarray(x) for x in jax.tree.leaves(genomes)]
    copies = [x.copy() for x in arrays]
    copy_seconds = measure_min_seconds(lambda: list(map(np.copyto, copies, arrays)))
    return {
        "Case": case,
        "Genomes": f"{population:,}",
        "Nodes, links": f"{genomes.nodes.count.mean():.0f}, {genomes.links.count.mean():,.0f}",
        "First init s": f"{init_seconds:.1f}",
        "First tell s": f"{compile_seconds:.1f}",
        "tell ms": f"{1e3 * tell_seconds:.2f}",
        "Copy ms": f"{1e3 * copy_seconds:.3f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES[:2])
    parser.add_argument("--populations", nargs="+", type=int, default=[128, 1024, 10_240])
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n")
    print_table(
        run_isolated(_measure_tell, case, population)[0]
        for case in arguments.cases
        for population in arguments.populations
    )
