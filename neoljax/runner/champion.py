"""Selection of champions among the finalists, and their evaluation on held-out lifetimes.

Every array is on the host and has a leading axis of runs. `slots` index the finalists.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from neoljax.executors.base import EVALUATOR_LANE_COUNT
from neoljax.experiment.finalists import MEAN_SLOT, RECORD_SLOT, Finalists
from neoljax.experiment.state import EpisodeKeys
from neoljax.genome.genes import Genome
from neoljax.lifetime.spec import EpisodeSeeds

# Every finalist is screened, the best eight are validated, and the champion is tested.
SCREENING_LIFETIMES, VALIDATION_LIFETIMES, TEST_LIFETIMES = 8, 32, 100
_FAVORITE_COUNT = 2  # the leading candidates that are checked for perfect scores first

# Returns the fitness of `EVALUATOR_LANE_COUNT` lifetimes per run, of shape (runs, lanes).
FitnessEvaluator = Callable[[Genome, EpisodeSeeds], np.ndarray]
RunMask = Bool[np.ndarray, "runs"]


@dataclasses.dataclass(frozen=True)
class ChampionSelector:
    """Selects the champion of each run of a batch by its mean fitness on validation lifetimes.

    Attributes:
        screening_count: The screening lifetimes per finalist. Validation is scaled in proportion.
        uses_distribution_mean: Whether the search's mean is the only candidate.
        has_independent_lanes: Whether no lane affects another, so that equal genomes score equally.
        max_fitness: Each run's `Task.get_max_fitness`.
    """

    finalists: Finalists
    episode_keys: EpisodeKeys
    evaluate_fitness: FitnessEvaluator
    screening_count: int
    uses_distribution_mean: bool
    has_independent_lanes: bool
    max_fitness: Float[np.ndarray, "runs"]

    @functools.cached_property
    def _genome_labels(self) -> Int[np.ndarray, "runs slots"]:
        """Integers that are equal for the slots of a run that hold the same genome."""
        shape = self.finalists.fitness.shape
        labels: dict[bytes, int] = {}
        columns = [
            np.ascontiguousarray(x).reshape(math.prod(shape), -1).view(np.uint8)
            for x in jax.tree.leaves(self.finalists.genomes)
        ]
        rows = map(np.ndarray.tobytes, np.concatenate(columns, 1))
        return np.array([labels.setdefault(row, len(labels)) for row in rows]).reshape(shape)

    def _find_first_copies(
        self, slots: Int[np.ndarray, "runs candidates"], mask: Bool[np.ndarray, "runs candidates"]
    ) -> Int[np.ndarray, "runs candidates"]:
        """Return the index of the first candidate in `mask` that has each candidate's genome.

        The record holder and the elites occupy several slots, and need one evaluation.
        """
        if slots.shape[1] == 1 or not self.has_independent_lanes:
            return np.broadcast_to(np.arange(slots.shape[1]), slots.shape)
        labels = np.take_along_axis(self._genome_labels, slots, 1)
        return ((labels[:, :, None] == labels[:, None]) & mask[:, None]).argmax(axis=-1)

    def evaluate_lifetimes(
        self,
        slots: Int[np.ndarray, "runs candidates"],
        mask: Bool[np.ndarray, "runs #candidates"],
        lifetime_indices: range,
        *,
        is_test: bool = False,
    ) -> Float[np.ndarray, "runs candidates lifetimes"]:
        """Evaluate on equal validation or test lifetimes. Excluded or empty slots get NaN."""
        keys = np.asarray(self.episode_keys.test if is_test else self.episode_keys.validation)
        (run_count, candidate_count), blocks = slots.shape, []
        lane_count = candidate_count * len(lifetime_indices)
        mask = mask & np.isfinite(np.take_along_axis(np.asarray(self.finalists.fitness), slots, 1))
        if not mask.any():
            return np.full((*slots.shape, len(lifetime_indices)), np.nan, np.float32)
        first_copies = self._find_first_copies(slots, mask)
        is_evaluated = mask & (first_copies == np.arange(candidate_count))
        run = np.arange(run_count)[:, None]
        for start in range(0, lane_count, EVALUATOR_LANE_COUNT):
            lanes = np.arange(start, start + EVALUATOR_LANE_COUNT, dtype=np.int32)
            candidate, offset = np.divmod(lanes, len(lifetime_indices))
            is_active = is_evaluated.take(candidate, 1, mode="clip") & (lanes < lane_count)
            if not is_active.any():
                blocks.append(np.zeros(is_active.shape, np.float32))
                continue
            seeds = np.broadcast_arrays(keys[run], lifetime_indices.start + offset, is_active)
            genomes = self.finalists.genomes[run, slots.take(candidate, 1, mode="clip")]
            blocks.append(self.evaluate_fitness(genomes, EpisodeSeeds._make(seeds)))
        fitness = np.concatenate(blocks, 1)[:, :lane_count].reshape(run_count, candidate_count, -1)
        return np.where(mask[..., None], fitness[run, first_copies], np.nan)

    @property
    def candidate_indices(self) -> Int[np.ndarray, "runs candidates"]:
        """The slots of the candidates, by decreasing generation and then decreasing fitness."""
        fitness = np.asarray(self.finalists.fitness)
        if self.uses_distribution_mean:
            return np.where(np.isfinite(fitness[:, [MEAN_SLOT]]), MEAN_SLOT, RECORD_SLOT)
        return np.lexsort((-fitness, -self.finalists.generation, np.isinf(fitness)))

    def select_champions(
        self, run_mask: RunMask
    ) -> tuple[Int[np.ndarray, "runs"], Float[np.ndarray, "runs"]]:
        """Return the champions' slots and validation means. Ties go to the later generation."""
        slots = self.candidate_indices
        validation_count = VALIDATION_LIFETIMES * self.screening_count // SCREENING_LIFETIMES
        validation = range(SCREENING_LIFETIMES, SCREENING_LIFETIMES + validation_count)
        stages = [
            (range(self.screening_count), EVALUATOR_LANE_COUNT // VALIDATION_LIFETIMES),
            (validation, 1),
        ]
        perfect_slots, perfect_means = self._find_perfect_candidates(slots, run_mask, validation)
        is_decided = ~np.isnan(perfect_means)
        for lifetime_indices, survivor_count in stages[self.uses_distribution_mean :]:
            fitness = self.evaluate_lifetimes(
                slots, (run_mask & ~is_decided)[:, None], lifetime_indices
            )
            means = fitness.mean(-1, np.float64)
            best = np.argsort(-means, stable=True)[:, :survivor_count]  # NaN sorts last
            slots, means = (np.take_along_axis(x, best, 1) for x in (slots, means))
        return (
            np.where(is_decided, perfect_slots, slots[:, 0]),
            np.where(is_decided, perfect_means, means[:, 0]),
        )

    def _find_perfect_candidates(
        self, slots: Int[np.ndarray, "runs candidates"], run_mask: RunMask, validation: range
    ) -> tuple[Int[np.ndarray, "runs"], Float[np.ndarray, "runs"]]:
        """Return the first leading slot with `max_fitness` in every lifetime, and its mean or NaN.

        Ties keep the order of `slots`, so that candidate would win both stages.
        """
        slots, runs = slots[:, :_FAVORITE_COUNT], np.arange(len(slots))
        mask = run_mask & (
            np.asarray(self.finalists.fitness)[runs, slots[:, 0]] >= self.max_fitness
        )
        fitness = self.evaluate_lifetimes(slots, mask[:, None], range(validation.stop))
        is_perfect = (fitness >= self.max_fitness[:, None, None]).all(-1)
        index = runs, is_perfect.argmax(1)
        means = fitness[index][:, validation.start :].mean(-1, np.float64)
        return slots[index], np.where(is_perfect[index], means, np.nan)

    def compute_test_fitness(
        self, slots: Int[np.ndarray, "runs"], run_mask: RunMask
    ) -> Float[np.ndarray, "runs"]:
        """Return the mean fitness of one finalist per run on held-out lifetimes."""
        return self.evaluate_lifetimes(
            slots[:, None], run_mask[:, None], range(TEST_LIFETIMES), is_test=True
        ).mean(-1, np.float64)[:, 0]


@dataclasses.dataclass(frozen=True)
class ExamSelector:
    """Selects champions by a task's `Exam`, evaluating the finalists on its two tasks."""

    main_selector: ChampionSelector
    hurdle_selector: ChampionSelector
    episode_count: int

    def compute_scores(
        self, slots: Int[np.ndarray, "runs candidates"], run_mask: RunMask, min_score: float = 1
    ) -> Int[np.ndarray, "runs candidates"]:
        """Count the episodes passed, or return 0 if the hurdle is failed.

        A count below `min_score` is 0 too, and skips the hurdle's evaluation.
        """
        episodes = range(self.episode_count)
        fitness = self.main_selector.evaluate_lifetimes(slots, run_mask[:, None], episodes)
        pass_counts = (fitness >= 1).sum(-1)
        fitness = self.hurdle_selector.evaluate_lifetimes(slots, pass_counts >= min_score, range(1))
        return pass_counts * (fitness[..., 0] >= 1)

    def select_champions(
        self, run_mask: RunMask
    ) -> tuple[Int[np.ndarray, "runs"], Int[np.ndarray, "runs"]]:
        """Return the champions' slots and scores. Ties go to the higher training fitness."""
        slots = self.main_selector.candidate_indices
        scores = self.compute_scores(slots, run_mask)
        fitness = np.take_along_axis(np.asarray(self.main_selector.finalists.fitness), slots, 1)
        best = np.arange(len(slots)), np.lexsort((-fitness, -scores))[:, 0]
        return slots[best], scores[best]
