"""Action and observation spaces, and how a network's values map to and from them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neoljax.base.conversions import map_output
from neoljax.base.errors import UsageError

# A vector of values, each one scalar or one per lane: a tuple, or an array indexed on its first
# axis.
Vector = Sequence[Array] | Array
VECTORIZATION_THRESHOLD = 16  # above this many values, one array operation is faster
MAX_SPACE_SIZE = 2**20
_INFINITY_THRESHOLD = 1e9  # environments write "no limit" as a huge number


class OutputMap(NamedTuple):
    """How outputs become real-valued actions.

    Attributes:
        ranges: The range of every output, or else of each activation that an output may have.
        mapping: A resolved value of `genome.action_mapping`.
    """

    ranges: tuple[tuple[float, float], ...] = ((-1.0, 1.0),)
    mapping: str = "bounded"


@dataclasses.dataclass(frozen=True)
class Discrete:
    """An action space of `size` choices. A network has one output for each.

    Attributes:
        size: The number of actions. An action is an int32 index below it.
    """

    size: int

    def decode_outputs(self, outputs: Vector, *_: object) -> Int[Array, "..."]:
        """Return the index of the largest of the `size` outputs. A tie goes to the lowest index."""
        if not isinstance(outputs, Sequence) and self.size > VECTORIZATION_THRESHOLD:
            return outputs.argmax(0)
        maximum, action = outputs[0], jnp.zeros_like(outputs[0], jnp.int32)
        for index in range(1, self.size):
            action = jnp.where(outputs[index] > maximum, index, action)
            maximum = jnp.maximum(maximum, outputs[index])
        return action


@dataclasses.dataclass(frozen=True)
class Box:
    """An observation or action space of real vectors.

    Attributes:
        low: The lower bound of each value. It may be infinite. An array is flattened to a tuple.
        high: The upper bound of each value, likewise.

    Raises:
        UsageError: If `low` and `high` differ in size, or a lower bound exceeds its upper bound.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __post_init__(self) -> None:
        low, high = (np.ravel(np.asarray(x, np.float64)) for x in (self.low, self.high))
        if low.size != high.size or not (low <= high).all():
            raise UsageError(
                f"A Box needs a low for each high, and none above it: low={low}, high={high}."
            )
        object.__setattr__(self, "low", tuple(low.tolist()))
        object.__setattr__(self, "high", tuple(high.tolist()))

    @classmethod
    def from_space(cls, space: Any) -> "Box":
        """Flatten a Gymnasium or gymnax `Box`. Bounds of magnitude 1e9 or more become infinite."""

        def flatten_bounds(values: np.ndarray) -> tuple[float, ...]:
            bounds = np.broadcast_to(np.asarray(values, np.float64), space.shape).ravel()
            return tuple(
                np.where(np.abs(bounds) < _INFINITY_THRESHOLD, bounds, np.copysign(np.inf, bounds))
            )

        return cls(flatten_bounds(space.low), flatten_bounds(space.high))

    @classmethod
    def create_unbounded(cls, size: int) -> "Box":
        """Return a box of `size` values with infinite bounds."""
        return cls((-math.inf,) * size, (math.inf,) * size)

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.low)

    def decode_outputs(
        self, outputs: Vector, output_map: OutputMap | None = None, activations: Vector = ()
    ) -> tuple[Float[Array, "..."], ...]:
        """Map each network output to the bounds of its action.

        Args:
            outputs: `size` outputs, each a scalar or an array with one value per lane.
            output_map: The ranges of the outputs. By default each is [-1, 1].
            activations: If `output_map` has several ranges, each output's index among them.

        Returns:
            `size` actions, each with the shape of its output.
        """
        actions, (ranges, mapping) = [], output_map or OutputMap()
        for index, bounds in enumerate(zip(self.low, self.high, strict=True)):
            action, *alternatives = (
                map_output(outputs[index], x, bounds, mapping, jnp) for x in ranges
            )
            for activation, alternative in enumerate(alternatives, 1):
                action = jnp.where(activations[index] == activation, alternative, action)
            actions.append(action)
        return tuple(actions)

    def get_normalization(self) -> tuple[list[float], list[float]]:
        """Return the offset that `normalize_values` subtracts from each value, and its factor."""
        bounds = list(zip(self.low, self.high, strict=True))
        intervals = [(low, high) if 0 < high - low < math.inf else (-1, 1) for low, high in bounds]
        centers = [(low + high) / 2 for low, high in intervals]
        return centers, [2 / (high - low) for low, high in intervals]

    @property
    def needs_normalization(self) -> bool:
        """Whether `normalize_values` changes any value."""
        return set(zip(*self.get_normalization(), strict=True)) != {(0, 1)}

    def normalize_values(self, values: Vector) -> Vector:
        """Map each bounded value from the box to [-1, 1], without clipping."""
        centers, gains = self.get_normalization()
        if isinstance(values, Sequence):
            return tuple((x - c) * g for x, c, g in zip(values, centers, gains, strict=True))
        shape = (-1,) + (1,) * (values.ndim - 1)
        center, gain = (np.reshape(np.array(x, np.float32), shape) for x in (centers, gains))
        return (values - center) * gain
