"""The generated reference is current, and has an entry for every public name."""

import inspect
import pkgutil
import re

import pytest

import neoljax as nj
from neoljax.experiment.validation import validate_experiment
from neoljax.search import SEARCHES
from scripts import cli_reference, settings_reference
from tests.docs.examples import PAGES

ENTRIES = [
    name
    for page, text in PAGES.items()
    if page.startswith("reference/api/")
    for name in re.findall(r"^::: (\S+)$", text, re.MULTILINE)
]
RETURNED_TYPES = """
    Archive Candidate Collection Config ConnectionGenes Diagnosis Finding GenerationStats Genes
    Genome GenomeSchema Item Lineage NoveltyArchive Outcome ParetoFront ProgressUpdate RunState
    StatefulPolicy StepInfo SymbolicNetwork Tuning
"""


def list_public_members(module):
    """Return `__all__`, or else the public functions and classes that `module` exports."""
    if hasattr(module, "__all__"):
        return module.__all__
    reexported_names = re.findall(r"import (\w+) as \1\b", inspect.getsource(module))
    return reexported_names + [
        name
        for name, member in vars(module).items()
        if not name.startswith("_") and getattr(member, "__module__", None) == module.__name__
    ]


def test_every_public_name_has_an_entry():
    expected = set()
    for name in nj.__all__:
        if inspect.ismodule(module := getattr(nj, name)):
            expected |= {f"nj.{name}.{member}" for member in list_public_members(module)}
        else:
            expected.add(f"nj.{name}")
    assert {"nj.evolve", "nj.rules.BCM", "nj.plots.curves", "nj.plots.species"} < expected
    assert expected - set(ENTRIES) == set()


def test_returned_types_have_an_entry():
    assert set(RETURNED_TYPES.split()) <= {name.rpartition(".")[2] for name in ENTRIES}


def test_entries_are_unique_and_have_docstrings():
    assert len(ENTRIES) == len(set(ENTRIES))
    members = {name: pkgutil.resolve_name(re.sub(r"^nj\b", "neoljax", name)) for name in ENTRIES}
    assert [name for name, member in members.items() if not member.__doc__] == []


@pytest.mark.parametrize("script", [cli_reference, settings_reference], ids=lambda x: x.__name__)
def test_generated_page_is_current(script):
    is_current = script.REFERENCE_PATH.read_text(encoding="utf-8") == script.render_reference()
    assert is_current, f"Run `python -m {script.__name__}`."


def test_every_command_argument_has_a_description():
    for name, parser in cli_reference.get_command_parsers().items():
        for action in parser._actions:
            assert action.help and not action.help.startswith("("), (name, action.dest)


@pytest.mark.parametrize("search", SEARCHES)
def test_settings_page_lists_objectives_only_for_searches_that_accept_them(search):
    section = PAGES["reference/settings.md"].split(f"### Search `{search}`")[1].split("\n#")[0]
    experiment = nj.Experiment("cartpole", search=search)
    try:
        validate_experiment(experiment.with_settings({"search.objectives": "fitness,links"}))
        is_accepted = True
    except nj.UsageError:
        is_accepted = False
    for key in ("search.objectives", "search.front_limit", "search.novelty."):
        assert (f"| `{key}" in section) == is_accepted, key
