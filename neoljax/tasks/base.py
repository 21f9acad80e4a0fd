"""The task interface."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from neoljax.base.codec import Codec
from neoljax.base.component import Component
from neoljax.base.errors import UsageError
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.tasks.shapes import Shape

ExecutionMode = Literal["jax", "host", "function", "external"]
EnvState = PyTree  # the state of a task whose class is not known statically
Coordinates = tuple[tuple[float, ...], ...]
Geometry = tuple[Coordinates, Coordinates]

# The next state, the reward and the termination flag, and then optionally a truncation flag.
type StepResult[S] = tuple[S, Float[Array, "..."], Bool[Array, "..."]]
type TruncatableStepResult[S] = tuple[S, Float[Array, "..."], Bool[Array, "..."], Array | None]


class Exam(NamedTuple):
    """A validation test, for a task whose further training episodes would add no information.

    Both tasks may differ from the training task only in traced settings. An episode is passed
    with a fitness of at least 1. The score is the number of passed episodes of `task`, or 0 if
    the single episode of `hurdle` is failed.

    Attributes:
        task: The task whose episodes are counted.
        episodes: The number of episodes of `task`.
        hurdle: The task that must be passed for a nonzero score.
    """

    task: "Task"
    episodes: int
    hurdle: "Task"


class Task[S](Component):
    """An episodic environment with state type `S`, written for one individual.

    A subclass defines `observations`, `actions`, `step_limit`, `reset`, `observe` and `step`; the
    type argument is optional. Executors vectorize the methods over lanes. Keys are those of
    `nj.random`, and not of `jax.random`. Matrix products use full float32 on every device.

    Fields are settings. A `float` field is traced, so that a sweep over it compiles once. An `int`,
    `bool` or `str` field is static, so that it can be an array size or the condition of an `if`.
    `nj.number` and `nj.fixed` declare a setting with a description and a range.

    Attributes:
        episodes: The default number of episodes in a lifetime.
        needs_memory: Whether networks are recurrent by default.
        needs_scaling: Whether the observation bounds are mapped to [-1, 1] by default. Disable it
            if the bounds are much wider than typical values, which would make the inputs tiny.
        needs_running_normalization: Whether unbounded observations are standardized by default.
            Disable it if they are flags, or are already scaled.
        behaviour_size: The number of values that `behaviour` returns.
        execution_mode: `jax` for `reset`, `observe` and `step` in JAX, `host` for a Python
            environment, `function` for a fitness function, and `external` if only the spaces are
            known.
        is_batched: Whether the methods also accept a trailing lane axis. `vmap` would make it the
            leading axis of the arrays in a loop, which is slow on a CPU.
        has_expensive_step: Whether a step costs more than a small network's. A CPU then runs
            smaller blocks of lanes, and the genomes start with more spare capacity.
        is_differentiable: Whether the reward has a gradient with respect to a continuous action.
        resets_activations: Whether `should_reset_activations` is defined.
        has_raw_actions: Whether an unbounded action equals the network output by default.
    """

    episodes: ClassVar[int] = 1
    needs_memory: ClassVar[bool] = False
    needs_scaling: ClassVar[bool] = True
    needs_running_normalization: ClassVar[bool] = True
    behaviour_size: ClassVar[int] = 0
    execution_mode: ClassVar[ExecutionMode] = "jax"
    is_batched: ClassVar[bool] = False
    has_expensive_step: ClassVar[bool] = False
    is_differentiable: ClassVar[bool] = True
    resets_activations: ClassVar[bool] = False
    has_raw_actions: ClassVar[bool] = True

    @property
    def observations(self) -> Box:
        """The observation space."""
        raise NotImplementedError

    @property
    def actions(self) -> Box | Discrete:
        """The action space."""
        raise NotImplementedError

    @property
    def codec(self) -> Codec:
        """The conversions that a deployed network applies to observations and actions."""
        return Codec()

    @property
    def step_limit(self) -> int:
        """The number of steps after which an episode is truncated."""
        raise NotImplementedError

    @property
    def geometry(self) -> Geometry | None:
        """HyperNEAT's coordinates, in [-1, 1], for each input and each output, if there are any."""
        return None

    @property
    def agents_per_env(self) -> int:
        """The number of individuals in a shared environment, or 0 if each has a separate one.

        If it is positive, each method processes all agents of one environment in a single call.
        """
        return 0

    @property
    def match_count(self) -> int:
        """The lifetimes of a genome in a generation, each in a random group of `agents_per_env`.

        If it is 0, consecutive genomes share an environment, for one lifetime.
        """
        return 0

    @property
    def exam(self) -> Exam | None:
        """The test that replaces validation episodes for the champion and the target, if any."""
        return None

    @property
    def accepts_logits(self) -> bool:
        """Whether `step` scores the raw outputs of any network, whatever its action space."""
        return False

    def compute_fitness(self, total_return: Array, episode_count: Array | int) -> Array:
        """Return the fitness of a lifetime: by default, the mean return of its episodes.

        Args:
            total_return: The sum of the episodes' returns, with any batch shape.
            episode_count: The number of episodes.
        """
        return total_return / episode_count

    def get_max_fitness(self) -> float:
        """Return a fitness that no lifetime exceeds. Reaching it ends champion selection."""
        return float("inf")

    def get_survival_reward(self) -> float:
        """Return the reward for each step without a fall, which `locomotion` ranks without."""
        return 0.0

    def reset(self, key: Key, episode: Array) -> S:
        """Sample the initial state of an episode.

        Args:
            key: A scalar key for `nj.random`.
            episode: The scalar episode index, which continues from one lifetime to the next.

        Returns:
            Any pytree. `step` must preserve its structure, shapes and dtypes.
        """
        raise NotImplementedError

    def create_unstepped_state(self, key: Key, episode: Array) -> S | None:
        """Return the state from which a step with a zero action leads to that of `reset`, or None.

        If `reset` ends with such a step, the episode loop runs it, so that it is compiled once.
        """
        return None

    def observe(self, state: S) -> Vector:
        """Return the observation of `state`: `observations.size` scalars, or an array of them."""
        raise NotImplementedError

    def step(self, state: S, action: Any, key: Key) -> StepResult[S] | TruncatableStepResult[S]:
        """Apply one action.

        Args:
            state: The result of `reset` or of the previous step.
            action: A scalar index if `actions` is `Discrete`, and otherwise a tuple of
                `actions.size` scalars.
            key: A scalar key for `nj.random`.

        Returns:
            The next state, a scalar reward and a boolean termination flag. An optional fourth
            value is true if the episode is truncated.
        """
        raise NotImplementedError

    def should_reset_activations(self, state: S) -> Array:
        """Return whether the agent's activations, but not its weights, are reset before `state`."""
        raise NotImplementedError

    def behaviour(self, state: S) -> tuple[Array, ...]:
        """Return `behaviour_size` scalar descriptors of the final `state` of a lifetime."""
        return ()

    def picture(self, state: S) -> list[Shape]:
        """Return the polygons of one replay frame, for a `state` whose leaves are NumPy values."""
        return []

    def check(self) -> None:
        """Validate the combination of settings.

        Raises:
            UsageError: If the settings contradict each other.
        """

    def resolve_for_platform(self, platform: str | None) -> "Task":
        """Return the equivalent task that executors run on `platform`, or on any if it is None."""
        return self

    def align_with_codec(self, codec: Codec) -> "Task":
        """Return this task with the value offsets of `codec`, for a network trained with those.

        Raises:
            UsageError: If `codec` has offsets that this task cannot apply.
        """
        if any("offset" in (space or ()) for space in (codec.observations, codec.actions)):
            raise UsageError(
                "The network was trained on a Dataset with large offsets, which only another "
                "Dataset can apply. Score it on one."
            )
        return self

    def init_state(self, key: Key, episode: Array) -> S:
        """Call `reset`, and convert any Python scalars in its result to arrays."""
        return jax.tree.map(jnp.asarray, self.reset(key, episode))

    def advance_state(self, state: S, action: Vector, key: Key) -> StepResult[S]:
        """Call `compute_transition`, and merge the termination and truncation flags into one."""
        next_state, reward, terminated, truncated = self.compute_transition(state, action, key)
        return next_state, reward, terminated if truncated is None else terminated | truncated

    def compute_transition(self, state: S, action: Vector, key: Key) -> TruncatableStepResult[S]:
        """Call `step`, and validate its result.

        Returns:
            The next state, the float32 reward, the termination flag, and the truncation flag or
            None if `step` returns none.

        Raises:
            UsageError: If `step` changes the structure, a shape or a dtype of the state.
        """
        result = self.step(state, action, key)
        next_state, reward, terminated, truncated = result if len(result) == 4 else (*result, None)
        types, next_types = (jax.tree.map(_format_array_type, x) for x in (state, next_state))
        if jax.tree.flatten(types) != jax.tree.flatten(next_types):
            raise UsageError(
                f"{type(self).__name__}.reset returns a state of {types}, but `step` returns "
                f"{next_types}. Make them equal: for example, initialize a float to 0.0, not to 0."
            )
        return next_state, jnp.asarray(reward, jnp.float32), jnp.asarray(terminated), truncated


class MaxStepsMixin:
    """Defines the `step_limit` of a task as its `max_steps` setting."""

    max_steps: int

    @property
    def step_limit(self) -> int:
        return self.max_steps


def _format_array_type(value: ArrayLike) -> str:
    return f"{jnp.asarray(value).dtype}{list(jnp.shape(value) or [])}".removesuffix("[]")
