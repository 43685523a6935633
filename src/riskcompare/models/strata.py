"""The strata of a Cox regression, and the range of times in which each one's baseline hazard is estimated."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Floats, Ints, ignore_float_errors
from ..data.design import CENSORED, FollowUp
from ..data.table import Table
from ..formatting import format_values
from ..stored import stored
from .column_types import get_column_types
from .encoding import FactorCoding
from .expressions import Factor

# A row is unsupported if the baseline's time range omits more than this fraction of its risk.
_MAX_OMITTED_RISK = 0.1
_MAX_UNSUPPORTED_FRACTION = 0.05  # of a cohort's rows


def _find_strata(codings: Sequence[FactorCoding], table: Table) -> tuple[Ints, tuple[Any, ...]]:
    """Return each row's index into the strata of ``table``, and their labels: tuples if there are several factors."""
    values, codes = [coding.evaluate_factor(table) for coding in codings], np.zeros(len(table), dtype=np.intp)
    for factor_values in values:
        codes = np.unique(codes * len(factor_values.levels or ()) + factor_values.array, return_inverse=True)[1]
    example_rows = np.empty(codes.max() + 1, dtype=np.intp)
    example_rows[codes] = np.arange(len(codes))
    labels = [[(item.levels or ())[code] for code in item.array[example_rows]] for item in values]
    return codes, tuple(labels[0] if len(labels) == 1 else zip(*labels, strict=True))


@stored("Strata")
class Strata(NamedTuple):
    """The factors of ``strata()``, and their combinations in the training rows."""

    codings: tuple[FactorCoding, ...]
    labels: tuple[Any, ...]

    @classmethod
    def fit(cls, factors: Sequence[Factor], table: Table) -> tuple[Self, Ints]:
        """Return the strata of ``table``, and each row's index into `labels`."""
        codings = tuple(
            FactorCoding(factor, get_column_types(factor, table), tuple({} for _ in range(factor.n_states)), ())
            for factor in factors
        )
        codes, labels = _find_strata(codings, table)
        return cls(codings, labels), codes

    @property
    def name(self) -> str:
        return f"strata({', '.join(coding.factor.name for coding in self.codings)})"

    def encode_table(self, table: Table, *, check: bool = False) -> Ints:
        """Return each row's index into `labels`. An unseen stratum is -1 or, with ``check``, raises ValueError."""
        (codes, labels), indices = _find_strata(self.codings, table), {x: i for i, x in enumerate(self.labels)}
        if check and (unseen_labels := [label for label in labels if label not in indices]):
            raise ValueError(
                f"{self.name} in {table.name} has {format_values(unseen_labels)}, for which there is no baseline "
                f"hazard: the training rows have {format_values(self.labels)}. Recode or omit those rows, or fit the "
                "model without strata()."
            )
        return np.array([indices.get(label, -1) for label in labels])[codes]


def check_strata_horizon(strata: Strata | None, time_ranges: Floats, codes: Ints | None, horizon: float) -> None:
    """Raise if the follow-up of a stratum in ``codes``, or of any if it is None, ends before ``horizon``."""
    short_codes = np.flatnonzero(time_ranges[1] < horizon)
    if len(short_codes := short_codes if codes is None else np.intersect1d(short_codes, codes)):
        scope = f" in {strata.name} for {format_values(strata.labels[code] for code in short_codes)}" if strata else ""
        raise ValueError(
            f"horizon={horizon:g} is past the training rows' last follow-up{scope}. Use a horizon of at most "
            f"{time_ranges[1, short_codes].min():g}{', or merge strata' if strata else ''}."
        )


def compute_time_ranges(follow_up: FollowUp, codes: Ints | None) -> Floats:
    """Return each stratum's first entry, last exit and last entry, shape (3, strata).

    Without delayed entry, the last exit is infinite if no row is censored then: the Kaplan-Meier curve has reached 0.
    """
    codes = np.zeros(len(follow_up.time), dtype=np.intp) if codes is None else codes
    first, last, last_entry = time_ranges = np.full((3, codes.max() + 1), [[np.inf], [0.0], [0.0]])
    for reduce, limits in ((np.minimum, first), (np.maximum, last_entry)):
        reduce.at(limits, codes, 0.0 if follow_up.entry is None else follow_up.entry)
    np.maximum.at(last, codes, follow_up.cox_time)
    if follow_up.entry is None:
        is_censored_last = (follow_up.time == last[codes]) & (follow_up.cause == CENSORED)
        last[np.bincount(codes, is_censored_last) == 0] = np.inf
    return time_ranges


@ignore_float_errors
def check_entry_intervals(
    table: Table, time_ranges: Floats, survival: Floats, horizon: float, *, is_cohort: bool, is_checked_horizon: bool
) -> int:
    """Return the number of unsupported rows, or raise. ``time_ranges`` has a column for each row of ``table``.

    The baseline hazard is 0 outside the training rows' times. A row is unsupported if its all-cause risk, which is
    1 - ``survival``, would be substantially higher with its mean hazard extrapolated to its whole interval. The oldest
    entrants of most cohorts are, so a cohort may have a few. A prediction for an entry in the training range is then
    also allowed, at a horizon for which the training rows passed this check.
    """
    (first, last, last_entry), entry = time_ranges, table.entry
    assert entry is not None
    fractions = ((np.minimum(entry + horizon, last) - np.maximum(entry, first)) / horizon).clip(0, 1)
    survival = survival.clip(max=1 - 1e-9)  # At a risk of 0, the ratio of the risks tends to the fraction.
    is_unsupported = 1 - survival < (1 - _MAX_OMITTED_RISK) * (1 - survival ** (1 / fractions))
    is_invalid = is_unsupported | (fractions == 0)
    if is_cohort and is_invalid.mean() <= _MAX_UNSUPPORTED_FRACTION:
        is_invalid = fractions == 0
    elif is_checked_horizon and not is_cohort:
        is_invalid &= (entry < first) | (entry > last_entry)
    if is_invalid.any():
        row = np.argmin(np.where(is_invalid, fractions, 1))
        raise ValueError(
            f"The baseline hazard does not cover entry to entry + horizon in {table.format_rows(is_invalid)}, so their "
            f"risks would be too low. One has entry={entry[row]:g} and horizon={horizon:g}, but the training rows (of "
            f"its stratum, if any) were followed from {first[row]:g} to {last[row]:g}. Omit those rows, or use an "
            "earlier horizon."
        )
    return int(is_unsupported.sum())
