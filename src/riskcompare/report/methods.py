"""The methods paragraph of a `Comparison`, with references.

Each section (sample, design, models, measures, cut-offs, inference) is a generator of sentences
built from the metadata of the result.
"""

import math
from collections.abc import Iterator, Sequence

from .. import formatting as fmt
from ..results import Comparison, DesignSummary, Estimate, Settings, Validation
from ..results.measure_spec import get_measure_spec
from ..results.settings import ModelDescription
from .cutoffs import SELECTED_ORIGINS, describe_operating_points
from .labels import (
    describe_cutoffs,
    describe_rows,
    describe_selection_sample,
    describe_time,
    describe_validation,
    format_direction,
    has_custom_names,
)
from .notes import (
    get_nested_test_alpha,
    get_note_kind,
    is_apparent,
    is_untested,
    tests_after_recalibration,
    tests_all_causes,
)
from .references import ParagraphWriter
from .rows import is_yes_no


def build_paragraph(result: Comparison, time_unit: str | None, subjects: str) -> str:
    writer = ParagraphWriter(time_unit, subjects)
    return writer.build_paragraph(
        [
            *describe_sample(result, writer),
            *describe_exclusions(result.design, writer),
            *describe_design(result.design, writer),
            *describe_fitting(result, writer),
            *describe_nested_test(result, writer),
            *describe_measures(result, writer),
            *describe_cutoff_analysis(result, writer),
            *describe_inference(result, writer),
        ],
        result.settings,
    )


def describe_sample(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    old, new = (f" ({name})" if has_custom_names(result.names) else "" for name in result.names)
    rows = describe_rows(result.design, writer.subjects, writer.time_unit)
    yield f"We compared the new model{new} with the old one{old} in {rows}."
    yield from describe_untested_rows(result, writer)
    if result.settings.n_imputations:
        yield describe_imputation(result, writer)


def describe_untested_rows(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    """Describe the rows that a splitter put in no test set, if there are any."""
    validation, design = result.validation, result.design
    if validation and validation.kind == "cv" and design.n < validation.n_train:
        yield (
            f"Cross-validated performance is that of the {design.n:,} of {validation.n_train:,} "
            f"{writer.subjects} that were in at least one test set."
        )


def describe_imputation(result: Comparison, writer: ParagraphWriter) -> str:
    settings = result.settings
    sentences = [
        f"The analysis was run on each of {settings.n_imputations:,} imputed data sets, and the "
        f"results were combined by Rubin's rules {writer.cite('rubin')}, with degrees of freedom adapted from "
        f"Barnard and Rubin {writer.cite('barnard')}, without their factor (df + 1) / (df + 3).",
        f"Chi-squared tests were combined by the D2 statistic {writer.cite('li')}, and tables and "
        "curves were averaged.",
    ]
    if SELECTED_ORIGINS & {settings.cutoff_origin, settings.old_cutoff_origin}:
        sentences.append("Each data set chose its own cut-off, and the median is reported.")
    return " ".join(sentences)


def _describe_censoring(design: DesignSummary, writer: ParagraphWriter) -> Iterator[str]:
    cite = writer.cite
    weighting_clause = (
        f"{writer.subjects} whose outcome was known at the horizon were weighted by the inverse "
        f"probability of remaining uncensored {cite('blanche')}"
    )
    if design.censoring in ("independent", "mixed"):
        yield (
            f"{weighting_clause}, from the reverse Kaplan-Meier curve, which assumes "
            "censoring independent of the outcome and the predictions."
        )
    else:
        covariates = "the predictions" if design.censoring == "risks" else "the chosen covariates"
        yield (
            f"{weighting_clause}, from a Cox model for censoring on {covariates} "
            f"{cite('gerds')}, which assumes that censoring is independent of the outcome given "
            "these."
        )
    if design.censoring == "mixed":
        yield (
            "The censoring model differed between imputations: where a score test showed that censoring depended "
            f"on the predictions, the weights came instead from a Cox model for censoring on them {cite('gerds')}."
        )
    if design.estimator == "km" and design.censoring == "independent":
        curve = "Aalen-Johansen" if design.n_competing else "Kaplan-Meier"
        yield (
            f"Net reclassification instead used {curve} estimates among the {writer.subjects} who "
            f"moved up and down {writer.cite_measure('diff_nri')}."
        )


def describe_exclusions(design: DesignSummary, writer: ParagraphWriter) -> Iterator[str]:
    if design.n_omitted:
        yield f"{writer.subjects} with missing values (n = {design.n_omitted:,}) had been omitted."
    if design.n_zero_weight:
        yield f"{writer.subjects} of weight 0 (n = {design.n_zero_weight:,}) had been excluded."


def describe_design(design: DesignSummary, writer: ParagraphWriter) -> Iterator[str]:
    """Describe the handling of sampling strata, competing events and censoring."""
    if design.n_sampling_strata:
        yield (
            f"Variances treated the {'clusters' if design.n_clusters else writer.subjects} as sampled with replacement "
            f"within the sampling strata, and kept the whole design for any subset {writer.cite('korn')}."
        )
    if design.has_entry:
        yield "Entry was delayed: risks were for the horizon after entry, and the measures used the time since entry."
    if design.n_competing:
        yield "A competing event by the horizon counted as a non-event."
    if design.n_censored:
        yield from _describe_censoring(design, writer)


_RECALIBRATION_LABELS = {"intercept": "overall level", "slope": "overall level and slope"}
_TEST_LABELS = {
    "Likelihood ratio test": "a likelihood ratio test",
    "Likelihood ratio test (supplied)": "the chi-squared statistic of the original model fits",
    "Robust Wald test of the added terms": "a robust Wald test",
}


def describe_model(model: ModelDescription) -> str:
    """Return the phrase that follows "The model was"."""
    if model.scale == "score":
        return f"an existing score ({model.text}), used as it was"
    if model.kind == "fixed":
        recalibrated_parameters = _RECALIBRATION_LABELS.get(model.recalibrated or "")
        usage = f"recalibrated in their {recalibrated_parameters}" if recalibrated_parameters else "used as they were"
        added = f" and extended with {model.added.removeprefix('~').strip()}" if model.added else ""
        return f"a set of existing risks ({model.text}), {usage}{added}"
    if model.kind == "estimator":
        steps = [f"missing values were imputed by {fmt.join_with_and(model.imputers)}"] if model.imputers else []
        steps += [f"hyperparameters were tuned by cross-validation with {phrase}" for phrase in model.tuning]
        text = model.text if model.refitted else f"{model.text}, fitted earlier and not refitted"
        return f"{text} (within each training set, {'; '.join(steps)})" if steps else text
    if model.n_markers:
        return (
            f"a {'Cox' if model.kind == 'cox' else 'logistic'} regression on {model.terms_text}, "
            f"unpenalised, and on {fmt.pluralize(model.n_markers, 'standardised marker')} with {model.penalty_name}"
        )
    kind = "a Fine-Gray" if model.fine_gray else "a Cox" if model.kind == "cox" else "an unpenalised logistic"
    return f"{kind} regression on {model.terms_text}"


def describe_cox_models(
    models: Sequence[ModelDescription], design: DesignSummary, writer: ParagraphWriter
) -> Iterator[str]:
    if any(model.n_markers for model in models):
        yield (
            f"Within each training set, any missing markers were replaced by their medians, and the penalty "
            f"{writer.cite('zou2005')} was chosen to minimise the deviance in cross-validation with up to 10 folds."
        )
    if any(model.fine_gray and model.kind == "cox" for model in models):
        yield (
            f"Fine-Gray regressions of the subdistribution hazard {writer.cite('fine1999')} used the whole follow-up, "
            "with Kaplan-Meier censoring weights, Breslow's method for tied times and sandwich variances."
        )
    if any(model.fine_gray and model.kind == "fixed" for model in models):
        yield (
            f"Recalibration used a Fine-Gray model {writer.cite('fine1999')} of the follow-up until the horizon, "
            "on the complementary log-log of the risks, with Kaplan-Meier censoring weights and Efron's method for "
            "tied times."
        )
    elif any(model.until_horizon for model in models):
        yield (
            "Recalibration used a Cox model of the follow-up until the horizon, on the complementary log-log of "
            "the risks, with Efron's method for tied times."
        )
    if offsets := list(dict.fromkeys(offset for model in models for offset in model.offsets)):
        scope = ", and did not apply to competing causes" if design.n_competing else ""
        yield f"The coefficient of each offset ({fmt.join_with_and(offsets)}) was fixed at 1{scope}."
    if not any(model.kind == "cox" and not model.fine_gray for model in models):
        return
    author, reference = ("Efron", "efron1977") if all(model.efron for model in models) else ("Breslow", "breslow1974")
    yield (
        f"Cox regressions {writer.cite('cox')} used the whole follow-up, with {author}'s method for "
        f"tied times {writer.cite(reference)}."
    )
    if design.has_entry:
        yield "They used the time scale of entry and exit, with left truncation at entry."
    if strata := [" by ".join(model.strata) for model in models if model.strata]:
        scope = "only within strata" if models[0].shares_strata else "across strata too, by absolute risk"
        yield (
            f"Each stratum of {fmt.join_with_and(list(dict.fromkeys(strata)))} had its own baseline hazard. "
            f"Harrell's C compared {writer.subjects} {scope}; the other measures used the absolute risks."
        )
    if design.n_competing:
        yield (
            "A Cox regression was fitted for each cause, and the cause-specific hazards were combined into the "
            f"absolute risk of the event {writer.cite('ozenne')}."
        )


def describe_validation_scheme(
    validation: Validation, writer: ParagraphWriter, subject: str = "The models were"
) -> str:
    text = f"{subject} evaluated by {describe_validation(validation, writer.subjects)}"
    if validation.kind == "optimism":
        return f"{text} {writer.cite('harrell1996')}."
    is_randomized = validation.kind == "cv" or any(
        model.n_markers or (model.kind == "estimator" and model.refitted) for model in validation.models
    )
    if is_randomized and validation.seed is not None:
        text += f" ({writer.format_seed(validation.seed)})"
    return f"{text}, which is optimistic." if validation.kind == "apparent" else f"{text}."


def _describe_supplied_risks(result: Comparison, writer: ParagraphWriter) -> str:
    settings, subjects = result.settings, writer.subjects
    if settings.added_terms is not None:
        return (
            f"The models were nested regressions fitted to these {subjects}, the new one with "
            f"{fmt.pluralize(settings.added_terms, 'more parameter')}."
        )
    if settings.in_sample == "declared":
        return f"The models had been fitted to these {subjects}, so the estimates are optimistic."
    if settings.in_sample:
        return (
            f"The risks had the properties of models fitted to these {subjects}, and were "
            "treated as such, so the estimates are optimistic."
        )
    if settings.out_of_fold:
        return "The risks were treated as out-of-fold predictions, pooled from cross-validation."
    return f"The models were taken as fixed, and as not having been fitted to these {subjects}."


def describe_fitting(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    validation = result.validation
    if validation is None:
        yield _describe_supplied_risks(result, writer)
        return
    if result.settings.out_of_fold:
        yield f"The risks were out-of-fold predictions from {describe_validation(validation, writer.subjects)}."
        return
    old, new = map(describe_model, validation.models)
    yield f"The old model was {old}; the new one was {new}."
    yield from describe_cox_models(validation.models, result.design, writer)
    yield describe_validation_scheme(validation, writer)
    if result.recalibration_gain is not None:
        yield "To attribute the gain in Brier score, the existing risks were also evaluated after recalibration."
    if result.settings.in_sample == "fixed_column":
        yield f"Fixed risks had the properties of a model fitted to these {writer.subjects}, so they are optimistic."
    elif validation.kind == "held-out" and result.settings.in_sample:
        yield f"Some test {writer.subjects} were in the training set, so estimates are optimistic."


def describe_nested_test(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    test, validation = result.likelihood_ratio, result.validation
    if is_untested(result):
        yield "The risks did not determine a test of the added terms, so no improvement was called significant."
    if test is None or math.isnan(test.pvalue):
        return
    text = "The added terms were tested"
    if tests_after_recalibration(result):
        text += " against the same recalibration without them,"
    if validation and validation.kind == "held-out":
        text += f" in the training {writer.subjects}"
    elif validation and validation.kind == "cv":
        text += f" in the fits to all the {writer.subjects}"
    if tests_all_causes(result):
        text += f", for all causes at once{' and for each cause' if result.cause_tests else ''},"
    text += f" by {_TEST_LABELS.get(test.method, f'the {test.method}')}"
    if test.n_permutations:
        seed = validation.seed if validation and validation.seed is not None else None
        text += (
            f", with its p-value calibrated on {test.n_permutations:,} permutations "
            f"of those terms ({writer.format_seed(result.settings.seed if seed is None else seed)})"
        )
    yield f"{text}."


def describe_discrimination(design: DesignSummary, concordance: Estimate | None, writer: ParagraphWriter) -> str:
    text = "Discrimination was measured by the area under the ROC curve (AUC)"
    if design.horizon is not None:
        text += f" at {describe_time(design.horizon, writer.time_unit)}"
    if concordance is not None:
        text += f", and by {concordance.label} over the whole follow-up {writer.cite_measure('concordance')}"
        if design.n_competing:
            text += f", as adapted to competing events {writer.cite('wolbers')}"
    return f"{text}."


def describe_accuracy() -> str:
    return (
        "Overall accuracy was measured by the Brier score, and calibration by its intercept and "
        "slope on the logit scale, and by the ratio of the observed to the mean predicted risk."
    )


def describe_additional_measures(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    for spec in map(get_measure_spec, result.additional_measures):
        citation = f" {writer.cite_measure(spec.name)}" if spec.citation else ""
        yield f"We also calculated {spec.label}{format_direction(spec.name)}{citation}."


def describe_measures(result: Comparison, writer: ParagraphWriter, selection_sample: str = "") -> Iterator[str]:
    cite, min_change = writer.cite_measure, result.settings.min_change
    yield describe_discrimination(result.design, result.concordance, writer)
    if is_yes_no(result):
        yield (
            "We compared sensitivity, specificity and the predictive values, and calculated the "
            f"net reclassification improvement (NRI) {cite('category_nri')}."
        )
        yield from describe_additional_measures(result, writer)
        yield "Differences are new minus old."
        return
    if result.brier is not None:
        yield describe_accuracy()
    if score_name := result._get_score_name():
        yield f'These measures require risks, so they were not calculated for the score "{score_name}".'
    if any(getattr(result.calibration, side).ici is not None for side in result._get_risk_sides()):
        curve = "smooth" if result.apparent is None else "apparent smooth"
        yield (
            f"The distance of the risks from the {curve} calibration curve was summarised by the "
            f"integrated calibration index {writer.cite('austin')}."
        )
    measure_phrases = [f"the category net reclassification improvement (NRI) {cite('category_nri')}"]
    if result.diff_nri is not None:
        kind = f"NRI for changes in risk above {min_change:g}" if min_change else "continuous NRI"
        measure_phrases.append(f"the {kind} {cite('diff_nri')}")
    if result.idi is not None:
        measure_phrases.append(f"the integrated discrimination improvement (IDI) {cite('idi')}")
    yield (f"We calculated {fmt.join_with_and(measure_phrases)}, overall and among events and non-events.")
    selection_sample = selection_sample or describe_selection_sample(result, writer.subjects)
    yield f"Youden's index was compared with each model at the cut-off that maximised it in {selection_sample}."
    yield from describe_additional_measures(result, writer)
    yield "Differences are new minus old."


def describe_cutoff_analysis(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    settings, validation = result.settings, result.validation
    if is_yes_no(result):
        yield "Both tests were either positive or negative, so neither needed a cut-off."
        return
    has_multiple_cutoffs = len(result.cutoffs) > 1 or result.old_cutoffs is not None
    scale_name = "value" if result._get_score_name() else settings.scale
    yield (
        f"The {'cut-offs were' if has_multiple_cutoffs else 'cut-off was'} "
        f"{describe_cutoffs(result, writer.subjects)}; a {scale_name} equal to a cut-off was "
        "in the upper category."
    )
    yield from describe_operating_points(result)
    if validation and validation.kind in ("cv", "held-out") and settings.cutoff_origin in SELECTED_ORIGINS:
        new = validation.models[1]
        if (new.n_markers or (new.kind == "estimator" and new.refitted)) and validation.seed is not None:
            yield f"It was chosen on out-of-fold risks of those {writer.subjects}."
    rates = ["sensitivity", "specificity", "the predictive values"]
    benefit = [f"net benefit {writer.cite_measure('net_benefit')}"] if result.net_benefit else []
    cutoff_phrase = "each cut-off" if has_multiple_cutoffs else "that cut-off"
    if benefit and result._get_score_name():
        yield f"At {cutoff_phrase} we compared {fmt.join_with_and(rates)}, and report the risk model's {benefit[0]}."
    else:
        yield f"At {cutoff_phrase} we compared {fmt.join_with_and([*rates, *benefit])}."


_FIT_DEPENDENT_MEASURES = "an NRI, an IDI or a change in classification"


def _describe_confidence_level(settings: Settings) -> str:
    return f"{fmt.format_percent(settings.confidence_level)} confidence intervals"


def _describe_resamples(settings: Settings, design: DesignSummary, writer: ParagraphWriter) -> str:
    unit = "clusters" if design.n_clusters else writer.subjects
    stratification = "stratified by outcome; " if settings.stratified else ""
    if design.n_sampling_strata:
        stratification = f"within sampling strata, rescaled as by Rao and Wu {writer.cite('rao')}; "
    return f"{settings.n_resamples:,} resamples of {unit} ({stratification}{writer.format_seed(settings.seed)})"


def _format_interval_kind(settings: Settings) -> str:
    return "BCa" if settings.interval == "bca" else settings.interval


def _describe_refitting(validation: Validation | None) -> str:
    """Return a clause naming the steps that were repeated in each resample."""
    refitted = [model.is_trainable for model in validation.models] if validation else [True] * 2
    cutoff_clause = "choosing any data-driven cut-off again"
    if not any(refitted):
        return f"{cutoff_clause} in each"
    model_phrase = "both models" if all(refitted) else f"the {'old' if refitted[0] else 'new'} model"
    return f"refitting {model_phrase} and {cutoff_clause} in each"


def describe_small_sample_rules(estimates: Sequence[Estimate], writer: ParagraphWriter) -> Iterator[str]:
    """Describe the small-sample rules of ``"auto"`` applied to any of `estimates`."""
    rules, adjustments = {e.method_record.rule for e in estimates}, []
    if any(e.method_record.uses_t_distribution for e in estimates):
        adjustments.append("t distributions with estimated degrees of freedom")
    if any(e.method_record.skew_adjusted for e in estimates):
        adjustments.append("a correction for skewness")
    if rules & {"logit", "log"}:
        adjustments.append("the logit or log scale for a single model's bounded measures")
    if "adjusted" in rules:
        adjustments.append(f"adjusted Wald limits for differences of proportions {writer.cite('bonett')}")
    if "proportion" in rules:
        adjustments.append(f"Agresti-Coull limits for proportions {writer.cite('agresti')}")
    if adjustments:
        yield (f"To keep their coverage in small samples, intervals used {fmt.join_with_and(adjustments)}.")


def describe_fixed_risk_intervals(
    estimates: Sequence[Estimate], settings: Settings, design: DesignSummary, writer: ParagraphWriter
) -> Iterator[str]:
    """Describe the intervals when no model was refitted."""
    subject = f"The {_describe_confidence_level(settings)} and two-sided p-values"
    if settings.method == "bootstrap":
        yield (
            f"{subject} came from a {_format_interval_kind(settings)} bootstrap "
            f"{writer.cite('efron1993')} with {_describe_resamples(settings, design, writer)}."
        )
        if any(e.method_record.rule == "distance" for e in estimates):
            yield "Those of the distances from the calibration curve came from influence functions."
        return
    source = "were Wald's, with" if settings.method == "wald" else "came from"
    text = f"{subject} {source} influence-function standard errors"
    if any(e.method_record.delong for e in estimates):
        text += f" (for the AUC, DeLong's {writer.cite('delong')})"
    variance_sources = ["clustering"] if design.n_clusters else []
    if design.n_censored:
        variance_sources.append("the estimation of the censoring weights")
    yield (f"{text}, which allow for {fmt.join_with_and(variance_sources)}." if variance_sources else f"{text}.")
    if settings.out_of_fold and settings.method == "auto":
        yield "Variances were doubled, because out-of-fold risks share their training data."


def describe_cv_intervals(
    estimates: Sequence[Estimate], validation: Validation, settings: Settings, design: DesignSummary
) -> Iterator[str]:
    if validation.fold_variance:
        df = max(min(validation.n_folds, validation.n_splits) - 1, 1)
        yield (
            "Estimates are means over the test folds. Their "
            f"{_describe_confidence_level(settings)} and two-sided p-values came from the "
            "variance between folds, enlarged for the overlap of the training sets, and t on "
            f"{df} degrees of freedom."
        )
        return
    cluster_clause = ", summed by cluster" if design.n_clusters else ""
    yield (
        f"{'The AUC was' if design.horizon is None else 'The AUC and C were'} averaged over the "
        "test folds, and the other measures were computed from all the out-of-fold risks."
    )
    yield (
        f"The {_describe_confidence_level(settings)} and two-sided p-values came from the "
        f"variance of the out-of-fold influence values{cluster_clause}, enlarged by a factor of "
        "up to 2 for the overlap of the training sets."
    )
    if settings.has_legacy_rules or all(e.null != 0 for e in estimates):
        return
    text = "The category NRI had no such factor"
    is_trained = any(model.is_trainable for model in validation.models)
    if settings.scale == "risk" and is_trained and not any(e.method_record.requires_nested_test for e in estimates):
        idi, nri = (get_measure_spec(name).cv_variance_factor for name in ("idi", "diff_nri"))
        text += f"; the IDI and the continuous NRI had the empirical factors {idi} and {nri}"
        if validation.n_splits > validation.n_folds:
            text += ", and the latter also a jackknife variance for changes of direction where that exceeded its factor"
        else:
            text += ", but the latter had no interval, as the cross-validation was not repeated"
    yield f"{text}."


def describe_optimism_intervals(
    estimates: Sequence[Estimate],
    validation: Validation | None,
    settings: Settings,
    design: DesignSummary,
    writer: ParagraphWriter,
) -> Iterator[str]:
    resamples = _describe_resamples(settings, design, writer)
    if settings.method == "auto" and not settings.has_legacy_rules:
        resamples = f"up to {resamples}"  # each measure stops at its own Monte Carlo error
    if validation is None:
        yield (
            f"Estimates were corrected for optimism {writer.cite('harrell1996')}, which was "
            f"estimated on {resamples}, refitting in each two regressions rebuilt from the risks; "
            "this allows for the added parameters, but not for the old model's own."
        )
    else:
        yield f"Optimism was estimated on {resamples}, {_describe_refitting(validation)}."
    spread = "standard deviation" if settings.method == "auto" else "distribution"
    kind = "" if settings.method == "auto" else f" ({_format_interval_kind(settings)} method)"
    yield (
        f"The {_describe_confidence_level(settings)} and two-sided p-values came from the "
        f"optimism-corrected values and the {spread} of the resamples' optimism{kind}"
        f"{_describe_refit_percentiles(estimates, validation, settings)}."
    )


def _describe_refit_percentiles(
    estimates: Sequence[Estimate], validation: Validation | None, settings: Settings
) -> str:
    """Return the clause on differences between non-nested models, or "" if there are none."""
    is_nested = any(e.method_record.requires_nested_test for e in estimates)
    is_fitted = validation is not None and any(model.is_trainable for model in validation.models)
    if is_nested or not is_fitted or settings.has_legacy_rules:
        return ""
    source = "Cornish-Fisher percentiles" if settings.method == "auto" else "the distribution"
    return f" or, for differences, from {source} of the refitted values, recentred on the corrected estimate"


def describe_intervals(
    estimates: Sequence[Estimate],
    validation: Validation | None,
    settings: Settings,
    design: DesignSummary,
    writer: ParagraphWriter,
) -> Iterator[str]:
    """Describe how the intervals of `estimates` were computed."""
    schemes = {e.method_record.scheme for e in estimates}
    kind = validation.kind if validation else ""
    if kind == "cv":
        assert validation is not None
        yield from describe_cv_intervals(estimates, validation, settings, design)
    elif "optimism" in schemes:
        yield from describe_optimism_intervals(estimates, validation, settings, design, writer)
    elif "refit" in schemes or kind == "optimism":
        final_clause = (
            "they were moved to the corrected estimates"  # as in release 0.1.0
            if kind == "optimism"
            else "those of calibration came from influence functions"
        )
        yield (
            f"The {_describe_confidence_level(settings)} came from a "
            f"{_format_interval_kind(settings)} bootstrap {writer.cite('efron1993')} with "
            f"{_describe_resamples(settings, design, writer)}, {_describe_refitting(validation)}; "
            f"{final_clause}."
        )
    else:
        yield from describe_fixed_risk_intervals(estimates, settings, design, writer)
    if validation and validation.fold_variance:
        return
    if settings.method == "auto" and all(e.method_record.rule != "bootstrap" for e in estimates):
        yield from describe_small_sample_rules(estimates, writer)
    elif {"single_point", "empty_cell"} & {get_note_kind(note) for e in estimates for note in e.notes}:
        yield "Where an interval would have been undefined or a single point, a small-sample interval replaced it."


def describe_intersection_union_test(
    estimates: Sequence[Estimate], validation: Validation | None, settings: Settings, writer: ParagraphWriter
) -> Iterator[str]:
    """Describe the second test, if any, that must reject for a difference to be significant."""
    widening_clause = "otherwise its interval was widened to reach 0, and the larger p-value is reported"
    restricted_measures = {e.measure for e in estimates if e.method_record.requires_nested_test}
    refit_schemes = {e.method_record.scheme for e in estimates} & {"optimism", "cv", "out-of-fold"}
    if validation and validation.models and not any(model.is_trainable for model in validation.models):
        return
    if restricted_measures and not settings.has_legacy_rules:
        yield (
            f"Because a nested model can be better only if the added terms have an effect {writer.cite('pepe')}, an "
            "improvement was called significant only if their test also gave "
            f"p < {get_nested_test_alpha(settings.confidence_level):.3g}; {widening_clause}. That test rejects in one "
            "direction only, so its p-value was doubled for this purpose."
        )
    elif restricted_measures:
        yield (
            "For nested models, no improvement in performance is the same null hypothesis as no "
            f"effect of the added terms {writer.cite('pepe')}."
        )
        yield (
            f"We therefore called "
            f"{'a difference' if 'auc' in restricted_measures else _FIT_DEPENDENT_MEASURES} "
            "significant only if the test of the added terms, which rejects in one direction "
            f"only, also gave p < {get_nested_test_alpha(settings.confidence_level):.3g}; {widening_clause}."
        )
    elif (
        refit_schemes
        and (settings.has_legacy_rules or (settings.method == "bootstrap" and "optimism" in refit_schemes))
        and (settings.method == "auto" or "optimism" in refit_schemes)
        and not (validation and validation.fold_variance)
    ):
        subject = "a difference" if "optimism" in refit_schemes else _FIT_DEPENDENT_MEASURES
        yield (
            f"Because it depends on the fitted models, {subject} was called significant only if it "
            f"remained so under a larger variance that allows for refitting; {widening_clause}."
        )


def describe_inference(result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    settings, estimates = result.settings, [row.value for row in result._iter_rows()]
    yield from describe_intervals(estimates, result.validation, settings, result.design, writer)
    if not is_untested(result):
        yield from describe_intersection_union_test(estimates, result.validation, settings, writer)
    if settings.cutoff_resamples:
        is_rate_shifted = any(e.method_record.cutoff_corrected and e.measure != "youden" for e in estimates)
        subject = "Intervals at a chosen cut-off" if is_rate_shifted else "Intervals of the best Youden index"
        multiple = "" if settings.cutoff_shift == 1 else f"{settings.cutoff_shift:g} times "
        yield (
            f"{subject} were shifted by {multiple}the bootstrap estimate of "
            f"the optimism from choosing the cut-off in the same {writer.subjects} "
            f"({settings.cutoff_resamples:,} resamples; {writer.format_seed(settings.seed)})."
        )
    classical = ["Wald intervals"] if result.classical else []
    if result.pencina:
        classical.append(f"the z-tests of Pencina et al. {writer.cite_measure('category_nri')}")
    if any(e.method_record.rule == "withheld" for e in estimates):
        outcome = "were withheld"
        if classical:
            outcome = f"only classical ones are shown, which are too optimistic: {fmt.join_with_and(classical)}"
        yield (
            "Intervals and p-values for differences do not hold in the data that the models were "
            f"fitted to, and {outcome}."
        )
        return
    if classical:
        yield f"We also report classical results: {fmt.join_with_and(classical)}."
    if is_apparent(result):
        yield "These intervals and tests are too optimistic in the data that fitted the models."
