"""Lookup of components by registry name or import path, and the names that files store."""

import functools
import importlib
import operator
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neoljax.base.errors import UsageError, format_user_error, make_unknown_name_error


def get_registry_entry[T](
    category: str, name: str, registry: Mapping[str, T], *other_names: str
) -> T:
    """Look up `name`, ignoring case, or raise a `UsageError` that also lists `other_names`."""
    if name in registry:
        return registry[name]
    for registered_name, entry in registry.items():
        if registered_name.lower() == name.strip().lower():
            return entry
    raise make_unknown_name_error(category, name, [*registry, *other_names])


@functools.singledispatch
def get_stored_class_name(component: object, registry: Mapping[str, type]) -> str:
    """Return the name that files store for a component's class.

    It is the class's name in `registry`, or else its `stored_name`, or else `module:class`.
    `stored_name` is not inherited, so that a subclass is never mistaken for its base.
    A class whose name depends on the instance registers its own implementation.
    """
    cls = type(component)
    registered_names = (name for name, member in registry.items() if member is cls)
    return next(
        registered_names, vars(cls).get("stored_name", f"{cls.__module__}:{cls.__qualname__}")
    )


def split_import_path(name: str) -> tuple[str, str]:
    """Split `module:object`. The module may be a file's path, and the object may be left out."""
    module, colon, member = name.strip().rpartition(":")
    return (module, member) if colon and not member.endswith(".py") else (name.strip(), "")


def import_object(name: str) -> Any:
    """Import `module`, `module:object` or `file.py:object`. Never pass it a name from a file."""
    path, member = split_import_path(name)
    directory, module_name = Path.cwd(), path
    if path.endswith(".py"):
        directory, module_name = Path(path).expanduser().resolve().parent, Path(path).stem
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise UsageError(
                f"There is no module {module_name!r}, installed or in {directory}. Write "
                "module:object, path/to/file.py:object, gymnax:ID or gymnasium:ID."
            ) from None
        raise UsageError(f"Importing {path} failed: {format_user_error(error)}.") from error
    if path.endswith(".py") and Path(module.__file__ or "").resolve().parent != directory:
        raise UsageError(f"{path} has the name of another module, {module_name}. Rename the file.")
    try:
        return operator.attrgetter(member)(module) if member else module
    except AttributeError:
        public_names = [key for key in vars(module) if not key.startswith("_")]
        raise make_unknown_name_error(f"object of {module_name}", member, public_names) from None


def instantiate_object(name: str) -> Any:
    """Import an object by `name`. A class or a factory function is called without arguments."""
    target = import_object(name)
    try:
        return target() if callable(target) else target
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Calling {name}() failed: {format_user_error(error)}. Name an object, or a class or "
            "function that creates one without arguments."
        ) from error
