"""Write a network as a NumPy-only Python file, ONNX, LaTeX or JSON."""

import argparse

from neoljax.analysis.exporting import export
from neoljax.cli import node_names, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network_arguments(parser, "champion.py", ".py, .onnx, .tex or .json")
    node_names.add_name_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    network, path = options.load_source_network(arguments)
    names = node_names.parse_node_names(arguments, network)
    print(export(network, path, names=names, overwrite=arguments.overwrite))
