"""Translating the config files of neat-python 0.9 and later."""

import math
from typing import Any

from neoljax.base.errors import UsageError
from neoljax.genome.spec import GenomeSpec
from neoljax.storage.configs import neat_python_legacy
from neoljax.storage.configs.builder import ConfigBuilder
from neoljax.storage.configs.config import Config
from neoljax.storage.configs.sections import OPTIONAL, IniSchema, Sections, collect_entries

_FLOAT_ATTRIBUTES = ("weight", "bias", "response")
_FUNCTION_TYPES = ("activation", "aggregation")
_FIELD_BY_SUFFIX = {
    "init_mean": "mean",
    "init_stdev": "stdev",
    "min_value": "low",
    "max_value": "high",
    **{name: name for name in ("mutate_rate", "mutate_power", "replace_rate")},
}
_GENOME_KEYS = {
    **{f"num_{layer}": f"genome.num_{layer}" for layer in ("inputs", "outputs", "hidden")},
    **{
        f"{key_prefix}_{verb}_prob": f"search.{verb}_{gene_type}"
        for key_prefix, gene_type in (("node", "node"), ("conn", "link"))
        for verb in ("add", "delete")
    },
    **{
        f"compatibility_{term}_coefficient": f"search.distance.{term}"
        for term in ("disjoint", "weight")
    },
    **{
        f"{attribute}_{suffix}": f"genome.{attribute}.{field}"
        for attribute in _FLOAT_ATTRIBUTES
        for suffix, field in _FIELD_BY_SUFFIX.items()
    },
    **{f"{function_type}_options": f"genome.{function_type}s" for function_type in _FUNCTION_TYPES},
    **{
        f"{function_type}_mutate_rate": f"genome.{function_type}_mutate_rate"
        for function_type in _FUNCTION_TYPES
    },
}
_TIME_CONSTANT_KEYS = {
    f"time_constant_{suffix}": f"genome.time_constant.{field}"
    for suffix, field in (_FIELD_BY_SUFFIX | {"init_type": "init"}).items()
}
# neat-python's values for omitted keys, under which every time constant stays 1.
_TIME_CONSTANT_DEFAULTS = {
    "mean": 1.0,
    "low": 0.01,
    "high": 10.0,
    **dict.fromkeys(("stdev", "mutate_rate", "mutate_power", "replace_rate"), 0.0),
}
# Config keys whose value is copied unchanged to a setting.
_SETTING_BY_CONFIG_KEY = _GENOME_KEYS | {
    "pop_size": "search.population",
    "compatibility_threshold": "search.compatibility_threshold",
    "survival_threshold": "search.survival",
    "interspecies_crossover_prob": "search.crossover.interspecies",
    **{
        name: f"search.{name}"
        for name in ("max_stagnation", "species_elitism", "elitism", "min_species_size")
    },
}
# The config key that determines a setting, for error messages.
CONFIG_KEY_BY_SETTING = {setting: key for key, setting in _SETTING_BY_CONFIG_KEY.items()} | {
    **{setting: key for key, setting in _TIME_CONSTANT_KEYS.items()},
    **{f"genome.{attribute}.init": f"{attribute}_init_type" for attribute in _FLOAT_ATTRIBUTES},
    **{
        f"genome.{prefix}_{function_type}": f"{function_type}_default"
        for prefix in ("first", "random")
        for function_type in _FUNCTION_TYPES
    },
    **{f"genome.enabled.{verb}_rate": "enabled_mutate_rate" for verb in ("enable", "disable")},
    "genome.connection_fraction": "initial_connection",
    "genome.enabled.initial": "enabled_default",
    "genome.recurrent": "feed_forward",
    "search.minimise": "fitness_criterion",
    "search.mutations": "single_structural_mutation",
    "search.species_fitness": "species_fitness_func",
    "search.surer_mutations": "structural_mutation_surer",
    "search.target_species": "target_num_species",
    "search.threshold_step": "threshold_adjust_rate",
}
# Keys without an equivalent setting, with the reason.
_IGNORED_KEYS = {
    f"compatibility_{suffix}": "genome distance follows neat-python 2.0.0"
    for suffix in ("excess_coefficient", "include_node_genes", "enable_penalty")
}
_THRESHOLD_BOUND_KEYS = ("threshold_min", "threshold_max")
_SCHEMA: IniSchema = {
    "NEAT": {
        "pop_size": None,
        "fitness_criterion": "max",
        "no_fitness_termination": "false",
        "reset_on_extinction": "false",
        **dict.fromkeys(("fitness_threshold", "max_fitness_threshold", "seed"), OPTIONAL),
    },
    "DefaultGenome": {
        **dict.fromkeys((*_GENOME_KEYS, "feed_forward", "enabled_default", "enabled_mutate_rate")),
        "initial_connection": "unconnected",
        "single_structural_mutation": "false",
        "structural_mutation_surer": "default",
        **{f"{function_type}_default": "random" for function_type in _FUNCTION_TYPES},
        **{f"{attribute}_init_type": "gaussian" for attribute in _FLOAT_ATTRIBUTES},
        **{f"enabled_rate_to_{flag}_add": "0" for flag in ("true", "false")},
        **dict.fromkeys((*_TIME_CONSTANT_KEYS, *_IGNORED_KEYS), OPTIONAL),
    },
    "DefaultSpeciesSet": {
        "compatibility_threshold": None,
        **dict.fromkeys(
            ("target_num_species", "threshold_adjust_rate", *_THRESHOLD_BOUND_KEYS), OPTIONAL
        ),
    },
    "DefaultStagnation": {
        "species_fitness_func": "mean",
        "max_stagnation": "15",
        "species_elitism": "0",
    },
    "DefaultReproduction": {
        "elitism": "0",
        "survival_threshold": "0.2",
        "min_species_size": "1",
        **dict.fromkeys(
            ("fitness_sharing", "spawn_method", "interspecies_crossover_prob"), OPTIONAL
        ),
    },
}


def _copy_init_type(builder: ConfigBuilder, attribute: str) -> None:
    distribution = builder.parse_choice(
        f"{attribute}_init_type", "gaussian", "gauss", "normal", "uniform"
    )
    builder.settings[f"genome.{attribute}.init"] = (
        "uniform" if distribution == "uniform" else "gaussian"
    )


def _translate_time_constant_keys(builder: ConfigBuilder) -> None:
    """Select continuous-time nodes if the network is recurrent and a time constant can leave 1."""
    if not builder.settings["genome.recurrent"]:
        reason = "continuous-time nodes need feed_forward = False"
        builder.entries.ignore_keys(*_TIME_CONSTANT_KEYS, reason=reason)
        return
    values = _TIME_CONSTANT_DEFAULTS | {
        field: builder.parse_number(key, -math.inf, math.inf)
        for suffix, field in _FIELD_BY_SUFFIX.items()
        if (key := f"time_constant_{suffix}") in builder
    }
    can_mutate = values["mutate_rate"] and values["mutate_power"]
    if values["mean"] == 1 and not values["stdev"] and not can_mutate:
        reason = "every time constant stays 1; for a CTRNN, set genome.continuous_time=true"
        builder.entries.ignore_keys(*_TIME_CONSTANT_KEYS, reason=reason)
        return
    builder.settings["genome.continuous_time"] = True
    for suffix, field in _FIELD_BY_SUFFIX.items():
        key = f"time_constant_{suffix}"
        builder.copy_setting(key, _TIME_CONSTANT_KEYS[key], str(values[field]))
    if "time_constant_init_type" in builder:
        _copy_init_type(builder, "time_constant")
    builder.entries.key_notes.append(
        "The time_constant_* keys select continuous-time nodes. Set genome.time_step to the "
        f"time step that you pass to CTRNN.advance; its default is {GenomeSpec.time_step:g}."
    )


def _translate_genome_keys(builder: ConfigBuilder) -> None:
    settings = builder.settings
    settings["genome.recurrent"] = not builder.parse_bool("feed_forward")
    builder.copy_initial_connection({})
    for attribute in _FLOAT_ATTRIBUTES:
        _copy_init_type(builder, attribute)
    _translate_time_constant_keys(builder)
    for function_type in _FUNCTION_TYPES:
        options = settings[f"genome.{function_type}s"]
        default = builder.parse_choice(f"{function_type}_default", *options, "random", "none")
        settings[f"genome.random_{function_type}"] = default not in options
        if default in options[1:]:
            settings[f"genome.first_{function_type}"] = default
    is_random = builder.get_text("enabled_default") in ("random", "none")
    settings["genome.enabled.initial"] = (
        0.5 if is_random else float(builder.parse_bool("enabled_default"))
    )
    for verb, flag in (("enable", "true"), ("disable", "false")):
        rate = builder.parse_number("enabled_mutate_rate") + builder.parse_number(
            f"enabled_rate_to_{flag}_add", -1
        )
        # neat-python resamples the flag, which changes it with probability 0.5.
        settings[f"genome.enabled.{verb}_rate"] = min(max(rate, 0), 1) / 2


def _translate_search_keys(builder: ConfigBuilder) -> None:
    is_single = builder.parse_bool("single_structural_mutation")
    builder.settings["search.mutations"] = "single" if is_single else "independent"
    builder.settings["search.surer_mutations"] = (
        is_single
        if builder.get_text("structural_mutation_surer") == "default"
        else builder.parse_bool("structural_mutation_surer")
    )
    if "target_num_species" in builder and builder.get_text("target_num_species") != "none":
        builder.copy_setting("target_num_species", "search.target_species")
        builder.settings["search.threshold_step"] = 0.1
        builder.copy_settings({"threshold_adjust_rate": "search.threshold_step"})
    builder.entries.ignore_keys(
        *_THRESHOLD_BOUND_KEYS, reason="the threshold is adjusted without bounds"
    )
    for key, supported_value in (("fitness_sharing", "normalized"), ("spawn_method", "smoothed")):
        if key in builder and builder.get_text(key) != supported_value:
            builder.entries.ignore_keys(
                key, reason=f"it is always {supported_value}; see search.selection"
            )


def translate_sections(sections: Sections) -> Config:
    """Translate a file of any version, or raise `UsageError` naming a key and its section."""
    section_names = {name.lower() for name in sections}
    if "neat" not in section_names and section_names & {"phenotype", "genetic"}:
        return neat_python_legacy.translate_legacy_sections(sections)
    if "neat" not in section_names:
        raise UsageError("The file has no [NEAT] section. If it is TOML, end its name in .toml.")
    if any("a_init_mean" in table for table in sections.values()):
        raise UsageError(
            "a_init_mean configures spiking (IZNN) neurons. Only rate networks are supported."
        )
    builder = ConfigBuilder(collect_entries(sections, _SCHEMA))
    fitness_criterion = builder.parse_choice("fitness_criterion", "max", "mean", "min")
    if fitness_criterion == "min":
        builder.settings["search.minimise"] = True
    builder.copy_species_fitness()
    builder.copy_settings(_SETTING_BY_CONFIG_KEY)
    _translate_genome_keys(builder)
    _translate_search_keys(builder)
    for key, reason in _IGNORED_KEYS.items():
        builder.entries.ignore_keys(key, reason=reason)
    builder.ignore_reset_on_extinction()
    if not builder.parse_bool("no_fitness_termination"):
        builder.copy_target("max_fitness_threshold")
        builder.copy_target("fitness_threshold")
    if "seed" in builder and builder.get_text("seed") != "none":
        builder.options["seed"] = builder.parse_number("seed", 0, 2**32 - 1, int)
    return builder.build_config(fitness_criterion)


def _format_value(value: object) -> str:
    return " ".join(value) if isinstance(value, list | tuple) else str(value)


def extract_sections(config: Any) -> Sections:
    """Return the current attribute values of a `neat.Config` object, as INI sections."""
    section_objects = (
        config,
        config.genome_config,
        config.species_set_config,
        config.stagnation_config,
        config.reproduction_config,
    )
    sections = {
        name: {
            key: _format_value(getattr(section, key))
            for key in keys
            if hasattr(section, key) and key not in _IGNORED_KEYS
        }
        for (name, keys), section in zip(_SCHEMA.items(), section_objects, strict=True)
    }
    if (fraction := config.genome_config.connection_fraction) is not None:
        sections["DefaultGenome"]["initial_connection"] += f" {fraction}"
    return sections
