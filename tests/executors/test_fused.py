"""The kernels against the portable executor, for each registered task, rule and encoding."""

import chex
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.rules import RULES
from neoljax.rules.features import Feature
from tests.executors.populations import GRAPH_SETTINGS, create_arguments
from tests.helpers import evaluate_on

SHORT_TASK = {"task": "cartpole", "task.max_steps": 15}
SMOOTH_TASK = {"task": "heading", "episodes": 2}


class CustomRule(nj.rules.Rule):
    decay: nj.Gene = nj.Gene(mean=0.1, stdev=0.05, per="node")

    def update(self, synapse):
        change = 0.01 * jnp.sin(synapse.pre) * synapse.post - synapse.genes["decay"] * synapse.trace
        return synapse.weight + change, change


class CustomModule(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return nn.tanh(nn.Dense(2)(nn.gelu(nn.LayerNorm()(nn.Dense(9)(inputs)))))


def score_policy(policy, key):
    return -jnp.square(policy(jax.random.normal(key, (6, 3))) - 0.5).mean()


def create_dataset():
    inputs = np.random.default_rng(0).normal(size=(40, 3))
    return nj.tasks.Dataset.of(inputs, inputs.argmax(1), loss="cross_entropy")


def create_task_settings(name):
    """Return settings for at most 12 steps: chaotic tasks amplify a difference in the last bit."""
    task = nj.tasks.create_task(name)
    settings = GRAPH_SETTINGS | {"task": name, "episodes": 2}
    if task.observations.size * task.actions.size > 2000:
        settings["genome.num_hidden"] = 0
    if hasattr(task, "max_steps"):
        settings["task.max_steps"] = 2 if name == "bipedalwalker" else 12
    return settings


GENERAL_RULES = [
    name
    for name, rule in RULES.items()
    if rule.required_features <= {Feature.MODULATORY_NODES, Feature.REWIRING}
]
GYMNAX = [f"gymnax:{x}" for x in gymnax.registered_envs if x != "MNISTBandit-bsuite"]  # downloads
TASKS = [
    *(name for name in nj.tasks.TASKS if name != "hopper"),
    "damaged:mountaincar-continuous",
    *GYMNAX,
]
CASES = {
    **{f"task {name}": lambda name=name: create_task_settings(name) for name in TASKS},
    **{
        f"rule {name}": lambda name=name: GRAPH_SETTINGS | SMOOTH_TASK | {"rule": name}
        for name in GENERAL_RULES
    },
    "modulated t-maze": lambda: (
        GRAPH_SETTINGS | {"task": "tmaze", "task.trials": 3, "rule": "modulated"}
    ),
    "custom rule": lambda: (
        GRAPH_SETTINGS | SMOOTH_TASK | {"rule": CustomRule(), "genome.recurrent": True}
    ),
    "dataset": lambda: GRAPH_SETTINGS | {"task": create_dataset()},
    "fitness function": lambda: GRAPH_SETTINGS | {"task": nj.tasks.Fitness(3, 2, score_policy)},
    "descriptors": lambda: (
        GRAPH_SETTINGS | SHORT_TASK | {"search": "map-elites", "genome.recurrent": True}
    ),
    "hyperneat": lambda: GRAPH_SETTINGS | SHORT_TASK | {"encoding": "hyperneat", "rule": "bcm"},
    "iterated": lambda: GRAPH_SETTINGS | SHORT_TASK | {"encoding": "hyperneat", "rule": "iterated"},
    "es-hyperneat": lambda: SHORT_TASK | {"encoding": "es-hyperneat"},
    "mlp": lambda: SHORT_TASK | {"encoding": "mlp", "rule": "abcd", "rule.rate": 0.1},
    "flax": lambda: SHORT_TASK | {"encoding": nj.encodings.Flax(CustomModule()), "rule": "hebb"},
    "mushroom-body": lambda: {
        "task": "forager",
        "task.max_steps": 40,
        "encoding": "mushroom-body",
        "rule": "dopamine",
    },
    "vector": lambda: {"task": "sphere", "encoding": "vector"},
    "large network": lambda: (
        GRAPH_SETTINGS | SHORT_TASK | {"genome.num_hidden": 300, "rule": "hebb"}
    ),
}
# These amplify a difference in the last bit in a few lanes. See test_rounding.py.
CHAOTIC_CASES = (
    "task bipedalwalker",
    "task cartpole-shifting",
    "rule bcm",
    "rule abcd",
    "rule dopamine",
)
DEFAULT_CASES = ("modulated t-maze",)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in DEFAULT_CASES)) for x in CASES]
)
def test_kernels_match_portable(name):
    with jax.numpy_rank_promotion("allow"):  # some of gymnax's environments need it
        arguments = create_arguments(CASES[name]())
        actual, expected = evaluate_on("cpu", *arguments), evaluate_on("portable", *arguments)
        scalar = evaluate_on("fused", *arguments)
    assert np.isfinite(expected.fitness).any()
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, scalar, expected)
    for outcome in (actual, scalar):
        is_close = jax.tree.map(
            lambda x, y: np.isclose(x, y, 1e-3, 1e-4, equal_nan=True), outcome, expected
        )
        assert np.all(jax.tree.leaves(is_close), 0).mean() >= (0.75 if name in CHAOTIC_CASES else 1)
