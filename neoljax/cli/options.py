"""The arguments that commands share, and their conversion to settings and run options."""

import argparse
from collections.abc import Collection, Iterable
from pathlib import Path

from neoljax.base.errors import UsageError
from neoljax.base.typing import Settings
from neoljax.cli.output import print_message
from neoljax.executors.registry import EXECUTOR_NAMES
from neoljax.experiment.components import (
    COMPONENT_TYPES,
    get_module_name,
    is_import_path,
    iterate_components,
)
from neoljax.experiment.individual import Individual
from neoljax.experiment.presets import PRESETS
from neoljax.experiment.ranges import split_list
from neoljax.interactive.networks import load_network
from neoljax.results.sweep import Sweep
from neoljax.runner.api import load
from neoljax.runner.session import RunOptions
from neoljax.storage.configs.config import Config
from neoljax.storage.configs.manifest import resolve_manifest
from neoljax.storage.configs.reader import parse_config_file
from neoljax.storage.configs.toml import RUN_OPTION_NAMES

_SETTING_BY_FLAG = {
    "task": "task",
    "rule": "rule",
    "search": "search",
    "encoding": "encoding",
    "population": "search.population",
    "episodes": "episodes",
}


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of every command that evolves a population."""
    parser.add_argument(
        "--search",
        metavar="S",
        help="the search algorithm, such as es or map-elites (default: neat)",
    )
    parser.add_argument("--encoding", metavar="E", help="how a genome is decoded (default: direct)")
    parser.add_argument(
        "--episodes", metavar="E", help="episodes in a lifetime (default: the task's)"
    )
    parser.add_argument("--seed", metavar="S", help="the random seed (default: 0)")
    parser.add_argument(
        "--preset", metavar="P", help=f"start from the settings of: {', '.join(PRESETS)}"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting; repeatable (see `neoljax list settings`)",
    )
    add_device_arguments(parser)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--device`, `--executor`, `--import` and `--json`."""
    parser.add_argument(
        "--device",
        metavar="D",
        help="cpu, gpu, tpu, one device such as gpu:1, or all (default: JAX's default device)",
    )
    parser.add_argument(
        "--executor",
        default="auto",
        metavar="X",
        help=f"the executor: {', '.join(EXECUTOR_NAMES)} (default: auto)",
    )
    add_import_argument(parser)
    add_json_argument(parser)


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_import_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--import`. A config file or a saved run never triggers an import by itself."""
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or file with a custom task, rule, search or activation; repeatable",
    )


def add_network_arguments(
    parser: argparse.ArgumentParser, default_name: str, suffixes: str
) -> None:
    """Add the arguments of a command that reads one network and writes one file."""
    parser.add_argument(
        "source",
        metavar="SOURCE",
        type=Path,
        help="a run's or sweep's directory, or a JSON network",
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=f"the file to write, ending in {suffixes} (default: {default_name} in the directory)",
    )
    parser.add_argument(
        "--run", metavar="N", help="a row of a sweep's table, from 0 (default: the best)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.set_defaults(default_name=Path(default_name))
    add_import_argument(parser)


def add_comparison_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a command that compares the cells of saved results."""
    parser.add_argument(
        "directories",
        metavar="DIR",
        type=Path,
        nargs="+",
        help="the output directory of a run or sweep; equal cells of several pool their seeds",
    )
    parser.add_argument(
        "--separate",
        action="store_true",
        help="do not pool: label each cell with its DIR, on the axis `sweep`",
    )
    parser.add_argument(
        "--metric",
        default="fresh_fitness",
        metavar="M",
        help="the metric, such as best_fitness, env_steps or area (default: %(default)s)",
    )
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="the cell to compare with (default: the first)",
    )
    add_import_argument(parser)


def add_session_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of long-running commands."""
    parser.add_argument(
        "--save-every",
        default=RunOptions.save_every,
        metavar="SECONDS",
        help="the minimum interval between checkpoints (default: %(default)g)",
    )
    parser.add_argument(
        "--timeout",
        default=RunOptions.timeout,
        metavar="SECONDS",
        help="the time limit of one step of a Gymnasium environment (default: %(default)g)",
    )
    parser.add_argument(
        "--quiet", dest="progress", action="store_false", help="show no progress bar"
    )
    parser.add_argument(
        "--distributed", action="store_true", help="join a multi-host job through jax.distributed"
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `run` and `sweep` share."""
    parser.add_argument(
        "task",
        nargs="?",
        metavar="TASK",
        help="the task, such as cartpole or module:object (see `neoljax list`)",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="settings in TOML or from neat-python; flags override them"
    )
    parser.add_argument(
        "--start", metavar="SOURCE", help="a JSON network or a run's directory to start from"
    )
    parser.add_argument("--rule", metavar="R", help="the plasticity rule (default: none)")
    parser.add_argument("--population", metavar="N", help="genomes in a generation (default: 150)")
    parser.add_argument(
        "--generations", metavar="G", help="generations to evaluate (default: 100, without --steps)"
    )
    parser.add_argument(
        "--target",
        metavar="F",
        help="stop once a champion reaches this fitness on validation episodes",
    )
    parser.add_argument("--steps", metavar="N", help="stop after this many environment steps")
    parser.add_argument(
        "--schedule",
        action="append",
        default=[],
        metavar="KEY=RANGE",
        help="change a numeric setting over the generations; repeatable. RANGE is "
        "lin:START:STOP[:GENERATIONS], or log:, or a value for each generation: V1,V2",
    )
    parser.add_argument("--out", metavar="DIR", help="a new output directory")
    add_common_arguments(parser)
    add_session_arguments(parser)


def add_grid_argument(parser: argparse.ArgumentParser, description: str) -> None:
    """Add `--grid`, with `description` at the start of its help."""
    parser.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="KEY=V1,V2",
        help=f"{description}; repeatable. Also KEY=log:START:STOP:COUNT, or lin:",
    )


def collect_axes(arguments: argparse.Namespace) -> Settings:
    """Return the values or the range of each `--grid`."""
    axes = parse_assignments(arguments.grid, "--grid")
    return {key: split_list(text) for key, text in axes.items()}


def collect_run_options(arguments: argparse.Namespace) -> Settings:
    """Return the flags that are keyword arguments of `evolve`, `sweep` or `resume`."""
    names = {*RUN_OPTION_NAMES, "out", *RunOptions.__dataclass_fields__}
    return {
        name: value
        for name, value in vars(arguments).items()
        if name in names and value is not None
    }


def import_components(arguments: argparse.Namespace) -> list[object]:
    """Import the modules and objects that `--import` names, and return their components."""
    return list(iterate_components(arguments.imports))


def load_config(arguments: argparse.Namespace, overridden_keys: Collection[str] = ()) -> Config:
    """Read the config file, if there is one, check its imports and print its notes."""
    components = import_components(arguments)
    if arguments.config is None:
        return Config({})
    config = parse_config_file(arguments.config)
    import_paths = [
        *arguments.imports,
        *filter(is_import_path, (vars(arguments).get(key, "") for key in COMPONENT_TYPES)),
    ]
    if config.missing_component_error and components:
        config = resolve_manifest(config, components)
    config.check_imports_allowed({get_module_name(path) for path in import_paths}, overridden_keys)
    for note in config.notes:
        print_message(f"{arguments.config}: {note}")
    return config


def load_source_network(arguments: argparse.Namespace) -> tuple[Individual, Path]:
    """Return the network in SOURCE, and the path of the output file."""
    source, name = arguments.source, arguments.default_name
    default_path = source / name if source.is_dir() else source.with_suffix(name.suffix)
    network = load_network(source, run=arguments.run, parts=arguments.imports)
    return network, arguments.out or default_path


def load_results(arguments: argparse.Namespace) -> Sweep:
    """Return the runs of every DIR, as `--separate` combines them."""
    results = {str(path): load(path, parts=arguments.imports) for path in arguments.directories}
    from neoljax.analysis.comparison import convert_to_sweep

    return convert_to_sweep(results if arguments.separate else list(results.values()))


def parse_assignments(
    assignments: Iterable[str], flag: str, initial_settings: Settings | None = None
) -> Settings:
    """Parse the `KEY=VALUE` arguments of `flag`, and merge them with `initial_settings`.

    Raises:
        UsageError: If an argument has no "=", or a key has two different values.
    """
    settings = dict(initial_settings or {})
    for text in assignments:
        key, separator, value = map(str.strip, text.partition("="))
        if not separator:
            raise UsageError(f"{flag} needs KEY=VALUE, such as search.add_node=0.1, not {text!r}.")
        if (previous := settings.setdefault(key.lower(), value)) != value:
            raise UsageError(f"{key} is set to both {previous} and {value}. Set it once.")
    return settings


def collect_settings(arguments: argparse.Namespace, **flag_overrides: str) -> Settings:
    """Return the settings from `--set` and from shorthand flags such as `--population`."""
    flags = vars(arguments) | flag_overrides
    settings = {
        key: flags[flag] for flag, key in _SETTING_BY_FLAG.items() if flags[flag] is not None
    }
    return parse_assignments(arguments.set, "--set", settings)
