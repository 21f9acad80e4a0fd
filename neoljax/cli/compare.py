"""Compare the cells of one or more saved runs or sweeps."""

import argparse

from neoljax.cli import options, output
from neoljax.results.run import convert_to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_comparison_arguments(parser)
    options.add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    results = options.load_results(arguments)
    baseline = options.parse_assignments(arguments.baseline, "--baseline")
    from neoljax.analysis.comparison import compare

    table = compare(results, arguments.metric, baseline=baseline)
    if arguments.json:
        output.print_json(convert_to_json({"cells": table.to_dict("records")}))
    else:
        print(f"{arguments.metric}: the mean over seeds with its 95% interval, and tests")
        output.print_comparison(table, results.axes or ["cell"])
