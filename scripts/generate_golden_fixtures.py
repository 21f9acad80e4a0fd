"""Regenerate tests/golden/fixtures with the source of the reference release.

    python scripts/generate_golden_fixtures.py [NAME ...]

A name is that of a case in tests/golden/cases.py, `study` or `reference`; the default is all.
The release is exported from this repository's history, so the clone must not be shallow.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

RELEASE_COMMIT, RELEASE_VERSION = "d4618a3", "0.1.0"
REPOSITORY = Path(__file__).resolve().parents[1]
FIXTURE_DIRECTORY = REPOSITORY / "tests" / "golden" / "fixtures"


def export_release(directory: Path) -> None:
    """Write the release's package to `directory`, with the metadata that holds its version."""
    command = ["git", "-C", str(REPOSITORY), "archive", RELEASE_COMMIT, "neoljax"]
    archive_bytes = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
        archive.extractall(directory, filter="data")
    metadata = directory / f"neoljax-{RELEASE_VERSION}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: neoljax\nVersion: {RELEASE_VERSION}\n")


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value) + "\n")


def write_fixture(name: str, directory: Path) -> None:
    """Compress the files of `directory`, without their owners and modification times."""
    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(directory.rglob("*")):
            if path.is_file() and path.name != ".lock":
                member = tarfile.TarInfo(path.relative_to(directory).as_posix())
                member.size = path.stat().st_size
                archive.addfile(member, io.BytesIO(path.read_bytes()))


def record_case(name: str, directory: Path) -> None:
    """Record a saved run, the uninterrupted longer run, and the exported network if it has one."""
    import neoljax as nj
    from tests.golden.cases import CASES

    case, saved = CASES[name], directory / "saved"
    case.run_experiment(saved, case.saved_generation)
    write_json(directory / "saved.json", case.open_saved(saved))
    final_summary = case.run_experiment(directory / "final", case.final_generation)
    write_json(directory / "final.json", final_summary)
    if getattr(case, "exports_network", False):
        path = nj.export(nj.load(saved, parts=case.get_parts()), directory / "network.json")
        write_json(directory / "network-summary.json", case.open_network(path))
        write_json(directory / "network-results.json", case.evaluate_network(path))


def record_study(directory: Path) -> None:
    """Record a finished study directory and its tables."""
    from tests.golden.drivers import run_study

    write_json(directory / "final.json", run_study(directory / "final"))
    (directory / "final" / "report.html").unlink()  # large, and never read back


def record_reference(directory: Path) -> None:
    """Record the release's registries, its rtNEAT checkpoint keys and its initial capacities."""
    import jax

    import neoljax as nj
    from neoljax.experiment.presets import PRESETS
    from neoljax.search import SEARCHES
    from tests.golden.cases import CASES
    from tests.golden.rtneat_cases import EXTRA_NAMES, make_rtneat_experiment

    def trace_initial_state(experiment: Any) -> Any:
        return jax.eval_shape(lambda: nj.init(experiment))

    def list_checkpoint_keys(name: str) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(trace_initial_state(make_rtneat_experiment(name)))
        return {
            jax.tree_util.keystr(path, simple=True, separator="."): leaf.dtype.name
            for path, leaf in leaves
        }

    registries = {
        "task": nj.tasks.TASKS,
        "rule": nj.rules.RULES,
        "search": SEARCHES,
        "encoding": nj.encodings.ENCODINGS,
        "preset": PRESETS,
    }
    write_json(directory / "registries.json", {role: list(x) for role, x in registries.items()})
    keys = {name: list_checkpoint_keys(name) for name in (*nj.tasks.TASKS, *EXTRA_NAMES)}
    write_json(directory / "rtneat-keys.json", keys)
    capacities = {
        name: nj.ask(trace_initial_state(case.make_experiment())).nodes.capacity
        for name, case in CASES.items()
        if name.startswith("neat-capacity")
    }
    write_json(directory / "initial-node-capacities.json", capacities)


def record_fixture(name: str, release_directory: Path) -> None:
    """Write one fixture. This process must have `release_directory` first on its path."""
    import neoljax as nj

    if not Path(nj.__file__).is_relative_to(release_directory):
        sys.exit(f"Expected neoljax from {release_directory}, but imported {nj.__file__}.")
    warnings.simplefilter("ignore", RuntimeWarning)  # the audit's, about the small populations
    directory = release_directory / "output"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    if name == "study":
        record_study(directory)
    elif name == "reference":
        record_reference(directory)
    else:
        record_case(name, directory)
    write_fixture(name, directory)


def generate_fixtures(names: list[str]) -> list[str]:
    """Record each fixture in a new process, to bound the memory. Return the names that failed."""
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    failed_names = []
    with tempfile.TemporaryDirectory() as temporary:
        release_directory = Path(temporary).resolve()
        export_release(release_directory)
        search_path = os.pathsep.join([str(release_directory), str(REPOSITORY)])
        environment = os.environ | {"PYTHONPATH": search_path, "JAX_PLATFORMS": "cpu"}
        worker = [sys.executable, __file__, "--release-directory", str(release_directory)]
        if not names:
            listing = "from tests.golden.cases import CASES; print(*CASES)"
            output = subprocess.check_output(
                [sys.executable, "-c", listing], cwd=release_directory, env=environment, text=True
            )
            names = ["reference", *output.split(), "study"]
        for name in names:
            start = time.perf_counter()
            status = subprocess.call([*worker, name], cwd=release_directory, env=environment)
            print(f"{name}: status {status}, {time.perf_counter() - start:.0f} s", flush=True)
            if status:
                failed_names.append(name)
    return failed_names


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--release-directory", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.release_directory:
        record_fixture(arguments.names[0], arguments.release_directory)
    elif failed_names := generate_fixtures(arguments.names):
        sys.exit(f"Failed to record: {' '.join(failed_names)}")


if __name__ == "__main__":
    main()
