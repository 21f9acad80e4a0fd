"""Tasks whose dynamics change during an episode."""

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.errors import make_unknown_name_error
from neoljax.base.fields import fixed, iterate_settings, number, subcomponent
from neoljax.base.random import Key
from neoljax.base.spaces import Vector
from neoljax.base.streams import Stream
from neoljax.tasks.base import StepResult, Task, TruncatableStepResult
from neoljax.tasks.lunarlander import LunarLander
from neoljax.tasks.wrapper import TaskWrapper, WrapperState

_SETTING_DOC = "The real-valued setting of `task.base` that changes."
_AT_DOC = "The mean step of the change, which varies by up to half of this."


class Shifting(TaskWrapper):
    """A task in which one setting is multiplied by `factor` at a random step, without a cue."""

    stored_name = "neoljax.tasks.shifting:Shifting"  # not an import path

    setting: str = fixed("force", _SETTING_DOC)
    factor: float = number(-1.0, "The factor that the setting is multiplied by.")
    at: int = number(200, _AT_DOC, low=0, high=10**8)

    def check(self) -> None:
        self.base.check()
        float_keys = [x.key for x in iterate_settings(self.base) if x.annotation is float]
        if self.setting not in float_keys:
            raise make_unknown_name_error("task.setting", self.setting, float_keys)

    def reset(self, key: Key, episode: Array) -> WrapperState:
        delay = random.integer(random.fold(key, Stream.SHIFT_DELAY), self.at + 1)
        return WrapperState(self.base.reset(key, episode), self.at // 2 + delay)

    def step(
        self, state: WrapperState, action: Vector, key: Key
    ) -> StepResult[WrapperState] | TruncatableStepResult[WrapperState]:
        initial_value = getattr(self.base, self.setting)
        value = jnp.where(state.steps_until_change > 0, initial_value, initial_value * self.factor)
        result = self.base.replace(**{self.setting: value}).step(state.base_state, action, key)
        return WrapperState(result[0], state.steps_until_change - 1), *result[1:]  # type: ignore[return-value]


class ShiftingCartPole(Shifting):
    """CartPole whose force reverses between steps 100 and 300."""


class ShiftingLander(Shifting):
    """The lander whose side engines swap between steps 40 and 120."""

    base: Task = subcomponent(LunarLander())
    setting: str = fixed("side_power", _SETTING_DOC)
    at: int = number(80, _AT_DOC, low=0, high=10**8)
