"""The rigid-body solver's parts against NumPy, and the independence of its lanes."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.kernels.mapping import map_threads
from neoljax.kernels.simd import map_simd
from neoljax.tasks import bipedalwalker
from neoljax.tasks.physics.loops import compute_where, iterate_until_converged
from neoljax.tasks.physics.mass_matrix import MassMatrix
from neoljax.tasks.physics.terrain import Terrain
from tests.executors.populations import GRAPH_SETTINGS, create_arguments
from tests.helpers import evaluate_on

KEYS = nj.random.fold(np.uint32(0), np.arange(8))


def test_inverse_inertia_inverts_matrix_of_kinetic_energy():
    rig, angles = bipedalwalker.RIG, np.float32([0.3, -0.7, -1.9, 1.2, 0.4])
    levers = rig.levers * np.exp(1j * angles)
    inertia = (levers.conj().T * rig.mass @ levers).real + np.diag(rig.inertia)
    actual = jax.jit(lambda angles: MassMatrix(rig, angles).inverse_inertia)(angles)
    np.testing.assert_allclose(actual, np.linalg.inv(inertia), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("radius", [0.1, 0.5, 1.3])
def test_max_height_bounds_terrain_within_radius(radius):
    rng = np.random.default_rng(0)
    heights, x = rng.random(12, np.float32), np.float32(rng.uniform(-2, 8, 200))
    terrain = Terrain(np.tile(heights[:, None], x.size), 0.5)
    actual = jax.jit(Terrain.compute_max_height, static_argnums=2)(terrain, x, radius)
    samples = x + np.linspace(-radius, radius, 101)[:, None]
    assert (actual >= np.interp(samples, 0.5 * np.arange(12), heights).max(0) - 1e-6).all()
    assert np.mean(actual < heights.max()) > 0.2


def test_compute_where_keeps_default_in_unmasked_lanes():
    select = jax.jit(lambda mask: compute_where(mask, lambda: jnp.ones(2), jnp.zeros(2)))
    for mask in ([False, False], [False, True]):
        np.testing.assert_array_equal(select(np.array(mask)), mask)


def test_iteration_ends_for_each_lane_at_convergence_or_limit():
    def halve_value(value, is_running):
        return jnp.where(is_running, value / 2, value), value / 2 > 1

    mask, values = np.array([True, True, True, False]), np.float32([1, 8, 64, 8])
    assert iterate_until_converged(mask, halve_value, values, 4).tolist() == [0.5, 1, 4, 8]


@pytest.mark.parametrize(
    "name",
    [
        "lunarlander",
        pytest.param("lunarlander-continuous", marks=pytest.mark.slow),
        pytest.param("bipedalwalker", marks=pytest.mark.slow),
    ],
)
def test_zero_action_from_unstepped_state_equals_reset(name):
    task = nj.tasks.create_task(name)
    is_discrete = isinstance(task.actions, nj.tasks.Discrete)
    action = jnp.int32(0) if is_discrete else (jnp.float32(0),) * task.actions.size

    def reset_both_ways(key):
        return task.step(task.create_unstepped_state(key, 0), action, key)[0], task.reset(key, 0)

    actual, expected = map_threads(reset_both_ways, 0)(KEYS)
    chex.assert_trees_all_close(actual, expected, atol=1e-5)


@pytest.mark.parametrize("base", [nj.tasks.LunarLander, nj.tasks.BipedalWalker])
def test_subclass_has_no_unstepped_state_and_so_keeps_its_reset(base):
    class CustomTask(base):
        pass

    assert CustomTask().create_unstepped_state(KEYS[0], 0) is None


def simulate_walker(keys):
    """Return the bodies after 60 steps of constant actions, in which some walkers fall."""
    task = nj.tasks.BipedalWalker()
    action = tuple(nj.random.uniform(nj.random.fold(keys, motor), -1, 1) for motor in range(4))
    state = task.create_unstepped_state(keys, 0)
    return jax.lax.fori_loop(0, 60, lambda _, x: task.step(x, action, keys)[0], state).bodies


@pytest.mark.slow
@pytest.mark.parametrize("uses_kernel", [False, True])
def test_walker_lane_does_not_depend_on_other_lanes(uses_kernel):
    simulate_blocks = map_threads(map_simd(simulate_walker), 0)
    simulate = jax.jit((lambda x: simulate_blocks(x[None])) if uses_kernel else simulate_walker)
    together = jax.device_get(simulate(KEYS))
    assert 0 < together.contact_flags[..., 0, :].sum() < len(KEYS)
    for lane, key in enumerate(KEYS):
        alone = jax.device_get(simulate(jnp.full_like(KEYS, key)))
        for actual, expected in zip(together, alone, strict=True):
            np.testing.assert_array_equal(actual[..., lane], expected[..., lane])


@pytest.mark.slow
def test_reset_inside_episode_loop_gives_same_lifetimes():
    class CustomLander(nj.tasks.LunarLander):
        pass

    settings = GRAPH_SETTINGS | {"rule": "hebb", "task.max_steps": 12}
    actual, expected = (
        evaluate_on("cpu", *create_arguments(settings | {"task": task}))
        for task in ("lunarlander", CustomLander())
    )
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-4)
