"""Encodings: mappings from genomes to agents."""

from neoljax.base.registry import get_registry_entry, get_stored_class_name
from neoljax.encodings.base import Decoder, Encoding
from neoljax.encodings.direct import Direct
from neoljax.encodings.flax_module import MLP, Flax
from neoljax.encodings.hyperneat.evolvable import ESHyperNEAT
from neoljax.encodings.hyperneat.fixed import HyperNEAT
from neoljax.encodings.mushroom_body.encoding import MushroomBody
from neoljax.encodings.vector import Vector

ENCODINGS: dict[str, type[Encoding]] = {
    "direct": Direct,
    "hyperneat": HyperNEAT,
    "es-hyperneat": ESHyperNEAT,
    "mlp": MLP,
    "vector": Vector,
    "mushroom-body": MushroomBody,
}
"""The class of each built-in encoding, by name."""


def create_encoding(name: str) -> Encoding:
    """Create an encoding with its default settings.

    Args:
        name: A key of `ENCODINGS`.

    Returns:
        The encoding.

    Raises:
        UsageError: If `name` is not registered.
    """
    return get_registry_entry("encoding", name, ENCODINGS, "module:object")()


def get_encoding_name(encoding: Encoding) -> str:
    """Return the name under which `encoding` is stored: its key in `ENCODINGS`, if it has one."""
    return get_stored_class_name(encoding, ENCODINGS)


__all__ = [
    "ENCODINGS",
    "MLP",
    "Decoder",
    "Direct",
    "ESHyperNEAT",
    "Encoding",
    "Flax",
    "HyperNEAT",
    "MushroomBody",
    "Vector",
    "create_encoding",
    "get_encoding_name",
]
