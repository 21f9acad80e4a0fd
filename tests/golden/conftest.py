import jax
import pytest

from tests.golden.fixture_files import extract_fixture


@pytest.fixture(autouse=True)
def cpu_as_default_device():
    """Set it for every thread: the interactive classes take no `device` argument."""
    previous_device = jax.config.jax_default_device
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    yield
    jax.config.update("jax_default_device", previous_device)


@pytest.fixture
def fixture_directory(case, tmp_path):
    """A writable copy of the fixture of the test's `case` parameter."""
    if case.required_module:
        pytest.importorskip(case.required_module)
    return extract_fixture(case.name, tmp_path)
