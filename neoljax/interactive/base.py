"""The state and the checkpoints of a search that the caller's own loop drives."""

import json
import os
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self, cast

import jax
import numpy as np

from neoljax.base.display import format_call
from neoljax.base.fan_in import ConnectionDefault, FanInDefault, compute_scale
from neoljax.base.stored_keys import flatten_state, restore_state
from neoljax.base.text import StorageError
from neoljax.base.typing import JsonDict
from neoljax.executors.compilation import evict_compiled_programs
from neoljax.executors.registry import EXECUTORS
from neoljax.experiment import generation, growth
from neoljax.experiment.components import COMPONENT_TYPES
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.identity import (
    find_changed_code,
    format_identities,
    parse_identities,
    reuse_identities,
)
from neoljax.experiment.normalized_inputs import (
    reject_requested_normalization,
    select_normalized_inputs,
)
from neoljax.experiment.plan import Cell
from neoljax.experiment.prefetch import predict_next_capacity, start_prefetch
from neoljax.experiment.state import GenerationStats, RunState
from neoljax.experiment.validation import validate_experiment
from neoljax.genome.capacity import choose_initial_capacity
from neoljax.results.run import (
    History,
    concatenate_histories,
    convert_to_history,
    make_empty_history,
)
from neoljax.runner import devices
from neoljax.search.base import AbstractSearch, SearchState
from neoljax.storage.checkpoint import Checkpoint
from neoljax.storage.files import check_output_path
from neoljax.storage.migrations import get_added_settings


class InteractiveRun[SearchT: AbstractSearch, StateT: SearchState]:
    """The state and the history of a run, which can be saved and restored.

    Attributes:
        experiment: The validated experiment.
    """

    _checkpoint_key: ClassVar[str] = "population"

    @reuse_identities()
    def __init__(self, experiment: Experiment, seed: int) -> None:
        self.experiment = validate_experiment(experiment)
        reason = f"a {type(self).__name__} does not run the episodes whose observations it needs"
        reject_requested_normalization(self.experiment, reason)
        if select_normalized_inputs(self.experiment):
            self.experiment = self.experiment.with_settings({"genome.normalize_inputs": "off"})
        is_wide = compute_scale(self.experiment.task.observations.size) < 1
        self._scaled_keys = {
            key
            for key, value in experiment.settings.items()
            if (is_wide and isinstance(value, FanInDefault)) or value is ConnectionDefault.SPARSE
        }
        capacity = choose_initial_capacity(self.experiment.schema, self._search.population)
        devices.compute_max_runs_per_device(  # raises if the run does not fit
            self.experiment, capacity, EXECUTORS["cpu"], devices.find_devices(None)[:1]
        )
        evict_compiled_programs()
        self._cell = Cell.from_experiment(self.experiment)
        self._state = generation.init(self.experiment, seed)
        self._history_chunks = [make_empty_history()]
        self._prefetch_future: Future | None = None

    def __repr__(self) -> str:
        settings = self._cell.settings
        fields = {"search": settings["search"], "population": self._search.population}
        return format_call(type(self).__name__, fields | {"generation": self.generation})

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_prefetch_future": None}  # a future cannot be copied

    @property
    def _search(self) -> SearchT:
        return cast(SearchT, self.experiment.search)

    @property
    def _search_state(self) -> StateT:
        return cast(StateT, self._state.search)

    @property
    def generation(self) -> int:
        """The number of completed generations."""
        return int(self._state.generation)

    @property
    def history(self) -> History:
        """An array of shape `(generation,)` for each column, as in `Run.history`."""
        self._history_chunks = [concatenate_histories(self._history_chunks)]
        return self._history_chunks[0]

    def _update_search_state(self, **changes: object) -> None:
        self._state = replace(self._state, search=self._search_state.replace(**changes))

    def _finish_generation(self, state: RunState, stats: GenerationStats) -> None:
        """Advance to `state`, add `stats` to the history, and grow the capacity if needed."""
        self._state = state
        self._history_chunks.append(
            convert_to_history(jax.tree.map(lambda x: np.asarray(x)[None], stats))
        )
        if growth.needs_growth(self.experiment, state):
            if self._prefetch_future:
                self._prefetch_future.result()
            self._state, self._prefetch_future = growth.grow(self.experiment, state), None
        elif not self._prefetch_future:
            self._prefetch_next_capacity()

    def _prefetch_next_capacity(self) -> None:
        """Call `_compile_programs` in the background, once the genomes approach their capacity."""
        experiment, state = self.experiment, self._state
        genomes = jax.device_get(generation.ask(state))
        gene_counts = genomes.nodes.count.max(), genomes.links.count.max()
        if capacity := predict_next_capacity(experiment.schema, genomes.capacity, gene_counts):
            self._prefetch_future = start_prefetch(
                lambda: self._compile_programs(growth.resize_state(experiment, state, capacity))
            )

    def _compile_programs(self, state: RunState) -> None:
        """Call the jitted functions on `state`, which is on the host, and discard the results."""

    def _get_metadata(self) -> JsonDict:
        """Return the subclass's state that a checkpoint stores besides the arrays."""
        raise NotImplementedError

    def _restore_metadata(self, metadata: JsonDict) -> None:
        """Restore the result of `_get_metadata`, after the arrays and the experiment."""
        raise NotImplementedError

    def _format_setting_name(self, key: str) -> str:
        return key

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write a checkpoint for `restore`.

        Args:
            path: The file to write.
            overwrite: Whether to replace an existing file.

        Raises:
            UsageError: If `path` exists and `overwrite` is false, or it cannot be written.
        """
        metadata = {self._checkpoint_key: self._cell.settings_text} | self._get_metadata()
        metadata["identities"] = format_identities(self._cell.identities)
        checkpoint = Checkpoint(metadata, self.history, flatten_state(self._state))
        checkpoint.write_file(check_output_path(path, overwrite=overwrite))

    def restore(self, path: str | os.PathLike, *, allow_changed_code: bool = False) -> Self:
        """Continue from a checkpoint that `save` wrote with the same class and settings.

        Args:
            path: The checkpoint file.
            allow_changed_code: Continue although the code of a rule, an activation or the search
                has changed.

        Returns:
            This object.

        Raises:
            UsageError: If the file is damaged, or its settings, data or code differ. The message
                names each changed setting with both values.
        """
        checkpoint = Checkpoint.from_file(Path(path).expanduser())
        if self._checkpoint_key not in checkpoint.metadata:
            raise StorageError(f"{path} was not saved by a {self._checkpoint_key}.")
        saved_settings, saved_fingerprints = json.loads(checkpoint.metadata[self._checkpoint_key])
        # Defaults that have changed since take their saved values, unless the user set them.
        changes = get_added_settings(saved_settings, self._cell.settings)
        changes |= {key: x for key, x in saved_settings.items() if key in self._scaled_keys}
        cell = Cell.from_experiment(validate_experiment(self.experiment.with_settings(changes)))
        changed_settings = cell.find_changed_settings(saved_settings)
        differences = [
            f"{self._format_setting_name(key)} was {saved_value!r} and is {value!r}"
            for key, (saved_value, value) in changed_settings.items()
        ]
        components = [
            x for x in COMPONENT_TYPES if saved_fingerprints.get(x) != cell.fingerprints.get(x)
        ]
        if not differences and not allow_changed_code:
            saved_identities = parse_identities(checkpoint.metadata.get("identities", {}))
            components += find_changed_code(saved_identities, cell.identities)
        if components:
            differences.append(
                f"the code or data of the {' and the '.join(dict.fromkeys(components))} differs"
            )
        if differences:
            raise StorageError(
                f"{path} was not saved by a {self._checkpoint_key} with these settings: "
                f"{'; '.join(differences)}."
            )
        template = self._state
        if changes:  # a former default can change the structure of the state
            template = growth.compute_state_shapes(
                cell.require_experiment(), generation.ask(template).capacity
            )
        self._state = restore_state(template, checkpoint.state)
        self._history_chunks = [checkpoint.history]
        self.experiment, self._cell = cell.require_experiment(), cell
        self._restore_metadata(checkpoint.metadata)
        return self
