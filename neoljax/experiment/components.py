"""Resolves an experiment's four components by role: task, rule, search and encoding."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from neoljax import encodings, rules, search, tasks
from neoljax.base.component import Component
from neoljax.base.errors import UsageError
from neoljax.base.registry import import_object, instantiate_object, split_import_path
from neoljax.base.typing import Settings


class ComponentType(NamedTuple):
    """The base class, registry and name conversions of one role."""

    base_class: type[Component]
    create_component: Callable[[str], Component]
    get_name: Callable[..., str]
    registry: Mapping[str, type[Component]]
    default_name: str | None


COMPONENT_TYPES = {
    "task": ComponentType(tasks.Task, tasks.create_task, tasks.get_task_name, tasks.TASKS, None),
    "rule": ComponentType(rules.Rule, rules.create_rule, rules.get_rule_name, rules.RULES, "none"),
    "search": ComponentType(
        search.AbstractSearch, search.create_search, search.get_search_name, search.SEARCHES, "neat"
    ),
    "encoding": ComponentType(
        encodings.Encoding,
        encodings.create_encoding,
        encodings.get_encoding_name,
        encodings.ENCODINGS,
        "direct",
    ),
}
COMPONENT_PREFIXES = tuple(f"{role}." for role in COMPONENT_TYPES)


def _strip_damaged_prefix(name: str) -> str:
    """Return the name of the innermost task of `damaged:NAME`, or else `name`."""
    prefix, _, base_name = name.partition(":")
    return _strip_damaged_prefix(base_name) if prefix.strip().lower() == "damaged" else name


def is_import_path(value: object) -> bool:
    """Return whether `value` has the form `module:object`, which only an import can resolve."""
    if not isinstance(value, str):
        return False
    prefix, colon, _ = _strip_damaged_prefix(value).partition(":")
    return bool(colon) and prefix.strip().lower() not in tasks.TASK_FACTORIES


def get_module_name(import_path: str) -> str:
    """Return the module that resolving `import_path` would import."""
    return split_import_path(_strip_damaged_prefix(import_path))[0]


def resolve_component(role: str, value: object) -> object:
    """Return the component for a name, import path or environment, and any other value as it is."""
    if not isinstance(value, str):
        return tasks.adapt_environment(value) if role == "task" else value
    if is_import_path(value):
        return tasks.import_task(value) if role == "task" else instantiate_object(value)
    return COMPONENT_TYPES[role].create_component(value)


@functools.singledispatch
def _has_nested_class_in_name(component: object) -> bool:
    """Return whether the stored name of `component` states the class of its nested component."""
    return False


_has_nested_class_in_name.register(tasks.Damaged, lambda _: True)


def is_built_in(component: Any, default: object = None) -> bool:
    """Return whether the name and the settings of `component` fully determine it.

    Args:
        default: For a nested component, the default value of its parent's field.
    """
    if not type(component).__module__.startswith("neoljax."):
        return False
    for field in dataclasses.fields(component):
        value = getattr(component, field.name)
        expected = (
            getattr(default, field.name) if type(default) is type(component) else field.default
        )
        if "part" in field.metadata:
            is_class_known = type(value) is type(expected) or _has_nested_class_in_name(component)
            if not is_class_known or not is_built_in(value, expected):
                return False
        elif "doc" not in field.metadata and (hasattr(value, "shape") or value != expected):
            return False
    return True


def select_components(settings: Mapping[str, object]) -> Settings:
    """Return the entry of `settings` for each role, or else the role's default name."""
    return {
        role: settings.get(role, component_type.default_name)
        for role, component_type in COMPONENT_TYPES.items()
    }


def iterate_components(sources: object) -> Iterator[object]:
    """Yield every object in `sources` that may be a custom component of a stored run.

    Args:
        sources: A component, environment, experiment, module or import path, or an iterable of
            them. The component classes of a module are instantiated without arguments.
    """
    if isinstance(sources, str) or not isinstance(sources, Iterable):
        sources = [sources]
    for source in sources:
        if isinstance(source, str):
            source = (
                tasks.import_task(source) if split_import_path(source)[1] else import_object(source)
            )
        if inspect.ismodule(source):
            for member in list(vars(source).values()):
                if isinstance(member, type) and issubclass(member, Component):
                    with contextlib.suppress(TypeError):  # its constructor needs arguments
                        yield from _iterate_candidates(member())
                elif not inspect.ismodule(member) and not isinstance(member, str):
                    with contextlib.suppress(UsageError):
                        yield from _iterate_candidates(member)
        else:
            yield from _iterate_candidates(source)


def _iterate_candidates(source: object) -> Iterator[object]:
    """Yield `source`, with the damaged variant of a task and the components of an experiment."""
    yield (candidate := tasks.adapt_environment(source))
    if isinstance(candidate, tasks.Task):
        yield tasks.Damaged(candidate)
    yield from (
        getattr(source, role) for role in COMPONENT_TYPES if hasattr(source, "with_settings")
    )
