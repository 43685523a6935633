"""Differences between independent subgroups, by the method of variance estimates recovery (MOVER).

With estimates a and b, and their limits (a_low, a_high) and (b_low, b_high), the limits of d = a - b are

    d - sqrt((a - a_low)² + (b_high - b)²)  and  d + sqrt((a_high - a)² + (b - b_low)²)

The lower limit of d corresponds to a low a and a high b, so it uses the variances that those two limits imply. The
p-value divides d by the standard error implied by the limit on the side of 0, so that it agrees with the interval.

References
----------
Zou and Donner (2008). Statistics in Medicine 27, 1693-1702.
Newcombe (1998). Statistics in Medicine 17, 873-890.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..arguments import check_choice
from ..arrays import ignore_float_errors
from ..formatting import format_values
from ..report.notes import get_note_kind
from ..results import Estimate
from ..results.frames import TextFrame
from ..results.study import Study

_LABEL_COLUMNS = ("by", "level", "reference", "model", "outcome", "measure", "part", "cutoff")


class SubgroupDifference(NamedTuple):
    level_estimate: float
    reference_estimate: float
    estimate: float
    ci_low: float = math.nan
    ci_high: float = math.nan
    pvalue: float = math.nan


@ignore_float_errors
def subtract_independent_estimates(level: Estimate, reference: Estimate) -> SubgroupDifference:
    """Return ``level`` minus ``reference``, without an interval unless both have finite limits."""
    a, b = level.estimate, reference.estimate
    difference = SubgroupDifference(a, b, a - b)
    if not np.isfinite([a, b, *level.ci, *reference.ci]).all():
        return difference
    lower_margin = math.hypot(a - level.ci.low, reference.ci.high - b)
    upper_margin = math.hypot(level.ci.high - a, b - reference.ci.low)
    critical_value = ndtri((1 + level.confidence_level) / 2)
    z = critical_value * np.divide(abs(a - b), lower_margin if a > b else upper_margin) if a != b else 0.0
    return difference._replace(ci_low=a - b - lower_margin, ci_high=a - b + upper_margin, pvalue=float(2 * ndtr(-z)))


def _iter_variable_rows(study: Study, parameter: str, raw_reference: object) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of a study with one subgroup variable."""
    assert study.by is not None
    cohorts = study.subgroups.get(study.by) or {name: name for name in study._get_disjoint_cohorts()}
    reference = check_choice(parameter, str(raw_reference).strip(), cohorts)
    # A study stored by 0.2.0 records shared clusters only in its notes.
    is_noted = not study.subgroups and "shared_clusters" in map(get_note_kind, study.fitting_notes)
    if study.by in study.dependent_variables or is_noted:
        raise ValueError(
            f"compare_subgroups requires independent levels, but groups or sampling_strata have rows in several "
            f"levels of {study.by!r}. Compare a variable that is constant within each cluster and stratum."
        )
    estimates_by_key = study._group_cohort_estimates()
    for level, cohort in cohorts.items():
        for (*labels, _), estimates in estimates_by_key.items() if level != reference else ():
            first, second = estimates.get(cohort), estimates.get(cohorts[reference])
            # Noise inflates a distance such as the ICI more in the smaller subgroup, which biases a difference.
            if first and second and "distance" not in (first.method_record.rule, second.method_record.rule):
                cutoff = first.cutoffs[0] if len(first.cutoffs) == 1 else math.nan
                yield study.by, level, reference, *labels, cutoff, *subtract_independent_estimates(first, second)


def compare_subgroups(study: Study, reference: object) -> TextFrame:
    """Return the frame of `Study.compare_subgroups`."""
    if study.by is None:
        raise ValueError(
            "compare_subgroups requires subgroups; this study has none. Pass by= to compare_many. For the models of "
            "validate, give it their held-out risks, or their out-of-fold risks with folds=."
        )
    if any(c.settings.in_sample for c in study._get_all_comparisons()):
        raise ValueError(
            "compare_subgroups requires held-out or out-of-fold risks: these are in-sample, and their optimism "
            "differs between subgroups. Pass out-of-fold risks with folds= to compare_many."
        )
    studies = {str(subset.by): subset for subset in study._split_by_variable()}
    if isinstance(reference, Mapping) and reference:
        selected = [(studies[check_choice("A key of reference", str(name), studies)], name) for name in reference]
        rows = [
            row
            for subset, name in selected
            for row in _iter_variable_rows(subset, f"reference[{name!r}]", reference[name])
        ]
    elif len(studies) == 1:
        rows = [*_iter_variable_rows(study, "reference", reference)]
    else:
        raise ValueError(
            f"reference must be a dict of levels by variable, {format_values(studies)}; got {reference!r}."
        )
    return TextFrame(rows, columns=[*_LABEL_COLUMNS, *SubgroupDifference._fields])
