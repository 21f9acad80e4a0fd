"""The pytrees that a generation step takes and returns."""

from typing import NamedTuple, cast

import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.random import Key
from neoljax.base.stored_keys import stored_keys
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.finalists import Finalists
from neoljax.experiment.normalized_inputs import select_normalized_inputs
from neoljax.experiment.normalizer import Normalizer, NormalizerSpec
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.search.base import AbstractSearch, SearchState
from neoljax.search.quality_diversity.archive import ArchiveState
from neoljax.search.steady_state import rounds


@struct.dataclass
class SearchSpec:
    """The inputs of reproduction. Experiments that differ only elsewhere share its program.

    Attributes:
        evaluation_spec: Set only for a steady-state search, which evaluates and reproduces in
            one loop.
        normalizer_spec: None unless some observations are normalized by running statistics.
        has_relative_fitness: Whether fitness depends on opponents that evolve, so that it cannot
            be compared with an earlier generation's.
    """

    search: AbstractSearch
    schema: GenomeSchema
    has_exam: bool = struct.field(pytree_node=False)
    evaluation_spec: EvaluationSpec | None
    normalizer_spec: NormalizerSpec | None = struct.field(pytree_node=False, default=None)
    has_relative_fitness: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> "SearchSpec":
        """Extract the search spec of `experiment`."""
        spec = experiment.evaluation_spec if experiment.search.is_steady_state else None
        task, indices = experiment.task, select_normalized_inputs(experiment)
        normalizer_spec = NormalizerSpec(task.observations, indices) if indices else None
        return cls(
            experiment.search.resolve_for_task(task).prepare_for_lifetime(experiment.episode_count),
            experiment.schema,
            task.exam is not None,
            spec,
            normalizer_spec,
            task.match_count > 0,
        )

    @property
    def steady_state_search(self) -> rounds.SteadyStateSearch:
        """`search` with its narrower type, for use where `evaluation_spec` is set."""
        return cast(rounds.SteadyStateSearch, self.search)

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The keys of `GenerationStats.metrics`."""
        return *self.search.metric_names, *self.schema.metric_names


@stored_keys(training="training", validation="validation", test="fresh")
class EpisodeKeys(NamedTuple):
    """Independent keys for the episodes of training, champion selection and the final test."""

    training: Key
    validation: Key
    test: Key


@stored_keys(
    key="key",
    episode_keys="worlds",
    generation="generation",
    search="search",
    finalists="finalists",
    normalizer="normalizer",
)
@struct.dataclass
class RunState:
    """The pytree that a run carries from one generation to the next.

    Attributes:
        key: The run's root key. It is constant: each generation folds in its own index.
        episode_keys: The keys from which episodes are seeded.
        generation: The number of completed generations.
        search: The search's state, which holds the genomes to evaluate.
        finalists: The candidates for champion, each with the normalization that it was scored with.
        normalizer: The running statistics of the observations, or None if they are not used.
    """

    key: Key
    episode_keys: EpisodeKeys
    generation: Int[Array, ""]
    search: SearchState
    finalists: Finalists
    normalizer: Normalizer | None = None

    def attach_normalization(self, genomes: Genome) -> Genome:
        """Return a batch of genomes with the normalization of the current generation, if any."""
        return self.normalizer.attach_to_genomes(genomes) if self.normalizer else genomes

    def get_archive(self, search: AbstractSearch) -> ArchiveState | None:
        """Return the archive of `search`, with each elite's normalization, if it has one."""
        archive = search.get_archive(self.search)
        return (
            self.normalizer.attach_to_archive(archive) if archive and self.normalizer else archive
        )


@stored_keys(
    best="best",
    mean="mean",
    species="species",
    threshold="threshold",
    steps="steps",
    hidden="hidden",
    links="links",
    weight_change="weight_change",
    invalid="invalid",
    blocked="blocked",
    crowded="crowded",
    rescued="rescued",
    metrics="extras",
)
class GenerationStats(NamedTuple):
    """The statistics of one generation: a row of `Run.history`.

    Attributes:
        best: The best finite fitness.
        mean: The mean finite fitness, as the search weights it.
        species: The number of species.
        threshold: The compatibility threshold.
        steps: The environment steps taken, in the format of `compute_wide_sum`.
        hidden: The mean number of hidden node genes.
        links: The mean number of enabled connections.
        weight_change: The mean over genomes of the largest weight change within a lifetime.
        invalid: The number of genomes whose fitness is not finite.
        blocked: The number of mutations dropped because a genome was at capacity.
        crowded: The number of genomes assigned to a species beyond the threshold, because the
            species limit was reached.
        rescued: Whether every species had stagnated, so that the best one was retained.
        metrics: The columns that only some searches and rules have.
    """

    best: Float[Array, ""]
    mean: Float[Array, ""]
    species: Int[Array, ""]
    threshold: Float[Array, ""]
    steps: Int[Array, "4"]
    hidden: Float[Array, ""]
    links: Float[Array, ""]
    weight_change: Float[Array, ""]
    invalid: Int[Array, ""]
    blocked: Int[Array, ""]
    crowded: Int[Array, ""]
    rescued: Bool[Array, ""]
    metrics: dict[str, Array]

    @classmethod
    def create_zeros(cls, metric_names: tuple[str, ...] = ()) -> "GenerationStats":
        """Return NumPy zeros with the dtype and shape of each field."""
        zeros = {
            **dict.fromkeys(cls._fields, np.float32(0)),
            **dict.fromkeys(("species", "invalid", "blocked", "crowded"), np.int32(0)),
            "steps": np.zeros(4, np.int32),
            "rescued": np.False_,
            "metrics": dict.fromkeys(metric_names, np.float32(0)),
        }
        return cls._make(zeros.values())
