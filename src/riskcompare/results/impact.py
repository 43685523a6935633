"""The result of `estimate_impact`."""

from collections.abc import Iterator

from ..docstrings import fill_docstring
from .base import Estimates, Row, frozen
from .estimates import Difference, Estimate, Pair
from .tables import invert_estimate


@fill_docstring
@frozen("Impact")
class Impact(Estimates):
    """The effect in a population of treating everyone at or above a cut-off, under each model.

    Attributes
    ----------
    treated, events_prevented : Difference
        The numbers of people treated and of events prevented, in ``population`` people.
    number_needed_to_treat : Pair of Estimate
        The people treated for each event prevented: ``1 / (risk_reduction * ppv)``, as are its limits.
    ppv : Pair of Estimate
        The proportion of the treated who would have the event without treatment.
    risk_reduction, population : float
        The arguments of `estimate_impact`.

    Examples
    --------
    %(example_risks)s
    >>> rc.estimate_impact(y, old, new, cutoff=0.5, risk_reduction=0.2).treated.new.estimate
    37500.0
    """

    treated: Difference
    events_prevented: Difference
    ppv: Pair[Estimate]
    risk_reduction: float
    population: float

    @property
    def number_needed_to_treat(self) -> Pair[Estimate]:
        old, new = (
            invert_estimate(ppv, "number_needed_to_treat", "Number needed to treat", 1 / self.risk_reduction)
            for ppv in (self.ppv.old, self.ppv.new)
        )
        return Pair(old=old, new=new)

    def _iter_rows(self) -> Iterator[Row]:
        yield from (*self.treated._iter_rows(), *self.events_prevented._iter_rows())
        yield from (Row("old", self.number_needed_to_treat.old), Row("new", self.number_needed_to_treat.new))
