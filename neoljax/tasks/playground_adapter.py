"""An adapter from MuJoCo Playground environments to tasks. It needs the `playground` extra."""

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax
from jaxtyping import PyTree

from neoljax.base.errors import UsageError
from neoljax.base.installation import import_extra
from neoljax.base.precision import with_single_precision
from neoljax.base.registry import get_registry_entry, get_stored_class_name
from neoljax.base.tracing import wrap_user_errors
from neoljax.tasks.physics_library import Environment, PhysicsLibraryTask, Pose

if TYPE_CHECKING:
    from mujoco import MjModel


class Playground(PhysicsLibraryTask):
    """A MuJoCo Playground environment, with the episodes of its training wrappers."""

    @staticmethod
    def _get_episode_settings(env: Environment) -> dict[str, Any]:
        config = getattr(env, "_config", {})
        config_keys = {"max_steps": "episode_length", "action_repeat": "action_repeat"}
        return {name: config[key] for name, key in config_keys.items() if key in config}

    @staticmethod
    def _get_pose(state: PyTree) -> Pose:
        fields = {name: getattr(state.data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        return {name: values for name, values in fields.items() if values.size}

    def load_env(self) -> Environment:
        env = _load_registered_env(self.name) if self.env is None else self.env
        if (implementation := env.mjx_model.impl.value) != "jax":
            raise UsageError(
                f"The Playground environment {self.name} has impl={implementation!r}, but a task "
                "needs MJX's JAX implementation. Load it with config_overrides={'impl': 'jax'}."
            )
        return env

    def _get_model(self) -> "MjModel":
        return self.load_env().mj_model


def _import_playground(module_name: str = "mujoco_playground") -> ModuleType:
    return import_extra(module_name, "playground", "A playground: task")


@functools.cache  # each new environment object would be traced again
@with_single_precision
def _load_registered_env(name: str) -> Environment:
    playground = _import_playground()
    menagerie_path = _import_playground("mujoco_playground._src.mjx_env").MENAGERIE_PATH
    if name not in playground.dm_control_suite.ALL_ENVS and not menagerie_path.exists():
        raise UsageError(
            f"playground:{name} needs the MuJoCo Menagerie, which is not in {menagerie_path}. To "
            'clone it from GitHub, run: python -c "from mujoco_playground import registry; '
            f"registry.load('{name}')\"."
        )
    has_implementation = "impl" in playground.registry.get_default_config(name)
    overrides = {"impl": "jax"} if has_implementation else None
    with wrap_user_errors(f"playground:{name}"), jax.ensure_compile_time_eval():
        return playground.registry.load(name, config_overrides=overrides)


def create_playground_task(name: str) -> Playground:
    """Create the task for the environment that Playground registers under `name`."""
    playground = _import_playground()
    suites = playground.dm_control_suite, playground.locomotion, playground.manipulation
    names = {env_id: env_id for suite in suites for env_id in suite.ALL_ENVS}
    name = get_registry_entry("Playground environment", name, names)
    return Playground.from_env(_load_registered_env(name)).replace(name=name, env=None)


@get_stored_class_name.register
def _get_playground_name(task: Playground, registry: Mapping[str, type]) -> str:
    return f"playground:{task.name}"
