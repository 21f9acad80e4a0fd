"""The `neoljax` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import jax

import neoljax
from neoljax.base.errors import UsageError
from neoljax.cli import (
    bench,
    catalog,
    check,
    compare,
    config,
    draw,
    export,
    output,
    record,
    replay,
    report,
    resume,
    run,
    study,
    sweep,
)
from neoljax.executors.disk_cache import enable_disk_cache, replace_damaged_entries

_COMMANDS = {
    "run": run,
    "sweep": sweep,
    "resume": resume,
    "compare": compare,
    "report": report,
    "study": study,
    "replay": replay,
    "record": record,
    "draw": draw,
    "export": export,
    "config": config,
    "check": check,
    "bench": bench,
    "list": catalog,
}


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = _Parser(prog="neoljax", description=neoljax.__doc__)
    parser.add_argument("--version", action="version", version=neoljax.__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run_command=module.run_command)
    return parser


def _initialize_distributed() -> None:
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise UsageError(
            f"--distributed found no cluster ({error}). Start it with srun or mpirun, or call "
            "jax.distributed.initialize from Python."
        ) from None


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`), and return its exit status.

    The status is 0 on success, 1 if a run of a sweep failed, 2 for a `UsageError`, 130 after
    Ctrl-C, and 141 if stdout was closed.
    """
    try:
        arguments = build_parser().parse_args(argv)
        enable_disk_cache()
        if vars(arguments).get("distributed"):
            _initialize_distributed()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.print_message(message)
            replace_damaged_entries()
            exit_status = arguments.run_command(arguments)
        sys.stdout.flush()
    except UsageError as error:
        output.print_message(error)
        return 2
    except KeyboardInterrupt:
        output.print_message("Interrupted.")
        return 130
    except BrokenPipeError:  # as with `| head`; the flush at exit would raise it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return exit_status or 0
