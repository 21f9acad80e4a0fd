"""Summarizes an evaluated generation as a row of the history."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neoljax.base.sums import compute_finite_mean, compute_wide_sum
from neoljax.experiment.state import GenerationStats, SearchSpec
from neoljax.genome.counting import GeneCounts, count_genes
from neoljax.kernels.serial import pad_rows, run_as_cpu_thread
from neoljax.lifetime.spec import Outcome
from neoljax.search.base import SearchState, StepInfo

_STEP_INFO_FIELDS = "species", "threshold", "blocked", "crowded", "rescued"


class _Summary(NamedTuple):
    """The fields of `GenerationStats` that are reduced over the population."""

    best: Float[Array, ""]
    mean: Float[Array, ""]
    hidden: Float[Array, ""]
    links: Float[Array, ""]
    weight_change: Float[Array, ""]
    steps: Int[Array, "4"]
    invalid: Int[Array, ""]


@run_as_cpu_thread
def _summarize_rows(
    fitness: Float[Array, "rows"],
    weight_change: Float[Array, "rows"],
    metrics: list[Float[Array, "rows"]],
    steps: Int[Array, "rows"],
    counts: GeneCounts,
    population: Array | int,
    output_count: Array | int,
    is_minimized: Array | bool,
) -> tuple[_Summary, list[Array]]:
    """Reduce the first `population` rows. Also return the finite mean of each of `metrics`."""
    is_genome, is_valid = jnp.arange(fitness.size) < population, jnp.isfinite(fitness)
    hidden_counts, connection_counts = (
        jnp.where(is_genome, x, jnp.nan)
        for x in (jnp.maximum(counts.nodes - output_count, 0), counts.enabled_connections)
    )
    columns = fitness, hidden_counts, connection_counts, weight_change, *metrics
    means = jnp.unstack(jax.vmap(compute_finite_mean)(jnp.stack(columns, dtype=jnp.float32)))
    sign = jnp.where(is_minimized, -1.0, 1.0)
    best = sign * jnp.where(is_valid, sign * fitness, -jnp.inf).max()
    summary = best, *means[:4], compute_wide_sum(steps), population - is_valid.sum()
    return _Summary._make(summary), list(means[4:])


def compute_stats(
    search_spec: SearchSpec, state: SearchState, outcome: Outcome, info: StepInfo
) -> GenerationStats:
    """Summarize `state.genomes`, their `outcome`, and the `info` of the search's step."""
    search, schema = search_spec.search, search_spec.schema
    summary, metric_means = _summarize_rows(
        pad_rows(outcome.fitness, jnp.nan),
        pad_rows(outcome.max_weight_change, jnp.nan),
        [pad_rows(x, jnp.nan) for x in outcome.metrics],
        pad_rows(outcome.steps, 0),
        count_genes(state.genomes),
        outcome.fitness.size,
        schema.output_count,
        search.minimizes_fitness,
    )
    if search.has_weighted_mean:
        summary = summary._replace(mean=search.compute_mean_fitness(state, outcome.fitness))
    metrics = dict.fromkeys(schema.metric_names, jnp.float32(jnp.nan))
    metrics |= zip(schema.metric_names, metric_means, strict=False)
    return GenerationStats(
        metrics=(info.metrics or {}) | metrics,
        **summary._asdict(),
        **{name: getattr(info, name) for name in _STEP_INFO_FIELDS},
    )
