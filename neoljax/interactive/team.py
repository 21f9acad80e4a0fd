"""rtNEAT, stepped by the caller's own game loop."""

from dataclasses import replace
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from neoljax.agents.base import Agent
from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import FLOAT_MAX
from neoljax.base.precision import with_single_precision
from neoljax.base.spaces import Discrete
from neoljax.base.streams import Stream
from neoljax.base.typing import JsonDict
from neoljax.executors.base import configure_default_reproduction
from neoljax.executors.compilation import convert_leaves_to_arrays
from neoljax.experiment import generation, growth
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.state import RunState, SearchSpec
from neoljax.interactive.base import InteractiveRun
from neoljax.lifetime.episode import EpisodeState, select_action
from neoljax.results.collection import Collection, extract_collections
from neoljax.search.steady_state import rounds
from neoljax.search.steady_state.rtneat import RTNEAT, RTNEATState
from neoljax.tasks import Interface

# Limits on the range of one tick's rewards. A running mean needs some bits below the differences.
_MIN_RELATIVE_SPREAD, _MIN_SPREAD = 2.0**-18, 1e-25
_FLOAT64_NOISE = 2.0**-50


@jax.jit
def _select_actions(
    agent: Agent, state: EpisodeState, observations: Float[Array, "agents observations"]
) -> tuple[EpisodeState, Array]:
    """Return the next state and the actions. An invalid action sets the agent's return to NaN."""
    agent_state, actions, is_valid = select_action(
        agent, state.agent_state, observations.T, state.reward, state.alive > 0
    )
    actions = jnp.nan_to_num(jnp.asarray(actions)).T
    episode_return = jnp.where(is_valid, state.episode_return, jnp.nan)
    return state._replace(agent_state=agent_state, episode_return=episode_return), actions


@jax.jit
def _apply_rewards(
    search_spec: SearchSpec,
    state: RunState,
    agent: Agent,
    rewards: Float[Array, "agents"],
    is_done: Bool[Array, "agents"],
) -> rounds.ActivePopulation:
    """Finish a tick with `rewards`, and replace an agent if a replacement is due."""
    search, spec = search_spec.search, search_spec.evaluation_spec
    assert spec and isinstance(search, RTNEAT) and isinstance(state.search, RTNEATState)
    key, episodes = generation.derive_generation_key(state), state.search.episodes
    episodes = episodes._replace(
        state=episodes.state._replace(
            reward=rewards,
            alive=(~is_done).astype(jnp.int32),
            episode_return=episodes.state.episode_return + rewards,
        )
    )
    tick_key = random.fold(key, Stream.TICK, state.search.round.tick_count)
    search_state = rounds.finish_tick(
        search, tick_key, spec.lifetime.task, agent, state.search, episodes
    )
    with configure_default_reproduction():
        return rounds.apply_replacements(
            search, key, spec, rounds.ActivePopulation(search_state, agent, jnp.int32(-1))
        )


_finish_round = jax.jit(generation.finish_round)
_express_population = jax.jit(rounds.ActivePopulation.from_state)


class Team(InteractiveRun[RTNEAT, RTNEATState]):
    """Agents that evolve as they play. In each tick, call `act` and then, to train, `reward`.

    `search.population` is the number of agents. `history` gains a row every `search.maturity`
    rewarded ticks.

    Args:
        experiment: An experiment with `search="rtneat"`. Only the spaces of its task are used.
        seed: The random seed.

    Raises:
        UsageError: If the search is not rtNEAT, or a setting is invalid.

    Examples:
        >>> from neoljax.tasks import Box
        >>> game = Interface(inputs=3, outputs=Box((-1, -1), (1, 1)))
        >>> team = Team(Experiment(game, search=RTNEAT(maturity=10)))
        >>> for _ in range(200):
        ...     actions = team.act(np.ones((50, 3)))
        ...     replaced = team.reward(-abs(actions[:, 0] - 0.5))
        >>> bool(team.history["best"][-1] > -0.01)
        True
    """

    _checkpoint_key: ClassVar[str] = "team"

    @with_single_precision
    def __init__(self, experiment: Experiment, seed: int = 0) -> None:
        if not isinstance(getattr(experiment, "search", None), RTNEAT):
            raise UsageError('A team needs an nj.Experiment with search="rtneat".')
        task, resolved_spec = experiment.task, experiment.schema.spec
        genome = replace(
            experiment.genome,
            scale_inputs=resolved_spec.scale_inputs,
            recurrent=resolved_spec.recurrent,
        )
        if task.execution_mode != "external":
            task = Interface(task.observations, task.actions, codec=task.codec)
            genome = replace(genome, action_mapping=resolved_spec.action_mapping)
        super().__init__(replace(experiment, task=task, genome=genome), seed)
        if genome.max_nodes and genome.max_links:  # allocate now, so that no tick recompiles
            self._state = growth.resize_state(
                self.experiment, self._state, self.experiment.schema.max_capacity
            )
        self._restore_metadata({"acted": False})
        self._has_resolved_rewards = False
        self._unresolved_rewards: tuple[float, float] | None = None
        self._compile_programs(self._state)  # so that the first ticks do not stall

    def _compile_programs(self, state: RunState) -> None:
        search_spec, state = self._search_spec, jax.device_put(state)
        search_state = cast(RTNEATState, state.search)
        agent = _express_population(search_spec.evaluation_spec, search_state).agent
        shape = self._search.population, self.experiment.task.observations.size
        zeros = np.zeros(shape, np.float32)
        _select_actions(agent, search_state.episodes.state, zeros)
        population = _apply_rewards(search_spec, state, agent, zeros[:, 0], zeros[:, 0] > 0)
        growth.needs_growth(self.experiment, _finish_round(search_spec, state, population)[0])

    def _get_metadata(self) -> JsonDict:
        return {"acted": self._has_acted}

    @with_single_precision
    def _restore_metadata(self, metadata: JsonDict) -> None:
        self._state, self._has_acted = jax.device_put(self._state), metadata["acted"]
        self._search_spec = jax.device_put(
            convert_leaves_to_arrays(SearchSpec.from_experiment(self.experiment))
        )
        spec = self._search_spec.evaluation_spec
        self._agent = _express_population(spec, self._search_state).agent
        self._tick_count = int(self._search_state.round.tick_count)

    def _validate_array(self, name: str, values: ArrayLike, *row_shape: int) -> np.ndarray:
        """Return `values` in float32, or raise `UsageError` unless each agent has a finite row."""
        values, shape = np.asarray(values, np.float64), (self._search.population, *row_shape)
        if values.shape != shape:
            raise UsageError(f"{name} has shape {values.shape}. Give it {shape}.")
        if not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(values))[0, 0]
            raise UsageError(f"{name} must be finite, but agent {index} has {values[index]}.")
        if (magnitude := np.abs(values).max()) > FLOAT_MAX:
            raise UsageError(
                f"{name} has a value of magnitude {magnitude:.3g}, which overflows the float32 "
                "that a team computes in. Divide the values by a constant."
            )
        return values.astype(np.float32)

    def _check_reward_resolution(self, rewards: np.ndarray) -> None:
        """Raise `UsageError` at the end of a round if float32 has erased every difference so far.

        Rewards are not centered, because rules and fitness sharing depend on their offset. One
        tick is not enough evidence: a converged team's rewards may differ only in the last bits.
        """
        spread, magnitude = float(np.ptp(rewards)), float(np.abs(rewards).max())
        if spread >= max(_MIN_RELATIVE_SPREAD * magnitude, _MIN_SPREAD):
            self._has_resolved_rewards = True
        elif spread > _FLOAT64_NOISE * magnitude:
            self._unresolved_rewards = spread, magnitude
        is_last_tick = self._tick_count + 1 >= self._search.maturity
        if is_last_tick and self._unresolved_rewards and not self._has_resolved_rewards:
            spread, magnitude = self._unresolved_rewards
            raise UsageError(
                f"rewards of magnitude {magnitude:.3g} differ between agents by {spread:.3g}, "
                "which the float32 that a team computes in cannot resolve. Subtract a constant "
                "from the rewards, or rescale them."
            )

    @with_single_precision
    def act(self, observations: PyTree) -> PyTree:
        """Return the action of each agent.

        Args:
            observations: An array of shape `(agents, observations)`, or for a compound space a
                sequence with one observation per agent.

        Returns:
            Integers of shape `(agents,)` for discrete actions, or floats of shape
            `(agents, actions)`. For a compound space, a list with one action per agent.

        Raises:
            UsageError: If `observations` has another shape, or is not finite in float32.
        """
        task, episodes = self.experiment.task, self._search_state.episodes
        if task.codec.observations:
            observations = list(map(task.codec.encode_observation, observations))
        observations = self._validate_array("observations", observations, task.observations.size)
        episode_state, actions = _select_actions(self._agent, episodes.state, observations)
        self._update_search_state(episodes=episodes._replace(state=episode_state))
        self._has_acted = True
        actions = np.array(actions, np.int32 if isinstance(task.actions, Discrete) else np.float32)
        if not (space := task.codec.actions):
            return actions
        decoded_actions = list(map(task.codec.decode_action, actions))
        return decoded_actions if "members" in space else np.array(decoded_actions)

    @with_single_precision
    def reward(self, rewards: ArrayLike, ended: ArrayLike | None = None) -> int | None:
        """Record the reward of each agent's last action, and replace an agent if that is due.

        Args:
            rewards: An array of shape `(agents,)`.
            ended: Flags of shape `(agents,)` for the agents whose episode has ended. Their
                activations and learned weights are reset.

        Returns:
            The index of the agent that an offspring replaced, or None.

        Raises:
            UsageError: If `act` was not called since the last call, an array has another shape or
                is not finite, or float32 cannot resolve the differences between the rewards.
        """
        if not self._has_acted:
            raise UsageError("The agents have not acted since their last reward. Call `act` first.")
        float32_rewards = self._validate_array("rewards", rewards)
        is_done = (
            np.zeros(float32_rewards.shape, bool)
            if ended is None
            else self._validate_array("ended", ended) != 0
        )
        self._check_reward_resolution(np.asarray(rewards, np.float64))
        population = _apply_rewards(
            self._search_spec, self._state, self._agent, float32_rewards, is_done
        )
        self._state, self._agent = replace(self._state, search=population.state), population.agent
        self._tick_count, self._has_acted = self._tick_count + 1, False
        if self._tick_count >= self._search.maturity:
            # No offspring reproduces in its first round, so the capacity sufficed until now.
            self._finish_generation(*_finish_round(self._search_spec, self._state, population)[:2])
            self._restore_metadata(self._get_metadata())
        return None if (index := int(population.last_replaced_index)) < 0 else index

    def forget(self) -> None:
        """Reset the fitness and the age of every agent. Call it when the objective changes."""
        state = self._search_state
        self._has_resolved_rewards, self._unresolved_rewards = False, None
        zeros = {
            name: np.zeros_like(getattr(state, name)) for name in ("score", "sample_count", "age")
        }
        episode_state = state.episodes.state._replace(episode_return=zeros["score"])
        self._update_search_state(**zeros, episodes=state.episodes._replace(state=episode_state))

    @property
    def ages(self) -> np.ndarray:
        """The number of ticks for which each agent has been evaluated, of shape `(agents,)`."""
        return np.array(self._search_state.age)

    @property
    @with_single_precision
    def fitness(self) -> np.ndarray:
        """Each agent's fitness, of shape `(agents,)`. It is noisy before `search.maturity`."""
        return np.array(self._search.compute_fitness(self.experiment.task, self._search_state))

    @property
    @with_single_precision
    def networks(self) -> Collection:
        """The agents' networks with their inherited weights, in order of agent index."""
        return extract_collections(self._cell, self._state)["population"]
