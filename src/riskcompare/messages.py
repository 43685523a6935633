"""Notes attached to results, and their message templates.

Besides the standard format specifications, ``{n:#row}`` gives "1 row" or "3 rows", and
``{levels:list}`` gives the reprs of the values. A value that is a `Note` is formatted recursively.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Real
from string import Formatter
from typing import Any, Self

from .formatting import format_values, pluralize
from .stored import stored


@dataclass(frozen=True, init=False)
class Note:
    """An unformatted note: ``kind`` is a key of `TEMPLATES`, and ``values`` are its arguments."""

    kind: str
    values: tuple[tuple[str, Hashable], ...]

    def __init__(self, kind: str, /, **values: Hashable) -> None:
        vars(self).update(kind=kind, values=tuple(values.items()))

    @property
    def topic(self) -> str:
        """A key that is equal for notes that differ only in their numeric values."""
        values = (value for _, value in self.values if not isinstance(value, Real))
        return "|".join([self.kind, *(v.topic if isinstance(v, Note) else str(v) for v in values)])


@stored("NoteText")
class NoteText(str):
    """A formatted note that retains its kind, for ranking by severity, and topic, for `pool`."""

    kind: str
    topic: str

    def __new__(cls, text: str, kind: str = "", topic: str = "") -> Self:
        self = super().__new__(cls, text)
        vars(self).update(text=text, kind=kind, topic=topic or str(text))
        return self


TEMPLATES = {
    "omitted": "{n:#row} with missing values omitted.",
    "zero_weight": "{n:#row} of weight 0 omitted.",
    "reversed": "{name} is lower among the events, but a higher score must mean a higher risk. "
    "Were survival probabilities, or the other class's, passed as risks? If so, pass 1 minus them. "
    "If not, check which label of the outcome is the event.",
    "case_control_scale": "{name} averages near this case-control sample's event rate ({fraction:.3g}), not the "
    "prevalence ({prevalence:.3g}). Only rank-based measures are valid on that scale: add logit({prevalence:.3g}) - "
    "logit({fraction:.3g}) to the risks' logits.",
    "few_design_df": "The sampling design has few degrees of freedom (units minus strata: {df}). Wald and bootstrap "
    "intervals are then too narrow, and only 'auto' corrects for that.",
    "strata_fix_events": "Most events are in sampling strata without non-events, so the event rate is treated as "
    "known, and intervals that depend on it (calibration, Brier score, net benefit) omit its variance. For a "
    "case-cohort sample, pass the whole cohort, with subcohort membership as sampling_strata.",
    "few_clusters": "Only {n} clusters: Wald and bootstrap intervals are too narrow with so few, and only 'auto' "
    "corrects for that.",
    "censoring_on_risks": "Censoring depends on the risks, so its weights come from a Cox model on "
    "them. For Kaplan-Meier weights, pass Survival(censoring='independent').",
    "km_biased": "Censoring depends on the risks, which can bias Kaplan-Meier estimates. Omit estimator='km' to have "
    "it modelled.",
    "extreme_weights": "Censoring weights reach {largest:,.0f}, so a few rows dominate the estimates and intervals "
    "may be too narrow. An earlier horizon would help.",
    "low_follow_up_probability": "{fraction:.0%} of the rows were censored and had under a {probability:.0%} "
    "probability of being followed to the horizon. Weighting cannot fully correct for their censoring; an earlier "
    "horizon would help.",
    # Supplied
    "declared_in_sample": "The risks were declared in-sample",
    "detected_in_sample": "The risks look in-sample, as if fitted to these same rows",
    "no_interval": "{reason}. Overfitting then biases the improvement upwards, so there is no interval or "
    "p-value.{gain} For nested regressions, pass added_terms (how many parameters the new one adds) to get valid "
    "ones; for any models, use compare_estimators. If the risks are held out, pass in_sample=False.",
    "in_sample_interval": "{reason}, so this classical interval is too optimistic.{gain} For a valid one, use "
    "method='auto' with added_terms, or compare_estimators. If the risks are held out, pass in_sample=False.",
    "gain_significant": " The gain in likelihood is statistically significant for up to {n:#added term}.",
    "gain_not_significant": " The gain in likelihood is not statistically significant even for 1 added term.",
    "test_of_added_terms": "{method}: chi-squared {statistic:.4g} on {df} df, p = {pvalue:.2g}.",
    "surrogate_models": "The correction accounts for {n:#added term}, but not for the old model's own terms, so each "
    "model's values remain optimistic. compare_estimators accounts for both.",
    "apparent_value": "The estimate is corrected for the optimism of {n:#added term}; the apparent one is {value:.3g}.",
    "no_nested_test": "The added terms were not tested, so no improvement is claimed: {cause}. Pass the fitted models' "
    "own chi-squared statistic as likelihood_ratio=, or use compare_estimators. For held-out risks, omit "
    "added_terms.",
    "rounded_risks": "the risks are rounded to {unit:g}, which is too coarse to verify the likelihood ratio "
    "(unrounded risks avoid this)",
    "saturated_risks": "{n:#risk} equal 1 to machine precision, so the likelihood ratio cannot be verified (an "
    "earlier horizon avoids this)",
    "not_logistic_fits": "the risks do not solve the score equations of nested logistic regressions on these rows, as "
    "with a penalty (scikit-learn's default; alpha=0 removes it) or weights other than the outcome's",
    "not_cox_fits": "the risks do not solve the score equations of nested Cox models on these rows, as with strata, "
    "delayed entry, a penalty, a parametric model or weights other than the outcome's",
    "not_cause_specific_fits": "with competing events, the risks of Fine-Gray models or of several cause-specific "
    "models do not determine the likelihood ratio",
    "approximate_test": "The risks are rounded, penalised or loosely converged, so the likelihood ratio has an error "
    "of about {error:.2f}. For the exact one, pass likelihood_ratio=.",
    "approximate_robust_test": "Under weights or clusters the risks only approximate the robust test of the added "
    "terms. For the exact one, pass its chi-squared statistic as likelihood_ratio=, or use compare_estimators.",
    "supplied_test_under_design": "Under weights or clusters, likelihood_ratio must be a design-based statistic, such "
    "as a robust Wald chi-squared. An ordinary likelihood ratio gives a p-value that is too small.",
    "classical_with_terms": "The risks are in-sample, so this classical interval is too "
    "optimistic. method='auto' gives a valid one.",
    "surrogate_fit_warning": "The regressions rebuilt from the risks had {warning} in {n:#resample}.",
    # Why risks contradict added_terms.
    "boundary_risks": "they contain risks of exactly 0 or 1 that no regression would give (if they were rounded, pass "
    "them unrounded)",
    "memorised_risks": "they separate events from non-events as only a model that has memorised its rows does, such "
    "as a forest or a regression with separation",
    "wrong_slope": "the {model} model's calibration slope is {slope:.2f}, where such a fit has 1",
    "fits_worse": "the old model's risks are those of the larger regression (are risk_old and risk_new swapped?)",
    "not_nested": "the old model's risks contain information that the new model's lack",
    # Inference
    "undefined": "{label} is NaN: {reason}.",
    "zero_denominator": "its denominator is 0",
    "identical": "The two models' risks are identical.",
    "one_event": "Fewer than two {unit} have an event: some standard errors are NaN.",
    "one_nonevent": "Fewer than two {unit} have no event: some standard errors are NaN.",
    "out_of_range": "{label}: the estimate is outside its range; the sample is too small.",
    "no_variation": "{label}: the rows do not vary, so its standard error cannot be estimated.",
    "no_row_differs": "{label}: the models do not differ on any row. The interval allows for one unobserved row in "
    "favour of each.",
    "single_point": "Where the rows or resamples cannot vary, the interval is that of "
    "method='auto', not a single point.",
    "empty_cell": "{label}: a cell is empty, here or in some resamples, so the interval is that of "
    "method='auto', which adds half a row to each.",
    "redrawn": "{n:#resample} without both events and non-events drawn again.",
    "undefined_in": "{label}: undefined in {n:#resample}, excluded.",
    "few_resamples": "Too few resamples for some limits; they are set to the end of the range.",
    "events_fixed": "{label}: no interval, as stratifying fixes the number of events.",
    "rate_fixed": "Stratifying fixes the event rate, so standard errors of measures that depend on it (predictive "
    "values, Brier score, net benefit) exclude its uncertainty.",
    "negative_slope": "A cross-validated calibration slope below 0 means a model with almost no signal, and its "
    "magnitude is not interpretable: random associations in a training set are reversed in its test fold.",
    # Measures
    "reversed_concordance": "A C-index is clearly below 0.5. A higher score must mean a higher "
    "risk: were survival probabilities, or predicted times, passed as scores?",
    "no_pairs": "no row has longer follow-up than an event",
    "no_pairs_in_strata": "no stratum has an event and a row that is comparable with it",
    "no_relative_idi": "Relative IDI is NaN: the old model's discrimination slope is 0.",
    "weighted_idi": "A weighted IDI has no overall test: adding a constant to every risk would change it.",
    "threshold_of_one": "the threshold is 1",
    "none_positive": "no row is positive",
    "none_negative": "no row is negative",
    "infinite_ratio": "{label} is infinite: there are no {empty}.",
    "calibration_ratio_test": "Likelihood ratio test of intercept 0 and slope 1",
    "calibration_wald_test": "Robust Wald test of intercept 0 and slope 1",
    "calibration_untested": "The joint test is NaN: too few rows or clusters vary.",
    "apparent_curve": "This describes the apparent calibration curve, and is not corrected for "
    "optimism. For that, use validation='cv' or new rows.",
    "no_slope": "the risks are constant, or separate events from non-events",
    "infinite_log_loss": "a risk of exactly 0 or 1 was wrong in {n:#row}. Pass unrounded risks, or clip them, as in "
    "np.clip(risk, 0.001, 0.999)",
    # Comparison
    "assumed_held_out": "The intervals assume held-out risks. If the models were fitted to these "
    "rows, pass added_terms or in_sample=True, or use compare_estimators. If the risks are out-of-fold, pass "
    "folds; if held out, in_sample=False.",
    "single_repeat_nri": "The continuous NRI has no interval: one repeat of cross-validation cannot show how many rows "
    "change direction together between fits. Use several repeats.",
    "in_sample_detected": "These risks look in-sample, as if fitted to these same rows. If they "
    "are not, pass in_sample=False.",
    "in_sample_column": "The risks of a Fixed column look in-sample, as if fitted or recalibrated on these same rows. "
    "Validation cannot correct that. If they are not, use compare_models with in_sample=False.",
    "pass_model": "pass the model itself, or Fixed(column, recalibrate=...) with its original published risks",
    "possibly_recalibrated": "Published models that were only recalibrated on these rows look the same. For those, put "
    "the original risks in X and call compare_estimators(Fixed('old', recalibrate='slope'), Fixed('new', "
    "recalibrate='slope'), X, y).",
    "in_sample_withheld": "The models were fitted to these rows, so differences have no intervals or p-values. For "
    "valid ones, {remedy}; method='wald' or 'bootstrap' gives the classical ones.",
    "in_sample_classical": "The models were fitted to these rows, so these classical intervals and p-values are too "
    "optimistic. For valid ones, {remedy}.",
    "pass_added_terms": "pass added_terms (how many parameters the new regression adds), or use compare_estimators",
    "pass_auto": "pass method='auto'",
    "use_corrected": "use the corrected result that this one belongs to",
    "pass_validation": "pass validation='auto'",
    "shared_cutoff_bias": "The cut-off was selected on the {model} model's scale. The best Youden index gives each "
    "model its own cut-off, and is the fairer comparison.",
    "apparent_tables": "Tables of counts, and curves, are the apparent ones.",
    "second_test_added_terms": "† p{multiple} and any limit of 0 are from the test of added terms, which must reach "
    "p < {level:.3g}.",
    "second_test_missing": "Without a test of the added terms, an improvement has no p, and its interval reaches 0.",
    "second_test_refit": "† p and any limit of 0 are from a stricter test, which accounts for refitting.",
    "second_test_cutoff": "† p and any limit of 0 are from the test without the shift for the chosen cut-off.",
    # Regressions
    "separation": "separation (a combination of columns predicts some rows perfectly; limits were used)",
    "monotone_likelihood": "a monotone likelihood (a hazard ratio tends to 0 or infinity, as for a "
    "level with no events; limits were used)",
    "inestimable_terms": "a missing level or collinear columns (terms that could not be estimated had no effect)",
    "collinear_added_terms": "The added columns are collinear with the old ones, so they add nothing.",
    "calibrated_test": "{reason}, so the test's p-value was calibrated on {n} permutations of the added columns.",
    "few_events": "There are few events or non-events for the number of terms ({count:,}, under {min_count:,})",
    "few_effective_units": "The weights or clusters leave few effectively independent events or non-events "
    "for the number of terms ({count:,}, under {min_count:,})",
    "high_leverage": "An added column has outliers or a rare level",
    "wald_undefined": "The robust Wald test is undefined under separation",
    "wald_separated": "The Wald test is NaN: a column separates the outcomes.",
    "wald_few_clusters": "The Wald test is NaN: there are too few clusters.",
    "elastic_net_not_converged": "an elastic net that did not converge (its last iterate was used)",
    "missing_level": "a missing level (it was assigned an average level's effect)",
    "missing_stratum": "a missing stratum (it was assigned the mean baseline hazard of the others)",
    "zero_baseline": "a risk of 0 (no training row of that stratum or entry had the event within the horizon; "
    "larger strata or a later horizon avoid this)",
    "different_strata": "The models have different strata, so their partial likelihoods are not comparable: there is "
    "no likelihood ratio test, and they are compared as non-nested models.",
    "unsupported_entry": "For {n:#row} of {table}, the horizon after entry extends outside the times at which the "
    "training rows were followed. The hazard is taken as 0 there, so their risks from {model} are too low.",
    "unseen_levels": "{column} has levels that the training rows lack ({levels:list}); {n:#row} received an average "
    "level's effect.",
    "refitted_risks": "{model} refits {column!r} as a predictor, which hides any miscalibration. If it contains a "
    "model's risks, pass Fixed({column!r}) to evaluate them without refitting.",
    "no_competing_event": "{model} is a Fine-Gray model, but no training row has a competing event, so it is a Cox "
    "regression. If a status code is a competing event, declare it in Survival(competing=).",
    # Estimators
    "frozen": "{name} is frozen, not refitted: its results are valid only if it was not trained on these rows.",
    "early_stopping_splits_clusters": "{name} stops early on rows that it holds out without regard to clusters, so it "
    "may stop too late. Tune its iterations in a search instead.",
    # Validation
    "untested": "{n:,} of {total:,} rows were in no test set.",
    "resample_fit_warning": "{model}: in {n:,} of {total:,} {unit}, {warning}.",
    "full_fit_warning": "{model}: in the fit to all rows, {warning}.",
    "in_training_set": "Training set: {note}",
    "partly_corrected": "Only the comparisons of {models} are corrected for optimism, so the other models are "
    "comparable only with the reference's apparent values. Give added_terms for every model, or use validate.",
    "train_test_overlap": "{n:,} of the test rows are copies of training rows, so every estimate of performance is "
    "optimistic. Test on other patients, or use internal validation.",
    "cutoff_overlap": "{n:,} of the test rows are copies of training rows. The risks are fixed, so only the measures "
    "at a cut-off chosen on the training rows, such as Youden's index, are optimistic.",
    # Studies
    "short_follow_up": "Nothing can be estimated: horizon={horizon:g} is past the last follow-up.",
    "missing_class": "There are no {class_name}, so measures that need them are NaN and no models are compared.",
    "one_class_folds": "In {n:,} of {total:,} folds there are no events or no non-events. The AUC and the C index are "
    "computed within folds, and omit those rows; the other measures include them.",
    "no_two_class_fold": "No fold has both events and non-events, so no models are compared.",
    "without_site": "With {sites} held out: {note}",
    "score_scale": "{name} is a score, so it has no calibration, Brier score or net benefit, and the differences in "
    "these, the continuous NRI and the IDI are omitted.",
    "joint_bonferroni": "Test that all AUCs are equal (Bonferroni, against the reference)",
    "shared_clusters": "Some clusters or sampling strata have rows in several levels of {by}, but the test and the "
    "summary across levels take these as independent. If a cluster's rows are correlated, the test loses power and the "
    "summary's interval is too narrow. Shared strata have the opposite effect.",
    "subgroups_in_sample": "The models were fitted to these rows, so their values in subgroups are optimistic, and by "
    "default their differences there have no intervals. For those, pass held-out or cross-validated risks.",
    "pass_terms_or_validate": "pass added_terms (how many parameters each regression adds), or use validate",
    "single_model_in_sample": "The model was fitted to these rows, so its values are optimistic. To correct them, use "
    "validate with internal='auto'.",
    "pass_held_out": "use held-out or cross-validated risks",
    "pass_internal": "pass internal='auto'",
    "joint_wald": "joint Wald test",
    "joint_hotelling": "joint Wald test, referred to Hotelling's distribution",
    "joint_in_sample": "The joint test is withheld: it is not valid for models that were fitted to these rows.",
    "joint_no_variation": "There is no joint test: the models rank the rows identically, or the rows are too few.",
    # Pooling
    "some_imputations": "In {n} of {m} imputations: {note}",
    "varying_imputations": "In imputation {first}, and likewise in {others:#other}: {note}",
    "interpolated_point": "The cut-offs do not reach the operating point exactly. Rates and the category NRI are "
    "interpolated to it, as if a random share of any tied rows were positive; counts are not. For the rates at the "
    "cut-offs, pass those as numbers.",
    "cutoffs_by_imputation": "Each imputation selected its own cut-offs and was evaluated at them. The median cut-off "
    "is shown.",
    "missing_imputation_interval": "{label}: {n} of {m} imputations give no interval, so none is pooled.",
    "rows_by_imputation": "The imputations put from {least:,} to {most:,} rows in this subgroup, "
    "as if by were imputed too.",
    "events_by_imputation": "The imputations have from {least:,} to {most:,} events, as if the "
    "outcome were imputed too. The mean number is shown.",
    # Screening
    "marker_unreadable": "Not tested: {reason}",
    "marker_missing": "Not tested: missing in every row.",
    "marker_no_events": "Not tested: its complete rows lack events, non-events or a second cluster.",
    "marker_constant": "Not tested: constant.",
    "marker_collinear": "Not tested: collinear with the base model.",
    "marker_separated": "No ratio: its coefficient tends to infinity (separation), as when a few extreme values "
    "have no events, or the marker is a copy of the outcome.",
    "marker_not_validated": "No change in C: its complete held-out rows lack events, non-events or a second cluster.",
    # Planning
    "pilot_uncertain": "The pilot's difference is itself uncertain ({level} CI {low} to {high}), and so is the sample "
    "size. Consider passing difference=, the smallest clinically important difference.",
    "pilot_favours_old": "The pilot favours the old model, so this is the size that would show "
    "the new one to be worse.",
    "pilot_in_sample": "These risks come from models fitted to the pilot's rows, so only their "
    "variance was used, and not their difference.",
    "plan_is_small": "With {n} in the rarer class the normal approximation is inaccurate, and the power may be below "
    "the target.",
}


class _NoteFormatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Note):
            return format_note(value)
        if format_spec.startswith("#"):
            return pluralize(value, format_spec[1:])
        return format_values(value) if format_spec == "list" else format(value, format_spec)


def format_note(note: Note) -> str:
    text = _NoteFormatter().format(TEMPLATES[note.kind], **dict(note.values))
    return NoteText(text, note.kind, note.topic)


def format_notes(notes: Iterable[Note]) -> tuple[str, ...]:
    """Format `notes` in order, dropping duplicates."""
    return tuple(dict.fromkeys(map(format_note, notes)))
