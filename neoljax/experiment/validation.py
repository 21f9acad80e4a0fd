"""Rejects an invalid experiment before anything is compiled."""

import dataclasses
import json
from collections.abc import Container
from typing import Any

import jax

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.fields import INT_MAX, get_setting_values, iterate_subcomponents, replace_setting
from neoljax.encodings import ENCODINGS, Encoding
from neoljax.experiment.continuous_time import check_continuous_time
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.normalized_inputs import check_normalization
from neoljax.genome.attributes import FloatAttribute
from neoljax.genome.capacity import ID_LIMIT
from neoljax.genome.initialization import (
    count_candidate_connections,
    count_candidate_ids,
    count_initial_genes,
)
from neoljax.genome.spec import (
    MAX_CANDIDATE_CONNECTIONS,
    MAX_CONNECTION_GENES,
    MAX_NODE_GENES,
    GenomeSchema,
    GenomeSpec,
)
from neoljax.genome.validation import validate_genome_dict
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.network.activations import ACTIVATIONS
from neoljax.network.aggregations import AGGREGATIONS
from neoljax.rules import RULES, Rule
from neoljax.rules.features import Feature
from neoljax.rules.validation import check_rule
from neoljax.search import AbstractSearch
from neoljax.tasks import Box, Task
from neoljax.tasks.validation import check_task_shapes

# The class of each field of `Experiment`, and how error messages describe it.
_FIELD_TYPES = {
    "task": (
        Task,
        'a name such as "cartpole", an environment, or one of nj.tasks such as Fitness',
    ),
    "rule": (Rule, 'a name such as "bcm", or a rule such as nj.rules.BCM()'),
    "search": (AbstractSearch, "a search such as nj.NEAT()"),
    "encoding": (Encoding, 'a name such as "direct", or one of nj.encodings'),
    "genome": (GenomeSpec, "an nj.GenomeSpec()"),
}


def validate_experiment(experiment: Experiment) -> Experiment:
    """Return the experiment with each setting converted to its type, or raise `UsageError`.

    A traced experiment has no concrete values to check, and is returned unchanged.
    """
    if not isinstance(experiment, Experiment):
        raise UsageError(
            f'experiment must be an Experiment, such as nj.Experiment("xor"), not {experiment!r}.'
        )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(experiment)):
        return experiment
    return check_experiment(parse_experiment(experiment))


def parse_experiment(experiment: Experiment, skipped_keys: Container[str] = ()) -> Experiment:
    """Convert the settings to their types, except `skipped_keys`, or raise `UsageError`."""
    for name, (expected_class, description) in _FIELD_TYPES.items():
        if not isinstance(getattr(experiment, name), expected_class):
            raise UsageError(f"{name} must be {description}, not {getattr(experiment, name)!r}.")
    settings = get_setting_values(experiment).items()
    return experiment.with_settings({key: x for key, x in settings if key not in skipped_keys})


def check_experiment(experiment: Experiment, checked_task: Task | None = None) -> Experiment:
    """Check the parsed settings against each other, and return a copy with pinned data files.

    Args:
        checked_task: The task of an experiment that has passed, which is not traced again.
    """
    _check_nested_fields(experiment)
    if experiment.task is not checked_task:
        check_task_shapes(experiment.task)
    if (encoding := experiment.encoding.pin_data_files()) is not experiment.encoding:
        experiment = replace_setting(experiment, "encoding", encoding)
    if type(experiment.rule) not in RULES.values():
        check_rule(experiment.rule)
    _check_features(experiment)
    check_continuous_time(experiment)
    _check_genome(schema := experiment.schema)
    spec = experiment.create_evaluation_spec(schema)
    _check_encoding(experiment, spec)
    _check_initial_genome(schema)
    check_normalization(experiment)
    experiment.search.validate(spec)
    _check_descriptors(experiment, spec)
    _check_lifetime(experiment, spec)
    return experiment


def _check_features(experiment: Experiment) -> None:
    required = experiment.rule.required_features
    if unsupported := required - experiment.encoding.supported_features:
        names = [name for name, cls in ENCODINGS.items() if required <= cls.supported_features]
        raise UsageError(
            f"rule={experiment.settings['rule']} needs {min(unsupported)}, which "
            f"encoding={experiment.settings['encoding']} does not support. Choose the "
            f"{' or '.join(names)} encoding, or another rule."
        )


def _check_encoding(experiment: Experiment, spec: EvaluationSpec) -> None:
    encoding, task = experiment.encoding, experiment.task
    encoding.check_compatibility(spec.decoder, experiment.genome, write_back=experiment.write_back)
    experiment.rule.validate_network(task.actions, is_recurrent=spec.decoder.schema.is_recurrent)


def _check_descriptors(experiment: Experiment, spec: EvaluationSpec) -> None:
    encoding, task = experiment.encoding, experiment.task
    for descriptor in spec.descriptors if task.execution_mode != "external" else ():
        descriptor.check_compatibility(
            has_network=encoding.has_network, behavior_count=task.behaviour_size
        )


def _check_nested_fields(component: Any, prefix: str = "") -> None:
    """Check the type of each nested component, and the bounds of each `FloatAttribute`."""
    for name, key, value in iterate_subcomponents(component, prefix):
        if isinstance(value, FloatAttribute):
            if not value.low <= value.mean <= value.high:
                raise UsageError(
                    f"{key}.mean={value.mean} must lie between {key}.low={value.low} and "
                    f"{key}.high={value.high}. Change one of the three."
                )
        elif dataclasses.is_dataclass(value):
            _check_nested_fields(value, f"{key}.")
        else:
            default = component.__dataclass_fields__[name].default
            raise UsageError(f"{key} must be a {type(default).__name__}, not {value!r}.")


def _check_genome(schema: GenomeSchema) -> None:
    spec = schema.spec
    for attribute, registry in (("activation", ACTIVATIONS), ("aggregation", AGGREGATIONS)):
        names, initial_name = getattr(spec, f"{attribute}s"), getattr(spec, f"first_{attribute}")
        for name in names:
            if name not in registry:
                hint = " Add your own with nj.register_activation." * (attribute == "activation")
                raise UsageError(f"{make_unknown_name_error(attribute, name, registry)}{hint}")
        if initial_name is not None and initial_name.lower() not in names:
            raise make_unknown_name_error(f"genome.first_{attribute}", initial_name, names)
    for name, required in (
        ("inputs", schema.observation_count),
        ("outputs", schema.output_count),
    ):
        if (actual := getattr(spec, f"num_{name}")) not in (None, required):
            raise UsageError(
                f"genome.num_{name} is {actual}, but the task needs {required} {name}. "
                f"Set genome.num_{name}={required}, or omit it."
            )
    if schema.max_capacity[0] > MAX_NODE_GENES:
        raise UsageError(
            f"genome.max_nodes={spec.max_nodes:,} exceeds the limit of {MAX_NODE_GENES:,} nodes "
            f"besides the inputs. Use at most {MAX_NODE_GENES + schema.input_count:,}."
        )


def _check_initial_fan_in(schema: GenomeSchema) -> None:
    if (fan_in := schema.spec.initial_fan_in) is None:
        return
    if (mode := schema.spec.initial_connection) != "sparse":
        raise UsageError(
            f"genome.initial_fan_in={fan_in} has no effect with genome.initial_connection={mode}. "
            "Set genome.initial_connection=sparse, or omit genome.initial_fan_in."
        )
    if fan_in > schema.input_count:
        raise UsageError(
            f"genome.initial_fan_in={fan_in} exceeds the {schema.input_count} inputs. Use at most "
            f"{schema.input_count}."
        )


def _check_initial_genome(schema: GenomeSchema) -> None:
    _check_initial_fan_in(schema)
    if ancestor := schema.spec.ancestor:
        try:
            validate_genome_dict(json.loads(ancestor), schema, is_ancestor=True)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"genome.ancestor is not JSON: {error}. Set it with --start or nj.starting_from."
            ) from None
    node_count, connection_count = count_initial_genes(schema)
    if not ancestor and (node_count > MAX_NODE_GENES or connection_count > MAX_CONNECTION_GENES):
        raise UsageError(
            f"The initial genomes would have {node_count:,} nodes and up to "
            f"{connection_count:,} links, past the limits of "
            f"{MAX_NODE_GENES:,} and {MAX_CONNECTION_GENES:,}. Lower genome.num_hidden, or set "
            "genome.initial_connection=sparse with a lower genome.initial_fan_in."
        )
    if not ancestor and count_candidate_connections(schema) > MAX_CANDIDATE_CONNECTIONS:
        raise UsageError(
            f"genome.initial_connection={schema.spec.initial_connection} samples from "
            f"{count_candidate_connections(schema):,} links, past the limit of "
            f"{MAX_CANDIDATE_CONNECTIONS:,}. Lower genome.num_hidden, or set "
            "genome.initial_connection=sparse."
        )
    if not ancestor and count_candidate_ids(schema) > ID_LIMIT // 2:
        raise UsageError(
            f"genome.num_hidden={schema.spec.num_hidden} with {schema.input_count:,} inputs needs "
            f"{count_candidate_ids(schema):,} innovation numbers, past the limit of "
            f"{ID_LIMIT // 2:,}. Lower genome.num_hidden, or raise genome.initial_fan_in."
        )
    for name, required in (("nodes", node_count + schema.input_count), ("links", connection_count)):
        limit = getattr(schema.spec, f"max_{name}")
        if limit is not None and limit < required:
            raise UsageError(
                f"genome.max_{name}={limit} is too small: an initial genome with "
                f"{schema.input_count} inputs and {schema.output_count} outputs has {required} "
                f"{name}. Raise it above {required} to allow growth, or omit it."
            )


def _check_lifetime(experiment: Experiment, spec: EvaluationSpec) -> None:
    has_gradient = experiment.task.is_differentiable and isinstance(experiment.task.actions, Box)
    if Feature.REWARD_GRADIENT in experiment.rule.required_features and not has_gradient:
        raise UsageError(
            f"rule={experiment.settings['rule']} needs a reward that is a smooth JAX function of "
            f"real actions, which task={experiment.settings['task']} does not have. Choose "
            "another rule, or a task such as xor, convex or a Dataset."
        )
    if experiment.write_back and experiment.task.execution_mode == "function":
        raise UsageError(
            "write_back=True needs the learned weights, which a fitness function does not return. "
            "Turn write_back off, or write a Task."
        )
    episodes, steps = spec.lifetime.episodes, int(experiment.task.step_limit)
    if match_count := experiment.task.match_count:
        episodes *= match_count
        if experiment.search.is_steady_state:
            raise UsageError(
                f"search={experiment.settings['search']} is steady-state, and cannot draw the "
                "opponents of a MultiAgentTask. Choose a search with generations, such as neat."
            )
    if episodes * steps > INT_MAX:
        raise UsageError(
            f"A lifetime of {episodes:,} episodes of {steps:,} steps is past the limit of "
            f"{INT_MAX:,} steps. Use fewer episodes, or shorter ones."
        )
