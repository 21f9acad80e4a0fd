"""The positions of a network's nodes in a drawing."""

import collections
import statistics

from neoljax.genome.serialization import GenomeDict
from neoljax.storage.networks.drawn_inputs import DrawnInputs

type Positions = dict[int, tuple[float, float]]


def _compute_depths(genome: GenomeDict) -> dict[int, int]:
    """Return each non-input node's longest distance to an output, or with cycles its shortest."""
    sources = collections.defaultdict(list)
    for connection in genome["connections"]:
        if connection["enabled"] and connection["from"] >= genome["num_outputs"]:
            sources[connection["to"]].append(connection["from"])
    shortest = dict.fromkeys(range(genome["num_outputs"]), 0)
    visited = list(shortest)
    for node in visited:
        for source in sources[node]:
            if source not in shortest:
                shortest[source] = shortest[node] + 1
                visited.append(source)
    # Relaxation converges within one pass for each node, unless there is a cycle.
    longest = dict(shortest)
    for _ in visited:
        previous = dict(longest)
        for node in visited:
            longest |= {x: max(longest[x], longest[node] + 1) for x in sources[node] if x != node}
        if longest == previous:
            return longest
    return shortest


def get_group_id(genome: GenomeDict) -> int:
    """Return the id of the node that stands for the grouped inputs: the first that no input has."""
    return -1 - genome["num_inputs"]


def _sort_by_targets(inputs: DrawnInputs, positions: Positions) -> list[int]:
    """Sort the inputs by the mean height of their targets, so that fewer connections cross."""
    heights = collections.defaultdict(list)
    for connection in inputs.connections:
        heights[connection["from"]].append(positions[connection["to"]][1])
    return sorted(inputs.input_ids, key=lambda x: -round(statistics.fmean(heights[x]), 6))


def compute_positions(genome: GenomeDict, inputs: DrawnInputs) -> Positions:
    """Lay out `inputs`, and the nodes that reach an output, in one column for each depth."""
    depths = _compute_depths(genome)

    def position_column(column: list[int], depth: int, offset: float) -> Positions:
        return {x: (-depth, offset - (row + 0.5) / len(column)) for row, x in enumerate(column)}

    positions: Positions = {}
    for depth in set(depths.values()):
        # The offset keeps hidden nodes off the connections that skip their column.
        offset = 0.06 * (-1) ** depth if depth else 0
        positions |= position_column([x for x in depths if depths[x] == depth], depth, offset)
    column = _sort_by_targets(inputs, positions) if inputs.omitted_count else inputs.input_ids
    column = column + [get_group_id(genome)] * bool(inputs.grouped_count)
    return positions | position_column(column, max(depths.values()) + 1, 0)
