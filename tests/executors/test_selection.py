"""Which executor an experiment gets, and what happens when a faster one cannot be used."""

import functools

import jax
import jax.numpy as jnp
import pytest

import neoljax as nj
from neoljax.executors import base, compilation, fused, pallas
from neoljax.kernels import cuda, generator, host, mapping, probe, serial
from neoljax.kernels.errors import KernelError
from tests.helpers import select_executor


class SortingCartPole(nj.tasks.CartPole):
    def observe(self, env_state):
        return jnp.sort(jnp.stack(env_state))


class FourierCartPole(nj.tasks.CartPole):
    def observe(self, env_state):
        return jnp.fft.irfft(jnp.fft.rfft(jnp.stack(env_state)))


class UnrolledCartPole(nj.tasks.CartPole):
    def observe(self, env_state):
        return functools.reduce(lambda x, _: jnp.sin(x), range(1000), jnp.stack(env_state))


@pytest.fixture
def passing_probe(monkeypatch):
    monkeypatch.setattr(fused, "find_platform_error", lambda platform: None)


@pytest.fixture
def uncached_probe(monkeypatch):
    monkeypatch.setattr(fused, "find_platform_error", probe.find_platform_error.__wrapped__)


@pytest.mark.usefixtures("passing_probe")
@pytest.mark.parametrize(
    ("task", "platform", "expected"),
    [
        ("tmaze", "cpu", "cpu"),
        ("tmaze", "gpu", "fused"),
        ("tmaze", "tpu", "portable"),
        ("gymnasium:CartPole-v1", "gpu", "host"),
        (SortingCartPole(), "gpu", "fused"),
        (SortingCartPole(), "cpu", "cpu"),
    ],
)
def test_auto_selects_the_fastest_executor_for_the_platform(task, platform, expected):
    assert select_executor("auto", nj.Experiment(task, "oja"), platform) == (expected, None)


@pytest.mark.usefixtures("passing_probe")
@pytest.mark.parametrize(
    ("settings", "platform", "name", "cause"),
    [
        ({"task": FourierCartPole()}, "cpu", "cpu", "`fft`"),
        ({"task": FourierCartPole()}, "gpu", "fused", "`fft`"),
        ({"task": "xor", "rule": "gradient"}, "gpu", "fused", "gradients"),
    ],
)
def test_auto_falls_back_and_explicit_name_fails_with_the_cause(settings, platform, name, cause):
    executor, note = select_executor("auto", nj.configure(settings), platform)
    assert executor == "portable"
    assert cause in note
    with pytest.raises(nj.UsageError, match=cause):
        select_executor(name, nj.configure(settings), platform)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"task": "cartpole", "rule": "bcm", "write_back": True}, "pallas"),
        pytest.param({"task": "tmaze", "rule": "modulated"}, "pallas", marks=pytest.mark.slow),
        ({"task": SortingCartPole()}, "portable"),
        ({"task": "cartpole", "rule": "structural"}, "portable"),
        ({"task": "cartpole", "encoding": "mlp"}, "portable"),
    ],
)
def test_auto_tries_pallas_after_a_failed_probe(settings, expected, monkeypatch):
    monkeypatch.setattr(fused, "find_platform_error", lambda platform: "its probe failed")
    monkeypatch.setattr(pallas, "has_mosaic_gpu", lambda: True)
    executor, note = select_executor("auto", nj.configure(settings), "gpu")
    assert (executor, note) == (expected, "The fused executor was skipped: its probe failed.")


@pytest.fixture
def fused_by_default(monkeypatch):
    monkeypatch.setattr(fused.FusedExecutor, "is_preferred", lambda *_: True)


@pytest.mark.usefixtures("fused_by_default")
def test_evaluate_and_step_use_the_kernel_where_auto_would():
    experiment = nj.Experiment("cartpole")
    state = jax.eval_shape(lambda: nj.init(experiment))
    for function in (nj.evaluate, nj.step):
        assert mapping.find_kernel_sources(jax.make_jaxpr(function)(experiment, state), "cpu")
    with pytest.warns(UserWarning, match="`fft`"):
        jax.eval_shape(nj.evaluate, nj.Experiment(FourierCartPole()), state)


@pytest.mark.usefixtures("uncached_probe")
def test_select_executor_reports_a_failing_compiler(monkeypatch):
    monkeypatch.setattr(host, "_LAUNCHER_SOURCE", "#error unavailable")
    with pytest.raises(nj.UsageError, match=r"(?s)compiler failed.*unavailable"):
        select_executor("fused", nj.Experiment("xor"), "cpu")


@pytest.mark.parametrize(
    ("working_launcher", "has_error"), [("first", False), ("second", False), ("", True)]
)
def test_probe_keeps_the_first_working_launcher(working_launcher, has_error, monkeypatch):
    monkeypatch.setattr(cuda, "LAUNCHERS", ["first", "second"])
    monkeypatch.setattr(probe, "_is_probe_correct", lambda _: cuda.LAUNCHERS[0] == working_launcher)
    assert bool(probe.find_platform_error.__wrapped__("gpu")) == has_error
    assert cuda.LAUNCHERS[0] == (working_launcher or "second")


@pytest.mark.usefixtures("fused_by_default")
def test_run_notes_name_a_failed_probe(monkeypatch):
    def fail_check():
        raise KernelError("no such call target")

    monkeypatch.setattr(host, "check_toolchain", fail_check)
    uncached = functools.cache(probe.find_platform_error.__wrapped__)
    for module in (base, fused):
        monkeypatch.setattr(module, "find_platform_error", uncached)
    settings = {"task": "sphere", "encoding": "vector", "search": "es", "search.audit": False}
    run = nj.evolve(nj.configure(settings), generations=1)
    assert run.executor != "fused"
    assert "no such call target" in run.notes[0]


@pytest.mark.usefixtures("passing_probe")
@pytest.mark.parametrize(
    ("platform", "limit_name"), [("cpu", "MAX_HOST_LINE_COUNT"), ("gpu", "MAX_CUDA_LINE_COUNT")]
)
def test_auto_skips_a_kernel_over_the_line_limit(platform, limit_name, monkeypatch):
    monkeypatch.setattr(generator, limit_name, 4000)
    name, note = select_executor("auto", nj.Experiment(UnrolledCartPole()), platform)
    assert name in ("pallas", "portable")
    assert "over 4,000 lines" in note


def test_program_is_traced_for_its_own_devices_and_not_the_default_backend(monkeypatch):
    def is_traced_for_cpu(_):
        with mapping.enable_kernels(True):
            return serial.are_cpu_kernels_enabled()

    sharding = jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not is_traced_for_cpu(None)
    argument = jax.device_put(0, sharding)
    shape = compilation.describe_shapes(argument, sharding)
    assert compilation.start_compiling(jax.jit(is_traced_for_cpu), shape).result()(argument)
