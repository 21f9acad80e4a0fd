"""Conversion between results and the files of a run directory."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import msgspec
import numpy as np

from neoljax.base.stored_keys import NamedArrays, get_leaves_by_key, select_by_prefix
from neoljax.base.typing import JsonDict
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell, Plan
from neoljax.experiment.state import RunState
from neoljax.genome.genes import Genome
from neoljax.results.audit import Finding
from neoljax.results.collection import Archive, Collection
from neoljax.results.records import create_species_table
from neoljax.results.run import Run, sort_history_columns
from neoljax.results.sweep import Sweep, iterate_history_tables
from neoljax.search.growth import find_genome_batches, map_genome_batches
from neoljax.storage.checkpoint import Checkpoint
from neoljax.storage.files import write_atomically, write_csv
from neoljax.storage.networks.documents import serialize_network
from neoljax.storage.run_directory import RunDirectory

# Fields of `Run`, which are also keys of a checkpoint's metadata.
_INDIVIDUAL_KEYS = ("champion", "record_holder")
_METADATA_KEYS = (
    *("validation_fitness", "fresh_fitness", "stopped_by", "error", "device", "executor"),
    *("notes", "compile_seconds", "run_seconds"),
)
# It writes null for a non-finite float. The hook converts NumPy values and subclasses of float.
_JSON_ENCODER = msgspec.json.Encoder(enc_hook=lambda value: np.asarray(value).tolist())


def _serialize_individual(individual: Individual | None) -> JsonDict | None:
    keys = "generation", "fitness", "genome"
    return {key: getattr(individual, key) for key in keys} if individual else None


def flatten_run_states(states: RunState) -> list[NamedArrays]:
    """Split host arrays with a leading axis of runs into each run's arrays, by checkpoint key.

    Genomes lose the padding that all of a run's genomes have, so any capacity can restore them.
    """
    batches, run_count = find_genome_batches(states), len(states.generation)

    def label_genes(genomes: Genome) -> Genome:
        nodes = jax.tree.map(lambda _: "nodes", genomes.nodes)
        return replace(genomes, nodes=nodes, links=jax.tree.map(lambda _: "links", genomes.links))

    indices: dict[str, Sequence] = {"other": range(run_count)}
    for label in ("nodes", "links"):
        counts = np.hstack([getattr(x, label).count.reshape(run_count, -1) for x in batches])
        indices[label] = [(run, ..., slice(x)) for run, x in enumerate(counts.max(1).tolist())]
    labels = jax.tree.leaves(map_genome_batches(label_genes, states))
    columns = [
        (key, array, indices[label if isinstance(label, str) else "other"])
        for (key, array), label in zip(get_leaves_by_key(states).items(), labels, strict=True)
    ]
    return [{key: array[index[run]] for key, array, index in columns} for run in range(run_count)]


def to_checkpoint(run: Run, plan: Plan, state: NamedArrays | None = None) -> Checkpoint:
    """Return a checkpoint of `run`, with a `state` from `flatten_run_states`."""
    metadata = {key: getattr(run, key) for key in _METADATA_KEYS}
    metadata |= {key: _serialize_individual(getattr(run, key)) for key in _INDIVIDUAL_KEYS}
    metadata["audit"] = [vars(finding) for finding in run.audit]
    metadata["made_with"] = run.cell.settings | {"seed": run.seed, "target": plan.budget.target}
    if run.cell.schedule:
        metadata["made_with"]["schedule"] = run.cell.schedule
    collections = {
        f"{name}.{key}": array
        for name, collection in run.kept.items()
        for key, array in collection.arrays.items()
    }
    archive = {} if run.archive is None else run.archive.arrays
    species = {} if run.species_rows is None else {"rows": run.species_rows}
    population = {} if run.stored_population is None else run.stored_population.arrays
    return Checkpoint(metadata, run.history, state or {}, archive, collections, species, population)


def from_checkpoint(checkpoint: Checkpoint, cell: Cell, seed: int) -> Run:
    """Return the run that `checkpoint` holds."""
    metadata = checkpoint.metadata
    fields: JsonDict = {key: metadata[key] for key in _METADATA_KEYS} | {
        "notes": tuple(metadata["notes"]),
        "audit": tuple(Finding(**finding) for finding in metadata.get("audit", ())),
    }
    fields |= {key: metadata[key] and Individual(cell, **metadata[key]) for key in _INDIVIDUAL_KEYS}
    names = dict.fromkeys(key.partition(".")[0] for key in sorted(checkpoint.kept))
    return Run(
        cell,
        seed,
        history=sort_history_columns(checkpoint.history),
        archive=Archive(cell, checkpoint.archive) if checkpoint.archive else None,
        kept={name: Collection(cell, select_by_prefix(name, checkpoint.kept)) for name in names},
        species_rows=checkpoint.species.get("rows"),
        stored_population=Collection(cell, checkpoint.population)
        if checkpoint.population
        else None,
        **fields,
    )


def write_result_files(directory: RunDirectory, plan: Plan, runs: Sequence[Run]) -> None:
    """Write the CSV and JSON files, which are for users and other programs."""
    sweep = Sweep(tuple(runs))
    axes, names = sweep.axes, dict.fromkeys(name for run in runs for name in run.history)
    with write_atomically(directory.path / "history.csv") as file:
        for index, table in enumerate(iterate_history_tables(runs, axes)):
            columns = [*axes, "seed", "generation", *names]
            write_csv(table.reindex(columns=columns), file, header=index == 0)
    champions = [
        {"cell": run.cell.labels, "seed": run.seed, "fresh_fitness": run.fresh_fitness}
        | (_serialize_individual(run.champion) or {})
        for run in runs
    ]
    is_sweep = plan.kind == "sweep"
    if not is_sweep and (champion := runs[0].champion) and champion.cell.experiment:
        champions[0] |= serialize_network(champion)
    filename = "champions.json" if is_sweep else "champion.json"
    with write_atomically(directory.path / filename) as file:
        file.write(_JSON_ENCODER.encode(champions if is_sweep else champions[0]))
    if not is_sweep and (rows := runs[0].species_rows) is not None:
        with write_atomically(directory.path / "species.csv") as file:
            write_csv(create_species_table(rows), file)
    sources = (
        {"table.csv": sweep}
        if is_sweep
        else {
            "archive.csv": runs[0].archive,
            "pareto_front.csv": runs[0].pareto_front,
            "novelty_archive.csv": runs[0].novelty_archive,
        }
    )
    for filename, source in sources.items():
        if source:
            with write_atomically(directory.path / filename) as file:
                write_csv(source.table, file)
