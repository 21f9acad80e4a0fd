"""`Schedule`: its values, the schedules that it rejects, and its use in the functional API."""

import jax
import numpy as np
import pytest

import neoljax as nj

CARTPOLE = nj.Experiment("cartpole", rule="bcm")


@pytest.mark.parametrize(
    ("key", "source", "expected"),
    [
        ("task.force", "lin:10:2", [10, 8, 6, 4, 2, 2]),
        ("TASK.Force", " lin:10:2:3", [10, 6, 2, 2, 2, 2]),
        ("task.force", "log:100:0.01", [100, 10, 1, 0.1, 0.01, 0.01]),
        ("task.force", "3, 1,2", [3, 1, 2, 2, 2, 2]),
        ("task.force", np.array([3.5, 1]), [3.5, 1, 1, 1, 1, 1]),
        ("task.max_steps", "lin:1:4", [1, 2, 3, 3, 4, 4]),
        ("episodes", "lin:3:1:3", [3, 2, 1, 1, 1, 1]),
    ],
)
def test_schedule_gives_one_value_per_generation_and_holds_last(key, source, expected):
    schedule = nj.Schedule(CARTPOLE, {key: source}, generations=5)
    values = [schedule.get_experiment(index).settings[key.lower()] for index in range(6)]
    assert values == expected
    assert {type(value) for value in values} == {float if "force" in key.lower() else int}
    assert schedule.experiment.settings[key.lower()] == expected[-1]
    traced = jax.vmap(lambda index: schedule.get_experiment(index).settings[key.lower()])
    np.testing.assert_array_equal(traced(np.arange(6)), np.float32(expected))


class BoundedXOR(nj.tasks.XOR):
    bound: float = 1.0

    @property
    def observations(self):
        return nj.tasks.Box((0.0, 0.0), (self.bound, self.bound))


class BranchingXOR(nj.tasks.XOR):
    level: float = 1.0

    @property
    def episodes(self):
        return 2 if self.level > 1 else 1


REJECTED = [
    ({}, "task.force=lin:10:2", "must be a dictionary"),
    ({}, {"task.forse": "lin:10:2"}, "Did you mean 'task.force'"),
    ({}, {"task": "lin:10:2"}, "not a numeric setting"),
    ({}, {"task.force": "lin:1:2", "Task.force": "lin:1:2"}, "scheduled twice"),
    ({}, {"task.force": "lin:10"}, "schedule of task.force needs .* not 'lin:10'"),
    ({}, {"task.force": "exp:10:2"}, "schedule of task.force needs"),
    ({}, {"task.force": 5}, "schedule of task.force needs"),
    ({}, {"task.force": "lin:a:2"}, "START .* task.force must be a number"),
    ({}, {"task.force": "log:1:0"}, "STOP .* task.force must be above 0"),
    ({}, {"task.force": "lin:1:2:1"}, "COUNT .* task.force must be between 2"),
    ({}, {"task.force": [1, np.nan, 2]}, "task.force must be a number, not nan"),
    ({}, {"search.population": "lin:10:100"}, "search.population .* is static"),
    ({}, {"search.add_node": "lin:2:0"}, "search.add_node must be between 0 and 1, not 2"),
    ({}, {"search.add_node": "lin:0:2"}, "search.add_node must be between 0 and 1, not 2"),
    ({}, {"search.add_node": [0, 2, 0]}, "In generation 1, .* between 0 and 1"),
    ({}, {"task.max_steps": "lin:1.5:4"}, "task.max_steps must be a whole number"),
    ({}, {"search.elitism": "lin:150:1"}, "In generation 0, .* would copy all"),
    (
        {},  # valid at both ends; the mean exceeds the bound only in generation 37
        {"genome.bias.mean": [0] * 36 + [6, 4, 0], "genome.bias.high": [9] * 37 + [3, 2] * 30},
        "In generation 37, .* must lie between",
    ),
    ({}, {"search.compatibility_threshold": "lin:4:2"}, "only at initialization"),
    ({}, {"genome.connection_fraction": "lin:1:0.5"}, "only at initialization"),
    ({"task": BoundedXOR()}, {"task.bound": "lin:1:2"}, "spaces .* cannot change"),
    ({"task": BranchingXOR()}, {"task.level": "lin:1:2"}, "needs one concrete value"),
]
SLOW_REJECTED = [
    ({"frozen": True}, {"rule.rate": "lin:1:0.5"}, "no generation .* reads it"),
    ({"search": "es"}, {"genome.weight.stdev": "lin:1:0.5"}, "only at initialization"),
    ({"search": "es"}, {"search.noise": "lin:1:0.5"}, "adapts its own noise"),
    ({"search": "es", "search.strategy": "PSO"}, {"task.force": "lin:9:2"}, "earlier generations"),
    ({"search": "rtneat"}, {"episodes": "lin:1:4"}, "no generation .* reads it"),
    ({"search": "map-elites"}, {"search.x.high": "lin:9:20"}, "bins of its earlier values"),
    ({"search": "cgneat"}, {"task.force": "lin:9:2"}, "score each item only once"),
]


@pytest.mark.parametrize(
    ("settings", "ranges", "message"),
    [*REJECTED, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_REJECTED)],
)
def test_evolve_rejects_invalid_schedule_before_compiling_or_writing(
    settings, ranges, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled"))
    with pytest.raises(nj.UsageError, match=message):
        nj.evolve(CARTPOLE.with_settings(settings), schedule=ranges, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_range_without_count_needs_generation_limit():
    with pytest.raises(nj.UsageError, match=r"has no length.*lin:10:2:100"):
        nj.evolve(CARTPOLE, steps=1000, schedule={"task.force": "lin:10:2"})


@pytest.mark.parametrize(
    ("key", "affects_fitness"),
    [
        *((key, True) for key in ("task.force", "rule.rate")),
        *((key, False) for key in ("search.add_node", "genome.weight.mutate_power")),
    ],
)
def test_begin_generation_resets_records_only_when_fitness_setting_changes(key, affects_fitness):
    schedule = nj.Schedule(CARTPOLE, {key: [0.5, 0.5, 0.25]})
    state, records = nj.init(CARTPOLE), []
    for fitness in (9, 8, 7, 6):
        experiment, state = schedule.begin_generation(state)
        state, _ = nj.tell(experiment, state, np.full(150, fitness))
        assert state.finalists.fitness[0] == state.search.population_stagnation.best_fitness
        records.append(tuple(map(int, state.search.population_stagnation)))
    assert records == [(9, 0), (9, 1), *([(7, 0), (7, 1)] if affects_fitness else [(9, 2), (9, 3)])]
