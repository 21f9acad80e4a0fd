"""An adapter from any Gymnasium environment to a task, which the host executor runs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

from flax import struct

from neoljax.base.codec import Codec
from neoljax.base.errors import UsageError, format_user_error, make_unknown_name_error
from neoljax.base.fields import fixed, number
from neoljax.base.registry import get_stored_class_name
from neoljax.base.tracing import wrap_user_errors
from neoljax.tasks.base import MaxStepsMixin
from neoljax.tasks.gymnasium_snapshot import EnvSnapshot
from neoljax.tasks.gymnasium_spaces import Env, flatten_spaces, read_spaces
from neoljax.tasks.interface import Interface

EnvFactory = Callable[..., Env]
_DEFAULT_MAX_STEPS = 1000  # for an environment without a time limit


class Gymnasium(MaxStepsMixin, Interface):
    """A Gymnasium environment. Build one with `Gymnasium.make`."""

    execution_mode = "host"
    has_raw_actions = False

    name: str = struct.field(pytree_node=False)
    factory: EnvFactory = struct.field(pytree_node=False)
    family: str = struct.field(pytree_node=False)  # the package that defines the environment
    max_steps: int = number(_DEFAULT_MAX_STEPS, "Steps in an episode.", low=1)
    reuse: bool = fixed(False, "Reset an environment instead of building one for each episode.")
    extend_limit: bool = fixed(True, "Raise the environment's own time limit to `max_steps`.")

    @classmethod
    def make(cls, source: str | EnvFactory, **options: Any) -> Self:
        """Create the task for a Gymnasium environment.

        Args:
            source: A registered id, or a class or function that builds the environment.
            **options: Keyword arguments for `gymnasium.make`, or for `source` if it is callable.

        Returns:
            A task whose `max_steps` is the environment's time limit, or 1,000 if it has none.

        Raises:
            UsageError: If the id is unknown, the environment cannot be built, or one of its spaces
                is unsupported.
        """
        import gymnasium

        factory: EnvFactory
        if isinstance(source, str):
            spec = _load_env_spec(source)
            name, limit = spec.id, options.pop("max_episode_steps", spec.max_episode_steps)
            factory = functools.partial(
                gymnasium.make, spec, max_episode_steps=-1, disable_env_checker=True, **options
            )
        else:
            name, limit = f"{getattr(source, '__qualname__', type(source).__name__)}()", None
            factory = functools.partial(source, **options)
        with wrap_user_errors(f"Building {name}"), factory() as env:
            if not isinstance(source, str | type | EnvSnapshot):
                # If each call returns the same instance, lanes would share its state.
                if (second_env := factory()).unwrapped is env.unwrapped:
                    factory = EnvSnapshot.capture_env(env)
                second_env.close()
            inputs, outputs, codec = read_spaces(env)
            limits = [wrapper._max_episode_steps for wrapper in _list_time_limits(env)]
            limit = limit or min(limits, default=env.spec and env.spec.max_episode_steps)
            return cls(
                inputs=inputs,
                outputs=outputs,
                codec=codec,
                name=name + (f" {options}" if options else ""),
                factory=factory,
                max_steps=limit or _DEFAULT_MAX_STEPS,
                family=type(env.unwrapped).__module__.rpartition(".")[0],
                reuse=_is_reusable(env),
            )

    @classmethod
    def from_env(cls, env: Env) -> Self:
        """Create a task in which each episode gets a copy of `env` in its current state.

        Raises:
            UsageError: If `env` cannot be copied, or one of its spaces is unsupported.
        """
        name = f"{type(env.unwrapped).__name__} object"
        return cls.make(EnvSnapshot.capture_env(env)).replace(name=name)

    def create_flat_factory(self) -> EnvFactory:
        """Return a function that builds the environment with the spaces of a network."""
        return _FlatEnvFactory(self.factory, self.codec, int(self.max_steps) * self.extend_limit)

    def get_survival_reward(self) -> float:
        """Return the `healthy_reward` of a MuJoCo environment, or 0 if it has none."""
        with wrap_user_errors(f"Building {self.name}"), self.factory() as env:
            env.reset(seed=0)  # the attribute is 0 in an unhealthy state
            return float(getattr(env.unwrapped, "healthy_reward", 0))

    @property
    def needs_scaling(self) -> bool:  # type: ignore[override]
        # Box2D's observations are already normalized, unless they are pixels.
        return self.family != "gymnasium.envs.box2d" or self.observations.size > 100


def _list_wrappers(env: Env) -> list[Env]:
    return [] if env is env.unwrapped else [env, *_list_wrappers(env.env)]


def _list_time_limits(env: Env) -> list[Env]:
    from gymnasium.wrappers import TimeLimit

    return [wrapper for wrapper in _list_wrappers(env) if isinstance(wrapper, TimeLimit)]


def _is_reusable(env: Env) -> bool:
    """MuJoCo's environments are slow to build and reset fully. Other wrappers may keep state."""
    from gymnasium import wrappers

    stateless_types = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
    is_mujoco = type(env.unwrapped).__module__.startswith("gymnasium.envs.mujoco.")
    return is_mujoco and all(type(wrapper) in stateless_types for wrapper in _list_wrappers(env))


@dataclasses.dataclass(frozen=True)
class _FlatEnvFactory:
    """Builds an environment with flat spaces, whose time limit is at least `step_limit`."""

    factory: EnvFactory
    codec: Codec
    step_limit: int

    def __call__(self, **options: object) -> Env:
        env = self.factory(**options)
        for wrapper in _list_time_limits(env):
            wrapper._max_episode_steps = max(wrapper._max_episode_steps, self.step_limit)
        return flatten_spaces(env, self.codec)


def _load_env_spec(env_id: str) -> Any:
    """Return the spec of `env_id` with its entry point loaded: workers have another registry."""
    from gymnasium.envs.registration import load_env_creator, registry

    spec = registry.get(env_id) or {k.lower(): v for k, v in registry.items()}.get(env_id.lower())
    if spec is None:
        raise make_unknown_name_error(
            "Gymnasium environment", env_id, registry, "gymnasium.pprint_registry()"
        )
    try:
        creator = spec.entry_point
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
    except Exception as error:
        raise UsageError(f"{spec.id} cannot be loaded: {format_user_error(error)}.") from error
    return dataclasses.replace(spec, entry_point=creator, order_enforce=False)


@get_stored_class_name.register
def _get_gymnasium_name(task: Gymnasium, registry: Mapping[str, type]) -> str:
    return f"gymnasium:{task.name}"
