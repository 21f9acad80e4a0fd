"""Exports a network in the format that a file's suffix selects."""

import functools
import io
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.installation import import_extra
from neoljax.experiment.individual import Individual
from neoljax.interactive.networks import resolve_network
from neoljax.storage.files import check_output_path, write_output_file
from neoljax.storage.networks.documents import serialize_network
from neoljax.storage.networks.dot import to_dot
from neoljax.storage.networks.plain_python import to_python_source

if TYPE_CHECKING:
    from neoljax.storage.networks.symbolic import SymbolicNetwork

type NodeNames = Mapping[int, str] | None


def _render_image(image_format: str, network: Individual, names: NodeNames) -> bytes:
    from neoljax.analysis import maps, portraits  # matplotlib is slow to import

    has_substrate = network.cell.require_experiment().encoding.has_substrate
    if has_substrate and names:
        raise UsageError(
            f"A substrate is drawn without names, but names={names}. Omit them, or export to .dot."
        )
    figure = maps.draw_substrate(network) if has_substrate else portraits.network(network, names)
    figure.savefig(buffer := io.BytesIO(), format=image_format, dpi=200)
    return buffer.getvalue()


def _serialize_onnx(network: Individual, _: NodeNames) -> bytes:
    import_extra("onnx", "onnx", "Exporting to .onnx")
    from neoljax.storage.networks.onnx_model import to_onnx_bytes

    return to_onnx_bytes(network)


def to_sympy(network: object, *, names: NodeNames = None) -> "SymbolicNetwork":
    """Return a feed-forward network as SymPy equations, one or two for each node.

    Args:
        network: An `Individual`, a `Run` (its champion) or a `Sweep` (its best champion).
        names: Symbol names by node id. Input `i` has id `-1 - i`, and output `k` has id `k`.

    Returns:
        The symbols of the inputs, outputs and actions, and the equations that relate them.

    Raises:
        UsageError: If the `sympy` extra is missing, if the network is recurrent or plastic or
            has no graph of nodes and links, or if `names` has an unknown id or a repeated name.
    """
    import_extra("sympy", "sympy", "Exporting to SymPy or .tex")
    from neoljax.storage.networks.symbolic import build_symbolic_network

    return build_symbolic_network(resolve_network(network), names or {})


_SERIALIZERS: dict[str, Callable[[Individual, NodeNames], bytes]] = {
    ".json": lambda network, _: json.dumps(serialize_network(network), indent=1).encode(),
    ".py": lambda network, _: to_python_source(network).encode(),
    ".onnx": _serialize_onnx,
    ".tex": lambda network, names: to_sympy(network, names=names).to_latex().encode(),
    ".dot": lambda network, names: to_dot(network, names).encode(),
    ".svg": functools.partial(_render_image, "svg"),
    ".png": functools.partial(_render_image, "png"),
}
_UNNAMED_SUFFIXES = (".json", ".py", ".onnx")


def export(
    network: object, path: str | os.PathLike, *, names: NodeNames = None, overwrite: bool = False
) -> Path:
    """Write a network as JSON, standalone Python, ONNX, LaTeX, Graphviz source or an image.

    Args:
        network: An `Individual`, a `Run` (its champion) or a `Sweep` (its best champion).
        path: The output file, ending in `.json`, `.py`, `.onnx`, `.tex`, `.dot`, `.svg` or `.png`.
        names: Node labels by id, for `.tex`, `.dot`, `.svg` and `.png`. Input `i` has id
            `-1 - i`, and output `k` has id `k`.
        overwrite: Whether to replace an existing file.

    Returns:
        The path that was written.

    Raises:
        UsageError: If the suffix is unknown, if `path` exists and `overwrite` is false, if the
            format cannot represent the network, or if its extra (`onnx`, `sympy`) is missing.
    """
    path = check_output_path(path, overwrite=overwrite)
    if not (serialize := _SERIALIZERS.get(path.suffix.lower())):
        raise make_unknown_name_error("suffix", path.suffix, _SERIALIZERS)
    if names and path.suffix.lower() in _UNNAMED_SUFFIXES:
        raise UsageError(
            f"A {path.suffix} file holds no node names, but names={names}. Omit them, or export "
            "to .tex, .dot, .svg or .png."
        )
    return write_output_file(path, serialize(resolve_network(network), names), overwrite=overwrite)
