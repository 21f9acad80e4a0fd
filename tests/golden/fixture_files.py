"""Reading the fixtures, and the files that neoljax writes, without neoljax."""

import csv
import json
import tarfile
import tomllib
from pathlib import Path

import safetensors.numpy

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
_INTERACTIVE_KINDS = ("population", "team", "content")


def extract_fixture(name, directory):
    """Unpack a fixture into `directory`, and return that directory."""
    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_checkpoint(path):
    """Return a checkpoint's arrays by key, with `facts` parsed and without the checksum."""
    arrays = safetensors.numpy.load(path.read_bytes())
    del arrays["crc32"]  # it covers the timings in `facts`
    metadata = json.loads(arrays["facts"].tobytes())
    for kind in metadata.keys() & _INTERACTIVE_KINDS:
        settings, fingerprints = json.loads(metadata[kind])
        metadata[kind] = {"settings": settings, "fingerprints": fingerprints}
    return arrays | {"facts": metadata}


def read_csv_columns(path):
    with path.open(newline="", encoding="utf-8") as file:
        return {name: values for name, *values in zip(*csv.reader(file), strict=True)}


_READERS = {
    ".safetensors": read_checkpoint,
    ".json": read_json,
    ".csv": read_csv_columns,
    ".toml": lambda path: tomllib.loads(path.read_text(encoding="utf-8")),
}


def read_directory(directory, pattern="*"):
    """Parse the data files under `directory` that match `pattern`, by relative path."""
    return {
        path.relative_to(directory).as_posix(): _READERS[path.suffix](path)
        for path in sorted(directory.rglob(pattern))
        if path.suffix in _READERS
    }


def read_checkpoints(directory):
    return read_directory(directory, "*.safetensors")
