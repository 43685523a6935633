"""Phrases for cut-offs by group and for operating points."""

from collections.abc import Collection, Iterator, Sequence

from .. import formatting as fmt
from ..arguments import CutoffRule, get_choices
from ..results import Classification, Comparison, Estimate
from ..results.cutoffs import GroupCutoff, OperatingPoint

SELECTED_ORIGINS = {*get_choices(CutoffRule), "operating_point"}  # the values of `cutoff_origin` that use the scores
NUMBER_NEEDED = "number_needed_to_evaluate"
_RATE_LABELS = {"alert_rate": "an alert rate", "sensitivity": "a sensitivity", "specificity": "a specificity"}


def describe_group_cutoffs(cutoffs: Sequence[float]) -> str:
    """Return each level's cut-offs, or "" unless they depend on the group."""
    if not (boundaries := [cutoff for cutoff in cutoffs if isinstance(cutoff, GroupCutoff)]):
        return ""
    first = boundaries[0]
    values = {level: fmt.format_cutoffs([cutoff.by_level[level] for cutoff in boundaries]) for level in first.by_level}
    return " or ".join(f"{fmt.join_with_and(texts)} ({first.variable} {level})" for level, texts in values.items())


def format_inverse(estimate: Estimate) -> str:
    """Format a number needed to treat or to evaluate."""
    return fmt.format_with_interval(estimate.estimate, *estimate.ci, decimals=1)


def get_operating_points(result: Comparison) -> dict[str, OperatingPoint]:
    """Return the operating point of each of ``"old"`` and ``"new"`` that has one."""
    return {role: point for role in ("old", "new") if (point := getattr(result.classification, role).operating_point)}


def select_operating_point_measures(results: Collection[Comparison]) -> list[str]:
    """Return the rates that reports show by default if any of ``results`` is at an operating point."""
    if not any(map(get_operating_points, results)):
        return []
    point, *other_points = {ppv.operating_point if (ppv := result.classification.ppv) else None for result in results}
    fixed_rate = point.rate if point and not other_points else None  # Every estimate of it equals `point.value`.
    return [rate for rate in ("alert_rate", "sensitivity", "specificity", "ppv") if rate != fixed_rate]


def describe_constraint(point: OperatingPoint) -> str:
    return f"{_RATE_LABELS[point.rate]} of at {'most' if point.alert_rate else 'least'} {point.value:.4g}"


def _describe_reached_rate(rates: Classification, point: OperatingPoint) -> str:
    events, nonevents = rates.tp + rates.fn, rates.fp + rates.tn
    values = {"sensitivity": rates.tp / events, "specificity": rates.tn / nonevents}
    return f"{_RATE_LABELS[point.rate]} of {values.get(point.rate, (rates.tp + rates.fp) / (events + nonevents)):.3f}"


def describe_operating_points(result: Comparison) -> Iterator[str]:
    """Yield the rates that the cut-offs reach, and what the estimates refer to."""
    if not (points := get_operating_points(result)):
        return
    rates = {role: getattr(result.classification, role) for role in points}
    reached = (f"{_describe_reached_rate(rates[role], point)} with the {role} model" for role, point in points.items())
    yield f"They gave {fmt.join_with_and(reached)}."
    if _is_interpolated(result):
        targets = dict.fromkeys(f"{_RATE_LABELS[point.rate]} of exactly {point.value:.4g}" for point in points.values())
        yield (
            f"The rates and the category NRI are interpolated to {fmt.join_with_and(targets)}, and their intervals "
            "allow for estimating the cut-offs."
        )
    else:
        yield "They are fixed here, so differences are at those values."


def _is_interpolated(result: Comparison) -> bool:
    return any(rates.ppv.operating_point for rates in (result.classification.old, result.classification.new))


def describe_study_points(results: Collection[Comparison], cohort_noun: str) -> Iterator[str]:
    """Yield a study's operating points, and a warning if any of ``results`` is at fixed cut-offs."""
    points = [point for result in results for point in get_operating_points(result).values()]
    if points:
        yield f"Cut-offs are chosen for {fmt.join_with_and(dict.fromkeys(map(describe_constraint, points)))}."
    if any(get_operating_points(result) and not _is_interpolated(result) for result in results):
        yield f"They are fixed in each {cohort_noun}, where the models can also differ in that rate."


def describe_number_needed(result: Comparison) -> str:
    rates = result.classification
    old, new = (format_inverse(model.number_needed_to_evaluate) for model in (rates.old, rates.new))
    return f"Number needed to evaluate (1 / PPV): {old} with the old model and {new} with the new one."
