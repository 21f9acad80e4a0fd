"""Random stream labels keep the values of the first release."""

import ast
import zlib
from pathlib import Path

import numpy as np

import neoljax as nj
from neoljax.base.streams import Stream

# Every label of release 0.1.0. Values only, so that members can be renamed.
RELEASED_LABELS = {
    "second word",
    *"""
    run first generation reset birth score portrait audit screen confirm spawn tick tune
    angle second third training validation fresh position velocity spin
    child parent parents mate mates wanted crossover stranger strange travels abroad rests
    representative bypasses bypassed species bodies renewal revived before pool pooled players
    origin 1 2 emitter restart strategy init ask tell
    add_node add_link delete_node delete_link mutate_values
    average shared nodes links mix chosen link node target choice
    act replay explores noise gate base kept added ties output
    ground small stride heading start eater shift sets next flip agents food wheels senses x y h a b
    """.split(),  # noqa: SIM905
}


def test_released_labels_are_unchanged():
    assert RELEASED_LABELS - {stream.value for stream in Stream} == set()


def test_labels_have_distinct_hashes():
    assert len({zlib.crc32(stream.encode()) for stream in Stream}) == len(Stream)


def test_fold_hashes_member_like_its_string_value():
    key = np.uint32(1)
    keys = [int(nj.random.fold(key, stream)) for stream in Stream]
    assert keys == [int(nj.random.fold(key, str(stream.value))) for stream in Stream]
    assert len(set(keys)) == len(Stream)


def test_package_passes_no_string_literal_to_fold():
    literals = [
        f"{path.name}:{argument.lineno}: {argument.value!r}"
        for path in Path(nj.__file__).parent.rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("fold", "random.fold")
        for argument in call.args
        if isinstance(argument, ast.Constant) and isinstance(argument.value, str)
    ]
    assert literals == []
