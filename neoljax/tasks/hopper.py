"""Gymnasium's Hopper-v5 on MJX, the JAX version of MuJoCo. It needs the `hopper` extra."""

import functools
import importlib.resources
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neoljax.base import random
from neoljax.base.fields import number
from neoljax.base.installation import import_extra
from neoljax.base.random import Key
from neoljax.base.spaces import Box, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.kernels.mapping import scalarize
from neoljax.tasks.base import MaxStepsMixin, StepResult, Task
from neoljax.tasks.gymnasium_adapter import Gymnasium
from neoljax.tasks.mujoco_shapes import project_geoms
from neoljax.tasks.shapes import Shape

if TYPE_CHECKING:
    from mujoco import MjModel, mjx

_FRAME_SKIP, _RESET_NOISE = 4, 5e-3


def _import_mujoco(module_name: str = "mujoco") -> ModuleType:
    return import_extra(module_name, "hopper", "The hopper")


@functools.cache
def _load_model() -> "MjModel":
    model_class = _import_mujoco().MjModel
    path = importlib.resources.files("gymnasium") / "envs/mujoco/assets/hopper.xml"
    return model_class.from_xml_path(str(path))


@functools.cache
def _load_mjx_model() -> "tuple[ModuleType, mjx.Model, mjx.Data]":
    """Return the MJX module, the device model, and a template for the simulation data."""
    module = _import_mujoco("mujoco.mjx")
    with jax.ensure_compile_time_eval():
        return module, module.put_model(_load_model()), module.make_data(_load_model())


@functools.cache
def _create_host_task() -> Gymnasium:
    _load_model()  # raises the installation hint if MuJoCo is missing
    return Gymnasium.make("Hopper-v5")


@stored_keys(positions="positions", velocities="velocities", warm_start="guess")
class HopperState(NamedTuple):
    positions: Float[Array, "6"]
    velocities: Float[Array, "6"]
    warm_start: Float[Array, "6"]  # the last accelerations, which initialize the solver


@scalarize
def _step_physics(state: HopperState, control: Float[Array, "3"]) -> HopperState:
    module, model, template = _load_mjx_model()

    def step_frame(_: Array, state: HopperState) -> HopperState:
        positions, velocities, warm_start = state
        data = template.replace(
            qpos=positions, qvel=velocities, qacc_warmstart=warm_start, ctrl=control
        )
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            data = module.step(model, data)
        return HopperState(data.qpos, data.qvel, data.qacc_warmstart)

    return jax.lax.fori_loop(0, _FRAME_SKIP, step_frame, state)


class Hopper(MaxStepsMixin, Task[HopperState]):
    """Hop forward on one leg without falling, on MuJoCo. Solved at 3,800."""

    observations = Box.create_unbounded(11)
    actions = Box((-1.0,) * 3, (1.0,) * 3)
    is_differentiable = False
    has_expensive_step = True

    max_steps: int = number(1000, "Steps in an episode.", low=1)

    def resolve_for_platform(self, platform: str | None) -> Task:
        return _create_host_task().replace(max_steps=self.max_steps) if platform == "cpu" else self

    def get_survival_reward(self) -> float:
        return 1.0

    def reset(self, key: Key, episode: Array) -> HopperState:
        noise = random.uniform(random.fold(key, np.arange(12)), -_RESET_NOISE, _RESET_NOISE)
        return HopperState(np.float32(_load_model().qpos0) + noise[:6], noise[6:], jnp.zeros(6))

    def observe(self, state: HopperState) -> Float[Array, "11"]:
        return jnp.concatenate([state.positions[1:], jnp.clip(state.velocities, -10, 10)])

    def step(self, state: HopperState, action: Vector, key: Key) -> StepResult[HopperState]:
        control = jnp.stack(list(action))
        positions, velocities, _ = next_state = _step_physics(state, control)
        speed = (positions[0] - state.positions[0]) / (_FRAME_SKIP * _load_model().opt.timestep)
        is_bounded = (jnp.abs(jnp.concatenate([positions[2:], velocities])) < 100).all()
        is_healthy = is_bounded & (positions[1] > 0.7) & (jnp.abs(positions[2]) < 0.2)
        return next_state, speed + is_healthy - 1e-3 * jnp.square(control).sum(), ~is_healthy

    def picture(self, state: HopperState) -> list[Shape]:
        return project_geoms(_load_model(), qpos=state.positions)
