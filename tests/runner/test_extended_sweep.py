"""`resume` with `seeds` and `grid`: it runs only what is new, and equals the whole sweep."""

import json

import pandas as pd
import pytest

import neoljax as nj
from neoljax.cli.main import main
from neoljax.runner import scheduler
from neoljax.storage import result_cache
from tests.golden.fixture_files import extract_fixture
from tests.helpers import assert_same_run

CARTPOLE = nj.Experiment("cartpole", rule="bcm")
WHOLE_GRID = {"rule.rate": [0.01, 0.1], "task.force": [10, 5]}


def read_files(directory, pattern="*"):
    return {path: path.read_bytes() for path in directory.rglob(pattern) if path.is_file()}


def assert_same_sweep(actual, expected):
    pd.testing.assert_frame_equal(actual.table, expected.table)
    pd.testing.assert_frame_equal(actual.history, expected.history)
    for runs in zip(actual.runs, expected.runs, strict=True):
        assert_same_run(*runs)


@pytest.fixture(scope="module")
def whole_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whole")
    nj.sweep(CARTPOLE, WHOLE_GRID, seeds=3, generations=3, out=directory)
    return directory


def test_resume_runs_only_new_runs_and_equals_whole_sweep(tmp_path, whole_directory, monkeypatch):
    monkeypatch.setattr(result_cache, "MIN_CACHED_RUNS", 2)
    nj.sweep(CARTPOLE, {"rule.rate": [0.1]}, seeds=2, generations=3, out=tmp_path)
    checkpoints, updates = read_files(tmp_path, "*.safetensors"), []
    extended = nj.resume(tmp_path, seeds=3, grid=WHOLE_GRID, callback=updates.append)
    assert sum(len(update.generations) for update in updates) == (12 - 2) * 3
    assert checkpoints.items() <= read_files(tmp_path).items()
    assert_same_sweep(extended, nj.load(whole_directory))
    assert_same_sweep(nj.load(tmp_path), extended)
    for name in ("table.csv", "history.csv", "champions.json"):
        assert (tmp_path / name).read_bytes() == (whole_directory / name).read_bytes()


def test_commands_extend_a_single_run_and_its_budget(tmp_path, whole_directory, capsys):
    nj.evolve(CARTPOLE.with_settings({"rule.rate": 0.01}), generations=2, out=tmp_path)
    champion_bytes = (tmp_path / "champion.json").read_bytes()
    command = f"resume {tmp_path} --seeds 1, --grid rule.rate=0.1 --quiet"
    assert main(command.split()) == 0
    assert (tmp_path / "first-run-champion.json").read_bytes() == champion_bytes
    nj.export(nj.load(tmp_path), tmp_path / "champion.json")  # a later resume must keep it
    command = f"resume {tmp_path} --seeds 3 --grid task.force=5 --generations 3 --quiet"
    assert main(command.split()) == 0
    assert_same_sweep(nj.load(tmp_path), nj.load(whole_directory))
    names = [{path.name for path in x.iterdir()} for x in (tmp_path, whole_directory)]
    assert names[0] - names[1] == {
        *("checkpoint.safetensors", "champion.json"),
        *("first-run-champion.json", "first-run-species.csv"),
    }
    capsys.readouterr()
    assert main(["compare", str(tmp_path), str(whole_directory), "--separate", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["cells"]
    assert [row["sweep"] for row in rows] == [str(tmp_path)] * 4 + [str(whole_directory)] * 4
    assert (rows[4]["pairs"], rows[4]["difference"]) == (3, 0)
    assert main(["report", str(tmp_path), str(whole_directory)]) == 2
    assert "2 directories needs --out" in capsys.readouterr().err


def test_interrupted_extension_keeps_stored_runs(tmp_path, whole_directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    stored = nj.sweep(CARTPOLE, {"rule.rate": [0.1]}, seeds=2, generations=3, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.Scheduler, "run_groups", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            nj.resume(tmp_path, seeds=3, grid=WHOLE_GRID)
    runs = nj.load(tmp_path).runs
    assert [run.generations for run in runs] == [0] * 6 + [3, 3] + [0] * 4
    assert_same_run(runs[7], stored.runs[1])
    assert_same_sweep(nj.resume(tmp_path), nj.load(whole_directory))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 2}, "would drop the stored seed 2"),
        ({"seeds": 4, "generations": 1}, "generations=1 is a total"),
        ({"seeds": 4, "executor": "fast"}, "Unknown executor"),
        ({"grid": {"search.minimise": [True]}}, "selects the lowest fitness"),
        ({"seed": 4}, "Did you mean 'seeds'"),
    ],
)
def test_rejected_extension_changes_no_file(whole_directory, arguments, message):
    files = read_files(whole_directory)
    with pytest.raises(nj.UsageError, match=message):
        nj.resume(whole_directory, **arguments)
    assert read_files(whole_directory) == files


@pytest.mark.slow
def test_new_runs_keep_the_saved_executor(tmp_path):
    nj.sweep(
        CARTPOLE, {"rule.rate": [0.1]}, seeds=1, generations=1, out=tmp_path, executor="portable"
    )
    extended = nj.resume(tmp_path, seeds=2, grid={"rule.rate": [0.2]})
    assert [run.executor for run in extended.runs] == ["portable"] * 4


@pytest.mark.slow
def test_released_sweep_is_extended_with_its_own_settings(tmp_path):
    directory = extract_fixture("sweep-cartpole-bcm", tmp_path) / "saved"
    stored = nj.load(directory)
    extended = nj.resume(directory, seeds=3, grid={"rule.rate": [0, 0.05, 0.1]})
    for index, run in zip((0, 1, 6, 7), stored.runs, strict=True):
        assert_same_run(extended.runs[index], run)
    experiment = stored.runs[0].experiment.with_settings({"rule.rate": 0.05})
    assert extended.runs[5].settings == experiment.settings
    options = {"generations": stored.runs[0].generations, "executor": extended.runs[5].executor}
    assert_same_run(
        extended.runs[5], nj.evolve(experiment, seed=stored.runs[0].seed + 2, **options)
    )
