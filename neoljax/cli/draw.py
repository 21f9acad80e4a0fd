"""Draw a network as SVG, PNG or DOT."""

import argparse

from neoljax.analysis.exporting import export
from neoljax.cli import node_names, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network_arguments(parser, "champion.svg", ".svg, .png or .dot")
    node_names.add_name_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    network, path = options.load_source_network(arguments)
    names = node_names.parse_node_names(arguments, network)
    print(export(network, path, names=names, overwrite=arguments.overwrite))
