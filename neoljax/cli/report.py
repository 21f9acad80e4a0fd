"""Write an HTML report of one or more saved runs or sweeps."""

import argparse

from neoljax.base.errors import UsageError
from neoljax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_comparison_arguments(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="the HTML file to write (default for one DIR: DIR/report.html)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    directories = arguments.directories
    if len(directories) > 1 and not arguments.out:
        raise UsageError(f"A report of {len(directories)} directories needs --out FILE.")
    results = options.load_results(arguments)
    baseline = options.parse_assignments(arguments.baseline, "--baseline")
    from neoljax.analysis.report import report

    path = arguments.out or directories[0] / "report.html"
    title = ", ".join(directory.resolve().name for directory in directories)
    print(report(results, path, title=title, metric=arguments.metric, baseline=baseline))
