"""Run the commands that docs/results/speed.md shows, and replace its tables with their output."""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE_PATH = ROOT / "docs" / "results" / "speed.md"
# Matches a fenced block of one command that is directly followed by a table.
COMMAND_PATTERN = re.compile(r"^```sh\npython -m benchmarks\.(.*)\n```\n\n(?=\|)", re.MULTILINE)
TABLE_PATTERN = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def refresh_table(command: str) -> None:
    """Replace the table that follows a command, unless the new one has fewer rows."""
    arguments = [sys.executable, "-m", *shlex.split(f"benchmarks.{command}")]
    output = subprocess.run(
        arguments, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT
    ).stdout
    print(output, flush=True)
    text, (new_table,) = PAGE_PATH.read_text(encoding="utf-8"), TABLE_PATTERN.findall(output)
    old_table = TABLE_PATTERN.search(text, text.index(f"python -m benchmarks.{command}\n"))
    if new_table.count("\n") < old_table[0].count("\n"):
        sys.exit(f"benchmarks.{command} printed fewer rows than the page has. Is a peer missing?")
    PAGE_PATH.write_text(
        text[: old_table.start()] + new_table + text[old_table.end() :], encoding="utf-8"
    )


if __name__ == "__main__":
    commands = COMMAND_PATTERN.findall(PAGE_PATH.read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {commands} (default: all)")
    selected_commands = parser.parse_args().names or commands
    if unknown_commands := set(selected_commands) - set(commands):
        parser.error(f"the page has no {', '.join(unknown_commands)}")
    for command in selected_commands:
        refresh_table(command)
