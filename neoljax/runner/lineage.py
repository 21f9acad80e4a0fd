"""Traces the ancestors of an individual by repeating its run."""

import numpy as np

from neoljax.base.errors import UsageError
from neoljax.base.precision import with_single_precision
from neoljax.experiment.individual import Individual
from neoljax.experiment.records import NO_PARENT, EvaluatedGeneration
from neoljax.results.lineage import Lineage, Pedigree
from neoljax.results.records import collect_population
from neoljax.results.run import Run
from neoljax.runner.replay import replay_chunks


def _resolve_individual(run: Run, individual: Individual | None) -> Individual:
    """Return the individual to trace, or raise `UsageError` if that cannot be done."""
    if not isinstance(run, Run):
        raise UsageError(f"run must be a Run, such as `sweep.runs[0]`, not a {type(run).__name__}.")
    if not run.experiment.search.records_parents:
        raise UsageError(
            f"search={run.cell.settings['search']} does not record the parents of its genomes, so "
            "it has no lineage. Use neat, map-elites or a subclass of nj.Search."
        )
    if individual is None and (individual := run.champion) is None:
        raise UsageError(f"The run with seed={run.seed} has no champion. Resume it first.")
    if not isinstance(individual, Individual):
        raise UsageError(
            f"individual must be a network of the run, such as `run.population[0]`, not "
            f"{individual!r:.80}."
        )
    if not 0 <= individual.generation < run.generations:
        raise UsageError(
            f"individual has generation={individual.generation}, but the run has "
            f"{run.generations} generations. Pass a network of this run."
        )
    return individual


def _find_index(run: Run, evaluated: EvaluatedGeneration, individual: Individual) -> int:
    """Return the first index in `evaluated` that has the fitness and the genome of `individual`."""
    has_fitness = np.isclose(evaluated.fitness, individual.fitness, 0, 0, equal_nan=True)
    indices = np.flatnonzero(has_fitness)
    candidates = collect_population(run.cell, evaluated, individual.generation, indices)
    for index, candidate in zip(indices.tolist(), candidates, strict=True):
        if candidate.genome == individual.genome:
            return index
    raise UsageError(
        f"No genome of generation {individual.generation} of the run with seed={run.seed} equals "
        f"individual={individual!r}. Pass an unchanged network of this run."
    )


@with_single_precision
def trace_lineage(
    run: Run, individual: Individual | None = None, *, both_parents: bool = False
) -> Lineage:
    """Return the exact ancestors of a run's champion, or of another of its individuals.

    Runs record no ancestry. This repeats the run from its seed up to the individual's generation,
    checks that the history is the same, and holds only the genomes that still have descendants.

    Args:
        run: A run of NEAT, MAP-Elites or a subclass of `Search`, which may be loaded or part of a
            sweep.
        individual: An individual of that run, such as one of `run.population`. By default, the
            champion. Of equal genomes with equal fitness in one generation, the first is traced.
        both_parents: Whether to include the second parents of crossovers and their ancestors. By
            default only primary parents are followed, which gives one chain.

    Returns:
        The ancestors and the individual itself, the earliest first, each with its generation,
        training fitness and inherited genome.

    Raises:
        UsageError: If the search records no parents, `individual` is not of this run, or the run
            does not repeat with this neoljax version, code and device.
    """
    individual = _resolve_individual(run, individual)
    pedigree = Pedigree(run.experiment.search.population, 2 if both_parents else 1)
    for batch in replay_chunks(run, individual.generation + 1, chunk_length=1):
        evaluated = batch.fetch_last_generation(0)
        if not batch.is_running:
            break
        if (np.asarray(evaluated.offspring_parents)[:, 0] == NO_PARENT).all():
            raise UsageError(
                f"search={run.cell.settings['search']} returned no parents from `tell`. A lineage "
                "needs the StepInfo that `offspring` returns for the pool `state.genomes`."
            )
        pedigree.add_generation(evaluated)
    return pedigree.extract_lineage(run.cell, evaluated, _find_index(run, evaluated, individual))
