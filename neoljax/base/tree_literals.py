"""Conversion of a pytree of shapes or scalars to text and back. Parsing it runs no code."""

import ast
import functools
import sys
from typing import Any

import jax
from jaxtyping import PyTree

_TREE_TYPE = jax.tree_util.PyTreeDef


def _encode_structure(structure: jax.tree_util.PyTreeDef) -> object:
    if (node := structure.node_data()) is None:
        return None
    class_, static_data = node
    children = [*map(_encode_structure, structure.children())]
    return class_.__module__, class_.__qualname__, static_data, children


def _decode_structure(node: Any) -> jax.tree_util.PyTreeDef:
    if node is None:
        return jax.tree.structure(0)
    module, name, static_data, children = node
    class_: Any = (
        type(None)
        if (module, name) == ("builtins", "NoneType")
        else functools.reduce(getattr, name.split("."), sys.modules[module])
    )
    return _TREE_TYPE.from_node_data_and_children(
        jax.tree_util.default_registry, (class_, static_data), map(_decode_structure, children)
    )


def _encode_leaf(leaf: object) -> object:
    is_shape = isinstance(leaf, jax.ShapeDtypeStruct)
    return (leaf.shape, str(leaf.dtype), leaf.weak_type) if is_shape else leaf  # type: ignore[attr-defined]


def _decode_leaf(leaf: Any) -> object:
    is_shape = isinstance(leaf, tuple)
    return jax.ShapeDtypeStruct(*leaf[:2], weak_type=leaf[2]) if is_shape else leaf


def parse_tree(data: bytes) -> PyTree:
    """Invert `format_tree`, without shardings. Raise `ValueError` if a class is not imported."""
    try:
        structure, leaves = ast.literal_eval(data.decode())
        return _decode_structure(structure).unflatten(map(_decode_leaf, leaves))
    except (AttributeError, KeyError, SyntaxError, TypeError) as error:
        raise ValueError(f"The text is not a pytree of imported classes: {error!r}") from None


def format_tree(tree: PyTree) -> bytes | None:
    """Return `tree` as a Python literal, or None if `parse_tree` could not restore it."""
    structure: PyTree
    leaves, structure = jax.tree.flatten(tree)
    data = repr((_encode_structure(structure), [*map(_encode_leaf, leaves)])).encode()
    try:
        return data if structure == jax.tree.structure(parse_tree(data)) else None
    except ValueError:
        return None
