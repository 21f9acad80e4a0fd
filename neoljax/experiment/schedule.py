"""`Schedule`: numeric settings of an experiment that change over the generations."""

import functools
import itertools
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from neoljax.base.errors import UsageError, format_user_error
from neoljax.base.fields import iterate_settings, parse_setting, replace_setting, validate_number
from neoljax.base.precision import with_single_precision
from neoljax.experiment.chunk import MAX_CHUNK_GENERATIONS
from neoljax.experiment.components import COMPONENT_TYPES, is_built_in
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.fitness_records import reset_fitness_records
from neoljax.experiment.schedule_syntax import (
    Ranges,
    expand_range,
    get_final_values,
    normalize_ranges,
)
from neoljax.experiment.schedule_window import ScheduleWindow, Specs
from neoljax.experiment.setting_usage import find_leaf_usage
from neoljax.experiment.state import RunState, SearchSpec
from neoljax.experiment.validation import check_experiment, validate_experiment

_SAMPLED_GENERATION_COUNT = 8  # for the constraints of custom components


def set_final_values(experiment: Experiment, ranges: Mapping[str, str]) -> Experiment:
    """Return the validated `experiment` with the last value of each of the normalized `ranges`."""
    if ranges and isinstance(experiment, Experiment):  # validation rejects any other type
        experiment = experiment.with_settings(get_final_values(ranges))
    return validate_experiment(experiment)


def _create_specs(experiment: Experiment) -> Specs:
    return SearchSpec.from_experiment(experiment), experiment.evaluation_spec


def _replace_settings(experiment: Experiment, values: Mapping[str, object]) -> Experiment:
    for key, value in values.items():
        experiment = replace_setting(experiment, key, value)
    return experiment


def _find_extreme_generations(columns: Iterable[np.ndarray], sample_count: int) -> list[int]:
    """Return the generations at which a constraint on the settings is most likely to fail.

    These are the extremes of each setting and of each pair's sum, difference and product, which
    decide every built-in constraint, and `sample_count` evenly spaced generations.
    """
    series = [column.astype(float) for column in columns]
    for first, second in list(itertools.combinations(series, 2)):
        series += [first + second, first - second, first * second]
    samples = np.linspace(0, len(series[0]) - 1, sample_count, dtype=int)
    extremes = [index for x in series for index in (x.argmin(), x.argmax())]
    return np.unique([*samples, *extremes]).tolist()


class Schedule:
    """An experiment whose numeric settings change over the generations, for the functional API.

    Generation `g` uses value `g` of each range, counting from 0, and the last value once the range
    has ended. The values of an integer setting are rounded.

    Args:
        experiment: The source of every other setting.
        ranges: For each dotted key, `lin:START:STOP:COUNT`, `log:START:STOP:COUNT` or a list.
        generations: The COUNT of the ranges that omit it.

    Attributes:
        experiment: The experiment with the final values.

    Raises:
        UsageError: If a range is malformed, a setting is static or is not read in a generation,
            or the settings of a generation are invalid.

    Examples:
        >>> schedule = Schedule(Experiment("cartpole"), {"task.force": "lin:10:2"}, generations=5)
        >>> [schedule.get_experiment(generation).task.force for generation in (0, 1, 4, 9)]
        [10.0, 8.0, 2.0, 2.0]
    """

    @with_single_precision
    def __init__(
        self, experiment: Experiment, ranges: Ranges, *, generations: int | None = None
    ) -> None:
        if generations is not None:
            generations = validate_number("generations", generations, int, 1)
        if not (texts := normalize_ranges(ranges, generations)):
            raise UsageError(f"ranges={ranges!r} schedules no setting. Add one.")
        self.experiment = set_final_values(experiment, texts)
        self._specs = _create_specs(self.experiment)
        self._columns = self._parse_columns(texts)
        self._check_generations()
        fitness_keys = self._find_fitness_keys()
        self.experiment.search.check_schedule(tuple(self._columns), fitness_keys)
        changes = [
            np.diff(self._columns[key], prepend=self._columns[key][0]) for key in fitness_keys
        ]
        self._is_fitness_changed = np.any(changes, 0) if changes else None

    def _parse_columns(self, ranges: Mapping[str, str]) -> dict[str, np.ndarray]:
        """Return each setting's values, up to one generation past the longest range."""
        settings = {setting.key.lower(): setting for setting in iterate_settings(self.experiment)}
        length = max(expand_range(*item).size for item in ranges.items()) + 1
        columns = {}
        for key, text in ranges.items():
            setting, values = settings[key.lower()], expand_range(key, text)
            if setting.metadata.get("pytree_node") is False:
                raise UsageError(
                    f"{setting.key} cannot be scheduled, because it is static: each value needs "
                    "its own compiled program. Set it to one value, or make it an axis of a sweep."
                )
            name = f"The first value in the schedule of {setting.key}"
            if type(parse_setting(setting._replace(key=name), values[0])) is int:
                values = np.floor(values + 0.5).clip(-(2**62), 2**62).astype(np.int64)
            columns[setting.key] = values.take(np.arange(length), mode="clip")
        return columns

    def _check_generations(self) -> None:
        """Check that the settings are valid throughout, and that they change only leaves."""
        structure: object = jax.tree.structure((self._specs[0], self._specs[1].decoder))
        has_custom_code = not all(is_built_in(getattr(self.experiment, x)) for x in COMPONENT_TYPES)
        sample_count = _SAMPLED_GENERATION_COUNT * has_custom_code
        for generation in _find_extreme_generations(self._columns.values(), sample_count):
            values = {key: column[generation].item() for key, column in self._columns.items()}
            try:
                experiment = self.experiment.with_settings(values)
                search_spec, spec = _create_specs(
                    check_experiment(experiment, self.experiment.task)
                )
                if structure != jax.tree.structure((search_spec, spec.decoder)):
                    raise UsageError(
                        "The task's spaces or the genome's structure differ from those of the "
                        "final values, and cannot change within a run. Schedule other settings."
                    )
            except UsageError as error:
                assignments = ", ".join(f"{key}={value}" for key, value in values.items())
                raise UsageError(
                    f"In generation {generation:,}, the schedule sets {assignments}. {error}"
                ) from None

    def _derive_leaves(self, keys: Iterable[str]) -> dict[int, np.ndarray]:
        """Return the values in each generation of the leaves of `Specs` that depend on `keys`."""
        columns = {key: self._columns[key] for key in keys}
        try:
            leaves = jax.tree.leaves(_create_specs(_replace_settings(self.experiment, columns)))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{' and '.join(columns)} cannot be scheduled, because Python code needs one "
                f"concrete value: {format_user_error(error)}. Use JAX operations there."
            ) from error
        pairs = zip(leaves, jax.tree.leaves(self._specs), strict=True)
        return {
            index: np.asarray(leaf, jax.dtypes.result_type(final_leaf))
            for index, (leaf, final_leaf) in enumerate(pairs)
            if leaf is not final_leaf and np.ndim(leaf) > np.ndim(final_leaf)
        }

    def _find_fitness_keys(self) -> list[str]:
        """Return the keys that affect fitness, or raise `UsageError` if one is never read."""
        fitness_keys = []
        for key in self._columns:
            is_lifetime_key = key == "episodes" or key.startswith("task.")
            if is_lifetime_key and not self.experiment.search.is_steady_state:
                fitness_keys.append(key)
                continue
            usage = find_leaf_usage(self.experiment, self._specs)
            indices = self._derive_leaves([key]).keys()
            if indices.isdisjoint(usage.generation):
                raise UsageError(
                    f"{key} cannot be scheduled, because no generation of this experiment reads "
                    "it: it applies only at initialization, or not at all. Set it to one value."
                )
            if is_lifetime_key or not indices.isdisjoint(usage.fitness):
                fitness_keys.append(key)
        return fitness_keys

    @functools.cached_property
    def _leaf_columns(self) -> dict[int, np.ndarray]:
        return self._derive_leaves(self._columns)

    def get_values(self, generations: ArrayLike) -> dict[str, np.ndarray]:
        """Return the value of each scheduled setting in each of the concrete `generations`."""
        indices = np.asarray(generations)
        return {key: column.take(indices, mode="clip") for key, column in self._columns.items()}

    def create_window(self, first_generation: int) -> ScheduleWindow:
        """Return the rows of a chunk that starts at `first_generation`."""
        rows = first_generation + np.arange(MAX_CHUNK_GENERATIONS)
        columns = tuple(self._leaf_columns.values()), self._is_fitness_changed
        return ScheduleWindow(
            tuple(self._leaf_columns), *jax.tree.map(lambda x: x.take(rows, mode="clip"), columns)
        )

    @with_single_precision
    def get_experiment(self, generation: ArrayLike) -> Experiment:
        """Return the experiment of a generation.

        Args:
            generation: A scalar index from 0, which may be traced.

        Returns:
            The experiment with that generation's values. Pass that of generation 0 to `init`.
        """
        values = {key: _take_row(column, generation) for key, column in self._columns.items()}
        return _replace_settings(self.experiment, values)

    @with_single_precision
    def begin_generation(self, state: RunState) -> tuple[Experiment, RunState]:
        """Apply the schedule to the next generation of a run. It can be traced.

        Args:
            state: The result of `init`, `tell`, `step` or `grow`.

        Returns:
            The arguments of `step`, or of `evaluate` and `tell`: the generation's experiment, and
            `state`, without its fitness records if a setting that affects fitness has changed.
        """
        if self._is_fitness_changed is not None:
            should_reset = _take_row(self._is_fitness_changed, state.generation)
            state = reset_fitness_records(self.experiment.search, state, should_reset)
        return self.get_experiment(state.generation), state


def _take_row(column: np.ndarray, generation: ArrayLike) -> ArrayLike:
    """Return a traced row if `generation` is traced, and otherwise a Python scalar."""
    if isinstance(generation, jax.core.Tracer):
        return jnp.take(column, generation, mode="clip")
    return column[min(validate_number("generation", generation, int, 0), column.size - 1)].item()
