"""Evolve networks for a task."""

import argparse

from neoljax.base.errors import UsageError
from neoljax.cli import options, output
from neoljax.cli.request import build_request
from neoljax.experiment.presets import configure
from neoljax.runner.api import evolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    request = build_request(arguments)
    if request.grid or "seeds" in request.options:
        raise UsageError(f"{arguments.config} has a grid or seeds. Use `neoljax sweep`.")
    experiment = configure(request.settings, preset=request.preset)
    return output.run_and_print(
        lambda: evolve(experiment, **request.options), as_json=arguments.json
    )
