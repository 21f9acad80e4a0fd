"""A wrapper that damages a sensor or a motor of any task during an episode."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from neoljax.base.codec import Codec
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, iterate_settings, number
from neoljax.base.random import Key
from neoljax.base.registry import get_stored_class_name
from neoljax.base.spaces import Discrete, Vector
from neoljax.tasks.base import Task, TruncatableStepResult
from neoljax.tasks.gymnasium_adapter import EnvFactory, Gymnasium
from neoljax.tasks.gymnasium_spaces import Env
from neoljax.tasks.interface import Interface
from neoljax.tasks.wrapper import TaskWrapper, WrapperState


def _apply_affine_damage(
    values: Vector, damaged_index: int | None, gain: float, offset: float, is_damaged: Array | bool
) -> tuple[Array, ...]:
    return tuple(
        x * (1 + is_damaged * (gain - 1)) + is_damaged * offset
        if damaged_index in (None, index)
        else x
        for index, x in enumerate(values)
    )


class Damaged(TaskWrapper):
    """Damages the observations or actions of `base` from step `at`, without a cue to the agent.

    By default, every observation is halved. `base` may be a JAX task or a `Gymnasium` task.
    """

    at: int | None = number(None, "First damaged step. By default, a third of the limit.", low=0)
    sensor: int | None = fixed(None, "Index of the damaged observation. By default, all.", low=0)
    sensor_gain: float = number(0.5, "Multiplies a damaged observation.")
    sensor_offset: float = number(0.0, "Is then added to a damaged observation.")
    motor: int | None = fixed(None, "Index of the damaged real action. By default, all.", low=0)
    motor_gain: float = number(1.0, "Multiplies a damaged real action.")
    motor_offset: float = number(0.0, "Is then added to it, before clipping to its bounds.")
    motor_shift: int = number(0, "Added to a discrete action, modulo the action count.", low=0)

    @property
    def onset_step(self) -> int:
        """The first damaged step."""
        return self.step_limit // 3 if self.at is None else self.at

    def check(self) -> None:
        self.base.check()
        if self.execution_mode not in ("jax", "host"):
            raise UsageError(
                f"Only a task with steps can be damaged, and {type(self.base).__name__} has none."
            )
        limits = {
            "sensor": self.observations.size,
            "motor": self.actions.size,
            "motor_shift": self.actions.size,
            "at": self.step_limit,
        }
        for name, limit in limits.items():
            if (getattr(self, name) or 0) >= limit:
                raise UsageError(f"task.{name} must be below {limit}, not {getattr(self, name)}.")
        has_affine_damage = (self.motor, self.motor_gain, self.motor_offset) != (None, 1, 0)
        if has_affine_damage if isinstance(self.actions, Discrete) else self.motor_shift:
            raise UsageError(
                "task.motor_shift applies to discrete actions, and task.motor, motor_gain and "
                f"motor_offset apply to real ones. This task has {self.actions}."
            )

    def damage_observation(self, observation: Vector, is_damaged: Array | bool) -> Vector:
        """Return `observation` with the sensor damage applied where `is_damaged` is 1."""
        return _apply_affine_damage(
            observation, self.sensor, self.sensor_gain, self.sensor_offset, is_damaged
        )

    def damage_action(self, action: Array, is_damaged: Array | bool, clip: Callable) -> Vector:
        """Return `action` with the motor damage applied where `is_damaged` is 1.

        Args:
            action: An index, or one value for each real action.
            is_damaged: 0 or 1, as a scalar or for each lane.
            clip: `jnp.clip` or `np.clip`, which limits a real action to its bounds.
        """
        space = self.actions
        if isinstance(space, Discrete):
            action = action + is_damaged * self.motor_shift
            return action - space.size * (action >= space.size)
        values = _apply_affine_damage(
            action, self.motor, self.motor_gain, self.motor_offset, is_damaged
        )
        return tuple(map(clip, values, space.low, space.high))

    def reset(self, key: Key, episode: Array) -> WrapperState:
        return WrapperState(
            self.base.init_state(key, episode), jnp.zeros_like(episode) + self.onset_step
        )

    def observe(self, state: WrapperState) -> Vector:
        return self.damage_observation(
            self.base.observe(state.base_state), jnp.where(state.steps_until_change > 0, 0, 1)
        )

    def step(
        self, state: WrapperState, action: Array, key: Key
    ) -> TruncatableStepResult[WrapperState]:
        is_damaged = jnp.where(state.steps_until_change > 0, 0, 1)
        result = self.base.compute_transition(
            state.base_state, self.damage_action(action, is_damaged, jnp.clip), key
        )
        return WrapperState(result[0], state.steps_until_change - 1), *result[1:]

    def resolve_for_platform(self, platform: str | None) -> Task:
        base = cast(Gymnasium, self.base.resolve_for_platform(platform))
        if base.execution_mode != "host":
            return self
        settings = {
            setting.key: np.asarray(setting.value).item()
            for setting in iterate_settings(self)
            if "." not in setting.key
        }
        damage = self.replace(
            base=Interface(self.observations, self.actions),
            **settings | {"at": int(self.onset_step)},
        )
        factory = _DamagedEnvFactory(base.create_flat_factory(), damage)
        return base.replace(factory=factory, codec=Codec(), extend_limit=False)


@get_stored_class_name.register
def _get_damaged_name(task: Damaged, registry: Mapping[str, type]) -> str:
    if type(task) is not Damaged:  # a subclass is stored by its import path
        return get_stored_class_name.dispatch(object)(task, registry)
    return f"damaged:{get_stored_class_name(task.base, registry)}"


@dataclasses.dataclass(frozen=True)
class _DamagedEnvFactory:
    """Builds the Gymnasium environment of `factory`, with `damage` applied by a wrapper."""

    factory: EnvFactory
    damage: Damaged

    def __call__(self, **options: object) -> Env:
        import gymnasium

        damage = self.damage

        class DamageWrapper(gymnasium.Wrapper):
            def _transform_result(self, observation: Array, *rest: object) -> tuple:
                is_damaged = self.step_count >= damage.onset_step
                return np.array(damage.damage_observation(observation, is_damaged)), *rest

            def reset(self, **reset_options: object) -> tuple:
                self.step_count = 0
                return self._transform_result(*self.env.reset(**reset_options))

            def step(self, action: Array) -> tuple:
                damaged = damage.damage_action(
                    action, self.step_count >= damage.onset_step, np.clip
                )
                self.step_count += 1
                is_discrete = isinstance(damage.actions, Discrete)
                env_action = int(np.asarray(damaged)) if is_discrete else np.array(damaged, "f4")
                return self._transform_result(*self.env.step(env_action))

        return DamageWrapper(self.factory(**options))
