"""A digest of what a JAX function computes: its traced operations and their constants."""

import hashlib
import re
from collections.abc import Callable

import jax
from jax.extend.core import Jaxpr, Literal, Var, jaxprs_in_params

from neoljax.base.source_digest import digest_source

# Parameters that name or differentiate a call, and do not change its results.
_IGNORED_PARAMETERS = re.compile(r"name|.*_(thunk|fun|trees)|bwd|prevent_cse|policy|inline")


def _describe_jaxpr(jaxpr: Jaxpr) -> list[object]:
    indices: dict[Var, int] = {}

    def describe_atom(atom: Literal | Var) -> tuple[str, str | int]:
        if isinstance(atom, Literal):
            return str(atom.aval), digest_source(jax.device_get(atom.val)).complete
        return str(atom.aval), indices.setdefault(atom, len(indices))

    description: list[object] = [digest_source(tuple(jaxpr.consts)).complete]
    description += map(describe_atom, (*jaxpr.constvars, *jaxpr.invars))
    for equation in jaxpr.eqns:
        description.append(equation.primitive.name)
        for name, value in sorted(equation.params.items()):
            if inner_jaxprs := list(jaxprs_in_params({name: value})):
                description += map(_describe_jaxpr, inner_jaxprs)
            elif callable(value) and "callback" in name:
                description.append(digest_source(value).complete)
            elif not _IGNORED_PARAMETERS.fullmatch(name):
                description.append(re.sub(r"0x[0-9a-f]+", "", f"{name}={value}"))
        description += map(describe_atom, (*equation.invars, *equation.outvars))
    return [*description, *map(describe_atom, jaxpr.outvars)]


def digest_program(function: Callable[..., object], *arguments: object) -> str:
    """Trace `function` for the shapes of `arguments`, and digest the result."""
    jaxpr = jax.make_jaxpr(lambda *values: function(*values))(*arguments)  # a new cache key
    return hashlib.sha256(repr(_describe_jaxpr(jaxpr)).encode()).hexdigest()[:16]
