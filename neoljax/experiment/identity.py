"""The identity of the user's code and data in an experiment.

Code in JAX is identified by its traced program, and other code by `digest_source`. Built-in
components have no identity, as their settings determine them.
"""

import contextlib
import contextvars
import functools
import platform
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from neoljax.base.code_caches import clear_code_caches, traced_digests
from neoljax.base.package_state import digest_package_source
from neoljax.base.precision import with_single_precision
from neoljax.base.program_digest import digest_program
from neoljax.base.source_digest import digest_source
from neoljax.encodings import Flax
from neoljax.experiment import probes
from neoljax.experiment.components import COMPONENT_TYPES, is_built_in
from neoljax.experiment.experiment import Experiment
from neoljax.lifetime.descriptors import Descriptor
from neoljax.network.activations import ACTIVATIONS, BUILT_IN_ACTIVATIONS
from neoljax.rules import Rule
from neoljax.rules.features import Feature
from neoljax.search import AbstractSearch, Search
from neoljax.tasks import Task

# The options that change which random numbers `jax.random` draws, with their defaults.
_JAX_OPTIONS = {
    "jax_threefry_partitionable": True,
    "jax_default_prng_impl": "threefry2x32",
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
}
_JAX_CONFIGURATION = "JAX configuration"
_TASK_ATTRIBUTES = (
    *("observations", "actions", "step_limit", "episodes", "needs_memory", "needs_scaling"),
    *("has_raw_actions", "geometry", "agents_per_env", "codec"),
)
_RULE_ATTRIBUTES = (
    "keeps_trace",
    "draws_weights",
    "keeps_state_between_episodes",
    "modulatory_probability",
)
_KEY, _INDEX = np.uint32(0), np.int32(0)


class Identity(NamedTuple):
    """Digests of one component.

    Attributes:
        program: What it computes. An upgrade of a library can change this.
        source: The user's own code in it, which only another Python version also changes.
        libraries: The versions of the libraries that it uses.
        python: Python's minor version.
    """

    program: str
    source: str
    libraries: str
    python: str

    def is_compatible_with(self, other: "Identity") -> bool:
        """Return whether two identities are equal, apart from the effects of an upgrade."""
        if self.program == other.program or self.libraries == other.libraries:
            return self.program == other.program
        return self.source == other.source or self.python != other.python


Identities = dict[str, Identity]
# The latest digests of each component, by the structure under which JAX caches its programs.
_latest_digests: dict[Hashable, dict[str, str]] = {}
_scope_cache: contextvars.ContextVar[dict[Hashable, Identity] | None] = contextvars.ContextVar(
    "identities", default=None
)


@contextlib.contextmanager
def reuse_identities() -> Iterator[None]:
    """Trace each component once within the block, during which no user code changes."""
    token = _scope_cache.set({})
    try:
        yield
    finally:
        _scope_cache.reset(token)


def _invalidate_if_changed(key: Hashable, name: str, digest: str) -> None:
    """Record `digest`, and clear the compiled programs if it differs from the previous one."""
    digests = _latest_digests.setdefault(key, {})
    if digests.setdefault(name, digest) != digest:
        clear_code_caches()
        digests.clear()
        digests[name] = digest


def _identify_code(
    component: object, trace: Callable[[], str] | None, context: Hashable = ()
) -> Identity:
    """Digest a component, and discard the compiled programs if it changed since they were traced.

    Args:
        trace: Returns the digest of its program, or is None if it is not in JAX.
        context: Every other value that `trace` depends on.
    """
    leaves, structure = jax.tree.flatten(component)
    is_function = jax.tree_util.treedef_is_leaf(structure) and len(leaves) == 1
    key = (component if is_function else structure), tuple(map(np.shape, leaves)), context
    if (cache := _scope_cache.get()) is not None and key in cache:
        return cache[key]
    # A leaf is an argument of the program, and the fingerprint covers those that are not settings.
    source = digest_source(component if is_function else jax.tree.map(lambda _: 0, component))
    _invalidate_if_changed(key, "source", source.complete)  # before tracing jitted helpers
    program = source.complete
    traced_digests.pop(key[0], None)
    if trace:
        with contextlib.suppress(Exception):  # the probe cannot call it: use the source digest
            program = trace()
            traced_digests[key[0]] = program + source.complete
    _invalidate_if_changed(key, "program", program)
    _latest_digests[key]["source"] = source.complete
    versions = [
        (name, str(vars(sys.modules[name]).get("__version__")))
        for name in sorted({"jax", *source.packages} & sys.modules.keys() - {"neoljax"})
    ]
    python = platform.python_version()[:4]
    bytecode_version = python if program == source.complete else None
    libraries = digest_source((digest_package_source(), versions, bytecode_version)).complete
    identity = Identity(program, source.user_code, libraries, python)
    if cache is not None:
        cache[key] = identity
    return identity


def _add_values(identity: Identity, values: object) -> Identity:
    """Add values that the host reads from a component, and that no program holds."""
    digest = digest_source(values).complete
    return identity._replace(program=digest_source((identity.program, digest)).complete)


def _identify_task(task: Task) -> Identity:
    policy = probes.create_probe_policy(task)
    arguments = task, policy, _KEY, _INDEX, np.zeros(task.actions.size, np.float32)
    is_traceable = task.resolve_for_platform("cpu").execution_mode in ("jax", "function")
    trace = functools.partial(digest_program, probes.call_task, *arguments)
    identity = _identify_code(task, trace if is_traceable else None)
    # `compute_fingerprint` rounds integers to float32.
    integers = [x for x in jax.tree.leaves(task) if np.ndim(x) and x.dtype.kind in "iu"]
    exam = task.exam and (task.exam.episodes, jax.tree.leaves((task.exam.task, task.exam.hurdle)))
    return _add_values(identity, ([getattr(task, x) for x in _TASK_ATTRIBUTES], integers, exam))


def _identify_rule(rule: Rule) -> Identity:
    values = np.zeros(7 + len(rule.gene_specs), np.float32)
    identity = _identify_code(rule, lambda: digest_program(probes.call_rule, rule, values))
    genes = [(name, vars(gene)) for name, gene in sorted(rule.gene_specs.items())]
    return _add_values(identity, ([getattr(rule, x) for x in _RULE_ATTRIBUTES], genes))


def _identify_search(search: AbstractSearch) -> Identity:
    """Trace `select` if the search overrides nothing else, and otherwise digest its source."""
    bases = type(search).__mro__
    custom_classes = bases[: bases.index(Search)] if Search in bases else bases
    overridden_methods = {
        name
        for cls in custom_classes
        for name in vars(cls)
        if name[0] != "_" and callable(getattr(Search, name, None))
    }
    if Search not in bases or overridden_methods - {"select", "replace"}:
        return _identify_code(search, None)
    arrays = (np.zeros(search.population, dtype) for dtype in (np.uint32, np.float32))
    return _identify_code(search, lambda: digest_program(probes.call_selection, search, *arrays))


@functools.singledispatch
def _identify_encoding(encoding: object, task: Task) -> Identity:
    return _identify_code(encoding, None)


@_identify_encoding.register
def _identify_flax_encoding(encoding: Flax, task: Task) -> Identity:
    inputs = np.zeros(task.observations.size, np.float32)
    trace = functools.partial(digest_program, probes.call_module, encoding, _KEY, inputs)
    return _identify_code(encoding, trace, inputs.size)


@with_single_precision
def identify_component(role: str, component: object, task: Task) -> Identity | None:
    """Return the identity of a task, rule, search or encoding, or None for a built-in one."""
    if is_built_in(component):
        return None
    identify_by_role: dict[str, Callable[..., Identity]] = {
        "task": _identify_task,
        "rule": _identify_rule,
        "search": _identify_search,
        "encoding": lambda encoding: _identify_encoding(encoding, task),
    }
    return identify_by_role[role](component)


@with_single_precision
def identify_activations(experiment: Experiment) -> Identities:
    """Return the identity of each registered activation that `experiment` uses."""
    names = [*experiment.genome.activations, getattr(experiment.encoding, "activation", None)]
    identities = {}
    for name in (x for x in ACTIVATIONS if x in names and x not in BUILT_IN_ACTIVATIONS):
        trace = functools.partial(digest_program, ACTIVATIONS[name], np.float32(0))
        identities[f"activation {name}"] = _identify_code(ACTIVATIONS[name], trace)
    return identities


@with_single_precision
def compute_identities(experiment: Experiment) -> Identities:
    """Return the identity of everything in `experiment` that its settings do not determine.

    Afterwards, no cached program is stale for this experiment.
    """
    options = {name: getattr(jax.config, name) for name in _JAX_OPTIONS}
    options_digest = digest_source(options).complete
    _invalidate_if_changed("jax", "options", options_digest)
    task, identities = experiment.task, identify_activations(experiment)
    if options != _JAX_OPTIONS:
        identities[_JAX_CONFIGURATION] = Identity(options_digest, options_digest, "", "")
    for role in COMPONENT_TYPES:
        if identity := identify_component(role, getattr(experiment, role), task):
            identities[role] = identity
    for name in experiment.search.descriptor_names:
        if function := Descriptor.from_name(name).custom_function:
            arguments = probes.create_probe_policy(task), (np.float32(0),) * task.behaviour_size
            trace = functools.partial(digest_program, function, *arguments)
            context = task.observations, task.actions, task.behaviour_size
            identities[f"descriptor {name}"] = _identify_code(function, trace, context)
    if identities and Feature.REWARD_GRADIENT in experiment.rule.required_features:
        traced_digests.clear()  # no digest covers a custom derivative
    return identities


def find_changed_code(saved: Identities, current: Identities) -> list[str]:
    """Return the names whose identities differ.

    A file without any identity matches all code, but only JAX's default configuration.
    """
    names = saved.keys() | current.keys() if saved else current.keys() & {_JAX_CONFIGURATION}
    return [
        name
        for name in sorted(names)
        if not (name in saved and name in current and saved[name].is_compatible_with(current[name]))
    ]


def format_identities(identities: Identities) -> dict[str, str]:
    """Return identities as files store them."""
    return {name: ":".join(identity) for name, identity in identities.items()}


def parse_identities(table: dict[str, str]) -> Identities:
    """Invert `format_identities`, or raise `TypeError`."""
    return {name: Identity(*str(text).split(":")) for name, text in dict(table).items()}
