"""Runs cases in separate processes, which compile concurrently and are then timed one at a time."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

type Row = dict[str, Any]
# Takes `wait_for_exclusive_use`, which it calls once it has compiled.
type Measurement = Callable[[Callable[[], None]], Row]


def _run_case(measure: Measurement, connection: Connection) -> None:
    sys.stdout = sys.stderr  # other libraries print progress, which would corrupt the tables

    @functools.cache
    def wait_for_exclusive_use() -> None:
        connection.send(None)
        connection.recv()

    try:
        with tempfile.TemporaryDirectory() as driver_cache:  # empty, so that compiling is cold
            os.environ["CUDA_CACHE_PATH"] = driver_cache
            row = measure(wait_for_exclusive_use)
    except Exception as error:
        traceback.print_exc()
        row = {"Error": f"{error!r:.200}"}
    wait_for_exclusive_use()
    connection.send(row)


def run_cases(measurements: Sequence[Measurement], process_count: int) -> Iterator[Row]:
    """Yield each measurement's row. A failed one has the key `Error`."""
    context = multiprocessing.get_context("spawn")
    for batch in itertools.batched(measurements, process_count):
        workers = []
        for measure in batch:
            connection, child_connection = context.Pipe()
            process = context.Process(
                target=_run_case, args=(measure, child_connection), daemon=True
            )
            process.start()
            child_connection.close()
            workers.append((process, connection))
        for _, connection in workers:
            with contextlib.suppress(EOFError):
                connection.recv()
        for process, connection in workers:
            try:
                connection.send(None)
                row = connection.recv()
            except (EOFError, OSError):
                row = {"Error": "the process exited without a result"}
            process.join()
            yield row
