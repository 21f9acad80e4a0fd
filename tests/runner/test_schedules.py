"""Schedules in `evolve`, `sweep`, `resume`, config files and the command line."""

import json
import tomllib

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.cli.main import main
from neoljax.executors import program_cache
from neoljax.runner import scheduler
from tests.helpers import assert_same_run

CARTPOLE = nj.Experiment("cartpole", rule="bcm")
# No pole falls within 7 steps, so in that range every fitness equals `task.max_steps`.
KEY, GROWING = "task.max_steps", {"task.max_steps": "lin:20:200"}


def run_functional_loop(experiment, ranges, generation_count):
    """Return the best and the mean fitness of each generation, through the functional API."""
    schedule = nj.Schedule(experiment, ranges, generations=generation_count)
    state, rows = nj.init(schedule.get_experiment(0)), []
    for _ in range(generation_count):
        if nj.needs_growth(experiment, state):
            state = nj.grow(experiment, state)
        state, stats = nj.step(*schedule.begin_generation(state))
        rows.append((stats.best, stats.mean))
    return np.array(rows).T


def test_training_uses_each_generations_value_and_scoring_uses_final_one():
    limits = [7, 7, 5, 6, 2, 3]
    run = nj.evolve(CARTPOLE, generations=8, schedule={KEY: limits})
    for column in (KEY, "best", "mean"):
        assert run.history[column].tolist() == [*limits, 3, 3]
    assert run.settings[KEY] == run.validation_fitness == run.fresh_fitness == 3
    assert (run.best_fitness, run.record_holder.generation, run.notes) == (3, 5, ())


def test_unfinished_schedule_is_scored_with_final_value_and_noted():
    run = nj.evolve(CARTPOLE, steps=1, schedule={KEY: "lin:2:6:5"})
    assert (run.history["best"].tolist(), run.fresh_fitness) == ([2], 6)
    assert "ended at task.max_steps=2, before its schedule" in run.notes[0]


def test_target_is_not_reached_by_training_fitness_under_earlier_values():
    run = nj.evolve(CARTPOLE, generations=5, target=5, schedule={KEY: "lin:7:3"})
    assert (run.stopped_by, run.history["best"].tolist()) == ("generations", [7, 6, 5, 4, 3])


def test_constant_schedule_equals_unscheduled_run():
    run = nj.evolve(CARTPOLE, generations=6, schedule={KEY: "lin:500:500"})
    del run.history[KEY]
    assert_same_run(run, nj.evolve(CARTPOLE, generations=6))


def test_resume_keeps_schedule_length_and_equals_uninterrupted_run(tmp_path):
    nj.evolve(CARTPOLE, generations=4, schedule=GROWING, out=tmp_path / "finished")
    expected = nj.evolve(CARTPOLE, generations=7, schedule={KEY: "lin:20:200:4"})
    assert expected.history[KEY].tolist() == [20, 80, 140, 200, 200, 200, 200]
    assert_same_run(nj.resume(tmp_path / "finished", generations=7), expected)

    path = tmp_path / "unfinished"
    nj.evolve(CARTPOLE, generations=2, schedule=expected.schedule, out=path)
    resumed = nj.resume(path, generations=7)
    assert_same_run(resumed, expected)
    assert (resumed.notes, nj.load(path).schedule) == ((), {KEY: "lin:20:200:4"})
    assert KEY in (path / "history.csv").read_text().splitlines()[0]

    manifest = path / "settings.toml"
    config = nj.read_config(manifest)
    assert_same_run(nj.evolve(config.experiment(), **config.options), expected)
    manifest.write_text(manifest.read_text().replace("lin:20:", "lin:30:"))
    with pytest.raises(nj.UsageError, match="was saved with schedule="):
        nj.resume(path, generations=9)


def test_sweep_runs_equal_evolve_and_other_ranges_do_not_recompile(monkeypatch, tmp_path):
    nj.evolve(CARTPOLE, generations=2, schedule=GROWING)
    monkeypatch.setattr(program_cache, "name_signature", lambda _: pytest.fail("a new program"))
    options = {"generations": 3, "schedule": {KEY: "log:300:10"}}
    sweep = nj.sweep(CARTPOLE, {"task.force": [5, 10]}, seeds=2, out=tmp_path, **options)
    assert_same_run(sweep.runs[3], nj.evolve(CARTPOLE, seed=1, **options))
    assert nj.load(tmp_path).history[KEY].tolist() == [300, 55, 10] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep cartpole --grid Task.force=1,2 --schedule task.force=lin:9:2", "both an axis"),
        ("run cartpole --set task.force=1 --schedule task.force=lin:9:2", "both a scheduled"),
        ("sweep cartpole --grid task.force=1,2 --schedule rule.rate=lin:9:2", "does not apply"),
        ("run cartpole --schedule task.force", "--schedule needs KEY=VALUE"),
    ],
)
def test_command_rejects_conflicting_schedule(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_flags_replace_schedule_of_config_file(tmp_path, capsys):
    path = tmp_path / "config.toml"
    path.write_text(
        'task = "cartpole"\nrule = "bcm"\ngenerations = 3\n[schedule]\ntask.max_steps = "lin:2:6"'
    )
    assert main(["config", str(path)]) == 0
    path.write_text(resolved := capsys.readouterr().out)
    assert tomllib.loads(resolved)[KEY] == 6
    for flags, expected in [
        ([], [2, 4, 6]),
        (["--schedule", f"{KEY}=5,3"], [5, 3, 3]),
        (["--set", f"{KEY}=4"], [4, 4, 4]),
    ]:
        assert main(["run", "--config", str(path), "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["history"]["best"] == expected


@pytest.mark.slow
def test_sweep_schedules_only_cells_that_have_setting_and_report_shows_it(tmp_path):
    grid, options = {"rule": ["none", "bcm"]}, {"seeds": 1, "generations": 3}
    schedule = {"rule.rate": "log:1:0.01"}
    sweep = nj.sweep(CARTPOLE, grid, schedule=schedule, out=tmp_path / "sweep", **options)
    assert [run.schedule for run in sweep.runs] == [{}, {"rule.rate": "log:1:0.01:3"}]
    assert main(["sweep", "--config", str(tmp_path / "sweep/settings.toml"), "--json"]) == 0
    page = nj.report(nj.load(tmp_path / "sweep"), tmp_path / "report.html").read_text()
    assert 'alt="schedule of rule.rate"' in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "ranges"),
    [
        (
            {"search.add_node": 0.9},  # the genomes outgrow their capacity
            {"task.force": "lin:10:2", "episodes": "lin:1:3", "genome.weight.stdev": "log:4:0.1"},
        ),
        (
            {"rule": "dqn", "encoding": "hyperneat", "search.population": 8, KEY: 20},
            {"rule.discount": "lin:0:0.9", "rule.reward_scale": "lin:1:0.1"},
        ),
        ({"search": "es", "search.strategy": "Open_ES"}, {"search.noise": "log:1:0.01"}),
    ],
    ids=["neat", "derived-leaves", "es"],
)
def test_evolve_equals_functional_loop(settings, ranges):
    experiment = CARTPOLE.with_settings({KEY: 50, **settings})
    history = nj.evolve(experiment, generations=12, schedule=ranges).history
    expected = run_functional_loop(experiment, ranges, 12)
    np.testing.assert_allclose([history["best"], history["mean"]], expected, rtol=1e-6)


@pytest.mark.slow
def test_schedule_applies_under_scan():
    schedule = nj.Schedule(CARTPOLE, {KEY: "lin:7:4:4"})
    state, stats = jax.lax.scan(
        lambda state, _: nj.step(*schedule.begin_generation(state)), nj.init(CARTPOLE), length=5
    )
    assert (stats.best.tolist(), state.finalists.fitness[0]) == ([7, 6, 5, 4, 4], 4)


@pytest.mark.slow
def test_archive_holds_only_fitness_under_final_values():
    experiment = CARTPOLE.with_settings({"search": "map-elites"})
    run = nj.evolve(experiment, generations=5, schedule={KEY: "lin:7:3:3"})
    assert set(run.archive.fitness[np.isfinite(run.archive.fitness)].tolist()) == {3}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["gymnasium:CartPole-v1", "damaged:gymnasium:CartPole-v1"])
def test_host_executor_follows_schedule_and_resumes(task, tmp_path):
    experiment = nj.configure({"task": task, "search.population": 8})
    key = KEY if task.startswith("gymnasium") else "task.base.max_steps"
    schedule = {key: [7, 5, 6, 4], "search.add_node": "lin:0:1:4"}
    schedule |= {} if key == KEY else {"task.sensor_gain": "lin:1:0:4"}
    nj.evolve(experiment, generations=2, schedule=schedule, out=tmp_path)
    run = nj.resume(tmp_path, generations=5)
    assert (run.executor, run.history["mean"].tolist()) == ("host", [7, 5, 6, 4, 4])
    assert (run.best_fitness, run.fresh_fitness, run.history["hidden"][1]) == (4, 4, 0)
    assert_same_run(run, nj.evolve(experiment, generations=5, schedule=schedule))


@pytest.mark.slow
def test_steady_state_schedule_does_not_depend_on_capacity(monkeypatch):
    settings = {"search": "rtneat", "search.population": 10, "search.add_node": 1.0}
    experiment = nj.configure({"task": "cartpole", **settings})
    options = {"generations": 6, "schedule": {"search.maturity": "lin:10:60", KEY: "lin:30:5"}}
    runs = []
    for capacity in ((5, 13), (64, 128)):
        monkeypatch.setattr(scheduler, "choose_initial_capacity", lambda *_, x=capacity, **__: x)
        runs.append(nj.evolve(experiment, **options))
    assert runs[0].history["env_steps"].tolist() == [100, 200, 300, 400, 500, 600]
    assert_same_run(*runs)


@pytest.mark.slow
@pytest.mark.parametrize("is_sequential", [False, True])
def test_batched_runs_at_different_generations_equal_evolve(is_sequential, monkeypatch):
    options = {"generations": 8, "target": 150, "schedule": GROWING}
    expected = [nj.evolve(CARTPOLE, seed=seed, **options) for seed in range(3)]
    split_into_batches = scheduler.split_into_batches
    monkeypatch.setattr(scheduler, "_has_many_short_runs", lambda *_: True)
    monkeypatch.setattr(
        scheduler,
        "split_into_batches",
        lambda *arguments, **_: split_into_batches(*arguments, is_sequential=is_sequential),
    )
    sweep = nj.sweep(CARTPOLE, {"task.force": [10]}, seeds=3, **options)
    for actual, run in zip(sweep.runs, expected, strict=True):
        assert_same_run(actual, run)
