"""Visual discrimination of a large square from a small one: HyperNEAT's first benchmark."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import Geometry, StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, ARENA_BACKGROUND, FOREGROUND_COLOR, Shape

GRID_SIZE, _MIN_DISTANCE, _MAX_FITNESS = 11, 4, 15.0


@stored_keys(large_center="large", small_center="small")
class BoxesState(NamedTuple):
    large_center: tuple[Array, Array]
    small_center: tuple[Array, Array]


def _sample_squares(key: Key) -> BoxesState:
    x, y = (
        1 + random.integer(random.fold(key, axis), GRID_SIZE - 2) for axis in (Stream.X, Stream.Y)
    )
    cell_x, cell_y = np.divmod(np.arange(GRID_SIZE**2), GRID_SIZE)
    is_allowed = jnp.maximum(jnp.abs(cell_x - x), jnp.abs(cell_y - y)) >= _MIN_DISTANCE
    small_index = random.sample_masked_index(random.fold(key, Stream.SMALL_SQUARE), is_allowed)
    return BoxesState((x, y), jnp.divmod(small_index, GRID_SIZE))


class Boxes(Task[BoxesState]):
    """Select the center of the 3 x 3 square. Fitness is 15 minus the mean error, in cells."""

    needs_running_normalization = False

    images: int = number(75, "Images in an episode.", low=1)
    zoom: int = fixed(1, "Pixels along each of the 11 cells of a side.", low=1, high=3)

    @property
    def _pixel_centers(self) -> Float[np.ndarray, "2 pixels"]:
        """The x and y of each pixel, in cells."""
        indices = np.indices((GRID_SIZE * self.zoom,) * 2, np.float32).reshape(2, -1)
        return (indices + 0.5) / self.zoom - 0.5

    @property
    def geometry(self) -> Geometry:
        coordinates = tuple(map(tuple, ((2 * self._pixel_centers.T + 1) / GRID_SIZE - 1).tolist()))
        return coordinates, coordinates

    @property
    def observations(self) -> Box:
        return Box.create_unbounded((GRID_SIZE * self.zoom) ** 2)

    @property
    def actions(self) -> Discrete:
        return Discrete((GRID_SIZE * self.zoom) ** 2)

    @property
    def step_limit(self) -> int:
        return self.images

    def reset(self, key: Key, episode: Array) -> BoxesState:
        return _sample_squares(key)

    def observe(self, state: BoxesState) -> Vector:
        pixel_x, pixel_y = self._pixel_centers
        large_distance, small_distance = (
            jnp.maximum(jnp.abs(pixel_x - x), jnp.abs(pixel_y - y)) for x, y in state
        )
        return ((large_distance < 1.5) | (small_distance < 0.5)).astype(jnp.float32)

    def step(self, state: BoxesState, action: Array, key: Key) -> StepResult[BoxesState]:
        x, y = (
            (pixel + 0.5) / self.zoom - 0.5 for pixel in jnp.divmod(action, GRID_SIZE * self.zoom)
        )
        error = jnp.hypot(x - state.large_center[0], y - state.large_center[1])
        return _sample_squares(key), (_MAX_FITNESS - error) / self.images, jnp.bool_(False)

    def picture(self, state: BoxesState) -> list[Shape]:
        scale = 2 / GRID_SIZE
        squares = zip(state, (3 * scale, scale), (ACCENT_COLOR, FOREGROUND_COLOR), strict=True)
        return [
            ARENA_BACKGROUND,
            *(
                Shape.from_rectangle(0.5 + (x + 0.5) * scale, (y + 0.5) * scale, size, size, color)
                for (x, y), size, color in squares
            ),
        ]
