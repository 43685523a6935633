"""Risk sets with which the Cox solver fits Fine and Gray's subdistribution hazard model.

A row with a competing event at time X stays in the risk set of each later event time t, with weight
G(t-) / G(X-), where G is the Kaplan-Meier curve of censoring. The weight factorises, so a risk-set
sum is Cox's plus G(t-) times a cumulative sum over the competing events: linear in the rows. G is
estimated for each weighting of the rows.

Ties are treated as in R's ``cmprsk::crr``: by Breslow's method, and with a row at risk of censoring
at the time of its own event. With ``efron``, tied events are treated as in ``survival::finegray``
followed by ``coxph``. Breslow's method underestimates the risks if many events are tied.

References
----------
Fine and Gray (1999). A proportional hazards model for the subdistribution of a competing risk.
JASA 94, 496-509.
Kawaguchi, Shen, Suchard and Li (2021). Scalable algorithms for large competing risks data. Journal
of Computational and Graphical Statistics 30, 685-693.
"""

import copy
from typing import Self, override

import numpy as np

from ..arrays import Bools, Floats, Ints, accumulate_with_identity, gather
from .cox import RiskSets, compute_baseline_hazard, compute_relative_hazard
from .newton import Terms, as_dense


def _sum_first(values: Floats, counts: Ints) -> Floats:
    """Return the sum of ``values[..., :count]`` for each of ``counts``."""
    return gather(accumulate_with_identity(np.add, values), counts)


class SubdistributionRiskSets(RiskSets):
    """Risk sets that retain the rows with a competing event. Sums require `bind_weights` first."""

    _event_factors: Floats  # G(t-), shape (weightings, events)
    _competing_factors: Floats  # 1 / G(X-), shape (weightings, competing events)

    def __init__(self, time: Floats, event: Bools, competing: Bools, *, efron: bool = False) -> None:
        super().__init__(time, event, efron=efron)
        self._time, competing = time[self.order], competing[self.order]
        self._competing = np.flatnonzero(competing)[::-1]  # in ascending time
        self._n_earlier_competing = self._time[self._competing].searchsorted(self._time[self.events])
        self._censoring = RiskSets(self._time, ~(event[self.order] | competing), efron=False)
        self._n_earlier_censoring_times = self._censoring.times.searchsorted(self._time)

    @override
    def bind_weights(self, weight: Floats) -> Self:
        censoring_hazard = compute_baseline_hazard(np.zeros(len(self._time)), self._censoring, weight)
        uncensored = accumulate_with_identity(np.multiply, 1 - censoring_hazard)
        at_competing = gather(uncensored, self._n_earlier_censoring_times[self._competing])
        bound = copy.copy(self)
        bound._event_factors = gather(uncensored, self._n_earlier_censoring_times[self.events])
        # G is 0 only after the last row of positive weight.
        bound._competing_factors = 1 / np.where(at_competing > 0, at_competing, np.inf)
        return bound

    @override
    def select_weightings(self, mask: Bools) -> Self:
        selected = copy.copy(self)
        selected._event_factors, selected._competing_factors = self._event_factors[mask], self._competing_factors[mask]
        return selected

    @override
    def sum_at_risk(self, values: Floats) -> Floats:
        index = np.s_[:, None] if values.ndim == 3 else np.s_[:]  # broadcasts over the terms
        scaled = gather(values, self._competing) * self._competing_factors[index]
        return super().sum_at_risk(values) + self._event_factors[index] * _sum_first(scaled, self._n_earlier_competing)

    @override
    def sum_terms_at_risk(self, x: Terms, weight: Floats) -> Floats:
        return super().sum_terms_at_risk(as_dense(x), weight)

    @override
    def accumulate_events(self, values: Floats) -> Floats:
        total = super().accumulate_events(values)
        later_events = _sum_first(values * self._event_factors, self._entry_indices[self._competing])
        total[..., self._competing] += self._competing_factors * later_events
        return total

    def compute_censoring_residuals(
        self, x: Terms, weight: Floats, predictor: Floats, time_factors: Floats | float = 1.0
    ) -> Floats:
        """Return the term that estimating G adds to the score residuals: Fine and Gray's psi.

        Arguments and result are those of `cox.compute_score_residuals`. The term is the integral of
        q(u) / (weight at risk at u) over the row's censoring martingale, where q(u) is the part of
        the score's compensator from competing events before u and event times from u on.
        """
        x, weight, censoring = self.sort(as_dense(x)), self.sort(weight[None]), self._censoring
        bound, hazard = self.bind_weights(weight), weight * compute_relative_hazard(self.sort(predictor))
        at_risk = bound.sum_at_risk(hazard)
        means = bound.sum_terms_at_risk(x, hazard)[0] / at_risk
        increments = time_factors * bound._event_factors * self.average_ties(weight[:, self.events]) / at_risk
        competing_hazard = bound._competing_factors * hazard[:, self._competing]
        censored = censoring.order[censoring.events]
        n_earlier = self._time[self._competing].searchsorted(self._time[censored])
        n_later = (-self._time[self.events]).searchsorted(-self._time[censored], "right")
        q = _sum_first(competing_hazard * x[:, self._competing], n_earlier) * _sum_first(increments, n_later)
        q -= _sum_first(competing_hazard, n_earlier) * _sum_first(increments * means, n_later)
        at_risk_of_censoring = censoring.sum_at_risk(censoring.sort(weight))
        jumps = q / at_risk_of_censoring
        residuals = censoring.unsort(-censoring.accumulate_events(jumps * weight[:, censored] / at_risk_of_censoring))
        residuals[:, censored] += jumps
        return self.unsort(residuals)
