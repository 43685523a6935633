"""Sample size for a paired difference, with the variance from a pilot or the binormal model.

In the binormal model each score is N(0, 1) among non-events and N(sqrt(2) a, 1) among events, so
that its AUC is Phi(a). Within each class the two scores have correlation rho. In either class,
DeLong's placement values then have the covariance

    C(a, b, rho) = Phi2(a, b; rho / 2) - Phi(a) Phi(b)

and the difference has the variance (C(a, a, 1) + C(b, b, 1) - 2 C(a, b, rho)) (1 / n1 + 1 / n0).

References
----------
DeLong, DeLong and Clarke-Pearson (1988). Biometrics 44, 837-845.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from .. import formatting as fmt
from ..arguments import (
    Alternative,
    NanPolicy,
    PlannedMeasure,
    Scale,
    check_choice,
    check_number,
    check_proportion,
    get_choices,
)
from ..arrays import ignore_float_errors
from ..comparison.registry import ComparisonSpec, PairContext
from ..cutoffs.groups import attach_groups
from ..cutoffs.selection import CutoffsLike, make_in_sample_selector, parse_cutoffs
from ..data.scores import ScorePair
from ..data.survival import Survival
from ..data.validation import OutcomeLike, check_pair
from ..diagnostics.in_sample import IN_SAMPLE_SOURCES, detect_risk_source
from ..docstrings import fill_docstring
from ..evaluation.fixed_risks import zero_rounding_error
from ..evaluation.supplied_risks import read_declaration
from ..inference.influence import compute_moments
from ..inference.intervals import compute_standard_errors, compute_symmetric_interval
from ..inference.measure import Measure, StatisticSpec
from ..inference.options import InferenceOptions, check_options
from ..measures.diff_nri import check_min_change
from ..messages import Note, format_notes
from ..results import DesignSummary, MethodRecord, SampleSize
from ..results.measure_spec import MEASURES

_QUADRATURE_NODE_COUNT = 24  # The integrand is smooth, so this is exact to rounding error.


def _compute_placement_covariance(a: float, b: float, rho: float) -> float:
    """Return C(a, b, rho) by integrating the bivariate density, which is d Phi2 / d rho."""
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT)
    r = (nodes + 1) * rho / 4
    exponent = -(a * a - 2 * r * a * b + b * b) / (2 * (1 - r * r))
    density = np.exp(exponent) / (2 * math.pi * np.sqrt(1 - r * r))
    return float(weights @ density) * rho / 4


def compute_binormal_sd(auc_old: float, auc_new: float, correlation: float, event_rate: float) -> float:
    """Return the standard error of the AUC difference times the square root of the row count."""
    a, b = float(ndtri(auc_old)), float(ndtri(auc_new))
    variance_sum = _compute_placement_covariance(a, a, 1) + _compute_placement_covariance(b, b, 1)
    class_variance = max(variance_sum - 2 * _compute_placement_covariance(a, b, correlation), 0)
    return math.sqrt(class_variance / (event_rate * (1 - event_rate)))


class Pilot(NamedTuple):
    quantity: StatisticSpec
    difference: float
    se: float
    cutoffs: tuple[float, ...]
    design: DesignSummary
    in_sample: bool
    notes: tuple[Note, ...]  # Notes on the pilot's design.


def _check_settings(measure: str, scale: str, cutoffs: object, min_change: float) -> None:
    requirements = MEASURES[measure].requirements
    if scale == "score" and "risks" in requirements:
        raise ValueError(f"measure={measure!r} needs risks, so scale='score' cannot give it.")
    if cutoffs is None and "cutoffs" in requirements:
        raise ValueError(f"measure={measure!r} needs cutoffs=, those that the study will use.")
    if cutoffs is not None and "cutoffs" not in requirements:
        raise ValueError(f"measure={measure!r} has no cut-offs; leave cutoffs out.")
    if min_change and measure != "diff_nri":
        raise ValueError(f"min_change is for measure='diff_nri'; got measure={measure!r}.")


def _find_paired_measure(name: str, spec: ComparisonSpec, score_pair: ScorePair) -> tuple[Measure[Any], int]:
    """Return the measure ``name`` and the index of the difference among its statistics."""
    context = PairContext(score_pair, spec, make_in_sample_selector())
    matches = [
        (measure, flags.index(True))
        for _, measure in context.iter_paired_measures(MEASURES[MEASURES[name].source or name])
        if any(flags := [quantity.measure == name and quantity.is_difference for quantity in measure.quantities])
    ]
    if len(matches) != 1:
        hint = ", a number that both models share" if name == "net_benefit" else ""
        raise ValueError(f"measure={name!r} needs exactly one cut-off in cutoffs{hint}.")
    return matches[0]


@ignore_float_errors
def read_pilot(
    data: tuple[Any, Any, Any],
    measure: str,
    *,
    scale: str,
    cutoffs: object,
    min_change: float,
    in_sample: object,
    pos_label: object,
    nan_policy: str,
) -> Pilot:
    change_threshold = check_min_change(min_change)
    declared_in_sample = read_declaration(in_sample).in_sample
    _check_settings(measure, check_choice("scale", scale, get_choices(Scale)), cutoffs, change_threshold)
    is_risk_scale = scale == "risk" and not {"risks", "cutoffs"}.isdisjoint(MEASURES[measure].requirements)
    (y, old, new), at_horizon = data, measure != "concordance"
    if isinstance(y, Survival) and not at_horizon:
        y = y.at(None)  # Harrell's C uses the whole follow-up
    score_pair = check_pair(
        attach_groups(y, cutoffs, pos_label), old, new, None, nan_policy, risks=is_risk_scale, at_horizon=at_horizon
    )
    rule = (0.5,) if cutoffs is None else parse_cutoffs(cutoffs, score_pair, require_probabilities=is_risk_scale)
    spec = ComparisonSpec(("old", "new"), rule, change_threshold, False, "risk" if is_risk_scale else "score")
    paired_measure, index = _find_paired_measure(measure, spec, score_pair)
    standard_errors = compute_standard_errors(
        paired_measure, paired_measure.compute_wald_variance(compute_moments(paired_measure).variance)
    )
    detected_in_sample = declared_in_sample is None and detect_risk_source(score_pair) in IN_SAMPLE_SOURCES
    class_sizes = (score_pair.design.n_independent_units[i] for i in paired_measure.quantities[index].classes)
    return Pilot(
        paired_measure.quantities[index],
        float(zero_rounding_error(paired_measure, paired_measure.compute_estimate())[index]),
        standard_errors[index] if min(class_sizes) > 1 else 0,
        paired_measure.cutoffs,
        score_pair.design.summary,
        bool(declared_in_sample or detected_in_sample),
        score_pair.design.notes,
    )


_AUC = StatisticSpec("auc", "AUC", -1.0, 1.0)
_MIN_CLASS_SIZE = 20


@fill_docstring
def sample_size(
    y_true: OutcomeLike | None = None,
    risk_old: ArrayLike | None = None,
    risk_new: ArrayLike | None = None,
    *,
    measure: PlannedMeasure = "auc",
    power: float = 0.8,
    difference: float | None = None,
    null: float = 0.0,
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    cutoffs: CutoffsLike | None = None,
    min_change: float = 0.0,
    scale: Scale = "risk",
    in_sample: bool | None = None,
    auc: tuple[float, float] | None = None,
    correlation: float | None = None,
    event_rate: float | None = None,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> SampleSize:
    """Compute the sample size required to detect a difference between two fixed models.

    ``n = ((z_alpha + z_power) sd / (difference - null))²``, where sd is the standard error of the paired
    difference times the square root of the number of rows. It is taken from a pilot, whose event rate,
    follow-up, weights and clusters the study is assumed to share. Without a pilot, give ``auc``,
    ``correlation`` and ``event_rate``.

    Parameters
    ----------
    y_true : array-like, Binary or Survival, optional
        The pilot's outcome.
    risk_old, risk_new : array-like, optional
        Each model's risks in the pilot. Rank-based measures accept any finite scores.
    measure : str
        ``"auc"``, ``"concordance"``, ``"average_precision"``, ``"youden"``, ``"idi"``, ``"diff_nri"``,
        ``"median_improvement"``, ``"brier"`` or ``"scaled_brier"``; or, with ``cutoffs``, ``"category_nri"``,
        ``"net_benefit"``, ``"sensitivity"``, ``"specificity"``, ``"ppv"`` or ``"npv"``.
    power : float, default 0.8
        The target probability of rejecting the null hypothesis.
    difference : float, optional
        The true difference to plan for, new minus old. By default the pilot's.
    null : float
        The value tested against: for non-inferiority, the margin, as in -0.02 for the AUC.
    confidence_level : float
        One minus the test's level.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        The alternative hypothesis of the planned test.
    cutoffs : float, sequence, dict, CutoffSelection or str, optional
        For a measure that requires them: the cut-offs, in any form that `compare_models` accepts.
    %(min_change)s
    %(scale)s
    in_sample : bool, optional
        Whether the models were fitted to the pilot's rows; None detects it where it can. Their difference is
        then too large, so ``difference`` must be given.
    auc : (float, float), optional
        Without a pilot: the old and the new model's AUC.
    correlation : float, optional
        Without a pilot: between the two scores, among events and among non-events.
    event_rate : float, optional
        Without a pilot: the proportion of the study's rows that will be events.
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    SampleSize
        The required numbers of rows and events, with the assumptions behind them.

    Raises
    ------
    %(input_errors)s
    ValueError
        If neither a pilot nor all of ``auc``, ``correlation`` and ``event_rate`` are given, or ``difference``
        equals ``null``.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> plan = rc.sample_size(auc=(0.75, 0.8), correlation=0.7, event_rate=0.2)
    >>> plan.n, plan.n_events
    (704, 141)
    """
    options = check_options("wald", confidence_level, alternative)
    check_choice("measure", measure, [name for name, entry in MEASURES.items() if entry.has_difference])
    power, null = _check_power(power, options), check_number("null", null)
    difference = None if difference is None else check_number("difference", difference)
    pilot_arguments = {"y_true": y_true, "risk_old": risk_old, "risk_new": risk_new}
    binormal_arguments = {"auc": auc, "correlation": correlation, "event_rate": event_rate}
    if _has_pilot(pilot_arguments, binormal_arguments):
        pilot = read_pilot(
            (y_true, risk_old, risk_new),
            measure,
            scale=scale,
            cutoffs=cutoffs,
            min_change=min_change,
            in_sample=in_sample,
            pos_label=pos_label,
            nan_policy=nan_policy,
        )
        quantity, (fields, notes) = (pilot.quantity, _derive_pilot_fields(pilot, difference, null, options))
    else:
        if measure != "auc" or difference is not None or cutoffs is not None or min_change:
            raise ValueError(
                "Without a pilot the measure is the AUC, and the difference is that between the "
                "two values of auc. Leave out measure, difference, cutoffs and min_change."
            )
        quantity, fields, notes = _AUC, _derive_binormal_fields(auc, correlation, event_rate), []
    plan = SampleSize(
        measure=measure,
        label=quantity.label,
        power=power,
        null=null,
        confidence_level=options.confidence_level,
        alternative=options.alternative,
        **fields,
    )
    _check_difference(plan, quantity)
    if (n_minority := min(plan.n_events, plan.n - plan.n_events or plan.n)) < _MIN_CLASS_SIZE:
        notes.append(Note("plan_is_small", n=n_minority))
    return replace(plan, notes=format_notes(notes))


def _check_power(power: object, options: InferenceOptions) -> float:
    probability = check_proportion("power", power, ends=False)
    if probability <= options.tail_probability:
        raise ValueError(
            f"power must be above {options.tail_probability:g}, the power under the null; got {probability:g}."
        )
    return probability


def _has_pilot(pilot_arguments: dict[str, Any], binormal_arguments: dict[str, Any]) -> bool:
    supplied_names = [name for name, value in (pilot_arguments | binormal_arguments).items() if value is not None]
    if supplied_names not in (list(pilot_arguments), list(binormal_arguments)):
        raise TypeError(
            "sample_size needs either a pilot (y_true, risk_old and risk_new) or, without one, "
            "auc=(old, new), correlation and event_rate; "
            f"got {', '.join(supplied_names) or 'neither'}."
        )
    return supplied_names == list(pilot_arguments)


def _derive_pilot_fields(
    pilot: Pilot, difference: float | None, null: float, options: InferenceOptions
) -> tuple[dict[str, Any], list[Note]]:
    quantity, design, notes = pilot.quantity, pilot.design, list(pilot.notes)
    if not pilot.se > 0:
        raise ValueError(
            f"{quantity.label}: the pilot's difference ({pilot.difference:.3g}) has no variance "
            "to plan from. The pilot needs at least two events and two non-events, and rows in "
            "which the models differ by this measure."
        )
    if pilot.in_sample and difference is None:
        raise ValueError(
            "The models seem to have been fitted to the pilot's rows, so their difference "
            f"({pilot.difference:.3g}) is too optimistic to plan from. Pass difference=: the "
            "smallest that matters, or the corrected one from compare_estimators. If the risks "
            "are held out, pass in_sample=False."
        )
    if pilot.in_sample:
        notes.append(Note("pilot_in_sample"))
    elif difference is None:
        if null == 0 and _orient_difference(quantity, pilot.difference) < 0:
            notes.append(Note("pilot_favours_old"))
        two_sided = options._replace(alternative="two-sided")
        inference_result = compute_symmetric_interval(
            MethodRecord("wald"), quantity, pilot.difference, pilot.se, two_sided
        )
        digits = fmt.choose_decimals(inference_result.low, inference_result.high)
        low, high = (fmt.format_number(inference_result.low, digits), fmt.format_number(inference_result.high, digits))
        level = fmt.format_percent(options.confidence_level)
        notes.append(Note("pilot_uncertain", level=level, low=low, high=high))
    return {
        "difference": pilot.difference if difference is None else difference,
        "uses_pilot_difference": difference is None,
        "sd": pilot.se * math.sqrt(design.n),
        "event_rate": design.n_events / design.n,
        "cutoffs": pilot.cutoffs,
        "pilot": design,
    }, notes


def _derive_binormal_fields(auc: Any, correlation: object, event_rate: object) -> dict[str, Any]:
    if isinstance(auc, str) or not hasattr(auc, "__iter__") or len(auc_values := list(auc)) != 2:
        raise TypeError(f"auc must be the old and the new AUC, as in (0.75, 0.8); got {auc!r}.")
    old, new = (check_proportion("auc", value, ends=False) for value in auc_values)
    rho = check_number("correlation", correlation)
    if not -1 < rho < 1:
        raise ValueError(f"correlation must be strictly between -1 and 1; got {rho:g}.")
    rate = check_proportion("event_rate", event_rate, ends=False)
    return {
        "difference": round(new - old, 15),
        "sd": compute_binormal_sd(old, new, rho, rate),
        "event_rate": rate,
        "auc": (old, new),
        "correlation": rho,
    }


def _orient_difference(quantity: StatisticSpec, difference: float) -> float:
    return difference if MEASURES[quantity.measure].greater_is_better else -difference


def _check_difference(plan: SampleSize, quantity: StatisticSpec) -> None:
    for name in ("null",) if plan.uses_pilot_difference else ("null", "difference"):
        if not quantity.low < getattr(plan, name) < quantity.high:
            raise ValueError(
                f"{name} must be between {quantity.low:g} and {quantity.high:g} for "
                f"measure={plan.measure!r}; got {getattr(plan, name):g}."
            )
    distance = plan.difference - plan.null
    subject = "The pilot's difference" if plan.uses_pilot_difference else "The difference"
    remedy = "other values of auc" if plan.pilot is None else "another difference="
    if distance == 0:
        raise ValueError(
            f"{subject} is {plan.null:g}, the null value, so no study is large enough. Pass "
            f"{remedy}, or a margin for non-inferiority as null=."
        )
    side = "above" if distance > 0 else "below"
    if plan.alternative == ("less" if distance > 0 else "greater"):
        raise ValueError(
            f"{subject} ({plan.difference:.3g}) is {side} {plan.null:g}, the wrong side for "
            f"alternative={plan.alternative!r}, so no study is large enough. Pass {remedy}."
        )
    if plan.alternative == "two-sided" and plan.null and _orient_difference(quantity, distance) < 0:
        raise ValueError(
            f"{subject} ({plan.difference:.3g}) is {side} the margin null={plan.null:g}, on the "
            f"side where the new model is worse, so no study is large enough. Pass {remedy}, or "
            "check the margin's sign."
        )
