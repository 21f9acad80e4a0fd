"""A genome of a `Population`, with a network that runs in plain Python."""

import functools
import types
from collections.abc import Iterable

import numpy as np

from neoljax.base.display import format_call
from neoljax.base.typing import JsonDict
from neoljax.experiment.individual import Individual
from neoljax.genome.serialization import GenomeDict
from neoljax.interactive.network_factory import NetworkFactory
from neoljax.storage.networks.runtime import Runtime


class Candidate:
    """A genome with its network. It also has the attributes that neat-python's networks read.

    It can be pickled and copied, with its network's activations and learned weights.

    Attributes:
        key: An id that is unique over all generations of the population.
        generation: The index of its generation.
        fitness: Its fitness, or None until the caller or `Population.tell` sets it.
    """

    def __init__(
        self, key: int, generation: int, genome: GenomeDict, factory: NetworkFactory
    ) -> None:
        self.key, self.generation, self._genome = key, generation, genome
        self._factory, self._is_copied = factory, False
        self.fitness: float | None = None

    def __getstate__(self) -> dict:
        state = {name: x for name, x in vars(self).items() if name not in ("activate", "act")}
        if "_network" in state:
            state["_network"] = self._factory.serialize_network(self._network)
        self._is_copied = True
        return state | {"_spec": self._spec}

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        if "_network" in state:
            vars(self)["_network"] = self._factory.deserialize_network(state["_network"])

    @property
    def has_run_only_as_copy(self) -> bool:
        """Whether it was pickled or copied, and its own network has never been used."""
        return self._is_copied and "_network" not in vars(self)

    @functools.cached_property
    def _spec(self) -> JsonDict:
        return self._factory.translator.build_spec(self._genome)

    @functools.cached_property
    def _network(self) -> Runtime:
        network = self._factory.create_network(self._spec)
        vars(self).update(activate=network.activate, act=network.act)  # saves a call each step
        return network

    def activate(self, inputs: Iterable[float], reward: float = 0.0) -> list[float]:
        """Run the network for one step, and apply the learning rule.

        Args:
            inputs: One value per input.
            reward: The reward for the previous step.

        Returns:
            One value per output.
        """
        return self._network.activate(inputs, reward)

    def act(self, observation: Iterable[float], reward: float = 0.0) -> int | np.ndarray:
        """Run one step as `activate` does, and return the action that the outputs map to."""
        return self._network.act(observation, reward)

    def reset(self) -> None:
        """Start a new episode. Learned weights are kept only with `write_back`."""
        self._network.reset()

    @property
    def weights(self) -> list[float]:
        """The current weights, in the order of the connections' innovation numbers."""
        learned = self._network.live_weights
        return [
            learned.get(gene["innovation"], gene["weight"]) for gene in self._genome["connections"]
        ]

    @property
    def individual(self) -> Individual:
        """The genome with its inherited weights, to export or draw."""
        fitness = np.nan if self.fitness is None else float(self.fitness)
        return Individual(self._factory.cell, self._genome, self.generation, fitness)

    @functools.cached_property
    def nodes(self) -> dict[int, types.SimpleNamespace]:
        """The node genes by id. `time_constant` defaults to 1, as in neat-python."""
        return {
            node["id"]: types.SimpleNamespace(key=node["id"], **{"time_constant": 1.0} | node)
            for node in self._genome["nodes"]
        }

    @functools.cached_property
    def connections(self) -> dict[tuple[int, int], types.SimpleNamespace]:
        """The connection genes by source and target."""
        pairs = (((gene["from"], gene["to"]), gene) for gene in self._genome["connections"])
        return {key: types.SimpleNamespace(key=key, **gene) for key, gene in pairs}

    def size(self) -> tuple[int, int]:
        """Return the number of node genes and of enabled connections, as in neat-python."""
        return len(self._genome["nodes"]), sum(
            gene["enabled"] for gene in self._genome["connections"]
        )

    def __repr__(self) -> str:
        node_count, connection_count = self.size()
        fields = {"key": self.key, "generation": self.generation, "fitness": self.fitness}
        return format_call("Candidate", fields | {"nodes": node_count, "links": connection_count})

    def __str__(self) -> str:
        genes = (*self._genome["nodes"], *self._genome["connections"])
        return "\n  ".join([f"Genome {self.key}, of fitness {self.fitness}", *map(str, genes)])
