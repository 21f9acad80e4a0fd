"""Checks of user functions by tracing, without compilation."""

import contextlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jaxtyping import Array

from neoljax.base.errors import UsageError, format_user_error

_PROBE_SHAPE = (3, 5, 7)
_NON_ELEMENTWISE_PREFIXES = (
    "reduce",
    "cum",
    "arg",
    "dot",
    "sort",
    "rev",
    "slice",
    "dynamic_slice",
    "transpose",
)


def iterate_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Yield every equation of `jaxpr`, including those of nested jaxprs."""
    for equation in jaxpr.eqns:
        yield equation
        for inner_jaxpr in jaxprs_in_params(equation.params):
            yield from iterate_equations(inner_jaxpr)


def _suggest_fix(error: Exception) -> str:
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return " It is compiled, so write jnp.where, & and | in place of if, and and or."
    if isinstance(error, jax.errors.JAXTypeError):
        return " It is compiled, so use jax.numpy in place of math, NumPy, int() and float()."
    if "key" in str(error).lower() and isinstance(error, TypeError | ValueError):
        return " Draw with nj.random, or give jax.random the key nj.random.for_jax(key)."
    return ""


@contextlib.contextmanager
def wrap_user_errors(subject: str) -> Iterator[None]:
    """Convert an exception in user code to a `UsageError` with `subject`, its line and a fix."""
    try:
        yield
    except UsageError:
        raise
    except NotImplementedError as error:
        raise UsageError(f"{subject} is not defined. Add it.") from error
    except Exception as error:
        raise UsageError(
            f"{subject} fails with {format_user_error(error)}.{_suggest_fix(error)}"
        ) from error


def check_elementwise(
    subject: str, function: Callable[[Array], object], result_names: tuple[str, ...]
) -> None:
    """Raise `UsageError` unless `function` is elementwise and returns one array per result name."""
    with wrap_user_errors(subject):
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(
            np.zeros(_PROBE_SHAPE, np.float32)
        )
    for equation in iterate_equations(jaxpr):
        name = equation.primitive.name
        if (
            name.startswith(_NON_ELEMENTWISE_PREFIXES)
            and getattr(equation.invars[0].aval, "shape", None) == _PROBE_SHAPE
        ):
            raise UsageError(
                f"{subject} uses `{name}`, which would mix the values of different networks. "
                "Use elementwise operations only."
            )
    has_result_count = isinstance(shapes, tuple | list) and len(shapes) == len(result_names)
    if not has_result_count or any(
        getattr(x, "shape", None) not in ((), _PROBE_SHAPE) for x in shapes
    ):
        raise UsageError(
            f"{subject} must return the {' and the '.join(result_names)} of each element."
        )
