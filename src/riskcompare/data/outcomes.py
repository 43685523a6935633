"""The `Outcome` base class, `Binary`, and parsing of labels, status codes and groups.

The event label is never inferred from the data.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ..arguments import check_proportion
from ..arrays import Bools, Floats, Ints
from ..docstrings import fill_docstring
from ..formatting import format_values, pluralize
from ..messages import Note
from ..results.settings import DesignSummary
from ..stored import stored
from .columns import Column, check_aligned, is_categorical, read_column, read_non_negative
from .design import CENSORED, EVENT, Design, FollowUp
from .sampling_strata import SamplingStrata, encode_units
lazy from .features import check_level_variants

CUTOFF_GROUPS = "CutoffsByGroup.groups"  # the name of its column
_MIN_RECOMMENDED_CLUSTERS = 20


class Outcome:
    """Base class of `Binary` and `Survival`: sampling weights, clusters, strata and design construction."""

    event_is_larger_label = True  # If so, the event is column 1 of predict_proba.
    labels: tuple[Any, ...] = (0, 1)  # The input's (non-event, event) labels.
    horizon: float | None = None
    _stratum_sizes: Ints | None = None  # Unit counts of the whole design, which `take` preserves.
    _strata_fix_events = False  # Whether most events are in sampling strata that contain only events.

    def __init__(
        self,
        columns: list[Column],
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        sampling_strata: ArrayLike | None,
    ) -> None:
        self._columns_by_name = {column.name: column for column in columns}
        if sample_weight is not None:
            self._columns_by_name["sample_weight"] = read_non_negative("sample_weight", sample_weight)
        if groups is not None:
            self._columns_by_name["groups"] = read_groups("groups", groups)
        if sampling_strata is not None:
            self._columns_by_name["sampling_strata"] = read_groups("sampling_strata", sampling_strata)
        check_aligned(self.columns)
        if sampling_strata is not None:
            self._nest_units_in_strata(sampling_strata)

    def _nest_units_in_strata(self, labels: ArrayLike) -> None:
        """Replace the codes of ``sampling_strata`` and ``groups`` by the sampling units of the whole design."""
        strata = self._get_values("sampling_strata")
        units, sizes = encode_units(strata, np.arange(len(self)) if self.groups is None else self.groups)
        if (sizes == 1).any():
            first_rows = [int(np.argmax(strata == code)) for code in np.flatnonzero(sizes == 1)]
            raise ValueError(
                f"sampling_strata has only one {'row' if self.groups is None else 'cluster of groups'} in each of "
                f"these strata, so their variance is undefined: "
                f"{format_values(np.asarray(labels, dtype=object)[first_rows].tolist())}. Merge each with a similar "
                "stratum. For a subgroup, pass all rows of the sample and use by=, or give the others a weight of 0."
            )
        is_event, self._stratum_sizes = self.get_class_masks()[0], sizes
        self._strata_fix_events = bool(2 * np.isin(strata[is_event], strata[~is_event]).sum() < is_event.sum())
        for name in self._columns_by_name.keys() & {"groups", "sampling_strata"}:
            self._columns_by_name[name] = self._columns_by_name[name]._replace(values=units)

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._columns_by_name)}; {pluralize(len(self), 'row')})"

    def _get_values(self, name: str) -> Any:
        return self._columns_by_name[name].values if name in self._columns_by_name else None

    @property
    def columns(self) -> list[Column]:
        """Every argument that has a value for each row."""
        return list(self._columns_by_name.values())

    @property
    def sample_weight(self) -> Floats | None:
        """Each row's sampling weight, as given."""
        return self._get_values("sample_weight")

    @property
    def groups(self) -> Ints | None:
        """Each row's cluster, as an integer code."""
        return self._get_values("groups")

    @property
    def sampling_strata(self) -> Ints | None:
        """Each row's sampling stratum, as an integer code."""
        if self._stratum_sizes is None:
            return None
        return np.searchsorted(self._stratum_sizes.cumsum(), self._get_values("sampling_strata"), "right")

    @property
    def follow_up(self) -> FollowUp | None:
        """Each row's time and cause, in the order given."""
        return None

    def get_status_code(self, cause: int) -> Any:
        """Return the input's status code for `cause`, or a label if an earlier release stored the outcome."""
        label = "event" if cause == EVENT else f"competing {cause - EVENT}"
        return (self._columns_by_name["status"].levels or {}).get(cause, label)

    def take(self, rows: ArrayLike) -> Self:
        """Return the outcome of `rows`, given as indices or a boolean mask. Indices may repeat."""
        subset, rows = copy.copy(self), np.asarray(rows)
        subset._columns_by_name = {name: column.take(rows) for name, column in self._columns_by_name.items()}
        return subset

    def _add_column(self, column: Column) -> Self:
        """Return a copy with `column`, which is then aligned, omitted and subset with the other columns."""
        extended = copy.copy(self)
        extended._columns_by_name = self._columns_by_name | {column.name: column}
        check_aligned(extended.columns)
        return extended

    def multiply_weights(self, factors: Floats) -> Self:
        """Return the outcome with each row's sampling weight multiplied by its entry of `factors`."""
        weights = factors if self.sample_weight is None else factors * self.sample_weight
        return self._add_column(read_column("sample_weight", weights))

    def get_class_masks(self) -> tuple[Bools, Bools]:
        """Return the masks of known events and of known non-events."""
        raise NotImplementedError

    def reaches_horizon(self, rows: Ints | None = None) -> bool:
        """Return whether any of `rows` is followed to the horizon; True without a horizon."""
        return True

    def has_same_follow_up(self, other: Outcome) -> bool:
        """Return whether `other` differs at most in horizon and censoring, and can share a fit."""
        return False

    def _check_usable(self, rows: Ints, n_events: int, n_nonevents: int) -> None:
        raise NotImplementedError

    def _finalize_design(self, design: Design, rows: Ints, check: bool) -> Design:
        """Return `design` with the fields specific to this outcome type."""
        raise NotImplementedError

    def _encode_clusters(self, rows: Ints, n_events: int) -> Ints | None:
        if self.groups is None:
            return None
        codes = self.groups[rows]
        is_present = np.bincount(codes) > 0
        if is_present.sum() == len(rows):
            return None
        has_event = np.bincount(codes[:n_events], minlength=len(is_present)) > 0
        order = np.concatenate([np.flatnonzero(has_event), np.flatnonzero(is_present & ~has_event)])
        new_codes = np.empty(len(is_present), dtype=np.intp)
        new_codes[order] = np.arange(len(order))
        return new_codes[codes]

    def build_design(self, rows: Ints | None = None, n_omitted: int = 0, *, check: bool = False) -> tuple[Design, Ints]:
        """Return the design of complete `rows` (None for all) and their indices in its order.

        If `check` is true, raise ValueError if a class is empty or no row reaches the horizon.
        """
        selected_rows = rows
        notes = [Note("omitted", n=n_omitted)] if n_omitted else []
        n_zero_weight = 0
        if self.sample_weight is not None:
            selected_rows = np.arange(len(self)) if selected_rows is None else selected_rows
            has_weight = self.sample_weight[selected_rows] > 0
            if not has_weight.any():
                raise ValueError("sample_weight is 0 in every row; some must be positive.")
            if not has_weight.all():
                n_zero_weight = int((~has_weight).sum())
                notes.append(Note("zero_weight", n=n_zero_weight))
                selected_rows = selected_rows[has_weight]
        event, nonevent = (
            class_mask if selected_rows is None else class_mask[selected_rows] for class_mask in self.get_class_masks()
        )
        class_indices = [np.flatnonzero(mask) for mask in (event, nonevent, ~(event | nonevent))]
        rows = np.concatenate(class_indices) if selected_rows is None else selected_rows[np.concatenate(class_indices)]
        n_events, n_nonevents, n_censored = map(len, class_indices)
        if check:
            self._check_usable(rows, n_events, n_nonevents)

        sampling_weights = None if self.sample_weight is None else self.sample_weight[rows]
        if sampling_weights is not None:
            sampling_weights /= sampling_weights.max()  # so that the mean cannot overflow
            sampling_weights = None if sampling_weights.min() == 1 else sampling_weights / sampling_weights.mean()
        clusters, sizes = self._encode_clusters(rows, n_events), self._stratum_sizes
        strata = None if sizes is None else SamplingStrata(self._get_values("sampling_strata")[rows], sizes)
        summary = DesignSummary(
            n=len(rows),
            n_events=n_events,
            n_censored=n_censored,
            n_omitted=n_omitted,
            n_zero_weight=n_zero_weight,
            n_clusters=None if clusters is None else int(clusters.max()) + 1,
            n_sampling_strata=None if strata is None else strata.n_strata,
            weighted=sampling_weights is not None,
        )
        if self._strata_fix_events:
            notes.append(Note("strata_fix_events"))
        if strata is not None and strata.df < _MIN_RECOMMENDED_CLUSTERS - 1:
            notes.append(Note("few_design_df", df=strata.df))
        elif summary.n_clusters and summary.n_clusters < _MIN_RECOMMENDED_CLUSTERS:
            notes.append(Note("few_clusters", n=summary.n_clusters))
        design = Design(summary, sampling_weights, clusters, notes=tuple(notes), sampling_strata=strata)
        if (cutoff_groups := self._get_values(CUTOFF_GROUPS)) is not None:
            design = replace(design, cutoff_groups=cutoff_groups[rows])
        return self._finalize_design(design, rows, check), rows


@fill_docstring
@stored("Binary", by_state=True)
class Binary(Outcome):
    """A binary outcome with its study design. It is accepted wherever ``y_true`` is.

    Parameters
    ----------
    y : array-like
        Each row's outcome, as one of two labels.
    %(pos_label)s
    %(sample_weight)s
    prevalence : float, optional
        The population's event rate, for a case-control sample. The risks must already be on the population's
        scale.
    %(groups)s
    %(sampling_strata)s

    Raises
    ------
    ValueError
        If ``y`` has more than two labels, the event's label is ambiguous, a weight is negative,
        ``prevalence`` is not strictly between 0 and 1, or a sampling stratum has one unit.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> cases = rc.Binary([1, 1, 0, 0], prevalence=0.1)
    >>> round(rc.classification_metrics(cases, [0.4, 0.3, 0.2, 0.1], cutoff=0.2).ppv.estimate, 3)
    0.182
    """

    def __init__(
        self,
        y: ArrayLike,
        *,
        pos_label: object = None,
        sample_weight: ArrayLike | None = None,
        prevalence: float | None = None,
        groups: ArrayLike | None = None,
        sampling_strata: ArrayLike | None = None,
    ) -> None:
        events, self._observed_labels, self.event_is_larger_label = read_events("y_true", y, pos_label)
        self.labels = sort_event_last(self._observed_labels, pos_label)
        self._prevalence = None if prevalence is None else check_proportion("prevalence", prevalence, ends=False)
        super().__init__([events], sample_weight, groups, sampling_strata)

    def get_class_masks(self) -> tuple[Bools, Bools]:
        event = self._get_values("y_true")
        return event, ~event

    def _check_usable(self, rows: Ints, n_events: int, n_nonevents: int) -> None:
        if len(self._observed_labels) < 2:
            raise ValueError(
                f"y_true must have two labels, an event and a non-event; found only "
                f"{format_values(self._observed_labels)}."
            )
        if not (n_events and n_nonevents):
            raise ValueError(
                f"y_true has the labels {format_values(self._observed_labels)}, but the analysed "
                f"rows contain no {'non-event' if n_events else 'event'}. Both are needed."
            )

    def _finalize_design(self, design: Design, rows: Ints, check: bool) -> Design:
        if self._prevalence is None:
            return design
        return replace(design, summary=replace(design.summary, prevalence=self._prevalence))


def as_outcome(y_true: ArrayLike | Outcome, pos_label: object) -> Outcome:
    if not isinstance(y_true, Outcome):
        return Binary(y_true, pos_label=pos_label)
    if pos_label is not None:
        usage = "Binary(y, pos_label=...)" if isinstance(y_true, Binary) else "Survival(event=...)"
        raise ValueError(f"pos_label applies to plain labels only. Name the event in {usage}.")
    return y_true


def as_outcomes(raw_outcomes: Sequence[ArrayLike | Outcome], pos_label: object) -> list[Outcome]:
    """Convert each item to an `Outcome`. `pos_label` applies to raw labels and requires some."""
    has_raw_labels = not all(isinstance(y, Outcome) for y in raw_outcomes)
    return [y if has_raw_labels and isinstance(y, Outcome) else as_outcome(y, pos_label) for y in raw_outcomes]


def _normalize_label(label: Any) -> Any:
    """Convert `label` to a Python scalar, so that 1, 1.0, True and '1' compare equal."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, bool):
        return label
    try:
        number = float(label)
    except TypeError, ValueError:
        return label
    return int(number) if number.is_integer() else number if np.isfinite(number) else label


def _find_unique_values(column: Column) -> list[Any]:
    """Return the distinct non-missing values, without normalization."""
    values = column.values[~column.missing] if column.missing.any() else column.values
    if not len(values):
        return []
    if values.dtype.kind == "O":
        try:
            return list(dict.fromkeys(values.tolist()))
        except TypeError:
            raise TypeError(f"{column.name} must hold one label per row, not lists.") from None
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():  # the usual case needs no sort
        return [low] if low == high else [low, high]
    return np.unique(values).tolist()


def _match_labels(column: Column, raw_labels: Iterable[Any]) -> Bools:
    values = column.values
    if values.dtype.kind == "O":
        values = np.where(column.missing, np.nan, values)  # pd.NA cannot be compared
    is_match = np.zeros(len(values), dtype=bool)
    for label in raw_labels:
        is_match |= values == label
    return is_match


def read_events(name: str, y: object, pos_label: object) -> tuple[Column, list[Any], bool]:
    """Return the event indicator, the observed labels, and whether the event label is larger."""
    column = read_column(name, y)
    raw_labels = _find_unique_values(column)
    labels = list(dict.fromkeys(map(_normalize_label, raw_labels)))
    has_mixed_types = len({isinstance(label, str) for label in labels}) > 1
    labels.sort(key=str if has_mixed_types else None)
    if len(labels) > 2:
        resembles_risks = all(isinstance(label, float | int) and 0 <= label <= 1 for label in labels)
        hint = (
            "These look like risks: the outcome is the first argument."
            if resembles_risks
            else "Recode them as event or no event; for follow-up times, use Survival."
        )
        raise ValueError(f"{name} must have two labels; found {len(labels):,}: {format_values(labels)}. {hint}")
    if pos_label is None and not set(labels) <= {0, 1}:
        if len(labels) == 1:
            raise ValueError(f"{name} must have two labels; found only {format_values(labels)}.")
        raise ValueError(
            f"{name} has the labels {format_values(labels)}. Specify the event label, as in pos_label={labels[-1]!r}."
        )
    event = 1 if pos_label is None else _normalize_label(pos_label)
    if len(labels) == 2 and event not in labels:
        raise ValueError(f"pos_label={pos_label!r} is not a label of {name}: {format_values(labels)}.")
    is_event = _match_labels(column, [label for label in raw_labels if _normalize_label(label) == event])
    # scikit-learn sorts numeric strings lexicographically ("10" < "9"), so check both orders.
    largest_labels = (
        [labels[-1:], [_normalize_label(max(raw_labels))]] if {*map(type, raw_labels)} == {str} else [labels[-1:]]
    )
    event_is_larger = len(labels) < 2 or all(largest == [event] for largest in largest_labels)
    return column._replace(values=is_event), labels, event_is_larger


def sort_event_last(labels: list[Any], pos_label: object) -> tuple[Any, ...]:
    event = 1 if pos_label is None else _normalize_label(pos_label)
    return tuple(sorted(labels, key=lambda label: label == event))


def _normalize_codes(value: Any) -> list[Any]:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [_normalize_label(code) for code in (value if is_collection else [value])]


def read_status(status: object, event: object, competing: object, censored: object) -> Column:
    """Return each row's cause: CENSORED, EVENT, or a distinct integer per competing code.

    The column's ``levels`` hold the status code of each cause, or text such as "1 or 2" if the event has several.
    """
    role_by_code: dict[Any, int] = {}
    role_names = ("event", "competing", "censored")
    for role, codes in enumerate((event, competing, censored)):
        for code in _normalize_codes(codes):
            if role_by_code.setdefault(code, role) != role:
                raise ValueError(
                    f"The status code {code!r} is declared as both "
                    f"{role_names[role_by_code[code]]} and {role_names[role]}. "
                    "Give each code one meaning."
                )
    column = read_column("status", status)
    # A marker such as "." is a valid status code if it is declared.
    markers = [code for code in role_by_code if isinstance(code, str)]
    if markers and column.values.dtype.kind == "O":
        missing_rows = np.flatnonzero(column.missing)
        column.missing[missing_rows] = [not (isinstance(v, str) and v in markers) for v in column.values[missing_rows]]
    raw_labels = _find_unique_values(column)
    observed_codes = list(dict.fromkeys(map(_normalize_label, raw_labels)))
    unknown = [code for code in observed_codes if code not in role_by_code]
    if unknown:
        hint = (
            "If 1 is censored and 2 the event, as R's Surv allows, pass event=2, censored=1. "
            "If 2 is a competing event, pass competing=2."
            if set(observed_codes) == {1, 2} and unknown == [2]
            else f"Declare each in event=, censored= or competing=, as in censored={unknown[0]!r}."
        )
        raise ValueError(f"status has undeclared codes: {format_values(unknown)}. {hint}")
    causes = {code: cause for cause, code in enumerate(_normalize_codes(competing), EVENT + 1)}
    causes |= dict.fromkeys(_normalize_codes(event), EVENT) | dict.fromkeys(_normalize_codes(censored), CENSORED)
    row_causes = np.zeros(len(column.values), dtype=np.min_scalar_type(max(causes.values(), default=0)))
    for code in raw_labels:
        row_causes[_match_labels(column, [code])] = causes[_normalize_label(code)]
    event_codes = _normalize_codes(event)
    codes_by_cause: dict[float, Any] = {cause: code for code, cause in causes.items()}
    if len(event_codes) > 1:
        codes_by_cause[EVENT] = " or ".join(map(str, event_codes))
    return column._replace(values=row_causes, levels=codes_by_cause)


def read_groups(name: str, groups: object) -> Column:
    """Encode cluster or stratum labels of any type as integer codes."""
    if getattr(getattr(groups, "dtype", None), "kind", "") in ("m", "M"):  # dates are labels here
        groups = pd.Series(groups).astype(object)
    column = read_column(name, groups)
    codes, labels = pd.factorize(column.values, sort=True)
    if labels.dtype.kind == "O" and not is_categorical(groups):
        stripped = [label.strip() if isinstance(label, str) else label for label in labels]
        check_level_variants(name, stripped)
        if stripped != labels.tolist():
            codes = pd.factorize(np.fromiter(stripped, dtype=object), sort=True)[0][codes]
    codes[column.missing] = -1
    return column._replace(values=codes)
