"""The result of auditing one parameter."""

import dataclasses

MIN_REACH = 0.01


@dataclasses.dataclass(frozen=True)
class Finding:
    """The audit of one scalar parameter of an evolution strategy.

    Attributes:
        parameter: The name of the gene.
        start: Its initial value.
        end: Its value in the champion.
        reach: The fraction of its range that `start`, plus or minus `search.noise`, spans.
        best: The tested value with the highest mean fitness.
        gain: The mean fitness at `best` minus that at `end`, on separate, paired episodes.
        low: The lower bound of the 95% interval of `gain`, with Bonferroni's correction.
        high: The upper bound of that interval.
        missed: Whether `low` is positive and `gain` is at least `search.audit_margin` times the
            magnitude of the champion's mean fitness.
    """

    parameter: str
    start: float
    end: float
    reach: float
    best: float
    gain: float
    low: float
    high: float
    missed: bool

    @property
    def stuck(self) -> bool:
        """Whether `reach` is below 1%, so that the search could barely change the parameter."""
        return self.reach < MIN_REACH

    @property
    def message(self) -> str:
        """The warning to report if `missed` is true."""
        cause = f" Its noise spanned {self.reach:.2%} of the range." * self.stuck
        return (
            f"The search left {self.parameter} at {self.end:.3g}, but {self.best:.3g} scores "
            f"{self.gain:.3g} more ({self.low:.3g} to {self.high:.3g}).{cause} Start it elsewhere."
        )
