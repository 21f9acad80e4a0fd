"""The plain Python runtime of a network that grows and prunes connections."""

import math
from collections.abc import Iterable

from neoljax.storage.networks.runtime import Runtime


class RewiringRuntime(Runtime):
    """A network with structural plasticity. A grown connection's innovation number is None."""

    def _init_nodes(self) -> None:
        super()._init_nodes()
        self._rule, self._steps_since_rewiring = self._spec["rewiring"], 0
        self._traces = {
            (slot, source): 0.0 for slot, *_ in self._nodes for source in self._rule["sources"]
        }

    def activate(self, inputs: Iterable[float], reward: float = 0.0) -> list[float]:
        previous_values = self._values[self._input_count :]
        outputs = super().activate(inputs, reward)
        source_values = self._values[: self._input_count] + previous_values
        assert self._learn
        for (slot, source), trace in self._traces.items():
            signals = source_values[source], self._values[slot], 0.0, 0.0
            self._traces[slot, source] = self._learn(0.0, trace, *signals, *self._rule["genes"])[1]
        self._steps_since_rewiring += 1
        if self._steps_since_rewiring >= self._rule["interval"]:
            self._rewire_connections()
        return outputs

    def _rewire_connections(self) -> None:
        """Prune the connections with weak traces, then grow at most one with the strongest."""
        rule, traces, self._steps_since_rewiring = self._rule, self._traces, 0
        incoming = {node[0]: node[-1] for node in self._nodes}
        for slot, connections in incoming.items():
            connections[:] = [
                connection
                for connection in connections
                if not abs(traces[slot, connection[0]]) < rule["prune_below"]
                or connection[4] not in (None, *rule["prunable"])
            ]
        innovations = {
            (slot, source): innovation
            for slot, connections in incoming.items()
            for source, *_, innovation in connections
        }
        unconnected_pairs = [pair for pair in traces if pair not in innovations]
        if unconnected_pairs and [*innovations.values()].count(None) < rule["spare_links"]:
            slot, source = max(unconnected_pairs, key=lambda pair: abs(traces[pair]))
            if abs(traces[slot, source]) > rule["grow_above"]:
                weight = rule["new_weight"] * math.copysign(1.0, traces[slot, source])
                incoming[slot].append([source, weight, 0.0, rule["genes"], None])
