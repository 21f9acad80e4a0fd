"""`Experiment`: the task, rule, search and encoding of a run, and their settings by dotted key."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from flax import struct

from neoljax.base.display import format_call, format_html_table
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.fan_in import (
    MAX_DENSE_INPUT_COUNT,
    ConnectionDefault,
    compute_scale,
    has_defaults,
    scale_defaults,
)
from neoljax.base.fields import (
    Setting,
    find_setting,
    fixed,
    get_setting_values,
    iterate_settings,
    number,
    parse_setting,
    replace_setting,
    subcomponent,
)
from neoljax.base.typing import Settings
from neoljax.encodings import Decoder, Direct, Encoding
from neoljax.experiment.changed_settings import find_changed_settings
from neoljax.experiment.components import COMPONENT_TYPES, resolve_component
from neoljax.experiment.normalized_inputs import select_normalized_inputs
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.lifetime.descriptors import Descriptor
from neoljax.lifetime.spec import EvaluationSpec, LifetimeConfig
from neoljax.network.activations import Activations
from neoljax.rules import Rule, Static
from neoljax.search import NEAT, AbstractSearch
from neoljax.tasks import Task


@struct.dataclass
class Experiment:
    """The immutable configuration of a run.

    It is a pytree whose leaves are the traced settings, so changing one never recompiles. The
    constructor resolves names; values are validated when a run starts. The name of a component
    may also be an import path, `module:object`.

    Args:
        task: A task, a gymnax or Gymnasium environment, or a task name.
        rule: A learning rule or its name. By default, weights do not change within a lifetime.
        search: A search algorithm or its name. The default is NEAT.
        genome: The initial topology, size limits and gene distributions.
        episodes: Episodes in a lifetime, or None for the task's default.
        write_back: Whether learned weights carry over to later episodes and to offspring.
        encoding: The mapping from genome to network, or its name. The default is direct.
        frozen: Whether to disable learning while keeping the rule's genes and initial weights.

    Raises:
        UsageError: If a name is unknown or cannot be imported.

    Examples:
        >>> experiment = Experiment("cartpole", rule="bcm").with_settings({"rule.rate": 0.01})
        >>> experiment.settings["rule.rate"]
        0.01
    """

    task: Task = struct.field(metadata={"part": True})
    rule: Rule = subcomponent(Static())
    search: AbstractSearch = subcomponent(NEAT())
    genome: GenomeSpec = subcomponent(GenomeSpec())
    episodes: int | None = number(None, "Episodes in a lifetime. By default, the task's.", low=1)
    write_back: bool = fixed(False, "Pass learned weights on to later episodes and to offspring.")
    encoding: Encoding = subcomponent(Direct())
    frozen: bool = fixed(False, "Disable learning, but keep the rule's genes and initial weights.")

    if TYPE_CHECKING:  # the constructor also accepts what `__post_init__` resolves

        def __init__(
            self,
            task: object,
            rule: Rule | str = ...,
            search: AbstractSearch | str = ...,
            genome: GenomeSpec = ...,
            episodes: int | None = ...,
            write_back: bool = ...,
            encoding: Encoding | str = ...,
            frozen: bool = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        for role in COMPONENT_TYPES:
            object.__setattr__(self, role, resolve_component(role, getattr(self, role)))
        self._choose_initial_connection()
        self._scale_defaults()

    def _summarize_settings(self) -> Settings:
        """Return the names of the components, and the settings that differ from their defaults."""
        settings = self.settings
        return {role: settings[role] for role in COMPONENT_TYPES} | find_changed_settings(self)

    def __repr__(self) -> str:
        return format_call("Experiment", self._summarize_settings())

    def _repr_html_(self) -> str:
        return format_html_table("Experiment", self._summarize_settings())

    def _choose_initial_connection(self) -> None:
        """Update a `ConnectionDefault` for the task, the encoding and the search."""
        try:
            if not isinstance(self.genome.initial_connection, ConnectionDefault):
                return
            is_sparse = self.genome.initial_fan_in is not None or (
                self.task.observations.size > MAX_DENSE_INPUT_COUNT
                and self.encoding.has_network
                and not self.encoding.has_substrate
                and self.search.adds_connections
            )
        except Exception:  # an invalid or traced component; validation reports the former
            return
        mode = ConnectionDefault.SPARSE if is_sparse else ConnectionDefault.FULL
        if mode is not self.genome.initial_connection:
            object.__setattr__(self, "genome", replace(self.genome, initial_connection=mode))

    def _scale_defaults(self) -> None:
        """Scale each `FanInDefault` for the task. Settings that the user gave are plain floats."""
        try:
            if not has_defaults(self.genome.weight) and not has_defaults(self.search):
                return
            scale = compute_scale(
                self.encoding.count_fan_in(self.task.observations.size, self.genome)
            )
        except Exception:  # an invalid or traced component; validation reports the former
            return
        # A flax module's initializers already depend on fan-in, and `stdev` multiplies them.
        weight = scale_defaults(
            self.genome.weight, scale, () if self.encoding.has_network else ("stdev",)
        )
        if weight is not self.genome.weight:
            object.__setattr__(self, "genome", replace(self.genome, weight=weight))
        object.__setattr__(self, "search", scale_defaults(self.search, scale))

    @property
    def settings(self) -> Settings:
        """The names of the four components, followed by every setting under its dotted key."""
        return {
            role: component_type.get_name(getattr(self, role))
            for role, component_type in COMPONENT_TYPES.items()
        } | get_setting_values(self)

    @property
    def descriptor_names(self) -> tuple[str, ...]:
        """The descriptors that the search reads on this task, in the order of `Outcome`."""
        return self.search.resolve_for_task(self.task).descriptor_names

    def with_settings(self, settings: Mapping[str, object]) -> "Experiment":
        """Return a copy with some settings changed.

        Args:
            settings: New values by case-insensitive dotted key. A value may be text, as on a
                command line. The keys `task`, `rule`, `search` and `encoding` replace a whole
                component, with its settings, before the other keys apply.

        Raises:
            UsageError: If a key is unknown, or a value has the wrong type or is out of range.
        """
        experiment = self
        for role in COMPONENT_TYPES.keys() & settings.keys():
            experiment = replace_setting(experiment, role, settings[role])
        for key, value in settings.items():
            if key not in COMPONENT_TYPES:
                setting = find_setting(experiment, str(key)) or experiment._match_setting(key)
                value = parse_setting(setting, value)
                if type(value) is not type(setting.value) or value != setting.value:
                    experiment = replace_setting(experiment, setting.key, value)
        return experiment

    def _match_setting(self, key: str) -> Setting:
        """Return the setting that matches `key` ignoring case, or raise `UsageError`."""
        declared = {setting.key: setting for setting in iterate_settings(self)}
        for setting in declared.values():
            if setting.key.lower() == str(key).lower():
                return setting
        role = str(key).partition(".")[0]
        if role not in ("task", "rule", "encoding"):
            raise make_unknown_name_error(
                "setting", key, declared, listed_by="neoljax list settings"
            )
        if component_keys := [name for name in declared if name.startswith(f"{role}.")]:
            raise make_unknown_name_error("setting", key, component_keys)
        raise UsageError(
            f"{key} does not apply: the {role} {self.settings[role]!r} has no settings. "
            f"Choose another {role}, or omit {key}."
        )

    @property
    def schema(self) -> GenomeSchema:
        """The genome settings, resolved for the task, rule, search and encoding."""
        task, rule, spec = self.task, self.rule, self.genome
        is_recurrent, action_mapping = spec.recurrent, spec.action_mapping
        if is_recurrent is None:
            is_recurrent = task.needs_memory or rule.needs_recurrence
        if action_mapping == "auto":
            action_mapping = "bounded" if task.has_raw_actions else "full"
        spec = replace(
            spec,
            scale_inputs=task.needs_scaling if spec.scale_inputs is None else spec.scale_inputs,
            recurrent=is_recurrent,
            action_mapping=action_mapping,
        )
        direct_schema = GenomeSchema(
            spec,
            rule.gene_specs,
            task.observations.size,
            task.actions.size,
            is_recurrent,
            rule.modulatory_probability,
            metric_names=rule.metric_names,
            can_grow=self.search.can_add_genes,
        )
        return self.encoding.build_schema(direct_schema, rule)

    @property
    def episode_count(self) -> int:
        """The number of episodes in a lifetime."""
        return self.task.episodes if self.episodes is None else self.episodes

    @property
    def evaluation_spec(self) -> EvaluationSpec:
        """Everything that an executor needs to score this experiment's genomes."""
        return self.create_evaluation_spec(self.schema)

    def create_evaluation_spec(self, schema: GenomeSchema) -> EvaluationSpec:
        """Return `evaluation_spec` for a caller that already has `schema`."""
        task = self.task
        activations = Activations.from_names(
            schema.spec.activations, scaled=self.genome.scaled_activations
        )
        rule = self.rule.freeze_weights() if self.frozen else self.rule
        decoder = Decoder(
            self.encoding.load_data(),
            schema,
            rule.prepare_for_agent(),
            task.observations,
            task.actions,
            activations,
            task.geometry,
        )
        return EvaluationSpec(
            decoder,
            LifetimeConfig(
                task.resolve_for_platform(None),
                self.episode_count,
                self.write_back,
                recorded_inputs=select_normalized_inputs(self),
            ),
            tuple(map(Descriptor.from_name, self.descriptor_names)),
        )
