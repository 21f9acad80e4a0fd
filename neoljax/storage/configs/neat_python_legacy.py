"""Translating the config files of neat-python 0.5 to 0.8, with [phenotype] and [genetic]."""

from neoljax.base.errors import UsageError
from neoljax.storage.configs.builder import ConfigBuilder
from neoljax.storage.configs.config import Config
from neoljax.storage.configs.sections import OPTIONAL, IniSchema, Sections, collect_entries

_INITIAL_RESPONSE = 4.924273  # of each new node; those versions' activations are unscaled
_PHENOTYPE_KEYS = {
    "input_nodes": "genome.num_inputs",
    "output_nodes": "genome.num_outputs",
    "hidden_nodes": "genome.num_hidden",
    "weight_stdev": "genome.weight.stdev",
}
_GENETIC_KEYS = {
    "pop_size": "search.population",
    **{f"prob_{verb}_node": f"search.{verb}_node" for verb in ("add", "delete")},
    **{f"prob_{verb}_conn": f"search.{verb}_link" for verb in ("add", "delete")},
    **{
        f"prob_mutate_{attribute}": f"genome.{attribute}.mutate_rate"
        for attribute in ("bias", "response")
    },
    **{
        f"{attribute}_mutation_power": f"genome.{attribute}.mutate_power"
        for attribute in ("weight", "bias", "response")
    },
}
_COMPATIBILITY_KEYS = {
    "compatibility_threshold": "search.compatibility_threshold",
    **{f"{term}_coefficient": f"search.distance.{term}" for term in ("disjoint", "weight")},
}
_SETTING_BY_CONFIG_KEY = (_PHENOTYPE_KEYS | _GENETIC_KEYS | _COMPATIBILITY_KEYS) | {
    "prob_mutate_activation": "genome.activation_mutate_rate",
    "activation_functions": "genome.activations",
    "max_stagnation": "search.max_stagnation",
    "survival_threshold": "search.survival",
    "elitism": "search.elitism",
}
_SPECIES_AGE_KEYS = ("old_threshold", "youth_threshold", "old_penalty", "youth_boost")
_THRESHOLD_ADJUSTMENT_KEYS = ("compatibility_change", "species_size")
_COMMON_SCHEMA: IniSchema = {
    "phenotype": {
        **dict.fromkeys((*_PHENOTYPE_KEYS, "min_weight", "max_weight", "feedforward")),
        **dict.fromkeys(
            ("initial_connection", "fully_connected", "activation_functions", "nn_activation"),
            OPTIONAL,
        ),
    },
    "genetic": {
        **dict.fromkeys(
            (*_GENETIC_KEYS, "prob_mutate_weight", "prob_replace_weight", "prob_toggle_link")
        ),
        "prob_mutate_activation": "0",
        **dict.fromkeys(("max_fitness_threshold", "reset_on_extinction"), OPTIONAL),
    },
    "genotype compatibility": {
        **dict.fromkeys(_COMPATIBILITY_KEYS),
        **dict.fromkeys(("excess_coefficient", "compatibility_change"), OPTIONAL),
    },
}
_SCHEMA_UNTIL_0_6: IniSchema = {
    **_COMMON_SCHEMA,
    "genetic": {**_COMMON_SCHEMA["genetic"], "elitism": None},
    "species": {
        **dict.fromkeys(("survival_threshold", "max_stagnation")),
        "species_fitness_func": "mean",
        **dict.fromkeys((*_SPECIES_AGE_KEYS, "species_size"), OPTIONAL),
    },
}
_SCHEMA_FROM_0_7: IniSchema = {
    **_COMMON_SCHEMA,
    "Types": dict.fromkeys(("stagnation_type", "reproduction_type"), OPTIONAL),
    "DefaultStagnation": dict.fromkeys(("species_fitness_func", "max_stagnation")),
    "DefaultReproduction": dict.fromkeys(("elitism", "survival_threshold")),
}


def _translate_structure_keys(builder: ConfigBuilder) -> None:
    builder.settings["genome.recurrent"] = not builder.parse_bool("feedforward")
    for key, older_key in (
        ("initial_connection", "fully_connected"),
        ("activation_functions", "nn_activation"),
    ):
        if key not in builder and older_key not in builder:
            raise UsageError(f"{key} is missing from [phenotype]. Add it.")
    if "initial_connection" in builder:
        builder.copy_initial_connection(
            {
                "fully_connected": "full_direct",
                "partial": "partial_direct",
                "fs_neat": "fs_neat_hidden",
            }
        )
    else:
        builder.settings["genome.initial_connection"] = (
            "full_direct" if builder.parse_bool("fully_connected") else "fs_neat_hidden"
        )
    if "activation_functions" not in builder:
        is_tanh = builder.parse_choice("nn_activation", "exp", "tanh") == "tanh"
        builder.settings["genome.activations"] = ("tanh" if is_tanh else "sigmoid",)
    builder.settings |= {"genome.scaled_activations": False, "genome.random_activation": True}


def _translate_attribute_keys(builder: ConfigBuilder) -> None:
    for attribute in ("weight", "bias", "response"):  # the weight range clips all three
        builder.copy_setting("min_weight", f"genome.{attribute}.low")
        builder.copy_setting("max_weight", f"genome.{attribute}.high")
    mutate_probability = builder.parse_number("prob_mutate_weight")
    replace_probability = builder.parse_number("prob_replace_weight")  # conditional on a mutation
    toggle_probability = builder.parse_number("prob_toggle_link")
    builder.settings |= {
        "genome.weight.mutate_rate": mutate_probability * (1 - replace_probability),
        "genome.weight.replace_rate": mutate_probability * replace_probability,
        "genome.bias.stdev": 0.0,
        "genome.bias.replace_rate": 0.0,
        "genome.response.mean": _INITIAL_RESPONSE,
        "genome.response.high": max(_INITIAL_RESPONSE, builder.settings["genome.response.high"]),
        "genome.enabled.enable_rate": toggle_probability,
        "genome.enabled.disable_rate": toggle_probability,
        "search.crossover.disabled_in_one": 0.5,
        "search.species_elitism": 0,
    }


def translate_legacy_sections(sections: Sections) -> Config:
    """Translate a file, or raise `UsageError` naming a key and its section."""
    schema = _SCHEMA_UNTIL_0_6 if "species" in map(str.lower, sections) else _SCHEMA_FROM_0_7
    builder = ConfigBuilder(entries := collect_entries(sections, schema))
    builder.copy_settings(_SETTING_BY_CONFIG_KEY)
    builder.copy_species_fitness()
    _translate_structure_keys(builder)
    _translate_attribute_keys(builder)
    entries.ignore_keys(*_SPECIES_AGE_KEYS, reason="species age is not tracked")
    entries.ignore_keys(*_THRESHOLD_ADJUSTMENT_KEYS, reason="see search.target_species")
    for key in ("stagnation_type", "reproduction_type"):
        if key in builder and not builder.get_text(key).startswith("default"):
            entries.ignore_keys(key, reason="the behavior of the default class is used")
    entries.ignore_keys("excess_coefficient", reason="genome distance follows neat-python 2.0.0")
    builder.ignore_reset_on_extinction()
    builder.copy_target("max_fitness_threshold")
    return builder.build_config()
