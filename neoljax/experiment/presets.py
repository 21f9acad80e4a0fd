"""Presets for other programs, papers and families of tasks, and `configure`, which applies them."""

import functools
from collections.abc import Callable, Mapping

from neoljax.base.registry import get_registry_entry
from neoljax.base.typing import Settings
from neoljax.experiment.components import COMPONENT_PREFIXES, COMPONENT_TYPES, select_components
from neoljax.experiment.experiment import Experiment
from neoljax.tasks import BipedalWalker, DoublePoleNoVelocity, Task

_FAITHFUL_INPUTS = {"genome.normalize_inputs": "off", "genome.initial_connection": "full_direct"}
_CONSTANT_GENE = {"stdev": 0, "mutate_rate": 0, "replace_rate": 0}
_WALKER_FALL_PENALTY = 100


def _prefix_keys(prefix: str, **settings: object) -> Settings:
    return {f"{prefix}.{name}": value for name, value in settings.items()}


@functools.singledispatch
def _get_neat_2002_task_settings(task: Task) -> Settings:
    """Return the settings that Stanley and Miikkulainen (2002) change for `task`."""
    return {}


@_get_neat_2002_task_settings.register
def _get_double_pole_no_velocity_settings(task: DoublePoleNoVelocity) -> Settings:
    return {
        **_prefix_keys("search", population=1000, add_node=0.01, add_link=0.3, survival=0.4),
        **_prefix_keys("search", compatibility_threshold=4),
        "search.distance.weight": 3,
        "genome.weight.mutate_power": 1.8,
    }


def _get_neat_2002_settings(experiment: Experiment) -> Settings:
    """Return Stanley and Miikkulainen's settings, with the details of Stanley's program."""
    return {
        **_FAITHFUL_INPUTS,
        "genome.initial_self_links": False,
        "task.score": "2002",
        **_prefix_keys("genome", activations="sigmoid", bias_input=True, scale_inputs=False),
        **_prefix_keys("genome.bias", mean=0, **_CONSTANT_GENE),
        **_prefix_keys("genome.response", mean=4.9 / 5, **_CONSTANT_GENE),  # our sigmoid takes 5z
        **_prefix_keys("genome.weight", init="uniform", stdev=0.5, low=-8, high=8, noise="uniform"),
        **_prefix_keys("genome.weight", mutate_rate=0.9, replace_rate=0.1, mutate_power=2.5),
        **_prefix_keys("genome.enabled", enable_rate=0, disable_rate=0),
        **_prefix_keys(
            "search", mutations="exclusive", add_node=0.03, add_link=0.05, mutate_values=0.8
        ),
        **_prefix_keys("search", delete_node=0, delete_link=0, link_attempts=20, new_link_scale=1),
        **_prefix_keys(
            "search.crossover", rate=0.75, interspecies=0.001, average=0.4, unmutated=0.2
        ),
        **_prefix_keys(
            "search.crossover", mix_enabled=1, disabled_in_one=0.75, disabled_in_both=0.75
        ),
        **_prefix_keys("search.distance", formula="2002", disjoint=1, excess=1, weight=0.4),
        **_prefix_keys("search.distance", normalise_from=0),
        "search.link_from_outputs": experiment.task.needs_memory,
        **_prefix_keys("search", speciation="2002", compatibility_threshold=3, target_species=0),
        **_prefix_keys("search", selection="2002", survival=0.2, min_species_size=0),
        **_prefix_keys("search", elitism=1, elite_species_size=6, species_fitness="max"),
        **_prefix_keys("search", max_stagnation=15, species_elitism=1, population_stagnation=20),
        "search.limit_size": False,
        **_get_neat_2002_task_settings(experiment.task),
    }


def _get_neat_python_settings(experiment: Experiment) -> Settings:
    """Return the settings of neat-python 2.0.0 in its XOR example."""
    float_gene = {
        "mean": 0,
        "stdev": 1,
        "low": -30,
        "high": 30,
        "mutate_power": 0.5,
        "replace_rate": 0.1,
    }
    return {
        **_FAITHFUL_INPUTS,
        **_prefix_keys("genome", activations="sigmoid", scale_inputs=False),
        **_prefix_keys("genome.weight", mutate_rate=0.8, **float_gene),
        **_prefix_keys("genome.bias", mutate_rate=0.7, **float_gene),
        **_prefix_keys("genome.enabled", enable_rate=0.005, disable_rate=0.005),
        **_prefix_keys("search", mutations="independent", mutate_values=1),
        **_prefix_keys("search", add_node=0.2, delete_node=0.2, add_link=0.5, delete_link=0.5),
        **_prefix_keys("search", link_attempts=1, new_link_scale=1, link_from_outputs=False),
        **_prefix_keys("search", split_disabled=True, share_node_ids=False),
        **_prefix_keys("search.crossover", rate=1, interspecies=0, average=0, unmutated=0),
        **_prefix_keys(
            "search.crossover", mix_enabled=1, disabled_in_one=0.875, disabled_in_both=1
        ),
        **_prefix_keys("search.distance", formula="neat-python", disjoint=1, weight=0.5),
        **_prefix_keys(
            "search", speciation="neat-python", compatibility_threshold=3, target_species=0
        ),
        **_prefix_keys("search", selection="neat-python", survival=0.2, min_species_size=2),
        **_prefix_keys("search", elitism=2, elite_species_size=1, species_fitness="max"),
        **_prefix_keys("search", max_stagnation=20, species_elitism=2, population_stagnation=0),
        "search.limit_size": False,
    }


def _get_neol_settings(experiment: Experiment) -> Settings:
    """Return the NEOL reference's settings: with a rule, weights mutate 16 times less often."""
    plastic_settings = _prefix_keys("genome.weight", mutate_rate=0.05, replace_rate=0.02)
    return {
        **_get_neat_python_settings(experiment),
        **(plastic_settings if experiment.rule.is_plastic else {}),
        **_prefix_keys(
            "genome", activations="clamped", squash_outputs=True, preactivation_limit=50
        ),
        "genome.action_mapping": "unit",
        **_prefix_keys("genome.enabled", enable_rate=0.015, disable_rate=0.015),
        **_prefix_keys("search", population=100, elitism=10),
        **_prefix_keys("rule", rate=0.0025, reward_scale=0.001, weight_limit=10),
        "episodes": 1,
        "write_back": True,
    }


def _get_soltoggio_settings(experiment: Experiment) -> Settings:
    """Return the settings of Soltoggio et al.: a node is tanh of half its sum, with no bias."""
    return {
        **_FAITHFUL_INPUTS,
        **_prefix_keys("genome.bias", mean=0, **_CONSTANT_GENE),
        **_prefix_keys("genome.response", mean=0.2),  # our tanh takes 2.5z
        **_prefix_keys("genome.weight", low=-10, high=10),
        **_prefix_keys("search", population=300, add_node=0.1, add_link=0.3, limit_size=False),
    }


def _get_fly_settings(experiment: Experiment) -> Settings:
    """Return the OpenAI-ES settings of the mushroom-body study."""
    return _FAITHFUL_INPUTS | _prefix_keys(
        "search", strategy="Open_ES", population=16, noise=0.4, optimiser="sgd", step_size=0.384
    )


def _get_self_reward_settings(experiment: Experiment) -> Settings:
    """Return our reconstruction of the poster "EitOR": a dense CPPN, binned by radius and size."""
    task = experiment.settings["task"]
    return {
        **_FAITHFUL_INPUTS,
        "encoding.form": "dense",
        **_prefix_keys("search.x", name="radius", high=8),
        "search.least_fitness": -40 if task == "cue-tmaze" else 0,
        "rule.window": 8 if task == "shared-grid" else 4,
        "rule.reward_scale": 0.1 if task in ("cartpole-steps", "mountaincar-saved") else 1,
    }


def _get_sphere_settings(experiment: Experiment) -> Settings:
    """Return the settings of CMA-ME on the task `sphere`, with the usual 50 x 50 cells."""
    bins = {"low": -51.2, "high": 51.2, "bins": 50}
    return {
        **_prefix_keys("search.x", name="behaviour0", **bins),
        **_prefix_keys("search.y", name="behaviour1", **bins),
        "search.population": 80,
    }


def _get_odneat_settings(experiment: Experiment) -> Settings:
    """Return the genome settings of NEAT 2002, with the weight mutation of Silva et al."""
    return {
        **{
            key: value
            for key, value in _get_neat_2002_settings(experiment).items()
            if key.startswith("genome.")
        },
        **_prefix_keys("genome.weight", mutate_rate=0.1, mutate_power=0.5, noise="gaussian"),
        **_prefix_keys("genome.weight", replace_rate=0, low=-10, high=10),
        "search.new_link_scale": 1,
    }


def _get_cgneat_settings(experiment: Experiment) -> Settings:
    """Return the settings of cgNEAT's CPPNs, whose output activations stay tanh."""
    return _FAITHFUL_INPUTS | _prefix_keys(
        "genome", activations="tanh,gauss,sin,identity", random_activation=True, fixed_outputs=True
    )


def _get_locomotion_settings(experiment: Experiment) -> Settings:
    """Return the settings for legged tasks: CMA-ES over a linear policy that starts at zero."""
    task = experiment.task
    step_cost, episode_settings = task.get_survival_reward(), {}
    if isinstance(task, BipedalWalker):
        # Standing still avoids the penalty, so an episode of full length must cost as much.
        step_cost = _WALKER_FALL_PENALTY / task.step_limit
        # CMA-ES selects the better half, so on one terrain it tolerates falls in the other half.
        episode_settings = {"episodes": 3}
    return {
        **_prefix_keys("genome", activations="clamped", normalize_inputs="all"),
        "genome.weight.stdev": 0,
        "genome.bias.stdev": 0,
        **_prefix_keys("search", population=32, noise=0.1, averages=7, step_cost=step_cost),
        **episode_settings,
    }


def _get_minatar_settings(experiment: Experiment) -> Settings:
    """Return the settings for MinAtar: truncation selection over a linear policy.

    Normalization amplifies the cells that are rarely set, so a new weight for one changes the
    action in those few states and nowhere else.
    """
    return {
        "encoding.layers": 0,
        "genome.normalize_inputs": "all",
        **_prefix_keys("genome.weight", stdev=0.05, mutate_rate=0, replace_rate=0.02),
        **_prefix_keys("genome.bias", **_CONSTANT_GENE),
        **_prefix_keys("search", population=128, survival=0.1),
        **_prefix_keys("search", max_species=1, target_species=0, limit_size=False),
        "search.crossover.rate": 0,
    }


_PRESET_COMPONENTS = {
    "minatar": {"encoding": "mlp"},
    "locomotion": {"search": "es"},
    "odneat": {"search": "odneat"},
    "cgneat": {"search": "cgneat"},
    "self-reward": {"rule": "pha", "search": "cma-me", "encoding": "es-hyperneat"},
    "sphere": {"search": "cma-me", "encoding": "vector"},
    "fly": {"rule": "dopamine", "search": "es", "encoding": "mushroom-body"},
}
PRESETS: dict[str, Callable[[Experiment], Settings]] = {
    "neat-2002": _get_neat_2002_settings,
    "neat-python": _get_neat_python_settings,
    "neol": _get_neol_settings,
    "odneat": _get_odneat_settings,
    "cgneat": _get_cgneat_settings,
    "soltoggio": _get_soltoggio_settings,
    "fly": _get_fly_settings,
    "self-reward": _get_self_reward_settings,
    "sphere": _get_sphere_settings,
    "locomotion": _get_locomotion_settings,
    "minatar": _get_minatar_settings,
}


def create_base_experiment(settings: Mapping[str, object], preset: str | None) -> Experiment:
    """Return an experiment of the components that `settings`, or else `preset`, names."""
    preset_components = _PRESET_COMPONENTS.get(str(preset).strip().lower(), {})
    return Experiment(**select_components({**preset_components, **settings}))


def configure(settings: Mapping[str, object], *, preset: str | None = None) -> Experiment:
    """Build an experiment from a flat dictionary of settings.

    Args:
        settings: Values by dotted key, as for `Experiment.with_settings`. The keys `task`, `rule`,
            `search` and `encoding` choose the components, and a run requires `task`.
        preset: The name of a preset, whose values `settings` overrides. Its settings for
            components that the experiment does not have are ignored.

    Returns:
        The experiment. Settings are checked against each other only when a run starts.

    Raises:
        UsageError: If the preset, a component name or a key is unknown, or a value is invalid.

    Examples:
        >>> configure({"task": "cartpole", "rule": "bcm"}, preset="neol").rule.rate
        0.0025
    """
    experiment = create_base_experiment(settings, preset)
    overrides = {key: value for key, value in settings.items() if key not in COMPONENT_TYPES}
    if preset is not None:
        declared = experiment.settings
        overrides = {
            key: value
            for key, value in get_registry_entry("preset", preset, PRESETS)(experiment).items()
            if key in declared or not key.startswith(COMPONENT_PREFIXES)
        } | overrides
    return experiment.with_settings(overrides)
