"""Imports of optional extras, and the commands that install them."""

import contextlib
import importlib.metadata
import json
import sys
import urllib.parse
import urllib.request
from pathlib import Path
from types import ModuleType

from neoljax.base.errors import UsageError


def format_install_command(extra: str) -> str:
    """Return the pip command that installs `extra`.

    neoljax is not on PyPI, so it names the directory, wheel or repository of this installation.
    """
    checkout = Path(__file__).parents[2]
    if (checkout / "pyproject.toml").exists():
        return f'pip install "{checkout}[{extra}]"'
    origin = json.loads(
        importlib.metadata.distribution("neoljax").read_text("direct_url.json") or "{}"
    )
    url = origin.get("url", "file:PATH/TO/neoljax")
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    if url.startswith("file:"):
        path = urllib.request.url2pathname(urllib.parse.urlsplit(url).path)
        return f'pip install "{path}[{extra}]"'
    return f'pip install "neoljax[{extra}] @ {url}"'


def import_extra(module_name: str, extra: str, subject: str) -> ModuleType:
    """Import a module of `extra`, or raise a `UsageError` that says that `subject` needs it."""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # MJX prints its missing optional backends
            return importlib.import_module(module_name)
    except ImportError as error:
        raise UsageError(
            f"{subject} needs the `{extra}` extra ({error}): {format_install_command(extra)}."
        ) from None
