"""Placement of runs on devices, and results on several devices or loopback processes."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.executors.portable import PortableExecutor
from neoljax.runner.devices import Placement, find_devices

PROGRAM = """
import json, sys, jax
device_count, process_count, index, port = map(int, sys.argv[1:5])
executor, out = sys.argv[5:]
jax.config.update("jax_num_cpu_devices", device_count)
if process_count > 1:
    jax.distributed.initialize(
        f"127.0.0.1:{port}", process_count, index, coordinator_bind_address=f"127.0.0.1:{port}"
    )
from unittest import mock
import neoljax as nj
from neoljax.experiment import growth
experiment = nj.Experiment("cartpole", "bcm", nj.NEAT(population=51, add_node=1.0))
options = {"generations": 5, "executor": executor}
with (
    mock.patch("neoljax.runner.scheduler.choose_initial_capacity", return_value=(5, 13)),
    mock.patch.object(growth, "resize_state", wraps=growth.resize_state) as resize_state,
):
    run = nj.evolve(experiment, device="all", out=f"{out}/run", **options)
resize_state.assert_called()
sweep = nj.sweep(experiment, {"rule.rate": [0.01, 0.1]}, seeds=3, out=f"{out}/sweep", **options)
with open(f"{out}/{index}.json", "w") as file:
    json.dump([result.to_summary() for result in (run, *sweep.runs)], file)
"""
SUMMARY_KEYS = ("seed", "history", "fresh_fitness", "champion")


def compute_expected_summaries(executor):
    experiment = nj.Experiment("cartpole", "bcm", nj.NEAT(population=51, add_node=1.0))
    options = {"seeds": 3, "generations": 5, "executor": executor, "device": "cpu:0"}
    runs = nj.sweep(experiment, {"rule.rate": [0.01, 0.1]}, **options).runs
    return [[run.to_summary()[name] for name in SUMMARY_KEYS] for run in (runs[0], *runs)]


@pytest.mark.parametrize(
    ("batch_size", "values", "expected"), [(None, [3], 6), (4, [3, 5], [6, 10, 10, 10])]
)
def test_placement_pads_batch_and_returns_only_real_runs(batch_size, values, expected):
    placement = Placement(PortableExecutor(), find_devices("cpu:0"), batch_size)
    program = placement.start_compiling(jax.jit(lambda x: 2 * x), np.int32(0)).result()
    outputs = program(placement.put_on_devices([np.int32(value) for value in values]))
    assert outputs.tolist() == expected == (2 * placement.pad_to_batch(np.array(values))).tolist()
    assert placement.to_host(outputs, len(values)).tolist() == [2 * value for value in values]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device_count", "process_count", "executor"), [(4, 1, "portable"), (1, 2, "cpu")]
)
def test_results_are_independent_of_device_and_process_counts(
    device_count, process_count, executor, tmp_path
):
    expected = compute_expected_summaries(executor)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"}
    commands = [
        [
            sys.executable,
            "-c",
            PROGRAM,
            *map(str, (device_count, process_count, i, port)),
            executor,
            tmp_path,
        ]
        for i in range(process_count)
    ]
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * process_count
    finally:
        for process in processes:
            process.kill()
    for index in range(process_count):
        summaries = json.loads((tmp_path / f"{index}.json").read_text())
        assert [[run[name] for name in SUMMARY_KEYS] for run in summaries] == expected
        assert summaries[0]["device"] == f"{device_count * process_count} x cpu"
        assert summaries[1]["device"] == ("4 x cpu" if device_count == 4 else "cpu")
    saved_runs = nj.load(tmp_path / "run"), *nj.load(tmp_path / "sweep").runs
    assert [[run.to_summary()[name] for name in SUMMARY_KEYS] for run in saved_runs] == expected
