"""`sweep`: the cells of a grid, and the equality of each run with the same run of `evolve`."""

import json
import sys

import jax
import pytest

import neoljax as nj
from neoljax.cli.main import main
from neoljax.executors.portable import PortableExecutor
from neoljax.experiment.grid import build_cells
from neoljax.experiment.plan import Budget, Cell, Plan
from neoljax.experiment.validation import validate_experiment
from neoljax.runner import devices, scheduler
from neoljax.runner.batch import RunBatch
from neoljax.storage.manifest import read_manifest, write_manifest
from tests.helpers import NonFiniteXOR, assert_same_run

CARTPOLE = nj.Experiment("cartpole", rule="bcm")


def evolve_separately(run, **options):
    return nj.evolve(run.experiment, seed=run.seed, **options)


def test_sweep_runs_equal_evolve_and_numeric_axes_do_not_recompile(monkeypatch):
    grid = {"rule": ["none", "bcm"], "search.add_node": [0, 0.1, 0.5]}
    sweep = nj.sweep(CARTPOLE, grid, seeds=5, generations=6)
    assert sweep.compilations == 2
    assert sweep.table[["rule", "search.add_node", "seed"]].values.tolist() == [
        [rule, rate, seed]
        for rule in grid["rule"]
        for rate in grid["search.add_node"]
        for seed in range(5)
    ]
    for run in sweep.runs:
        assert_same_run(run, evolve_separately(run, generations=6))
    assert sweep.table["fresh_fitness"].tolist() == [run.fresh_fitness for run in sweep.runs]
    assert sweep.history.groupby("search.add_node")["hidden"].max().is_monotonic_increasing

    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    numeric_grid = {"rule": grid["rule"], "task.gravity": [1, 5], "search.survival": [0.3]}
    nj.sweep(CARTPOLE, numeric_grid, seeds=[7, 99], generations=2)


def test_sweep_runs_cell_once_if_rule_lacks_axis_key():
    updates = []
    grid = {"rule": ["none", "bcm"], "rule.rate": ["0.01", 0.1]}
    sweep = nj.sweep(CARTPOLE, grid, seeds=2, generations=3, callback=updates.append)
    assert sweep.table["rule.rate"].tolist() == [0.01, 0.01, 0.1, 0.1] * 2
    assert sum(len(update.generations) for update in updates) == 3 * 2 * 3
    assert_same_run(sweep.runs[0], sweep.runs[2])
    assert len(nj.compare(sweep)) == 3
    last_updates = [x for x in updates if (x.labels, x.seed) == (sweep.runs[-1].cell.labels, 1)]
    assert [x for update in last_updates for x in update.generations] == [0, 1, 2]
    assert [x for update in last_updates for x in update.history["mean"]] == list(
        sweep.runs[-1].history["mean"]
    )


def test_build_cells_expands_ranges_lists_and_presets():
    def collect_values(key, *arguments):
        return [cell.settings.get(key) for cell in build_cells(*arguments)]

    assert collect_values("rule.rate", CARTPOLE, {"rule.rate": "log:1e-4:0.1:4"}) == [
        1e-4,
        1e-3,
        0.01,
        0.1,
    ]
    assert collect_values("search.elitism", CARTPOLE, {"search.elitism": "lin:1:5:3"}) == [1, 3, 5]
    customized = CARTPOLE.with_settings({"rule.rate": 0.5, "task.force": 3})
    assert collect_values("rule.rate", customized, {"rule": ["none", "hebb"]}) == [None, 0.5]
    assert collect_values("rule.rate", CARTPOLE, {"rule": ["hebb", "bcm"]}) == [1e-4, 0.01]
    assert collect_values("task.force", customized, {"task": ["cartpole-no-velocity", "xor"]}) == [
        3,
        None,
    ]
    rates = collect_values(
        "genome.weight.mutate_rate", {"task": "xor"}, {"rule": ["none", "oja"]}, "neol"
    )
    assert rates == [0.8, 0.05]
    cells = build_cells(CARTPOLE, [{"name": "plain"}, {"name": "wide", "search.population": 9}])
    assert [cell.labels["search.population"] for cell in cells] == [150, 9]


@pytest.mark.parametrize(
    ("base", "grid"),
    [
        ({"task": "cartpole", "rule": "bcm"}, {"rule.rate": [0.1, "0.2"], "task.force": [3, 4]}),
        (
            {"task": "xor"},
            {"rule": ["none", "oja"], "rule.rate": [0.1, 0.2], "episodes": [None, 2]},
        ),
        ({"task": NonFiniteXOR()}, {"task.limit": [0.5, 0.6], "search.population": [8, 9]}),
        (  # the scale of the default weights depends on the axis
            {"task": nj.tasks.Interface(200, 1), "genome.initial_connection": "partial"},
            {"genome.connection_fraction": [0.1, 0.5, 1]},
        ),
    ],
)
def test_built_and_reloaded_cells_equal_separately_configured_ones(base, grid, tmp_path):
    cells = build_cells(base, grid)
    write_manifest(tmp_path / "settings.toml", Plan("sweep", cells, (0,), Budget(1)), [])
    loaded_cells = read_manifest(
        tmp_path / "settings.toml", [base["task"]] * (base["task"] not in ("xor", "cartpole"))
    )[0].cells
    for cell, loaded_cell in zip(cells, loaded_cells, strict=True):
        overrides = {key: value for key, value in cell.labels.items() if key in cell.settings}
        expected = Cell.from_experiment(validate_experiment(nj.configure(base | overrides)))
        for actual in (cell, loaded_cell):
            assert actual.settings == actual.experiment.settings == expected.settings
            assert (actual.identity, actual.labels) == (expected.identity, cell.labels)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"search.add_nod": [0.1]}, {}, "Did you mean 'search.add_node'"),
        ({"rule": ["none", "hebb"], "rule.rat": [0.1]}, {}, r"rule\.rat"),
        ({"search.add_node": [0.1, 1.5]}, {}, "between 0 and 1, not 1.5"),
        ({"genome.bias.mean": [0, 1, 1e6]}, {}, "must lie between genome.bias.low"),
        ({"search.add_node": 0.1}, {}, "needs a list"),
        ({"search.add_node": []}, {}, "needs a list"),
        ({"rule.rate": "log:0:1:3"}, {}, "must be above 0"),
        ({"rule.rate": [0.1, "1e-1"]}, {}, "Two cells are both"),
        ({"rule.rate": range(101), "task.force": range(100)}, {}, "more than 10,000 cells"),
        ({}, {"seeds": 10**8}, "more than 1,000,000 runs"),
        ({}, {"seeds": [1, 1]}, "different seeds"),
        ({"search.population": [9, 8e6], "genome.num_hidden": [900]}, {}, "GB free"),
    ],
)
def test_sweep_rejects_invalid_grid_before_compiling_or_writing(
    grid, options, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "neoljax.runner.compilation.CompiledPrograms",
        lambda *_, **__: pytest.fail("compiled before validation"),
    )
    with pytest.raises(nj.UsageError, match=message):
        nj.sweep(CARTPOLE, grid, out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


class FailingSearch(nj.Search):
    def select(self, keys, fitness):
        raise ZeroDivisionError("a bug")  # validation does not call it


def test_sweep_records_failed_cells_and_finishes_others(tmp_path):
    cells = [
        {"name": "nan", "task": NonFiniteXOR(fails_at=0)},
        {"name": "bug", "search": FailingSearch()},
        {"name": "valid"},
    ]
    with pytest.warns(RuntimeWarning, match="4 of 6 runs failed"):
        sweep = nj.sweep({"task": "xor"}, cells, seeds=2, generations=3, out=tmp_path)
    assert (
        sweep.table["stopped_by"].tolist() == ["invalid"] * 2 + ["error"] * 2 + ["generations"] * 2
    )
    assert "finite fitness" in sweep.runs[0].error
    assert "a bug" in sweep.runs[2].error
    assert_same_run(sweep.runs[-1], evolve_separately(sweep.runs[-1], generations=3))
    assert json.dumps(sweep.to_summary(), allow_nan=False)
    assert "a bug" in nj.report(sweep, tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_batched_runs_equal_evolve_after_resize_target_and_batch_split(monkeypatch):
    """Batch the runs as on an accelerator, with memory for 5 runs at first and 3 after growth."""

    def create_vectorized_batches(trackers, executor, run_devices, **_):
        group = scheduler.CompilationGroup(trackers[0].cell.require_experiment(), None)
        return scheduler.split_into_batches(
            trackers, PortableExecutor(), run_devices[:1], (5, 13), group
        )

    base = {"task": "cartpole", "rule": "bcm", "search.population": 40, "search.add_node": 0.2}
    cells = [
        {"episodes": 1, "task.max_steps": 30},
        {"episodes": 3, "task.max_steps": 500, "rule.rate": 0.1},
    ]
    options = {"generations": 9, "target": 300, "steps": 40_000}
    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "create_batches", create_vectorized_batches)
        patch.setattr(scheduler, "_MEMORY_HEADROOM", 1)
        for module in (devices, scheduler):
            patch.setattr(
                module,
                "compute_max_runs_per_device",
                lambda _, capacity, *__, **___: 5 if capacity == (5, 13) else 3,
            )
        sweep = nj.sweep(base, cells, seeds=5, **options)
    assert sweep.recompilations == 1
    assert {"target", "generations"} <= set(sweep.table["stopped_by"])
    for run in sweep.runs:
        assert_same_run(run, evolve_separately(run, executor="portable", **options))


def test_short_runs_in_sequential_batches_equal_evolve_and_resume(monkeypatch, tmp_path):
    monkeypatch.setattr(scheduler, "_CPU_BATCH_SIZE", 3)
    monkeypatch.setattr(scheduler, "count_cores", lambda: 2)
    batch_sizes, start = [], RunBatch.start
    monkeypatch.setattr(
        RunBatch, "start", lambda x: batch_sizes.append(len(x.trackers)) or start(x)
    )
    grid = {"rule.rate": [0.001, 0.1], "search.add_node": [0, 0.5]}
    nj.sweep(CARTPOLE, grid, seeds=2, generations=2, out=tmp_path, device="cpu:0")
    sweep = nj.resume(tmp_path, generations=4, device="cpu:0")
    assert sorted(batch_sizes) == [2, 2, 3, 3, 3, 3]
    for run, loaded_run in zip(sweep.runs, nj.load(tmp_path).runs, strict=True):
        assert_same_run(run, evolve_separately(run, generations=4))
        assert_same_run(run, loaded_run)


def test_sweep_command_prints_json_or_comparison(capsys):
    command = "sweep cartpole --grid rule=none,bcm --grid search.add_node=0.05,0.2"
    command += " --seeds 2 --seed 5 --generations 2 --quiet"
    assert main([*command.split(), "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert (output["compilations"], len(output["runs"])) == (2, 8)
    last_run = output["runs"][-1]
    assert (
        last_run["settings"]["rule"],
        last_run["settings"]["search.add_node"],
        last_run["seed"],
    ) == (
        "bcm",
        0.2,
        6,
    )
    expected = nj.evolve(CARTPOLE.with_settings({"search.add_node": 0.2}), generations=2, seed=6)
    assert last_run["history"]["mean"] == expected.history["mean"].tolist()
    assert main(command.split()) == 0
    assert capsys.readouterr().out.count("too few seeds") == 3
    assert main([*command.split(), "--rule", "oja"]) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory mappings")
def test_sweep_finishes_with_more_programs_than_mapping_limit_allows():
    sweep = nj.sweep({"task": "xor"}, {"search.population": range(10, 80)}, seeds=1, generations=1)
    assert sweep.compilations == 70
    assert not any(run.error for run in sweep.runs)
