"""The manual's examples are fenced, the short ones run, and the arguments of the others parse."""

import re
import shutil

import pytest

from neoljax import UsageError
from tests.docs.examples import (
    CODE_BLOCK,
    PAGES,
    ROOT,
    Block,
    find_blocks,
    parse_block,
    run_blocks,
)


def list_runnable_pages():
    """Return each page without its slow blocks, and again with them if it has any."""
    cases = []
    for page in PAGES:
        modes = {block.mode for block in find_blocks(page) if block.language in ("python", "sh")}
        if "" in modes:
            cases.append(pytest.param(page, ("",), id=page))
        if "slow" in modes:
            cases.append(pytest.param(page, ("", "slow"), id=f"{page}-all", marks=pytest.mark.slow))
    return cases


@pytest.mark.parametrize(("page", "modes"), list_runnable_pages())
def test_page_examples_run_without_error(page, modes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "docs" / "how-to" / "config-xor", tmp_path)
    run_blocks([block for block in find_blocks(page) if block.mode in modes])


@pytest.mark.parametrize("page", PAGES)
def test_page_examples_are_fenced_and_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prose = CODE_BLOCK.sub("", PAGES[page])
    assert not re.findall(r"(?<=\n\n) {4}(?![-*] ).*|^```.*|^<!-- test.*", prose, re.MULTILINE)
    for block in find_blocks(page):
        assert block.language and block.mode in ("", "slow", "parse"), block
        parse_block(block)


@pytest.mark.parametrize(
    ("language", "text", "error_type"),
    [
        ("sh", "neoljax study neol --sedes 3", UsageError),
        ("sh", "neoljax run cartpole --set search.no_such_setting=1", AssertionError),
        ("sh", "python -m benchmarks.matrix --sizes medium", SystemExit),
        ("sh", "python -m benchmarks.no_such_module", ImportError),
        ("sh", 'pip install ".[no-such-extra]"', AssertionError),
        ("python", "nj.evolve(experiment, epochs=3)", TypeError),
        ("python", "nj.plots.no_such_plot(run)", AttributeError),
    ],
)
def test_parse_block_rejects_wrong_example(language, text, error_type):
    with pytest.raises(error_type):
        parse_block(Block("parse", language, "", text))
