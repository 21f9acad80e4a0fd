"""Run a grid of settings, with many seeds each."""

import argparse

from neoljax.base.errors import UsageError
from neoljax.cli import options, output
from neoljax.cli.request import build_request
from neoljax.runner.api import sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run_arguments(parser)
    options.add_grid_argument(parser, "a setting and the values to sweep")
    parser.add_argument(
        "--seeds", metavar="N", help="the number of seeds, counting from --seed (default: 10)"
    )


def run_command(arguments: argparse.Namespace) -> int:
    axes = options.collect_axes(arguments)
    fixed_keys = options.collect_settings(arguments).keys() - {"task"} | (
        {"preset"} if arguments.preset else set()
    )
    for key in fixed_keys & axes.keys():
        raise UsageError(f"{key} is both an axis and a fixed setting. Set it once.")
    request = build_request(arguments, axes)
    grid = list(request.cells) or request.grid | axes
    return output.run_and_print(
        lambda: sweep(request.settings, grid, preset=request.preset, **request.options),
        as_json=arguments.json,
    )
