"""Selects the inputs that the drawing of a wide network shows."""

import collections
from typing import NamedTuple

from neoljax.base.typing import JsonDict
from neoljax.genome.serialization import GenomeDict, find_live_connections

MAX_DRAWN_INPUTS = 64
_MAX_NARROW_INPUT_COUNT = 24  # up to which unused inputs are drawn too


class DrawnInputs(NamedTuple):
    """The inputs and the connections of a drawing.

    Attributes:
        input_ids: The inputs that are drawn individually, in input order.
        connections: The connections that reach an output, except those of grouped inputs.
        omitted_count: The number of omitted inputs, which have no path to an output.
        grouped_count: The number of inputs that are drawn as one node.
        group_targets: The number of connections from that node, by target id.
    """

    input_ids: list[int]
    connections: list[JsonDict]
    omitted_count: int
    grouped_count: int
    group_targets: dict[int, int]

    @property
    def is_wide(self) -> bool:
        """Whether so many inputs are drawn that a label on each connection would be unreadable."""
        return len(self.input_ids) > _MAX_NARROW_INPUT_COUNT

    @property
    def group_label(self) -> str:
        """The label of the node for the grouped inputs."""
        return f"{self.grouped_count:,} more"

    @property
    def caption(self) -> str:
        """States which inputs are not drawn individually. It is empty if all are."""
        total = len(self.input_ids) + self.omitted_count + self.grouped_count
        lines = []
        if self.omitted_count:
            lines.append(f"Omitted: {self.omitted_count:,} of {total:,} inputs, which are unused.")
        if self.grouped_count:
            lines.append(
                f"Grouped: {self.grouped_count:,} of {total:,} inputs, with the smallest weights."
            )
        return "\n".join(lines)


def select_drawn_inputs(genome: GenomeDict, max_inputs: int = MAX_DRAWN_INPUTS) -> DrawnInputs:
    """Omit a wide network's unused inputs, and group those beyond the `max_inputs` strongest.

    An input's strength is the sum of the absolute weights of its connections that reach an output.
    """
    connections, input_count = find_live_connections(genome), genome["num_inputs"]
    strengths: dict[int, float] = collections.defaultdict(float)
    for connection in connections:
        strengths[connection["from"]] += abs(connection["weight"])
    input_ids = list(range(-1, -1 - input_count, -1))
    if input_count > min(_MAX_NARROW_INPUT_COUNT, max_inputs):
        input_ids = [input_id for input_id in input_ids if input_id in strengths]
    grouped_ids = set(sorted(input_ids, key=lambda input_id: -strengths[input_id])[max_inputs:])
    return DrawnInputs(
        [input_id for input_id in input_ids if input_id not in grouped_ids],
        [connection for connection in connections if connection["from"] not in grouped_ids],
        input_count - len(input_ids),
        len(grouped_ids),
        collections.Counter(x["to"] for x in connections if x["from"] in grouped_ids),
    )
