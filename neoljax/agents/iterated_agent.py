"""A network whose learning rule is a CPPN."""

from dataclasses import replace
from typing import Self

from jaxtyping import PyTree

from neoljax.agents.network_agent import NetworkAgent
from neoljax.rules import Iterated


class IteratedAgent(NetworkAgent):
    """`rule.cppn` also has a lane axis, so its tables are part of `lane_arrays`."""

    rule: Iterated

    @property
    def lane_arrays(self) -> PyTree:
        assert self.rule.cppn
        return super().lane_arrays, self.rule.cppn.lane_fields

    def replace_lane_arrays(self, arrays: PyTree) -> Self:
        assert self.rule.cppn
        rule = replace(self.rule, cppn=replace(self.rule.cppn, **arrays[1]))
        return replace(super().replace_lane_arrays(arrays[0]), rule=rule)
