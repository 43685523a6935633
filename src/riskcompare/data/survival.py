"""Time-to-event outcomes: `Survival` at one horizon, and `outcomes_at` for several."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import (
    CensoringModel,
    SurvivalEstimator,
    TableLike,
    check_choice,
    check_horizon,
    check_number,
    get_choices,
)
from ..arrays import Bools, Ints
from ..docstrings import fill_docstring
from ..formatting import format_cutoffs, format_rows
from ..stored import stored
from .censoring import KaplanMeier
from .censoring_selection import fit_covariate_censoring
from .columns import Column, check_aligned, read_non_negative
from .design import CENSORED, EVENT, Design, FollowUp, get_time_tolerance, merge_near_times, snap_to_horizon
from .outcomes import Outcome, read_status
lazy from .features import read_covariates


def _read_delayed_entry(exit_times: Column, entry: ArrayLike) -> list[Column]:
    """Return the columns of the time since entry, the entry and the exit. Ties are merged over the last two."""
    entry_times = read_non_negative("entry", entry)
    check_aligned([exit_times, entry_times])
    start, stop = np.split(merge_near_times(np.concatenate([entry_times.values, exit_times.values])), 2)
    if len(invalid_rows := np.flatnonzero(start >= stop)):
        raise ValueError(
            f"entry must be less than time, the exit on the same scale, but is not in {format_rows(invalid_rows)}; "
            f"the first has entry={start[invalid_rows[0]]:g} and time={stop[invalid_rows[0]]:g}. If time is the "
            "length of follow-up, pass entry + time. Omit rows without follow-up."
        )
    return [
        exit_times._replace(values=stop - start, epsilon=max(exit_times.epsilon, entry_times.epsilon)),
        entry_times._replace(values=start),
        Column("exit", stop, np.zeros(len(stop), dtype=bool)),  # The time column has its missing values.
    ]


@fill_docstring
@stored("Survival", by_state=True)
class Survival(Outcome):
    """Follow-up that may be censored. A risk is the probability of the event by the horizon.

    A competing event by the horizon is a non-event. Rows of known outcome are weighted by the inverse of their
    probability of staying uncensored. Standard errors account for the estimation of that probability, and a
    bootstrap estimates it again in each resample.

    Parameters
    ----------
    time, status : array-like
        Each row's follow-up time, and the code of its status at that time. Times within rounding error are
        equal.
    horizon : float, optional
        The time at which the outcome is evaluated, in the units of ``time``, from the first event to the last
        follow-up. Required by every measure except Harrell's C.
    entry : array-like, optional
        Each row's delayed entry on the scale of ``time``, which is then its exit: both are ages, for example. Cox
        regressions use that scale. A risk is for ``horizon`` after entry, and every measure uses ``time - entry``.
    event, censored, competing : code or sequence of codes
        The meaning of every status code that occurs.
    censoring : {"auto", "independent", "risks"} or table
        What censoring may depend on. ``"independent"``: on nothing, so the reverse Kaplan-Meier curve gives the
        weights, as by default in R. ``"risks"``: on the risks of the models being evaluated, through a Cox
        model. ``"auto"`` takes that model if its score test gives p < 0.01, and Kaplan-Meier otherwise. A
        table, with a row for each patient, holds the covariates of a Cox model, as in riskRegression's
        ``cens.model="cox"``.
    estimator : {"ipcw", "km"}
        ``"km"`` estimates the NRIs' proportions from Kaplan-Meier (Aalen-Johansen) curves within the rows that
        move up and down, as in Pencina et al. (2011). It changes nothing else. Those curves need independent
        censoring, so with it ``"auto"`` only notes a dependence, and does not model it.
    %(sample_weight)s
    %(groups)s
    %(sampling_strata)s

    Raises
    ------
    ValueError
        If a time or ``horizon`` is negative, ``entry`` is not less than ``time``, a status code is undeclared, an
        option has an invalid value, or ``estimator="km"`` is combined with a censoring model.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> outcome = rc.Survival([1, 2, 3, 6, 7], [1, 0, 1, 0, 1], horizon=5)
    >>> round(rc.auc(outcome, [0.9, 0.5, 0.3, 0.4, 0.1]).estimate, 3)
    0.714
    """

    def __init__(
        self,
        time: ArrayLike,
        status: ArrayLike,
        *,
        horizon: float | None = None,
        entry: ArrayLike | None = None,
        event: Any = 1,
        censored: Any = 0,
        competing: Any = (),
        censoring: CensoringModel | TableLike = "auto",
        estimator: SurvivalEstimator = "ipcw",
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sampling_strata: ArrayLike | None = None,
    ) -> None:
        self._estimator = check_choice("estimator", estimator, get_choices(SurvivalEstimator))
        self._censoring = "covariates"
        if isinstance(censoring, str):
            self._censoring = check_choice("censoring", censoring, get_choices(CensoringModel))
        if estimator == "km" and self._censoring not in ("auto", "independent"):
            raise ValueError(
                "estimator='km' assumes independent censoring, so it cannot be used with a model "
                f"of censoring on the {self._censoring}. Leave estimator out."
            )
        times = read_non_negative("time", time)
        times, *entry_columns = [times] if entry is None else _read_delayed_entry(times, entry)
        times = times._replace(values=merge_near_times(times.values))
        columns = [times, read_status(status, event, competing, censored), *entry_columns]
        if self._censoring == "covariates":
            columns.append(read_covariates("censoring", censoring))
        super().__init__(columns, sample_weight, groups, sampling_strata)
        self._set_horizon(horizon)

    def _set_horizon(self, horizon: float | None) -> None:
        self.horizon = None if horizon is None else check_horizon(horizon)
        if self.horizon is None:
            return
        times = self._columns_by_name["time"]
        values = snap_to_horizon(times.values, self.horizon, times.epsilon)
        self._columns_by_name = self._columns_by_name | {"time": times._replace(values=values)}

    def at(self, horizon: float | None) -> Self:
        """Return the outcome at another `horizon`, sharing the parsed follow-up data."""
        outcome = copy.copy(self)
        outcome._set_horizon(horizon)
        return outcome

    @property
    def follow_up(self) -> FollowUp:
        return FollowUp(*map(self._get_values, ("time", "status", "entry", "exit")))

    def get_class_masks(self) -> tuple[Bools, Bools]:
        time, cause = self.follow_up.time, self.follow_up.cause
        if self.horizon is None:
            return cause == EVENT, cause != EVENT
        event = (cause == EVENT) & (time <= self.horizon)
        censored = (cause == CENSORED) & (time < self.horizon)
        return event, ~(event | censored)

    def reaches_horizon(self, rows: Ints | None = None) -> bool:
        if self.horizon is None:
            return True
        time = self.follow_up.time
        return bool(((time if rows is None else time[rows]) >= self.horizon).any())

    def has_same_follow_up(self, other: Outcome) -> bool:
        def is_column_equal(name: str, rtol: float = 0.0) -> bool:
            a, b = self._get_values(name), other._get_values(name)
            if a is b or a is None or b is None:
                return a is b
            return len(a) == len(b) and np.allclose(a, b, rtol, 0, equal_nan=True)

        # Each outcome has rounded nearby times to its horizon, so double the tolerance.
        rtol = 2 * get_time_tolerance(self._columns_by_name["time"].epsilon)
        return is_column_equal("time", rtol) and all(
            map(is_column_equal, ("status", "entry", "sample_weight", "groups", "sampling_strata"))
        )

    def _check_usable(self, rows: Ints, n_events: int, n_nonevents: int) -> None:
        if n_events and (self.horizon is None or (n_nonevents and self.reaches_horizon(rows))):
            return
        time, cause = self.follow_up.time[rows], self.follow_up.cause[rows]
        event_times = time[cause == EVENT]
        if not len(event_times):
            raise ValueError("status contains no event. Check the code passed as event=.")
        hint = f"Use a horizon from {event_times.min():g} to {time.max():g}, in time's units."
        if not n_events or not self.reaches_horizon(rows):
            problem = "past the last follow-up" if n_events else "before the first event"
            raise ValueError(f"horizon={self.horizon:g} is {problem}. {hint}")
        raise ValueError(
            f"No row is known to be free of the event at horizon={self.horizon:g}. Use a "
            f"horizon from {event_times.min():g} to just under {time.max():g}."
        )

    def _finalize_design(self, design: Design, rows: Ints, check: bool) -> Design:
        follow_up = self.follow_up.take(rows)
        time, cause = follow_up.time, follow_up.cause
        end = np.inf if self.horizon is None else self.horizon
        summary = replace(
            design.summary,
            horizon=self.horizon,
            estimator=self._estimator,
            has_entry=follow_up.entry is not None,
            n_competing=int(np.sum((cause > EVENT) & (time <= end))),
        )
        design = replace(design, summary=summary, follow_up=follow_up)
        if not summary.n_censored:
            return design
        if self._censoring == "covariates":
            return fit_covariate_censoring(design, self._get_values("censoring")[rows].T, check=check)
        curve = KaplanMeier(time, design.n_known)
        choice = "settled" if self._censoring == "independent" else self._censoring
        return replace(design, censoring=curve, censoring_choice=choice)


def outcomes_at(
    time: ArrayLike, status: ArrayLike, *, horizons: Iterable[float], name: str = "event", **survival: Any
) -> dict[str, Survival]:
    """Build one `Survival` outcome for each horizon, for `validate` or `compare_many`.

    In a hospital study, declare discharge as ``competing``: a discharged patient is then a non-event, not a
    censored row.

    Parameters
    ----------
    time, status : array-like
        Each row's follow-up time, and the code of its status at that time.
    horizons : iterable of float
        The horizons, in the units of ``time``.
    name : str, default "event"
        The name of the event, used in the keys of the result.
    **survival
        Keyword arguments of `Survival`, other than ``horizon``.

    Returns
    -------
    dict of str to Survival
        The outcomes, with keys such as ``"death by 7"``.

    Raises
    ------
    TypeError
        If ``horizons`` is not an iterable of numbers.
    ValueError
        If ``horizons`` is empty, or `Survival` rejects the other arguments.

    Examples
    --------
    >>> import riskcompare as rc
    >>> list(rc.outcomes_at([2, 4, 9], [1, 2, 0], horizons=[3, 7], name="death", competing=2))
    ['death by 3', 'death by 7']
    """
    if isinstance(horizons, str) or not isinstance(horizons, Iterable):
        raise TypeError(f"horizons must be a list of times, as in [3, 7]; got {horizons!r}.")
    times = sorted({check_number("horizons", horizon) for horizon in horizons})
    if not times:
        raise ValueError("horizons is empty.")
    follow_up = Survival(time, status, horizon=None, **survival)
    return {
        f"{name} by {text}": follow_up.at(horizon) for text, horizon in zip(format_cutoffs(times), times, strict=True)
    }
