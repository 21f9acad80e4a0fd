"""Genetic searches, which create offspring from selected parents by crossover and mutation."""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, probability, subcomponent
from neoljax.base.random import Key
from neoljax.base.streams import Stream
from neoljax.genome import mutation
from neoljax.genome.crossover import Crossover, sample_global_donors
from neoljax.genome.genes import Genome
from neoljax.genome.initialization import create_initial_genomes
from neoljax.genome.innovation import Addition, NextIds, assign_ids
from neoljax.genome.slots import (
    Flag,
    Graph,
    Index,
    map_genomes,
    read_slots,
    separate_stages,
    skip_unless,
)
from neoljax.genome.spec import GenomeSchema
from neoljax.kernels.rows import map_rows
from neoljax.search.base import (
    AbstractSearch,
    ParentIndices,
    SearchState,
)

Mask = Bool[Array, "offspring"]


class Parents(NamedTuple):
    """The parents of each offspring, as indices into a pool of genomes.

    Every array has shape `(offspring,)`.

    Attributes:
        primary_parent: The parent whose structure the offspring inherits.
        other: The second parent in crossover. None disables crossover.
        crossover_mask: Which offspring are crossed over. By default, those whose parents differ.
        mutates: Which offspring are mutated. By default, all. Set it to false for elites.
    """

    primary_parent: Int[Array, "offspring"]
    other: Int[Array, "offspring"] | None = None
    crossover_mask: Mask | None = None
    mutates: Mask | bool = True


class GeneticSearch[S: SearchState](AbstractSearch[S]):
    """The base class of searches that use crossover and mutation, with the settings of both."""

    can_add_genes: ClassVar[bool] = True

    add_node: float = probability(0.06, "Probability of splitting a link with a new node.")
    delete_node: float = probability(0.02, "Probability of deleting a hidden node.")
    add_link: float = probability(0.35, "Probability of adding a link.")
    delete_link: float = probability(0.05, "Probability of deleting a link.")
    mutate_values: float = probability(1.0, "Probability that a genome's gene values may mutate.")
    mutations: str = fixed(
        "independent",
        "`single` allows one structural mutation; `exclusive` tries add_node, add_link, "
        "delete_node, delete_link and mutate_values in order, and stops at the first.",
        choices=("independent", "single", "exclusive"),
    )
    surer_mutations: bool = fixed(
        False, "add_link re-enables a duplicate link, and add_node adds a link if there is none."
    )
    link_attempts: int = fixed(4, "Pairs of nodes that add_link tries.", low=1, high=64)
    new_link_scale: float = probability(0.25, "Scales a new link's weight, to limit its effect.")
    link_from_outputs: bool = fixed(True, "Outputs may be the sources of new links.")
    split_disabled: bool = fixed(False, "add_node may split a disabled link.")
    share_node_ids: bool = fixed(True, "Equal splits in one generation get one node id.")
    crossover: Crossover = subcomponent(Crossover())

    @property
    def adds_connections(self) -> bool:
        return self.can_add_genes and bool(self.add_link > 0)

    def init(self, key: Key, schema: GenomeSchema, capacity: tuple[int, int]) -> SearchState:
        keys = random.fold(key, jnp.arange(self.population))
        return SearchState(
            *create_initial_genomes(keys, schema, capacity, shared_ids=self.share_node_ids)
        )

    def sample_random_genomes(
        self, keys: Key, schema: GenomeSchema, capacity: tuple[int, int]
    ) -> Genome:
        """Sample an initial genome for each key. Row 0, an ancestor's exact copy, is skipped."""
        keys = random.fold(jnp.concatenate([keys[:1], keys]), Stream.RANDOM_GENOME)
        return create_initial_genomes(keys, schema, capacity, shared_ids=True)[0][1:]


def pair_parents(
    keys: Key,
    crossover_rate: float,
    first: Int[Array, "offspring"],
    second: Int[Array, "offspring"],
    is_second_better: Mask,
) -> tuple[Array, Array, Mask]:
    """Sample which index pairs cross over, and make the better parent of those the primary.

    Returns:
        The first three fields of `Parents`.
    """
    crossover_mask = random.bernoulli(random.fold(keys, Stream.CROSSOVER_MASK), crossover_rate)
    should_swap = crossover_mask & is_second_better
    return (
        jnp.where(should_swap, second, first),
        jnp.where(should_swap, first, second),
        crossover_mask,
    )


class Offspring(NamedTuple):
    """The result of `create_offspring`."""

    genomes: Genome
    next_ids: NextIds
    blocked_counts: Int[Array, "offspring"]  # mutations that were drawn, but did not fit


def create_offspring(
    keys: Key,
    search: GeneticSearch,
    schema: GenomeSchema,
    pool: Genome,
    parents: Parents,
    next_ids: NextIds,
) -> Offspring:
    """Create one offspring per key: crossover, then structural mutations, then value mutations."""
    primary, secondary, crossover_mask, mutation_mask = resolve_parents(parents, keys.size)
    pool_size = len(pool.nodes.id)
    primary, secondary = (_normalize_indices(x, pool_size) for x in (primary, secondary))
    graphs = replace(pool, global_genes={})
    if schema.has_graph:
        genomes, splits, connections = _create_graphs(
            _extract_operator_settings(search),
            schema,
            graphs,
            primary,
            secondary,
            keys,
            crossover_mask,
            mutation_mask,
        )
        genomes, next_ids = assign_ids(
            genomes, splits, connections, next_ids, shared_ids=search.share_node_ids
        )
        blocked_counts = splits.is_blocked.astype(jnp.int32) + connections.is_blocked
    else:
        genomes, blocked_counts = graphs[primary], jnp.zeros(keys.size, jnp.int32)
    if pool.global_genes:
        crossover_keys = random.fold(keys, Stream.CROSSOVER)
        donors = sample_global_donors(crossover_keys, primary, secondary, crossover_mask)
        global_genes = mutation.mutate_global_genes(
            random.fold(keys, Stream.MUTATE_VALUES),
            pool[donors].global_genes,
            _sample_mutation_masks(keys, search, mutation_mask)[Stream.MUTATE_VALUES],
            schema,
        )
        genomes = replace(genomes, global_genes=global_genes)
    return Offspring(genomes, next_ids, blocked_counts)


def record_parents(parents: Parents, offspring_count: int, pool_size: int) -> ParentIndices:
    """Return the indices that `create_offspring` reads for `parents`, for `StepInfo.parents`."""
    primary, secondary, crossover_mask, _ = resolve_parents(parents, offspring_count)
    return ParentIndices(
        _normalize_indices(primary, pool_size),
        _normalize_indices(secondary, pool_size),
        crossover_mask,
    )


def _extract_operator_settings(search: GeneticSearch) -> GeneticSearch:
    """Keep only the settings of the operators, so that other settings cause no new trace."""
    names = {x.name for x in fields(GeneticSearch)} - {x.name for x in fields(AbstractSearch)}
    return GeneticSearch(**{name: getattr(search, name) for name in names})


def _normalize_indices(indices: Array, length: int) -> Array:
    """Map indices into `range(length)` as JAX's indexing does: wrap negative ones, then clip."""
    indices = jnp.asarray(indices, jnp.int32)
    return jnp.clip(jnp.where(indices < 0, indices + length, indices), 0, length - 1)


@map_rows(shared=(0, 1, 2), pool=(2, 3, 4))
def _create_graphs(
    search: GeneticSearch, schema: GenomeSchema, pool: Genome, *rows: Array
) -> tuple[Genome, Addition, Addition]:
    """Return each offspring's graph with provisional ids, its split and its new connection."""

    def create_graph(
        primary: Index, secondary: Index, key: Key, is_crossed: Flag, is_mutated: Flag
    ) -> tuple[Genome, Addition, Addition]:
        graph = Graph.from_genome(read_slots(pool, primary))
        masks = _sample_mutation_masks(key, search, is_mutated)
        keys = {stream: random.fold(key, stream) for stream in (*masks, Stream.CROSSOVER)}
        masks, keys = separate_stages((masks, keys), graph)
        graph = search.crossover.cross_graphs(
            keys[Stream.CROSSOVER], graph, read_slots(pool, secondary), is_crossed
        )
        graph, split, connection = _mutate_structure(keys, search, schema, graph, masks)
        graph = mutation.mutate_values(
            keys[Stream.MUTATE_VALUES],
            separate_stages(graph, graph),
            masks[Stream.MUTATE_VALUES],
            schema,
        )
        return graph.to_genome(), split, connection

    return map_genomes(create_graph, *rows)


def resolve_parents(parents: Parents, offspring_count: int) -> tuple[Array, Array, Mask, Mask]:
    """Validate the shapes in `parents`, and return its fields with the defaults filled in."""
    for name, value in parents._asdict().items():
        if value is not None and value is not True and jnp.shape(value) != (offspring_count,):
            raise UsageError(
                f"Parents.{name} has shape {jnp.shape(value)}, but must have shape "
                f"({offspring_count},). Pass one value for each of the {offspring_count} children."
            )
    primary, secondary, crossover_mask, mutation_mask = parents
    secondary = primary if secondary is None else secondary
    crossover_mask = primary != secondary if crossover_mask is None else crossover_mask
    return primary, secondary, crossover_mask, jnp.broadcast_to(mutation_mask, offspring_count)


def _sample_mutation_masks(
    keys: Key, search: GeneticSearch, is_eligible: Bool[Array, "..."]
) -> dict[Stream, Array]:
    """Return the mask of the offspring that undergo each mutation, by the mutation's stream."""
    keys = random.fold(keys, Stream.MUTATION_MASK)
    structural_rates = {
        Stream.ADD_NODE: search.add_node,
        Stream.ADD_CONNECTION: search.add_link,
        Stream.DELETE_NODE: search.delete_node,
        Stream.DELETE_CONNECTION: search.delete_link,
    }
    rates = structural_rates | {Stream.MUTATE_VALUES: search.mutate_values}
    masks = {
        stream: random.bernoulli(random.fold(keys, stream), rate) for stream, rate in rates.items()
    }
    if search.mutations == "single":
        sample = random.uniform(keys, 0.0, jnp.maximum(1.0, sum(structural_rates.values())))
        for stream, rate in structural_rates.items():
            masks[stream], sample = (sample >= 0) & (sample < rate), sample - rate
    for stream in rates:
        masks[stream] &= is_eligible
        if search.mutations == "exclusive":
            is_eligible &= ~masks[stream]
    return masks


def _mutate_structure(
    keys: dict[Stream, Key],
    search: GeneticSearch,
    schema: GenomeSchema,
    graph: Graph,
    masks: dict[Stream, Flag],
) -> tuple[Graph, Addition, Addition]:
    """Add and delete a node, then add and delete a connection, in one genome."""
    if search.surer_mutations:
        has_nothing_to_split = masks[Stream.ADD_NODE] & (graph.links.count == 0)
        masks = masks | {Stream.ADD_CONNECTION: masks[Stream.ADD_CONNECTION] | has_nothing_to_split}

    def add_genes(stream: Stream, operator: Callable, graph: Graph) -> tuple[Graph, Addition]:
        return skip_unless(
            masks[stream],
            lambda state: operator(keys[stream], state[0], masks[stream], schema),
            (separate_stages(graph, graph), Addition.create_empty()),
        )

    def delete_genes(stream: Stream, operator: Callable, graph: Graph) -> Graph:
        return skip_unless(masks[stream], lambda x: operator(keys[stream], x, masks[stream]), graph)

    add_node = functools.partial(mutation.add_node, split_disabled=search.split_disabled)
    delete_node = functools.partial(mutation.delete_node, schema=schema)
    add_connection = functools.partial(
        mutation.add_connection,
        attempts=search.link_attempts,
        from_outputs=search.link_from_outputs,
        reenable_disabled=search.surer_mutations,
        weight_scale=search.new_link_scale,
    )
    graph, split = add_genes(Stream.ADD_NODE, add_node, graph)
    graph = delete_genes(Stream.DELETE_NODE, delete_node, separate_stages(graph, graph))
    graph, connection = add_genes(Stream.ADD_CONNECTION, add_connection, graph)
    graph = delete_genes(Stream.DELETE_CONNECTION, mutation.delete_connection, graph)
    return graph, split, connection
