"""An adapter from Brax environments to tasks. It needs the `brax` extra."""

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING

import jax
from jaxtyping import PyTree

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed
from neoljax.base.installation import format_install_command, import_extra
from neoljax.base.precision import with_single_precision
from neoljax.base.registry import get_registry_entry, get_stored_class_name
from neoljax.base.tracing import wrap_user_errors
from neoljax.tasks.physics_library import Environment, PhysicsLibraryTask, Pose

if TYPE_CHECKING:
    from mujoco import MjModel

_NATIVE_BACKENDS = ("generalized", "spring", "positional")


class Brax(PhysicsLibraryTask):
    """A Brax environment, with the episodes of its training wrappers."""

    backend: str = fixed(
        "auto",
        "The physics pipeline. `auto` is the environment's own.",
        choices=("auto", *_NATIVE_BACKENDS, "mjx"),
    )

    @staticmethod
    def _get_pose(state: PyTree) -> Pose:
        return {"qpos": state.pipeline_state.q} if hasattr(state.pipeline_state, "q") else {}

    def load_env(self) -> Environment:
        if self.env is not None and self.backend != "auto":
            raise UsageError(
                f"task.backend={self.backend!r} applies only to brax:ID, and not to an environment "
                "object. Pass `backend` to the environment's constructor."
            )
        env = _load_registered_env(self.name, self.backend) if self.env is None else self.env
        backend, model = getattr(env, "backend", None), _find_model(env)
        if backend in _NATIVE_BACKENDS and model and not hasattr(model, "geom_solmix"):
            raise UsageError(
                f"Brax's {backend} backend reads a model field that MuJoCo 4.1 removed. Select the "
                "backend mjx (task.backend for brax:ID), or install an earlier MuJoCo: "
                f"{format_install_command('brax')}."
            )
        return env

    def get_survival_reward(self) -> float:
        # A preset calls this before `backend` is set, when `load_env` may still refuse.
        env = _load_registered_env(self.name, self.backend) if self.env is None else self.env
        return float(getattr(env, "_healthy_reward", 0))

    def _get_model(self) -> "MjModel | None":
        return _find_model(self.load_env())


def _find_model(env: Environment) -> "MjModel | None":
    return getattr(getattr(env, "sys", None), "mj_model", None)


def _import_envs() -> ModuleType:
    return import_extra("brax.envs", "brax", "A brax: task")


@functools.cache  # each new environment object would be traced again
@with_single_precision
def _load_registered_env(name: str, backend: str) -> Environment:
    options = {} if backend == "auto" else {"backend": backend}
    with wrap_user_errors(f"brax:{name}, backend {backend},"), jax.ensure_compile_time_eval():
        return _import_envs().get_environment(name, **options)


def create_brax_task(name: str) -> Brax:
    """Create the task for the environment that Brax registers under `name`."""
    names = {env_id: env_id for env_id in _import_envs()._envs}  # Brax has no public list
    return Brax(get_registry_entry("Brax environment", name, names))


@get_stored_class_name.register
def _get_brax_name(task: Brax, registry: Mapping[str, type]) -> str:
    return f"brax:{task.name}"
