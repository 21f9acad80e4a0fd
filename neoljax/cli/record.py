"""Write a lifetime's observations, actions, rewards, activations and weights as NPZ or CSV."""

import argparse
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from neoljax.base.errors import make_unknown_name_error
from neoljax.cli import options
from neoljax.storage.files import check_output_path, write_atomically, write_csv

if TYPE_CHECKING:
    from neoljax.analysis.lifetime_recording import LifetimeRecording


def _write_arrays(recording: "LifetimeRecording", file: BinaryIO) -> None:
    np.savez(file, allow_pickle=False, **vars(recording))


def _write_table(recording: "LifetimeRecording", file: BinaryIO) -> None:
    table = recording.table
    table.columns = [f"{name}.{label}".removesuffix(".") for name, label in table.columns]
    write_csv(table.reset_index(), file)


_WRITERS = {".npz": _write_arrays, ".csv": _write_table}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network_arguments(parser, "lifetime.npz", ".npz or .csv")
    parser.add_argument(
        "--seed", default=0, metavar="S", help="the random seed of the episodes (default: 0)"
    )
    parser.add_argument(
        "--lifetime", default=0, metavar="N", help="the index of the lifetime (default: 0)"
    )
    parser.add_argument("--no-weights", action="store_true", help="omit the weights")


def run_command(arguments: argparse.Namespace) -> None:
    from neoljax.analysis.lifetime_recording import record_lifetime

    network, path = options.load_source_network(arguments)
    path = check_output_path(path, overwrite=arguments.overwrite)
    if not (write_recording := _WRITERS.get(path.suffix.lower())):
        raise make_unknown_name_error("suffix", path.suffix, _WRITERS)
    recording = record_lifetime(
        network, lifetime=arguments.lifetime, seed=arguments.seed, weights=not arguments.no_weights
    )
    with write_atomically(path) as file:
        write_recording(recording, file)
    print(path)
