"""Saving, loading and resuming run directories, including after interruptions and corruption."""

import errno
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import neoljax as nj
from neoljax.cli.main import main
from neoljax.executors.cpu import CPUExecutor
from neoljax.storage import result_cache
from neoljax.storage.files import write_atomically
from neoljax.storage.run_directory import RunDirectory
from tests.helpers import NonFiniteXOR, assert_same_run

CARTPOLE = nj.Experiment("cartpole", rule="bcm")
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "neoljax", *map(str, arguments), "--quiet"]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_state_arrays(directory):
    arrays = safetensors.numpy.load_file(directory / "checkpoint.safetensors")
    return {name: array for name, array in arrays.items() if name.startswith("state.")}


@pytest.fixture
def saved_directory(tmp_path):
    nj.evolve(CARTPOLE, generations=5, out=tmp_path / "run")
    return tmp_path / "run"


def test_resume_in_new_process_matches_uninterrupted_run(saved_directory, tmp_path):
    expected = nj.evolve(CARTPOLE, generations=10, out=tmp_path / "ten", save_every=0)
    assert_same_run(expected, nj.evolve(CARTPOLE, generations=10))
    assert start_command("resume", saved_directory, "--generations", 10).wait() == 0
    assert_same_run(nj.load(saved_directory), expected)
    np.testing.assert_equal(read_state_arrays(saved_directory), read_state_arrays(tmp_path / "ten"))
    for name in ("history.csv", "champion.json", "settings.toml"):
        assert (saved_directory / name).read_bytes() == (tmp_path / "ten" / name).read_bytes()


@pytest.mark.slow
def test_resume_keeps_saved_executor(tmp_path):
    nj.evolve(CARTPOLE, generations=1, out=tmp_path, executor="portable")
    assert nj.resume(tmp_path, generations=2).executor == "portable"


def test_resume_names_an_alternative_to_an_unusable_saved_executor(monkeypatch, tmp_path):
    nj.evolve(CARTPOLE, generations=1, out=tmp_path, device="cpu")
    monkeypatch.setattr(CPUExecutor, "find_incompatibility", lambda *_: "it has no compiler")
    with pytest.raises(nj.UsageError, match=r"it has no compiler.*executor=portable"):
        nj.resume(tmp_path, generations=2, device="cpu")


def test_run_directory_is_readable_with_standard_parsers(saved_directory):
    run = nj.load(saved_directory)
    manifest = tomllib.loads((saved_directory / "settings.toml").read_text())
    assert nj.configure(manifest["settings"]).settings == CARTPOLE.settings
    assert manifest["environments"][0].keys() >= {"neoljax", "jax", "device"}
    assert (
        pd.read_csv(saved_directory / "history.csv", dtype={"mean": "f4"})["mean"].tolist()
        == run.history["mean"].tolist()
    )
    assert (
        json.loads((saved_directory / "champion.json").read_text())["genome"] == run.champion.genome
    )
    assert run.champion.start().act([0, 0, 0.1, 0]) in (0, 1)


def test_resume_extends_sweep_except_runs_that_reached_target(tmp_path):
    grid, options = {"rule": ["none", "bcm"], "rule.rate": [0.01, 0.1]}, {"seeds": 2, "target": 499}
    nj.sweep(CARTPOLE, grid, generations=1, out=tmp_path, **options)
    (tmp_path / "checkpoints" / "000005.safetensors").unlink()
    assert nj.load(tmp_path).runs[5].generations == 0
    resumed, expected = (
        nj.resume(tmp_path, generations=3),
        nj.sweep(CARTPOLE, grid, generations=3, **options),
    )
    assert expected.table["generations"].nunique() > 1
    for runs in zip(resumed.runs, nj.load(tmp_path).runs, expected.runs, strict=True):
        assert_same_run(*runs[:2])
        assert_same_run(*runs[1:])
    assert (
        pd.read_csv(tmp_path / "table.csv")["env_steps"].tolist()
        == expected.table["env_steps"].tolist()
    )


def wait_for_new_checkpoint(directory, process):
    def get_modification_times():
        return [path.stat().st_mtime_ns for path in directory.glob("checkpoint.safetensors")]

    initial_times = get_modification_times()
    while get_modification_times() == initial_times:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


# With this capacity, the run compiles only one program.
LONG_RUN_COMMAND = (
    "run xor --set genome.max_nodes=8 --set genome.max_links=16 --generations 1000000"
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
@pytest.mark.parametrize("kill_count", [3, 20])
def test_resume_after_signals_and_full_disk_matches_uninterrupted_run(kill_count, tmp_path):
    directory, rng = tmp_path / "run", random.Random(0)
    for iteration, signal_number in enumerate(
        [signal.SIGKILL] * kill_count + [signal.SIGTERM, signal.SIGINT]
    ):
        command = (
            ("resume", directory) if iteration else (*LONG_RUN_COMMAND.split(), "--out", directory)
        )
        process = start_command(
            *command,
            "--save-every",
            0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_for_new_checkpoint(directory, process)
        if iteration == 0:
            with pytest.raises(nj.UsageError, match="Another process is writing"):
                nj.resume(directory)
        time.sleep(rng.uniform(0, 0.3))
        process.send_signal(signal_number)
        assert process.wait() == (130 if signal_number == signal.SIGINT else -signal_number)

    limited_process = start_command("resume", directory, "--save-every", 0)
    wait_for_new_checkpoint(directory, limited_process)
    generation_count = nj.load(directory).generations
    resource.prlimit(limited_process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert limited_process.wait() == 2
    assert f"Cannot write {directory / 'checkpoint.safetensors'}" in limited_process.stderr.read()
    assert nj.load(directory).generations >= generation_count
    generation_count = nj.load(directory).generations
    resumed = nj.resume(directory, generations=generation_count + 3)
    assert_same_run(resumed, nj.evolve(resumed.experiment, generations=generation_count + 3))
    assert not list(directory.glob("*.unfinished"))


def test_write_atomically_keeps_previous_file_after_os_error(tmp_path):
    (path := tmp_path / "checkpoint").write_bytes(b"previous")
    with pytest.raises(nj.UsageError, match="No space left"), write_atomically(path) as file:
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert read_all_files(tmp_path) == {path: b"previous"}


def test_sigint_writes_checkpoint_before_raising(tmp_path):
    updates = []

    def interrupt_once(update):
        if not updates:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        updates.append(update)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            nj.evolve(
                CARTPOLE, generations=10**6, out=tmp_path, save_every=1e9, callback=interrupt_once
            )
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    run = nj.load(tmp_path)
    assert (run.generations, run.stopped_by) == (updates[-1].generations.stop, None)


def test_callback_error_keeps_completed_generations(tmp_path):
    with pytest.raises(ZeroDivisionError):
        nj.evolve(CARTPOLE, generations=4, out=tmp_path, callback=lambda update: 1 / 0)
    assert nj.load(tmp_path).generations == 1
    assert_same_run(nj.resume(tmp_path), nj.evolve(CARTPOLE, generations=4))


def set_newer_format(data):
    return safetensors.numpy.save(safetensors.numpy.load(data) | {"format": np.array(99)})


@pytest.mark.parametrize(
    ("name", "corrupt_bytes", "message"),
    [
        ("checkpoint.safetensors", lambda data: data[:-100], "truncated"),
        ("checkpoint.safetensors", lambda data: b"", "truncated"),
        ("checkpoint.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "or corrupt"),
        ("checkpoint.safetensors", set_newer_format, "format 99"),
        ("settings.toml", lambda data: data.replace(b"format = 1", b"format = 2"), "format 2"),
        ("settings.toml", lambda data: data[:30], "Cannot read"),
        (
            "settings.toml",
            lambda data: data.replace(b'population" = 150', b'population" = 9'),
            "population=150",
        ),
    ],
)
def test_resume_names_corrupt_newer_or_edited_file_and_changes_nothing(
    saved_directory, name, corrupt_bytes, message, capsys
):
    (saved_directory / name).write_bytes(corrupt_bytes((saved_directory / name).read_bytes()))
    original_files = read_all_files(saved_directory)
    assert main(["resume", str(saved_directory), "--generations", "9"]) == 2
    error = capsys.readouterr().err
    assert name in error
    assert message in error
    assert read_all_files(saved_directory) == original_files


def test_result_cache_gives_same_runs_and_hides_no_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(result_cache, "MIN_CACHED_RUNS", 2)
    sweep = nj.sweep(CARTPOLE, {"rule.rate": [0.25, 0.5]}, seeds=2, generations=2, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "read_checkpoint", lambda *_: pytest.fail("not cached"))
        cached_summary = nj.load(tmp_path).to_summary()
    assert cached_summary["runs"] == sweep.to_summary()["runs"]
    for name, edit, message in [
        ("checkpoints/000002.safetensors", lambda data: data[:-1] + b"?", "000002.*corrupt"),
        ("settings.toml", lambda data: data.replace(b"= 0.25\n", b"= 0.75\n"), "Revert that edit"),
    ]:
        original = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(edit(original))
        with pytest.raises(nj.UsageError, match=message):
            nj.load(tmp_path)
        (tmp_path / name).write_bytes(original)
    (tmp_path / "checkpoints/000001.safetensors").unlink()
    assert [run.generations for run in nj.load(tmp_path).runs] == [2, 0, 2, 2]
    for run, expected in zip(nj.resume(tmp_path).runs, sweep.runs, strict=True):
        assert_same_run(run, expected)
    cached_summary = nj.load(tmp_path).to_summary()
    (tmp_path / result_cache.CACHE_FILENAME).write_bytes(b"damaged")
    assert nj.load(tmp_path).to_summary() == cached_summary


def test_load_accepts_manifest_with_bom_and_crlf(saved_directory):
    path = saved_directory / "settings.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert nj.load(saved_directory).generations == 5


def test_existing_files_are_never_overwritten_or_truncated(saved_directory, tmp_path):
    original_files = read_all_files(tmp_path)
    with pytest.raises(nj.UsageError, match="already contains a run"):
        nj.evolve(CARTPOLE, out=saved_directory)
    for existing_path in (tmp_path, saved_directory / "history.csv"):
        with pytest.raises(nj.UsageError, match="not an empty directory"):
            nj.evolve(CARTPOLE, out=existing_path)
    with pytest.raises(nj.UsageError, match="already reached 5"):
        nj.resume(saved_directory, generations=4)
    with pytest.raises(nj.UsageError, match=r"contains no settings\.toml"):
        nj.resume(tmp_path / "absent")
    assert nj.resume(saved_directory).generations == 5
    assert read_all_files(tmp_path) == original_files
    with (
        RunDirectory(tmp_path / "new").acquire_lock(),
        pytest.raises(nj.UsageError, match="Another process"),
    ):
        nj.evolve(CARTPOLE, out=tmp_path / "new")


@pytest.mark.slow
def test_custom_task_loads_without_code_and_resumes_only_with_same_task(tmp_path):
    experiment = nj.Experiment(NonFiniteXOR(limit=2.0))
    run = nj.evolve(experiment, generations=2, out=tmp_path)
    assert_same_run(nj.load(tmp_path), run)
    for parts in ([], [nj.tasks.XOR()]):
        with pytest.raises(nj.UsageError, match=r"parts=\[\.\.\.\]"):
            nj.resume(tmp_path, generations=4, parts=parts)
    assert_same_run(
        nj.resume(tmp_path, generations=4, parts=[experiment.task]),
        nj.evolve(experiment, generations=4),
    )


@pytest.mark.parametrize("plan_type", ["run", "sweep"])
def test_load_reads_format_1_history_and_champions(plan_type, tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / plan_type, tmp_path / plan_type)
    loaded, history = nj.load(directory), pd.read_csv(directory / "history.csv")
    runs = getattr(loaded, "runs", [loaded])
    for name in history.columns.intersection(list(runs[0].history)):
        np.testing.assert_allclose(
            np.concatenate([run.history[name] for run in runs]), history[name], rtol=1e-6
        )
    champions = json.loads(next(directory.glob("champion*.json")).read_text())
    assert [run.champion.genome for run in runs] == [
        document["genome"] for document in (champions if plan_type == "sweep" else [champions])
    ]


@pytest.mark.parametrize("plan_type", ["run", "sweep"])
def test_resume_extends_format_1(plan_type, tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / plan_type, tmp_path / plan_type)
    loaded = nj.load(directory)
    runs = getattr(loaded, "runs", [loaded])
    resumed = nj.resume(directory, generations=6)
    for saved_run, resumed_run in zip(runs, getattr(resumed, "runs", [resumed]), strict=True):
        assert resumed_run.history["mean"].tolist()[:-2] == saved_run.history["mean"].tolist()
        assert resumed_run.best_fitness >= saved_run.best_fitness
