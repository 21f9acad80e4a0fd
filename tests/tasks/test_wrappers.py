"""The tasks that change during an episode: `Damaged` and `Shifting`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Cell
from neoljax.studies import plasticity
from neoljax.tasks.cartpole import CartPoleState
from tests.helpers import make_connection, make_genome_dict, make_node

KEY = jnp.uint32(0)


def test_hebbian_connection_compensates_for_unobserved_damage():
    experiment = nj.configure({"task": "heading", "rule": "plain-hebb", "rule.rate": 1})
    genome = make_genome_dict(1, 1, [make_node(0, response=0.2)], [make_connection(-1, 0)])
    network = nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0)
    table = nj.learning.robustness(network, plasticity.DAMAGES, lifetimes=1)
    errors = -table[["plastic", "frozen"]].to_numpy()
    np.testing.assert_allclose(errors, [[0, 0], [0.062, 0.619], [0.124, 1.238]], atol=0.005)


def test_damage_starts_at_onset_step_in_jax_and_in_gymnasium():
    settings = {"task.at": 3, "task.sensor": 2, "task.sensor_gain": -2, "task.motor_shift": 1}
    jax_task, host_task = (
        nj.configure({"task": f"damaged:{name}"} | settings).task
        for name in ("cartpole", "gymnasium:CartPole-v1")
    )
    damaged_env, base_env = host_task.resolve_for_platform(None).factory(), host_task.base.factory()
    observation, base_observation = damaged_env.reset(seed=0)[0], base_env.reset(seed=0)[0]
    state = jax_task.reset(KEY, 0)._replace(base_state=CartPoleState(*base_observation))
    step = jax.jit(jax_task.step)
    for step_index in range(6):
        expected = base_observation * [1, 1, -2 if step_index >= 3 else 1, 1]
        np.testing.assert_allclose(
            [observation, jax_task.observe(state)], [expected] * 2, atol=1e-5
        )
        observation = damaged_env.step(1)[0]
        base_observation = base_env.step(int(step_index < 3))[0]
        state = step(state, jnp.int32(1), KEY)[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "damaged:cartpole", "task.motor_gain": 0.5}, "motor_shift applies to discrete"),
        ({"task": "damaged:cartpole", "task.sensor": 4}, "task.sensor must be below 4"),
        ({"task": "damaged:heading", "task.at": 600}, "task.at must be below 600"),
    ],
)
def test_damaged_rejects_settings_without_effect(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure(settings))


@pytest.fixture
def custom_task_name(tmp_path, monkeypatch):
    """The name of a damaged task whose base is defined in a module of the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    source = "import neoljax\nclass CustomHeading(neoljax.tasks.Heading): pass\n"
    (tmp_path / "custom_heading.py").write_text(source)
    yield "damaged:custom_heading:CustomHeading"
    sys.modules.pop("custom_heading", None)


def test_damaged_custom_task_is_imported_by_name_but_not_by_config_file(custom_task_name, tmp_path):
    (tmp_path / "config.toml").write_text(f'task = "{custom_task_name}"')
    with pytest.raises(nj.UsageError, match="--import custom_heading,"):
        nj.read_config("config.toml").experiment()
    assert nj.tasks.get_task_name(nj.Experiment(custom_task_name).task) == custom_task_name


@pytest.mark.slow
def test_run_on_damaged_custom_task_resumes(custom_task_name):
    nj.evolve(nj.Experiment(custom_task_name), generations=1, out="run")
    assert nj.resume("run", generations=2, parts=["custom_heading"]).generations == 2


def test_shifting_cartpole_reverses_force_between_steps_100_and_300():
    task, episodes = nj.tasks.ShiftingCartPole(), np.arange(2000)
    states = jax.jit(jax.vmap(task.reset))(nj.random.fold(KEY, episodes), episodes)
    assert (states.steps_until_change.min(), states.steps_until_change.max()) == (100, 300)
    state = jax.tree.map(lambda x: x[0], states)
    for steps_until_change, equivalent_action in ((1, 1), (0, 0)):
        actual = task.step(state._replace(steps_until_change=steps_until_change), 1, KEY)[0]
        expected = task.base.step(state.base_state, equivalent_action, KEY)[0]
        np.testing.assert_allclose(actual.base_state, expected, rtol=1e-6)


@pytest.mark.parametrize("wrapper_class", [nj.tasks.Damaged, nj.tasks.ShiftingCartPole])
def test_wrapper_check_reports_invalid_base_task(wrapper_class):
    class InvalidCartPole(nj.tasks.CartPole):
        def check(self):
            raise nj.UsageError("The base task is invalid.")

    with pytest.raises(nj.UsageError, match="base task is invalid"):
        nj.init(nj.Experiment(wrapper_class(InvalidCartPole())))
