"""The node coordinates of a substrate, and the connections that it allows."""

import dataclasses
import itertools
import json

import numpy as np
from jaxtyping import Bool, Float

from neoljax.base.errors import UsageError, make_unknown_name_error

MAX_NODES = 2560
_GROUP_NAMES = ("inputs", "modulatory", "hidden", "outputs")


def make_row_coordinates(count: int, y: float) -> Float[np.ndarray, "nodes 2"]:
    """Space `count` nodes evenly from x = -1 to 1 at height `y`. A single node is at x = 0."""
    x = np.linspace(-1, 1, count) if count != 1 else np.zeros(1)
    return np.stack([x, np.full(count, y)], 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Substrate:
    """Groups of nodes as coordinates of shape `(nodes, axes)`. `hidden` has one group per layer."""

    inputs: np.ndarray
    modulatory: np.ndarray
    hidden: tuple[np.ndarray, ...]
    outputs: np.ndarray

    @classmethod
    def from_json(cls, text: str) -> "Substrate":
        """Parse the value of `encoding.substrate`, or raise `UsageError`."""
        try:
            groups = json.loads(text)
            for name in groups.keys() - _GROUP_NAMES:
                raise make_unknown_name_error("key of encoding.substrate", name, _GROUP_NAMES)
            inputs, outputs = (np.array(groups[name], float) for name in ("inputs", "outputs"))
            modulatory = np.array(groups.get("modulatory") or np.zeros((0, inputs.shape[1])), float)
            hidden = tuple(np.array(layer, float) for layer in groups.get("hidden", ()))
            coordinates = (substrate := cls(inputs, modulatory, hidden, outputs)).coordinates
            if coordinates.ndim == 2 and np.isfinite(coordinates).all() and all(map(len, hidden)):
                return substrate
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, IndexError):
            pass
        raise UsageError(
            f"encoding.substrate={text!r:.80} must be JSON with the same number of finite "
            "coordinates for each node and no empty layer, such as "
            '{"inputs": [[-1, -1], [1, -1]], "hidden": [[[0, 0]]], "outputs": [[0, 1]]}.'
        )

    @property
    def groups(self) -> list[np.ndarray]:
        """The groups in the order of a network's columns."""
        return [self.inputs, self.modulatory, *self.hidden, self.outputs]

    @property
    def coordinates(self) -> np.ndarray:
        """The coordinates of all nodes, in the order of `groups`."""
        return np.concatenate(self.groups).astype(np.float32)

    def build_connection_mask(
        self, *, is_recurrent: bool, has_shortcuts: bool
    ) -> Bool[np.ndarray, "targets sources"]:
        """Return which connections are allowed. The inputs are omitted from the targets."""
        offsets = np.cumsum([0, *map(len, self.groups)])
        inputs, modulatory, *hidden, outputs = map(slice, offsets, offsets[1:])
        mask, layers = np.zeros((offsets[-1], offsets[-1]), bool), [inputs, *hidden, outputs]
        for source, target in [
            *itertools.pairwise(layers),
            (inputs, modulatory),
            *((modulatory, layer) for layer in layers[1:]),
            *[(inputs, outputs)] * has_shortcuts,
            *[(layer, layer) for layer in hidden] * is_recurrent,
        ]:
            mask[target, source] = True
        return mask[inputs.stop :]
