"""Replay the solutions of `neoljax study neat` in a simulator that shares no code with the task.

It runs in float64, and solves Lagrange's equations for the cart and two poles. The networks run as
the plain Python that they export to.
"""

import argparse
import itertools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from runpy import run_path
from typing import Any

import neoljax as nj
from benchmarks.harness import print_table

# Each pole is (mass, half length).
CART_MASS, POLES, FRICTION, GRAVITY = 1.0, ((0.1, 0.5), (0.01, 0.05)), 2e-6, 9.8
OBSERVATION_SCALES, INITIAL_STATE = (4.8, 2, 0.52, 2, 0.52, 2), (0, 0, math.radians(1), 0, 0, 0)


def compute_derivatives(state: Sequence[float], force: float) -> list[float]:
    """Return the time derivative of `state`, by eliminating the poles from the mass matrix."""
    effective_mass, rows = CART_MASS, []
    for (mass, half_length), angle, angular_velocity in zip(
        POLES, state[2::2], state[3::2], strict=True
    ):
        coupling, inertia = mass * half_length * math.cos(angle), 4 / 3 * mass * half_length**2
        torque = mass * GRAVITY * half_length * math.sin(angle) - FRICTION * angular_velocity
        effective_mass += mass - coupling**2 / inertia
        force += (
            mass * half_length * angular_velocity**2 * math.sin(angle) - coupling * torque / inertia
        )
        rows.append((coupling, inertia, torque))
    long_acceleration, short_acceleration = (
        (torque - coupling_term * force / effective_mass) / inertia
        for coupling_term, inertia, torque in rows
    )
    return [
        state[1],
        force / effective_mass,
        state[3],
        long_acceleration,
        state[5],
        short_acceleration,
    ]


def integrate_control_step(
    state: Sequence[float], force: float, time_step: float = 0.01
) -> Sequence[float]:
    """Return the state after two fourth-order Runge-Kutta steps."""
    for _ in range(2):
        slopes = [compute_derivatives(state, force)]
        for offset in (time_step / 2, time_step / 2, time_step):
            slopes.append(
                compute_derivatives(
                    [x + offset * k for x, k in zip(state, slopes[-1], strict=True)], force
                )
            )
        state = [
            x + time_step / 6 * (a + 2 * b + 2 * coupling_term + d)
            for x, a, b, coupling_term, d in zip(state, *slopes, strict=True)
        ]
    return state


def export_network_class(network: nj.Run) -> type:
    """Export `network` as plain Python, and return its `Network` class."""
    with tempfile.TemporaryDirectory() as directory:
        return run_path(str(nj.export(network, Path(directory) / "network.py")))["Network"]


def simulate_trajectory(
    network: Any, max_steps: int, state: Sequence[float] = INITIAL_STATE, *, hide_velocities: bool
) -> list:
    """Return the states before the first failure."""
    states = []
    while len(states) < max_steps:
        observation = [x / scale for x, scale in zip(state, OBSERVATION_SCALES, strict=True)]
        state = integrate_control_step(
            state, float(network.act(observation[:: 1 + hide_velocities])[0])
        )
        if abs(state[0]) > 2.4 or max(abs(state[2]), abs(state[4])) > math.radians(36):
            break
        states.append(state)
    return states


def count_passed_starts(network_class: type) -> int:
    """Count the initial states, of 625, from which it balances 1,000 steps without velocities."""
    ranges, fractions = (2.16, 1.35, 0.06283152, 0.15009752), (0.05, 0.25, 0.5, 0.75, 0.95)
    starts = itertools.product(
        *([(2 * fraction - 1) * limit for fraction in fractions] for limit in ranges)
    )
    return sum(
        len(simulate_trajectory(network_class(), 1000, (*x, 0, 0), hide_velocities=True)) == 1000
        for x in starts
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the study's --out")
    parser.add_argument("--max-runs", type=int, default=10, help="solutions of each arm")
    arguments, rows = parser.parse_args(), []
    for task, hide_velocities in (("double-pole", False), ("double-pole-no-velocity", True)):
        solved_runs = [
            x for x in nj.load(arguments.directory / task).runs if x.stopped_by == "target"
        ]
        for arm, runs in itertools.groupby(solved_runs, lambda run: run.cell.labels["name"]):
            runs = list(runs)[: arguments.max_runs]
            networks = [export_network_class(run) for run in runs]
            balanced_count = sum(
                len(simulate_trajectory(x(), 10**5, hide_velocities=hide_velocities)) == 10**5
                for x in networks
            )
            pairs = zip(networks, runs, strict=True) if hide_velocities else ()
            differences = [
                abs(count_passed_starts(network) - run.validation_fitness) for network, run in pairs
            ]
            row = {"Task": task, "Arm": arm, "Last 100,000 steps": f"{balanced_count}/{len(runs)}"}
            rows.append(
                row | {"Starts differ by at most": f"{max(differences):.0f}" if differences else ""}
            )
    print_table(rows)
