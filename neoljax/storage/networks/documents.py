"""Reading and writing network JSON. docs/reference/file-formats.md describes the format."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import msgspec

from neoljax.agents.normalization import read_normalization
from neoljax.base.codec import Codec
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.spaces import Box, Discrete
from neoljax.base.text import StorageError, read_text
from neoljax.base.typing import JsonDict
from neoljax.experiment.components import iterate_components
from neoljax.experiment.identity import format_identities
from neoljax.experiment.individual import Individual
from neoljax.genome.validation import validate_genome_dict
from neoljax.storage.migrations import NETWORK_MIGRATIONS, apply_migrations, get_current_format
from neoljax.storage.networks import neat_python
from neoljax.storage.saved_cells import restore_cell
from neoljax.tasks import Interface

MAX_NETWORK_BYTES = 32_000_000


class _Space(TypedDict, total=False):
    choices: int
    low: list[float | None]
    high: list[float | None]


class _Document(TypedDict):
    generation: int
    fitness: float | None
    observations: _Space
    actions: _Space
    genome: JsonDict
    settings: dict[str, bool | int | float | str | list[str]]
    fingerprints: NotRequired[dict[str, str]]
    identities: NotRequired[dict[str, str]]
    spaces: NotRequired[dict[Literal["observations", "actions"], JsonDict | None]]


def _serialize_space(space: Box | Discrete) -> JsonDict:
    if isinstance(space, Discrete):
        return {"choices": space.size}
    return {
        key: [bound if math.isfinite(bound) else None for bound in bounds]
        for key, bounds in (("low", space.low), ("high", space.high))
    }


def _deserialize_space(table: JsonDict) -> Box | Discrete:
    if "choices" in table:
        return Discrete(validate_number("choices", table["choices"], int, 1))
    return Box(
        tuple(-math.inf if bound is None else bound for bound in table["low"]),
        tuple(math.inf if bound is None else bound for bound in table["high"]),
    )


def serialize_network(network: Individual) -> JsonDict:
    """Return the JSON document of `network`. Non-finite fitness and bounds become None."""
    cell, experiment = network.cell, network.cell.require_experiment()
    task, spec = experiment.task, experiment.schema.spec
    # The task determines these, and may be unavailable when the file is read.
    resolved_settings = {
        "genome.recurrent": spec.recurrent,
        "genome.scale_inputs": spec.scale_inputs,
        "genome.action_mapping": spec.action_mapping,
    }
    optional_entries = {
        "identities": format_identities(cell.identities),
        "spaces": task.codec != Codec() and vars(task.codec),
    }
    return {
        "neoljax_network": get_current_format(NETWORK_MIGRATIONS),
        "generation": network.generation,
        "fitness": network.fitness if math.isfinite(network.fitness) else None,
        "observations": _serialize_space(task.observations),
        "actions": _serialize_space(task.actions),
        "genome": network.genome,
        "settings": {
            key: value
            for key, value in (cell.settings | resolved_settings).items()
            if value is not None
        },
        "fingerprints": cell.fingerprints,
    } | {key: value for key, value in optional_entries.items() if value}


def _deserialize_network(document: JsonDict, parts: Iterable[object]) -> Individual:
    document = dict(msgspec.convert(document, _Document))
    observations, actions = (
        _deserialize_space(document[key]) for key in ("observations", "actions")
    )
    codec = Codec(**document.get("spaces", {}))
    codec.check_sizes(observations.size, actions.size)
    placeholder_task = Interface(observations, actions, codec=codec)  # type: ignore[arg-type]
    cell = restore_cell(document, {}, list(iterate_components(parts)), placeholder_task)
    validate_genome_dict(document["genome"], cell.require_experiment().schema)
    read_normalization(document["genome"], cell.require_experiment().task.observations.size)
    fitness = math.nan if document["fitness"] is None else document["fitness"]
    return Individual(cell, document["genome"], document["generation"], fitness)


def read_network(path: Path, parts: Iterable[object]) -> Individual:
    """Read a neoljax or neat-python JSON network, or raise `StorageError` naming `path`."""
    text = read_text(path, MAX_NETWORK_BYTES)
    try:
        document = json.loads(text)
        if isinstance(document, dict) and "network_type" in document:
            return neat_python.from_export(document)
        if not isinstance(document, dict) or "neoljax_network" not in document:
            raise UsageError(
                "The file is not a network. Pass a run directory, or the JSON that "
                "`neoljax export` or neat.export.export_network_json wrote"
            )
        document = apply_migrations(path, document, document["neoljax_network"], NETWORK_MIGRATIONS)
        return _deserialize_network(document, parts)
    except StorageError:
        raise
    except json.JSONDecodeError as error:
        cause = (
            f"Invalid JSON ({error}). A pickle is never loaded: see "
            "docs/how-to/migrate-from-neat-python.md"
        )
    except msgspec.ValidationError as error:
        cause = f"{error}. Export it again"
    except KeyError as error:
        cause = f"Key {error} is missing. Export it again"
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error).rstrip(".")
    raise StorageError(f"Cannot read {path}. {cause}.")
