"""Figures of one individual: its network graph, and its weights during an episode."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from neoljax.analysis.graph_layout import Positions, compute_positions, get_group_id
from neoljax.analysis.recording import record_episode
from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.fields import validate_number
from neoljax.experiment.individual import Individual
from neoljax.genome.serialization import GenomeDict, get_modulatory_node_ids
from neoljax.interactive.networks import resolve_network
from neoljax.storage.networks import dot, graphs
from neoljax.storage.networks.drawn_inputs import MAX_DRAWN_INPUTS, DrawnInputs, select_drawn_inputs

_MAX_SMALL_NODE_COUNT = 30  # up to which nodes are large, and connections have arrows
_MIN_HEIGHT, _MARGIN_HEIGHT, _ROW_HEIGHT = 3.4, 0.9, 0.125  # in inches


def _draw_connections(
    axes: Axes, genome: GenomeDict, inputs: DrawnInputs, positions: Positions
) -> None:
    modulatory_ids = get_modulatory_node_ids(genome)
    max_weight = max((abs(x["weight"]) for x in inputs.connections), default=0) or 1
    is_small = len(positions) <= _MAX_SMALL_NODE_COUNT
    for target in inputs.group_targets:
        endpoints = positions[get_group_id(genome)], positions[target]
        axes.plot(*zip(*endpoints, strict=True), color=dot.GROUP_COLOR, linestyle=":")
    segments = []
    styles: dict[str, Any] = collections.defaultdict(list)
    for connection in sorted(inputs.connections, key=lambda x: abs(x["weight"])):
        start, end = positions[connection["from"]], positions[connection["to"]]
        is_positive, magnitude = connection["weight"] > 0, abs(connection["weight"]) / max_weight
        style = {
            "color": dot.POSITIVE_WEIGHT_COLOR if is_positive else dot.NEGATIVE_WEIGHT_COLOR,
            "alpha": 0.7 if is_small else 0.3 + 0.5 * magnitude,
            "linestyle": "--" if connection["from"] in modulatory_ids else "-",
            "linewidth": 0.4 + (2.6 if is_small else 1.6) * magnitude,
        }
        if start == end:
            axes.scatter(*start, s=620 if is_small else 90, facecolors="none", **style)
        elif is_small:
            arc = f"arc3,rad={0.3 * (start[0] >= end[0])}"
            arrow = {"arrowstyle": "-|>", "shrinkA": 11, "shrinkB": 11, "connectionstyle": arc}
            axes.annotate("", end, start, arrowprops=arrow | style)
        else:
            segments.append((start, end))
            for name, value in style.items():
                styles[name].append(value)
    if segments:
        axes.add_collection(LineCollection(segments, **styles))


def _draw_nodes(
    axes: Axes, genome: GenomeDict, labels: Mapping[int, str], positions: Positions
) -> None:
    modulatory_ids = get_modulatory_node_ids(genome)
    is_small = len(positions) <= _MAX_SMALL_NODE_COUNT
    for node, position in positions.items():
        label = labels.get(node, "")
        axes.scatter(
            *position,
            s=(380 if is_small else 20) / (1 + (node in modulatory_ids)),
            marker="D" if node in modulatory_ids else "s" if node == get_group_id(genome) else "o",
            color="white" if label else "0.8",
            edgecolors="0.2",
            zorder=4,
        )
        if is_small and (len(label) <= 3 or node >= genome["num_outputs"]):
            axes.text(*position, label, ha="center", va="center", fontsize=9, zorder=5)
        elif label:  # it does not fit inside the marker
            axes.annotate(
                label,
                position,
                ((13 if is_small else 5) * (-1 if node < 0 else 1), 0),
                textcoords="offset points",
                ha="right" if node < 0 else "left",
                va="center",
                fontsize=9 if is_small or node >= 0 else 7,
            )


@use_report_style
def network(
    individual: object,
    names: Mapping[int, str] | None = None,
    *,
    max_inputs: int = MAX_DRAWN_INPUTS,
) -> Figure:
    """Draw the nodes and enabled links that reach an output. For HyperNEAT, draw the CPPN.

    Positive weights are blue and negative weights red. A modulatory node is a diamond, and its
    outgoing links are dashed. With more than 24 inputs, the unused ones are omitted. A caption
    counts the inputs that are omitted or grouped.

    Args:
        individual: An `Individual`, a `Run` (its champion) or a `Sweep` (its best champion).
        names: Node labels by id. Input `i` has id `-1 - i`, and output `k` has id `k`.
        max_inputs: The most inputs to draw individually, up to 1,000. The others, whose links have
            the smallest sums of absolute weights, are grouped in one node.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If the network has no equivalent graph, or `max_inputs` is out of range.
    """
    source = resolve_network(individual)
    max_inputs = validate_number("max_inputs", max_inputs, int, 1, 1000)
    has_graph = bool(source.genome["nodes"])
    genome = (source if has_graph else graphs.to_direct_encoding(source)).genome
    is_cppn = has_graph and source.cell.settings["encoding"] != "direct"
    inputs = select_drawn_inputs(genome, max_inputs)
    positions = compute_positions(genome, inputs)
    row_height = _ROW_HEIGHT * (2.4 if len(positions) <= _MAX_SMALL_NODE_COUNT else 1)
    height = max(_MIN_HEIGHT, _MARGIN_HEIGHT + row_height * len(inputs.input_ids))
    title = f"The champion's {'CPPN' if is_cppn else 'network'}"
    figure, axes = create_figure(title, height=height)
    labels = dot.get_node_labels(genome, names) | {get_group_id(genome): inputs.group_label}
    _draw_connections(axes, genome, inputs, positions)
    _draw_nodes(axes, genome, labels, positions)
    if inputs.caption:
        axes.set_title(inputs.caption, fontsize=9)
    axes.margins(0.1)
    heights, margin = [-1, 0, *(y for _, y in positions.values())], 0.27 / height
    axes.set_ylim(min(heights) - margin, max(heights) + margin)  # autoscaling fails for one row
    axes.set_axis_off()
    return figure


@use_report_style
def plot_weight_changes(individual: Individual, weights: np.ndarray, height: float = 3.4) -> Figure:
    """Plot each enabled connection's change from its initial weight.

    Args:
        individual: The network whose weights were recorded.
        weights: The weights before the first step and after each, of shape
            `(steps + 1, connections)`. `weight_traces` records and plots them in one call.
        height: The height of the figure, in inches.
    """
    if individual.cell.settings["encoding"] == "direct":
        connections = sorted(individual.genome["connections"], key=lambda x: x["innovation"])
        weights = weights[:, np.array([connection["enabled"] for connection in connections], bool)]
    title = "The champion's weights through an episode"
    figure, axes = create_figure(title, height=height, xlabel="Step", ylabel="Weight change")
    axes.plot(weights - weights[0], linewidth=1)
    return figure


def weight_traces(individual: object, seed: int = 0) -> Figure:
    """Plot each enabled link's weight change during one episode, for at most 2,000 steps.

    For an indirect encoding, at most 256 evenly spaced weights are plotted.

    Args:
        individual: As for `network`.
        seed: Selects the episode.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If the task has no episodes.
    """
    source = resolve_network(individual)
    return plot_weight_changes(source, record_episode(source, seed).weights)
