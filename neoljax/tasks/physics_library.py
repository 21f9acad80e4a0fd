"""The base class of Brax and MuJoCo Playground tasks, whose environments have one interface."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PyTree

from neoljax.base import random
from neoljax.base.code_caches import register_cache
from neoljax.base.codec import Codec, create_codec, describe_box
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number
from neoljax.base.precision import with_full_precision, with_single_precision
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.tracing import wrap_user_errors
from neoljax.kernels.mapping import scalarize
from neoljax.tasks.base import Task, TruncatableStepResult
from neoljax.tasks.mujoco_shapes import project_geoms
from neoljax.tasks.observation_spaces import describe_observation, flatten_observation
from neoljax.tasks.shapes import Shape
from neoljax.tasks.state_pruning import PrunedEnvironment, PrunedState, prune_state

if TYPE_CHECKING:
    from mujoco import MjModel

Environment = Any  # a `brax.envs.Env` or a `mujoco_playground.MjxEnv`
Pose = dict[str, Array]  # the fields of `mujoco.MjData` that determine the geoms' positions

DEFAULT_EPISODE_LENGTH = 1000  # that of both libraries' training wrappers
_BRAX_WRAPPERS, _PLAYGROUND_WRAPPERS = (
    "brax.envs.wrappers.training",
    "mujoco_playground._src.wrapper",
)
_EPISODE_WRAPPER = f"{_BRAX_WRAPPERS}.EpisodeWrapper"
_VMAP_WRAPPER = f"{_BRAX_WRAPPERS}.VmapWrapper"
# The episode loop and the executors do what these do.
_REDUNDANT_WRAPPERS = (
    _EPISODE_WRAPPER,
    _VMAP_WRAPPER,
    f"{_BRAX_WRAPPERS}.AutoResetWrapper",
    f"{_BRAX_WRAPPERS}.EvalWrapper",
    f"{_PLAYGROUND_WRAPPERS}.BraxAutoResetWrapper",
)
_BATCHING_WRAPPERS = (
    _VMAP_WRAPPER,
    f"{_BRAX_WRAPPERS}.DomainRandomizationVmapWrapper",
    f"{_PLAYGROUND_WRAPPERS}.BraxDomainRandomizationVmapWrapper",
)


@stored_keys(observation="observation", pose="pose", arrays="arrays")
class PhysicsLibraryState(NamedTuple):
    observation: Float[Array, "observations *lanes"]
    pose: Pose
    arrays: PrunedState


class _StepOutputs(NamedTuple):
    observation: PyTree
    pose: Pose
    reward: Array
    is_done: Array
    is_truncated: Array


class PhysicsLibraryTask(Task[PhysicsLibraryState]):
    """An environment with the interface of Brax, and the episodes of its `EpisodeWrapper`.

    Attributes:
        name: The environment's ID, or the class name of `env`.
        env: The caller's environment, or None for the registered environment `name`.
    """

    has_expensive_step = True
    is_differentiable = False

    name: str = struct.field(pytree_node=False)
    env: Environment | None = struct.field(pytree_node=False, default=None)
    max_steps: int = number(
        DEFAULT_EPISODE_LENGTH, "Environment steps in an episode, including repeats.", low=1
    )
    action_repeat: int = fixed(1, "Environment steps for each action.", low=1)
    observation_key: str = fixed(
        "auto",
        "The entry of a dictionary observation that networks receive, or `all`. `auto` is `state` "
        "if there is such an entry, and otherwise `all`.",
    )

    @classmethod
    def from_env(cls, env: Environment) -> Self:
        """Create the task for an environment, with or without the library's training wrappers.

        Raises:
            UsageError: If `env` is batched by a wrapper that cannot be removed.
        """
        settings = cls._get_episode_settings(env)
        while _get_class_path(env) in _REDUNDANT_WRAPPERS:
            if _get_class_path(env) == _EPISODE_WRAPPER:
                settings = {"max_steps": env.episode_length, "action_repeat": env.action_repeat}
            env = env.env
        wrapper = env
        while wrapper is not None:
            if _get_class_path(wrapper) in _BATCHING_WRAPPERS:
                raise UsageError(
                    f"The environment is batched by a {type(wrapper).__name__}, but a task needs a "
                    "single environment. Create it without that wrapper."
                )
            if _get_class_path(wrapper) == _EPISODE_WRAPPER:  # it repeats the actions itself
                settings = {"max_steps": -(-wrapper.episode_length // wrapper.action_repeat)}
            wrapper = vars(wrapper).get("env")
        return cls(name=type(env.unwrapped).__name__, env=env, **settings)

    @staticmethod
    def _get_episode_settings(env: Environment) -> dict[str, Any]:
        """Return the `max_steps` and `action_repeat` that `env` itself specifies."""
        return {}

    @staticmethod
    def _get_pose(state: PyTree) -> Pose:
        """Return the pose in a state of the library."""
        raise NotImplementedError

    def load_env(self) -> Environment:
        """Return `env`, or else the registered environment, which is loaded once."""
        raise NotImplementedError

    def _get_model(self) -> "MjModel | None":
        """Return the model that replays draw, if the environment has one."""
        raise NotImplementedError

    @property
    def _traced_env(self) -> PrunedEnvironment:
        return _trace_environment(self.load_env(), self._get_pose)

    def _select_observation(self, observation: PyTree) -> PyTree:
        """Return `observation` without the entries that `observation_key` excludes."""
        key, keys = self.observation_key, observation if isinstance(observation, Mapping) else {}
        if key == "auto":
            key = "state" if "state" in keys else "all"
        if key != "all" and key not in keys:
            raise UsageError(
                f"task.observation_key={key!r} is not an entry of the observation of {self.name}. "
                f"Use one of: {', '.join(['auto', 'all', *keys])}."
            )
        return observation if key == "all" else {key: observation[key]}

    @property
    def observations(self) -> Box:
        shapes = self._select_observation(self._traced_env.output_shapes.observation)
        return describe_observation(shapes, None)[1]

    @property
    def actions(self) -> Box:
        size = self.load_env().action_size
        return Box((-1.0,) * size, (1.0,) * size)

    @property
    def codec(self) -> Codec:
        shapes = self._select_observation(self._traced_env.output_shapes.observation)
        return create_codec(
            describe_observation(shapes, None)[0], describe_box([self.actions.size])
        )

    @property
    def step_limit(self) -> int:
        return -(-self.max_steps // self.action_repeat)

    def _create_state(
        self, arrays: PrunedState, observation: PyTree, pose: Pose
    ) -> PhysicsLibraryState:
        vector = flatten_observation(self._select_observation(observation))
        return PhysicsLibraryState(vector, pose, arrays)

    def reset(self, key: Key, episode: Array) -> PhysicsLibraryState:
        arrays, outputs = self._traced_env.reset(jax.random.key_data(random.for_jax(key)))
        return self._create_state(arrays, *outputs)

    def observe(self, state: PhysicsLibraryState) -> Array:
        return state.observation

    def step(
        self, state: PhysicsLibraryState, action: Vector, key: Key
    ) -> TruncatableStepResult[PhysicsLibraryState]:
        control = jnp.stack(list(action))

        def step_env(state: PhysicsLibraryState, _: None) -> tuple[PhysicsLibraryState, PyTree]:
            arrays, (observation, pose, *results) = self._traced_env.step(state.arrays, control)
            return self._create_state(arrays, observation, pose), results

        if self.action_repeat == 1:
            state, (reward, is_done, is_truncated) = step_env(state, None)
        else:  # as in `EpisodeWrapper`, only the last repeat can end the episode
            state, (rewards, *flags) = jax.lax.scan(step_env, state, length=self.action_repeat)
            reward, (is_done, is_truncated) = rewards.sum(), (x[-1] for x in flags)
        return state, reward, is_done & ~is_truncated, is_truncated

    def picture(self, state: PhysicsLibraryState) -> list[Shape]:
        model = self._get_model()
        return [] if model is None else project_geoms(model, **state.pose)


def _get_class_path(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__qualname__}"


@register_cache
@functools.lru_cache(maxsize=32)  # tracing MJX takes seconds
@with_single_precision
@with_full_precision
def _trace_environment(env: Environment, get_pose: Callable[[PyTree], Pose]) -> PrunedEnvironment:
    def reset_env(key: Array) -> tuple[PyTree, PyTree]:
        state = env.reset(key)
        return state, (state.obs, get_pose(state))

    def step_env(state: PyTree, action: Array) -> tuple[PyTree, _StepOutputs]:
        state = env.step(state, action)
        flags = (jnp.bool_(x) for x in (state.done, state.info.get("truncation", False)))
        return state, _StepOutputs(state.obs, get_pose(state), state.reward, *flags)

    with (
        wrap_user_errors(f"The environment {type(env).__name__}"),
        jax.default_prng_impl("threefry2x32"),  # both libraries take raw keys
        jax.numpy_rank_promotion("allow"),
    ):
        key, action = np.zeros(2, np.uint32), np.zeros(env.action_size, np.float32)
        pruned = prune_state(reset_env, step_env, key, action)
    return pruned._replace(reset=scalarize(pruned.reset), step=scalarize(pruned.step))
