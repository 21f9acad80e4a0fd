"""Check a task for errors without starting a run."""

import argparse

from neoljax.cli import options
from neoljax.runner.diagnostics import check_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="the task, such as my_module:MyTask")
    options.add_import_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    options.import_components(arguments)
    print(check_task(arguments.task))
