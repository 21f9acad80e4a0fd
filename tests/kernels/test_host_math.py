"""The inline math functions of CPU kernels, against float64."""

import jax
import numpy as np
import pytest
from jax import lax

from neoljax.kernels.mapping import map_threads

# Each function, its reference, the range of its argument, and its error bound in ulp.
CASES = {
    "exp": (lax.exp, np.exp, (-87, 88), 3),
    "log": (lax.log, np.log, (0, 3e38), 3),
    "log1p": (lax.log1p, np.log1p, (-1, 3e38), 3),
    "tanh": (lax.tanh, np.tanh, (-100, 100), 5),
    "sin": (lax.sin, np.sin, (-3e38, 3e38), 3),
    "cos": (lax.cos, np.cos, (-3e38, 3e38), 3),
    "rem": (
        lambda x: lax.rem(x, 6.2831855),
        lambda x: np.fmod(x, np.float32(6.2831855)),
        (-3e38, 3e38),
        0,
    ),
}


@pytest.fixture(scope="module")
def results():
    """Return arguments of both signs and of all magnitudes, and each function's values."""
    rng = np.random.default_rng(0)
    exponents = np.concatenate([rng.uniform(-8, 15, 200_000), rng.uniform(-100, 100, 20_000)])
    arguments = np.float32(2**exponents * rng.choice([-1, 1], exponents.size))
    kernel = map_threads(lambda x: {name: case[0](x) for name, case in CASES.items()}, 0)
    with jax.default_device(jax.devices("cpu")[0]):
        return arguments, jax.device_get(jax.jit(kernel)(arguments))


@pytest.mark.parametrize("name", CASES)
def test_error_is_within_its_bound(name, results):
    (_, reference, (low, high), max_ulp), (arguments, values) = CASES[name], results
    is_in_range = (low < arguments) & (arguments < high)
    expected = np.float32(reference(np.float64(arguments[is_in_range])))
    np.testing.assert_array_max_ulp(values[name][is_in_range], expected, max_ulp)


def test_tanh_saturates_exactly(results):
    arguments, values = results
    is_large = np.abs(arguments) >= 8
    np.testing.assert_array_equal(values["tanh"][is_large], np.sign(arguments[is_large]))
