"""Tasks that are named by import path on the command line."""

import pytest

from neoljax.cli.main import main


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "absent:Task", "no module 'absent'"),
        ("Maze = 1", "first:maze", "Did you mean 'Maze'"),
        ("\n1 / 0", "second:Task", "ZeroDivisionError: division by zero (second.py, line 2)"),
        ("def make(size): ...", "third.py:make", "without arguments"),
        ("task = 3", "fourth:task", "task must be"),
    ],
)
def test_run_command_reports_import_path_that_gives_no_task(
    source, name, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    if source:
        (tmp_path / name.split(":")[0]).with_suffix(".py").write_text(source)
    assert main(["run", name]) == 2
    assert message in capsys.readouterr().err
