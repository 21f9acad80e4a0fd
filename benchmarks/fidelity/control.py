"""Evolve on neoljax's control tasks, and score the results in Gymnasium's.

python -m benchmarks.control TASK [STEPS]
"""

import argparse
import time

import jax
import numpy as np
from scipy import stats

import neoljax as nj
from benchmarks.references.gymnasium_parity import GYMNASIUM_IDS
from neoljax.executors import registry
from neoljax.lifetime.spec import EpisodeSeeds
from neoljax.runner import timing
from neoljax.runner.batch import RunBatch
from neoljax.runner.compilation import TracedParameters

NETWORK_COUNT = 50
_SMALL_WEIGHT_SETTINGS = {
    "genome.weight.stdev": 0.3,
    "genome.weight.mutate_power": 0.1,
    "genome.weight.mutate_rate": 0.3,
}
# Settings, the step budget, and the episodes of each network whose ranks are compared.
CASES = {
    "lunarlander": ({}, 15e6, 20),
    "bipedalwalker": (_SMALL_WEIGHT_SETTINGS | {"search.population": 512}, 80e6, 10),
}


def describe_rank_correlation(
    batch: RunBatch, samples: list, gymnasium_experiment: nj.Experiment, episode_count: int
) -> str:
    """Score `samples` in both implementations, on independent episodes, and compare the ranks."""
    genomes = jax.tree.map(
        lambda *x: np.repeat(x, episode_count, 0),
        *(genome.resize(batch.capacity) for genome in samples),
    )
    lane_count = len(samples) * episode_count
    seeds = EpisodeSeeds.broadcast_seeds(lane_count, 1, 0)._replace(
        lifetime_index=np.arange(lane_count, dtype=np.int32)
    )
    parameters = TracedParameters.from_experiment(batch.experiment.with_settings({"episodes": 1}))
    outcomes = (
        batch.get_programs(needs_init=False).evaluate_genomes(parameters, genomes, seeds),
        registry.evaluate_once(gymnasium_experiment.evaluation_spec, genomes, seeds),
    )
    jax_returns, gymnasium_returns = (
        np.reshape(outcome.fitness, (-1, episode_count)).mean(1) for outcome in outcomes
    )
    correlation = stats.spearmanr(jax_returns, gymnasium_returns).statistic
    low, high = gymnasium_returns.min(), gymnasium_returns.max()
    return f"{correlation:.3f} over returns from {low:.0f} to {high:.0f}"


def main(name: str, steps: float | None) -> None:
    settings, step_budget, episode_count = CASES[name]
    step_budget, gymnasium_task = (
        steps or step_budget,
        f"gymnasium:{GYMNASIUM_IDS[name]}",
    )
    batch = timing.prepare_benchmark(nj.configure({"task": name} | settings), 10**6)
    batch.start()
    (tracker,), rng, samples, start_time = batch.trackers, np.random.default_rng(0), [], time.time()
    while tracker.steps < step_budget:
        batch.run_chunk(1)
        # The square root also samples the fast early progress.
        while len(samples) < NETWORK_COUNT * min(tracker.steps / step_budget, 1) ** 0.5:
            genomes = nj.ask(batch.fetch_states()[0])
            samples.append(genomes[rng.integers(len(genomes.nodes.id))])
    batch.build_results()
    run, seconds = tracker.result, time.time() - start_time
    gymnasium_returns = nj.score(run, gymnasium_task)
    print(f"{name}: {run.env_steps:,} steps, {run.generations} generations, {seconds:.0f} s")
    print(
        f"champion in neoljax {run.fresh_fitness:.1f}, "
        f"in Gymnasium {gymnasium_returns.mean():.1f} ± {stats.sem(gymnasium_returns):.1f}",
        flush=True,
    )
    experiment = nj.configure({"task": gymnasium_task} | settings)
    print("rank correlation", describe_rank_correlation(batch, samples, experiment, episode_count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=CASES)
    parser.add_argument("steps", nargs="?", type=float, help="the step budget")
    arguments = parser.parse_args()
    main(arguments.task, arguments.steps)
