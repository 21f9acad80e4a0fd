"""One run on several virtual devices: its results, its checkpoints and its memory."""

from unittest import mock

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.base.errors import UsageError
from neoljax.executors.registry import EXECUTORS
from neoljax.experiment import growth
from neoljax.runner import devices, scheduler
from neoljax.runner.compilation import ProgramCompiler
from neoljax.search import SEARCHES
from tests.helpers import assert_same_run
from tests.virtual_devices import DEVICE_COUNT, create_process, find_collective_shapes

POPULATION_SIZE, LARGE_POPULATION_SIZE, CAPACITY = 22, 20_001, (40, 200)
SMALL_CAPACITY = 5, 13
SEARCH_SETTINGS = {
    **{name: {"search": name} for name in SEARCHES if name != "odneat"},  # it needs one device
    "neat": {
        "search.speciation": "neat-python",
        "search.pruning.phased": True,
        "rule": "hebb",
        "write_back": True,
    },
    "neat-vector": {"task": "sphere", "encoding": "vector"},
    "cma-me": {"search": "cma-me", "search.emitters": 2},
    "cma-mae": {"search": "cma-mae", "search.emitters": 2},
    "map-elites-cvt": {"search": "map-elites", "search.cvt.cells": 30},
    "rtneat": {"search": "rtneat", "search.maturity": 20},
}


@pytest.fixture(scope="module")
def process():
    with create_process() as executor:
        yield executor


def create_experiment(settings):
    defaults = {"task": "cartpole", "search.population": POPULATION_SIZE}
    return nj.configure(defaults | settings)


def compare_with_one_device(settings):
    experiment = create_experiment(settings)
    run = nj.evolve(experiment, generations=4, device="all")
    assert run.device == f"{DEVICE_COUNT} x cpu"
    assert_same_run(run, nj.evolve(experiment, generations=4, executor=run.executor))


@pytest.mark.slow
@pytest.mark.parametrize("name", SEARCH_SETTINGS)
def test_every_search_equals_its_run_on_one_device(process, name):
    process.submit(compare_with_one_device, SEARCH_SETTINGS[name]).result(600)


def compare_resumed_run(output_directory):
    experiment = create_experiment({"search.add_node": 1.0})
    expected = nj.evolve(experiment, generations=8)
    with (
        mock.patch.object(scheduler, "choose_initial_capacity", return_value=SMALL_CAPACITY),
        mock.patch.object(growth, "resize_state", wraps=growth.resize_state) as resize_state,
    ):
        nj.evolve(experiment, generations=5, device="all", out=output_directory)
    resize_state.assert_called()
    run = nj.resume(output_directory, generations=8, device=jax.devices()[:2])
    assert run.device == "2 x cpu"
    assert_same_run(run, expected)


@pytest.mark.slow
def test_run_grows_on_four_devices_and_resumes_on_two(process, tmp_path):
    process.submit(compare_resumed_run, tmp_path).result(600)


def measure_programs(search_name, executor_name, device_count):
    """Return the estimate, and the bytes and collectives per device of the step and of `init`."""
    settings = {"search": search_name, "search.population": LARGE_POPULATION_SIZE}
    experiment, executor = create_experiment(settings), EXECUTORS[executor_name]
    placement = devices.Placement.for_single_run(
        executor, tuple(jax.devices()[:device_count]), experiment.search
    )
    compiler = ProgramCompiler(experiment, CAPACITY, placement)
    compiled = [future.result() for future in (compiler.compile_step(), compiler.compile_init())]
    byte_counts = [
        x.argument_size_in_bytes + x.output_size_in_bytes + x.temp_size_in_bytes
        for x in (program.memory_analysis() for program in compiled)
    ]
    estimate = devices.estimate_required_bytes(experiment, CAPACITY, executor, "cpu", device_count)
    return estimate, np.array(byte_counts), set().union(*map(find_collective_shapes, compiled))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("search_name", "executor_name"), [("neat", "cpu"), ("neat", "portable"), ("map-elites", "cpu")]
)
def test_memory_per_device_falls_with_device_count(process, search_name, executor_name):
    _, unsharded_bytes, _ = process.submit(measure_programs, search_name, executor_name, 1).result(
        600
    )
    estimate, sharded_bytes, shapes = process.submit(
        measure_programs, search_name, executor_name, DEVICE_COUNT
    ).result(600)
    assert (sharded_bytes < 1.8 * unsharded_bytes / DEVICE_COUNT).all()
    assert sharded_bytes.max() < estimate
    gene_shapes = [shape for shape in shapes if {*shape} & {*CAPACITY}]
    assert gene_shapes
    assert max(map(max, gene_shapes)) <= -(-LARGE_POPULATION_SIZE // DEVICE_COUNT)


@pytest.mark.parametrize(("search_name", "is_accepted"), [("neat", True), ("cgneat", False)])
def test_memory_check_accepts_only_a_population_that_can_be_sharded(
    search_name, is_accepted, monkeypatch
):
    experiment = create_experiment({"search": search_name, "search.population": 60_000})
    arguments = experiment, CAPACITY, EXECUTORS["portable"]
    free_bytes = devices.estimate_required_bytes(*arguments, "gpu") // 2
    monkeypatch.setattr(devices, "_get_free_bytes", lambda _: free_bytes)
    gpus = (mock.Mock(platform="gpu", process_index=0, id=0, device_kind="test"),) * 4
    with pytest.raises(UsageError, match="GB, but gpu:0"):
        devices.compute_max_runs_per_device(*arguments, gpus)
    if is_accepted:
        assert devices.compute_max_runs_per_device(*arguments, gpus, shards_lanes=True) == 1
    else:
        with pytest.raises(UsageError, match="GB on each of 4 devices"):
            devices.compute_max_runs_per_device(*arguments, gpus, shards_lanes=True)
