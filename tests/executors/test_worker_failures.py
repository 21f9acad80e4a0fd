"""Recovery of a host worker process from exits, crashes and memory growth."""

import os
import sys
import time

import pytest

from neoljax.executors.host import workers


@pytest.mark.slow
def test_worker_recovers_from_exit_memory_growth_and_crash_with_running_child(monkeypatch):
    def crash_with_child():
        if os.fork() == 0:
            time.sleep(60)
        os._exit(3)

    with workers.acquire_worker() as worker:
        with pytest.raises(workers.WorkerError, match="SystemExit"):
            worker.call_function(sys.exit, 0)
        start_time = time.monotonic()
        with pytest.raises(workers.WorkerError, match="crashed its worker"):
            worker.call_function(crash_with_child)
        assert time.monotonic() - start_time < 50  # it did not wait for the child
        monkeypatch.setattr(workers, "_MAX_GROWTH_BYTES", -1e12)
        worker.program_digests.add("program")
        assert worker.call_function(os.getpid) != worker.call_function(os.getpid)
        assert not worker.program_digests
