import gc
import os
from pathlib import Path

# Test processes share a GPU, so none may reserve most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest

from neoljax.executors.compilation import evict_compiled_programs
from tests.shape_checks import enable_shape_checks

jax.config.update("jax_numpy_rank_promotion", "raise")
enable_shape_checks()


def pytest_addoption(parser):
    default = Path(__file__).parent / "oracles" / "data"
    parser.addoption("--oracles", type=Path, default=default, help="directory of oracle files")


def pytest_collection_finish():
    """Exclude the imported modules from the garbage collections that tracing triggers."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Share compiled programs among workers and subprocesses, outside the user's cache."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("NEOLJAX_CACHE_DIR", str(base / "neoljax"))
    directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(base / "xla"))
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True, scope="module")
def mapping_limit():
    """Stay below Linux's limit on memory mappings: tests also compile outside the runner."""
    evict_compiled_programs()
