"""`check_task` on tasks that are defined outside the package."""

import math

import jax
import jax.numpy as jnp
import pytest

import neoljax as nj


class LineTask(nj.tasks.Task):
    step_size: float = 0.1
    observations = nj.tasks.Box([-1], [1])
    actions = nj.tasks.Discrete(2)
    step_limit = 20

    def reset(self, key, episode):
        return 0.0

    def observe(self, state):
        return [state]

    def step(self, state, action, key):
        return state + self.step_size * action, state, False


def create_custom_task(**members):
    return type("CustomComponent", (LineTask,), members)()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reset": lambda *_: 0}, "int32.*float32.*0.0"),
        (
            {"step": lambda _, state, action, key: (state if action else -state, 0, False)},
            r"test_custom_task.py, line.*jnp.where",
        ),
        ({"observe": lambda _, state: [math.sin(state)]}, "jax.numpy in place of math"),
        ({"reset": lambda _, key, episode: jax.random.uniform(key)}, "for_jax"),
        ({"step": lambda _, state, action, key: (state, 0)}, "CustomComponent.step fails"),
        ({"observe": lambda _, state: [state, state]}, r"declares 1 observations.*\(2,\)"),
        ({"actions": 2}, "must be a non-empty"),
        ({"observe": nj.tasks.Task.observe}, "CustomComponent.observe is not defined"),
        ({"observe": lambda _, state: [jnp.log(0.5 - state)]}, "Observation 0 becomes NaN"),
    ],
)
def test_check_task_describes_error_in_invalid_task(members, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.check_task(create_custom_task(**members))


def test_check_task_reports_slow_executor_bad_observations_and_constant_reward():
    result = nj.check_task(LineTask(step_size=0.01))
    assert (result.executor, result.remarks) == ("cpu", ())
    task = create_custom_task(
        step=lambda _, state, action, key: (jnp.fft.fft(jnp.stack([state, 9]))[0].real, 0, False)
    )
    report = str(nj.check_task(task))
    for expected in (
        "portable",
        "complex64",
        "outside its declared",
        "saturates",
        "nothing to select",
    ):
        assert expected in report


def test_unannotated_assignment_overrides_inherited_setting():
    class ShortCartPole(nj.tasks.CartPole):
        max_steps = 100

    experiment = nj.Experiment(ShortCartPole())
    assert experiment.task.step_limit == experiment.settings["task.max_steps"] == 100
    assert nj.tasks.CartPole().step_limit == 500
    with pytest.raises(nj.UsageError, match=r"task\.max_steps"):  # the range is inherited
        experiment.with_settings({"task.max_steps": 0})
