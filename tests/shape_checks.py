"""Enforces the package's jaxtyping annotations on the arguments and results of its functions.

jaxtyping's import hook is not used: it also checks pytree constructors, whose leaves gain batch
axes under `vmap`, and it rejects a NumPy array where the annotation names a JAX array.
"""

import functools
import importlib
import inspect
import pkgutil
import typing

from jaxtyping import AbstractArray, jaxtyped

import neoljax


def _convert_annotation(annotation):
    """Return an array type that checks dtype and shape alone, a tuple of such types, or None."""
    if inspect.isclass(annotation) and issubclass(annotation, AbstractArray):
        return annotation.dtype[typing.Any, annotation.dim_str]
    members = tuple(map(_convert_annotation, typing.get_args(annotation)))
    if typing.get_origin(annotation) is tuple:
        return members if any(members) else None
    if typing.get_origin(annotation) is typing.Union:
        array_types = set(members) - {None}
        return array_types.pop() if len(array_types) == 1 else None
    return None


def _check_value(label, value, expected):
    if isinstance(expected, tuple):
        for item, item_type in zip(
            value if isinstance(value, tuple) else (), expected, strict=False
        ):
            _check_value(label, item, item_type)
    elif expected and hasattr(value, "shape") and not isinstance(value, expected):
        raise AssertionError(f"{label} is {value.dtype}{list(value.shape)}, not {expected}.")


def add_shape_checks(function):
    """Wrap `function` if it has shape annotations. Equal axis names must agree within a call."""
    try:
        annotations = inspect.get_annotations(function)
    except NameError:  # it names a class that is imported only for the type checker
        return function
    expected = {name: x for name, hint in annotations.items() if (x := _convert_annotation(hint))}
    if not expected:
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_with_checks(*arguments, **options):
        with jaxtyped("context"):
            for name, value in signature.bind(*arguments, **options).arguments.items():
                _check_value(f"{function.__qualname__}: {name}", value, expected.get(name))
            result = function(*arguments, **options)
            _check_value(f"{function.__qualname__}: the result", result, expected.get("return"))
        return result

    return call_with_checks


def enable_shape_checks():
    """Replace each annotated function and method of the package by its checked version."""
    names = [module.name for module in pkgutil.walk_packages(neoljax.__path__, "neoljax.")]
    names = [x for x in names if not x.endswith(("__main__", "baseline_learners"))]  # needs rejax
    modules = [neoljax, *map(importlib.import_module, names)]
    classes = {
        member
        for module in modules
        for member in vars(module).values()
        if inspect.isclass(member) and member.__module__ == module.__name__
    }
    wrap_once = functools.cache(add_shape_checks)
    for owner in (*modules, *classes):
        for name, member in list(vars(owner).items()):
            is_own = inspect.isfunction(member) and str(member.__module__).startswith("neoljax.")
            if is_own and not name.startswith("__") and wrap_once(member) is not member:
                setattr(owner, name, wrap_once(member))
