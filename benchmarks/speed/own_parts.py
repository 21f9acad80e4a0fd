"""Compare the speed of a custom task and rule with their built-in equivalents, in a sweep.

python -m benchmarks.own_parts
"""

import argparse

import jax.numpy as jnp
from jax import Array

import neoljax as nj


class CustomCartPole(nj.tasks.Task):
    """CartPole, with the textbook equations."""

    gravity: float = 9.8
    observations = nj.tasks.CartPole().observations
    actions = nj.tasks.Discrete(2)
    step_limit = 500

    def sin_cos(self, angle: Array) -> tuple:
        return jnp.sin(angle), jnp.cos(angle)

    def reset(self, key: Array, episode: Array) -> tuple:
        names = ("position", "velocity", "angle", "spin")
        return tuple(nj.random.uniform(nj.random.fold(key, name), -0.05, 0.05) for name in names)

    def observe(self, state: tuple) -> tuple:
        return state

    def step(self, state: tuple, action: Array, key: Array) -> tuple:
        position, velocity, angle, angular_velocity = state
        sin, cos = self.sin_cos(angle)
        force_per_mass = (
            jnp.where(action == 1, 10.0, -10.0) + 0.05 * angular_velocity**2 * sin
        ) / 1.1
        angular_acceleration = (self.gravity * sin - cos * force_per_mass) / (
            0.5 * (4 / 3 - 0.1 * cos**2 / 1.1)
        )
        acceleration = force_per_mass - 0.05 * angular_acceleration * cos / 1.1
        position, angle = position + 0.02 * velocity, angle + 0.02 * angular_velocity
        terminated = (jnp.abs(position) > 2.4) | (jnp.abs(angle) > 0.20944)
        return (
            (
                position,
                velocity + 0.02 * acceleration,
                angle,
                angular_velocity + 0.02 * angular_acceleration,
            ),
            1.0,
            terminated,
        )


class CustomCartPoleWithSinCos(CustomCartPole):
    """The same, with `nj.sin_cos`."""

    def sin_cos(self, angle: Array) -> tuple:
        return nj.sin_cos(angle)


class CustomBCM(nj.rules.Rule):
    """The BCM rule, with a sliding threshold in the trace."""

    rate: float = 0.01

    def update(self, synapse: nj.rules.Synapse) -> tuple:
        threshold = 0.98 * synapse.trace + 0.02 * synapse.post**2
        weight_change = synapse.reward * synapse.post * (synapse.post - threshold) * synapse.pre
        return jnp.clip(synapse.weight + self.rate * weight_change, -30, 30), threshold


CASES = {
    "Both built in": ("cartpole", "bcm"),
    "Own rule": ("cartpole", CustomBCM()),
    "Own task and rule": (CustomCartPole(), CustomBCM()),
    "The same, with `nj.sin_cos`": (CustomCartPoleWithSinCos(), CustomBCM()),
}


def main() -> None:
    rates: dict[str, list[float]] = {name: [] for name in CASES}
    for _ in range(5):  # interleaved, so that background load affects all cases equally
        for name, components in CASES.items():
            experiment = nj.Experiment(*components, nj.NEAT(population=1024))
            sweep = nj.sweep(experiment, {"rule.rate": [0.001, 0.01]}, seeds=4, generations=20)
            assert {run.executor for run in sweep.runs} == {"cpu"}
            rates[name].append(sweep.table["env_steps"].sum() / sweep.run_seconds)
    print("| Case | M steps/s | Share |\n| --- | --- | --- |")
    baseline = max(rates["Both built in"])
    for name, case_rates in rates.items():
        print(f"| {name} | {max(case_rates) / 1e6:.1f} | {max(case_rates) / baseline:.0%} |")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
