"""The category NRI and the reclassification table, from risks or from published counts.

A move is a change of risk category. The formula is in the `nri` module.

References
----------
Pencina, D'Agostino, D'Agostino and Vasan (2008). Statistics in Medicine 27, 157-172.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ..arguments import Alternative, Method, NanPolicy
from ..arrays import Floats, Ints, sum_by_group
from ..cutoffs.groups import attach_groups
from ..cutoffs.selection import (
    Cutoffs,
    CutoffSelector,
    CutoffsLike,
    PairRule,
    Rule,
    make_in_sample_selector,
    parse_cutoffs,
    resolve_cutoffs,
)
from ..data.categories import compute_category_ranks
from ..data.columns import get_row_labels, read_non_negative
from ..data.design import ContingencyTable, Design, Weights
from ..data.scores import ScorePair, Scores
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.fixed_risks import evaluate_measure
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure
from ..inference.options import Bootstrap, check_options
from ..messages import format_notes
from ..results import Improvement, Reclassification
from ..results.cutoffs import OperatingPoint
from ..results.settings import DesignSummary
from .nri import NRI, KaplanMeierNRI, build_nri, encode_moves
from .operating_point import apply_operating_points

NAME, LABEL = "category_nri", "Category NRI"


def compute_category_moves(old_category: Ints, new_category: Ints) -> Ints:
    """Return each row's move, for `compute_nri`: up to a higher category, down to a lower one, or none."""
    return encode_moves(new_category > old_category, new_category < old_category)


def build_category_nri(score_pair: ScorePair, cutoffs: Cutoffs) -> Measure[Improvement]:
    old, new = (cutoffs.old_model_cutoffs.assign_categories(score_pair.old), cutoffs.assign_categories(score_pair.new))
    cells = ContingencyTable(score_pair.design, compute_category_moves(old, new), 3)
    nri = build_nri(cells, NAME, LABEL, score_pair.is_identical and cutoffs.is_shared, cutoffs)
    # At one cut-off, the net movement up is the new model's positives minus the old one's.
    return apply_operating_points(
        nri, (1, 0, 2), (score_pair.old, cutoffs.old_model_cutoffs), (score_pair.new, cutoffs)
    )


def _read_inputs(
    outcome: OutcomeLike, risk_old: ArrayLike, risk_new: ArrayLike, cutoffs: CutoffsLike, nan_policy: NanPolicy
) -> tuple[ScorePair, Rule | PairRule]:
    require_probabilities = not isinstance(cutoffs, Mapping | OperatingPoint)
    score_pair = check_pair(outcome, risk_old, risk_new, None, nan_policy, risks=require_probabilities)
    return score_pair, parse_cutoffs(cutoffs, score_pair, require_probabilities=require_probabilities)


@fill_docstring
def category_nri(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    cutoffs: CutoffsLike,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float = 0.0,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Improvement:
    """Net reclassification improvement across risk categories (Pencina et al., 2008).

    ``NRI = (u1 - d1) + (d0 - u0)``, with u and d the proportions of events (1) and non-events (0) that move to
    a higher and to a lower category. It lies from -2 to 2 and is not a percentage of patients.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    %(cutoffs)s
    %(in_sample)s
    %(added_terms)s
    %(likelihood_ratio)s
    %(method)s
    %(confidence_level)s
    %(alternative)s
    %(null)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    %(returns_improvement)s

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.1, 0.3, 0.3, 0.1], [0.3, 0.3, 0.1, 0.1]
    >>> nri = rc.category_nri(y, old, new, cutoffs=0.2)
    >>> nri.estimate, nri.events.estimate, nri.nonevents.estimate
    (1.0, 0.5, 0.5)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    score_pair, rule = _read_inputs(attach_groups(y_true, cutoffs, pos_label), risk_old, risk_new, cutoffs, nan_policy)

    def build(score_pair: ScorePair, select_cutoffs: CutoffSelector) -> Measure[Improvement]:
        return build_category_nri(score_pair, resolve_cutoffs(score_pair, rule, select_cutoffs))

    return evaluate_paired_measure(
        build, score_pair, options, read_declaration(in_sample, added_terms, likelihood_ratio)
    )


def _get_level_labels(scores: Scores, cutoffs: Cutoffs) -> dict[float, str]:
    if scores.levels or cutoffs.origin != "yes_no":
        return dict(scores.levels)
    (positive,) = cutoffs.reported_values
    negative = scores.values.min(initial=np.inf, where=scores.values < positive)
    return {0.0 if negative == np.inf else float(negative): "negative", positive: "positive"}


def compute_reclassification(score_pair: ScorePair, cutoffs: Cutoffs) -> Reclassification:
    design, n_categories = score_pair.design, len(cutoffs.values) + 1
    codes = cutoffs.old_model_cutoffs.assign_categories(score_pair.old) * np.int32(n_categories)
    codes += cutoffs.assign_categories(score_pair.new)
    cells = ContingencyTable(design, codes, n_categories * n_categories)
    censored = sum_by_group(codes[design.n_known :], None, n_categories * n_categories)
    weighted = design.censoring or design.summary.weighted or design.summary.prevalence
    totals = cells.totals.get_known_weights()
    nri = build_category_nri(score_pair, cutoffs) if design.summary.estimator == "km" else None
    if isinstance(nri, KaplanMeierNRI):
        totals = np.array(
            [sum_by_group(codes, mass, n_categories * n_categories) for mass in nri.compute_row_weights()]
        )
    return Reclassification(
        cutoffs=cutoffs.reported_values,
        observed=np.concatenate([cells.counts.get_known_weights(), censored]).reshape(3, n_categories, n_categories),
        weighted=design.table_scale * totals.reshape(2, n_categories, n_categories) if weighted else None,
        notes=format_notes(design.notes),
        old_cutoffs=None if cutoffs.old is None else cutoffs.old.reported_values,
        levels=_get_level_labels(score_pair.new, cutoffs),
        old_levels=_get_level_labels(score_pair.old, cutoffs.old_model_cutoffs),
    )


@fill_docstring
def reclassification_table(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    cutoffs: CutoffsLike,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Reclassification:
    """Cross-tabulate events and non-events by old and new risk category.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    %(cutoffs)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Reclassification
        One table for the events and one for the non-events, with the old categories in rows.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.1, 0.3, 0.3, 0.1], [0.3, 0.3, 0.1, 0.1]
    >>> rc.reclassification_table(y, old, new, cutoffs=0.2).events.to_numpy().tolist()
    [[0, 1], [0, 1]]
    """
    score_pair, rule = _read_inputs(attach_groups(y_true, cutoffs, pos_label), risk_old, risk_new, cutoffs, nan_policy)
    return compute_reclassification(score_pair, resolve_cutoffs(score_pair, rule, make_in_sample_selector()))


def _get_labelled_axes(table: Any) -> list[Any]:
    """Return the row and column labels of a DataFrame, excluding auto-generated ones."""
    names = getattr(table, "column_names", getattr(table, "columns", None))
    if names is None:
        return []
    if get_row_labels(table) is None:  # polars and Arrow label only the columns
        return [] if names == [f"column_{j}" for j in range(len(names))] else [pd.Index(names)]

    def is_default_index(axis: Any) -> bool:
        is_unnamed_range = isinstance(axis, pd.RangeIndex) and axis.name is None
        return is_unnamed_range and axis.equals(pd.RangeIndex(len(axis)))

    return [axis for axis in table.axes if not is_default_index(axis)]


def _read_counts(name: str, table: ArrayLike, fully_labelled: bool) -> Floats:
    cells = np.asarray(table, dtype=object)
    if cells.ndim != 2 or not (fully_labelled or 2 <= len(cells) == cells.shape[1]):
        raise ValueError(
            f"{name} must be a square table of two or more categories, old in rows and new in "
            f"columns; got shape {cells.shape}."
        )
    counts = read_non_negative(name, cells.ravel()).values.reshape(cells.shape)
    if not (counts == np.round(counts)).all():
        raise ValueError(
            f"{name} must hold whole counts of patients, with none missing. For percentages, "
            "multiply by the number of patients; for weighted data, use category_nri."
        )
    if not counts.any():
        raise ValueError(f"{name} must contain at least one patient; all counts are 0.")
    return counts


def _has_totals(table: Floats) -> bool:
    return len(table) > 2 and all((oriented[:-1].sum(axis=0) == oriented[-1]).all() for oriented in (table, table.T))


def _check_unlabelled_tables(tables: list[Floats], unlabelled: list[Floats], ranks: list[Ints]) -> None:
    """Raise ValueError if the `unlabelled` tables cannot be read unambiguously by position."""
    n_categories = len(np.unique(np.concatenate(ranks))) if ranks else None
    if tables[0].shape != tables[1].shape and len(unlabelled[0]) != n_categories:
        raise ValueError(
            f"events and nonevents must have the same categories; got shapes {tables[0].shape} and {tables[1].shape}."
        )
    if any((np.diff(axis) < 0).any() for axis in ranks):
        raise ValueError(
            "One of events and nonevents has no labels, and the other's labels are not in "
            "ascending order of risk. Label both tables, or sort both in that one order."
        )
    if len(unlabelled) == len(tables) and all(map(_has_totals, unlabelled)):
        raise ValueError(
            "The last row and column of events and nonevents equal the totals of the others. Remove the totals."
        )


def _count_moves(events: ArrayLike, nonevents: ArrayLike) -> Weights:
    """Return the counts of each class that move down, do not move, and move up."""
    raw_tables = {"events": events, "nonevents": nonevents}
    axes = [_get_labelled_axes(table) for table in raw_tables.values()]
    tables = [
        _read_counts(name, table, len(table_axes) == 2)
        for (name, table), table_axes in zip(raw_tables.items(), axes, strict=True)
    ]
    ranks = compute_category_ranks([*axes[0], *axes[1]]) if any(axes) else []
    if unlabelled := [table for table, table_axes in zip(tables, axes, strict=True) if not table_axes]:
        _check_unlabelled_tables(tables, unlabelled, ranks)
    move_counts = []
    for table, table_axes in zip(tables, (ranks[: len(axes[0])], ranks[len(axes[0]) :]), strict=True):
        table_axes = table_axes or [np.arange(len(table))]
        old, new = table_axes[0][:, None], table_axes[-1]  # One labelled axis applies to both.
        move_counts.append(np.array([table[mask].sum() for mask in (new < old, new == old, new > old)]))
    return Weights(move_counts[0], move_counts[1])


@fill_docstring
def nri_from_table(
    events: ArrayLike,
    nonevents: ArrayLike,
    *,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float = 0.0,
) -> Improvement:
    """Category NRI from the counts of a published reclassification table.

    Parameters
    ----------
    events, nonevents : array-like or pandas.DataFrame
        Counts with the old model's categories in rows and the new one's in columns, without totals. Arrays are
        square and run from low risk to high. DataFrames are read by label, and may lack empty categories. Their
        labels must carry an order: ordered categoricals, numbers, intervals, text such as ``"5 to <10%"``, or
        ``"low"``, ``"medium"``, ``"high"``.
    %(method)s
    %(confidence_level)s
    %(alternative)s
    %(null)s

    Returns
    -------
    %(returns_improvement)s

    Raises
    ------
    ValueError
        If an option has an invalid value, a count is negative, fractional or missing, a table is empty or
        includes totals, or the order of the categories is ambiguous.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> round(rc.nri_from_table([[57, 61], [5, 425]], [[455, 9], [177, 56]]).estimate, 4)
    0.3432
    """
    options = check_options(method, confidence_level, alternative, null=null)
    move_counts = _count_moves(events, nonevents)
    event, nonevent = move_counts.event, move_counts.nonevent
    design = Design(DesignSummary(n=int(event.sum() + nonevent.sum()), n_events=int(event.sum())))
    return evaluate_measure(NRI(ContingencyTable(design, None, 3, move_counts), NAME, LABEL), options)
