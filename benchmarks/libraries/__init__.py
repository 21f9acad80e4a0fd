"""One adapter for each compared library. Each module's `measure_case` runs a `Case`."""

import dataclasses
import time
from collections.abc import Callable

SOLVED_FITNESS, TEST_EPISODE_COUNT, EPISODE_STEPS = 475, 100, 500

# The gymnax id of each task that TensorNEAT can also run, by its name in neoljax.
TASKS = {
    "cartpole": "CartPole-v1",
    "xor": None,
    "mountaincar": "MountainCar-v0",
    "mountaincar-continuous": "MountainCarContinuous-v0",
    "gymnax:Acrobot-v1": "Acrobot-v1",
    "gymnax:Pendulum-v1": "Pendulum-v1",
}

# TensorNEAT's defaults, which every library is configured with.
ADD_NODE = DELETE_NODE = 0.1
ADD_CONNECTION = DELETE_CONNECTION = 0.2
MUTATE_RATE, MUTATE_POWER, REPLACE_RATE, VALUE_LIMIT = 0.2, 0.15, 0.015, 5.0
SURVIVAL, ELITISM, MAX_SPECIES = 0.1, 2, 10
COMPATIBILITY_THRESHOLD, WEIGHT_DISTANCE = 2.0, 0.4
# The tanh of neoljax and neat-python is tanh(2.5 (bias + response * sum)). This factor on the
# response and on every scale of the bias makes it TensorNEAT's unscaled tanh.
TANH_SCALE = 0.4


@dataclasses.dataclass(frozen=True)
class Case:
    """A benchmark case. Generation 0 warms up, and generations 1 to `generations` are timed."""

    population: int
    max_nodes: int
    max_links: int
    seeds: int
    rule: str = "none"
    generations: int = 20
    default_speciation: bool = False  # use neoljax's speciation instead of the other libraries'
    task: str = "cartpole"
    executor: str = "auto"


@dataclasses.dataclass
class Trace:
    """One seed's measurements by generation. On CartPole, a return is also a step count."""

    seconds: list[float] = dataclasses.field(default_factory=list)
    mean: list[float] = dataclasses.field(default_factory=list)
    solved_generation: int | None = None  # the first whose best genome passes the test episodes

    def record_generation(
        self, start_time: float, mean: float, compute_test_fitness: Callable[[], float]
    ) -> None:
        """Append a generation. The test of its best genome is not timed."""
        self.seconds.append(time.perf_counter() - start_time)
        self.mean.append(float(mean))
        if self.solved_generation is None and compute_test_fitness() >= SOLVED_FITNESS:
            self.solved_generation = len(self.seconds) - 1
