"""Train two teams on different rewards, as in the game NERO, and simulate a battle.

Each soldier observes the bearing and distance of its nearest enemy, and outputs a velocity. A slow
soldier has a longer range. The game is plain NumPy, and rtNEAT receives only observations
and rewards.
"""

import argparse
from collections.abc import Callable

import numpy as np

import neoljax as nj

SOLDIER_COUNT, FIELD_SIZE, SPEED = 50, 10.0, 0.1
SHORT_RANGE, LONG_RANGE, DAMAGE = 1.0, 3.0, 0.05
RewardFunction = Callable[[np.ndarray], np.ndarray]


def compute_charge_reward(distance: np.ndarray) -> np.ndarray:
    """Reward a short distance to the enemy."""
    return -distance


def compute_stand_off_reward(distance: np.ndarray) -> np.ndarray:
    """Reward a distance just within the long range."""
    return -np.abs(distance - 0.9 * LONG_RANGE)


def step_team(
    team: nj.Team, positions: np.ndarray, enemy_positions: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Move a team in place. Return each soldier's speed, nearest enemy and distance to it."""
    offsets = enemy_positions[None] - positions[:, None]
    distances = np.linalg.norm(offsets, axis=-1)
    nearest_index, distance = distances.argmin(1), distances.min(1)
    bearing = offsets[np.arange(len(positions)), nearest_index] / (distance[:, None] + 1e-6)
    forward, sideways = team.act(np.c_[bearing, distance / LONG_RANGE - 1]).T
    velocity = forward[:, None] * bearing + sideways[:, None] * bearing[:, ::-1] * [-1, 1]
    positions[:] = np.clip(positions + SPEED * velocity, 0, FIELD_SIZE)
    return np.linalg.norm(velocity, axis=1), nearest_index, distance


def train_team(
    reward_function: RewardFunction, tick_count: int, seed: int
) -> tuple[nj.Team, float]:
    """Train against a circling target. Return the team and its final median distance."""
    task = nj.tasks.Interface(inputs=3, outputs=nj.tasks.Box((-1, -1), (1, 1)))
    team = nj.Team(nj.Experiment(task, search=nj.RTNEAT(SOLDIER_COUNT, maturity=100)), seed)
    positions = np.zeros((SOLDIER_COUNT, 2))
    for tick in range(tick_count):
        target_position = FIELD_SIZE / 2 + np.array([[np.cos(tick / 50), np.sin(tick / 50)]])
        distance = step_team(team, positions, target_position)[2]
        if (replaced_index := team.reward(reward_function(distance))) is not None:
            positions[replaced_index] = 0  # the offspring starts at the origin
    return team, float(np.median(distance[team.ages >= 50]))


def simulate_battle(teams: list[nj.Team], seed: int, tick_count: int = 600) -> list[int]:
    """Return each side's survivor count. No rewards are given, so neither team evolves."""
    rng, health = np.random.default_rng(seed), np.ones((2, SOLDIER_COUNT))
    positions = rng.uniform(0, [2, FIELD_SIZE], (2, SOLDIER_COUNT, 2)) + np.array(
        [[[0, 0]], [[FIELD_SIZE - 2, 0]]]
    )
    for _ in range(tick_count):
        is_alive, previous_positions = health > 0, positions.copy()
        if not is_alive.any(1).all():
            break
        for side, enemy_side in ((0, 1), (1, 0)):
            speed, nearest_index, distance = step_team(
                teams[side], positions[side], previous_positions[enemy_side, is_alive[enemy_side]]
            )
            hits = is_alive[side] & (distance < np.where(speed < 0.5, LONG_RANGE, SHORT_RANGE))
            np.subtract.at(
                health[enemy_side],
                np.flatnonzero(is_alive[enemy_side])[nearest_index[hits]],
                DAMAGE,
            )
    return (health > 0).sum(1).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=4000, help="of training, for each team")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    reward_functions = {"charge": compute_charge_reward, "stand_off": compute_stand_off_reward}
    trained = [
        train_team(reward_function, arguments.ticks, arguments.seed)
        for reward_function in reward_functions.values()
    ]
    survivors = simulate_battle([team for team, _ in trained], arguments.seed)
    for name, (_, distance), survivor_count in zip(
        reward_functions, trained, survivors, strict=True
    ):
        print(
            f"{name}: keeps a distance of {distance:.1f}; "
            f"{survivor_count} of {SOLDIER_COUNT} survive"
        )
