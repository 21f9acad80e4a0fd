"""A copy of a large sweep's results in one file, which is faster to parse than its checkpoints.

The checkpoints stay authoritative. An entry is used only if its checkpoint and the manifest have
the checksums that they had when it was written, and a damaged cache is ignored.
"""

import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from neoljax.base.typing import JsonDict
from neoljax.base.version import __version__
from neoljax.experiment.plan import Plan
from neoljax.experiment.records import SPECIES_FIELD_COUNT
from neoljax.results.run import Run
from neoljax.storage.checkpoint import Checkpoint
from neoljax.storage.files import write_atomically
from neoljax.storage.migrations import CHECKPOINT_MIGRATIONS, get_current_format
from neoljax.storage.results import to_checkpoint
from neoljax.storage.run_directory import MANIFEST_FILENAME, RunDirectory

CACHE_FILENAME, MIN_CACHED_RUNS = ".results.cache", 256
_CHECKSUM_BYTES = 4


class _Entry(msgspec.Struct, array_like=True, gc=False):
    checksum: int  # of the checkpoint file
    metadata: JsonDict
    history: dict[str, tuple[str, bytearray]]  # the dtype and the data of each column
    species_rows: bytearray | None


def _compute_file_checksum(path: Path) -> int | None:
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:
        return None


def _compute_cache_checksum(directory: RunDirectory, content: bytes) -> bytes:
    """Return a checksum of `content`, the manifest, and the versions that give them meaning."""
    manifest_checksum = _compute_file_checksum(directory.path / MANIFEST_FILENAME)
    context = manifest_checksum, __version__, get_current_format(CHECKPOINT_MIGRATIONS)
    return zlib.crc32(content, zlib.crc32(repr(context).encode())).to_bytes(_CHECKSUM_BYTES)


def write_result_cache(directory: RunDirectory, plan: Plan, runs: Mapping[int, Run]) -> None:
    """Cache the saved `runs`, by index in `plan`, except those with collections of genomes."""
    if len(runs) < MIN_CACHED_RUNS:
        return
    entries = {}
    for index, run in runs.items():
        checksum = _compute_file_checksum(directory.get_checkpoint_path(plan, index))
        if (
            checksum is not None
            and run.archive is None
            and not run.kept
            and not run.stored_population
        ):
            metadata = to_checkpoint(run, plan).metadata
            del metadata["made_with"]
            history = {
                name: (x.dtype.str, bytearray(x.tobytes())) for name, x in run.history.items()
            }
            species_rows = None if run.species_rows is None else bytearray(run.species_rows.data)
            # Extending a sweep changes a run's index, but not its checkpoint number.
            entries[plan.get_checkpoint_number(index)] = _Entry(
                checksum, metadata, history, species_rows
            )
    content = msgspec.msgpack.encode(entries, enc_hook=float)  # the hook is for NumPy's floats
    with write_atomically(directory.path / CACHE_FILENAME) as file:
        file.writelines([_compute_cache_checksum(directory, content), content])


def read_result_cache(directory: RunDirectory, plan: Plan) -> dict[int, Checkpoint]:
    """Return the cached checkpoints whose files are unchanged, by index, without their states."""
    try:
        data = (directory.path / CACHE_FILENAME).read_bytes()
        checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != _compute_cache_checksum(directory, content):
            return {}
        entries = msgspec.msgpack.decode(content, type=dict[int, _Entry])
    except (OSError, msgspec.DecodeError):
        return {}
    return {
        index: Checkpoint(
            entry.metadata,
            {name: np.frombuffer(column, dtype) for name, (dtype, column) in entry.history.items()},
            {},
            species={}
            if entry.species_rows is None
            else {"rows": np.frombuffer(entry.species_rows, (np.int32, 1 + SPECIES_FIELD_COUNT))},
        )
        for index in range(plan.run_count)
        if (entry := entries.get(plan.get_checkpoint_number(index)))
        and entry.checksum == _compute_file_checksum(directory.get_checkpoint_path(plan, index))
    }
