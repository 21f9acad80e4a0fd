"""Double-pole balancing and its exam, against published figures and a separate simulator."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import neoljax as nj
from benchmarks.fidelity import double_pole as reference
from neoljax.studies import neat
from neoljax.tasks.double_pole import DoublePoleState
from tests.helpers import assert_same_run

KEY, TASK = np.uint32(0), nj.tasks.DoublePole()
NO_VELOCITY_EXPERIMENT = nj.configure({"task": "double-pole-no-velocity"}, preset="neat-2002")


@pytest.fixture(scope="module")
def exam_starts():
    """The exam's initial states, with shape (625, 6)."""
    reset = jax.jit(TASK.replace(varied_starts=True).reset)
    return np.transpose(reset(KEY, np.arange(625, dtype=np.int32)))


def test_first_step_and_failure_step_match_reference_values():
    state, step = TASK.init_state(KEY, np.int32(0)), jax.jit(TASK.advance_state)
    expected = 0.001944, 0.194420, 0.014588, -0.286740, -0.029292, -2.942935
    np.testing.assert_allclose(step(state, (10.0,), KEY)[0], expected, atol=1e-5)
    for step_count in range(1, 30):
        state, reward, has_failed = step(state, (0.0,), KEY)
        assert (bool(has_failed), float(reward)) == (step_count == 29, step_count < 29)


def test_step_matches_adaptive_solver_of_lagrange_equations():
    rng = np.random.default_rng(0)
    states, forces = rng.uniform(-1, 1, (50, 6)) * [2, 2, 0.6, 2, 0.6, 5], rng.uniform(-10, 10, 50)
    batch = DoublePoleState(*np.float32(states.T))
    next_states = jax.jit(TASK.step)(batch, (np.float32(forces),), KEY)[0]
    for state, force, actual in zip(states, forces, np.transpose(next_states), strict=True):
        solution = solve_ivp(
            lambda _, y, force=force: reference.compute_derivatives(y, force),
            (0, 0.02),
            state,
            rtol=1e-10,
        )
        np.testing.assert_allclose(actual, solution.y[:, -1], atol=1e-4)


def test_varied_starts_are_the_625_states_of_the_paper(exam_starts):
    assert len(np.unique(exam_starts, axis=0)) == 625
    for column, limit in zip(exam_starts.T, (2.16, 1.35, 0.06283152, 0.15009752), strict=False):
        expected = limit * np.array([-0.9, -0.5, 0, 0.5, 0.9])
        np.testing.assert_allclose(np.unique(column), expected, 1e-6)
    assert not exam_starts[:, 4:].any()


@pytest.mark.parametrize("max_steps", [99, 110, 1000])
def test_gruau_fitness_of_unforced_episode_matches_closed_form(max_steps):
    # From this angle, the poles fail after more steps than the 100 of the damping window.
    task = nj.tasks.DoublePoleNoVelocity(max_steps=max_steps, start_angle=1e-16)
    state, survived_states, fitness = task.init_state(KEY, np.int32(0)), [], 0.0
    for _ in range(max_steps):
        state, reward, has_failed = jax.jit(type(task).step)(task, state, (0.0,), KEY)
        fitness += float(reward)
        if has_failed:
            break
        survived_states.append(state.poles[:4])
    step_count = len(survived_states)
    damping = 0.75 / np.abs(survived_states[-100:]).sum() if step_count >= 100 else 0
    assert bool(has_failed) == (max_steps == 1000)
    assert fitness == pytest.approx(0.1 * step_count / max_steps + 0.9 * damping, rel=1e-4)


class ConstantRewardTask(nj.tasks.Task):
    """One step whose reward ignores the action: 1 for the first `pass_count` episodes."""

    pass_count: float = 1e9
    hurdle_pass_count: float = 1e9
    observations = actions = nj.tasks.Box([-1], [1])
    step_limit = 1

    @property
    def exam(self):
        hurdle = self.replace(pass_count=self.hurdle_pass_count)
        return nj.tasks.Exam(self.replace(pass_count=3.0), 5, hurdle)

    def reset(self, key, episode):
        return episode

    def observe(self, state):
        return [0.0]

    def step(self, state, action, key):
        return state, state < self.pass_count, True


@pytest.mark.parametrize(("hurdle_pass_count", "expected"), [(1.0, 3), (0.0, 0)])
def test_exam_counts_passed_episodes_only_if_hurdle_is_passed(hurdle_pass_count, expected):
    task = ConstantRewardTask(hurdle_pass_count=hurdle_pass_count)
    settings = {"task": task, "search": "exponential-weights"}
    assert nj.evolve(nj.configure(settings), generations=1).validation_fitness == expected


@pytest.mark.slow
def test_neat_2002_preset_solves_xor_and_double_pole():
    def run_benchmark(name, seed_count, generations, **overrides):
        benchmark = neat.BENCHMARKS[name]
        budget = {"seeds": seed_count, "generations": generations, "target": benchmark.target}
        return nj.sweep(benchmark.settings | overrides, [{"preset": "neat-2002"}], **budget).runs

    for name, seed_count, generations, min_solved in (
        ("xor", 20, 300, 18),
        ("double-pole", 10, 200, 8),
    ):
        runs = run_benchmark(name, seed_count, generations)
        assert sum(run.stopped_by == "target" for run in runs) >= min_solved
        assert np.median([neat.count_evaluations(run) for run in runs]) <= 10_000
    runs = run_benchmark("xor", 20, 100, **{"search.add_node": 0})
    assert all(run.best_fitness <= 16 for run in runs)


@pytest.mark.slow
def test_champion_with_velocities_balances_in_float64():
    network_class = reference.export_network_class(nj.evolve(nj.Experiment(TASK), target=100_000))
    assert (
        len(reference.simulate_trajectory(network_class(), 10**5, hide_velocities=False)) == 10**5
    )


@pytest.fixture(scope="module")
def exam_run():
    return nj.evolve(NO_VELOCITY_EXPERIMENT, generations=200, target=200)


@pytest.mark.slow
def test_champion_without_velocities_passes_exam_in_float64(exam_run):
    assert exam_run.stopped_by == "target"
    network_class = reference.export_network_class(exam_run)
    states = np.array(reference.simulate_trajectory(network_class(), 10**5, hide_velocities=True))
    assert len(states) == 10**5
    passed_count = reference.count_passed_starts(network_class)
    assert passed_count == pytest.approx(exam_run.validation_fitness, abs=10)
    expected_fitness = 0.1 + 0.9 * 0.75 / np.abs(states[900:1000, :4]).sum()
    assert exam_run.fresh_fitness == pytest.approx(expected_fitness, rel=0.03)


@pytest.mark.slow
def test_gruau_fitness_of_failed_episode_uses_last_100_survived_steps(exam_run, exam_starts):
    scores = nj.score(exam_run.champion.with_settings({"task.varied_starts": True}), lifetimes=625)
    network_class, late_failure_count = reference.export_network_class(exam_run), 0
    for fitness, start in zip(scores, exam_starts, strict=True):
        if fitness < 0.1:
            states = np.array(
                reference.simulate_trajectory(
                    network_class(), 1000, start.tolist(), hide_velocities=True
                )
            )
            damping = 0.75 / np.abs(states[-100:, :4]).sum() if len(states) >= 100 else 0
            assert fitness == pytest.approx(0.1 * len(states) / 1000 + 0.9 * damping, abs=3e-4)
            late_failure_count += len(states) >= 100
    assert late_failure_count


@pytest.mark.slow
def test_resumed_exam_run_equals_uninterrupted_run(exam_run, tmp_path):
    nj.evolve(NO_VELOCITY_EXPERIMENT, generations=3, target=200, out=tmp_path / "run")
    assert_same_run(nj.resume(tmp_path / "run", generations=200), exam_run)


@pytest.mark.slow
def test_majority_of_runs_without_velocities_pass_exam():
    runs = nj.sweep(NO_VELOCITY_EXPERIMENT, [{}], seeds=5, generations=200, target=200).runs
    assert sum(run.stopped_by == "target" for run in runs) >= 3
