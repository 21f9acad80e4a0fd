"""T-mazes whose high reward switches between ends (after Soltoggio et al., 2008).

A trial visits the home cell, a corridor, each junction with the corridor after it, and an end.
With homing, it then returns. Each cell is observed for three ticks, and the action is read on the
third. The agent's state is not reset between trials.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.fields import fixed, number
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import StepResult, Task
from neoljax.tasks.shapes import ACCENT_COLOR, GOAL_COLOR, GROUND_COLOR, Shape

TICKS_PER_CELL = 3
_TRIALS_DOC, _HOMING_DOC = "Trials in an episode.", "The agent must retrace its path."
_JUNCTIONS_DOC = "Junctions between home and an end."


@stored_keys(
    trial="trial",
    cell="cell",
    tick="tick",
    route="route",
    pending_reward="prize",
    first_high_end="first_high_end",
    reward_switches="moves",
)
class TMazeState(NamedTuple):
    trial: Array
    cell: Array
    tick: Array
    route: Array  # a bit for each turn not yet retraced: 0 is left, and 1 is right
    pending_reward: Array  # the reward at the end that `route` leads to
    first_high_end: Array
    reward_switches: tuple[tuple[Array, Array], ...]  # for each: its trial, and a route xor mask


class TMaze(Task[TMazeState]):
    """Find the end with the high reward, which switches. A fixed route scores 60 of 98.8."""

    # A constant 1; flags for a junction, home and an end; the reward. None is rescaled.
    needs_running_normalization = False
    observations = Box.create_unbounded(5)
    actions = Box((-1.0,), (1.0,))  # below -1/3 turns left, and above 1/3 turns right
    episodes = 4
    needs_memory = True

    trials: int = number(100, _TRIALS_DOC, low=1, high=10**7)
    move_at: int = number(50, "Trials between moves of the high reward, on average.", low=0)
    move_spread: int = number(15, "A move occurs up to this many trials earlier or later.", low=0)
    high_reward: float = number(1.0, "The reward at one end.")
    low_reward: float = number(0.2, "The reward at the other ends.")
    crash_cost: float = number(0.4, "Penalty for driving into a wall, which ends the trial.")
    homing: bool = fixed(False, _HOMING_DOC)
    homing_cost: float = number(0.3, "Penalty for a wrong turn when homing, which ends the trial.")
    junctions: int = fixed(1, _JUNCTIONS_DOC, low=1, high=2)

    @property
    def end_cell(self) -> int:
        """The cell index at which a trial reaches an end."""
        return 2 * self.junctions + 2

    @property
    def _last_cell(self) -> int:
        return self.end_cell * (1 + self.homing)

    @property
    def step_limit(self) -> int:
        return self.trials * (self._last_cell + 1) * TICKS_PER_CELL

    def reset(self, key: Key, episode: Array) -> TMazeState:
        end_count, switches = 2**self.junctions, []
        for index in range(1, end_count):
            jitter = random.integer(key, 2 * self.move_spread + 1) - self.move_spread
            key = random.fold(key, Stream.NEXT)
            switches.append((index * self.move_at + jitter, 1 + random.integer(key, end_count - 1)))
            key = random.fold(key, Stream.NEXT)
        zero = jnp.zeros_like(jitter)
        # Cycled instead of sampled, so that the episodes of a lifetime are balanced.
        first_high_end = episode & (end_count - 1)
        return TMazeState(
            zero, zero, zero, zero, zero.astype(jnp.float32), first_high_end, tuple(switches)
        )

    def _compute_depth(self, state: TMazeState) -> Array:
        """Return the distance from home, in cells."""
        return self.end_cell - jnp.abs(state.cell - self.end_cell) if self.homing else state.cell

    def _is_at_junction(self, state: TMazeState) -> Array:
        depth = self._compute_depth(state)
        return (depth == 2) | (depth == self.end_cell - 2)

    def get_high_reward_end(self, state: TMazeState) -> Array:
        """Return the route that leads to the high reward in the current trial."""
        route = state.first_high_end
        for trial, mask in state.reward_switches:
            route = jnp.where(state.trial >= trial, route ^ mask, route)
        return route

    def observe(self, state: TMazeState) -> Vector:
        flags = (
            self._is_at_junction(state),
            self._compute_depth(state) == 0,
            state.cell == self.end_cell,
        )
        junction, home, end = (jnp.where(flag, 1.0, 0.0) for flag in flags)
        return jnp.ones_like(end), junction, home, end, end * state.pending_reward

    def step(self, state: TMazeState, action: Vector, key: Key) -> StepResult[TMazeState]:
        is_decision, is_junction = state.tick == TICKS_PER_CELL - 1, self._is_at_junction(state)
        is_turning, turn_bit = jnp.abs(action[0]) > 1 / 3, jnp.where(action[0] > 0, 1, 0)
        is_moving = is_decision & (state.cell != self.end_cell) & (state.cell != self._last_cell)
        has_failed = is_moving & (is_turning ^ is_junction)
        reward, route = jnp.where(has_failed, -self.crash_cost, 0.0), 2 * state.route + turn_bit
        if self.homing:
            is_homing = state.cell > self.end_cell
            is_wrong_turn = (
                is_moving & is_junction & is_turning & is_homing & (turn_bit == state.route & 1)
            )
            reward = jnp.where(is_wrong_turn, -self.homing_cost, reward)
            has_failed |= is_wrong_turn
            route = jnp.where(is_homing, state.route >> 1, route)
        is_trial_done = has_failed | (is_decision & (state.cell == self._last_cell))
        end_reward = jnp.where(
            route == self.get_high_reward_end(state), self.high_reward, self.low_reward
        )
        state = state._replace(
            trial=jnp.where(is_trial_done, state.trial + 1, state.trial),
            cell=jnp.where(is_trial_done, 0, jnp.where(is_decision, state.cell + 1, state.cell)),
            tick=jnp.where(is_decision, 0, state.tick + 1),
            route=jnp.where(
                is_trial_done, 0, jnp.where(is_decision & is_junction, route, state.route)
            ),
            pending_reward=jnp.where(
                state.cell == self.end_cell - 2, end_reward, state.pending_reward
            ),
        )
        has_arrived = is_decision & (state.cell == self.end_cell)
        reward = jnp.where(has_arrived, state.pending_reward, reward)
        return state, reward, state.trial >= self.trials

    def _compute_path(self, route: int) -> list[complex]:
        """Return the frame coordinates of each cell from home to the end of `route`."""
        path, heading = [1.5 + 0.2j, 1.5 + 0.65j, 1.5 + 1.1j], 0.4j
        for bit in reversed(range(self.junctions)):
            heading *= -0.9j if route >> bit & 1 else 0.9j
            path += [path[-1] + heading, path[-1] + 2 * heading]
        return path

    def picture(self, state: TMazeState) -> list[Shape]:
        def draw_square(center: complex, size: float, color: str, angle: float = 0.0) -> Shape:
            return Shape.from_rectangle(center.real, center.imag, size, size, color, angle)

        paths = [self._compute_path(route) for route in range(2**self.junctions)]
        depth, high_end = int(self._compute_depth(state)), int(self.get_high_reward_end(state))
        turn_count = min(max((depth - int(state.cell <= self.end_cell)) // 2, 0), self.junctions)
        agent_path = paths[int(state.route) << self.junctions - turn_count]
        return [
            *(draw_square(cell, 0.45, GROUND_COLOR) for path in paths for cell in path),
            *(
                draw_square(path[-1], 0.35 if route == high_end else 0.1, GOAL_COLOR)
                for route, path in enumerate(paths)
            ),
            draw_square(agent_path[depth], 0.2, ACCENT_COLOR, 0.785),
        ]


class TMazeHoming(TMaze):
    """The T-maze, in which the agent must also return to the home cell."""

    homing: bool = fixed(True, _HOMING_DOC)


class DoubleTMaze(TMaze):
    """Two junctions, four ends and three reward switches. A fixed route scores 80 of 194."""

    trials: int = number(200, _TRIALS_DOC, low=1, high=10**7)
    junctions: int = fixed(2, _JUNCTIONS_DOC, low=1, high=2)


class DoubleTMazeHoming(DoubleTMaze):
    """The double T-maze, in which the agent must also return to the home cell."""

    homing: bool = fixed(True, _HOMING_DOC)
