"""The base class of tasks, rules, searches and encodings."""

import inspect
from dataclasses import MISSING, Field, field, fields

from flax import struct

from neoljax.base.fields import fixed, iterate_settings, number, subcomponent


def _override_inherited_defaults(cls: type) -> None:
    """Redeclare the inherited fields that `cls` assigns. A dataclass would ignore those values."""
    annotations = inspect.get_annotations(cls)
    for inherited in fields(cls):
        if (name := inherited.name) in vars(cls) and name not in annotations:
            if not isinstance(default := vars(cls)[name], Field):
                setattr(cls, name, field(default=default, metadata=inherited.metadata))
            cls.__annotations__ = annotations = annotations | {name: inherited.type}


class Component(struct.PyTreeNode):
    """A frozen dataclass and pytree whose fields are settings.

    A plain `float` field is traced, so that a sweep over it compiles once. A plain `int`, `bool`
    or `str` field is static, so that it can be an array size or the condition of an `if`. A field
    whose default has settings of its own is a subcomponent. An assignment without an annotation
    changes the default of an inherited field.
    """

    def __init_subclass__(cls, **options: object) -> None:
        for name, annotation in inspect.get_annotations(cls).items():
            default, type_name = (
                vars(cls).get(name, MISSING),
                getattr(annotation, "__name__", annotation),
            )
            if isinstance(default, Field):
                continue
            if type_name == "float":
                setattr(cls, name, number(default, ""))
            elif type_name in ("int", "bool", "str"):
                setattr(cls, name, fixed(default, ""))
            elif any(iterate_settings(default)):
                setattr(cls, name, subcomponent(default))
        _override_inherited_defaults(cls)
        super().__init_subclass__(**options)
