"""A digest of neoljax's source, which is valid until a program patches the package."""

import functools
import hashlib
import operator
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

from neoljax.base.source_digest import is_user_module

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_LOCK = threading.Lock()
# Set permanently, because JAX's caches keep what was traced from a patch after it is undone.
_PATCHED_EVENT = threading.Event()
_recorded_modules: set[str] = set()
# A namespace, a copy of its members, and whether a new member can override an inherited one.
_snapshots: list[tuple[Mapping, dict, bool]] = []


@functools.cache
def digest_package_source() -> str:
    """Digest the source files. Importing the package calls it, so a later edit is not included."""
    digest = hashlib.sha256()
    for directory, subdirectories, names in os.walk(_PACKAGE_DIRECTORY):
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for name in sorted(x for x in names if x.endswith((".py", ".h", ".csv"))):
            digest.update(name.encode() + Path(directory, name).read_bytes())
    return digest.hexdigest()


def _iterate_namespaces(module: ModuleType) -> Iterator[tuple[Mapping, bool]]:
    """Yield the globals, the classes and the tables of `module`, and whether each is a class."""
    yield vars(module), False
    for name, member in list(vars(module).items()):
        if isinstance(member, type) and member.__module__ == module.__name__:
            yield vars(member), True
        elif isinstance(member, dict) and name.isupper():
            yield member, False


def record_package_state() -> None:
    """Record the members of each imported module of the package that is not yet recorded."""
    is_first_call = not _recorded_modules
    digest_package_source()
    for name, module in list(sys.modules.items()):
        if not name.startswith("neoljax.") or name in _recorded_modules:
            continue
        if getattr(module.__spec__, "_initializing", False):
            continue
        _recorded_modules.add(name)
        for namespace, is_class in _iterate_namespaces(module):
            _snapshots.append((namespace, members := dict(namespace), is_class))
            # A module that is imported on first use may have been patched since.
            if not is_first_call and any(map(_is_user_code, members.values())):
                _PATCHED_EVENT.set()


def _is_user_code(value: object) -> bool:
    module = getattr(value, "__module__", None) if callable(value) else None
    return module in sys.modules and is_user_module(module)


def _has_changed(namespace: Mapping, members: dict, is_class: bool) -> bool:
    if not all(map(operator.is_, map(namespace.get, members), members.values())):
        return True
    # Python itself adds some special attributes to a class on first use.
    added_names = namespace.keys() - members if is_class and len(namespace) > len(members) else ()
    return any(not name.startswith("__") or callable(namespace[name]) for name in added_names)


def is_package_patched() -> bool:
    """Return whether this or an earlier call found a replaced function, method or constant."""
    with _LOCK:
        if not _PATCHED_EVENT.is_set():
            record_package_state()
            if any(_has_changed(*snapshot) for snapshot in _snapshots):
                _PATCHED_EVENT.set()
        return _PATCHED_EVENT.is_set()
