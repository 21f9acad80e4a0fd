"""The safetensors checkpoint of one run: its state, history and results."""

import dataclasses
import functools
import json
import zlib
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from neoljax.base.stored_keys import NamedArrays
from neoljax.base.text import StorageError
from neoljax.base.typing import JsonDict
from neoljax.storage.files import write_atomically
from neoljax.storage.migrations import (
    CHECKPOINT_MIGRATIONS,
    apply_migrations,
    check_format,
    get_current_format,
)

_GROUPS = "history", "state", "archive", "kept", "species", "population"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The content of a checkpoint file.

    Attributes:
        metadata: JSON values, stored as the byte array "facts".
        history: One array for each history column.
        state: The result of `flatten_state`.
        archive: The arrays of `Run.archive`.
        kept: The arrays of the collections in `Run.kept`.
        species: `Run.species_rows` under the key `rows`, if the run has them.
        population: The arrays of `Run.stored_population`.
    """

    metadata: JsonDict
    history: NamedArrays
    state: NamedArrays
    archive: NamedArrays = dataclasses.field(default_factory=dict)
    kept: NamedArrays = dataclasses.field(default_factory=dict)
    species: NamedArrays = dataclasses.field(default_factory=dict)
    population: NamedArrays = dataclasses.field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Serialize to safetensors, with the current format number and a checksum."""
        # safetensors would silently permute the elements of an array that is not in C order.
        arrays = {
            f"{group}.{key}": np.asarray(array, order="C")
            for group in _GROUPS
            for key, array in getattr(self, group).items()
        }
        arrays["facts"] = np.frombuffer(json.dumps(self.metadata).encode(), np.uint8)
        arrays["format"] = np.array(get_current_format(CHECKPOINT_MIGRATIONS), np.int32)
        arrays["crc32"] = _compute_checksum(arrays)
        return safetensors.serialize({name: _describe_array(x) for name, x in arrays.items()})

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> "Checkpoint":
        """Parse and migrate the output of `to_bytes`, or raise `StorageError` naming `path`."""
        try:
            arrays = safetensors.numpy.load(data)
            file_format = arrays["format"].item()
            # This comes first because a newer format may use another checksum.
            check_format(path, file_format, CHECKPOINT_MIGRATIONS)
            is_intact = arrays.pop("crc32") == _compute_checksum(arrays)
        except (safetensors.SafetensorError, KeyError):
            is_intact = False
        if not is_intact:
            raise StorageError(
                f"{path} is truncated or corrupt. Restore it from a copy, or delete it and resume "
                "to repeat that run from generation 0."
            )

        groups: dict[str, NamedArrays] = {group: {} for group in _GROUPS}
        for name, array in arrays.items():
            group, _, key = name.partition(".")
            if group in groups:
                groups[group][key] = array
        checkpoint: Checkpoint = cls(_parse_metadata(arrays["facts"].tobytes()), **groups)
        return apply_migrations(path, checkpoint, file_format, CHECKPOINT_MIGRATIONS)

    @classmethod
    def from_file(cls, path: Path) -> "Checkpoint":
        """Read and migrate a checkpoint file, or raise `StorageError` naming `path`."""
        try:
            return cls.from_bytes(path.read_bytes(), path)
        except OSError as error:
            raise StorageError(f"Cannot read {path}: {error.strerror}.") from None

    def write_file(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        with write_atomically(path) as file:
            file.write(self.to_bytes())


@functools.cache
def _get_dtype_name(dtype: np.dtype) -> str:
    return dtype.name  # uncached, as in `safetensors.numpy.save`, it is half the time of a save


def _describe_array(array: np.ndarray) -> safetensors.TensorSpec:
    return safetensors.TensorSpec(
        dtype=_get_dtype_name(array.dtype),
        shape=array.shape,
        data_ptr=array.ctypes.data,
        data_len=array.nbytes,
    )


def _parse_metadata(text: bytes) -> JsonDict:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # it is faster, but rejects NaN and Infinity
        return json.loads(text)


def _compute_checksum(arrays: NamedArrays) -> np.ndarray:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return np.array(checksum, np.uint32)
