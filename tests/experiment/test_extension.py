"""`extend_plan`: a stored plan, once extended, equals the plan of the whole sweep."""

import dataclasses
import sys

import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.extension import extend_plan
from neoljax.experiment.plan import Budget
from neoljax.runner.api import create_run_plan, create_sweep_plan
from neoljax.storage.manifest import read_manifest, write_manifest

CARTPOLE = nj.Experiment("cartpole", rule="bcm")
RATES = {"rule.rate": [0.01, 0.1]}
NAMED_CELLS = [{"name": "plain"}, {"name": "oja", "rule": "oja"}]


class Decay(nj.rules.Rule):
    rate: float = nj.number(0.5, "The fraction of a weight that one step removes.")

    def update(self, synapse):
        return synapse.weight * (1 - self.rate), synapse.trace


def create_dataset(input_count):
    return nj.tasks.Dataset.of(np.eye(2, input_count), np.eye(2, 1))


def create_plan(base=CARTPOLE, grid=RATES, seeds=(0, 1), **options):
    return create_sweep_plan(base, grid, seeds, 0, Budget(4), **options)


def describe_runs(plan):
    return [(list(cell.labels.items()), cell.identity, seed) for cell, seed in plan.runs]


def get_checkpoint_numbers(plan):
    numbers = {}
    for index, (cell, seed) in enumerate(plan.runs):
        numbers.setdefault((cell.identity, seed), plan.get_checkpoint_number(index))
    return numbers


@pytest.fixture
def store(tmp_path):
    def write_and_read(plan, parts=()):
        write_manifest(tmp_path / "settings.toml", plan, [])
        return read_manifest(tmp_path / "settings.toml", parts)[0]

    return write_and_read


@pytest.fixture
def check_extension(store):
    def assert_equals_whole(plan, whole, seeds=None, grid=None, parts=()):
        extended = store(extend_plan(store(plan, parts), seeds, grid), parts)
        assert describe_runs(extended) == describe_runs(whole)
        numbers = get_checkpoint_numbers(extended)
        assert get_checkpoint_numbers(plan).items() <= numbers.items()
        assert len(set(numbers.values())) == len(numbers)
        repeated = extend_plan(extended, seeds, grid)
        assert describe_runs(repeated) == describe_runs(whole)
        assert repeated.checkpoint_numbers == extended.checkpoint_numbers

    return assert_equals_whole


@pytest.mark.parametrize(
    ("stored", "seeds", "expected"),
    [
        ([5, 6], "4", [5, 6, 7, 8]),
        ([0, 2], 4, [0, 1, 2, 3]),
        ([99, 7], 2, [99, 7]),
        ([0, 1], [9, 1], [0, 1, 9]),
        ([0, 1], np.array([9, 1, 0]), [9, 1, 0]),
    ],
)
def test_seeds_are_a_total_or_a_list_to_add(check_extension, stored, seeds, expected):
    check_extension(create_plan(seeds=stored), create_plan(seeds=expected), seeds=seeds)


@pytest.mark.parametrize(
    ("stored", "added", "whole"),
    [
        (RATES, {"RULE.Rate": ["1e-2", 0.5]}, {"rule.rate": [0.01, 0.1, 0.5]}),
        (RATES, {"rule.rate": "log:1e-3:1:4"}, {"rule.rate": [0.001, 0.01, 0.1, 1]}),
        ({"rule.rate": [0.3]}, {"rule.rate": [0.1 * 3]}, {"rule.rate": [0.3]}),
        (RATES, {"task.force": [5]}, RATES | {"task.force": [10, 5]}),
        (RATES, {"episodes": [2, "None"]}, RATES | {"episodes": [2, None]}),
        (RATES, {"rule": ["none", "BCM"]}, RATES | {"rule": ["none", "bcm"]}),
        (RATES, {"preset": ["neol"]}, RATES | {"preset": ["none", "neol"]}),
        (
            {"genome.activations": ["tanh relu"], "frozen": [False]},
            {"genome.activations": [("TANH", "relu"), "sin"], "frozen": ["false"]},
            {"genome.activations": ["tanh relu", "sin"], "frozen": [False]},
        ),
        (  # the first of the cells that share a run is new
            {"rule": ["none", "bcm"], "rule.rate": [0.1]},
            RATES,
            {"rule": ["none", "bcm"]} | RATES,
        ),
        (
            {"rule": ["none"]},
            {"rule": ["oja"]} | RATES,
            {"rule": ["none", "oja"]} | RATES,
        ),
        (
            {"rule": [nj.rules.BCM(rate=0.3)]},
            {"rule": ["oja"]},
            {"rule": [nj.rules.BCM(rate=0.3), "oja"]},
        ),
        (
            NAMED_CELLS,
            [{"name": "slow", "task.force": 2}, {"name": "plain"}],
            [*NAMED_CELLS, {"name": "slow", "task.force": 2}],
        ),
        (RATES, [{"rule": "oja"}], [{"rule.rate": 0.01}, {"rule.rate": 0.1}, {"rule": "oja"}]),
    ],
)
def test_grid_adds_values_axes_and_cells(check_extension, stored, added, whole):
    check_extension(create_plan(grid=stored), create_plan(grid=whole, seeds=3), 3, added)


@pytest.mark.parametrize("has_base", [True, False])
@pytest.mark.parametrize("stored_rules", [["none"], ["none", "bcm"]])
def test_new_rule_gets_the_preset_and_the_chosen_settings(check_extension, stored_rules, has_base):
    base = {"task": "cartpole", "search.population": "20", "genome.activations": ("sin",)}
    plan = create_plan(base, {"rule": stored_rules}, preset="neol")
    whole = create_plan(base, {"rule": [*stored_rules, "oja"]}, preset="neol")
    assert whole.cells[-1].settings["genome.weight.mutate_rate"] == 0.05
    plan = plan if has_base else dataclasses.replace(plan, base=None)
    check_extension(plan, whole, grid={"rule": ["oja"]})


def test_chosen_setting_that_equals_a_default_applies_to_a_new_task(check_extension):
    base, wide_task = {"genome.weight.stdev": CARTPOLE.genome.weight.stdev + 0}, create_dataset(100)
    plan, whole = (create_plan(base, {"task": x}) for x in (["xor"], ["xor", wide_task]))
    check_extension(plan, whole, grid={"task": [wide_task]}, parts=[wide_task])


@pytest.mark.parametrize("search", ["es", nj.ES(population=20), nj.ES(noise=0.3)])
def test_defaults_follow_the_fan_in_of_a_new_task(check_extension, search):
    wide_task = create_dataset(100)
    plan, whole = (
        create_plan({"search": search}, {"task": x}) for x in (["xor"], ["xor", wide_task])
    )
    assert whole.cells[1].settings["genome.weight.stdev"] == 0.25
    check_extension(plan, whole, grid={"task": [wide_task]}, parts=[wide_task])


def test_labels_stored_as_the_user_wrote_them_still_form_a_grid(check_extension):
    grid = {"rule": ["none", "bcm"], "rule.evolve_rate": ["TRUE"]}
    plan = create_plan(grid=grid)
    assert [cell.labels["rule.evolve_rate"] for cell in plan.cells] == [True, True]
    plan.cells[0].labels["rule.evolve_rate"] = "TRUE"  # as release 0.1.0 stored it
    whole = create_plan(grid=grid | {"rule.evolve_rate": [True, False]})
    check_extension(plan, whole, grid={"rule.evolve_rate": ["false"]})


def test_new_cells_take_the_stored_schedule(check_extension):
    schedule = {"task.force": "lin:10:2", "rule.rate": "0.1,0.2"}
    plan, whole = (
        create_plan(grid={"rule": x}, schedule=schedule) for x in (["bcm"], ["bcm", "none", "oja"])
    )
    check_extension(plan, whole, grid={"rule": ["none", "oja"]})
    with pytest.raises(nj.UsageError, match=r"task\.force is both an axis and a scheduled"):
        extend_plan(plan, None, {"task.force": [3]})


def test_single_run_becomes_a_sweep(check_extension):
    experiment = CARTPOLE.with_settings({"rule.rate": 0.01, "task.force": 3})
    whole = create_plan(experiment, seeds=[7, 8])
    check_extension(create_run_plan(experiment, 7, Budget(4)), whole, 2, {"rule.rate": [0.1]})


def test_custom_rule_comes_from_parts(check_extension, store):
    experiment = nj.Experiment("cartpole", Decay(rate=0.25))
    plan, whole = (create_plan(experiment, {"task.force": x}) for x in ([1], [1, 2]))
    check_extension(plan, whole, grid={"task.force": [2]}, parts=[Decay()])
    with pytest.raises(nj.UsageError, match=r"needs the rule .*Decay.*parts="):
        extend_plan(store(plan), None, {"task.force": [2]})


def test_new_listed_cell_gets_the_value_of_the_custom_base(check_extension):
    experiment, cells = nj.Experiment("cartpole", Decay(rate=0.25)), [{"rule.rate": 0.1}]
    plan, whole = (create_plan(experiment, x) for x in (cells, [*cells, {"task.force": 2}]))
    check_extension(plan, whole, grid=[{"task.force": 2}], parts=[Decay()])


def test_import_path_labels_are_kept_and_never_imported(store, tmp_path, monkeypatch):
    source = "import neoljax as nj\n" + "".join(
        f"{name} = nj.tasks.Dataset.of([[0.0], [{value}]], [[0.0], [1.0]])\n"
        for name, value in (("first", 1.0), ("second", 2.0))
    )
    (tmp_path / "extension_tasks.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    tasks = {"task": ["extension_tasks:first", "extension_tasks:second"]}
    whole = create_plan({}, tasks | {"search.add_node": [0.1, 0.2]})
    plan = store(create_plan({}, tasks | {"search.add_node": [0.1]}), ["extension_tasks"])
    (tmp_path / "extension_tasks.py").unlink()
    del sys.modules["extension_tasks"]
    assert describe_runs(extend_plan(plan, None, {"search.add_node": [0.2]})) == describe_runs(
        whole
    )


@pytest.mark.parametrize(
    ("stored", "seeds", "grid", "message"),
    [
        (RATES, 1, None, "seeds=1 is a total.*drop the stored seed 1"),
        (RATES, [3, 3], None, "different seeds"),
        (RATES, 600_000, None, "more than 1,000,000 runs"),
        (RATES, None, {"rule.rate": [0.5, "0.50"]}, r"rule\.rate=0\.5 twice"),
        (RATES, None, {"rule.rate": [1], "RULE.RATE": [2]}, "axis rule.rate twice"),
        (RATES, None, {"rule.rate": 0.5}, "needs a list of values"),
        (RATES, None, {"rule.rate": ["fast"]}, "must be a number"),
        (RATES, None, {"rule.rat": [1]}, r"Did you mean 'rule\.rate'"),
        (RATES, None, "rule.rate", "A grid is a dictionary"),
        ({"rule": ["bcm"]}, None, {"rule": [nj.rules.BCM(rate=0.3)]}, "would drop the stored cell"),
        ({"preset": ["none", "neol"]}, None, {"rule.rate": [1]}, r"cells differ in rule\.rate"),
        (NAMED_CELLS, None, {"rule": ["hebb"]}, "list of chosen cells"),
    ],
)
def test_invalid_extension_is_rejected(stored, seeds, grid, message):
    with pytest.raises(nj.UsageError, match=message):
        extend_plan(create_plan(grid=stored), seeds, grid)
