"""Cut-offs that depend on a row's group. The groups travel with the outcome, so every subset keeps them aligned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ..arguments import check_number
from ..data.categories import check_thresholds
from ..data.cohorts import Cohort
from ..data.columns import read_column
from ..data.outcomes import CUTOFF_GROUPS, Outcome, as_outcome
from ..data.table import Table
from ..data.validation import OutcomeLike
from ..docstrings import fill_docstring
from ..formatting import format_values
from ..results.cutoffs import GroupCutoff


@fill_docstring
class CutoffsByGroup:
    """Cut-offs that depend on the row, such as a guideline's by age. It is accepted wherever ``cutoffs`` are.

    In a result, each entry of ``cutoffs`` equals its rank (1, 2 and so on), and has the values in ``by_level``.

    Parameters
    ----------
    groups : array-like or str
        Each row's level. In `compare_estimators` and `validate` it may be the name of a column of ``X``, and must
        be if there are several tables. A missing level is handled by ``nan_policy``.
    cutoffs : dict
        The cut-off or cut-offs of each level, equally many. Both models use them.

    Raises
    ------
    ValueError
        If the levels have unequal numbers of cut-offs, or a level of ``groups`` has none.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.04, 0.2, 0.04, 0.2], [0.08, 0.2, 0.04, 0.08]
    >>> cutoffs = rc.CutoffsByGroup(["<50", "50+", "<50", "50+"], {"<50": 0.05, "50+": 0.1})
    >>> nri = rc.category_nri(y, old, new, cutoffs=cutoffs)
    >>> nri.estimate, nri.cutoffs[0].by_level["50+"]
    (1.0, 0.1)
    """

    def __init__(self, groups: ArrayLike | str, cutoffs: Mapping[Any, ArrayLike]) -> None:
        if not isinstance(cutoffs, Mapping) or not cutoffs:
            raise TypeError(f"cutoffs must be a dict by level, as in {{'<50': 0.05, '50+': 0.1}}; got {cutoffs!r}.")
        self.groups = groups
        self.cutoffs = {key: check_thresholds(f"cutoffs[{key!r}]", raw, check_number) for key, raw in cutoffs.items()}
        counts = {str(level): len(values) for level, values in self.cutoffs.items()}
        if len(counts) < len(cutoffs):
            raise ValueError(f"cutoffs must have levels with different names; got {format_values(cutoffs)}.")
        if len(set(counts.values())) > 1:
            raise ValueError(f"cutoffs must have equally many distinct cut-offs for each level; got {counts}.")

    def __repr__(self) -> str:
        return f"CutoffsByGroup({repr(self.groups) if isinstance(self.groups, str) else '...'}, {self.cutoffs})"


def build_group_cutoffs(cutoffs: CutoffsByGroup) -> tuple[GroupCutoff, ...]:
    name = cutoffs.groups if isinstance(cutoffs.groups, str) else getattr(cutoffs.groups, "name", None)
    return tuple(
        GroupCutoff(rank, str(name or "group"), dict(zip(map(str, cutoffs.cutoffs), values, strict=True)))
        for rank, values in enumerate(zip(*cutoffs.cutoffs.values(), strict=True), 1)
    )


def attach_groups(
    y_true: OutcomeLike, cutoffs: object, pos_label: object = None, table: Table | None = None
) -> Outcome:
    """Return the outcome, with each row's index into the levels of ``cutoffs`` if that is a `CutoffsByGroup`."""
    outcome = as_outcome(y_true, pos_label)
    if not isinstance(cutoffs, CutoffsByGroup):
        return outcome
    groups = cutoffs.groups
    if isinstance(groups, str):
        if table is None:
            raise ValueError(f"{CUTOFF_GROUPS} must hold each row's level, since there is no table X; got {groups!r}.")
        groups = table.get_column(groups)
    column = read_column(CUTOFF_GROUPS, groups)
    label_codes, labels = pd.factorize(column.values[~column.missing])
    index_by_level = {key: i for i, level in enumerate(cutoffs.cutoffs) for key in (str(level), level)}
    indices = {label: index_by_level.get(label, index_by_level.get(str(label))) for label in labels.tolist()}
    if unknown := [label for label, index in indices.items() if index is None]:
        raise ValueError(
            f"{CUTOFF_GROUPS} has levels without cut-offs: {format_values(unknown)}. Its cutoffs are for "
            f"{format_values(cutoffs.cutoffs)}."
        )
    codes = np.zeros(len(column.values), dtype=np.intp)
    codes[~column.missing] = np.array([*indices.values()])[label_codes]
    return outcome._add_column(column._replace(values=codes))


def attach_cohort_groups(cohorts: Sequence[Cohort], cutoffs: object) -> list[Cohort]:
    """Apply `attach_groups` to every outcome of ``cohorts``."""
    if isinstance(cutoffs, CutoffsByGroup) and not isinstance(cutoffs.groups, str) and len(cohorts) > 1:
        raise ValueError(
            f"With a held-out set or validation cohorts, {CUTOFF_GROUPS} must be the name of a column of each table; "
            f"got {type(cutoffs.groups).__name__}."
        )
    return [
        Cohort(name, table, {key: attach_groups(outcome, cutoffs, table=table) for key, outcome in outcomes.items()})
        for name, table, outcomes in cohorts
    ]
