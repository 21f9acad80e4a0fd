"""The polygons of a replay frame. A frame is 3 units wide and 2 high, with the y axis upward."""

from typing import NamedTuple, Self, SupportsFloat

import numpy as np
from jaxtyping import Array

FOREGROUND_COLOR, ACCENT_COLOR = "#333333", "#1f77b4"
GROUND_COLOR, GOAL_COLOR = "#cccccc", "#e69f00"


class Shape(NamedTuple):
    """A filled polygon.

    Attributes:
        corners: The x and y of each vertex, with shape `(vertices, 2)`.
        colour: The fill color, as `#rrggbb`.
    """

    corners: np.ndarray | list
    colour: str = FOREGROUND_COLOR

    @classmethod
    def from_rectangle(
        cls,
        x: SupportsFloat,
        y: SupportsFloat,
        width: float,
        height: float,
        colour: str = FOREGROUND_COLOR,
        angle: Array | float = 0.0,
    ) -> Self:
        """Return a rectangle centered on `(x, y)`, rotated counterclockwise by `angle` radians."""
        corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
        offsets = (corners.real * width + 1j * corners.imag * height) / 2 * np.exp(1j * angle)
        return cls.from_points(complex(x, y) + offsets, colour)

    @classmethod
    def from_points(cls, points: np.ndarray | Array, colour: str = FOREGROUND_COLOR) -> Self:
        """Return the polygon whose vertices are the complex numbers in `points`."""
        return cls(np.stack([points.real, points.imag], 1), colour)

    @classmethod
    def from_terrain(
        cls, x: list[float] | np.ndarray | Array, y: list[float] | np.ndarray | Array
    ) -> Self:
        """Return the area between the polyline through `(x, y)` and the bottom of the frame."""
        return cls([(x[0], 0), *zip(x, y, strict=True), (x[-1], 0)], GROUND_COLOR)


# The largest square that fits in a frame, as the background of a square arena.
ARENA_BACKGROUND = Shape.from_rectangle(1.5, 1, 2, 2, GROUND_COLOR)
