"""rtNEAT: replacement timing and selection, in runs and through `nj.Team`."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment import growth
from scripts import two_teams
from tests.helpers import assert_same_run, assert_valid_genome, list_genome_dicts

GAME = nj.tasks.Interface(inputs=3, outputs=nj.tasks.Box((-1, -1), (1, 1)))  # as in two_teams
OBSERVATIONS = np.ones((50, 3))
HIGH_MUTATION_SETTINGS = {
    "task": "cartpole-no-velocity",
    "rule": "bcm",
    "search": "rtneat",
    "search.maturity": 40,
    "search.add_node": 0.9,
    "search.add_link": 0.9,
    "search.survival": 1,
}


def make_team(**settings):
    return nj.Team(nj.Experiment(GAME, search=nj.RTNEAT(**settings)))


def run_ticks(team, goal, tick_count):
    return [team.reward(-abs(team.act(OBSERVATIONS)[:, 0] - goal)) for _ in range(tick_count)]


@pytest.mark.slow
def test_team_replaces_one_mature_agent_every_20_ticks():
    team, replacement_ticks, immature_fractions = make_team(), [], []
    for tick in range(1, 1201):
        ages, before = team.ages, jax.device_get(nj.ask(team._state))
        (lane,) = run_ticks(team, 0.5, 1)
        after = jax.device_get(nj.ask(team._state))
        is_changed = (before.links.attributes["weight"] != after.links.attributes["weight"]).any(1)
        assert set(np.flatnonzero(is_changed)) <= {lane}
        if lane is not None:
            assert ages[lane] + 1 >= 500 and team.ages[lane] == 0
            replacement_ticks.append(tick)
        immature_fractions.append((team.ages < 500).mean())
    assert replacement_ticks == list(range(500, 1201, 20))
    assert np.mean(immature_fractions[1000:]) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("fitness", "expected"),
    [([3] * 10 + [1], 0), ([3] * 10 + [np.nan], 10), ([-1] * 10 + [-2], 10)],
)
def test_find_worst_index_returns_lowest_shared_fitness(fitness, expected):
    species = np.int32([0] * 10 + [1])
    assert (
        jax.jit(nj.RTNEAT.find_worst_index)(
            nj.RTNEAT(), np.float32(fitness), species, np.ones(11, bool)
        )
        == expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("calls_forget", [True, False])
def test_team_adapts_to_changed_goal(calls_forget):
    team = make_team(maturity=25, horizon=0 if calls_forget else 10)
    for goal in (0.7, -0.7):
        if calls_forget:
            team.forget()
        run_ticks(team, goal, 600)
        assert np.median(team.act(OBSERVATIONS)[:, 0]) == pytest.approx(goal, abs=0.1)


def test_restored_team_continues_identically(tmp_path):
    first = make_team(maturity=25)
    run_ticks(first, 0.5, 110)
    first.save(tmp_path / "team")
    second = make_team(maturity=25).restore(tmp_path / "team")
    assert run_ticks(first, 0.5, 100) == run_ticks(second, 0.5, 100)
    np.testing.assert_equal(first.history, second.history)
    assert [x.genome for x in first.networks] == [x.genome for x in second.networks]


def test_team_rejects_invalid_calls_without_changing_state():
    team = make_team()
    with pytest.raises(nj.UsageError, match="Call `act` first"):
        team.reward(np.zeros(50))
    with pytest.raises(nj.UsageError, match=r"Give it \(50, 3\)"):
        team.act(OBSERVATIONS.T)
    team.act(OBSERVATIONS)
    with pytest.raises(nj.UsageError, match="agent 7 has nan"):
        team.reward(np.where(np.arange(50) == 7, np.nan, 0))
    team.reward(np.arange(50))
    assert team.fitness.tolist() == list(range(50))


@pytest.mark.slow
def test_two_teams_script_learns_separate_goals():
    trained = [
        two_teams.train_team(goal, 2000, 0)
        for goal in (two_teams.compute_charge_reward, two_teams.compute_stand_off_reward)
    ]
    assert trained[0][1] < 1 < 2 < trained[1][1] < 3.4
    assert sum(two_teams.simulate_battle([team for team, _ in trained], 0)) < 75


@pytest.mark.slow
def test_rtneat_solves_xor_within_30_000_replacements():
    settings = {"task": "xor", "task.bonus": 100, "search": "rtneat", "search.population": 150}
    settings |= {"search.maturity": 75, "search.target_species": 10}
    runs = nj.sweep(settings, [{}], seeds=10, generations=400, target=100).runs
    assert sum(run.stopped_by == "target" for run in runs) >= 8
    assert max(run.history["replacements"].sum() for run in runs) <= 30_000


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_and_genomes_stay_valid(tmp_path):
    experiment = nj.configure(HIGH_MUTATION_SETTINGS)
    uninterrupted = nj.evolve(experiment, generations=12)
    nj.evolve(experiment, generations=5, out=tmp_path / "run")
    assert_same_run(nj.resume(tmp_path / "run", generations=12), uninterrupted)
    assert (
        uninterrupted.history["weight_change"].any() and not uninterrupted.history["invalid"].any()
    )
    endpoints_by_innovation, final_population = {}, nj.load(tmp_path / "run").kept["population"]
    assert [x.genome for x in final_population] == [
        x.genome for x in uninterrupted.kept["population"]
    ]
    for individual in final_population:
        assert_valid_genome(individual.genome, experiment.schema)
        for connection in individual.genome["connections"]:
            endpoints = connection["from"], connection["to"]
            assert (
                endpoints_by_innovation.setdefault(connection["innovation"], endpoints) == endpoints
            )


@pytest.mark.slow
def test_resizing_in_mid_episode_changes_no_result():
    experiment = nj.configure(HIGH_MUTATION_SETTINGS)
    states = [nj.step(experiment, nj.init(experiment))[0]] * 2
    states[1] = growth.resize_state(experiment, states[1], (40, 90))
    for _ in range(4):
        states, stats = zip(*(nj.step(experiment, state) for state in states), strict=True)
        np.testing.assert_equal(*jax.device_get(stats))
    first, second = (list_genome_dicts(nj.ask(state), experiment.schema) for state in states)
    assert first == second


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "cartpole", "rule": "bcm", "write_back": True}, "write_back"),
        ({"task": "gymnasium:CartPole-v1"}, "nj.Team"),
        ({"task": "shared-grid"}, "80 agents"),
    ],
)
def test_evolve_rejects_unsupported_task_or_rule(settings, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(nj.configure(settings | {"search": "rtneat"}))


def test_team_compiles_nothing_after_construction(caplog):
    team = make_team(maturity=25)
    with jax.log_compiles():
        run_ticks(team, 0.5, 30)
        team.forget()
        run_ticks(team, -0.5, 30)
    assert team.generation == 2
    assert "Compiling" not in caplog.text
