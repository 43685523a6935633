"""The cut-off specifications that results record: an operating point, and a cut-off that depends on the group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from ..arguments import check_proportion
from ..docstrings import fill_docstring
from ..stored import stored

_MAX_FORMATTED_LEVELS = 3


@fill_docstring
@stored("OperatingPoint")
@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """A rule for ``cutoffs``: each model gets its own cut-off for the same alert rate, sensitivity or specificity.

    Estimates are interpolated to exactly that value, and intervals allow for estimating the cut-offs. In validation
    cohorts and subgroups, the cut-offs of the development data or of all rows are fixed numbers.

    Parameters
    ----------
    alert_rate : float, optional
        Select the lowest cut-off that classifies at most this proportion of rows as positive.
    sensitivity : float, optional
        Select the highest cut-off with at least this sensitivity.
    specificity : float, optional
        Select the lowest cut-off with at least this specificity.

    Raises
    ------
    ValueError
        Unless exactly one value is given, and it is strictly between 0 and 1.

    Examples
    --------
    %(example_risks)s
    >>> result = rc.compare_models(y, old, new, cutoffs=rc.OperatingPoint(sensitivity=0.75))
    >>> result.cutoffs, result.classification.new.specificity.estimate
    ((0.5,), 1.0)
    """

    alert_rate: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None

    def __post_init__(self) -> None:
        if len(rates := [name for name, value in vars(self).items() if value is not None]) != 1:
            raise ValueError(f"OperatingPoint takes one of alert_rate, sensitivity and specificity; got {rates}.")
        vars(self)[self.rate] = check_proportion(self.rate, self.value, ends=False)

    def __str__(self) -> str:
        return f"{self.rate.replace('_', ' ')} {self.value:.4g}"

    @property
    def rate(self) -> str:
        """The name of the parameter that was given."""
        return next(name for name, value in vars(self).items() if value is not None)

    @property
    def value(self) -> float:
        """The value of that parameter."""
        value: float = getattr(self, self.rate)
        return value


@stored("GroupCutoff")
class GroupCutoff(float):
    """One boundary of a `CutoffsByGroup`. As a number it is its rank, from 1; it is formatted as its values."""

    rank: int
    variable: str  # the name of the grouping variable
    by_level: Mapping[str, float]

    def __new__(cls, rank: int, variable: str, by_level: Mapping[str, float]) -> Self:
        cutoff = super().__new__(cls, rank)
        cutoff.rank, cutoff.variable, cutoff.by_level = rank, variable, frozendict(by_level)
        return cutoff

    def __format__(self, format_spec: str) -> str:
        if len(self.by_level) > _MAX_FORMATTED_LEVELS:
            return f"cut-off {self.rank}"
        return "/".join(format(value, format_spec) for value in self.by_level.values())

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"GroupCutoff({self.rank}, {self.variable!r}, {dict(self.by_level)})"

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, GroupCutoff) else self.rank == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.rank)
