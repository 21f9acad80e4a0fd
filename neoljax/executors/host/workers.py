"""Worker processes that step Python environments, and the reporting of their failures."""

import contextlib
import faulthandler
import functools
import multiprocessing.util
import os
import queue
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TextIO

import jax
import psutil

from neoljax.base.cores import count_cores
from neoljax.base.errors import UsageError, format_user_error
from neoljax.executors.disk_cache import enable_disk_cache, replace_damaged_entries

_WORKER_BYTES = 500e6
_MAX_GROWTH_BYTES = 1e9  # since its first job, after which a worker is replaced
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu"} | dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
)
_CACHE_SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)
_crash_log: TextIO = sys.stderr  # in a worker, the file to which `faulthandler` writes


class WorkerError(UsageError):
    """An environment raised an exception, crashed or hung."""


def _initialize_worker(log_path: str, cache_settings: dict[str, object]) -> None:
    global _crash_log
    from loky import process_executor

    # loky would replace a process that has grown, and lose its programs. `Worker` handles growth.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    replace_damaged_entries()
    for name, value in cache_settings.items():
        jax.config.update(name, value)
    enable_disk_cache()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # a step is too short to gain
    os.dup2(2, 1)  # an environment's output must not corrupt that of --json
    # On a signal, the parent finishes its chunk and saves, for which it needs its workers.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    _crash_log = Path(log_path).open("w")  # noqa: SIM115
    faulthandler.enable(_crash_log)
    parent = psutil.Process(os.getppid())

    def exit_with_parent() -> None:
        while parent.is_running() and os.getppid() == parent.pid:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class Watchdog:
    """Exits the process after `timeout` seconds without `reset_timer`, even in native code."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._rearm_time = timeout, 0.0

    def reset_timer(self) -> None:
        """Restart the timeout."""
        # Arming starts a thread, so limit its rate.
        if (now := time.monotonic()) > self._rearm_time:
            margin = min(self._timeout / 10, 1)
            faulthandler.dump_traceback_later(self._timeout + margin, exit=True, file=_crash_log)
            self._rearm_time = now + margin


def _call_in_worker(
    directory: str, import_paths: list[str], function: Callable, *arguments: object
) -> tuple[object, str | None]:
    try:
        sys.path[:] = import_paths  # the parent may have changed both since this process started
        os.chdir(directory)
        return function(*arguments), None
    except BaseException as error:  # `sys.exit` in an environment must not end the parent
        return None, f"raised {format_user_error(error)}"
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """One process, started when first needed and again after it has died.

    Attributes:
        program_digests: The programs that the process has received and cached.
    """

    def __init__(self) -> None:
        self.program_digests: set[str] = set()
        self._pool: Any = None
        self._process: psutil.Process | None = None
        self._initial_bytes = 0
        self._file_times: dict[str, float] = {}
        self._directory = tempfile.TemporaryDirectory(prefix="neoljax-")
        self._log_path = Path(self._directory.name, "crash.log")
        # Unlike `atexit`, this also runs in a child process, whose exit would wait for the worker.
        multiprocessing.util.Finalize(None, self.terminate, exitpriority=100)

    def call_function[R](self, function: Callable[..., R], *arguments: object) -> R:
        """Call `function` in the worker process and return its result, or raise `WorkerError`."""
        import loky

        cache_settings = {name: getattr(jax.config, name) for name in _CACHE_SETTINGS}
        try:
            if self._pool is None:
                self._pool = loky.ProcessPoolExecutor(
                    1,
                    initializer=_initialize_worker,
                    initargs=(str(self._log_path), cache_settings),
                    env=_ENVIRONMENT,
                )
                self._process = psutil.Process(self._pool.submit(os.getpid).result())
            future = self._pool.submit(_call_in_worker, os.getcwd(), sys.path, function, *arguments)
            result, failure = self._wait_for_result(future)
            self._restart_if_grown()
        except (loky.BrokenProcessPool, psutil.NoSuchProcess) as error:
            self.terminate()
            failure = self._describe_crash(error)
        if failure:
            self.program_digests.clear()
            raise WorkerError(
                f"The environment {failure}. A run with `out` can resume from its last checkpoint."
            )
        return result

    def _wait_for_result[T](self, future: Future[T]) -> T:
        """Also detect a dead process whose children keep its pipes open, which loky misses."""
        assert self._process
        while not wait([future], timeout=1).done:
            if self._process.status() == psutil.STATUS_ZOMBIE and not wait([future], 1).done:
                raise psutil.NoSuchProcess(self._process.pid)
        return future.result()

    def _restart_if_grown(self) -> None:
        assert self._process
        resident_bytes = self._process.memory_info().rss
        self._initial_bytes = self._initial_bytes or resident_bytes
        if resident_bytes > self._initial_bytes + _MAX_GROWTH_BYTES:
            self.terminate()

    def restart_if_stale(self, file_times: dict[str, float]) -> None:
        """End the process if it imported one of these files before the file was modified."""
        if any(self._file_times.get(path, mtime) != mtime for path, mtime in file_times.items()):
            self.terminate()
        self._file_times |= file_times

    def terminate(self) -> None:
        """End the process."""
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool, self._initial_bytes = None, 0
        self.program_digests.clear()

    def _describe_crash(self, error: Exception) -> str:
        crash_log = self._log_path.read_text(errors="replace") if self._log_path.exists() else ""
        # The main thread's frames come last, innermost first.
        frame = re.search(r'File "(.*)", line (\d+) in (.*)', crash_log.rpartition("hread 0x")[2])
        location = f" in {frame[3]} ({Path(frame[1]).name}, line {frame[2]})" if frame else ""
        if crash_log.startswith("Timeout"):
            return f"hung{location}. If it is only slow, raise --timeout, or timeout= in Python"
        exit_status = re.search(r"\{(.*)\}", str(error))
        return f"crashed its worker{location}: " + (
            exit_status[1] if exit_status else format_user_error(error)
        )


@functools.cache
def count_workers() -> int:
    """Count the workers: one for each core, if they fit in half the free memory."""
    return max(1, min(count_cores(), int(psutil.virtual_memory().available / 2 / _WORKER_BYTES)))


_IDLE_WORKERS: queue.LifoQueue[Worker] = queue.LifoQueue()
_ACQUIRE_LOCK = threading.Lock()
_workers: list[Worker] = []


@contextlib.contextmanager
def acquire_worker() -> Iterator[Worker]:
    """Yield an idle worker, and block while there is none."""
    with _ACQUIRE_LOCK:
        if _IDLE_WORKERS.empty() and len(_workers) < count_workers():
            _workers.append(Worker())
            _IDLE_WORKERS.put(_workers[-1])
        worker = _IDLE_WORKERS.get()
    try:
        yield worker
    finally:
        _IDLE_WORKERS.put(worker)
