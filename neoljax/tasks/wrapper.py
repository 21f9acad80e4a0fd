"""The base class of tasks that modify another task during an episode."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from jaxtyping import Array

from neoljax.base.codec import Codec
from neoljax.base.fields import subcomponent
from neoljax.base.stored_keys import stored_keys
from neoljax.tasks.base import EnvState, Task
from neoljax.tasks.cartpole import CartPole

# `exam` and `accepts_logits` are not forwarded: they hold only for the unmodified task.
_FORWARDED_ATTRIBUTES = (
    "actions",
    "agents_per_env",
    "behaviour_size",
    "codec",
    "compute_fitness",
    "episodes",
    "execution_mode",
    "geometry",
    "get_survival_reward",
    "has_expensive_step",
    "has_raw_actions",
    "is_batched",
    "is_differentiable",
    "match_count",
    "needs_memory",
    "needs_running_normalization",
    "needs_scaling",
    "observations",
    "resets_activations",
    "source_fingerprint",
    "step_limit",
)
_FORWARDED_STATE_METHODS = ("behaviour", "observe", "picture", "should_reset_activations")


@stored_keys(base_state="world", steps_until_change="steps")
class WrapperState(NamedTuple):
    base_state: EnvState
    steps_until_change: Array


class TaskWrapper(Task[WrapperState]):
    """Forwards to `base` everything except `reset` and `step`, which a subclass defines.

    Attributes:
        base: The wrapped task, whose settings have the prefix `task.base`.
    """

    base: Task = subcomponent(CartPole())

    def align_with_codec(self, codec: Codec) -> Task:
        return self.replace(base=self.base.align_with_codec(codec))


def _forward_state_method(name: str) -> Callable[[TaskWrapper, WrapperState], object]:
    return lambda task, state: getattr(task.base, name)(state.base_state)


for _name in _FORWARDED_ATTRIBUTES:
    setattr(TaskWrapper, _name, property(attrgetter(f"base.{_name}")))
for _name in _FORWARDED_STATE_METHODS:
    setattr(TaskWrapper, _name, _forward_state_method(_name))
