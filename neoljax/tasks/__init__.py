"""The built-in tasks, and adapters for custom environments, data sets and fitness functions."""

import sys
from collections.abc import Callable

from neoljax.base.registry import (
    get_registry_entry,
    get_stored_class_name,
    import_object,
    instantiate_object,
)
from neoljax.base.spaces import Box, Discrete
from neoljax.kernels.mapping import scalarize
from neoljax.tasks.base import Exam, Task
from neoljax.tasks.bipedalwalker import BipedalWalker
from neoljax.tasks.boxes import Boxes
from neoljax.tasks.brax_adapter import Brax, create_brax_task
from neoljax.tasks.cartpole import CartPole, CartPoleNoVelocity
from neoljax.tasks.convex import Convex
from neoljax.tasks.damaged import Damaged
from neoljax.tasks.dataset import Dataset
from neoljax.tasks.double_pole import DoublePole, DoublePoleNoVelocity
from neoljax.tasks.fitness import Fitness
from neoljax.tasks.forager import Forager
from neoljax.tasks.gymnasium_adapter import Gymnasium
from neoljax.tasks.gymnax_adapter import Gymnax, create_gymnax_task
from neoljax.tasks.heading import Heading
from neoljax.tasks.hopper import Hopper
from neoljax.tasks.interface import Interface
from neoljax.tasks.lunarlander import LunarLander, LunarLanderContinuous
from neoljax.tasks.maze import Maze
from neoljax.tasks.mountaincar import MountainCar, MountainCarContinuous
from neoljax.tasks.multi_agent import MultiAgentTask
from neoljax.tasks.playground_adapter import Playground, create_playground_task
from neoljax.tasks.self_reward import CartPoleSteps, CueTMaze, MountainCarSaved
from neoljax.tasks.shapes import Shape
from neoljax.tasks.shared_grid import SharedGrid
from neoljax.tasks.shifting import ShiftingCartPole, ShiftingLander
from neoljax.tasks.skinner import SkinnerBox
from neoljax.tasks.sphere import Sphere
from neoljax.tasks.swarm import Aggregation, Navigation, Swarm
from neoljax.tasks.tmaze import DoubleTMaze, DoubleTMazeHoming, TMaze, TMazeHoming
from neoljax.tasks.weapons import Weapons
from neoljax.tasks.xor import XOR

TASKS: dict[str, type[Task]] = {
    "xor": XOR,
    "cartpole": CartPole,
    "cartpole-no-velocity": CartPoleNoVelocity,
    "double-pole": DoublePole,
    "double-pole-no-velocity": DoublePoleNoVelocity,
    "mountaincar": MountainCar,
    "mountaincar-continuous": MountainCarContinuous,
    "tmaze": TMaze,
    "tmaze-homing": TMazeHoming,
    "double-tmaze": DoubleTMaze,
    "double-tmaze-homing": DoubleTMazeHoming,
    "skinner": SkinnerBox,
    "heading": Heading,
    "forager": Forager,
    "maze": Maze,
    "boxes": Boxes,
    "sphere": Sphere,
    "shared-grid": SharedGrid,
    "navigation": Navigation,
    "aggregation": Aggregation,
    "weapons": Weapons,
    "cue-tmaze": CueTMaze,
    "cartpole-steps": CartPoleSteps,
    "mountaincar-saved": MountainCarSaved,
    "lunarlander": LunarLander,
    "lunarlander-continuous": LunarLanderContinuous,
    "bipedalwalker": BipedalWalker,
    "hopper": Hopper,
    "convex": Convex,
    "cartpole-shifting": ShiftingCartPole,
    "lunarlander-shifting": ShiftingLander,
}
"""The class of each built-in task, by name."""
TASK_FACTORIES: dict[str, Callable[[str], Task]] = {
    "gymnax": create_gymnax_task,
    "gymnasium": Gymnasium.make,
    "brax": create_brax_task,
    "playground": create_playground_task,
    "damaged": lambda name: Damaged(create_task(name)),
}


def create_task(name: str) -> Task:
    """Create a task with its default settings.

    Args:
        name: A key of `TASKS`, `gymnax:ID`, `gymnasium:ID`, `brax:ID`, `playground:ID` or
            `damaged:TASK`, in any letter case.

    Raises:
        UsageError: If `name` is unknown.
    """
    prefix, _, argument = name.strip().partition(":")
    if prefix.lower() in TASK_FACTORIES and argument:
        return TASK_FACTORIES[prefix.lower()](argument)
    patterns = "gymnax:ID", "gymnasium:ID", "brax:ID", "playground:ID", "damaged:TASK"
    return get_registry_entry("task", name, TASKS, *patterns, "module:object")()


def get_task_name(task: Task) -> str:
    """Return the name that files store for `task`. It is the inverse of `create_task`."""
    return get_stored_class_name(task, TASKS)


def _get_env_class(module_name: str, class_name: str = "Env") -> type | tuple[()]:
    """Return a library's environment class, or an empty tuple if it has not been imported."""
    return getattr(sys.modules.get(module_name), class_name, ())


def adapt_environment[T](source: T) -> T | Task:
    """Convert a supported library's environment to a task, and return any other value as it is."""
    playground_class = _get_env_class("mujoco_playground", "MjxEnv")
    if isinstance(source, (playground_class, _get_env_class("brax.envs"))):
        # Brax's wrappers also wrap Playground's environments.
        is_playground = isinstance(source.unwrapped, playground_class)  # type: ignore[attr-defined]
        return (Playground if is_playground else Brax).from_env(source)
    if isinstance(source, _get_env_class("gymnasium")):
        return Gymnasium.from_env(source)
    if isinstance(source, type) and issubclass(source, _get_env_class("gymnasium")):
        return Gymnasium.make(source)
    env, params = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    is_gymnax = not isinstance(env, type | Task) and hasattr(env, "observation_space")
    return Gymnax.from_env(env, params) if is_gymnax else source


def import_task(name: str) -> Task:
    """Import `module:object` as a task. A Gymnasium factory is called again for each episode.

    The caller must check the result's type: an object that is not an environment is not converted.
    """
    prefix, _, argument = name.partition(":")
    if prefix.strip().lower() == "damaged":
        return Damaged(import_task(argument))
    source = instantiate_object(name)
    if isinstance(source, _get_env_class("gymnasium")) and callable(factory := import_object(name)):
        source.close()  # type: ignore[attr-defined]
        return Gymnasium.make(factory)
    return adapt_environment(source)


__all__ = [
    "TASKS",
    "XOR",
    "Aggregation",
    "BipedalWalker",
    "Box",
    "Boxes",
    "Brax",
    "CartPole",
    "CartPoleNoVelocity",
    "CartPoleSteps",
    "Convex",
    "CueTMaze",
    "Damaged",
    "Dataset",
    "Discrete",
    "DoublePole",
    "DoublePoleNoVelocity",
    "DoubleTMaze",
    "DoubleTMazeHoming",
    "Exam",
    "Fitness",
    "Forager",
    "Gymnasium",
    "Gymnax",
    "Heading",
    "Hopper",
    "Interface",
    "LunarLander",
    "LunarLanderContinuous",
    "Maze",
    "MountainCar",
    "MountainCarContinuous",
    "MountainCarSaved",
    "MultiAgentTask",
    "Navigation",
    "Playground",
    "Shape",
    "SharedGrid",
    "ShiftingCartPole",
    "ShiftingLander",
    "SkinnerBox",
    "Sphere",
    "Swarm",
    "TMaze",
    "TMazeHoming",
    "Task",
    "Weapons",
    "create_task",
    "get_task_name",
    "scalarize",
]
