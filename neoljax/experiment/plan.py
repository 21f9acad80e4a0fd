"""The plan of a run or sweep: its experiments, seeds and budget."""

import dataclasses
import functools
import hashlib
import json
import types
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from jaxtyping import Int

from neoljax.base.errors import UsageError
from neoljax.base.fields import INT_MAX, iterate_settings, validate_number
from neoljax.base.fingerprints import compute_fingerprint
from neoljax.base.typing import Settings
from neoljax.experiment.components import COMPONENT_TYPES
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.identity import (
    Identities,
    compute_identities,
    identify_activations,
    identify_component,
)
from neoljax.experiment.schedule import Schedule
from neoljax.experiment.validation import check_experiment

MAX_RUNS = 1_000_000
SINGLE_RUN_CHECKPOINT = -1  # the number of the file that `evolve` writes
_ENCODER = msgspec.json.Encoder(enc_hook=float, order="sorted")  # the hook is for `FanInDefault`


@dataclasses.dataclass(frozen=True)
class Budget:
    """The stop conditions of a run, which ends at the first one that it reaches."""

    generations: int | None = None
    target: float | None = None
    steps: int | None = None

    @classmethod
    def from_limits(
        cls, generations: object = None, target: object = None, steps: object = None
    ) -> "Budget":
        """Return a validated budget: 100 generations if `generations` and `steps` are None."""
        generations = 100 if generations is None and steps is None else generations
        return cls(
            None if generations is None else validate_number("generations", generations, int, 1),
            None if target is None else validate_number("target", target, float),
            None if steps is None else validate_number("steps", steps, int, 1, 2**53),
        )

    def compute_remaining(self, generations: int, steps: int) -> tuple[int, float]:
        """Return the generations and steps that remain after those given."""
        return (self.generations or INT_MAX) - generations, (self.steps or np.inf) - steps

    def find_exhausted_limit(self, generations: int, steps: int) -> str | None:
        """Return `"steps"` or `"generations"` if that limit has been reached, or else None."""
        remaining_generations, remaining_steps = self.compute_remaining(generations, steps)
        return (
            "steps"
            if remaining_steps <= 0
            else "generations"
            if remaining_generations <= 0
            else None
        )

    def find_passed_limit(self, steps: Int[np.ndarray, "generations"]) -> str | None:
        """Return the limit that would have stopped a run with these `steps` before its end."""
        return self.find_exhausted_limit(steps.size - 1, steps[:-1].sum()) if steps.size else None


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """One experiment of a plan.

    Attributes:
        labels: Its value on each axis of a sweep, or its name.
        settings: Every setting, by dotted key.
        fingerprints: The digest of the data of each component that holds data.
        base_experiment: The experiment before `overrides`. None if the cell was read from a file
            without the custom code or data that it needs.
        missing_component_error: The error message for when `experiment` is None.
        identities: The digests of its custom code.
        notes: One message for each time that it was resumed with changed code.
        changed_code: If it was read from a file, the components whose code is not the saved code.
        overrides: Parsed settings that are applied at the first use of `experiment`, because
            reading a large sweep's results does not need its experiments.
        schedule: The range of each scheduled setting, as text. `settings` has the final values.
    """

    labels: Settings
    settings: Settings
    fingerprints: dict[str, str]
    base_experiment: Experiment | None = dataclasses.field(repr=False)
    missing_component_error: str = ""
    identities: Identities = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    changed_code: tuple[str, ...] = ()
    overrides: Settings = dataclasses.field(default_factory=dict, repr=False)
    schedule: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_experiment(cls, experiment: Experiment, labels: Settings | None = None) -> "Cell":
        """Return the cell of a validated experiment."""
        fingerprints = {
            role: fingerprint
            for role in COMPONENT_TYPES
            if (fingerprint := compute_fingerprint(getattr(experiment, role)))
        }
        return cls(
            labels or {},
            experiment.settings,
            fingerprints,
            experiment,
            identities=compute_identities(experiment),
        )

    @functools.cached_property
    def experiment(self) -> Experiment | None:
        """The experiment, or None if its custom code or data is missing."""
        if self.base_experiment is None or not self.overrides:
            return self.base_experiment
        experiment = self.base_experiment.with_settings(self.overrides)
        return check_experiment(experiment, self.base_experiment.task)

    @functools.cached_property
    def identity(self) -> str:
        """A digest that is equal for cells that compute the same results."""
        settings = {key: value for key, value in self.settings.items() if value is not None}
        programs = {name: identity.program for name, identity in self.identities.items()}
        content = settings, self.fingerprints, programs, self.schedule
        return hashlib.sha256(_ENCODER.encode(content)).hexdigest()

    @property
    def settings_text(self) -> str:
        """The settings and the fingerprints as JSON, which no library upgrade changes."""
        settings = {key: value for key, value in self.settings.items() if value is not None}
        return json.dumps([settings, self.fingerprints], sort_keys=True)

    def find_changed_settings(self, saved: Settings) -> dict[str, tuple[object, object]]:
        """Return the saved and the current value of each setting that differs from `saved`.

        A later release has more settings, but an optional one that `saved` omits must stay unset.
        """
        current = json.loads(self.settings_text)[0]
        optional_keys = (
            setting.key
            for setting in iterate_settings(self.require_experiment())
            if isinstance(setting.annotation, types.UnionType)
        )
        return {
            key: (saved.get(key), current.get(key))
            for key in sorted({*saved, *optional_keys}, key=lambda key: ("." in key, key))
            if saved.get(key) != current.get(key)
        }

    def with_schedule(self, ranges: Mapping[str, str]) -> "Cell":
        """Return a copy whose `schedule` has those of `ranges` that are settings of this cell."""
        if not ranges:
            return self
        keys = {key.lower(): key for key in self.settings}
        schedule = {keys[key.lower()]: x for key, x in ranges.items() if key.lower() in keys}
        return dataclasses.replace(self, schedule=schedule)

    @functools.cached_property
    def resolved_schedule(self) -> Schedule | None:
        """The schedule, or None without one. It raises `UsageError` if the schedule is invalid."""
        return Schedule(self.require_experiment(), self.schedule) if self.schedule else None

    def require_experiment(self) -> Experiment:
        """Return the experiment, or raise `UsageError` if a custom component is missing."""
        if self.experiment is None:
            raise UsageError(self.missing_component_error)
        return self.experiment

    def get_unchanged_experiment(self) -> Experiment:
        """Return the experiment, or raise `UsageError` if its networks now compute differently."""
        experiment = self.require_experiment()
        identities = identify_activations(experiment) | {
            role: identity
            for role in ("rule", "encoding")
            if (identity := identify_component(role, getattr(experiment, role), experiment.task))
        }
        for name in identities.keys() & self.identities.keys():
            if identities[name].program != self.identities[name].program:
                raise UsageError(
                    f"The code of the {name}, or a global that it reads, has changed since this "
                    "network evolved. Restore it, or make the value a field of the component."
                )
        return experiment


@dataclasses.dataclass(frozen=True)
class SweepBase:
    """The arguments that a sweep's cells share, from which `resume` builds further cells.

    Attributes:
        settings: The preset, the names of the components, and the settings that the user chose.
        object_roles: The roles that were given as objects, which a name may not rebuild.
        object_settings: The settings of the shared objects, before a preset or an axis changed any.
    """

    settings: Settings
    object_roles: tuple[str, ...] = ()
    object_settings: Settings = dataclasses.field(default_factory=dict)

    def with_object_roles(self, requests: Iterable[Mapping[str, object]]) -> "SweepBase":
        """Return a copy that also has the roles for which one of `requests` holds an object."""
        roles = {
            role
            for request in requests
            for role in COMPONENT_TYPES
            if not isinstance(request.get(role, ""), str)
        }
        return dataclasses.replace(self, object_roles=tuple(sorted(roles.union(self.object_roles))))


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every cell with every seed: run `i` is cell `i // len(seeds)`, seed `i % len(seeds)`.

    Attributes:
        kind: `run` or `sweep`.
        base: None for a single run, and for a sweep that release 0.1.0 stored.
        checkpoint_numbers: The number of each run's file, if the plan has been extended.
    """

    kind: str
    cells: tuple[Cell, ...]
    seeds: tuple[int, ...]
    budget: Budget
    base: SweepBase | None = None
    checkpoint_numbers: tuple[int, ...] = ()

    def get_checkpoint_number(self, index: int) -> int:
        """Return the number of the checkpoint file of run `index`."""
        if self.checkpoint_numbers:
            return self.checkpoint_numbers[index]
        return SINGLE_RUN_CHECKPOINT if self.kind == "run" else index

    @property
    def schedule(self) -> dict[str, str]:
        """The range of each setting that is scheduled in any cell."""
        return {key: text for cell in self.cells for key, text in cell.schedule.items()}

    @property
    def run_count(self) -> int:
        """The length of `runs`."""
        return len(self.cells) * len(self.seeds)

    @property
    def runs(self) -> list[tuple[Cell, int]]:
        """The cell and the seed of each run."""
        return [(cell, seed) for cell in self.cells for seed in self.seeds]
