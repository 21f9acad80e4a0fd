"""PPO and SAC from rejax on neoljax tasks, at equal steps. Needs the `baselines` extra."""

import importlib.util

import jax
import numpy as np
import optax
from jaxtyping import Array, PyTree

from neoljax.base.errors import UsageError
from neoljax.base.installation import format_install_command
from neoljax.base.precision import with_single_precision
from neoljax.base.registry import get_registry_entry
from neoljax.base.streams import Stream
from neoljax.base.typing import JsonDict, Settings
from neoljax.studies.baseline_environment import BLOCK_SIZE, BatchedEnvironment
from neoljax.tasks import Task

_TEST_EPISODE_COUNT = 100
_LEARNING_RATE = 2e-3  # it decays linearly to 0
# By algorithm. A larger budget runs more environments at once, and makes no more updates.
_MAX_ITERATION_COUNTS = {"ppo": 125, "sac": 125_000}
_SETTINGS: dict[str, Settings] = {
    "ppo": {
        "agent_kwargs": {"activation": "tanh"},
        "max_grad_norm": 0.5,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 16,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "ent_coef": 0.01,
        "reward_scale": 0.02,  # rejax clips a value's change at 0.2
    },
    "sac": {
        "batch_size": 128,
        "buffer_size": 10**6,
        "polyak": 0.98,
        "gamma": 0.99,
        "target_entropy_ratio": 0.3,  # for discrete actions
    },
}
ALGORITHMS = tuple(_SETTINGS)


def is_rejax_installed() -> bool:
    """Return whether the `baselines` extra is installed."""
    return importlib.util.find_spec("rejax") is not None


def _create_settings(algorithm: str, steps: int) -> Settings:
    """Return rejax's settings for the fewest whole iterations that take at least `steps`."""
    settings = get_registry_entry("baseline", algorithm, _SETTINGS)
    rollout_length = settings.get("num_steps", 1)
    block_count = -(-steps // (_MAX_ITERATION_COUNTS[algorithm] * rollout_length * BLOCK_SIZE))
    env_count = block_count * BLOCK_SIZE
    iteration_count = -(-steps // (env_count * rollout_length))
    update_count = (
        iteration_count * settings.get("num_epochs", 1) * settings.get("num_minibatches", 1)
    )
    return settings | {
        "num_envs": env_count,
        "learning_rate": optax.linear_schedule(_LEARNING_RATE, 0, update_count),
        "total_timesteps": steps,
        "eval_freq": steps,
        "skip_initial_evaluation": True,
    }


@with_single_precision
def train_baseline(algorithm: str, task: Task, steps: int, seeds: range) -> JsonDict:
    """Train `ppo` or `sac` on `task` once for each of `seeds`, and test its final policy.

    Returns:
        `fitness`, each seed's mean return on test episodes with deterministic actions, and
        `steps`, the steps of one seed.
    """
    if not is_rejax_installed():
        raise UsageError(
            f"PPO and SAC need the `baselines` extra: {format_install_command('baselines')}."
        )
    settings = _create_settings(algorithm, steps)
    from neoljax.studies.baseline_learners import PPO, SAC

    test_env = BatchedEnvironment(task, Stream.TEST)

    def test_policy(learner: PPO | SAC, train_state: PyTree, _: Array) -> tuple[Array, Array]:
        returns = test_env.compute_returns(
            lambda observation: learner.select_actions(train_state, observation),
            jax.random.PRNGKey(0),
            _TEST_EPISODE_COUNT,
        )
        return returns.mean(), train_state.global_step

    with jax.numpy_rank_promotion("allow"):
        learner = {"ppo": PPO, "sac": SAC}[algorithm].create(
            env=BatchedEnvironment(task, Stream.TRAINING), **settings
        )
        train = jax.jit(lambda key: learner.replace(eval_callback=test_policy).train(key)[1])
        fitness, step_counts = zip(*(train(jax.random.PRNGKey(x)) for x in seeds), strict=True)
    return {"fitness": np.concatenate(fitness).tolist(), "steps": int(step_counts[0][0])}
