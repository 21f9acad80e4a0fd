"""The features that a rule can require of an encoding."""

from enum import StrEnum


class Feature(StrEnum):
    """A capability of an encoding's networks. The value describes it in error messages."""

    MODULATORY_NODES = "modulatory nodes"
    REWIRING = "connections that are added and removed within a lifetime"
    REWARD_GRADIENT = "the gradient of the reward"
    ACTION_VALUES = "a substrate whose outputs are action values"
    CPPN_QUERIES = "a CPPN that is queried at every step"
