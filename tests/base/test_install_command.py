"""The install command that errors about missing extras suggest."""

from pathlib import Path

from neoljax.base.installation import format_install_command


def test_format_install_command_names_project_directory():
    path = format_install_command("hopper").removeprefix('pip install "').removesuffix('[hopper]"')
    assert (Path(path) / "pyproject.toml").is_file()
