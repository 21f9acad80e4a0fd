"""The disk cache of compiled programs and of other results of tracing.

A program is stored under a digest of its lowered module. Where `digest_signature` can determine
the program, a second entry maps the signature to that digest, so that a hit skips tracing too.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from neoljax.base import cache_directory
from neoljax.base.cores import count_cores
from neoljax.base.signature_digest import digest_signature
from neoljax.base.tree_literals import format_tree, parse_tree
from neoljax.executors import serialization
from neoljax.kernels.probe import find_platform_error

_FORMAT = 1  # of the entries that `serialization` writes
_FLAG_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")
_IGNORED_OPTIONS = re.compile(r".*(_cache|_log|traceback).*")
_CALLBACK = re.compile(r"custom_call @\w*callback")


def _digest_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _describe_compiler(device: Any) -> tuple[object, ...]:
    """Return what determines the compilation of a lowered module for `device`."""
    options = {x: y for x, y in dict(jax.config.values).items() if x in _list_option_names()}
    flags = [*map(os.environ.get, _FLAG_VARIABLES)]
    return _FORMAT, _list_libraries(), flags, options, serialization.describe_backend(device)


@functools.cache
def _list_option_names() -> frozenset[str]:
    """Return JAX's relevant options, without those that a later import would add."""
    return frozenset(x for x in jax.config.values if not _IGNORED_OPTIONS.fullmatch(x))


@functools.cache
def _list_libraries() -> list[str]:
    """Return Python's version, and the name and version of each installed distribution."""
    names: set[str] = set()
    for directory in sys.path:
        with contextlib.suppress(OSError):
            names.update(x for x in os.listdir(directory) if x.endswith((".dist-info", "-info")))
    return [sys.version, jax.__version__, *sorted(names)]


# Both are fixed at import, so that they describe the code that is loaded.
_list_libraries()
_list_option_names()


def _name_signature(device: Any, *values: object) -> str | None:
    """Return the entry name for a result of tracing, or None if it must not be cached."""
    if cache_directory.get_cache_directory() is None:
        return None
    if (digest := digest_signature(*values)) is None:
        return None
    kernel_settings = find_platform_error(device.platform), count_cores()
    return f"signature-{_digest_values(digest, _describe_compiler(device), kernel_settings)}"


def _read_tree(name: str | None) -> tuple | None:
    """Return the tuple that `_write_tree` stored, if there is one."""
    with contextlib.suppress(ValueError):
        if name and (data := cache_directory.read_entry(name)):
            return parse_tree(data)
    return None


def _write_tree(name: str, *values: object) -> None:
    if data := format_tree(values):
        cache_directory.write_entry(name, data)


def _describe_argument(leaf: Any) -> object:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array | int | float):
        array_type = jax.typeof(leaf)
        return array_type.shape, array_type.dtype, array_type.weak_type
    return leaf


def cache_trace_result[R](function: Callable[..., R], *arguments: object, **static: object) -> R:
    """Call a function that only traces, or read its result from the disk cache.

    Args:
        function: Returns a pytree of shapes, strings or numbers. An exception is not cached.
        arguments: Pytrees, of whose arrays and numbers `function` uses only the shapes and dtypes.
        static: Arguments whose values matter.
    """
    leaves, structure = jax.tree.flatten(arguments)
    signature = function, structure, [*map(_describe_argument, leaves)], static
    name = _name_signature(device := jax.local_devices()[0], *signature)
    if entry := _read_tree(name):
        return entry[0]
    result = function(*arguments, **static)
    if name and name == _name_signature(device, *signature):
        _write_tree(name, result)
    return result


class ProgramRequest(NamedTuple):
    """A jitted function, and the abstract arguments and static keywords to compile it for."""

    function: jax.stages.Wrapped
    structure: jax.tree_util.PyTreeDef
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    static_options: tuple[tuple[str, object], ...]

    @property
    def arguments(self) -> tuple:
        """The positional arguments."""
        return self.structure.unflatten(self.leaves)

    def find_cached_device(self) -> Any:
        """Return the program's first device, or None if the disk cache does not apply."""
        # Processes may compile a program together, so one that skips it would block the others.
        if cache_directory.get_cache_directory() is None or jax.process_count() > 1:
            return None
        if not self.leaves or any(leaf.sharding is None for leaf in self.leaves):
            return None
        return min(self.leaves[0].sharding.device_set, key=lambda device: device.id)


def name_signature(request: ProgramRequest) -> str | None:
    """Return the name of the entry that locates a program without tracing, if it can have one."""
    device = request.find_cached_device()
    return device and _name_signature(device, *request)


def _load_program(
    name: str, request: ProgramRequest, results: jax.tree_util.PyTreeDef
) -> jax.stages.Compiled | None:
    with contextlib.suppress(Exception):  # whatever the runtime raises, compiling is correct
        if data := cache_directory.read_entry(name):
            return serialization.deserialize_program(data, request.arguments, results)
    return None


def load_by_signature(signature_name: str, request: ProgramRequest) -> jax.stages.Compiled | None:
    """Load a program without tracing it, or return None if it is not in the cache."""
    entry = _read_tree(signature_name)
    return _load_program(entry[0], request, jax.tree.structure(entry[1])) if entry else None


def name_program(request: ProgramRequest, lowered: jax.stages.Lowered) -> str | None:
    """Return the name of the entry that holds a program, if it can have one."""
    if not (device := request.find_cached_device()) or _CALLBACK.search(text := lowered.as_text()):
        return None
    with contextlib.suppress(AttributeError, KeyError):  # another version of JAX's private classes
        devices = [x.id for x in request.leaves[0].sharding._device_assignment]
        details = serialization.describe_lowered(lowered), request.leaves, devices
        return f"program-{_digest_values(text, details, _describe_compiler(device))}"
    return None


def load_or_compile(
    request: ProgramRequest,
    lowered: jax.stages.Lowered,
    program_name: str | None,
    signature_name: str | None,
) -> jax.stages.Compiled:
    """Load a lowered program, or compile and store it. Its kernels must be registered."""
    if program_name is None:
        return lowered.compile()
    if (program := _load_program(program_name, request, lowered.out_tree)) is None:
        program = serialization.compile_serializable(lowered)
        with contextlib.suppress(Exception):  # some programs and backends cannot be serialized
            data = serialization.serialize_program(program, request.leaves[0].sharding)
            cache_directory.write_entry(program_name, data)
    if signature_name:
        _write_tree(signature_name, program_name, jax.tree.map(lambda _: 0, lowered.out_info))
    return program
