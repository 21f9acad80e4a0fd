"""NEOL's claims and its study."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import neoljax as nj
from neoljax.cli.main import main
from neoljax.experiment.plan import Cell
from neoljax.results.run import Run
from neoljax.results.sweep import Sweep
from neoljax.studies import neol, neol_claims, neol_heat_maps, study_directory


def create_synthetic_sweep(means, stdevs=None):
    rng, runs = np.random.default_rng(0), []
    for name in neol.ARMS:
        cell = Cell({"name": name}, {"task": "lunarlander", "arm": name}, {}, None)
        for seed, score in enumerate(
            rng.normal(means.get(name, 0), (stdevs or {}).get(name, 1), 20)
        ):
            history = {"best": np.array([score]), "env_steps": np.array([10])}
            runs.append(Run(cell, seed, fresh_fitness=score, history=history, stopped_by="steps"))
    return Sweep(tuple(runs))


def test_claims_do_not_credit_plasticity_with_a_gain_that_rate_0_shares():
    sweep = create_synthetic_sweep(dict.fromkeys(["hebb", "oja", "bcm", "rate 0"], 5), {"oja": 0.1})
    claims = neol_claims.evaluate_arm_claims("lunarlander", sweep)
    held = claims[claims["verdict"] == "held"].groupby("claim")["arm"].agg(set)
    assert held["higher fresh fitness"] == {"hebb", "oja", "bcm"}
    assert held["less mutation alone helps"] == {"rate 0"}
    assert held["lower spread (ratio)"] == {"oja"}
    assert "plasticity is the cause" not in held
    results = {
        name: {"fitness": np.linspace(x, x + 1, 9), "steps": 1} for name, x in (("a", 0), ("b", 9))
    }
    assert [row["verdict"] for row in neol_claims.compare_baselines(sweep, results)] == [
        "held",
        "not held",
    ]
    results = {"a": {"fitness": [0.0, 1.0, None], "steps": 1}, "b": {"fitness": [None], "steps": 1}}
    rows = neol_claims.compare_baselines(sweep, results)
    assert [(row["left_out"], row["its mean"]) for row in rows[:1]] == [(1, 0.5)]
    assert (rows[1]["left_out"], rows[1]["verdict"]) == (1, "not tested")


def test_steps_to_solve_uses_the_task_threshold_and_censors_at_a_common_budget():
    runs = []
    for name in ("NEAT", *neol.RULES):
        cell = Cell({"name": name}, {"task": "lunarlander", "arm": name}, {}, None)
        for seed in range(10):
            best = [0, 200 if name == "hebb" else 199, 0]
            steps = [100, 100 + seed, 800 + 50 * (name == "oja")]
            history = {"best": np.array(best, float), "env_steps": np.array(steps)}
            runs.append(Run(cell, seed, fresh_fitness=seed, history=history, stopped_by="steps"))
    claims = neol_claims.evaluate_arm_claims("lunarlander", Sweep(tuple(runs)))
    rows = claims[claims["claim"] == "fewer steps to solve"]
    assert rows["figure"].tolist() == [1000 - 204.5, 0, 0]
    assert rows["verdict"].tolist() == ["held", "not held", "not held"]
    assert "inheritance helps" not in set(claims["claim"])


def create_synthetic_scores(compute_mean, seed_count, rng):
    """Return bimodal scores, as the landers' are, with an offset that a seed's runs share."""
    cells = [("NEAT", "none", np.nan), ("rate 0", "bcm", 0)]
    cells += [(f"{rule} {rate}", rule, rate) for rule in neol.RULES for rate in (0.01, 1, 100)]
    offsets = rng.normal(0, 100, seed_count)
    return pd.DataFrame(
        {"name": name, "rule": rule, "rate": rate, "population": population, "seed": seed}
        | {"score": compute_mean(rule, rate, population) + offset + rng.choice([-10, 10])}
        for name, rule, rate in cells
        for population in (50, 100, 300)
        for seed, offset in enumerate(offsets + rng.normal(0, 2, seed_count))
    )


@pytest.mark.parametrize(
    ("compute_mean", "expected_claims"),
    [
        (lambda rule, rate, population: population / 2, {"gains with population"}),
        (lambda rule, rate, population: -population / 2, set()),
        (
            lambda rule, rate, population: 100 * (rate == 1) - 100 * (rate > 0) / 3,
            {"a ridge at middle rates"},
        ),
        (lambda rule, rate, population: 150 * (rate >= 1), {"NEAT is lower"}),  # a plateau
        (lambda rule, rate, population: -100 * (rule == "hebb"), {"hebb is lowest"}),
        (lambda rule, rate, population: -100 * (rule in ("hebb", "oja")), set()),
    ],
)
def test_heat_map_claims_hold_only_for_the_simulated_effect(compute_mean, expected_claims):
    scores = create_synthetic_scores(compute_mean, 4, np.random.default_rng(0))
    claims = neol_heat_maps.evaluate_heat_map_claims(scores)
    assert set(claims[claims["verdict"] == "held"]["claim"]) == expected_claims


def test_heat_map_test_is_no_more_liberal_than_the_paired_t_test_and_needs_three_seeds():
    scores = create_synthetic_scores(lambda *cell: cell[2] / 20, 4, np.random.default_rng(1))
    scores.loc[scores.query("seed == 3 and rate == 1 and population == 50").index[0], "score"] = (
        None
    )
    row = neol_heat_maps.evaluate_heat_map_claims(scores).iloc[0]
    means = scores.query("rate > 0 and seed < 3").pivot_table("score", "seed", "population")
    expected = stats.ttest_rel(means[300], means[50])
    assert (row["seeds"], row["figure"]) == (3, pytest.approx((means[300] - means[50]).mean()))
    assert expected.pvalue * 0.999 <= row["p"] <= expected.pvalue * 20
    claims = neol_heat_maps.evaluate_heat_map_claims(scores.query("seed < 2"))
    assert set(claims["verdict"]) == {"too few seeds"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rates": "0,1,2"}, "rates must be above 0"),
        ({"rates": "1,2,2"}, "rates='1,2,2' has too few distinct values"),
        ({"populations": "50,many"}, "populations must be a whole number"),
        ({"grid_seeds": 0}, "grid_seeds must be at least 1"),
    ],
)
def test_study_rejects_an_invalid_grid(options, message):
    with pytest.raises(nj.UsageError, match=message):
        neol.run_study(**options)


@pytest.mark.slow
def test_study_computes_a_shared_cell_once_and_adds_seeds(tmp_path, monkeypatch):
    computed, sweep = [], study_directory.api.sweep

    def record_sweep(*arguments, **options):
        result = sweep(*arguments, **options)
        computed.extend((run.cell.identity, run.seed) for run in result.runs)
        return result

    monkeypatch.setattr(study_directory.api, "sweep", record_sweep)
    options = {"tasks": "cartpole", "steps": 9000, "seeds": 2, "out": tmp_path}
    options |= {"rates": "0.0025,0.25,25", "populations": "50,100"}
    arms = neol.run_study(parts="main-arms", **options).tables["cartpole: fresh fitness"]
    neol.run_study(parts="rates,heat", grid_seeds=1, **options)
    report = neol.run_study(parts="heat", **options)
    assert len(computed) == len(set(computed)) == 2 * (2 * 11 + 1)  # 1 arm is not in the grid
    means = report.tables["cartpole: heat map"].set_index("name")["population 100"]
    assert means["oja 0.0025"] == pytest.approx(arms.set_index("name")["mean"]["oja"])
    assert set(report.tables["cartpole: heat map claims"]["verdict"]) == {"too few seeds"}


@pytest.mark.slow
def test_study_writes_its_report_resumes_and_rejects_another_config(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(neol, "RULES", ("bcm",))
    command = (
        f"study neol --quick --tasks cartpole --parts rates --steps 9000 --out {tmp_path} --json"
    )
    outputs = []
    for _ in range(2):
        assert main([*command.split(), "--seeds", "2"]) == 0
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1] == json.loads((tmp_path / "findings.json").read_text())
    rows = outputs[0]["tables"]["cartpole: rates against rate 0"]
    assert [row["verdict"] for row in rows] == ["baseline", *["too few seeds"] * 3]
    assert 0 == rows[0]["weight_change"] < rows[1]["weight_change"] < rows[3]["weight_change"]
    assert "bcm 25" in (tmp_path / "report.html").read_text()
    assert main([*command.split(), "--seeds", "3"]) == 2
    assert "holds another study" in capsys.readouterr().err
