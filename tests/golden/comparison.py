"""Comparing nested results, with a failure message that names each value that differs."""

import numpy as np

# Timings, versions and the text of messages are not results.
_IGNORED_KEYS = {"compile_seconds", "run_seconds", "environments", "notes"}
# The reference release stored no identities of user code, and no conversions of spaces.
_IGNORED_KEYS |= {"identities", "spaces"}
# A later release has more settings, so these tables may gain keys.
_EXTENSIBLE_KEYS = {"settings", "made_with"}
_MAX_REPORTED_DIFFERENCES = 15
# For results from another release, CPU type or jax version, which differ by rounding.
CROSS_PLATFORM_TOLERANCE = 1e-3


def assert_results_equal(actual, expected, tolerance=0.0):
    """Compare dictionaries, lists, arrays and scalars recursively. NaN equals NaN.

    Args:
        tolerance: The relative and the absolute tolerance for floating-point values.
    """
    differences = list(_find_differences(actual, expected, tolerance, ()))
    report = "\n".join(differences[:_MAX_REPORTED_DIFFERENCES])
    assert not differences, f"{len(differences)} values differ from the fixture:\n{report}"


def _find_differences(actual, expected, tolerance, path):
    location = " / ".join(map(str, path))
    if isinstance(expected, dict) and isinstance(actual, dict):
        if not (path and path[-1] in _EXTENSIBLE_KEYS):
            for key in sorted(actual.keys() - expected.keys() - _IGNORED_KEYS):
                yield f"{location}: unexpected key {key!r}"
        # State arrays first: they show the cause, and the other values show its effects.
        for key in sorted(expected.keys() - _IGNORED_KEYS, key=_get_report_order):
            if key in actual:
                yield from _find_differences(actual[key], expected[key], tolerance, (*path, key))
            else:
                yield f"{location}: missing key {key!r}"
    elif isinstance(expected, list) and isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            yield f"{location}: length {len(actual)}, expected {len(expected)}"
        for index, pair in enumerate(zip(actual, expected, strict=False)):
            yield from _find_differences(*pair, tolerance, (*path, index))
    elif isinstance(expected, np.ndarray):
        if difference := _describe_array_difference(actual, expected, tolerance):
            yield f"{location}: {difference}"
    elif isinstance(expected, float) and isinstance(actual, float):
        if not _is_close(actual, expected, tolerance):
            yield f"{location}: {actual!r}, expected {expected!r}"
    elif actual != expected:
        yield f"{location}: {actual!r:.200}, expected {expected!r:.200}"


def _get_report_order(key):
    return not (key.startswith("state.") or key.endswith(".safetensors")), key


def _is_close(actual, expected, tolerance):
    return np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def _describe_array_difference(actual, expected, tolerance):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    is_float = np.issubdtype(expected.dtype, np.floating)
    differs = ~_is_close(actual, expected, tolerance) if is_float else actual != expected
    if not differs.any():
        return None
    index = tuple(np.argwhere(differs)[0].tolist())
    return (
        f"{differs.sum()} of {differs.size} elements differ, first at {index}: "
        f"{actual[index]!s}, expected {expected[index]!s}"
    )
