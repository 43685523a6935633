"""Evaluation of supplied risks according to their source: held-out or in-sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..arguments import check_count, check_flag, check_number
from ..arrays import ignore_float_errors
from ..cutoffs.selection import CutoffSelector, make_in_sample_selector
from ..data.scores import ScorePair
from ..diagnostics.in_sample import IN_SAMPLE_SOURCES, RiskSource, detect_risk_source, is_in_sample
from ..inference.measure import Measure, set_null_value
from ..inference.options import IN_SAMPLE, Bootstrap, InferenceOptions, RiskProvenance
from ..messages import Note, format_notes
from ..results import Comparison, Estimate, HypothesisTest
from .fixed_risks import evaluate_measures
from .optimism import (
    Apparent,
    FitWarningCounts,
    MeasureFactory,
    Optimism,
    Refittable,
    compute_refit_replicates,
    drop_uncorrected_values,
    get_default_refit_count,
)
from .surrogate_models import SurrogateModels, fit_surrogate_models

MAX_ADDED_TERMS = 500
_CLASSICAL_MEASURES = ("category_nri", "auc", "diff_nri", "idi")


class RiskDeclaration(NamedTuple):
    """The caller's validated statement about the source of the risks."""

    in_sample: bool | None = None
    added_terms: int | None = None
    likelihood_ratio: float | None = None
    risk_model: str | None = None  # "old" or "new", if the other model is a score


class EvaluationPlan(NamedTuple):
    """The declared or detected source of the risks, and the evaluation that it requires."""

    declaration: RiskDeclaration
    select_cutoffs: CutoffSelector
    options: InferenceOptions
    provenance: RiskProvenance
    in_sample: str | None = None  # "declared" or "detected"
    risk_source: RiskSource | None = None  # the detected source, if detection ran
    nested_test: HypothesisTest | None = None
    surrogate_fits: Sequence[Refittable] = ()  # if present, estimates are corrected for their optimism


def read_declaration(in_sample: object, added_terms: object = None, likelihood_ratio: object = None) -> RiskDeclaration:
    declared = None if in_sample is None else check_flag("in_sample", in_sample)
    statistic = None if likelihood_ratio is None else check_number("likelihood_ratio", likelihood_ratio)
    if statistic is not None and statistic < 0:
        raise ValueError(
            f"likelihood_ratio must be at least 0: twice the new log-likelihood minus twice the old; got {statistic:g}."
        )
    if added_terms is None:
        if statistic is not None:
            raise ValueError(f"likelihood_ratio={statistic:g} requires added_terms, its degrees of freedom.")
        return RiskDeclaration(declared)
    n_terms = check_count("added_terms", added_terms, 1, MAX_ADDED_TERMS)
    if declared is False:
        raise ValueError(
            f"added_terms={n_terms} requires models fitted to these rows, which contradicts "
            "in_sample=False. For held-out risks, omit added_terms."
        )
    return RiskDeclaration(True, n_terms, statistic)


def _plan_nested_evaluation(
    score_pair: ScorePair, options: InferenceOptions, declaration: RiskDeclaration
) -> EvaluationPlan:
    assert declaration.added_terms is not None
    risk_source = detect_risk_source(score_pair)
    surrogates = fit_surrogate_models(score_pair, declaration.added_terms, risk_source)
    test = surrogates.test_added_terms(options, declaration.likelihood_ratio)
    plan = EvaluationPlan(
        declaration, make_in_sample_selector(options), options, IN_SAMPLE, "declared", risk_source, test
    )
    if options.method != "auto" or score_pair.is_identical:
        return plan
    return plan._replace(
        select_cutoffs=make_in_sample_selector(),
        options=options._replace(bootstrap=Bootstrap(get_default_refit_count(score_pair.design), interval="normal")),
        provenance=RiskProvenance(nested_test=test),
        surrogate_fits=surrogates.get_refittable_models(),
    )


def plan_evaluation(score_pair: ScorePair, options: InferenceOptions, declaration: RiskDeclaration) -> EvaluationPlan:
    if declaration.added_terms is not None:
        return _plan_nested_evaluation(score_pair, options, declaration)
    declared = declaration.in_sample
    risk_source = detect_risk_source(score_pair) if declared is None and not declaration.risk_model else None
    is_detected = risk_source in IN_SAMPLE_SOURCES
    if declared is None and declaration.risk_model:
        is_detected = is_in_sample(score_pair.design, getattr(score_pair, declaration.risk_model).values)
    in_sample_basis = "declared" if declared else "detected" if is_detected else None
    provenance = RiskProvenance("in-sample" if in_sample_basis else "held-out")
    select_cutoffs = make_in_sample_selector(options)
    return EvaluationPlan(declaration, select_cutoffs, options, provenance, in_sample_basis, risk_source)


def evaluate_uncorrected(
    measure_factory: MeasureFactory, score_pair: ScorePair, plan: EvaluationPlan
) -> dict[Any, Any]:
    """Return the results of a ``plan`` without surrogate fits."""
    return evaluate_measures(measure_factory(score_pair, plan.select_cutoffs), plan.options, plan.provenance)


def add_refit_warnings(plan: EvaluationPlan, warning_counts: FitWarningCounts) -> EvaluationPlan:
    """Return ``plan`` with the warnings from refitting the new model's surrogate in the notes of its test."""
    assert plan.nested_test is not None
    notes = format_notes(
        Note("surrogate_fit_warning", warning=warning, n=n) for warning, n in warning_counts[1].items()
    )
    return plan._replace(nested_test=replace(plan.nested_test, notes=(*plan.nested_test.notes, *notes)))


def _count_terms_beyond_chance(plan: EvaluationPlan, score_pair: ScorePair) -> int | None:
    cannot_be_nested = plan.risk_source == "memorised" or plan.declaration.risk_model
    if plan.in_sample is None or plan.nested_test is not None or cannot_be_nested:
        return None
    surrogates = SurrogateModels(score_pair, added_terms=1)
    reason = surrogates.find_contradiction(plan.risk_source or detect_risk_source(score_pair))
    if reason is None:
        return surrogates.count_terms_beyond_chance(plan.options.confidence_level)
    return 0 if reason.kind == "fits_worse" else None


def attach_in_sample_results(
    comparison: Comparison, plan: EvaluationPlan, measure_factory: MeasureFactory, score_pair: ScorePair
) -> Comparison:
    """Return ``comparison`` with the risk source and the in-sample results attached."""
    classical = {}
    if plan.in_sample and plan.options.method == "auto":
        classical_measures = (
            (key.name, measure)
            for key, measure in measure_factory(score_pair, plan.select_cutoffs)
            if key.name in _CLASSICAL_MEASURES
        )
        wald_results = evaluate_measures(classical_measures, plan.options._replace(method="wald"))
        classical = {name: wald_results[name] for name in _CLASSICAL_MEASURES if name in wald_results}
    terms_beyond_chance = _count_terms_beyond_chance(plan, score_pair)

    def attach(result: Comparison) -> Comparison:
        settings = replace(
            result.settings,
            in_sample=plan.in_sample,
            declared_held_out=plan.declaration.in_sample is False,
            added_terms=plan.declaration.added_terms,
        )
        return replace(
            result,
            settings=settings,
            classical=classical,
            pencina=(result.apparent or result).pencina,
            likelihood_ratio=plan.nested_test,
            terms_beyond_chance=terms_beyond_chance,
            apparent=result.apparent and attach(result.apparent),
        )

    return attach(comparison)


def _build_in_sample_notes(plan: EvaluationPlan, score_pair: ScorePair) -> tuple[str, ...]:
    """Return notes with the in-sample results that a `Comparison` stores in fields."""
    is_auto, test = plan.options.method == "auto", plan.nested_test
    if test is not None:
        values = {name: getattr(test, name) for name in ("method", "statistic", "df", "pvalue")}
        notes = [] if math.isnan(test.pvalue) else [Note("test_of_added_terms", **values)]
        return *test.notes, *format_notes(notes if is_auto else [*notes, Note("classical_with_terms")])
    n_terms, reason = _count_terms_beyond_chance(plan, score_pair), Note(f"{plan.in_sample}_in_sample")
    gain_note = Note("gain_significant", n=n_terms) if n_terms else Note("gain_not_significant")
    kind = "no_interval" if is_auto else "in_sample_interval"
    notes = [Note("possibly_recalibrated")] if plan.in_sample == "detected" else []
    return format_notes([*notes, Note(kind, reason=reason, gain="" if n_terms is None else gain_note)])


@ignore_float_errors
def evaluate_paired_measure[R: Estimate](
    build_measure: Callable[[ScorePair, CutoffSelector], Measure[R]],
    score_pair: ScorePair,
    options: InferenceOptions,
    declaration: RiskDeclaration,
) -> R:
    """Evaluate one paired measure on validated input, and return its result."""

    def measure_factory(score_pair: ScorePair, select_cutoffs: CutoffSelector) -> list[tuple[int, Measure[R]]]:
        return [(0, set_null_value(build_measure(score_pair, select_cutoffs), options.null))]

    plan = plan_evaluation(score_pair, options, declaration)
    result: R
    if plan.surrogate_fits:
        measures = dict(measure_factory(score_pair, plan.select_cutoffs))
        replicates, warning_counts = compute_refit_replicates(
            score_pair, measures, measure_factory, plan.surrogate_fits, plan.options, plan.provenance, optimism=True
        )
        result = drop_uncorrected_values(Optimism(plan.options, plan.provenance).evaluate(measures[0], replicates[0]))
        apparent = Apparent(plan.options, IN_SAMPLE).evaluate(measures[0], None)
        note = Note("apparent_value", n=declaration.added_terms, value=apparent.estimate)
        result = replace(result, notes=(*result.notes, *format_notes([note])))
        plan = add_refit_warnings(plan, warning_counts)
    else:
        result = evaluate_uncorrected(measure_factory, score_pair, plan)[0]
    if plan.in_sample is None or score_pair.is_identical:
        return result
    return replace(result, notes=(*result.notes, *_build_in_sample_notes(plan, score_pair)))
