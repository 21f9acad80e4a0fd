"""Write docs/reference/settings.md from the settings that the code declares."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from neoljax.base.fields import Setting, iterate_settings
from neoljax.cli.catalog import describe_setting, format_default
from neoljax.experiment.components import COMPONENT_PREFIXES, COMPONENT_TYPES
from neoljax.experiment.experiment import Experiment
from neoljax.genome.attributes import FloatAttribute
from neoljax.tasks import Damaged

REFERENCE_PATH = Path(__file__).parent.parent / "docs" / "reference" / "settings.md"
HEADER = """# Settings reference

`python scripts/settings_reference.py` writes this page from the code;
`neoljax list settings` prints the same.
[Settings and presets](presets.md) says how to give them.
Changing one marked † compiles again.
"""


def _render_table(
    settings: Iterable[Setting], component_names: dict[tuple, list[str]] | None = None
) -> Iterator[str]:
    yield "| Key | Default | Meaning |" + " Of |" * bool(component_names)
    yield "|---|---|---|" + "---|" * bool(component_names)
    for setting in settings:
        description = describe_setting(setting).replace("|", "\\|").replace("<", "&lt;")
        names = f" {', '.join(component_names[_get_row_key(setting)])} |" if component_names else ""
        marker = "†" * ("choices" in setting.metadata)
        yield f"| `{setting.key}`{marker} | {format_default(setting)} | {description} |{names}"


def _get_row_key(setting: Setting) -> tuple:
    return setting.key, format_default(setting), describe_setting(setting)


def _merge_gene_settings(settings: Iterable[Setting]) -> Iterator[Setting]:
    """Merge each gene's settings into one row of the defaults that differ from a weight's."""
    defaults = {setting.key: setting.value for setting in iterate_settings(FloatAttribute())}
    for prefix, group in itertools.groupby(
        settings, lambda setting: setting.key.rpartition(".")[0]
    ):
        by_field = {setting.key.rpartition(".")[2]: setting for setting in group}
        if prefix != "genome.weight" and by_field.keys() >= defaults.keys():
            differences = (
                f"{k} {format_default(x)}"
                for k, x in by_field.items()
                if x.value != defaults.get(k)
            )
            yield Setting(
                f"{prefix}.*", ", ".join(differences), str, {"doc": "Else as `genome.weight.*`."}
            )
        else:
            yield from by_field.values()


def render_reference() -> str:
    """Return the page: the common settings, and then those of each type of component."""
    common_settings = (
        setting
        for setting in iterate_settings(Experiment(None))
        if not setting.key.startswith(COMPONENT_PREFIXES)
    )
    lines = [
        HEADER,
        "## Lifetime and genome\n",
        *_render_table(_merge_gene_settings(common_settings)),
    ]
    for role, component_type in COMPONENT_TYPES.items():
        distinct_settings, component_names = {}, {}
        for name, component_class in (
            component_type.registry | ({"damaged:TASK": Damaged} if role == "task" else {})
        ).items():
            for setting in _merge_gene_settings(iterate_settings(component_class(), f"{role}.")):
                if not setting.key.startswith("task.base."):
                    distinct_settings[_get_row_key(setting)] = setting
                    component_names.setdefault(_get_row_key(setting), []).append(name)
        lines += [
            f"\n## {role.capitalize()}\n",
            *_render_table(distinct_settings.values(), component_names),
        ]
    return (
        "\n".join(lines)
        + "\n\nA task that changes another has that one's settings too, as `task.base.*`.\n"
    )


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
