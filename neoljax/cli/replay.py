"""Write an animated GIF of a network in its task, with its weights over time."""

import argparse

from neoljax.cli import options
from neoljax.interactive.networks import select_run
from neoljax.runner.api import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network_arguments(parser, "replay.gif", ".gif")
    parser.add_argument("--seed", default=0, metavar="S", help="selects the episode (default: 0)")


def run_command(arguments: argparse.Namespace) -> None:
    network, path = options.load_source_network(arguments)
    from neoljax.analysis.animation import replay

    # A multi-agent task is replayed with the run's final population.
    source = (
        select_run(load(arguments.source, parts=arguments.imports), arguments.run)
        if arguments.source.is_dir() and network.cell.require_experiment().task.agents_per_env
        else network
    )
    print(replay(source, path, seed=arguments.seed, overwrite=arguments.overwrite))
