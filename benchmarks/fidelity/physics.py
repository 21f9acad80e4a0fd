"""Compare the lander, walker and hopper with Gymnasium's, per step and under its controllers.

python -m benchmarks.physics [flight] [heuristics] [start] [hopper]
"""

import argparse

import numpy as np
from scipy import stats

from benchmarks.references import gymnasium_parity


def compare_flight() -> None:
    """Print the largest observation error in 50 steps of random actions, from the same start."""
    for name in gymnasium_parity.GYMNASIUM_IDS:
        errors = np.array(
            [gymnasium_parity.measure_flight_error(name, seed) for seed in range(100)]
        )
        print(f"{name}: median {np.median(errors):.1e}, {np.sum(errors < 1e-3)} of 100 within 1e-3")


def compare_heuristics() -> None:
    """Print the mean returns over 200 episodes, with their standard errors."""
    for name in gymnasium_parity.GYMNASIUM_IDS:
        returns = (
            gymnasium_parity.compute_jax_returns(name, 200),
            gymnasium_parity.compute_gymnasium_returns(name, 200),
        )
        print(
            name,
            "neoljax, Gymnasium:",
            *(f"{x.mean():.1f} ± {stats.sem(x):.1f}" for x in returns),
            flush=True,
        )


def compare_walker_start() -> None:
    """Print how the walker controller's mean return depends on the solution of the first steps."""
    errors = np.array([gymnasium_parity.measure_first_step_error(seed) for seed in range(500)])
    print(f"random first actions: {np.sum(errors < 0.01)} of 500 within 0.01 rad")
    returns = gymnasium_parity.compute_jax_returns("bipedalwalker", 200, box2d_start=False)
    print(f"neoljax, first step converged: {returns.mean():.1f} ± {stats.sem(returns):.1f}")
    returns = gymnasium_parity.compute_gymnasium_returns("bipedalwalker", 200, 10)
    print(f"Gymnasium, first steps converged: {returns.mean():.1f} ± {stats.sem(returns):.1f}")


def compare_hopper() -> None:
    """Compare whole episodes of random actions on MJX, from Gymnasium's initial states."""
    max_errors, matching_end_count, seconds = gymnasium_parity.measure_hopper_errors(20)
    print(
        f"hopper: errors of observation and reward {max_errors}, "
        f"{matching_end_count} of 20 terminations equal"
    )
    print(f"XLA: {seconds[0]:.0f} s to compile, then {1 / np.median(seconds):,.0f} steps/s")
    errors, speed = gymnasium_parity.measure_hopper_kernel_errors(256)
    print(
        f"kernel: median error {np.median(errors):.1e}, largest {errors.max():.1e}, "
        f"{speed:,.0f} steps/s"
    )


if __name__ == "__main__":
    sections = {
        "flight": compare_flight,
        "heuristics": compare_heuristics,
        "start": compare_walker_start,
        "hopper": compare_hopper,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    for name in parser.parse_args().sections or sections:
        sections[name]()
