"""Converts the values of `search.objectives` to one selection score for each genome."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neoljax.base.errors import UsageError
from neoljax.base.stored_keys import stored_keys
from neoljax.genome.counting import count_genes
from neoljax.genome.genes import Genome
from neoljax.genome.slots import read_slots
from neoljax.kernels.serial import pad_rows, run_as_cpu_thread
from neoljax.lifetime.descriptors import is_known_descriptor
from neoljax.lifetime.spec import EvaluationSpec, Outcome
from neoljax.search.base import GenomeCollection
from neoljax.search.nondominated import compute_pareto_ranking, sort_indices
from neoljax.search.novelty import NoveltyState

DEFAULT_OBJECTIVES = ("fitness",)
SIZE_OBJECTIVES = ("links", "hidden")
_BUILT_IN_OBJECTIVES = ("fitness", "novelty", *SIZE_OBJECTIVES)


class Objective(NamedTuple):
    """An entry of `search.objectives`, without the `-` that minimizes a descriptor."""

    name: str
    is_minimized: bool

    @classmethod
    def parse_text(cls, text: str, *, minimizes_fitness: bool = False) -> "Objective":
        """Return the objective that the entry `text` names."""
        is_minimized = text.startswith("-") or text in SIZE_OBJECTIVES
        return cls(text.removeprefix("-"), minimizes_fitness if text == "fitness" else is_minimized)


@stored_keys(genomes="genomes", fitness="fitness", values="values", indices="indices", size="size")
class FrontState(NamedTuple):
    """The first front of the last evaluated generation, by descending crowding distance.

    Attributes:
        values: The value of each objective but `fitness`, by name.
        indices: Each genome's index in that generation.
        size: The number of distinct points in the front, which may exceed the number of rows.
    """

    genomes: Genome
    fitness: Float[Array, "rows"]
    values: dict[str, Float[Array, "rows"]]
    indices: Int[Array, "rows"]
    size: Int[Array, ""]

    @classmethod
    def init(cls, genomes: Genome, objectives: Sequence[Objective], row_count: int) -> "FrontState":
        """Return an empty front with the capacity of `genomes`."""
        indices, zeros = jnp.zeros(row_count, jnp.int32), jnp.zeros(row_count, jnp.float32)
        values = {name: zeros for name, _ in objectives if name != "fitness"}
        return cls(genomes[indices], zeros, values, indices, jnp.int32(0))

    def get_member_mask(self, population: int, max_count: int) -> Bool[Array, "population"]:
        """Return which genomes of the generation are among the first `max_count` of the front."""
        is_member = jnp.arange(self.indices.size) < jnp.minimum(self.size, max_count)
        targets = jnp.where(is_member, self.indices, population)
        return jnp.zeros(population, bool).at[targets].set(True, mode="drop")

    def to_collection(self) -> GenomeCollection:
        """Return the front as an entry of `run.kept`."""
        is_present = jnp.arange(self.indices.size) < self.size
        return GenomeCollection(self.genomes, self.fitness, is_present, self.values)


@stored_keys(front="front", novelty="novelty")
class ObjectiveState(NamedTuple):
    """The state that the objectives need. A field is None unless they use it."""

    front: FrontState | None
    novelty: NoveltyState | None


def list_descriptor_names(objectives: Sequence[Objective]) -> tuple[str, ...]:
    """Return the names of the objectives whose values are in `Outcome.descriptors`."""
    return tuple(name for name, _ in objectives if name not in _BUILT_IN_OBJECTIVES)


def validate_objectives(texts: Sequence[str], spec: EvaluationSpec) -> None:
    """Raise `UsageError` unless `spec` provides each objective that the entries `texts` name."""
    setting, task = f"search.objectives={','.join(texts)}", spec.lifetime.task
    names = [Objective.parse_text(text).name for text in texts]
    available_names = *_BUILT_IN_OBJECTIVES, *(f"behaviour{i}" for i in range(task.behaviour_size))
    for text, name in zip(texts, names, strict=True):
        if name in _BUILT_IN_OBJECTIVES and text != name:
            raise UsageError(
                f"{setting} has {text}, but the direction of {name} is built in. Remove the `-`."
            )
        if name in SIZE_OBJECTIVES and not spec.decoder.schema.has_graph:
            raise UsageError(
                f"{setting} counts {name}, but the genomes of this encoding have no nodes or "
                f"links. Remove {name}, or use the direct encoding."
            )
        is_known = name in available_names or (
            is_known_descriptor(name) and not name.removeprefix("behaviour").isdigit()
        )
        if not is_known and task.execution_mode != "external":  # else the caller supplies it
            raise UsageError(
                f"{setting} has the unknown objective {name!r}. Choose from "
                f"{', '.join(available_names)}, or add it with nj.register_descriptor under a "
                "lower-case name."
            )
        if names.count(name) > 1:
            raise UsageError(f"{setting} both maximizes and minimizes {name}. Remove one of them.")
    if set(names) <= set(SIZE_OBJECTIVES):
        raise UsageError(
            f"{setting} only minimizes size, and ignores the task. Add fitness. In --grid, where "
            f"commas separate the cells, write {'+'.join(['fitness', *names])}."
        )


def get_descriptors(names: Sequence[str], outcome: Outcome) -> dict[str, Array]:
    """Return `outcome.descriptors` by name, or raise `UsageError` if their number is wrong."""
    if len(outcome.descriptors) != len(names):
        raise UsageError(
            f"search.objectives needs the descriptors {', '.join(names) or 'none'}, but "
            f"received {len(outcome.descriptors)}. Pass them to `tell` with the fitness."
        )
    return dict(zip(names, outcome.descriptors, strict=True))


def measure_objectives(
    objectives: Sequence[Objective], genomes: Genome, values: dict[str, Array], output_count: int
) -> dict[str, Float[Array, "population"]]:
    """Return each objective by name and in order: from `values`, unless it is a genome's size."""
    counts, population = count_genes(genomes), values["fitness"].size
    values = values | {
        "links": counts.enabled_connections[:population],
        "hidden": jnp.maximum(counts.nodes[:population] - output_count, 0),
    }
    return {name: jnp.asarray(values[name], jnp.float32) for name, _ in objectives}


@run_as_cpu_thread
def _rank_costs(
    costs: Float[Array, "rows objectives"],
) -> tuple[Float[Array, "rows"], Int[Array, "rows"], Int[Array, ""]]:
    """Return each row's score, the rows by descending score, and the size of the first front."""
    front, crowding, is_distinct = compute_pareto_ranking(costs)
    indices, is_valid = jnp.arange(len(costs)), front < len(costs)
    # Duplicates rank last: copies of one trivial network would otherwise fill the first front.
    order = sort_indices(jnp.int32(~is_distinct), front, -crowding, costs[:, 0], -indices)
    ranks, valid_count = jnp.zeros_like(order).at[order].set(indices), is_valid.sum()
    scores = jnp.where(is_valid, (valid_count - ranks) / valid_count, -jnp.inf)
    return scores, order, (is_distinct & (front == 0)).sum()


def score_objectives(
    objectives: Sequence[Objective],
    values: dict[str, Float[Array, "population"]],
    genomes: Genome,
    fitness: Float[Array, "population"],
    front: FrontState | None,
) -> tuple[FrontState | None, Float[Array, "population"]]:
    """Return the front that replaces `front`, and the scores of `compute_selection_scores`."""
    costs = jnp.stack([values[name] * (1 if flag else -1) for name, flag in objectives], 1)
    costs = jnp.where(jnp.isfinite(fitness)[:, None], costs, jnp.nan)
    if front is None:
        return None, jnp.where(jnp.isfinite(costs[:, 0]), -costs[:, 0], -jnp.inf)
    scores, order, size = _rank_costs(pad_rows(costs, jnp.nan))
    indices = order[: front.indices.size]
    indices = jnp.where(jnp.arange(indices.size) < size, indices, 0)
    columns = read_slots((fitness, {name: values[name] for name in front.values}), indices)
    return FrontState(genomes[indices], *columns, indices, size), scores[: fitness.size]
