"""Measures of lifetime learning: generalization, robustness to damage, and weight convergence."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from neoljax.analysis.recording import MAX_RECORDED_STEPS, record_episode
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.individual import Individual
from neoljax.interactive.networks import resolve_network, score
from neoljax.tasks import Damaged, Task
from neoljax.tasks.skinner import ASSOCIATION_SET_COUNT, SkinnerBox

_MIN_SUCCESS_RATE, _MAX_SETTLED_SPEED_RATIO = 0.8, 0.01


def frozen(network: object) -> Individual:
    """Return the same genome with learning disabled.

    Args:
        network: An `Individual`, a `Run` (its champion) or a `Sweep` (its best champion).
    """
    return resolve_network(network).with_settings({"frozen": True})


@dataclasses.dataclass(frozen=True)
class Learnable:
    """The result of `learnable`.

    Attributes:
        learned: The association sets of the Skinner box that the network learns.
        trained: The association sets on which it evolved.
    """

    learned: frozenset[int]
    trained: frozenset[int]

    @property
    def general(self) -> bool:
        """Whether the network learns every set (sGLA)."""
        return len(self.learned) == ASSOCIATION_SET_COUNT

    @property
    def gla_score(self) -> float:
        """The fraction of the held-out sets that it learns, or NaN if none was held out."""
        held_out_count = ASSOCIATION_SET_COUNT - len(self.trained)
        return len(self.learned - self.trained) / held_out_count if held_out_count else np.nan


def learnable(network: object, *, lifetimes: int = 5, seed: int = 0) -> Learnable:
    """Test a network of the task `skinner` on each of the 256 association sets.

    Args:
        network: As for `frozen`.
        lifetimes: The lifetimes for each set. A set is learned if at least 80% have fitness 1.
        seed: Selects the episodes.

    Returns:
        The sets that the network learns, and those on which it evolved.

    Raises:
        UsageError: If the network has another task, or `lifetimes` is not a positive integer.
    """
    individual = resolve_network(network)
    lifetime_count = validate_number("lifetimes", lifetimes, int, 1) * ASSOCIATION_SET_COUNT
    if not isinstance(task := individual.cell.require_experiment().task, SkinnerBox):
        raise UsageError(
            "Only a network of the task `skinner` has association sets to learn, but "
            f"task={individual.cell.settings['task']}."
        )
    all_sets = {"task.sets": ASSOCIATION_SET_COUNT, "task.skip": 0, "episodes": 1}
    individual = individual.with_settings(all_sets)
    fitness = score(individual, lifetimes=lifetime_count, seed=seed)
    success_rates = (fitness.reshape(-1, ASSOCIATION_SET_COUNT) == 1).mean(0)
    test_task = dataclasses.replace(task, sets=ASSOCIATION_SET_COUNT, skip=0)
    sets = np.asarray(test_task.get_association_set(np.arange(ASSOCIATION_SET_COUNT)))
    learned, trained = sets[success_rates >= _MIN_SUCCESS_RATE], sets[task.skip :][: task.sets]
    return Learnable(frozenset(learned.tolist()), frozenset(trained.tolist()))


def stla_level(results: Iterable[Learnable]) -> int | None:
    """Return the smallest number of training sets at which most networks learn all 256 sets.

    Args:
        results: From `learnable`. Only networks that learn all their training sets, and that have
            a held-out set, are counted.

    Returns:
        That number, or None if there is none.
    """
    is_general_by_count = collections.defaultdict(list)
    for result in results:
        if result.trained <= result.learned and len(result.trained) < ASSOCIATION_SET_COUNT:
            is_general_by_count[len(result.trained)].append(result.general)
    return min(
        (count for count, is_general in is_general_by_count.items() if np.mean(is_general) > 0.5),
        default=None,
    )


@functools.singledispatch
def _remove_damage(task: Task) -> Task:
    return task


_remove_damage.register(Damaged, lambda task: task.base)


def robustness(
    network: object,
    damages: Mapping[str, Mapping[str, object]],
    *,
    static: object = None,
    lifetimes: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Measure the mean fitness of a network and of its controls, intact and under each damage.

    Args:
        network: As for `frozen`.
        damages: Settings of `nj.tasks.Damaged`, by name. Only the settings that are given cause
            damage: `sensor_gain` is 1 unless it is given.
        static: A network that evolved without a rule, as a further control.
        lifetimes: The lifetimes in each mean.
        seed: Selects the episodes, which all rows and columns share.

    Returns:
        One row for `intact` and one for each damage, with the columns `damage`, `plastic`,
        `frozen` and, if it is given, `static`.

    Raises:
        UsageError: If a damage has an unknown or invalid setting.
    """
    arms = {"plastic": resolve_network(network), "frozen": frozen(network)}
    arms |= {} if static is None else {"static": resolve_network(static)}
    base_task = _remove_damage(arms["plastic"].cell.require_experiment().task)
    intact, rows = Experiment(Damaged(base_task, sensor_gain=1.0)), []
    for name, settings in {"intact": {}, **damages}.items():
        task = intact.with_settings({f"task.{key}": value for key, value in settings.items()}).task
        means = {
            arm: float(score(individual, task, lifetimes=lifetimes, seed=seed).mean())
            for arm, individual in arms.items()
        }
        rows.append({"damage": name} | means)
    return pd.DataFrame(rows)


class Settling(NamedTuple):
    """The result of `settling`, with one value for each quarter of an episode.

    Attributes:
        speed: The largest absolute weight change in a step, averaged over the quarter. Shape (4,).
        reward: The sum of the quarter's rewards. Shape (4,).
    """

    speed: np.ndarray
    reward: np.ndarray

    @property
    def settled(self) -> bool:
        """Whether the last quarter's `speed` is at most 1% of the fastest quarter's."""
        return bool(self.speed[-1] <= _MAX_SETTLED_SPEED_RATIO * self.speed.max())


def settling(network: object, *, seed: int = 0) -> Settling:
    """Measure whether a network's weights converge during one complete episode.

    Args:
        network: As for `frozen`.
        seed: Selects the episode.

    Returns:
        The speed of weight change and the reward in each quarter of the episode.

    Raises:
        UsageError: If the task has no episodes, or the episode has fewer than 4 steps.
    """
    individual = resolve_network(network)
    max_steps = max(int(individual.cell.require_experiment().task.step_limit), MAX_RECORDED_STEPS)
    episode = record_episode(individual, seed, max_steps=max_steps)
    speed = np.abs(np.diff(episode.weights, axis=0)).max(1, initial=0)
    if speed.size < 4:
        raise UsageError(
            f"The episode with seed={seed} has {speed.size} steps, but 4 quarters need 4."
        )
    speeds, rewards = (np.array_split(x, 4) for x in (speed, np.diff(episode.returns)))
    return Settling(np.array([x.mean() for x in speeds]), np.array([x.sum() for x in rewards]))
