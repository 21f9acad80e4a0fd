"""A digest of Python objects that follows functions, closures, globals, classes and attributes.

Library code is digested by name only. The digest is the same in every process, and ignores
comments, docstrings and line numbers.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import logging
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from neoljax.base.errors import LIBRARY_DIRECTORIES

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.dtype, range, slice)
# Every episode reseeds Gymnasium's generators.
_IGNORED_ATTRIBUTES = frozenset({"_np_random", "_np_random_seed", "_abc_impl"})
_GENERATED_METHODS = frozenset(
    f"__{x}__" for x in ("init", "repr", "eq", "hash", "setattr", "delattr", "replace")
)
type _Instruction = tuple[str, Any]  # the name of an operation, and its operand
# Objects to visit next, each with whether it belongs to user code.
type _References = Iterator[tuple[object, bool]]
_NAME_OPERATIONS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR")


class SourceDigest(NamedTuple):
    """The result of `digest_source`.

    Attributes:
        complete: Covers everything that was reached.
        user_code: Omits the attributes of libraries' objects, which an upgrade may change.
        packages: The libraries that were reached.
        variables: The user's globals and class attributes that were reached, as
            (module or class, name).
    """

    complete: str
    user_code: str
    packages: frozenset[str]
    variables: tuple[tuple[object, str], ...]


def is_user_module(name: str | None) -> bool:
    """Return whether a module is neither installed, nor in the standard library, nor neoljax."""
    if str(name).partition(".")[0] in sys.stdlib_module_names:
        return False
    module = sys.modules.get(name or "")
    path = getattr(module, "__file__", None)
    if not path:
        return not hasattr(module, "__path__") and not str(name).startswith(("jaxlib", "numpy"))
    return not path.startswith(LIBRARY_DIRECTORIES) and "site-packages" not in path


@functools.lru_cache(maxsize=4096)
def _list_instructions(code: types.CodeType) -> list[_Instruction]:
    """List the operations and operands of `code` and of the functions that it defines."""
    instructions: list[_Instruction] = [("arguments", (code.co_argcount, code.co_kwonlyargcount))]
    for instruction in dis.get_instructions(code):
        operand = instruction.argval
        if isinstance(operand, types.CodeType):
            instructions += _list_instructions(operand)
        elif instruction.opname != "NOP":
            is_local = "FAST" in instruction.opname
            instructions.append((instruction.opname, instruction.arg if is_local else operand))
    return instructions


class _Walker:
    def __init__(self) -> None:
        self.complete, self.user_code = hashlib.sha256(), hashlib.sha256()
        self.packages: set[str] = set()
        self.variables: list[tuple[object, str]] = []
        self._visited: dict[
            int, tuple[int, object]
        ] = {}  # holds each object, so that no id is reused

    def write_data(self, data: str | bytes, *, is_user: bool) -> None:
        data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
        for digest in (self.complete, self.user_code)[: 1 + is_user]:
            digest.update(len(data).to_bytes(8) + data)

    def walk_references(self, root: object) -> None:
        stack = [(root, True)]  # iterative, since linked objects can be deeper than Python's stack
        while stack:
            stack += reversed(list(self._visit_value(*stack.pop())))

    def _visit_value(self, value: object, is_user: bool) -> _References:
        """Write `value` itself, and yield the objects that it refers to."""
        if isinstance(value, _SCALARS):
            return self.write_data(repr(value), is_user=is_user)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            yield from self._visit_array(value, is_user)
        elif isinstance(value, tuple):
            self.write_data(f"tuple {len(value)}", is_user=is_user)
            yield from ((item, is_user) for item in value)
        elif isinstance(value, set | frozenset):
            yield tuple(sorted(value, key=repr)), is_user
        elif id(value) in self._visited:
            self.write_data(f"reference {self._visited[id(value)][0]}", is_user=False)
        else:
            self._visited[id(value)] = len(self._visited), value
            yield from self._visit_object(value, is_user)

    def _visit_array(self, array: PyTree, is_user: bool) -> _References:
        if isinstance(array, jax.core.Tracer):
            return
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        array = np.asarray(array)
        self.write_data(f"{array.dtype}{array.shape}", is_user=is_user)
        if array.dtype.hasobject:
            yield array.tolist(), is_user
        else:
            self.write_data(array.tobytes(), is_user=is_user)

    def _visit_object(self, value: Any, is_user: bool) -> _References:
        if type(value) in (list, dict, types.MappingProxyType):
            yield tuple(value.items() if isinstance(value, Mapping) else value), is_user
        elif isinstance(value, types.ModuleType):
            self._write_name(value.__name__, "", is_user)
        elif isinstance(value, type):
            yield from self._visit_class(value, is_user)
        elif isinstance(value, types.FunctionType):
            yield from self._visit_function(value, is_user)
        elif isinstance(value, types.MethodType):
            yield (value.__func__, value.__self__), is_user
        elif isinstance(value, functools.partial):
            yield (value.func, value.args, value.keywords), is_user
        elif isinstance(value, property):
            yield value.fget, is_user
        elif hasattr(type(value), "get_identity_value"):
            yield value.get_identity_value(), is_user
        elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            yield value.__wrapped__, is_user
        elif type(value).__module__.startswith("neoljax."):
            # A later release may rename the class or add fields, but keeps the given functions.
            yield type(value), False
            for name, member in _get_state(value):
                yield from ((name, False), (member, isinstance(member, types.FunctionType)))
        elif not isinstance(value, logging.Logger):
            yield type(value), is_user
            yield _get_state(value), is_user_module(type(value).__module__)

    def _write_name(self, module: str | None, name: str, is_user: bool) -> None:
        if not is_user_module(module):
            self.packages.add(str(module).partition(".")[0])
        self.write_data(name or str(module), is_user=is_user)

    def _visit_class(self, class_: type, is_user: bool) -> _References:
        if not is_user_module(class_.__module__):
            return self._write_name(class_.__module__, class_.__qualname__, is_user)
        for name, member in vars(class_).items():
            is_method = isinstance(member, types.FunctionType) and "annotate" not in name
            is_special = name.startswith("__") and not is_method
            is_generated = dataclasses.is_dataclass(class_) and name in _GENERATED_METHODS
            if not is_special and not is_generated and name not in _IGNORED_ATTRIBUTES:
                self.variables.append((class_, name))
                yield (name, getattr(member, "__func__", member)), True
        yield class_.__bases__, True

    def _visit_function(self, function: types.FunctionType, is_user: bool) -> _References:
        module_name, code = function.__globals__.get("__name__"), function.__code__
        is_user_function = is_user_module(module_name)
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not assigned yet
                cells.append(cell.cell_contents)
        yield (tuple(cells), function.__defaults__, function.__kwdefaults__), is_user_function
        if not is_user_function:
            return self._write_name(module_name, code.co_qualname, is_user)
        instructions = _list_instructions(code)
        yield tuple(instructions), True
        # A global that the function assigns is its state, such as a counter, and not its input.
        assigned = {name for operation, name in instructions if operation == "STORE_GLOBAL"}
        names = dict.fromkeys(x for operation, x in instructions if operation in _NAME_OPERATIONS)
        namespaces = [function.__globals__]
        namespaces += [vars(x) for x in cells if _is_user_module_object(x)]
        for namespace in namespaces:  # it grows, to follow `module.attribute`
            for name in (x for x in names if x in namespace and x not in assigned):
                member = namespace[name]
                if _is_user_module_object(member):
                    namespaces += [vars(member)] * all(x is not vars(member) for x in namespaces)
                elif not name.startswith("__"):
                    self.variables.append((sys.modules.get(namespace.get("__name__", "")), name))
                    yield member, True


def _is_user_module_object(value: object) -> bool:
    return isinstance(value, types.ModuleType) and is_user_module(value.__name__)


def _get_state(value: object) -> tuple[tuple[str, object], ...]:
    """Return an object's attributes, without the settings of a component."""
    if dataclasses.is_dataclass(value):
        fields = (x for x in dataclasses.fields(value) if "doc" not in x.metadata)
        return tuple((field.name, getattr(value, field.name, None)) for field in fields)
    attributes = getattr(value, "__dict__", {})
    state = [(name, x) for name, x in attributes.items() if name not in _IGNORED_ATTRIBUTES]
    methods = ("__getstate__", "__reduce__")
    has_other_state = any(getattr(type(value), x) is not getattr(object, x) for x in methods)
    if not state or has_other_state or isinstance(value, list | dict):
        with contextlib.suppress(Exception):  # such as a lock or a file, which has no value
            reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            arguments = [reduced] if isinstance(reduced, str) else reduced[1:]
            state += [("", tuple(x) if isinstance(x, Iterator) else x) for x in arguments]
    return tuple(state)


def digest_source(value: object) -> SourceDigest:
    """Digest `value` and everything that it refers to."""
    walker = _Walker()
    walker.walk_references(value)
    complete, user_code = (x.hexdigest()[:16] for x in (walker.complete, walker.user_code))
    return SourceDigest(complete, user_code, frozenset(walker.packages), tuple(walker.variables))
