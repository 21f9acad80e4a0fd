"""The rtNEAT experiments whose checkpoint keys are recorded.

An rtNEAT checkpoint holds the state of every running episode, so its keys include the fields of
the task's state class and the structure of the agent's state.
"""

import neoljax as nj
from tests.golden import custom_components

_AGENT_VARIANTS = {
    "cartpole-hebb": {"task": "cartpole", "rule": "hebb"},
    "cartpole-bcm": {"task": "cartpole", "rule": "bcm"},
    "cartpole-shifting-abcd": {"task": "cartpole-shifting", "rule": "abcd"},
    "cartpole-modulated": {"task": "cartpole", "rule": "modulated"},
    "cartpole-bounded": {"task": "cartpole", "rule": "bounded"},
    "cartpole-structural": {"task": "cartpole", "rule": "structural"},
    "cartpole-bcm-mlp": {"task": "cartpole", "rule": "bcm", "encoding": "mlp"},
    "cartpole-iterated-hyperneat": {
        "task": "cartpole",
        "rule": "iterated",
        "encoding": "hyperneat",
    },
    "cartpole-hebb-es-hyperneat": {"task": "cartpole", "rule": "hebb", "encoding": "es-hyperneat"},
    "convex-gradient": {"task": "convex", "rule": "gradient"},
    "sphere-vector": {"task": "sphere", "encoding": "vector"},
    "forager-dopamine-mushroom-body": {
        "task": "forager",
        "rule": "dopamine",
        "encoding": "mushroom-body",
    },
}
EXTRA_NAMES = ("damaged:cartpole", "gymnax:CartPole-v1", "dataset", "custom", *_AGENT_VARIANTS)
_POPULATION_SIZE = 5  # the default of task.robots
_TASK_SETTINGS = {"shared-grid": {"task.agents": _POPULATION_SIZE}}
_TASK_FACTORIES = {"dataset": custom_components.make_dataset, "custom": custom_components.Tracking}


def make_rtneat_experiment(name):
    """Build the experiment for a built-in task's name, or for one of `EXTRA_NAMES`."""
    task = _TASK_FACTORIES[name]() if name in _TASK_FACTORIES else name
    settings = _AGENT_VARIANTS.get(name, {"task": task}) | _TASK_SETTINGS.get(name, {})
    return nj.configure(settings | {"search": "rtneat", "search.population": _POPULATION_SIZE})
