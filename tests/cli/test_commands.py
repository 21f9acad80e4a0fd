"""The commands of the command line interface."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import neoljax as nj
from neoljax.cli.main import main


def test_run_json_output_matches_evolve(tmp_path):
    command = "run CartPole --rule bcm --generations 5 --seed 3 --set rule.rate=0.02 --json"
    process = subprocess.run(
        [sys.executable, "-m", "neoljax", *command.split()],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=True,
    )
    summary = json.loads(process.stdout)
    run = nj.evolve(nj.Experiment("cartpole", nj.rules.BCM(rate=0.02)), generations=5, seed=3)
    for name in ("device", "executor", "best_fitness", "fresh_fitness", "env_steps"):
        assert summary[name] == getattr(run, name)
    for name in ("best", "mean", "species"):
        assert summary["history"][name] == run.history[name].tolist()
    assert summary["compile_seconds"] > 0 < summary["run_seconds"]
    assert "5/5" in process.stderr
    assert not list(tmp_path.iterdir())


def test_run_prints_summary(capsys):
    assert main(["run", "cartpole", "--rule", "bcm", "--target", "475", "--quiet"]) == 0
    stdout, stderr = capsys.readouterr()
    assert stdout.startswith("fresh fitness")
    assert "stopped by target" in stdout
    assert stderr == ""


def test_bench_measures_each_combination(capsys):
    assert (
        main(["bench", "--population", "150", "--rule", "bcm,hebb", "--generations", "3", "--json"])
        == 0
    )
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [(row["population"], row["rule"]) for row in rows] == [(150, "bcm"), (150, "hebb")]
    assert all(
        150 <= row["steps_per_second"] / row["generations_per_second"] <= 150 * 500 for row in rows
    )


def test_list_prints_every_name_and_setting(capsys):
    assert main(["list"]) == main(["list", "settings"]) == 0
    words = capsys.readouterr().out.split()
    settings = nj.Experiment("tmaze", "bcm").settings.keys() - {
        "task",
        "rule",
        "search",
        "encoding",
    }
    assert {*nj.tasks.TASKS, *nj.rules.RULES, "neol", *settings} <= set(words)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("walk", "invalid choice"),
        ("run", "TASK"),
        ("run xor --bogus", "--bogus"),
        ("run xor --population many", "search.population must be a whole number"),
        ("run xor --set search.add_node", "KEY=VALUE"),
        ("run xor --population 9 --set search.population=20", "both 9 and 20"),
        ("run xor --preset neat", "Unknown preset"),
        ("run xor --device tpu", "no device"),
        ("bench --rule none,bmc", "Unknown rule"),
        ("list things", "Unknown topic"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(command, message, capsys):
    assert main(command.split()) == 2
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert message in stderr
    assert stderr.count("\n") == 1


@pytest.mark.parametrize(
    "command",
    ["run --seed 3", "sweep --seeds 2 --seed 5 --grid rule.rate=0,0.1"],
    ids=["run", "sweep"],
)
def test_saved_manifest_as_config_reproduces_results(command, tmp_path, capsys):
    def get_results(*arguments):
        assert main([*map(str, arguments), "--quiet", "--json"]) == 0
        summary = json.loads(capsys.readouterr().out)
        return [
            [run[key] for key in ("settings", "seed", "history")]
            for run in summary.get("runs", [summary])
        ]

    name, *flags = command.split()
    expected = get_results(
        name, "cartpole", "--rule", "bcm", "--generations", 2, "--out", tmp_path, *flags
    )
    assert get_results(name, "--config", tmp_path / "settings.toml") == expected


def test_flags_override_config_file(tmp_path, capsys):
    (tmp_path / "a.toml").write_text(
        'task = "cartpole"\nseeds = 2\ngenerations = 9\nrule = "bcm"\ngrid."rule.rate" = [0, 0.1]'
    )
    assert main(f"sweep --config {tmp_path}/a.toml --generations 2 --seed 5 --json".split()) == 0
    runs = json.loads(capsys.readouterr().out)["runs"]
    actual = [(run["settings"]["rule.rate"], run["seed"], run["generations"]) for run in runs]
    assert actual == [(0, 5, 2), (0, 6, 2), (0.1, 5, 2), (0.1, 6, 2)]


def test_run_rejects_config_with_wrong_output_count(capsys):
    config_path = Path(__file__).parents[1] / "neat-configs" / "current.ini"
    assert main(["run", "cartpole", "--config", str(config_path)]) == 2
    assert "num_outputs is 1, but the task needs 2" in capsys.readouterr().err
