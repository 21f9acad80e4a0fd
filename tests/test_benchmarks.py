"""The benchmarks are too slow to run here, but must keep importing and updating the manual."""

import importlib
import pkgutil
from pathlib import Path
from unittest import mock

import pytest

import benchmarks
from benchmarks.speed import performance

NAMES = [x.name for x in pkgutil.iter_modules(benchmarks.__path__) if not x.ispkg]


@pytest.mark.parametrize("name", [*NAMES, "gpu.__main__"])
def test_benchmark_module_imports(name):
    importlib.import_module(f"benchmarks.{name}")


def test_benchmark_names_are_unique_across_groups():
    paths = [path for group in benchmarks.__path__ for path in Path(group).glob("[!_]*.py")]
    assert sorted(path.stem for path in paths) == sorted(NAMES)


def test_refresh_table_replaces_only_table_below_command(tmp_path, monkeypatch):
    text = performance.PAGE_PATH.read_text(encoding="utf-8")
    commands = performance.COMMAND_PATTERN.findall(text)
    assert "floor" in commands
    assert not {"performance", "gpu generations", "hyperneat"} & set(commands)
    page_path = tmp_path / "speed.md"
    page_path.write_text(text, encoding="utf-8")
    monkeypatch.setattr(performance, "PAGE_PATH", page_path)
    new_table = "| Floor ms |\n| --- |\n| 1.0 |\n"
    with mock.patch("subprocess.run", return_value=mock.Mock(stdout=f"CPU\n\n{new_table}")):
        performance.refresh_table("floor")
    prefix, command, suffix = text.partition("python -m benchmarks.floor\n```\n\n")
    expected = prefix + command + performance.TABLE_PATTERN.sub(new_table, suffix, count=1)
    assert page_path.read_text(encoding="utf-8") == expected
