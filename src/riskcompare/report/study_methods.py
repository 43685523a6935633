"""The methods paragraph of a `Study`, from the sentences of its comparisons."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from .. import formatting as fmt
from ..results import Comparison
from ..results.settings import ModelDescription
from ..results.study import ALL_COHORT, DEFAULT_GROUP_NAME, INTERNAL_COHORT, Study
from .cutoffs import describe_group_cutoffs, get_operating_points
from .labels import CUTOFF_RULE_LABELS, describe_cutoff_rule, describe_rows, describe_time
from .methods import (
    describe_accuracy,
    describe_additional_measures,
    describe_cox_models,
    describe_cutoff_analysis,
    describe_design,
    describe_discrimination,
    describe_exclusions,
    describe_fitting,
    describe_imputation,
    describe_inference,
    describe_intervals,
    describe_measures,
    describe_model,
    describe_nested_test,
    describe_untested_rows,
    describe_validation_scheme,
)
from .references import ParagraphWriter
from .rows import describe_holm_family, get_model_names, get_sample_counts

_MAX_LISTED_COHORTS = 8
_PLACEHOLDER_MODEL = ModelDescription("fixed", "", refitted=False)


def _merge_sentences(preposition: str, sentences: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Yield each distinct sentence, prefixed by its groups unless it applies to all."""
    names_by_sentence: dict[str, dict[str, None]] = {}
    for name, group_sentences in sentences.items():
        for sentence in group_sentences:
            names_by_sentence.setdefault(sentence, {})[name] = None
    for text, names in names_by_sentence.items():
        qualified_text = f"{preposition} {fmt.join_with_and(list(names))}, {text[0].lower()}{text[1:]}"
        yield text if len(names) == len(sentences) else qualified_text


def _describe_per_model(
    comparisons: Mapping[str, Comparison], describe: Callable[[Comparison], Iterable[str]]
) -> Iterator[str]:
    return _merge_sentences("For", {model: describe(result) for model, result in comparisons.items()})


def _get_horizons(study: Study) -> list[float]:
    """Return the sorted horizons, or [] unless every outcome has a distinct horizon."""
    designs = [study._get_design(study._resolve_cohort(None), name) for name in study._get_names("outcome")]
    horizons = {design.horizon for design in designs if design and design.horizon is not None}
    return sorted(horizons) if len(horizons) == len(designs) else []


def _describe_sample(study: Study, first_comparison: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    _, *other_models = get_model_names(study)
    outcomes, validation = study._get_names("outcome"), first_comparison.validation
    text = f"We evaluated one model ({study.reference})"
    if other_models:
        text = (
            f"We compared {fmt.pluralize(len(other_models), 'new model')} "
            f"({fmt.join_with_and(other_models)}) with an old one, the reference "
            f"({study.reference})"
        )
    design = first_comparison.design
    if validation and validation.kind == "cv" and not first_comparison.settings.out_of_fold:
        # The comparison counts only the rows in a test set.
        design = study._get_design(INTERNAL_COHORT, outcomes[-1]) or design
    rows = describe_rows(design, writer.subjects, writer.time_unit)
    if validation is None or first_comparison.settings.out_of_fold:
        yield f"{text}, in {rows}."
    elif validation.kind == "held-out":
        n_train = sum(get_sample_counts(study, (site, outcomes[-1]))[0] for site in study.sites) or validation.n_train
        yield f"{text}, with a development cohort of {n_train:,} {writer.subjects}."
    else:
        yield (f"{text}, in {'a development cohort of ' if study._get_disjoint_cohorts() else ''}{rows}.")
    yield from describe_untested_rows(first_comparison, writer)
    if len(outcomes) > 1 and (horizons := _get_horizons(study)):
        earlier_horizons = [
            f"{horizon:,.6g}" if writer.time_unit else describe_time(horizon) for horizon in horizons[:-1]
        ]
        last_horizon = describe_time(horizons[-1], writer.time_unit)
        yield f"The analysis was done at {fmt.join_with_and([*earlier_horizons, last_horizon])}."
    elif len(outcomes) > 1:
        yield f"The analysis was done for {fmt.join_with_and(outcomes)}; counts are for the last."
    if first_comparison.settings.n_imputations:
        yield describe_imputation(first_comparison, writer)


def _describe_exclusions(study: Study, outcome: str, writer: ParagraphWriter) -> Iterator[str]:
    """Describe the excluded rows by cohort. Those of subgroups are counted in the whole sample."""
    cohorts = study._get_names("cohort") if study.by is None else [ALL_COHORT]
    is_single_sample = cohorts in ([ALL_COHORT], [INTERNAL_COHORT])
    for cohort in cohorts:
        design, name = (
            study._get_design(cohort, outcome),
            "the development cohort" if cohort == INTERNAL_COHORT else cohort,
        )
        for sentence in describe_exclusions(design, writer) if design else ():
            yield sentence if is_single_sample else f"In {name}, {sentence}"


def _describe_design(study: Study, first_comparison: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    designs = [first_comparison.design, *(comparison.design for comparison in study.comparisons.values())]
    censored = [design for design in designs if design.n_censored]
    censoring_models = {design.censoring for design in censored}
    representative_design = next(
        (
            design
            for model in ("mixed", "independent", *censoring_models)
            for design in censored
            if design.censoring == model
        ),
        None,
    )
    merged_design = replace(
        representative_design or first_comparison.design,
        n_competing=max(design.n_competing for design in designs),
    )
    yield from describe_design(merged_design, writer)
    if {"independent", "risks"} <= censoring_models and "mixed" not in censoring_models:
        yield (
            "Where a score test showed that censoring depended on the predictions, the weights "
            f"came instead from a Cox model for censoring on them {writer.cite('gerds')}."
        )


def _list_cohorts(study: Study, cohorts: Sequence[str], writer: ParagraphWriter) -> str:
    """Return a colon and each cohort with its size, or "" if they are too many."""
    sizes = {name: get_sample_counts(study, (name, study._get_names("outcome")[-1])) for name in cohorts}
    labels = [
        f"{name} ({n:,} {writer.subjects}, {fmt.pluralize(events, 'event')})" for name, (n, events) in sizes.items()
    ]
    return f": {fmt.join_with_and(labels)}" if len(labels) <= _MAX_LISTED_COHORTS else ""


def _describe_fitting(study: Study, comparisons: Mapping[str, Comparison], writer: ParagraphWriter) -> Iterator[str]:
    first_comparison = next(iter(comparisons.values()))
    if first_comparison.validation is None and not study.comparisons and not first_comparison.settings.in_sample:
        yield f"It was taken as fixed, and as not having been fitted to these {writer.subjects}."
        return
    if first_comparison.validation is None or first_comparison.settings.out_of_fold:
        yield from _describe_per_model(comparisons, lambda result: describe_fitting(result, writer))
        return
    models = {study.reference: first_comparison.validation.models[0]}
    models |= {name: c.validation.models[1] for name, c in comparisons.items() if c.validation}
    for name, model in models.items():
        yield f'The model "{name}" was {describe_model(model)}.'
    yield from describe_cox_models(list(models.values()), first_comparison.design, writer)
    subject = "the models were" if study.comparisons else "the model was"
    if first_comparison.validation.kind != "held-out":
        cohort_phrase = "in the development cohort, " if study._get_disjoint_cohorts() else ""
        yield describe_validation_scheme(first_comparison.validation, writer, cohort_phrase + subject)
    if study.sites:
        yield (
            f"In internal-external validation {writer.cite('steyerberg2016')}, all fitting and any selection of "
            f"cut-offs were repeated without each of the {len(study.sites):,} sites of the development cohort, and "
            f"{subject} evaluated in the omitted site{_list_cohorts(study, study.sites, writer)}."
        )
    if cohorts := [name for name in study._get_names("cohort") if name not in (INTERNAL_COHORT, *study.sites)]:
        if any(model.is_trainable for model in models.values()):
            qualifier = "" if all(model.is_trainable for model in models.values()) else ", where they needed it,"
            subject = f"after fitting{qualifier} to the whole development cohort, {subject}"
        cohort_phrase = fmt.pluralize(len(cohorts), "validation cohort")
        yield f"{subject} applied unchanged to {cohort_phrase}{_list_cohorts(study, cohorts, writer)}."


def _describe_selection_sample(study: Study, result: Comparison, writer: ParagraphWriter) -> str:
    """Describe the rows on which cut-offs were selected, given the comparison in the first cohort."""
    if result.validation is None:
        return f"all the {writer.subjects}"
    if result.settings.out_of_fold:
        return "each training set"
    cv_clause = " or, in cross-validation, each training set" if result.validation.kind == "cv" else ""
    return f"the development cohort{' (for a site, in the other sites)' if study.sites else ''}{cv_clause}"


def _describe_measures(study: Study, result: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    if len(study._get_names("outcome")) > 1:
        result = replace(result, design=replace(result.design, horizon=None))
    if study._get_disjoint_cohorts():  # the distances are then those of the validation cohorts
        result = replace(result, apparent=None)
    if study.comparisons:
        yield from describe_measures(result, writer, _describe_selection_sample(study, result, writer))
        return
    yield describe_discrimination(result.design, result.concordance, writer)
    if result.brier is not None:
        yield describe_accuracy()
    yield from describe_additional_measures(result, writer)


def _describe_model_cutoff(result: Comparison, role: str, selection_sample: str) -> str:
    """Describe one model's rule. A selected value is omitted, because it differs between sites and splits."""
    origin = (result.settings.old_cutoff_origin if role == "old" else None) or result.settings.cutoff_origin
    if origin in ("given", "yes_no"):
        table = result.reclassification
        return fmt.join_with_and(table.old_cutoff_labels if role == "old" else table.cutoff_labels)
    return f"{describe_cutoff_rule(result, origin, role)} in {selection_sample}"


def _describe_cutoffs(study: Study, comparisons: Mapping[str, Comparison], writer: ParagraphWriter) -> Iterator[str]:
    first_comparison = next(iter(comparisons.values()))
    settings = [result.settings for result in comparisons.values()]
    origins = {origin for s in settings for origin in (s.cutoff_origin, s.old_cutoff_origin or s.cutoff_origin)}
    has_point = any(map(get_operating_points, comparisons.values()))
    is_mixed_in_splits = len(origins) > 1 and first_comparison.validation is not None
    has_constrained_rule = has_point and "operating_point" not in origins
    if origins - {"given", "yes_no"} and (len(origins) == 1 or is_mixed_in_splits) and not has_constrained_rule:
        sample = _describe_selection_sample(study, first_comparison, writer)
        rules = {study.reference: _describe_model_cutoff(first_comparison, "old", sample)}
        rules |= {name: _describe_model_cutoff(result, "new", sample) for name, result in comparisons.items()}
        determiner = "Each model's" if study.comparisons and len(set(rules.values())) == 1 else "The"
        yield from _merge_sentences(
            "For", {name: [f"{determiner} cut-off was {rule}."] for name, rule in rules.items()}
        )
        if any(row.value.operating_point for result in comparisons.values() for row in result._iter_rows()):
            yield (
                f"In the {writer.subjects} that chose a cut-off, the rates and the category NRI were interpolated to "
                "exactly that operating point, and their intervals allowed for estimating the cut-off."
            )
        if has_point and study._get_disjoint_cohorts():
            yield f"In each {'group' if study.by else study._get_cohort_noun()}, the cut-offs were fixed."
        if study.comparisons and first_comparison.old_cutoffs is not None:
            yield "Differences in rates, and reclassification, used each model at its own cut-off."
        elif study.comparisons and origins <= CUTOFF_RULE_LABELS.keys():
            yield "Reclassification used the new model's cut-off for both models."
    elif study.comparisons:
        yield from _describe_per_model(comparisons, lambda result: describe_cutoff_analysis(result, writer))
    else:
        label = (
            describe_group_cutoffs(first_comparison.cutoffs[:1]) or first_comparison.reclassification.cutoff_labels[0]
        )
        yield (f"Rates were taken at the cut-off {label}.")


def _describe_inference(study: Study, outcome: str, writer: ParagraphWriter) -> Iterator[str]:
    """Describe inference per validation scheme; subgroups share that of the full sample."""

    def describe(result: Comparison) -> Iterator[str]:
        if study.comparisons:
            return describe_inference(replace(result, pencina={}, classical={}), writer)
        estimates = [row.value for row in result._iter_rows() if row.part == "new"]
        if validation := result.validation:  # only one of the two is a model of the study
            validation = replace(validation, models=(_PLACEHOLDER_MODEL, validation.models[1]))
        return describe_intervals(estimates, validation, result.settings, result.design, writer)

    schemes: dict[str, list[str]] = {}
    for cohort in study._get_names("cohort"):
        name = "internal validation" if cohort == INTERNAL_COHORT else f"the validation {study._get_cohort_noun()}s"
        if name not in schemes and (comparisons := study._get_comparisons(cohort, outcome)):
            if not (first := next(iter(comparisons.values()))).validation or first.settings.out_of_fold:
                return _describe_per_model(comparisons, describe)
            n_resamples = max(result.settings.n_resamples for result in comparisons.values())  # stated as "up to"
            results = (replace(c, settings=replace(c.settings, n_resamples=n_resamples)) for c in comparisons.values())
            schemes[name] = [sentence for result in results for sentence in describe(result)]
    return _merge_sentences("In", schemes)


def _describe_multiplicity(study: Study, writer: ParagraphWriter) -> Iterator[str]:
    n_others = len(get_model_names(study)) - 1
    if n_others < 2:
        return
    yield (
        f"For each measure, p-values against the reference were adjusted for {describe_holm_family(study)} "
        f"by Holm's method {writer.cite('holm')}; intervals were not adjusted."
    )
    tests = [test for test in study.equal_aucs.values() if test.pvalue >= 0]
    test_phrases = []
    if any(test.df for test in tests):
        distribution_clause = "" if study._uses_wald_method() else ", referred to Hotelling's distribution"
        test_phrases.append(f"by a Wald test on their covariance {writer.cite('delong')}{distribution_clause}")
    if any(test.df is None for test in tests):
        qualifier = f"in {writer.subjects} used for fitting, " if test_phrases else ""
        test_phrases.append(f"{qualifier}by Bonferroni's method on the comparisons with the reference")
    if test_phrases:
        yield f"That all the models had the same AUC was tested {' or, '.join(test_phrases)}."


def _describe_heterogeneity(study: Study, first_comparison: Comparison, writer: ParagraphWriter) -> Iterator[str]:
    n_groups, cite, is_classical = (len(study._get_disjoint_cohorts()), writer.cite, study._uses_wald_method())
    if study.by is not None:
        censoring_clause = ", estimating censoring weights within it" if first_comparison.design.n_censored else ""
        groups = "subgroups" if study.by == DEFAULT_GROUP_NAME else f"groups, defined by {study.by}"
        groups += " in turn" if len(study.subgroups) > 1 else ""
        yield f"The analysis was repeated in each of {n_groups:,} {groups}{censoring_clause}."
        if first_comparison.settings.in_sample and first_comparison.settings.method == "auto":
            yield "Within groups, intervals and p-values for differences were withheld."
        if not first_comparison.settings.in_sample and study.subgroups.keys() - set(study.dependent_variables):
            yield (
                "For any difference between two groups, the interval was recovered from each group's own limits "
                f"{cite('zou')}, without adjustment for multiplicity."
            )
    group_counts = {len(subset._get_disjoint_cohorts()) for subset in study._split_by_variable()}
    if (n_groups := max(group_counts)) < 2:
        return
    unit = f"validation {study._get_cohort_noun()}" if study.by is None else "group"
    has_dependent_rows = first_comparison.design.n_clusters or first_comparison.design.n_sampling_strata
    independent = ", taken as independent," if study.by and has_dependent_rows else ""
    yield (
        f"Differences between {unit}s{independent} in each model's performance"
        f"{' and in its gain over the reference' if study.comparisons else ''} were tested by "
        f"Cochran's Q {cite('cochran')} and described by I² {cite('higgins2002')}."
    )
    scale = "on each measure's own scale" if is_classical else "with bounded measures as logits or logs"
    yield (
        f"Estimates were combined in a random-effects model, {scale}, by restricted maximum "
        f"likelihood with Hartung-Knapp intervals {cite('knapp')}."
    )
    if n_groups > 2:
        df = n_groups - 2 if len(group_counts) == 1 else "k - 2"
        interval_method = f"used t on {df} degrees of freedom{'' if len(group_counts) == 1 else ', for k groups'}"
        interval_method = (
            interval_method if is_classical else "were Bayesian, with flat priors on the mean and on its spread"
        )
        yield f"Prediction intervals for a new {unit} {interval_method} {cite('higgins2009')}."


def build_paragraph(study: Study, time_unit: str | None, subjects: str) -> str:
    writer, outcome = ParagraphWriter(time_unit, subjects), study._get_names("outcome")[-1]
    cohort_comparisons = (study._get_comparisons(cohort, outcome) for cohort in study._get_names("cohort"))
    comparisons = next(filter(None, cohort_comparisons), None)
    if comparisons is None:
        raise ValueError(f"The study has no results for outcome {outcome!r}; see its notes.")
    first_comparison = next(iter(comparisons.values()))
    tested_comparisons = comparisons if study.comparisons else {}
    return writer.build_paragraph(
        [
            *_describe_sample(study, first_comparison, writer),
            *_describe_exclusions(study, outcome, writer),
            *_describe_design(study, first_comparison, writer),
            *_describe_fitting(study, comparisons, writer),
            *_describe_per_model(tested_comparisons, lambda result: describe_nested_test(result, writer)),
            *_describe_per_model(comparisons, lambda result: _describe_measures(study, result, writer)),
            *_describe_cutoffs(study, comparisons, writer),
            *_describe_inference(study, outcome, writer),
            *_describe_multiplicity(study, writer),
            *_describe_heterogeneity(study, first_comparison, writer),
        ],
        first_comparison.settings,
    )
