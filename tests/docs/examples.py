"""Finds the manual's code blocks, and runs them or parses their arguments."""

import argparse
import ast
import contextlib
import functools
import inspect
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import neoljax as nj
from neoljax.cli.main import build_parser, main
from neoljax.runner.session import RunSession

ROOT = Path(__file__).parents[2]
CODE_BLOCK = re.compile(
    r'(?:<!-- test: (\w+) -->\s*)?^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE
)
PAGES = {
    path.relative_to(ROOT).as_posix().removeprefix("docs/"): path.read_text(encoding="utf-8")
    for path in sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))
}
# Files, clusters, import paths and other libraries' environments.
_RESOURCE_ARGUMENT = re.compile(r"--(config|start|import|distributed)|[\w.]+:")
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


class Block(NamedTuple):
    """A fenced block.

    Attributes:
        mode: Empty if every test run executes it, `slow` if `-m slow` does, `parse` if none does.
        filename: The title of a block that is a file for later blocks.
    """

    mode: str
    language: str
    filename: str
    text: str


class _ArgumentsAccepted(BaseException):
    """Stops a command after it has checked its arguments."""


def find_blocks(page):
    return [Block(*match) for match in CODE_BLOCK.findall(PAGES[page])]


def _split_commands(text):
    lines = re.split(r"\n|&&", text.replace("\\\n", ""))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def _parse_neoljax_command(arguments):
    """Parse `arguments`, and validate the settings of a run or a sweep of built-in components."""
    build_parser().parse_args(arguments)
    needs_resources = any(_RESOURCE_ARGUMENT.match(argument) for argument in arguments)
    if arguments[0] in ("run", "sweep") and not needs_resources:
        with mock.patch.object(RunSession, "execute_plan", side_effect=_ArgumentsAccepted):
            assert main(arguments) == 0, arguments


def _parse_module_command(module, arguments):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse_args(parser, arguments)
        raise _ArgumentsAccepted

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        warnings.catch_warnings(action="ignore"),  # another test may have imported the module
    ):
        runpy.run_module(module, run_name="__main__")


def parse_command(words):
    """Check the arguments of a neoljax command or a benchmark, and the extras of an install."""
    names = [Path(word).name for word in words]
    with contextlib.suppress(_ArgumentsAccepted):
        if "install" in words:
            for extras in re.findall(r"\[(.*?)\]", " ".join(words)):
                assert set(extras.split(",")) <= _PROJECT["optional-dependencies"].keys(), words
        elif module := next((word for word in words if word.startswith("benchmarks.")), None):
            _parse_module_command(module, words[words.index(module) + 1 :])
        elif "neoljax" in names[:-1] and "git" not in names:
            _parse_neoljax_command(words[names.index("neoljax") + 1 :])


def parse_python(text):
    """Check that each `nj.*` name exists, and that its calls fit its signature."""
    tree = ast.parse(text)
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
        if re.fullmatch(r"nj(\.\w+)+", name := ast.unparse(node)):
            member = functools.reduce(getattr, name.split(".")[1:], nj)
            if call := calls.get(node):
                keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
                inspect.signature(member).bind_partial(*call.args, **keywords)


def parse_block(block):
    if block.language == "python":
        parse_python(block.text)
    elif block.language == "sh":
        subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
        for words in _split_commands(block.text):
            parse_command(words)
    elif block.language == "toml":
        tomllib.loads(block.text)


def run_blocks(blocks):
    """Run Python blocks in one namespace and `neoljax` commands, in the working directory."""
    namespace = {}
    with mock.patch.object(sys, "path", [str(Path.cwd()), *sys.path]):
        for block in blocks:
            if block.filename:
                Path(block.filename).write_text(block.text, encoding="utf-8")
            elif block.language == "python":
                exec(block.text, namespace)
            elif block.language == "sh":
                for program, *arguments in _split_commands(block.text):
                    assert program != "neoljax" or main(arguments) == 0, arguments
