"""The golden cases. After changing one, run `scripts/generate_golden_fixtures.py NAME`.

Compilation dominates their cost, so each case combines a task, a rule, a search and an encoding.
"""

import neoljax as nj
from tests.golden import custom_components
from tests.golden.drivers import ContentCase, PopulationCase, RunCase, TeamCase

# Rates at which every genetic operator, and so its random stream, acts within six generations.
_MUTATION = {
    "search.add_node": 0.4,
    "search.add_link": 0.6,
    "search.delete_node": 0.15,
    "search.delete_link": 0.15,
}
_CROSSOVER = {
    "search.crossover.rate": 0.7,
    "search.crossover.interspecies": 0.4,
    "search.crossover.unmutated": 0.3,
    "search.crossover.mix_enabled": 0.5,
}
_NEAT = {"search.population": 16, "search.compatibility_threshold": 1.5} | _MUTATION | _CROSSOVER
_RTNEAT = _NEAT | {"search": "rtneat", "search.population": 8, "search.maturity": 12}
_ES = {"search": "es", "search.population": 8}
_SHORT_EPISODES = {"task.max_steps": 30}
_SHORT_MAZE = {"task.trials": 6, "task.move_at": 3, "task.move_spread": 1}
_SWARM = {
    "search.maturity": 10,
    "search.store_size": 4,
    "search.tabu_size": 4,
    "search.random_share": 0.3,
    "search.crossover.rate": 0.7,
    "task.side": 1.0,
    "task.radio_range": 0.6,
    "task.first_energy": 2.0,
    "task.most_energy": 4.0,
    "task.max_steps": 10,
} | _MUTATION
_CGNEAT = {
    "search.population": 4,
    "search.slots": 2,
    "search.pool_size": 3,
    "search.pool_share": 0.25,
    "search.random_share": 0.25,
    "search.archive_from": 4,
    "search.archive_size": 4,
}
_FORAGER = {"task": "forager", "task.max_steps": 150, "task.period": 40}

_SEARCH_CASES = [
    RunCase(
        "neat-cartpole-bcm",
        {"task": "cartpole", "rule": "bcm"} | _NEAT | _SHORT_EPISODES,
        exports_network=True,
    ),
    RunCase(
        "neat-pruning-double-pole-plain-hebb",
        {"task": "double-pole", "rule": "plain-hebb", "search.pruning.phased": True}
        | {"search.pruning.headroom": 0.5, "search.pruning.stall": 0, "search.pruning.patience": 2}
        | {"search.pruning.delete_node": 0.6}
        | _NEAT
        | _SHORT_EPISODES,
    ),
    # A genome gains at most one node per generation, so filling the first capacity takes longer.
    RunCase(
        "neat-capacity-cartpole-no-velocity",
        {"task": "cartpole-no-velocity", "task.max_steps": 12, "search.population": 6}
        | {"search.add_node": 1, "search.delete_node": 0, "search.delete_link": 0}
        | {"search.elitism": 0, "search.target_species": 1, "search.max_stagnation": 100},
        saved_generation=27,
        final_generation=30,
    ),
    RunCase(
        "neat-exam-double-pole-no-velocity",
        {"task": "double-pole-no-velocity"} | _NEAT | _SHORT_EPISODES,
    ),
    RunCase(
        "rtneat-cartpole-shifting-abcd",
        {"task": "cartpole-shifting", "rule": "abcd", "task.at": 6, "task.base.max_steps": 15}
        | _RTNEAT,
        executor="portable",
    ),
    RunCase(
        "rtneat-shared-grid-oja",
        {"task": "shared-grid", "rule": "oja", "task.agents": 8, "task.food": 12, "task.side": 6}
        | _SHORT_EPISODES
        | _RTNEAT,
        executor="portable",
    ),
    RunCase(
        "odneat-aggregation",
        {"task": "aggregation", "search": "odneat"}
        | _SWARM
        | {"task.radio_range": 0.25, "task.first_energy": 1.0, "task.most_energy": 50.0},
        executor="portable",
    ),
    RunCase(
        "es-mountaincar-continuous-abcd-mlp",
        {"task": "mountaincar-continuous", "rule": "abcd", "rule.random_weights": True}
        | {"encoding": "mlp", "encoding.width": 3}
        | _ES
        | _SHORT_EPISODES,
        exports_network=True,
    ),
    RunCase(
        "es-simple-ga-heading-plain-hebb",
        {"task": "heading", "rule": "plain-hebb", "task.scored_steps": 10}
        | {"search.strategy": "SimpleGA"}
        | _ES
        | _SHORT_EPISODES,
    ),
    RunCase(
        "map-elites-bipedalwalker",
        {"task": "bipedalwalker", "task.max_steps": 10, "search": "map-elites"}
        | {"search.population": 8, "search.x.low": 90, "search.x.high": 106, "search.x.bins": 4}
        | {"search.y.high": 3.5, "search.y.bins": 4, "search.crossover.rate": 0.5}
        | _MUTATION,
    ),
    RunCase(
        "exponential-weights-convex-gradient",
        {"task": "convex", "task.rounds": 10, "rule": "gradient", "write_back": True}
        | {"search": "exponential-weights", "search.population": 8, "search.worst": -20}
        | {"search.best": 0, "genome.initial_connection": "partial_direct"},
        executor="portable",
    ),
    RunCase(
        "custom-search-custom-task",
        {"search.population": 12, "search.mutations": "single"} | _MUTATION,
        make_components=lambda: {
            "task": custom_components.Tracking(),
            "search": custom_components.Truncation(),
        },
        executor="portable",
    ),
]

_PRESET_CASES = [
    RunCase("preset-neat-2002-xor", {"task": "xor"} | _NEAT, preset="neat-2002"),
    RunCase(
        "preset-neat-python-mountaincar-oja",
        {"task": "mountaincar", "rule": "oja", "search.population": 16, "task.max_steps": 30}
        | {"task.goal": -0.42, "genome.activations": "sigmoid,relu"}
        | {"genome.aggregations": "sum,max"},
        preset="neat-python",
    ),
    RunCase(
        "preset-neol-lunarlander-hebb",
        {"task": "lunarlander", "rule": "hebb", "search.population": 16, "search.elitism": 2}
        | {"episodes": 2}
        | _SHORT_EPISODES,
        preset="neol",
    ),
    RunCase(
        "preset-soltoggio-tmaze-modulated",
        {"task": "tmaze", "rule": "modulated"} | _NEAT | _SHORT_MAZE,
        preset="soltoggio",
    ),
    RunCase(
        "preset-odneat-navigation",
        {"task": "navigation"} | _SWARM,
        preset="odneat",
        executor="portable",
    ),
    RunCase(
        "preset-cgneat-weapons", {"task": "weapons", "search.whim": 0.3} | _CGNEAT, preset="cgneat"
    ),
    RunCase(
        "preset-fly-forager",
        _FORAGER | {"search.population": 8},
        preset="fly",
        exports_network=True,
    ),
    RunCase(
        "preset-self-reward-cue-tmaze",
        {"task": "cue-tmaze", "search.population": 8, "search.emitters": 2, "episodes": 3}
        | {"encoding.max_hidden": 4, "search.x.bins": 3, "search.y.bins": 3},
        preset="self-reward",
        exports_network=True,
    ),
    RunCase(
        "preset-sphere",
        {"task": "sphere", "task.size": 4, "search.population": 8, "search.emitters": 2}
        | {"search.x.bins": 4, "search.y.bins": 4},
        preset="sphere",
        executor="portable",
        exports_network=True,
    ),
]

# The homing mazes start with small weights: otherwise every agent crashes in every trial.
_RULE_AND_ENCODING_CASES = [
    RunCase(
        "hyperneat-boxes",
        {"task": "boxes", "task.images": 3, "encoding": "hyperneat"} | _NEAT,
    ),
    RunCase(
        "hyperneat-tmaze-homing-iterated",
        {"task": "tmaze-homing", "rule": "iterated", "encoding": "hyperneat", "encoding.width": 3}
        | _NEAT
        | _SHORT_MAZE
        | {"search.population": 48, "encoding.weight_limit": 0.5, "rule.rate": 0.01},
        exports_network=True,
    ),
    RunCase(
        "es-hyperneat-cartpole-steps-dqn",
        {"task": "cartpole-steps", "task.max_steps": 15, "rule": "dqn", "rule.arm": "random"}
        | {"rule.buffer": 8, "rule.batch": 2, "rule.exploration": 0.3, "episodes": 2}
        | {"encoding": "es-hyperneat", "encoding.max_hidden": 4}
        | _NEAT,
    ),
    RunCase(
        "hyperneat-mountaincar-saved-pha",
        {"task": "mountaincar-saved", "task.goal": -0.45, "rule": "pha", "rule.arm": "self"}
        | {"encoding": "hyperneat", "encoding.width": 3, "episodes": 2}
        | _NEAT
        | _SHORT_EPISODES,
        executor="portable",
    ),
    RunCase(
        "double-tmaze-bounded", {"task": "double-tmaze", "rule": "bounded"} | _NEAT | _SHORT_MAZE
    ),
    RunCase(
        "double-tmaze-homing-structural",
        {"task": "double-tmaze-homing", "rule": "structural", "rule.interval.mean": 3}
        | {"rule.averaging.mean": 0.5, "rule.grow_above.mean": 0.2}
        | _NEAT
        | _SHORT_MAZE
        | {"search.population": 48, "genome.weight.stdev": 0.3, "genome.bias.stdev": 0.05},
    ),
    RunCase(
        "skinner-modulated-per-link",
        {"task": "skinner", "task.sets": 2, "task.sweeps": 2, "task.temperature": 0.5}
        | {"rule": "modulated", "rule.shared": False}
        | _NEAT,
    ),
]

_TASK_CASES = [
    RunCase(
        "lunarlander-continuous",
        {"task": "lunarlander-continuous"} | _NEAT | _SHORT_EPISODES,
        executor="portable",
    ),
    RunCase(
        "lunarlander-shifting",
        {"task": "lunarlander-shifting", "task.at": 10, "task.base.max_steps": 30} | _NEAT,
    ),
    RunCase(
        "damaged-cartpole",
        {"task": "damaged:cartpole", "task.base.max_steps": 30, "task.motor_shift": 1} | _NEAT,
    ),
    RunCase(
        "hopper-host",
        {"task": "hopper", "task.max_steps": 10} | _NEAT,
        executor="host",
        required_module="mujoco",
    ),
    RunCase(
        "hopper-mjx",
        {"task": "hopper", "task.max_steps": 3} | _NEAT,
        executor="portable",
        required_module="mujoco.mjx",
    ),
    RunCase(
        "gymnasium-pendulum-hebb",
        {"task": "gymnasium:Pendulum-v1", "rule": "hebb", "episodes": 2} | _NEAT | _SHORT_EPISODES,
        executor="host",
    ),
    RunCase(
        "gymnax-pendulum",
        {"task": "gymnax:Pendulum-v1"} | _NEAT | _SHORT_EPISODES,
        executor="portable",
    ),
    RunCase(
        "dataset-flax",
        _ES | {"search.strategy": "Open_ES"},
        make_components=lambda: {
            "task": custom_components.make_dataset(),
            "encoding": nj.encodings.Flax(custom_components.Perceptron()),
        },
        exports_network=True,
    ),
    RunCase(
        "fitness-function",
        _NEAT,
        make_components=lambda: {
            "task": nj.tasks.Fitness(2, 1, custom_components.compute_noisy_fitness)
        },
    ),
]


def _make_interface():
    return {"task": nj.tasks.Interface(inputs=2, outputs=1)}


_CONTAINER_CASES = [
    # Its static settings equal those of neat-cartpole-bcm, so the two share compiled programs.
    RunCase(
        "sweep-cartpole-bcm",
        {"task": "cartpole", "rule": "bcm"} | _NEAT | _SHORT_EPISODES,
        grid={"rule.rate": [0.0, 0.1]},
    ),
    PopulationCase("population", _NEAT, make_components=_make_interface),
    TeamCase("team", _RTNEAT | {"rule": "bcm"}, make_components=_make_interface),
    ContentCase("content", _CGNEAT | {"task": "weapons"}, preset="cgneat"),
]

CASES = {
    case.name: case
    for case in (
        *_SEARCH_CASES,
        *_PRESET_CASES,
        *_RULE_AND_ENCODING_CASES,
        *_TASK_CASES,
        *_CONTAINER_CASES,
    )
}
