"""Finish or extend a saved run or sweep."""

import argparse

from neoljax.cli import options, output
from neoljax.runner.api import resume


def _parse_seeds(text: str) -> str | list[str]:
    """Return a count unchanged, and split a list, which has at least one comma."""
    return text.removesuffix(",").split(",") if "," in text else text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the output directory of a run or sweep")
    parser.add_argument("--generations", metavar="TOTAL", help="a new total of generations")
    parser.add_argument("--steps", metavar="TOTAL", help="a new total of environment steps")
    parser.add_argument(
        "--seeds",
        type=_parse_seeds,
        metavar="TOTAL",
        help="a new total of seeds, or the seeds to add: S1,S2 or S1,",
    )
    options.add_grid_argument(parser, "values to add to an axis, which may be new")
    parser.add_argument(
        "--allow-changed-code",
        action="store_true",
        help="resume even if the code of a custom task, rule or search has changed",
    )
    options.add_session_arguments(parser)
    options.add_device_arguments(parser)


def run_command(arguments: argparse.Namespace) -> int:
    return output.run_and_print(
        lambda: resume(
            arguments.directory,
            grid=options.collect_axes(arguments) or None,
            parts=arguments.imports,
            allow_changed_code=arguments.allow_changed_code,
            **options.collect_run_options(arguments),
        ),
        as_json=arguments.json,
    )
