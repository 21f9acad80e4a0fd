"""The flags `--inputs` and `--outputs`, which name a network's nodes."""

import argparse

from neoljax.base.errors import UsageError
from neoljax.experiment.individual import Individual
from neoljax.storage.networks.graphs import to_direct_encoding


def add_name_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--inputs` and `--outputs`."""
    for side in ("inputs", "outputs"):
        parser.add_argument(f"--{side}", metavar="A,B", help=f"names for the {side}")


def parse_node_names(arguments: argparse.Namespace, network: Individual) -> dict[int, str]:
    """Return the names by node id, or raise `UsageError` if a flag has the wrong number."""
    names: dict[int, str] = {}
    for side, first_id, step in (("inputs", -1, -1), ("outputs", 0, 1)):
        if text := getattr(arguments, side):
            labels, count = text.split(","), to_direct_encoding(network).genome[f"num_{side}"]
            if len(labels) != count:
                raise UsageError(
                    f"--{side} has {len(labels)} names, but the network has {count} {side}."
                )
            names |= {first_id + step * index: name.strip() for index, name in enumerate(labels)}
    return names
