"""Moves loop nests over large arrays into functions of their own, on a CPU.

Clang's loop passes take time quadratic in the number of loops of one function.
"""

import re
from collections.abc import Mapping

from neoljax.kernels.writer import SourceWriter

_NAME = re.compile(r"\b(?:(?:v|vec|i|t|b|argument|result)\d+|constants|grid)\b")
_DEFINITION = re.compile(r"\w (\w+)(?: =|\{\}|_\[)")
_ASSIGNMENT = re.compile(r"^(\w+) = ", re.MULTILINE)


def outline_loops(writer: SourceWriter, array_names: Mapping[str, str]) -> None:
    """Make each of `writer.array_loops` a lambda that takes what it uses as parameters.

    Args:
        array_names: The array that stores each buffer, by the buffer's name.
    """
    for loop in writer.array_loops:
        text = "\n".join(writer.lines[loop.start : loop.end])
        defined, assigned = set(_DEFINITION.findall(text)), set(_ASSIGNMENT.findall(text))
        parameters = {}
        for name in dict.fromkeys(_NAME.findall(text)):
            if name in defined:
                continue
            if name.startswith(("b", "argument", "result", "constants", "grid")):
                parameters[array_names.get(name, name)] = "auto* __restrict__"
            else:
                parameters[name] = "auto& __restrict__" if name in assigned else "auto"
        signature = ", ".join(f"{c_type} {name}" for name, c_type in parameters.items())
        writer.lines[loop.start] = (
            f"[]({signature}) __attribute__((noinline)) {{ {writer.lines[loop.start]}"
        )
        writer.lines[loop.end - 1] += f" }}({', '.join(parameters)});"
