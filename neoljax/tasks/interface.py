"""A task that defines only the inputs and outputs of a network."""

from typing import ClassVar

from flax import struct

from neoljax.base.codec import Codec
from neoljax.base.fields import validate_number
from neoljax.base.spaces import MAX_SPACE_SIZE, Box, Discrete
from neoljax.tasks.base import ExecutionMode, Task


class Interface(Task):
    """The spaces of networks whose fitness the caller computes.

    Args:
        inputs: The observation space, or the number of unbounded inputs.
        outputs: The action space, or the number of unbounded outputs.
        codec: The conversions between these flat spaces and an environment's own.
    """

    stored_name = "neoljax.tasks.interface:Interface"  # not an import path
    execution_mode: ClassVar[ExecutionMode] = "external"
    is_differentiable = False

    inputs: Box | int = struct.field(pytree_node=False)
    outputs: Box | Discrete | int = struct.field(pytree_node=False)
    codec: Codec = struct.field(pytree_node=False, default=Codec(), kw_only=True)

    @property
    def observations(self) -> Box:
        return self.inputs if isinstance(self.inputs, Box) else _create_box("inputs", self.inputs)

    @property
    def actions(self) -> Box | Discrete:
        return (
            self.outputs
            if isinstance(self.outputs, Box | Discrete)
            else _create_box("outputs", self.outputs)
        )

    @property
    def step_limit(self) -> int:
        return 1


def _create_box(field_name: str, size: int) -> Box:
    return Box.create_unbounded(validate_number(field_name, size, int, 1, MAX_SPACE_SIZE))
