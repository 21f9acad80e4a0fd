"""The contract that every registered task satisfies. The default cases only trace."""

import functools
import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.base.fields import iterate_settings, replace_setting
from neoljax.tasks import TASKS, Box, Damaged, Discrete, Shape, Task, create_task, get_task_name
from neoljax.tasks.shifting import Shifting
from neoljax.tasks.wrapper import WrapperState

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # raised inside MJX

NAMES = [*TASKS, "damaged:cartpole", "damaged:heading"]
SLOW_TO_TRACE = {"hopper", "bipedalwalker", "lunarlander-continuous", "lunarlander-shifting"}
BATCHED_NAMES = [name for name in NAMES if create_task(name).is_batched]
LANE_COUNT = 3


def mark_slow_cases(names, slow_names):
    return [pytest.param(x, marks=pytest.mark.slow) if x in slow_names else x for x in names]


TRACED_NAMES = mark_slow_cases(NAMES, SLOW_TO_TRACE)


def create_arguments(task, lane_shape=None):
    """Return a key, an episode index and a valid action. By default, for one environment."""
    if lane_shape is None:
        lane_shape = (task.agents_per_env,) if task.agents_per_env else ()
    indices = np.arange(np.prod(lane_shape, dtype=int), dtype=np.int32).reshape(lane_shape)
    if isinstance(task.actions, Discrete):
        action = indices % task.actions.size
    else:
        values = np.clip(0.25, task.actions.low, task.actions.high)
        action = tuple(np.full(lane_shape, value, np.float32) for value in values)
    return indices.astype(np.uint32), indices, action


def run_transition(task, key, episode, action):
    """Call every traced method of `task`. Unlike `compute_transition`, this validates nothing."""
    state = task.init_state(key, episode)
    next_state, reward, done, *_ = task.step(state, action, key)
    results = {"state": state, "next_state": next_state, "reward": reward, "done": done}
    if task.resets_activations:
        results["should_reset"] = task.should_reset_activations(state)
    return results | {
        "observation": jnp.asarray(task.observe(state)),
        "descriptors": task.behaviour(next_state),
        "fitness": task.compute_fitness(reward, 2),
    }


@functools.cache
def trace_task(name):
    """Return the task, its jitted transition, which may be traced only once, and its shapes."""
    task = create_task(name)
    transition = jax.jit(chex.assert_max_traces(run_transition, n=1))
    chex.clear_trace_counter()  # all tasks share the counter of `run_transition`
    return task, transition, transition.eval_shape(task, *create_arguments(task))


@pytest.mark.parametrize("name", NAMES)
def test_name_round_trips_through_registry(name):
    assert get_task_name(create_task(name)) == name
    assert create_task(f" {name.upper()} ") == create_task(name)


@pytest.mark.parametrize("name", NAMES)
def test_default_task_has_valid_settings_and_spaces(name):
    task = create_task(name)
    task.check()
    assert isinstance(task.observations, Box)
    assert isinstance(task.actions, Box | Discrete)
    assert min(task.observations.size, task.actions.size, task.step_limit, task.episodes) >= 1
    assert task.execution_mode == "jax"
    if task.geometry:
        assert tuple(map(len, task.geometry)) == (task.observations.size, task.actions.size)
        assert np.abs(np.concatenate(task.geometry)).max() <= 1
    if task.exam:
        chex.assert_trees_all_equal_structs(task, task.exam.task, task.exam.hurdle)


@pytest.mark.parametrize("name", TRACED_NAMES)
def test_step_preserves_state_structure(name):
    _, _, shapes = trace_task(name)
    chex.assert_trees_all_equal_shapes_and_dtypes(shapes["state"], shapes["next_state"])


@pytest.mark.parametrize("name", TRACED_NAMES)
def test_result_shapes_match_declarations(name):
    task, _, shapes = trace_task(name)
    lane_shape = create_arguments(task)[0].shape
    chex.assert_shape(shapes["observation"], (task.observations.size, *lane_shape))
    assert len(shapes["descriptors"]) == task.behaviour_size
    numbers = [shapes["reward"], shapes["fitness"], *shapes["descriptors"]]
    flags = [shapes[key] for key in ("done", "should_reset") if key in shapes]
    chex.assert_shape(numbers + flags, lane_shape)
    assert {x.dtype.name for x in [shapes["observation"], *numbers]} == {"float32"}
    assert {x.dtype.name for x in flags} == {"bool"}


@pytest.mark.parametrize("name", TRACED_NAMES)
def test_changed_numeric_settings_do_not_retrace(name):
    task, transition, _ = trace_task(name)
    for setting in iterate_settings(task):
        if "choices" not in setting.metadata and type(setting.value) in (int, float):
            task = replace_setting(task, setting.key, setting.value + 1)
    transition.eval_shape(task, *create_arguments(task))


@pytest.mark.parametrize("name", TRACED_NAMES)
def test_picture_returns_finite_polygons(name):
    task, _, shapes = trace_task(name)
    for shape in task.picture(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes["state"])):
        assert isinstance(shape, Shape)
        corners = np.asarray(shape.corners, float)
        chex.assert_shape(corners, (None, 2))
        assert np.isfinite(corners).all()


@pytest.mark.parametrize("name", mark_slow_cases(NAMES, set(NAMES) - {"mountaincar", "xor"}))
def test_first_observation_is_within_bounds_and_reward_is_finite(name):
    task, transition, _ = trace_task(name)
    results = jax.device_get(transition(task, *create_arguments(task)))
    observations = results["observation"].reshape(task.observations.size, -1).T
    assert (observations >= task.observations.low).all()
    assert (observations <= task.observations.high).all()
    assert np.isfinite(results["reward"]).all()


@pytest.mark.parametrize("name", mark_slow_cases(BATCHED_NAMES, set(BATCHED_NAMES) - {"forager"}))
def test_batched_methods_equal_vmap(name):
    task = create_task(name)
    arguments = create_arguments(task, (LANE_COUNT,))
    actual = jax.jit(run_transition)(task, *arguments)
    expected = jax.jit(jax.vmap(run_transition, (None, 0, 0, 0), -1))(task, *arguments)
    chex.assert_trees_all_close(actual, expected, rtol=1e-3, atol=1e-3)


# Every other class attribute and property of `Task` must be forwarded, including future ones.
UNFORWARDED_CAPABILITIES = {"exam", "accepts_logits"}
CAPABILITIES = sorted(
    name
    for name, member in vars(Task).items()
    if not name.startswith("_") and not inspect.isfunction(member)
)


@pytest.mark.parametrize("wrapper_class", [Damaged, Shifting])
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_wrapper_forwards_capability(wrapper_class, capability):
    sentinel = object()
    base = type("CustomTask", (nj.tasks.CartPole,), {capability: sentinel})()
    is_forwarded = getattr(wrapper_class(base), capability) is sentinel
    assert is_forwarded == (capability not in UNFORWARDED_CAPABILITIES)


@pytest.mark.parametrize("method", ["observe", "behaviour", "picture", "should_reset_activations"])
def test_wrapper_forwards_method_with_base_state(method):
    base = type("CustomTask", (nj.tasks.CartPole,), {method: lambda _, state: state + 1})()
    assert getattr(Shifting(base), method)(WrapperState(1, 5)) == 2


def test_wrapper_forwards_compute_fitness():
    assert Damaged(nj.tasks.CartPoleSteps()).compute_fitness(6.0, 3) == 6.0
