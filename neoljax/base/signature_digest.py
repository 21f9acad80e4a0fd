"""A digest of a function and its abstract arguments that determines the traced program.

Unlike `digest_source`, it includes every static value, and refuses what it cannot account for.
"""

import dataclasses
import enum
import functools
import hashlib
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding

from neoljax.base.code_caches import traced_digests
from neoljax.base.package_state import digest_package_source, is_package_patched
from neoljax.base.source_digest import digest_source

_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_JIT_TYPE = type(jax.jit(abs))
_LIBRARY_PACKAGES = ("builtins", "jax", "jaxlib", "numpy", "evosax", "optax")


class _UnknownCodeError(Exception):
    """A value refers to code whose behaviour no digest covers."""


def _get_package(definition: object) -> str:
    return str(getattr(definition, "__module__", None)).partition(".")[0]


def _describe_library_value(value: object) -> object | None:
    """Describe an array, a shape or a placement, or return None for any other value."""
    match value:
        case jax.core.Tracer():
            raise _UnknownCodeError
        case np.dtype():
            return str(value)
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        case jax.ShapeDtypeStruct():
            sharding = value.sharding and _describe_library_value(value.sharding)
            return str(value.dtype), value.shape, value.weak_type, sharding
        case jax.Device():
            return value.platform, value.id
        case SingleDeviceSharding():
            return [*map(_describe_library_value, value.device_set)], value.memory_kind
        case NamedSharding():
            return _describe_library_value(value.mesh) or str(value.mesh), str(value)
        case Mesh():
            return str(value), [*map(_describe_library_value, value.devices.flat)]
        case jax.sharding.Sharding():
            raise _UnknownCodeError
    return None


def _describe_value(value: Any, is_traced: bool) -> object:
    """Return nested tuples and lists of scalars that determine `value`.

    Args:
        is_traced: Whether `value` is part of a component that `traced_digests` covers.
    """
    class_ = type(value)
    if class_ in _SCALAR_TYPES:
        return value
    digest = None
    if class_ is jax.tree_util.PyTreeDef or (callable(value) and isinstance(value, Hashable)):
        digest = traced_digests.get(value)
    describe = functools.partial(_describe_value, is_traced=is_traced or digest is not None)
    if class_ is jax.tree_util.PyTreeDef:
        return digest, describe(value.node_data()), [*map(describe, value.children())]
    if class_ in (tuple, list):
        return class_.__name__, [*map(describe, value)]
    if class_ in (set, frozenset):
        return "set", sorted(repr(describe(item)) for item in value)
    if class_ is dict:
        return "dict", [*map(describe, value.items())]
    if class_ is functools.partial:
        return digest, describe((value.func, value.args, value.keywords))
    if description := _describe_library_value(value):
        return description
    if isinstance(value, type) and _get_package(value) in ("neoljax", *_LIBRARY_PACKAGES):
        return value.__module__, value.__qualname__
    if class_ is _JIT_TYPE:
        return digest, "jit", describe(value.__wrapped__)
    if class_ is types.FunctionType:
        module = str(value.__globals__.get("__name__"))
        if module.partition(".")[0] == "neoljax":
            # The position distinguishes lambdas, including those on one line.
            position = module, value.__code__.co_qualname, [*value.__code__.co_positions()][:8]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return position, describe((cells, value.__defaults__, value.__kwdefaults__))
        if module.partition(".")[0] == "jax" and "<" not in value.__code__.co_qualname:
            return module, value.__code__.co_qualname
    elif _get_package(class_) == "neoljax":
        return digest, describe(class_), describe(_get_contents(value))
    elif isinstance(value, jax.numpy.ufunc) and value is getattr(
        jax.numpy, name := getattr(value, "__name__", ""), None
    ):
        return "ufunc", name
    if not is_traced and digest is None:
        raise _UnknownCodeError
    return digest, digest_source(value).complete


def _get_contents(value: Any) -> object:
    """Return the data of an instance of one of the package's classes."""
    if isinstance(value, enum.Enum):
        return value.name
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, float):
        return float(value), vars(value)
    if any(_get_package(base) != "neoljax" for base in type(value).__mro__[:-1]):
        raise _UnknownCodeError
    return vars(value)


def digest_signature(*values: object) -> str | None:
    """Digest functions, tree structures, shapes and static values, with the code that they use.

    Returns:
        None if only tracing can determine the program: the package is patched, or a value holds
        user code that is not in `traced_digests`.
    """
    if is_package_patched():
        return None
    try:
        description = digest_package_source(), _describe_value(values, False)
    except (_UnknownCodeError, RecursionError, TypeError, ValueError):
        return None
    return hashlib.sha256(repr(description).encode()).hexdigest()
