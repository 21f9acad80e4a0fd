"""A griffe extension that adds to the API reference what static analysis cannot find.

Flax creates the constructors of dataclasses at run time, and a setting's description is an argument
of `number` or `fixed`. This extension imports the classes to read both.
"""

import dataclasses
import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator

import griffe

import neoljax as nj
from neoljax.base.fields import Setting
from neoljax.cli.catalog import describe_setting
from neoljax.experiment.components import COMPONENT_TYPES
from scripts.settings_reference import get_section_anchor, list_refused_fields

_ATTRIBUTES_SECTION = re.compile(r"\n\nAttributes:\n((?: {4}.*\n?)+)")
_ATTRIBUTE = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_MANUAL_PATH = re.compile(r"docs/([\w/-]+\.md)")
_ARRAY_TYPES = ("Bool", "Float", "Int", "Shaped", "UInt32")
_REGISTERED_NAMES = {
    component_class: (role, name)
    for role, component_type in COMPONENT_TYPES.items()
    for name, component_class in component_type.registry.items()
}


def _iterate_objects(parent: griffe.Object) -> Iterator[griffe.Object]:
    """Yield `parent` and everything that is defined in it, recursively."""
    yield parent
    for member in parent.members.values():
        if not member.is_alias:
            yield from _iterate_objects(member)


def _quote_shapes(expression: object) -> None:
    """Restore jaxtyping's shape strings, which griffe parses as forward references."""
    if not isinstance(expression, griffe.Expr) or isinstance(expression, griffe.ExprName):
        return
    if isinstance(expression, griffe.ExprSubscript) and str(expression.left) in _ARRAY_TYPES:
        array_type, shape = expression.slice.elements
        expression.slice.elements = [array_type, repr(str(shape).strip("'"))]
        return
    for child in expression.iterate(flat=False):
        _quote_shapes(child)


def _simplify_attribute(attribute: griffe.Attribute) -> None:
    """Hide the labels of a field, and a value that is a call and not a default."""
    attribute.labels &= {"property"}
    if attribute.parent.is_class and isinstance(attribute.value, griffe.ExprCall):
        attribute.value = None


def _resolve_defaults(function: griffe.Function, runtime_callable: Callable) -> None:
    """Replace each default that is a name or an ellipsis by its value."""
    for name, parameter in inspect.signature(runtime_callable).parameters.items():
        declared = function.parameters[name]
        is_name = isinstance(declared.default, griffe.ExprName | griffe.ExprAttribute)
        if declared.default == "..." or (is_name and isinstance(parameter.default, int | float)):
            declared.default = _format_default(parameter.default)


def _move_attribute_descriptions(cls: griffe.Class) -> None:
    """Turn `Attributes:` items into member docstrings, so that each has an anchor and inherits."""
    if not cls.docstring or not (section := _ATTRIBUTES_SECTION.search(cls.docstring.value)):
        return
    for name, description in _ATTRIBUTE.findall(section[1]):
        if name not in cls.members:
            inherited = cls.inherited_members.get(name)
            annotation = getattr(inherited, "annotation", None)
            cls.set_member(name, griffe.Attribute(name, annotation=annotation, lineno=cls.lineno))
        member = cls.members[name]
        member.docstring = griffe.Docstring(" ".join(description.split()), parent=member)
    cls.docstring.value = cls.docstring.value.replace(section[0], "\n").strip()


def _inherit_docstrings(cls: griffe.Class) -> None:
    """Give each undocumented override the docstring of the member that it overrides."""
    for name, member in cls.members.items():
        if not member.is_alias and not member.docstring and name != "__init__":
            overridden = (base.members[name] for base in cls.mro() if name in base.members)
            member.docstring = next((x.docstring for x in overridden if x.docstring), None)


def _format_default(value: object) -> str | None:
    if value is inspect.Parameter.empty:
        return None
    if dataclasses.is_dataclass(value):
        return f"{type(value).__name__}(...)"
    text = repr(value)
    return text if len(text) <= 60 and "<" not in text else "..."


def _add_constructor(cls: griffe.Class, runtime_class: type) -> None:
    """Add the `__init__` that the dataclass or named tuple generates."""
    parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
    for name, parameter in inspect.signature(runtime_class).parameters.items():
        declarations = (base.members.get(name) for base in (cls, *cls.mro()))
        annotations = (getattr(member, "annotation", None) for member in declarations)
        parameters.append(
            griffe.Parameter(
                name,
                annotation=next(filter(None, annotations), None),
                kind=griffe.ParameterKind[parameter.kind.name.lower()],
                default=_format_default(parameter.default),
            )
        )
    cls.set_member(
        "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
    )


def _describe_settings(runtime_class: type) -> Iterator[str]:
    """Yield an `Args:` item for each setting and subcomponent that `runtime_class` accepts."""
    is_registered = runtime_class in _REGISTERED_NAMES
    refused_fields = list_refused_fields(runtime_class()) if is_registered else ()
    for field in dataclasses.fields(runtime_class):
        if field.name in refused_fields:
            continue
        if field.metadata.get("doc"):
            setting = Setting(field.name, field.default, object, field.metadata)
            yield f"    {field.name}: {describe_setting(setting)}"
        elif "part" in field.metadata:
            summary = (inspect.getdoc(field.default) or "").partition("\n")[0]
            yield f"    {field.name}: The settings `{field.name}.*`. {summary}"


def _document_class(cls: griffe.Class, runtime_class: type) -> None:
    """Add the constructor, the settings, and the name or module by which users find the class."""
    is_dataclass = dataclasses.is_dataclass(runtime_class)
    is_generated = "__init__" not in cls.members or not cls.members["__init__"].lineno
    if is_generated and (is_dataclass or issubclass(runtime_class, tuple)):
        _add_constructor(cls, runtime_class)
    if not cls.docstring:
        return
    if runtime_class in _REGISTERED_NAMES:
        role, name = _REGISTERED_NAMES[runtime_class]
        cls.docstring.value += (
            f'\n\nSelect it with `{role}="{name}"`. The [settings reference]'
            f"(../settings.md#{get_section_anchor(role, name)}) lists its keys."
        )
    elif runtime_class not in _list_exported_classes():
        cls.docstring.value += f"\n\nDefined in `{cls.module.path}`."
    if is_dataclass and is_generated and (items := list(_describe_settings(runtime_class))):
        cls.docstring.value += "\n\nArgs:\n" + "\n".join(items)


@functools.cache
def _list_exported_classes() -> set[type]:
    members = [getattr(nj, name) for name in nj.__all__]
    members += [x for module in members if inspect.ismodule(module) for x in vars(module).values()]
    return {member for member in members if isinstance(member, type)}


class RuntimeDocumentation(griffe.Extension):
    """Completes the objects of neoljax after griffe has parsed the package."""

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        objects = list(_iterate_objects(pkg))
        for member in objects:
            if member.docstring:  # every API page is two directories below docs/
                member.docstring.value = _MANUAL_PATH.sub(r"[\1](../../\1)", member.docstring.value)
            if isinstance(member, griffe.Attribute):
                _simplify_attribute(member)
                _quote_shapes(member.annotation)
            elif isinstance(member, griffe.Function):
                for annotation in (member.returns, *(x.annotation for x in member.parameters)):
                    _quote_shapes(annotation)
        for name in nj.__all__:
            if inspect.isfunction(function := getattr(nj, name)):
                _resolve_defaults(pkg[name], function)
        _resolve_defaults(pkg["Experiment.__init__"], nj.Experiment)
        classes = [member for member in objects if isinstance(member, griffe.Class)]
        for cls in classes:
            _move_attribute_descriptions(cls)
        for cls in classes:
            _inherit_docstrings(cls)
            try:
                runtime_class = pkgutil.resolve_name(f"{cls.module.path}:{cls.name}")
            except ImportError:  # its module needs an optional dependency
                continue
            _document_class(cls, runtime_class)
            if cls.docstring:
                vars(cls.docstring).pop("parsed", None)  # a cached property
