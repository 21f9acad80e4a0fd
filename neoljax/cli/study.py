"""Repeat a paper's experiments, and test its claims."""

import argparse
import importlib
import inspect

from neoljax.base.errors import UsageError
from neoljax.cli import options, output

STUDIES = ("neat", "neol", "regret", "plasticity", "fly", "self-reward")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        type=str.lower,
        choices=STUDIES,
        help=f"one of: {', '.join(STUDIES)}",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="a reduced version that takes under five minutes on two cores",
    )
    parser.add_argument(
        "--out", metavar="DIR", help="the output directory; pass it again to resume"
    )
    parser.add_argument(
        "--seeds", metavar="N", help="the number of seeds (default: set by the study)"
    )
    parser.add_argument(
        "--tasks", metavar="T,T", help="neol, plasticity, self-reward: only these tasks"
    )
    parser.add_argument("--parts", metavar="P,P", help="only these parts of the study")
    parser.add_argument(
        "--wiring", metavar="W", help="fly: hemibrain, synthetic or the path of a table"
    )
    parser.add_argument(
        "--steps",
        metavar="N",
        help="neol, plasticity: one budget of environment steps for every run",
    )
    for flag, metavar, text in (
        ("--grid-seeds", "N", "seeds in each cell of the parts rates and heat (default: --seeds)"),
        ("--baseline-seeds", "N", "seeds of PPO and of SAC (default: --seeds)"),
        ("--rates", "R,R,R", "the learning rates of the parts rates and heat"),
        ("--populations", "N,N", "the population sizes of the part heat"),
    ):
        parser.add_argument(flag, metavar=metavar, help=f"neol: {text}")
    parser.add_argument("--device", metavar="D", help="the device, as for `neoljax run`")
    options.add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    module = importlib.import_module(f"neoljax.studies.{arguments.name.replace('-', '_')}")
    option_names = (
        *("quick", "out", "seeds", "tasks", "parts", "steps", "wiring", "device"),
        *("grid_seeds", "baseline_seeds", "rates", "populations"),
    )
    study_options = {
        name: value for name in option_names if (value := getattr(arguments, name)) is not None
    }
    try:
        inspect.signature(module.run_study).bind(**study_options)
    except TypeError as error:
        raise UsageError(f"The study {arguments.name} {error}. Remove that flag.") from None
    report = module.run_study(**study_options)
    if arguments.json:
        output.print_json(report.to_dict())
    else:
        print(report)
