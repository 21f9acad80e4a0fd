"""CMA-ME with improvement emitters (Fontaine et al., 2020), on evosax's CMA-ES."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fan_in import FanInDefault
from neoljax.base.fields import fixed, positive
from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.base.sums import MAX_TERMS
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import SearchState, StepInfo
from neoljax.search.quality_diversity.archive import STATUS_REJECTED, ArchiveSearch, ArchiveState
from neoljax.search.strategies.evosax_strategy import (
    EvosaxStrategy,
    StrategyState,
    is_well_conditioned,
)
from neoljax.search.strategies.vectors import VectorSearch

_MIN_STEP_SIZE = 1e-6  # the limit of float32


def rank_by_improvement(
    status: Int[Array, "batch"], improvement: Float[Array, "batch"]
) -> Int[Array, "batch"]:
    """Rank from 0: new cells, improved cells, then rejections, each by descending `improvement`."""
    return jnp.argsort(jnp.lexsort((-improvement, -status)))


class ImprovementEmitter(EvosaxStrategy):
    """CMA-ES whose parents are the candidates that entered the archive, so their number varies."""

    def __init__(self, batch_size: int, initial_mean: Float[Array, "size"], noise: float) -> None:
        super().__init__("CMA_ES", batch_size, initial_mean, noise=noise)

    def _compute_params(self, parent_count: Int[Array, ""]) -> PyTree:
        """Recompute the rates that evosax derives from half of the batch (Hansen, 2016)."""
        size, ranks = self._initial_mean.size, jnp.arange(1, self._algorithm.population_size + 1)
        weights = jnp.where(
            ranks <= parent_count, jnp.log(parent_count + 0.5) - jnp.log(ranks), 0.0
        )
        weights /= weights.sum()
        mu_eff = 1 / jnp.square(weights).sum()
        c_std, c_1 = (mu_eff + 2) / (size + mu_eff + 5), 2 / ((size + 1.3) ** 2 + mu_eff)
        return self._params.replace(
            weights=weights,
            mu_eff=mu_eff,
            c_c=(4 + mu_eff / size) / (size + 4 + 2 * mu_eff / size),
            c_std=c_std,
            c_1=c_1,
            c_mu=jnp.minimum(1 - c_1, 2 * (mu_eff - 2 + 1 / mu_eff) / ((size + 2) ** 2 + mu_eff)),
            d_std=1 + c_std + 2 * jnp.maximum(0, jnp.sqrt((mu_eff - 1) / (size + 1)) - 1),
        )

    def step_from_insertions(
        self,
        key: Key,
        state: StrategyState,
        status: Int[Array, "batch"] | None,
        improvement: Float[Array, "batch"],
        restart_mean: Float[Array, "size"],
    ) -> StrategyState:
        """Update from the candidates' insertion results, and sample again.

        The emitter restarts at `restart_mean` if no candidate entered the archive, all candidates
        rank equally, or its distribution is degenerate. If `status` is None, as in CMA-MAE, the
        parents are the better half by `improvement` alone.
        """
        if status is None:
            parent_count = jnp.int32(improvement.size // 2)
            status = jnp.zeros(improvement.size, jnp.int32)
        else:
            parent_count = (status > STATUS_REJECTED).sum()
        previous = state.evosax_state
        params = self._compute_params(jnp.maximum(parent_count, 1))
        loss = rank_by_improvement(status, improvement).astype(jnp.float32)
        updated, _ = self._call_evosax("tell", key, state.candidates, loss, previous, params=params)
        is_flat = (status == status[0]).all() & (improvement == improvement[0]).all()
        is_resolved = is_well_conditioned(previous) & (
            updated.std * previous.D.max() >= _MIN_STEP_SIZE
        )
        should_continue = (parent_count > 0) & ~is_flat & is_resolved
        evosax_state = jax.tree.map(
            lambda continued, restarted: jnp.where(should_continue, continued, restarted),
            updated,
            self.init_distribution(key, restart_mean),
        )
        candidates, evosax_state = self._sample_generation(key, evosax_state)
        return StrategyState(evosax_state, candidates, state.update_count + 1)


@stored_keys(template_genome="origin", emitter_states="samples", elites="elites")
class CMAMEState(SearchState):
    """The state of CMA-ME. The arrays of `emitter_states` have a leading emitter axis."""

    template_genome: Genome
    emitter_states: StrategyState
    elites: ArchiveState


class CMAME(ArchiveSearch[CMAMEState], VectorSearch[CMAMEState]):
    """Fills an archive with several CMA-ES emitters, which rank by new and improved cells.

    It evolves the gene values of the initial topology. The settings `x`, `y` and `z` are the axes
    of the archive, each an `nj.Axis`, and `cvt`, an `nj.CVT`, replaces its grid. The result is in
    `run.archive`.
    """

    population: int = fixed(80, "Candidates of all emitters together.", low=2, high=MAX_TERMS)
    emitters: int = fixed(4, "Number of emitters, which divide the population evenly.", low=1)
    noise: float = positive(
        FanInDefault(0.5), "Standard deviation of an emitter's first candidates."
    )

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.population % self.emitters or self.population < 2 * self.emitters:
            raise UsageError(
                f"search.population={self.population} must be a multiple of search.emitters="
                f"{self.emitters}, with at least two candidates per emitter. Change either."
            )

    def estimate_memory_bytes(self, schema: GenomeSchema) -> int:
        size = self.count_parameters(schema)
        return 32 * size * (2 * self.emitters * size + self.population)

    def _build_emitter(self, schema: GenomeSchema, template: Genome) -> ImprovementEmitter:
        return ImprovementEmitter(
            self.population // self.emitters, self.flatten_genomes(schema, template)[0], self.noise
        )

    def _unflatten_candidates(
        self, schema: GenomeSchema, template: Genome, emitter_states: StrategyState
    ) -> Genome:
        return self.unflatten_genomes(
            schema, template, emitter_states.candidates.reshape(self.population, -1)
        )

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> CMAMEState:
        template, next_ids = self.sample_template_genome(
            key, schema, capacity, max_stdev=0.0, limit_all_genes=True
        )
        keys = random.fold(key, Stream.EMITTER, jnp.arange(self.emitters))
        emitter_states = jax.vmap(self._build_emitter(schema, template).init)(keys)
        genomes = self._unflatten_candidates(schema, template, emitter_states)
        return CMAMEState(genomes, next_ids, template, emitter_states, self.init_archive(genomes))

    def tell(
        self, key: Key, schema: GenomeSchema, state: CMAMEState, outcome: Outcome
    ) -> tuple[CMAMEState, StepInfo]:
        insertion = self.add_to_archive(state.elites, state.genomes, outcome)
        state = replace(state, elites=insertion.elites)
        return self._step_emitters(key, schema, state, insertion.status, insertion.improvement)

    def _step_emitters(
        self,
        key: Key,
        schema: GenomeSchema,
        state: CMAMEState,
        status: Int[Array, "population"] | None,
        improvement: Float[Array, "population"],
    ) -> tuple[CMAMEState, StepInfo]:
        """Step each emitter on its candidates. `state` has the updated archive."""
        elites = state.elites
        keys = random.fold(key, Stream.EMITTER, jnp.arange(self.emitters))
        restart_means = self.flatten_genomes(
            schema, elites.genomes[elites.sample_cells(random.fold(keys, Stream.EMITTER_RESTART))]
        )
        emitter = self._build_emitter(schema, state.template_genome)
        emitter_states = jax.vmap(emitter.step_from_insertions)(
            keys,
            state.emitter_states,
            None if status is None else status.reshape(self.emitters, -1),
            improvement.reshape(self.emitters, -1),
            restart_means,
        )
        genomes = self._unflatten_candidates(schema, state.template_genome, emitter_states)
        state = replace(state, genomes=genomes, emitter_states=emitter_states)
        return state, StepInfo(blocked=jnp.int32(0), metrics=self.compute_archive_metrics(elites))
