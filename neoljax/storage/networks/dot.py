"""Export of a network to Graphviz's DOT language."""

from collections.abc import Iterator, Mapping

from neoljax.experiment.individual import Individual
from neoljax.genome.serialization import GenomeDict, get_modulatory_node_ids
from neoljax.storage.networks.drawn_inputs import DrawnInputs, select_drawn_inputs
from neoljax.storage.networks.graphs import to_direct_encoding

POSITIVE_WEIGHT_COLOR, NEGATIVE_WEIGHT_COLOR = "#1f77b4", "#d62728"
GROUP_COLOR = "#666666"
# One column of compact inputs, with straight edges that pass behind the nodes.
_WIDE_GRAPH_ATTRIBUTES = (
    "  graph [ranksep=4, nodesep=0.04, splines=line, outputorder=edgesfirst]",
    '  node [style=filled, fillcolor=white, height=0.2, margin="0.05,0.01"]',
    "  edge [arrowsize=0.4, tailport=e, headport=w]",
)


def get_node_label(node_id: int, output_count: int) -> str:
    """Return "i0" for the first input, "o0" for the first output, or "h7" for hidden node 7."""
    if node_id < 0:
        return f"i{-1 - node_id}"
    return f"o{node_id}" if node_id < output_count else f"h{node_id}"


def get_node_labels(genome: GenomeDict, names: Mapping[int, str] | None) -> dict[int, str]:
    """Return labels by node id: `names`, with "i0" or "o0" for the other inputs and outputs."""
    node_ids = range(-genome["num_inputs"], genome["num_outputs"])
    labels = {node_id: get_node_label(node_id, genome["num_outputs"]) for node_id in node_ids}
    return labels | {node_id: str(name) for node_id, name in (names or {}).items()}


def _quote_string(text: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "", "&": "&amp;"}
    return f'"{text.translate(str.maketrans(escapes))}"'


def _format_connections(inputs: DrawnInputs, modulatory_ids: set[int]) -> Iterator[str]:
    """Yield the edges. If their labels would overlap, widths and tooltips show the weights."""
    max_weight = max((abs(x["weight"]) for x in inputs.connections), default=0) or 1
    for connection in inputs.connections:
        weight = connection["weight"]
        color = POSITIVE_WEIGHT_COLOR if weight > 0 else NEGATIVE_WEIGHT_COLOR
        style = ", style=dashed" * (connection["from"] in modulatory_ids)
        text = f'label="{weight:.3g}"'
        if inputs.is_wide:
            text = f'tooltip="{weight:.3g}", penwidth={0.3 + 2.7 * abs(weight) / max_weight:.2f}'
        yield f'  "{connection["from"]}" -> "{connection["to"]}" [{text}, color="{color}"{style}]'
    for target, count in inputs.group_targets.items():
        attributes = f'tooltip="{count:,} links", color="{GROUP_COLOR}", style=dotted'
        yield f'  "group" -> "{target}" [{attributes}]'


def to_dot(network: Individual, names: Mapping[int, str] | None = None) -> str:
    """Return the DOT source of what reaches an output, with the inputs of `select_drawn_inputs`."""
    genome, lines = to_direct_encoding(network).genome, ["digraph network {", "  rankdir=LR"]
    labels, inputs = get_node_labels(genome, names), select_drawn_inputs(genome)
    modulatory_ids = get_modulatory_node_ids(genome)
    visible_ids = {*range(genome["num_outputs"]), *(gene["from"] for gene in inputs.connections)}
    if inputs.caption:
        lines += [f"  label={_quote_string(inputs.caption)}", "  labelloc=t"]
    input_lines = [
        f'  "{input_id}" [shape=box, label={_quote_string(labels[input_id])}]'
        for input_id in inputs.input_ids
    ]
    if inputs.grouped_count:
        input_lines.append(f'  "group" [shape=box3d, label="{inputs.group_label}"]')
    if inputs.is_wide:
        input_lines = [*_WIDE_GRAPH_ATTRIBUTES, "  { rank=source", *input_lines, "  }"]
        output_ids = " ".join(map(str, range(genome["num_outputs"])))
        input_lines.append(f"  {{ rank=sink {output_ids} }}")
    lines += input_lines
    for node in (node for node in genome["nodes"] if node["id"] in visible_ids):
        name = labels.get(node["id"], get_node_label(node["id"], genome["num_outputs"]))
        text = f"{name}\n{node['activation']}, bias {node['bias']:.3g}"
        if network.cell.settings.get("genome.continuous_time"):
            text += f", τ {node['time_constant']:.3g}"
        label = _quote_string(text)
        peripheries = 2 if node["id"] < genome["num_outputs"] else 1
        shape = ", shape=diamond" * (node["id"] in modulatory_ids)
        lines.append(f'  "{node["id"]}" [peripheries={peripheries}, label={label}{shape}]')
    return "\n".join([*lines, *_format_connections(inputs, modulatory_ids), "}\n"])
