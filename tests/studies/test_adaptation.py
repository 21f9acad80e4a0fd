"""The plasticity study's comparison of plastic, recurrent and feed-forward networks."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import neoljax as nj
from neoljax.cli.main import main
from neoljax.experiment.plan import Cell
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.studies import adaptation
from tests.helpers import make_connection, make_genome_dict, make_node

SEED_COUNT = 12


def configure_arm(task, arm):
    settings = adaptation.COMMON_SETTINGS | adaptation.TASKS[task][1] | adaptation.ARMS[arm]
    return nj.configure({"task": task} | settings)


def create_synthetic_results(means, frozen_means):
    rng, runs, rows = np.random.default_rng(0), [], []
    for name in adaptation.ARMS:
        cell = Cell({"name": name}, {"task": "tmaze", "arm": name}, {}, None)
        for seed in range(SEED_COUNT):
            plastic, frozen = rng.normal([means.get(name, 0), frozen_means.get(name, 0)])
            runs.append(Run(cell, seed, fresh_fitness=plastic, stopped_by="steps"))
            if name in adaptation.PLASTIC_ARMS:
                row = {"name": name, "seed": seed, "plastic": plastic, "frozen": frozen}
                rows.append(row | {"weight_change": 1.0})
    return Sweep(tuple(runs)), pd.DataFrame(rows)


def test_rule_helps_only_if_it_is_higher_than_all_three_controls():
    means = {"recurrent": 10, "abcd": 20, "modulated": 20, "hebb 25": 10}
    sweep, champions = create_synthetic_results(means, {"modulated": 20})
    tests = adaptation.compare_arms(sweep, champions)
    assert tests[tests["verdict"] == "higher"].groupby("against")["name"].agg(set).to_dict() == {
        "feed-forward": set(means),
        "recurrent": {"abcd", "modulated"},
        "frozen": {"abcd", "hebb 25"},
    }
    summary = adaptation.summarize_arms(sweep, champions, tests)
    assert summary["name"][summary["helps"]].tolist() == ["abcd"]


def test_frozen_comparison_matches_paired_wilcoxon_test_with_holm_correction():
    sweep, champions = create_synthetic_results({"abcd": 20}, {"abcd": 5})
    tests = adaptation.compare_arms(sweep, champions).set_index(["name", "against"])
    row, abcd = tests.loc["abcd", "frozen"], champions[champions["name"] == "abcd"]
    expected_p = scipy.stats.wilcoxon(abcd["plastic"], abcd["frozen"]).pvalue
    assert row["difference"] == pytest.approx((abcd["plastic"] - abcd["frozen"]).mean())
    assert row["p_holm"] == pytest.approx(len(adaptation.PLASTIC_ARMS) * expected_p)


@pytest.mark.parametrize("task", adaptation.TASKS)
def test_arms_differ_only_in_rule_and_recurrence(task):
    control = configure_arm(task, adaptation.FEED_FORWARD)
    assert not control.task.resets_activations
    for arm in list(adaptation.ARMS)[1:]:
        settings = configure_arm(task, arm).settings
        changed_keys = {key for key, value in control.settings.items() if settings[key] != value}
        assert changed_keys == {"genome.recurrent" if arm == adaptation.RECURRENT else "rule"}


def test_recurrent_network_without_plasticity_is_optimal_in_the_tmaze():
    """Two latches hold the next turn across trials, and a low reward toggles them."""
    junction, maze_end, reward = -2, -4, -5
    output, next_turn, last_turn, set_right, set_left, right, left = range(7)
    biases = {output: 0, next_turn: 0.3, last_turn: 0}
    biases |= dict.fromkeys((set_right, set_left, right, left), -2)
    connections = [(next_turn, next_turn, 1), (last_turn, last_turn, 1)]
    for sign, setter, turn in ((1, set_right, right), (-1, set_left, left)):
        connections += [(maze_end, setter, 2.5), (reward, setter, -2.5), (last_turn, setter, -sign)]
        connections += [(junction, turn, 2), (next_turn, turn, sign), (turn, output, sign)]
        connections += [(setter, next_turn, sign), (turn, last_turn, sign)]
    genome = make_genome_dict(
        5,
        1,
        [make_node(node, 10.0 * bias) for node, bias in biases.items()],
        [make_connection(source, target, 10.0 * weight) for source, target, weight in connections],
    )
    cell = Cell.from_experiment(configure_arm("tmaze", adaptation.RECURRENT))
    # One low reward after the switch, and one at the start of every second episode.
    expected_fitness = 100 - 0.8 * 1.5
    fitness = nj.score(nj.Individual(cell, genome, 0, 0.0))
    np.testing.assert_allclose(fitness, expected_fitness, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--parts damage --steps 10", "steps=10 applies only to the part adaptation"),
        ("--parts damage --tasks tmaze", "tasks=tmaze applies only to the part adaptation"),
        ("--parts adaptation --tasks xor", "xor"),
        ("--parts adaptation --steps 0", "steps"),
    ],
)
def test_invalid_option_is_rejected_before_writing(arguments, expected_message, tmp_path, capsys):
    assert main(["study", "plasticity", *arguments.split(), "--out", str(tmp_path / "out")]) == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_part_reports_every_arm_and_resumes(tmp_path, capsys):
    command = f"study plasticity --quick --parts adaptation --seeds 2 --out {tmp_path} --json"
    outputs = []
    for _ in range(2):
        assert main(command.split()) == 0
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1]
    summary, tests = map(pd.DataFrame, outputs[0]["tables"].values())
    assert summary["name"].tolist() == list(adaptation.ARMS)
    assert set(tests["verdict"]) == {"too few seeds"}
    weight_changes = summary.set_index("name")["weight_change"]
    assert 0 < weight_changes["hebb 0.0025"] < 0.1 < 1 < weight_changes["hebb 25"]
