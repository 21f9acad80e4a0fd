"""The range of each activation, from which outputs are mapped to actions."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from neoljax.base.code_caches import register_cache
from neoljax.base.precision import with_single_precision
from neoljax.base.spaces import OutputMap
from neoljax.genome.spec import GenomeSpec
from neoljax.network.activations import UNIT_INTERVAL_ACTIVATIONS, Activations

# `lelu` and `log` have the ranges that arguments of ordinary size reach.
_RANGES = {
    **dict.fromkeys(("sigmoid", "gauss", "hat"), (0.0, 1.0)),
    **dict.fromkeys(("tanh", "sin", "clamped"), (-1.0, 1.0)),
    **dict.fromkeys(("relu", "lelu", "exp", "abs", "square"), (0.0, math.inf)),
    **dict.fromkeys(("elu", "selu"), (-1.0, math.inf)),
    "softplus": (0.0, 12.0),
    "log": (-1.0, 3.0),
    **dict.fromkeys(("identity", "inv", "cube"), (-math.inf, math.inf)),
}
_TEXTBOOK_RANGES = _RANGES | {"gauss": (0.0, 1 / math.sqrt(2 * math.pi))}


@register_cache
@functools.cache
@with_single_precision
def _measure_range(function: Callable[..., Array]) -> tuple[float, float]:
    """Return the extremes on [-30, 30], or infinity for one that still grows far beyond it."""
    arguments = np.r_[np.linspace(-30, 30, 6001), -1e4, 1e4].astype(np.float32)
    with jax.ensure_compile_time_eval():
        values = np.broadcast_to(function(arguments), arguments.shape)
    minimum, maximum = float(np.nanmin(values[:-2])), float(np.nanmax(values[:-2]))
    if not maximum > minimum:
        return -math.inf, math.inf
    margin = 0.1 * min(maximum - minimum, 1)
    return (
        -math.inf if (values[-2:] <= minimum - margin).any() else minimum,
        math.inf if (values[-2:] >= maximum + margin).any() else maximum,
    )


def create_output_map(spec: GenomeSpec, activations: Activations) -> OutputMap:
    """Return the map for output nodes that have one of `activations`."""
    if spec.action_mapping == "unit":
        is_unsigned = (
            UNIT_INTERVAL_ACTIVATIONS.issuperset(activations.names) and not spec.squash_outputs
        )
        return OutputMap(((0.0 if is_unsigned else -1.0, 1.0),), "unit")
    table = _RANGES if spec.scaled_activations else _TEXTBOOK_RANGES
    ranges = [table.get(name) or _measure_range(x) for name, x in zip(*activations, strict=True)]
    if spec.squash_outputs:
        ranges = [(math.tanh(minimum), math.tanh(maximum)) for minimum, maximum in ranges]
    is_uniform = spec.fixed_outputs or len(set(ranges)) == 1
    return OutputMap(tuple(ranges[:1] if is_uniform else ranges), spec.action_mapping)
