"""An evolved genome, and a stateful wrapper that runs its network from Python."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from neoljax.agents.base import Agent, AgentState
from neoljax.agents.normalization import (
    attach_normalization,
    inherit_normalization,
    read_normalization,
)
from neoljax.agents.policy import Policy
from neoljax.base.display import format_call, format_html_table
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.fields import validate_number
from neoljax.base.precision import with_single_precision
from neoljax.base.spaces import Discrete
from neoljax.encodings import Decoder
from neoljax.encodings.direct import WeightIndices, gather_learned_weights
from neoljax.experiment.plan import Cell
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.genes import Genome
from neoljax.genome.serialization import GenomeDict, deserialize_genome
from neoljax.genome.validation import validate_genome_dict


@dataclasses.dataclass(frozen=True, repr=False)
class Individual:
    """An evolved genome with its inherited weights, and the experiment that decodes it.

    Attributes:
        cell: The experiment's settings and components.
        genome: The nodes, the connections and any normalization, as plain lists and dictionaries.
        generation: The generation in which it was scored, counting from 0.
        fitness: Its training fitness in that generation.
    """

    cell: Cell
    genome: GenomeDict
    generation: int
    fitness: float

    def __post_init__(self) -> None:
        if self.cell.base_experiment and (ancestor := self.cell.settings.get("genome.ancestor")):
            object.__setattr__(self, "genome", inherit_normalization(self.genome, ancestor))

    def _summarize_fields(self) -> dict[str, object]:
        sizes = {"hidden": self.hidden, "links": self.links} if self.genome["nodes"] else {}
        return {"generation": self.generation, "fitness": self.fitness, **sizes}

    def __repr__(self) -> str:
        task = {"task": self.cell.settings["task"]}
        return format_call("Individual", task | self._summarize_fields())

    def _repr_html_(self) -> str:
        rows = {role: self.cell.settings[role] for role in ("task", "rule", "encoding")}
        parameters = self.parameters if self.cell.experiment else {}
        rows |= self._summarize_fields() | {f"parameters: {k}": x for k, x in parameters.items()}
        return format_html_table("Individual", rows)

    @property
    def hidden(self) -> int:
        """The number of hidden node genes."""
        return max(len(self.genome["nodes"]) - self.genome["num_outputs"], 0)

    @property
    def links(self) -> int:
        """The number of enabled connection genes."""
        return sum(connection["enabled"] for connection in self.genome["connections"])

    def to_arrays(self) -> Genome:
        """Return the genome as arrays, with nodes by id and connections by innovation number."""
        capacity = max(len(self.genome["nodes"]), 1), max(len(self.genome["connections"]), 1)
        experiment = self.cell.require_experiment()
        return attach_normalization(
            deserialize_genome(self.genome, experiment.schema, capacity),
            read_normalization(self.genome, experiment.task.observations.size),
        )

    @property
    def parameters(self) -> dict[str, float]:
        """The decoded value of each scalar global gene, such as a shared rule's coefficients."""
        global_genes = self.genome.get("shared", {})
        return {
            name: float(gene.decode_value(np.float32(global_genes[name])))
            for name, gene in self.cell.require_experiment().schema.gene_specs.items()
            if name in global_genes and not gene.shape
        }

    def with_parameters(self, parameters: Mapping[str, float]) -> "Individual":
        """Return a copy with some global genes changed.

        Args:
            parameters: New decoded values, by keys of `self.parameters`.

        Raises:
            UsageError: If a name is unknown, or a value is not a finite number.
        """
        gene_specs = self.cell.require_experiment().schema.gene_specs
        global_genes = dict(self.genome.get("shared", {}))
        for name, value in parameters.items():
            if name not in self.parameters:
                raise make_unknown_name_error("parameter", name, self.parameters)
            global_genes[name] = gene_specs[name].encode_value(validate_number(name, value, float))
        return dataclasses.replace(self, genome=self.genome | {"shared": global_genes})

    def with_settings(self, settings: Mapping[str, object]) -> "Individual":
        """Return the same genome under other settings.

        Args:
            settings: New values by dotted key, such as `{"rule.rate": 0.1}`.

        Raises:
            UsageError: If a setting is invalid, or the genome does not fit the new experiment.
        """
        experiment = validate_experiment(
            self.cell.get_unchanged_experiment().with_settings(settings)
        )
        validate_genome_dict(self.genome, experiment.schema)
        return dataclasses.replace(self, cell=Cell.from_experiment(experiment))

    def start(self, seed: int = 0) -> "StatefulPolicy":
        """Return the network at the start of a lifetime, to be stepped from Python.

        Args:
            seed: Seeds whatever the rule draws at random, such as initial weights.

        Raises:
            UsageError: If `seed` is invalid, or if custom code that the network needs is missing
                or has changed since it evolved.
        """
        return StatefulPolicy(self, seed)

    @with_single_precision
    def as_jax(self) -> Policy:
        """Return the network as a pytree of pure functions, for `jit`, `vmap` and `grad`.

        Raises:
            UsageError: If custom code that the network needs is missing or has changed since it
                evolved.
        """
        experiment = self.cell.get_unchanged_experiment()
        policy = express_genome(experiment.evaluation_spec.decoder, self.to_arrays())[0]
        return Policy(policy.agent.make_differentiable(), experiment.task.codec)


@jax.jit
def express_genome(decoder: Decoder, genome: Genome) -> tuple[Policy, WeightIndices | None]:
    """Return one genome's policy, and the weight indices of a direct encoding."""
    agent, weight_indices = decoder.express_genomes(genome[None], unroll_factor=1)
    return Policy(agent), weight_indices


@jax.jit
def _step_policy(
    policy: Policy, agent_state: AgentState, observation: Array, reward: Array
) -> tuple[AgentState, Array, Array]:
    agent_state, outputs = policy.respond(agent_state, observation, reward)
    return agent_state, outputs, policy.decode_action(outputs)


@jax.jit
def apply_terminal_update(agent: Agent, state: AgentState, *transition: Array) -> AgentState:
    """Return `state` after an episode's last transition, which most agents do not learn from."""
    return agent.apply_terminal_update(state, *transition) if agent.has_terminal_update else state


_init_policy_jit = jax.jit(Policy.init)
_gather_learned_weights_jit = jax.jit(gather_learned_weights)


class StatefulPolicy:
    """A network that keeps its activations and learned weights between calls.

    `Individual.start` creates one.

    Attributes:
        outputs: The outputs of the latest `act`, of shape `[outputs]`. Zero before the first.
    """

    @with_single_precision
    def __init__(self, individual: Individual, seed: int = 0) -> None:
        experiment = individual.cell.get_unchanged_experiment()
        spec = experiment.evaluation_spec
        self._decoder, self._codec = spec.decoder, experiment.task.codec
        self._keeps_state = spec.lifetime.keeps_state_between_episodes(spec.decoder.rule)
        self._genome, self._genome_dict = individual.to_arrays(), individual.genome
        self._policy, self._weight_indices = express_genome(spec.decoder, self._genome)
        self._agent_state = self._initial_state = _init_policy_jit(
            self._policy, np.uint32(validate_number("seed", seed, int, 0))
        )
        self.outputs = np.zeros(spec.decoder.actions.size, np.float32)

    def _encode_inputs(self, observation: ArrayLike, reward: float) -> Float[np.ndarray, "inputs"]:
        """Return `observation` as a vector, after validating it and `reward`."""
        inputs = np.asarray(self._codec.encode_observation(observation), np.float32).ravel()
        if inputs.size != (size := self._decoder.observations.size):
            raise UsageError(f"The network has {size} inputs, but was given {inputs.size} values.")
        if not np.isfinite([*inputs, reward]).all():
            raise UsageError(f"observation={inputs} and reward={reward} must be finite.")
        return inputs

    @with_single_precision
    def act(self, observation: ArrayLike, reward: float = 0.0) -> Any:
        """Run one step of the network and its learning rule.

        Args:
            observation: A member of the task's observation space.
            reward: The reward for the previous action.

        Returns:
            A member of the task's action space: an `int` for `Discrete`, an array for `Box`.

        Raises:
            UsageError: If `observation` has the wrong size, or an argument is not finite.
            FloatingPointError: If an output is NaN.
        """
        inputs = self._encode_inputs(observation, reward)
        self._agent_state, outputs, action = _step_policy(
            self._policy, self._agent_state, inputs, np.float32(reward)
        )
        self.outputs = np.asarray(outputs)
        if np.isnan(self.outputs).any():
            raise FloatingPointError(f"The network's outputs are {self.outputs}.")
        is_discrete = isinstance(self._decoder.actions, Discrete)
        return self._codec.decode_action(int(action) if is_discrete else np.asarray(action))

    @with_single_precision
    def end(self, observation: ArrayLike, reward: float, *, terminated: bool = True) -> None:
        """Report an episode's last transition. Only rules that learn action values use it.

        Args:
            observation: The observation after the last action.
            reward: The reward for the last action.
            terminated: False if a time limit truncated the episode.

        Raises:
            UsageError: If `observation` has the wrong size, or it or `reward` is not finite.
        """
        self._agent_state = apply_terminal_update(
            self._policy.agent,
            self._agent_state,
            self._encode_inputs(observation, reward)[:, None],
            np.float32([reward]),
            np.array([terminated]),
        )

    @with_single_precision
    def reset(self) -> None:
        """Start a new episode. Learned weights are kept with `write_back`, and by pha and dqn."""
        self._agent_state = (
            self._policy.agent.reset(self._agent_state)
            if self._keeps_state
            else self._initial_state
        )

    @with_single_precision
    def clear(self) -> None:
        """Reset the node activations, and keep the learned weights."""
        self._agent_state = self._policy.agent.reset_activations(
            self._agent_state, np.ones(1, bool)
        )

    @property
    def weights(self) -> np.ndarray:
        """The current weights: by innovation number for a direct encoding, or else flattened."""
        return self.read_weights(self._agent_state)

    @with_single_precision
    def read_weights(self, agent_state: AgentState) -> Float[np.ndarray, "weights"]:
        """Return `weights` for another `agent_state` of the same network."""
        if self._weight_indices is None:
            return self._policy.agent.flatten_weights(agent_state)
        genomes = self._genome[None]
        weights = genomes.links.attributes["weight"]
        if (learned_weights := self._policy.agent.get_learned_weights(agent_state)) is not None:
            weights = _gather_learned_weights_jit(genomes, self._weight_indices, learned_weights)
        return np.asarray(weights)[0, : len(self._genome_dict["connections"])]

    @property
    def grown(self) -> dict[tuple[int, int], float]:
        """The weight of each connection that rewiring added and kept, by source and target id."""
        node_ids = self._genome.nodes.id.tolist()
        source_ids = [*range(-1, -1 - self._genome_dict["num_inputs"], -1), *node_ids]
        return {
            (source_ids[column], node_ids[row]): weight
            for row, column, weight in self._policy.agent.list_grown_connections(self._agent_state)
        }
