"""cgNEAT, driven by a game that reports its players' actions."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.precision import with_single_precision
from neoljax.base.streams import Stream
from neoljax.base.typing import JsonDict
from neoljax.experiment import growth
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.genome.capacity import choose_capacity
from neoljax.genome.genes import Genome
from neoljax.genome.innovation import NextIds
from neoljax.genome.serialization import GenomeDict, deserialize_genome, serialize_genomes
from neoljax.genome.validation import validate_genome_dict
from neoljax.interactive.base import InteractiveRun
from neoljax.interactive.networks import resolve_network
from neoljax.search.cgneat import CGNEAT, CGNEATState

ORIGINS = "starter", "bred", "pool", "random"  # stored in checkpoints; indexed by `ORIGIN_*`
_record_use, _assign_items = jax.jit(CGNEAT.record_use), jax.jit(CGNEAT.assign_items)
_spawn_items = jax.jit(CGNEAT.spawn_items)


@dataclasses.dataclass(frozen=True)
class Item:
    """A piece of evolved content.

    Attributes:
        id: Its unique number. Items with equal ids are equal.
        origin: `starter`, `bred`, `pool` or `random`.
        network: The network that defines it.
    """

    id: int
    origin: str = dataclasses.field(compare=False)
    network: Individual = dataclasses.field(compare=False, repr=False)


class Content(InteractiveRun[CGNEAT, CGNEATState]):
    """Spawns items whose parents are the items that players use most.

    `player` is an index below `search.population`, and `item` is an `Item` or its id.

    Args:
        experiment: An experiment with `search="cgneat"`. Only the spaces of its task are used.
        seed: The random seed.
        starters: Networks assigned to the players in rotation, one each. By default, random ones.
        pool: The spawning pool of previously evolved networks. By default, random ones.

    Attributes:
        archive: Every item whose fitness has reached `search.archive_from`.

    Raises:
        UsageError: If the search is not cgNEAT, or a network does not fit the experiment.

    Examples:
        >>> from neoljax import configure
        >>> content = Content(configure({"task": "weapons"}, preset="cgneat"))
        >>> item = content.spawn()
        >>> content.pick_up(0, item)
        >>> content.use(0, item, times=5)
        >>> [(held.origin == "starter", fitness) for held, fitness in content.held(0).items()]
        [(True, 1), (False, 6)]
    """

    _checkpoint_key: ClassVar[str] = "content"
    archive: list[Item]

    @with_single_precision
    def __init__(
        self,
        experiment: Experiment,
        seed: int = 0,
        *,
        starters: Sequence[object] = (),
        pool: Sequence[object] = (),
    ) -> None:
        if not isinstance(getattr(experiment, "search", None), CGNEAT):
            raise UsageError('Content needs an nj.Experiment with search="cgneat".')
        starter_genomes, pool_genomes = (
            [resolve_network(network).genome for network in networks]
            for networks in (starters, pool)
        )
        overrides = {"search.pool_size": len(pool_genomes)} if pool_genomes else {}
        super().__init__(experiment.with_settings(overrides), seed)
        players = range(self._search.population)
        self._restore_metadata(
            {"count": 0, "items": [[], [], *([None] * self._search.slots for _ in players)]}
        )
        self._register_genomes([*starter_genomes, *pool_genomes])
        if pool_genomes:
            self._update_search_state(spawn_pool=self._stack_genomes(pool_genomes))
        genomes = starter_genomes or serialize_genomes(self._search_state.genomes, self._schema)
        for player in players:
            self.pick_up(player, self._add_item("starter", genomes[player % len(genomes)]))

    def _restore_metadata(self, metadata: JsonDict) -> None:
        self._schema, self._item_count = self.experiment.schema, metadata["count"]
        groups = ([x and self._create_item(*x) for x in group] for group in metadata["items"])
        available_items, self.archive, *self._inventories = groups
        self._available_items = {item.id: item for item in available_items}

    def _get_metadata(self) -> JsonDict:
        groups = self.lying, self.archive, *self._inventories
        items = [[x and [x.id, x.origin, x.network.genome] for x in group] for group in groups]
        return {"count": self._item_count, "items": items}

    def _register_genomes(self, genomes: list[GenomeDict]) -> None:
        """Validate `genomes`, grow the capacity to hold them, and advance the ids past theirs."""
        capacity, next_ids = self._search_state.genomes.capacity, self._search_state.next_ids
        for genome in genomes:
            validate_genome_dict(genome, self._schema, is_ancestor=True)
            nodes, connections = genome["nodes"], genome["connections"]
            capacity = choose_capacity(self._schema, (len(nodes), len(connections)), capacity)
            used_ids = [node["id"] for node in nodes], [gene["innovation"] for gene in connections]
            min_ids = [max(ids, default=0) + 1 for ids in used_ids]
            next_ids = NextIds(
                *np.maximum([next_ids.node, next_ids.connection], min_ids, dtype=np.int32)
            )
        self._update_search_state(next_ids=next_ids)
        if capacity != self._search_state.genomes.capacity:
            self._state = growth.resize_genomes(self._state, capacity)

    def _stack_genomes(self, genomes: list[GenomeDict]) -> Genome:
        capacity = self._search_state.genomes.capacity
        arrays = (deserialize_genome(genome, self._schema, capacity) for genome in genomes)
        return jax.tree.map(lambda *rows: np.stack(rows), *arrays)

    def _create_item(self, item_id: int, origin: str, genome: GenomeDict) -> Item:
        return Item(item_id, origin, Individual(self._cell, genome, 0, 1.0))

    def _add_item(self, origin: str, genome: GenomeDict) -> Item:
        """Create an item with the next id, and make it available to pick up."""
        self._item_count += 1
        self._available_items[self._item_count] = self._create_item(
            self._item_count, origin, genome
        )
        return self._available_items[self._item_count]

    def _validate_player(self, player: int) -> int:
        return validate_number("player", player, int, 0, self._search.population - 1)

    def _locate_held_item(self, player: int, item: Item | int) -> tuple[np.ndarray, np.ndarray]:
        """Return the player's index and the item's slot, each as an array of shape `(1,)`."""
        ids = [held and held.id for held in self._inventories[self._validate_player(player)]]
        if (item_id := getattr(item, "id", item)) is None or item_id not in ids:
            raise UsageError(f"Player {player} does not hold item {item_id}. Call `pick_up` first.")
        return np.array([player], np.int32), np.array([ids.index(item_id)], np.int32)

    def _get_available_item(self, item: Item | int) -> Item:
        if (item_id := getattr(item, "id", item)) not in self._available_items:
            raise UsageError(
                f"Item {item_id} does not lie in the world. Pass one from `spawn` or `lying`."
            )
        return self._available_items[item_id]

    @property
    def lying(self) -> list[Item]:
        """The items that were spawned, and neither picked up nor discarded."""
        return list(self._available_items.values())

    def held(self, player: int) -> dict[Item, int]:
        """Return the fitness of each item that `player` holds, in slot order."""
        player = self._validate_player(player)
        fitness = np.asarray(self._search_state.usage.fitness)[player].tolist()
        return {item: x for item, x in zip(self._inventories[player], fitness, strict=True) if item}

    @with_single_precision
    def spawn(self) -> Item:
        """Add a new item to `lying` and return it. It affects evolution only once picked up."""
        key = random.fold(self._state.key, Stream.SPAWN, np.array([self._item_count], np.int32))
        genomes, origin, next_ids, _ = _spawn_items(
            self._search, key, self._schema, self._search_state
        )
        self._update_search_state(next_ids=next_ids)
        return self._add_item(ORIGINS[origin.item()], serialize_genomes(genomes, self._schema)[0])

    def discard(self, item: Item | int) -> None:
        """Remove `item` from `lying`.

        Raises:
            UsageError: If `item` is not in `lying`.
        """
        del self._available_items[self._get_available_item(item).id]

    @with_single_precision
    def pick_up(self, player: int, item: Item | int) -> None:
        """Move `item` from `lying` to the first free slot of `player`, with a fitness of 1.

        Raises:
            UsageError: If `item` is not in `lying`, or `player` has no free slot.
        """
        inventory = self._inventories[self._validate_player(player)]
        item = self._get_available_item(item)
        if all(inventory):
            raise UsageError(f"Player {player} has no free slot. Call `drop` first.")
        self._register_genomes([item.network.genome])
        inventory[inventory.index(None)] = self._available_items.pop(item.id)
        search_state = _assign_items(
            self._search,
            self._search_state,
            *self._locate_held_item(player, item),
            self._stack_genomes([item.network.genome]),
            np.array([ORIGINS.index(item.origin)]),
        )
        self._state = dataclasses.replace(self._state, search=search_state)

    @with_single_precision
    def use(self, player: int, item: Item | int, times: int = 1) -> None:
        """Raise the fitness of `item` by `times`, and lower that of the player's other items.

        Fitness stays between 1 and `search.most_fitness`.

        Raises:
            UsageError: If `player` does not hold `item`, or `times` is not from 1 to 2**24.
        """
        players, slots = self._locate_held_item(player, item)
        times = validate_number("times", times, int, 1, 2**24)
        usage, is_archived = _record_use(
            self._search, self._search_state.usage, players, slots, times
        )
        self._update_search_state(usage=usage)
        if is_archived.item():
            self.archive.append(self._inventories[players[0]][slots[0]])

    @with_single_precision
    def drop(self, player: int, item: Item | int) -> None:
        """Remove `item` from the game permanently, freeing its slot.

        Raises:
            UsageError: If `player` does not hold `item`.
        """
        players, slots = self._locate_held_item(player, item)
        usage = jax.device_put(self._search_state.usage)
        self._update_search_state(
            usage=usage.reset_slots(players, slots, is_filled=False, can_reproduce=False)
        )
        self._inventories[players[0]][slots[0]] = None
