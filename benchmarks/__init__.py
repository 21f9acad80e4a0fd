"""Measurements that are too long, or too dependent on the machine, to be tests.

The commands are grouped by purpose, and each runs as `python -m benchmarks.NAME`:

- `speed/`: time and memory, also against other libraries.
- `search_quality/`: how reliably and how early a search solves a task.
- `fidelity/`: agreement of tasks and statistics with independent references.
"""

from pathlib import Path

__path__ += [str(Path(__file__).with_name(x)) for x in ("speed", "search_quality", "fidelity")]
