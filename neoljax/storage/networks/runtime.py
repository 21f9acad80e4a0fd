"""The plain Python runtime of one network, in float64. Exported files contain this source."""

import array
import math
import statistics
import types
from collections.abc import Callable, Iterable
from math import inf, nan  # noqa: F401 (generated code uses them)
from typing import Any

import numpy as np

from neoljax.base.conversions import decode_action, encode_observation, map_output

# Much faster than NumPy on scalars.
_SCALAR_MATH = types.SimpleNamespace(
    sqrt=math.sqrt, maximum=max, clip=lambda value, low, high: min(max(value, low), high)
)
AGGREGATIONS: dict[str, Callable[[list[float]], float]] = {
    "sum": sum,
    "product": math.prod,
    "max": lambda terms: max(terms, default=0.0),
    "min": lambda terms: min(terms, default=0.0),
    "maxabs": lambda terms: max(terms, key=abs, default=0.0),
    "median": lambda terms: statistics.median(terms or [0.0]),
    "mean": lambda terms: sum(terms) / max(len(terms), 1),
}


def apply_ieee(function: np.ufunc, *values: float) -> float:
    """Apply a ufunc to scalars, returning infinity or NaN where `math` would raise an error."""
    with np.errstate(all="ignore"):
        return function(*values).item()


class Runtime:
    """A stateful network: activations and learned weights persist between calls.

    Attributes:
        outputs: The outputs of the last step.
    """

    def __init__(
        self,
        spec: dict[str, Any],
        activations: dict[str, Callable[[float], float]],
        learn: Callable[..., tuple[float, float]] | None,
        integrate: Callable[[float, float, float], float] | None,
    ) -> None:
        self._spec, self._activations, self._learn = spec, activations, learn
        self._integrate, self._update_fractions = integrate, spec["update_fractions"]
        self._input_count, self._limit = spec["input_count"], spec["preactivation_limit"]
        self._scaling, self._is_recurrent = spec["scaling"], spec["recurrent"]
        self._output_slots, self._squash_outputs = spec["output_slots"], spec["squash_outputs"]
        self._observation_space = spec["observation_space"]
        self._input_limits = spec["input_limits"]
        self._init_nodes()
        self.reset()

    def _init_nodes(self) -> None:
        # A connection is [source slot, weight, trace, rule genes, innovation number].
        self._nodes: list[tuple] = [
            (
                node["slot"],
                self._activations[node["activation"]],
                None if node["aggregation"] == "sum" else AGGREGATIONS[node["aggregation"]],
                node["bias"],
                node["response"],
                node["modulators"],
                [[source, weight, 0.0, *rest] for source, weight, *rest in node["connections"]],
            )
            for node in self._spec["nodes"]
        ]

    def reset(self) -> None:
        """Start a new episode. Learned weights persist only with `write_back`."""
        if self._learn and not self._spec["write_back"]:
            self._init_nodes()
        elif self._learn:
            for *_, connections in self._nodes:
                for connection in connections:
                    connection[2] = 0.0
        self.clear()

    def clear(self) -> None:
        """Set the node activations to 0, keeping the learned weights."""
        # The slots hold the inputs, a constant 1, and then the nodes.
        self._values = [0.0] * self._input_count + [1.0] + [0.0] * self._spec["node_count"]
        self.outputs = [0.0] * len(self._output_slots)

    def activate(self, inputs: Iterable[float], reward: float = 0.0) -> list[float]:
        """Advance the network by one step, and apply the plasticity rule.

        Args:
            inputs: An observation of the task, or one value for each input.
            reward: The reward for the previous action.

        Returns:
            One value for each output.

        Raises:
            ValueError: If the number of inputs is wrong, or an input or `reward` is not finite.
        """
        if self._observation_space:
            inputs = encode_observation(self._observation_space, inputs)
        input_values = (
            inputs.ravel().tolist() if isinstance(inputs, np.ndarray) else [*map(float, inputs)]
        )
        if len(input_values) != self._input_count:
            raise ValueError(
                f"The network has {self._input_count} inputs, but was given {len(input_values)} "
                "values."
            )
        if not math.isfinite(sum(input_values, reward)):
            raise ValueError(f"inputs={input_values} and reward={reward} must be finite.")
        if self._scaling:
            pairs = zip(input_values, self._scaling, strict=True)
            input_values = [(value - center) * gain for value, (center, gain) in pairs]
            if self._input_limits:
                pairs = zip(input_values, self._input_limits, strict=True)
                input_values = [min(max(value, -limit), limit) for value, limit in pairs]
        values, limit, learn, integrate = self._values, self._limit, self._learn, self._integrate
        values[: self._input_count] = input_values
        sources = values.copy() if self._is_recurrent else values
        for slot, activation, aggregation, bias, response, modulators, connections in self._nodes:
            if aggregation is None:
                total = 0.0
                for source, weight, _, _, _ in connections:
                    total += sources[source] * weight
            else:
                total = aggregation([sources[row[0]] * row[1] for row in connections])
            z = bias + response * total
            value = activation(z if limit is None else min(max(z, -limit), limit))
            if integrate:
                value = integrate(values[slot], value, self._update_fractions[slot])
            values[slot] = value
            if learn:
                modulation = sum(sources[source] * weight for source, weight in modulators)
                signals = value, float(reward), modulation
                for row in connections:
                    row[1:3] = learn(row[1], row[2], sources[row[0]], *signals, *row[3])
        outputs = [values[slot] for slot in self._output_slots]
        self.outputs = [*map(math.tanh, outputs)] if self._squash_outputs else outputs
        return self.outputs

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        """Call `activate`, and convert the outputs to a member of the task's action space.

        Raises:
            FloatingPointError: If an output is NaN.
        """
        outputs, spec = self.activate(observation, reward), self._spec
        if any(map(math.isnan, outputs)):
            raise FloatingPointError(f"The network's outputs are {outputs}, which contain NaN.")
        if spec["action_bounds"] is None:
            rounded = array.array("f", outputs)  # outputs that tie in float32 must tie here too
            action: int | np.ndarray = rounded.index(max(rounded))
        else:
            rows = zip(outputs, spec["output_ranges"], spec["action_bounds"], strict=True)
            mapping = spec["action_mapping"]
            action = np.array([map_output(*row, mapping, _SCALAR_MATH) for row in rows], np.float32)
        return decode_action(spec["action_space"], action) if spec["action_space"] else action

    @property
    def live_weights(self) -> dict[int, float]:
        """The current weights of the connections that can learn, by innovation number."""
        return {row[4]: row[1] for *_, connections in self._nodes for row in connections}
