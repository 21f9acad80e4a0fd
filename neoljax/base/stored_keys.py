"""The keys under which state is stored, declared separately from attribute names.

A leaf's checkpoint key is its path with dots between the segments. A segment is a field's declared
key, a dictionary key or a tuple index. A field without a declared key, as in a user's class or one
of evosax's, uses its attribute name.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from neoljax.base.text import StorageError

NamedArrays = dict[str, np.ndarray]


def stored_keys[T](**keys: str) -> Callable[[type[T]], type[T]]:
    """Declare the stored key of each field of a dataclass or named tuple, as `attribute="key"`.

    To rename a field, change the keyword and keep the string. A subclass inherits the keys of
    its base and declares those of its own fields.

    Raises:
        TypeError: If a field has no key, a keyword is not a field, or two fields share a key.

    Examples:
        >>> from typing import NamedTuple
        >>> @stored_keys(best_fitness="record")
        ... class Stagnation(NamedTuple):
        ...     best_fitness: float
        >>> list(flatten_state({"species": Stagnation(1.0)}))
        ['species.record']
    """

    def declare_keys(cls: type[T]) -> type[T]:
        all_keys, field_names = {**get_stored_keys(cls), **keys}, _get_field_names(cls)
        if all_keys.keys() != set(field_names):
            raise TypeError(
                f"stored_keys of {cls.__name__} must name exactly the fields {field_names}, "
                f"but names {list(all_keys)}."
            )
        if len(set(all_keys.values())) != len(all_keys):
            raise TypeError(f"stored_keys of {cls.__name__} has duplicate keys: {all_keys}.")
        cls.__stored_keys__ = all_keys  # type: ignore[attr-defined]
        return cls

    return declare_keys


def get_stored_keys(cls: type) -> Mapping[str, str]:
    """Return the keys that `cls` declares or inherits, by attribute name."""
    return getattr(cls, "__stored_keys__", {})


def get_stored_fields(instance: object) -> dict[str, PyTree]:
    """Return the field values of a dataclass or named tuple, by stored key and in field order."""
    keys, field_names = get_stored_keys(type(instance)), _get_field_names(type(instance))
    return {keys.get(name, name): getattr(instance, name) for name in field_names}


def flatten_state(state: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves of `state` as NumPy arrays, by checkpoint key."""
    return {key: np.asarray(leaf) for key, leaf in get_leaves_by_key(state).items()}


def restore_state[T](template: T, arrays: Mapping[str, np.ndarray]) -> T:
    """Return `template` with each leaf replaced by the array under its checkpoint key.

    Only the structure of `template` is used, so its leaves may be abstract or of another shape.

    Raises:
        StorageError: If `arrays` lacks a key of `template`.
    """
    keys = get_leaves_by_key(template)
    if missing_keys := [key for key in keys if key not in arrays]:
        raise StorageError(
            f"The checkpoint has no state array {missing_keys[0]!r} ({len(missing_keys)} of "
            f"{len(keys)} are missing). Resume with the task, rule and search that saved it, with "
            "their state fields named as they were."
        )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[key] for key in keys])


def get_leaves_by_key(state: PyTree) -> dict[str, PyTree]:
    """Return the leaves of `state` by checkpoint key, in the order of `jax.tree.leaves`.

    Raises:
        StorageError: If two leaves have the same key, so that one would overwrite the other.
    """
    leaves: dict[str, PyTree] = {}
    for segments, leaf in _iterate_leaves(state, ()):
        if (key := ".".join(segments)) in leaves:
            raise StorageError(f"Two state arrays have the checkpoint key {key!r}. Rename one.")
        leaves[key] = leaf
    return leaves


def select_by_prefix[T](prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    """Return the entries whose keys start with `prefix` and a dot, with that start removed."""
    start = f"{prefix}."
    return {key.removeprefix(start): x for key, x in arrays.items() if key.startswith(start)}


def _get_field_names(cls: type) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields)  # type: ignore[attr-defined]


def _iterate_leaves(
    node: PyTree, segments: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], PyTree]]:
    # One level at a time, because a key path does not record the class that a field belongs to.
    keys = get_stored_keys(type(node))
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if path:
            name = jax.tree_util.keystr(path, simple=True)
            yield from _iterate_leaves(child, (*segments, keys.get(name, name)))
        else:
            yield segments, child
