"""Cox regression by Newton's method, batched over weightings.

With relative hazards r = exp(b'x + offset), case weights w, and S the sum of w r over an event's
risk set, the log partial likelihood is the sum over events of w (log r - log S). Each event adds
w / S to the baseline hazard. The functions take rows in the caller's order. ``weight`` and
``predictor`` have shape (weightings, rows), and terms are centred and of about unit scale.

Ties use Efron's method. For the ``k``-th (from 0) of ``d`` tied events, the tied rows enter the
risk set with ``1 - k / d`` of their weight, and the event has their mean weight. These are the
case weights of R's ``coxph``. Resample counts are also case weights, and ``d`` keeps its value in
the sample. Repeating rows instead would tie a row with its copies, which adds ties that are not
in the sample, and would require sorting each resample.

Each stratum has its own risk sets and baseline hazard. With delayed entry, a row is at risk on
(entry, time], as in R: not for an event at exactly its entry.

References
----------
Cox (1972). Regression models and life-tables. JRSS B 34, 187-220.
Efron (1977). The efficiency of Cox's likelihood function for censored data. JASA 72, 557-565.
Lin and Wei (1989). The robust inference for the Cox proportional hazards model. JASA 84,
1074-1078.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from ..arrays import (
    Bools,
    Floats,
    Ints,
    accumulate_with_identity,
    argsort_codes,
    dot,
    find_run_starts,
    gather,
    ignore_float_errors,
    sort_with_order,
    sum_by_group,
)
from .intervals import RiskIntervals, build_time_keys
from .newton import (
    Linearisation,
    SolverResult,
    Terms,
    as_dense,
    compute_cross_products,
    compute_linear_predictor,
    is_sparse,
    maximise,
    select_weightings,
    sum_terms,
)


def _argsort_descending_time(time: Floats, event: Bools) -> Ints:
    """Return ``numpy.lexsort((event, -time))``; twice as fast at 100,000 rows."""
    order, row_bits = np.argsort(-time), len(time).bit_length()
    sorted_times, time_rank = time[order], np.zeros(len(time), dtype=np.int64)
    np.cumsum(sorted_times[1:] != sorted_times[:-1], out=time_rank[1:])
    return np.sort((2 * time_rank + event[order]) << row_bits | order) & (2**row_bits - 1)


def _group_by_stratum(order: Ints, strata: Ints | None) -> Ints:
    """Sort the row indices ``order`` stably by descending stratum."""
    return order if strata is None else order[argsort_codes(strata.max() - strata[order])]


class RiskSets:
    """Rows sorted by descending stratum and time, so that risk-set sums are cumulative sums.

    Methods index rows in `order`, and events in the order of `events`. ``strata`` are non-negative
    codes, and ``entry`` is on the scale of ``time`` and less than it.
    """

    def __init__(
        self, time: Floats, event: Bools, *, efron: bool = True, strata: Ints | None = None, entry: Floats | None = None
    ) -> None:
        self.order = _group_by_stratum(_argsort_descending_time(time, event), strata)  # at a tie, the events come last
        self._inverse_order = np.empty_like(self.order)
        self._inverse_order[self.order] = np.arange(len(time))
        self.is_event: Bools = event[self.order]
        self.events: Ints = np.flatnonzero(self.is_event)
        event_rows = self.order[self.events]
        event_keys = build_time_keys(None if strata is None else strata[event_rows], time[event_rows])
        is_first = find_run_starts(event_keys)
        self._first_event_indices = np.flatnonzero(is_first)  # of each time's events
        self.time_keys: Floats = event_keys[self._first_event_indices][::-1]  # distinct and increasing
        self.times: Floats = self.time_keys if strata is None else self.time_keys.imag  # of each key
        self._has_ties = not is_first.all()
        self._time_indices = np.cumsum(is_first) - 1
        self._n_tied = np.bincount(self._time_indices)[self._time_indices]
        first = self._first_event_indices[self._time_indices]
        is_tied = self._n_tied > 1  # If most events are tied, a slice of all is faster than indices.
        self._tied: slice | Ints = slice(None) if 2 * is_tied.sum() > len(is_tied) else np.flatnonzero(is_tied)
        self._tie_groups = np.flatnonzero(is_first[self._tied]), np.cumsum(is_first[self._tied]) - 1
        # Efron's k / d; under Breslow's rule, all tied rows stay in the risk set.
        self._efron_fractions = (np.arange(len(first)) - first) / self._n_tied if efron else np.zeros(len(first))
        # Each event's tied rows are start:end, and its risk set is :end.
        self._tie_start = self.events[first]
        self._tie_end = self._tie_start + self._n_tied
        # The first event, in this order, at which each row is at risk.
        self._entry_indices = np.cumsum(np.bincount(self._tie_end, minlength=len(time) + 1))[:-1]
        self._intervals = None if strata is None and entry is None else self._build_intervals(strata, entry)

    def _build_intervals(self, strata: Ints | None, entry: Floats | None) -> RiskIntervals:
        n_times, row_strata = len(self.times), None if strata is None else strata[self.order]
        start = np.append(self._time_indices, n_times)[self._entry_indices]
        row_entry = np.full(len(start), np.finfo(float).min) if entry is None else entry[self.order]
        by_entry, stop = _group_by_stratum(sort_with_order(row_entry)[0], row_strata), np.empty_like(start)
        entry_keys = build_time_keys(row_strata, row_entry)[by_entry]  # Sorted keys are found several times as fast.
        stop[by_entry] = n_times - self.time_keys.searchsorted(entry_keys, "right")
        time_strata = np.zeros(n_times) if strata is None else self.time_keys.real[::-1]
        return RiskIntervals(start, stop, time_strata.astype(np.intp))

    def find_rows_at_risk(self) -> Bools:
        """Return the mask of the rows that are in some risk set, in the caller's order."""
        is_at_risk = self._entry_indices < len(self.events) if self._intervals is None else self._intervals.is_nonempty
        return self.unsort(is_at_risk)

    def get_tie_variants(self) -> list[RiskSets]:
        """Return these risk sets and, if there are tied events, a copy with Breslow's method."""
        if not self._has_ties:
            return [self]
        breslow = copy.copy(self)
        breslow._efron_fractions = np.zeros_like(self._efron_fractions)
        return [self, breslow]

    def bind_weights(self, weight: Floats) -> Self:
        """Return the risk sets for ``weight``, whose rows are in `order`. Cox's do not depend on it."""
        return self

    def select_weightings(self, mask: Bools) -> Self:
        """Return the risk sets of the bound weightings that ``mask`` selects."""
        return self

    def sort(self, values: Terms) -> Terms:
        """Reorder rows from the caller's order to descending time."""
        return values[:, self.order] if is_sparse(values) else gather(values, self.order)

    def unsort(self, values: Floats) -> Floats:
        return gather(values, self._inverse_order)

    def sum_by_time(self, values: Floats) -> Floats:
        """Sum the events' values at each of `times`."""
        if self._has_ties:
            values = sum_by_group(self._time_indices, values, len(self.times))
        return values[..., ::-1]

    def _sum_ties(self, values: Floats) -> Floats:
        """Replace the value of each of the `_tied` events by the sum over its tied events."""
        starts, group_indices = self._tie_groups
        return gather(np.add.reduceat(values, starts, axis=-1), group_indices)

    def average_ties(self, values: Floats) -> Floats:
        """Replace each event's value by the mean over its tied events."""
        if not self._has_ties:
            return values
        means = values / self._n_tied
        means[..., self._tied] = self._sum_ties(means[..., self._tied])
        return means

    def sum_at_risk(self, values: Floats) -> Floats:
        """Sum the rows' values over each event's risk set."""
        if self._intervals is not None:
            return self._sum_over_intervals(self._intervals, values, np.abs(values))
        cumulative = accumulate_with_identity(np.add, values)
        at_risk = gather(cumulative, self._tie_end)
        if self._has_ties:
            at_risk += self._efron_fractions * (gather(cumulative, self._tie_start) - at_risk)
        return at_risk

    def _sum_over_intervals(self, intervals: RiskIntervals, values: Floats, magnitudes: Floats) -> Floats:
        at_risk = intervals.sum_rows(values, magnitudes)
        if not self._has_ties:
            return at_risk
        at_risk, tied = gather(at_risk, self._time_indices), self._tied
        at_risk[..., tied] -= self._efron_fractions[tied] * self._sum_ties(gather(values, self.events[tied]))
        return at_risk

    def sum_terms_at_risk(self, x: Terms, weight: Floats) -> Floats:
        """Return `sum_at_risk` of each weighted term, shape (weightings, terms, events)."""
        if self._intervals is not None:
            return self._sum_over_intervals(self._intervals, as_dense(x) * weight[:, None], weight)
        if not is_sparse(x):
            return self.sum_at_risk(x * weight[:, None])
        x, shape = x.tocoo(), (len(weight), x.shape[0], len(self.events) + 1)
        flat_index, size = (x.row * np.intp(shape[2]) + self._entry_indices[x.col], shape[1] * shape[2])
        values = x.data * gather(weight, x.col)
        entry_sums = sum_by_group(flat_index, values, size).reshape(shape)
        at_risk = np.cumsum(entry_sums, axis=-1, out=entry_sums)[..., :-1]
        if self._has_ties:
            event_sums = sum_by_group(flat_index, values * self.is_event[x.col], size).reshape(shape)
            at_risk -= self._efron_fractions * gather(event_sums, self._first_event_indices[self._time_indices])
        return at_risk

    def accumulate_events(self, values: Floats) -> Floats:
        """Sum the events' values over each row's time at risk: the transpose of `sum_at_risk`."""
        if self._intervals is None:
            total = gather(accumulate_with_identity(np.add, values[..., ::-1])[..., ::-1], self._entry_indices)
        else:
            total = self._intervals.sum_times(np.add.reduceat(values, self._first_event_indices, axis=-1))
        if self._has_ties:
            tied = self._tied
            total[..., self.events[tied]] -= self._sum_ties(self._efron_fractions[tied] * values[..., tied])
        return total


_MAX_PREDICTOR = 300.0  # the ratio of any two relative hazards is then a finite float
_MIN_RISK_SET_SUM = 1e-300  # avoids 0/0 for a risk set of weight 0, whose events also have weight 0


def compute_relative_hazard(predictor: Floats) -> Floats:
    clipped = predictor.clip(-_MAX_PREDICTOR, _MAX_PREDICTOR)
    return np.exp(clipped, out=clipped)


class _Likelihood(NamedTuple):
    """The partial likelihood, with rows in risk-set order."""

    x: Terms
    offset: Floats | None
    risk_sets: RiskSets
    weight: Floats
    event_weight: Floats  # averaged over ties

    @classmethod
    def from_unsorted(cls, x: Terms, risk_sets: RiskSets, weight: Floats, offset: Floats | None) -> _Likelihood:
        weight = risk_sets.sort(weight)
        offset = None if offset is None else risk_sets.sort(offset)
        event_weight = risk_sets.average_ties(gather(weight, risk_sets.events))
        return cls(risk_sets.sort(x), offset, risk_sets.bind_weights(weight), weight, event_weight)

    def select_weightings(self, mask: Bools) -> _Likelihood:
        if mask.all():
            return self
        x, offset = select_weightings(mask, self.x, self.offset)
        return _Likelihood(
            x, offset, self.risk_sets.select_weightings(mask), self.weight[mask], self.event_weight[mask]
        )

    def compute_hazards(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return each row's relative hazard r and each event's risk-set sum S."""
        relative_hazards = compute_relative_hazard(compute_linear_predictor(self.x, coefficients, self.offset))
        return relative_hazards, np.maximum(
            self.risk_sets.sum_at_risk(self.weight * relative_hazards), _MIN_RISK_SET_SUM
        )

    def log_likelihood(self, coefficients: Floats) -> Floats:
        relative_hazards, at_risk = self.compute_hazards(coefficients)
        case_weight, event_hazards = (
            gather(values, self.risk_sets.events) for values in (self.weight, relative_hazards)
        )
        return dot(case_weight, np.log(event_hazards)) - dot(self.event_weight, np.log(at_risk))

    def compute_max_change(self, step: Floats) -> Floats:
        change = np.where(self.weight > 0, compute_linear_predictor(self.x, step), 0)
        return change.max(axis=1) - change.min(axis=1)  # only differences between rows matter

    def _compute_gradient(self, coefficients: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each row's weighted martingale residual, expected events and w r, and each event's S."""
        relative_hazards, at_risk = self.compute_hazards(coefficients)
        hazard = np.multiply(self.weight, relative_hazards, out=relative_hazards)
        expected = hazard * self.risk_sets.accumulate_events(self.event_weight / at_risk)
        return self.weight * self.risk_sets.is_event - expected, expected, hazard, at_risk

    def linearise(self, coefficients: Floats) -> Linearisation:
        gradient, expected, hazard, at_risk = self._compute_gradient(coefficients)

        def multiply_information(change: Floats) -> Floats:
            means = self.risk_sets.sum_at_risk(hazard * change) / at_risk
            return expected * change - hazard * self.risk_sets.accumulate_events(self.event_weight / at_risk * means)

        return Linearisation(gradient, expected, multiply_information)

    def compute_derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        gradient, expected, hazard, at_risk = self._compute_gradient(coefficients)
        # The terms' means in each risk set, times the root of its event's weight.
        means = self.risk_sets.sum_terms_at_risk(self.x, hazard)
        means *= (np.sqrt(self.event_weight) / at_risk)[:, None]
        return sum_terms(self.x, gradient), compute_cross_products(self.x, expected) - means @ means.swapaxes(1, 2)


@ignore_float_errors
def fit(
    x: Terms,
    risk_sets: RiskSets,
    weight: Floats,
    start: Floats,
    *,
    offset: Floats | None = None,
    tolerance: float = 1e-10,
    inverse: Floats | None = None,
) -> SolverResult:
    """Maximise the partial likelihood for each row of ``weight``, from ``start``.

    ``x`` is (terms, rows), or (weightings, terms, rows). ``separated`` marks the weightings
    whose likelihood is monotone.
    """
    likelihood = _Likelihood.from_unsorted(x, risk_sets, weight, offset)
    events = likelihood.event_weight.sum(axis=1)
    return maximise(likelihood, start, np.where(events > 0, events, 1), tolerance, inverse)


def compute_derivatives(
    x: Terms, risk_sets: RiskSets, weight: Floats, coefficients: Floats, offset: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the score and information for each weighting and its row of ``coefficients``."""
    return _Likelihood.from_unsorted(x, risk_sets, weight, offset).compute_derivatives(coefficients)


def _build_offset_likelihood(predictor: Floats, risk_sets: RiskSets, weight: Floats) -> tuple[_Likelihood, Floats]:
    likelihood = _Likelihood.from_unsorted(np.empty((0, weight.shape[-1])), risk_sets, weight, predictor)
    return likelihood, np.empty((len(weight), 0))


def log_likelihood(predictor: Floats, risk_sets: RiskSets, weight: Floats) -> Floats:
    likelihood, no_coefficients = _build_offset_likelihood(predictor, risk_sets, weight)
    return likelihood.log_likelihood(no_coefficients)


def _compute_hazard_increments(
    predictor: Floats, risk_sets: RiskSets, weight: Floats
) -> tuple[Floats, Floats, RiskSets]:
    """Return each row's r and each event's w / S, in risk-set order, and the bound risk sets."""
    weight = risk_sets.sort(weight)
    risk_sets, hazard = risk_sets.bind_weights(weight), compute_relative_hazard(risk_sets.sort(predictor))
    event_weight = risk_sets.average_ties(gather(weight, risk_sets.events))
    return hazard, event_weight / np.maximum(risk_sets.sum_at_risk(weight * hazard), _MIN_RISK_SET_SUM), risk_sets


def compute_baseline_hazard(predictor: Floats, risk_sets: RiskSets, weight: Floats) -> Floats:
    """Return baseline hazard increments at the event times, shape (weightings, times)."""
    return risk_sets.sum_by_time(_compute_hazard_increments(predictor, risk_sets, weight)[1])


def compute_martingale_residuals(predictor: Floats, risk_sets: RiskSets, weight: Floats) -> Floats:
    """Return event indicator minus cumulative hazard, shape (weightings, rows)."""
    residuals, increments, risk_sets = _compute_hazard_increments(predictor, risk_sets, weight)
    residuals *= risk_sets.accumulate_events(-increments)
    residuals[:, risk_sets.events] += 1
    return risk_sets.unsort(residuals)


def compute_expected_events(predictor: Floats, risk_sets: RiskSets, weight: Floats) -> Floats:
    """Return each row's weighted cumulative hazard at its exit time, for one weighting."""
    hazard, increments, risk_sets = _compute_hazard_increments(predictor, risk_sets, weight)
    return weight * risk_sets.unsort(hazard * risk_sets.accumulate_events(increments))


def compute_interaction_derivatives(
    x: Terms, risk_sets: RiskSets, weight: Floats, predictor: Floats, time_factors: Floats
) -> tuple[Floats, list[Floats]]:
    """Return the score of x g(t), and the information of ``x`` with events weighted by 1, g and g^2.

    ``time_factors`` holds g, which is non-negative, at each of ``risk_sets.events``. There is one weighting.
    """
    likelihood = _Likelihood.from_unsorted(x, risk_sets, weight[None], predictor)
    likelihoods = (likelihood._replace(event_weight=likelihood.event_weight * time_factors**k) for k in range(3))
    scores, informations = zip(
        *(item.compute_derivatives(np.zeros((1, x.shape[0]))) for item in likelihoods), strict=True
    )
    # `event_weight` scales only the expected part of the score.
    observed = likelihood.x[:, risk_sets.events] @ (likelihood.weight[0, risk_sets.events] * (time_factors - 1))
    return scores[1][0] + observed, [information[0] for information in informations]


def compute_score_residuals(
    x: Terms, risk_sets: RiskSets, weight: Floats, predictor: Floats, time_factors: Floats | float = 1.0
) -> Floats:
    """Return the score's gradient in each row's weight, shape (terms, rows), for one weighting.

    With ``time_factors``, the score is that of `compute_interaction_derivatives`.
    """
    likelihood = _Likelihood.from_unsorted(as_dense(x), risk_sets, weight[None], predictor)
    risk_sets = likelihood.risk_sets
    relative_hazards, at_risk = likelihood.compute_hazards(np.zeros((1, x.shape[0])))
    means = risk_sets.sum_terms_at_risk(likelihood.x, likelihood.weight * relative_hazards)[0] / at_risk
    x, increments = likelihood.x, time_factors * likelihood.event_weight / at_risk
    residuals = relative_hazards * (
        risk_sets.accumulate_events(means * increments) - x * risk_sets.accumulate_events(increments)
    )
    residuals[:, risk_sets.events] += time_factors * (x[:, risk_sets.events] - risk_sets.average_ties(means))
    return risk_sets.unsort(residuals)


def linearise_fit(
    x: Terms, risk_sets: RiskSets, weight: Floats, coefficients: Floats, offset: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return one fit's inverse information and its score residuals, shape (terms, rows).

    ``weight`` and ``coefficients`` are one-dimensional here. The coefficients' gradient in a
    row's weight is ``inverse @ residuals[:, row]``.
    """
    information = compute_derivatives(x, risk_sets, weight[None], coefficients[None], offset)[1][0]
    predictor = compute_linear_predictor(x, coefficients[None], offset)[0]
    return np.linalg.pinv(information, hermitian=True), compute_score_residuals(x, risk_sets, weight, predictor)
