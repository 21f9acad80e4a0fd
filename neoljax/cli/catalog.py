"""Show the tasks, rules, searches, encodings, presets, functions or settings."""

import argparse
from collections.abc import Callable, Mapping

from neoljax.base.fields import Setting, iterate_settings
from neoljax.base.registry import get_registry_entry
from neoljax.cli import options, output
from neoljax.encodings import ENCODINGS
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.presets import PRESETS
from neoljax.network.activations import ACTIVATIONS
from neoljax.network.aggregations import AGGREGATIONS
from neoljax.rules import RULES
from neoljax.search import SEARCHES
from neoljax.search.strategies.evosax_strategy import UNLISTED_STRATEGIES, list_strategies
from neoljax.tasks import TASKS, Damaged

_OTHER_TASKS = {
    "gymnax:ID": "A gymnax environment, such as Acrobot-v1.",
    "gymnasium:ID": "A Gymnasium environment, such as LunarLander-v3, run in worker processes.",
    "brax:ID": "A Brax environment, such as ant.",
    "playground:ID": "A MuJoCo Playground environment, such as CheetahRun.",
    "damaged:TASK": "Another task, with a sensor or a motor that is damaged during the lifetime.",
    "module:object": "A custom task.",
}


def _get_summaries(registry: Mapping[str, object]) -> dict[str, str]:
    return {name: (member.__doc__ or "").splitlines()[0] for name, member in registry.items()}


def format_default(setting: Setting) -> str:
    """Return a setting's value in the syntax of `--set`."""
    value = ",".join(setting.value) if isinstance(setting.value, tuple) else str(setting.value)
    return value.lower()


def describe_setting(setting: Setting) -> str:
    """Return a setting's description, followed by its choices if it has any."""
    choices = setting.metadata.get("choices")
    return setting.metadata["doc"] + (f" One of: {', '.join(choices)}." if choices else "")


def _format_setting(setting: Setting) -> str:
    return f"[{format_default(setting)}] {describe_setting(setting)}"


def _describe_all_settings() -> dict[str, str]:
    """Describe every setting. One that only some components have is listed with their names."""
    entries = {
        setting.key: _format_setting(setting) for setting in iterate_settings(Experiment(None))
    }
    common_keys = set(entries)
    for prefix, registry in (
        ("search", {name: search for name, search in SEARCHES.items() if name != "neat"}),
        ("rule", RULES),
        ("task", TASKS | {"damaged:TASK": Damaged}),
        ("encoding", ENCODINGS),
    ):
        names_by_description: dict[tuple[str, str], list[str]] = {}
        for name, component_class in registry.items():
            for setting in iterate_settings(component_class(), f"{prefix}."):
                if setting.key not in common_keys:
                    names_by_description.setdefault(
                        (setting.key, _format_setting(setting)), []
                    ).append(name)
        for (key, text), names in names_by_description.items():
            entries[key] = f"{entries.get(key, '')}\n{', '.join(names)}: {text}".strip()
    return entries


_TOPICS: dict[str, Callable[[], dict[str, str]]] = {
    "tasks": lambda: _get_summaries(TASKS) | _OTHER_TASKS,
    "rules": lambda: _get_summaries(RULES),
    "searches": lambda: _get_summaries(SEARCHES),
    "strategies": lambda: {
        "search.strategy": " ".join(list_strategies()),
        "unavailable": "\n".join(
            f"{name}: {reason}." for name, reason in UNLISTED_STRATEGIES.items()
        ),
    },
    "encodings": lambda: _get_summaries(ENCODINGS),
    "presets": lambda: _get_summaries(PRESETS),
    "functions": lambda: {
        "activations": " ".join(ACTIVATIONS),
        "aggregations": " ".join(AGGREGATIONS),
    },
    "settings": _describe_all_settings,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topic",
        nargs="?",
        metavar="TOPIC",
        help=f"one of: {', '.join(_TOPICS)} (default: all but settings)",
    )
    options.add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    names = (
        [arguments.topic] if arguments.topic else [name for name in _TOPICS if name != "settings"]
    )
    topics = {name: get_registry_entry("topic", name, _TOPICS)() for name in names}
    if arguments.json:
        output.print_json(topics)
        return
    for topic, entries in topics.items():
        width = max(map(len, entries))
        print(f"{topic}:")
        for name, text in entries.items():
            print(f"  {name:<{width}}  " + text.replace("\n", "\n" + " " * (width + 4)))
    if not arguments.topic:
        print("`neoljax list settings` shows every setting, with its default.")
