"""Every name in the user documentation of the first release still exists."""

import ast
import dataclasses
import operator
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import neoljax as nj
from tests.golden.fixture_files import extract_fixture

MEMBERS_BY_OWNER = {
    "": """
        evolve sweep resume load configure read_config init ask evaluate tell step grow
        needs_growth score load_network from_neat starting_from export replay as_flax compare
        report figures tune check_task number fixed sin_cos register_activation
        register_descriptor Experiment NEAT RTNEAT ES MAPElites Axis Pruning Gene Search
        SearchState Parents Population Team Content UsageError RunFailed __version__
        CGNEAT CMAME ODNEAT ExponentialWeights GenomeSpec Individual Policy Run Sweep
    """,
    "tasks": """
        Task Box Discrete Dataset.of Fitness Interface Gymnasium.make Damaged Boxes Swarm Exam Shape
    """,
    "rules": "Rule BCM ABCD Synapse",
    "encodings": "Flax HyperNEAT.on",
    "random": "fold uniform normal integer bernoulli for_jax",
    "learning": "frozen learnable stla_level robustness settling",
    "plots": "curves heat_map distributions",
    "portraits": "network weight_traces",
    "maps": "archive pattern",
    "shots": "trails gallery",
    "stats": """
        rank_sum holm interquartile_mean interval difference spread_ratio area_under_curve
        steps_to_solve
    """,
    "tasks.Task": """
        observations actions step_limit reset observe step episodes needs_memory check picture
        geometry behaviour behaviour_size exam
    """,
    "tasks.Swarm": "gain",
    "tasks.Exam": "task episodes hurdle",
    "tasks.Shape": "corners colour",
    "rules.Rule": "update newborn keeps_trace draws_weights",
    "rules.Synapse": "weight trace pre post reward genes modulation",
    "Search": "select init tell offspring population",
    "SearchState": "genomes next_ids",
    "Parents": "other mutates",
    "Gene": "mean stdev per",
    "Experiment": "settings with_settings",
    "Run": """
        champion record_holder fresh_fitness validation_fitness best_fitness env_steps generations
        stopped_by error experiment settings seed device executor notes audit archive kept history
        compile_seconds run_seconds
    """,
    "Sweep": "runs table history compilations recompilations",
    "Individual": """
        genome hidden links generation fitness parameters start with_settings with_parameters as_jax
    """,
    "Policy": "init step respond",
    "Population": "ask tell run history archive save restore",
    "Team": "act reward forget fitness ages history networks save restore",
    "Content": "spawn pick_up use drop discard held lying save restore",
}


def has_member(owner, dotted_name):
    if dataclasses.is_dataclass(owner) and dotted_name in owner.__dataclass_fields__:
        return True  # a field without a default is not a class attribute
    try:
        operator.attrgetter(dotted_name)(owner)
    except AttributeError:
        return False
    return True


def find_missing_members(owner, names):
    return [name for name in names.split() if not has_member(owner, name)]


@pytest.mark.parametrize("owner_name", MEMBERS_BY_OWNER, ids=lambda name: name or "neoljax")
def test_public_names_exist(owner_name):
    owner = operator.attrgetter(owner_name)(nj) if owner_name else nj
    assert find_missing_members(owner, MEMBERS_BY_OWNER[owner_name]) == []


@pytest.mark.parametrize("module", [nj, nj.tasks, nj.rules, nj.encodings], ids=lambda x: x.__name__)
def test_exported_names_exist(module):
    assert find_missing_members(module, " ".join(module.__all__)) == []


def test_archive_members_exist(tmp_path):
    archive = nj.load(extract_fixture("preset-sphere", tmp_path) / "saved").archive
    assert find_missing_members(archive, "fitness edges table best") == []


def test_dir_lists_public_names_without_importing_lazy_modules():
    script = (
        "import sys, neoljax; print(*dir(neoljax)); "
        "assert not {'neoljax.analysis', 'matplotlib', 'pandas'} & sys.modules.keys()"
    )
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name for name in names if not name.startswith("__")} == set(nj.__all__)
    assert {"plots", "export", "decode_genome", "__version__"} < set(names)


def test_static_imports_match_public_names():
    """Editors, type checkers and mkdocstrings read these imports, and never run `__getattr__`."""
    tree = ast.parse(Path(nj.__file__).read_text(encoding="utf-8"))
    paths = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert nj._LAZY_IMPORTS.keys() <= set(nj.__all__) <= paths.keys()
    for name in nj.__all__:
        assert pkgutil.resolve_name(paths[name]) is getattr(nj, name), name
