"""The disk cache of programs: a hit skips work, and changed code never gets an old program."""

import functools
import json
import os
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.base import package_state, random
from neoljax.base.signature_digest import digest_signature
from neoljax.base.tree_literals import format_tree, parse_tree
from neoljax.executors import compilation, program_cache, serialization
from neoljax.experiment.growth import compute_state_shapes
from neoljax.experiment.identity import compute_identities
from neoljax.kernels import host
from neoljax.kernels.mapping import map_threads
from neoljax.network import activations
from neoljax.runner.compilation import TracedParameters
from tests.experiment import test_identity

VALUES = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    """Use a new directory, and accept the test suite's own patches as the package's state."""
    monkeypatch.setenv("NEOLJAX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(package_state, "_PATCHED_EVENT", threading.Event())
    monkeypatch.setattr(package_state, "_recorded_modules", set())
    monkeypatch.setattr(package_state, "_snapshots", [])
    package_state.record_package_state()


def run_program(function, *arguments):
    """Compile through the disk cache, without the futures of this process."""
    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    shapes = compilation.describe_shapes(arguments, sharding)
    leaves, structure = jax.tree.flatten(shapes)
    request = program_cache.ProgramRequest(function, structure, tuple(leaves), ())
    compilation._get_future_slot(request).clear()
    return compilation.start_compiling(function, *shapes).result()(*arguments)


def forbid_call(monkeypatch, module, name):
    """Fail if a function is called, without counting that as a patch of the package."""
    monkeypatch.setattr(module, name, lambda *_: pytest.fail(f"{name} was called"))
    monkeypatch.setattr(package_state, "_snapshots", [])


def digest_experiment(settings):
    experiment = nj.configure({"task": "xor"} | settings)
    compute_identities(experiment)
    return digest_signature(jax.tree.structure(TracedParameters.from_experiment(experiment)))


def test_package_function_loads_without_lowering(monkeypatch):
    function = jax.jit(activations.ACTIVATIONS["cube"])
    run_program(function, VALUES)
    forbid_call(monkeypatch, compilation, "_lower_program")
    np.testing.assert_array_equal(run_program(function, VALUES), VALUES**3)


def test_unknown_function_loads_by_lowered_module(monkeypatch):
    def create_function(table):
        return jax.jit(lambda unused, x: {"value": jnp.asarray(table)[x.astype(int) + 500]})

    table = np.zeros(2000, np.float32)
    run_program(create_function(table), VALUES, VALUES)
    changed_table = np.where(np.arange(2000) == 501, 7, table)
    assert run_program(create_function(changed_table), VALUES, VALUES)["value"][1] == 7
    forbid_call(monkeypatch, serialization, "compile_serializable")
    for _ in range(2):
        assert run_program(create_function(changed_table), -VALUES, VALUES)["value"][1] == 7


def test_equal_modules_that_read_different_arguments_are_distinct():
    assert run_program(jax.jit(lambda x, y: 2 * x), VALUES, -VALUES)[1] == 2
    assert run_program(jax.jit(lambda x, y: 2 * y), VALUES, -VALUES)[1] == -2


def test_program_in_the_cache_of_jax_is_stored_with_its_machine_code():
    def create_function():
        return jax.jit(lambda x: x.sum() * jnp.cumsum(x))

    with serialization.config.persistent_cache_min_compile_time_secs(0):
        create_function()(jax.device_put(VALUES, jax.devices()[0]))
    for _ in range(2):
        np.testing.assert_array_equal(run_program(create_function(), VALUES), [0, 6, 18, 36])


def test_entry_that_the_runtime_rejects_is_replaced(monkeypatch, tmp_path):
    function = jax.jit(activations.ACTIVATIONS["cube"])
    run_program(function, VALUES)
    (path,) = tmp_path.glob("program-*")
    data = program_cache.cache_directory.read_entry(path.stem)
    program_cache.cache_directory.write_entry(path.stem, data[: len(data) // 2])
    assert run_program(function, VALUES)[2] == 8
    forbid_call(monkeypatch, compilation, "_lower_program")
    assert run_program(function, VALUES)[2] == 8


def test_stored_program_lists_its_kernels(tmp_path):
    run_program(jax.jit(map_threads(lambda x: 3 * x + 17, (0,))), VALUES)
    (path,) = tmp_path.glob("program-*")
    header = json.loads(program_cache.cache_directory.read_entry(path.stem).partition(b"\n")[0])
    assert len(header["kernels"]) == (jax.default_backend() == "cpu")
    assert all(map(host.load_kernel, header["kernels"]))


def test_program_with_callback_is_not_stored(tmp_path):
    function = jax.jit(lambda x: jax.pure_callback(np.negative, x, x))
    assert run_program(function, VALUES)[1] == -1
    assert list(tmp_path.glob("program-*")) == []


def test_signature_changes_with_each_static_setting():
    cases = [
        {},
        {"task": "cartpole"},
        {"rule": "bcm"},
        {"rule": "oja"},
        {"search.population": 9},
        {"genome.activations": "gauss"},
        {"genome.activations": "gauss", "genome.scaled_activations": False},
        {"genome.recurrent": True},
        {"search": "rtneat"},
        {"encoding": "hyperneat"},
    ]
    digests = [*map(digest_experiment, cases)]
    assert None not in digests and len(set(digests)) == len(cases)
    assert digest_experiment({"search.add_node": 0.5}) == digests[0]


def test_signature_changes_with_global_or_is_refused(monkeypatch):
    cases = test_identity.make_settings()
    original = {name: digest_experiment(settings) for name, settings in cases.items()}
    monkeypatch.setattr(test_identity, "SCALE", 2.0)
    refused = {name for name, digest in original.items() if digest is None}
    assert refused == {"environment class", "environment object", "search"}
    for name in cases.keys() - refused:
        assert digest_experiment(cases[name]) not in (None, original[name]), name


def test_signature_changes_with_closure_and_with_value_read_during_tracing(monkeypatch):
    digests = [digest_experiment({"task": test_identity.make_constant_task(x)}) for x in (1, 2, 1)]
    assert digests[0] == digests[2] != digests[1]
    task = nj.tasks.Fitness(1, 1, lambda f: float(os.getenv("GAIN")) * f(jnp.ones(1))[0])
    for gain in "12":
        monkeypatch.setenv("GAIN", gain)
        digests.append(digest_experiment({"task": task}))
    assert None not in digests and digests[-1] != digests[-2]


def test_signature_changes_when_activation_is_registered_again():
    digests = []
    for gain in (1.0, 2.0):
        nj.register_activation("gained", functools.partial(jnp.multiply, gain))
        digests.append(digest_experiment({"genome.activations": "gained"}))
    assert None not in digests and digests[0] != digests[1]


@pytest.mark.parametrize(
    "apply_patch",
    [
        lambda patch: patch.setitem(activations.ACTIVATIONS, "tanh", jnp.tanh),
        lambda patch: patch.setattr(activations, "_SELU_SCALE", 1.0),
        lambda patch: patch.setattr(random, "uniform", random.normal),
        lambda patch: patch.setattr(nj.tasks.CartPole, "agents_per_env", 2),
    ],
    ids=["table", "constant", "function", "inherited attribute"],
)
def test_signature_is_refused_during_and_after_a_patch(apply_patch, monkeypatch):
    assert digest_signature(1)
    with monkeypatch.context() as patch:
        apply_patch(patch)
        assert digest_signature(1) is None
    assert digest_signature(1) is None


def test_entry_name_changes_with_jax_options_and_flags(monkeypatch):
    def name_entry():
        return program_cache._name_signature(jax.devices()[0], 1)

    names = [name_entry()]
    with jax.default_matmul_precision("bfloat16"):
        names.append(name_entry())
    with jax.threefry_partitionable(False):
        names.append(name_entry())
    assert name_entry() == names[0]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert len({*names, name_entry()}) == 4


def test_state_shapes_round_trip_as_text():
    shapes = compute_state_shapes(nj.Experiment("xor"), (8, 16))
    expected, actual = (
        jax.tree.flatten(compilation.describe_shapes(x, None))
        for x in (shapes, parse_tree(format_tree(shapes)))
    )
    assert actual == expected
    assert format_tree(jax.tree_util.Partial(abs, 1)) is None


SCRIPT = """
import json, sys
import jax, jax.numpy as jnp
import neoljax as nj

events, options, GAIN = [], dict(jax.config.values), float(sys.argv[1])
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
task = nj.tasks.Fitness(1, 1, lambda network: GAIN * network(jnp.ones(1))[0])
run = nj.evolve(nj.Experiment(task), generations=3, device="all")
assert options.items() <= jax.config.values.items()
print(json.dumps([sum("mlir" in x for x in events), run.history["mean"].tolist()]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("device_count", [1, 2])
def test_second_process_lowers_nothing_until_user_code_changes(device_count):
    def run_script(gain):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT, gain], env=environment)
        return json.loads(output)

    (lowering_count, expected), second, (_, changed) = map(run_script, "112")
    assert lowering_count > 0 and second == [0, expected]
    assert changed[0] == pytest.approx(2 * expected[0], rel=1e-4)


ES_SCRIPT = """
import json, jax
import neoljax as nj

names = []
jax.monitoring.register_event_duration_secs_listener(lambda *_, fun_name="": names.append(fun_name))
run = nj.evolve(nj.Experiment("xor", search="es"), generations=3)
trace_count = sum("run_chunk" in x or "initialize_state" in x for x in names)
print(json.dumps([trace_count, run.history["mean"].tolist()]))
"""


@pytest.mark.slow
def test_second_process_runs_cma_es_and_its_lapack_calls_without_tracing():
    (first_count, expected), (second_count, actual) = (
        json.loads(subprocess.check_output([sys.executable, "-c", ES_SCRIPT])) for _ in range(2)
    )
    assert actual == expected
    assert second_count == 0 < first_count
