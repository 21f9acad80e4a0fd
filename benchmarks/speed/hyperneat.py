"""HyperNEAT's speed and its experiments: python -m benchmarks.hyperneat [SECTION...]"""

import argparse
import importlib.util
import time

import jax
import numpy as np
import pandas as pd

import neoljax as nj
from benchmarks.harness import describe_machine, print_table, run_isolated
from benchmarks.references import recursive_tree
from neoljax.encodings.hyperneat.substrate import make_row_coordinates
from neoljax.runner import timing

POPULATION, GENERATIONS, WIDTHS = 1024, 10, (3, 16)


def _time_neoljax(width: int) -> float:
    settings = {"encoding": "hyperneat", "encoding.width": width, "encoding.differences": False}
    settings |= {"genome.recurrent": True}
    experiment = nj.configure({"task": "cartpole", "search.population": POPULATION} | settings)
    throughput = timing.measure_throughput(timing.prepare_benchmark(experiment, GENERATIONS))
    return 1 / throughput["generations_per_second"]


def _time_tensorneat(width: int, capacity: tuple[int, int]) -> float:
    from benchmarks.libraries.tensorneat import time_hyperneat_generation

    return time_hyperneat_generation(POPULATION, width, capacity, GENERATIONS)


def compare_with_tensorneat() -> None:
    """Time whole CartPole generations, on a substrate of one recurrent hidden layer."""
    rows = []
    for width in WIDTHS:
        neoljax_seconds = run_isolated(_time_neoljax, width)[0]
        row = {"Hidden nodes": str(width), "neoljax ms": f"{1e3 * neoljax_seconds:.1f}"}
        for capacity in ((16, 32), (50, 100)) if importlib.util.find_spec("tensorneat") else ():
            peer_seconds = run_isolated(_time_tensorneat, width, capacity)[0]
            row["TensorNEAT ms, {}/{}".format(*capacity)] = (
                f"{1e3 * peer_seconds:,.0f} ({peer_seconds / neoljax_seconds:.0f}x)"
            )
        rows.append(row)
    print_table(rows)


def time_quadtree() -> None:
    """Time the expression of 128 genomes of N(0, 1) values, for 8 inputs and 5 outputs."""
    experiment = nj.configure(
        {"task": "shared-grid", "search.population": 128, "search.noise": 1}, preset="self-reward"
    )
    decoder, genomes = experiment.evaluation_spec.decoder, nj.ask(nj.init(experiment))
    express = jax.jit(lambda d, g: d.express_genomes(g, unroll_factor=2)[0].network.connections)
    times = []
    for _ in range(11):
        start_time, cpu_seconds = time.perf_counter(), time.process_time()
        jax.block_until_ready(express(decoder, genomes))
        times.append((time.perf_counter() - start_time, time.process_time() - cpu_seconds))
    coordinates = [
        list(map(tuple, make_row_coordinates(*row).tolist())) for row in ((8, -1), (5, 1))
    ]
    start_time = time.perf_counter()
    for genes, budget in zip(
        *(genomes.global_genes[name].tolist() for name in ("values", "budget")), strict=True
    ):
        recursive_tree.build_network(genes, budget, *coordinates, allow_cycles=True)
    reference_seconds = time.perf_counter() - start_time
    (wall_seconds, cpu_seconds) = np.median(times[1:], 0)
    print(
        f"ms a genome: {wall_seconds / 0.128:.3f}, "
        f"or {cpu_seconds / 0.128:.3f} on all cores together; "
        f"recursive {reference_seconds / 0.128:.1f}"
    )
    print(f"{reference_seconds / wall_seconds:.0f}x, or {reference_seconds / cpu_seconds:.0f}x")


def run_boxes() -> None:
    """Print the test error in cells, at the evolved resolution and at three times that."""
    settings = {
        "task": "boxes",
        "encoding": "hyperneat",
        "search.add_node": 0.03,
        "search.add_link": 0.1,
    }
    for run in nj.sweep(settings, [{}], seeds=5, generations=150).runs:
        zoomed_fitness = nj.score(run, nj.tasks.Boxes(zoom=3), lifetimes=8).mean()
        print(
            f"Seed {run.seed}: {15 - run.fresh_fitness:.2f}, "
            f"and at 33 x 33 {15 - zoomed_fitness:.2f}"
        )


def run_skinner() -> None:
    """Print the fraction of held-out association sets that champions learn."""
    base_settings = {"task": "skinner", "rule": "modulated", "rule.shared": False}
    cells = [
        {"encoding": name, "task.sets": set_count}
        for name in ("direct", "hyperneat")
        for set_count in (2, 4, 8)
    ]
    rows = []
    for seed in range(10):  # each with different association sets
        for run in nj.sweep(
            base_settings | {"task.draw": seed}, cells, seeds=[seed], generations=200
        ).runs:
            learnability = nj.learning.learnable(run)
            rows.append(
                run.cell.labels
                | {
                    "fitness": run.fresh_fitness,
                    "GLA": learnability.gla_score,
                    "all": learnability.general,
                }
            )
    table = pd.DataFrame(rows)
    print(
        table.groupby(["task.sets", "encoding"]).agg(
            {"fitness": "mean", "GLA": ["mean", "max"], "all": "sum"}
        )
    )
    for set_count, group in table.groupby("task.sets"):  # rows are in seed order
        samples = (group["GLA"][group["encoding"] == name] for name in ("hyperneat", "direct"))
        print(set_count, nj.stats.compare_samples(*samples, paired=True))


SECTIONS = {
    "peer": compare_with_tensorneat,
    "quadtree": time_quadtree,
    "boxes": run_boxes,
    "skinner": run_skinner,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    names = parser.parse_args().sections or SECTIONS
    print(describe_machine())
    for name in names:
        print(SECTIONS[name].__doc__)
        SECTIONS[name]()
