"""Labels and phrases for methods, tests, samples, validation schemes and cut-offs."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

from .. import formatting as fmt
from ..results import Comparison, CutoffSelection, DesignSummary, Estimate, HypothesisTest, MethodRecord, Validation
from ..results.measure_spec import get_measure_spec
from ..results.settings import ModelDescription
from .cutoffs import describe_constraint, describe_group_cutoffs, get_operating_points

CUTOFF_RULE_LABELS = {
    "youden": "the largest Youden index",
    "topleft": "the point closest to the ROC curve's top left corner",
    "f1": "the largest F1 score",
}
PART_LABELS = {"events": "events", "nonevents": "non-events", "old": "old", "new": "new"}

_INTERVAL_RULE_LABELS = {
    "none": "none",
    "withheld": "withheld (in-sample)",
    "identical": "identical models",
    "proportion": "Agresti-Coull",
    "distance": "noise-bounded Wald",
}
_SCHEME_PREFIXES = {
    "refit": "refit ",
    "optimism": "optimism-corrected, ",
    "cv": "cross-validated, ",
    "out-of-fold": "out-of-fold, ",
}


def format_interval_rule(method_record: MethodRecord) -> str:
    if method_record.rule in _INTERVAL_RULE_LABELS:
        return _INTERVAL_RULE_LABELS[method_record.rule]
    if method_record.rule in ("logit", "log"):
        return f"{method_record.rule} {'t' if method_record.uses_t_distribution else 'z'}"
    if method_record.rule == "bootstrap":
        kind = "BCa" if method_record.interval == "bca" else method_record.interval
        kind = f"{kind} stratified" if method_record.stratified else kind
        return f"{kind} bootstrap, {fmt.pluralize(method_record.n_resamples, 'resample')}"
    if method_record.interval == "percentile":
        return "recentred percentile"
    name = "adjusted Wald" if method_record.rule == "adjusted" else "DeLong" if method_record.delong else "Wald"
    return f"{name} t" if method_record.uses_t_distribution else name


@lru_cache(maxsize=256)
def format_method(method_record: MethodRecord) -> str:
    """Return the text of `Estimate.method`."""
    phrases = {
        _SCHEME_PREFIXES.get(method_record.scheme, "") + format_interval_rule(method_record): True,
        "skew-adjusted": method_record.skew_adjusted,
        "cut-off corrected": method_record.cutoff_corrected,
        "pooled": method_record.pooled,
    }
    return append_design(", ".join(filter(phrases.get, phrases)), method_record)


def append_design(text: str, method_record: MethodRecord) -> str:
    """Append to `text` the design features that the method accounts for."""
    design = {
        "Kaplan-Meier" if method_record.censoring == "km" else "IPCW": bool(method_record.censoring),
        "weighted": method_record.weighted,
        "clustered": method_record.clustered,
        "sampling strata": method_record.has_sampling_strata,
    }
    qualifiers = ", ".join(filter(design.get, design))
    return f"{text} [{qualifiers}]" if qualifiers else text


def _format_df(df: float) -> str:
    """Format `df`, which can reach millions if the between-imputation variance is small."""
    return f"{df:.1f}" if df < 1000 else ">999"


def format_statistic(result: HypothesisTest, decimals: int = 3) -> str:
    if result.f_statistic is not None:
        denominator_df = f"{result.denominator_df:.1f}".removesuffix(".0")
        return f"F = {fmt.format_number(result.f_statistic, decimals)} on {result.df} and {denominator_df} df"
    if result.df and math.isfinite(result.denominator_df):  # pooled over imputations
        f = fmt.format_number(result.statistic / result.df, decimals)
        return f"D2 = {f} on {result.df} and {_format_df(result.denominator_df)} df"
    value = fmt.format_number(result.statistic, decimals)
    if math.isfinite(result.denominator_df):
        return f"t = {value} on {_format_df(result.denominator_df)} df"
    return f"z = {value}" if result.df is None else f"{value} on {result.df} df"


def format_test(result: HypothesisTest) -> str:
    sided = "" if result.alternative == "two-sided" else f" (one-sided, {result.alternative})"
    p = fmt.UNDEFINED if math.isnan(result.pvalue) else f"{result.pvalue:.3g}"
    p = "< 1e-300" if result.pvalue == 0 else f"= {p}"
    return f"{result.method}: {format_statistic(result)}, p {p}{sided}"


def format_z_and_p(result: HypothesisTest) -> tuple[str, str]:
    return fmt.format_number(result.statistic, 2), fmt.format_pvalue(result.pvalue)


def format_fmi(estimate: Estimate) -> str:
    return "" if math.isnan(estimate.fmi) else fmt.format_number(estimate.fmi, 2)


def format_direction(measure: str) -> str:
    """Return the suffix for the label of `measure` if lower values are better, otherwise ""."""
    return " (lower is better)" if get_measure_spec(measure).greater_is_better is False else ""


def has_custom_names(names: tuple[str, str]) -> bool:
    return names != ("Old", "New")


_TIME_UNITS = ("second", "minute", "hour", "day", "week", "month", "year")
_MAX_LISTED_CUTOFFS = 8


def describe_time(time: float, unit: str | None = None) -> str:
    """Format `time` as ``5 years`` or ``1 year``, or as ``time 5`` if `unit` is None."""
    value = f"{time:,.6g}"
    if unit is None:
        return f"time {value}"
    singular = unit.removesuffix("s")
    if singular not in _TIME_UNITS:
        return f"{value} {unit}"
    return f"{value} {singular}" if time == 1 else f"{value} {singular}s"


def describe_rows(design: DesignSummary, subjects: str = "rows", unit: str | None = None) -> str:
    text = f"{design.n:,} {subjects} with {fmt.pluralize(design.n_events, 'event')}"
    if design.horizon is not None:
        other_counts = [f"{design.n_censored:,} censored earlier"]
        if design.n_competing:
            other_counts.append(fmt.pluralize(design.n_competing, "competing event"))
        text += (
            f" by {describe_time(design.horizon, unit)}{' after entry' * design.has_entry} ({', '.join(other_counts)})"
        )
    if design.n_clusters:
        text += f", in {design.n_clusters:,} clusters"
    if n_strata := design.n_sampling_strata:
        text += f", from {n_strata:,} sampling {'strata' if n_strata > 1 else 'stratum'}"
    if design.weighted:
        text += ", with sampling weights"
    if design.prevalence is not None:
        text += f", reweighted to a prevalence of {design.prevalence:g}"
    return text


def describe_model_structure(models: Mapping[str, ModelDescription], design: DesignSummary) -> Iterator[str]:
    """Describe the strata, offsets and time scale of the regressions among `models`, which are by name."""
    for field, label in (("strata", "Strata"), ("offsets", "Offset")):
        texts = {name: ", ".join(getattr(model, field)) for name, model in models.items()}
        if len(distinct_texts := set(texts.values())) > 1:
            yield f"{label}: {'; '.join(f'{text or "none"} ({name})' for name, text in texts.items())}."
        elif any(distinct_texts):
            yield f"{label}: {distinct_texts.pop()}."
    if design.has_entry and any(model.kind == "cox" for model in models.values()):
        yield "Cox models use the time scale of entry; the measures use the time since entry."


def describe_validation(validation: Validation, subjects: str = "rows") -> str:
    """Return the noun phrase that follows "evaluated by"."""
    if validation.kind == "cv":
        if validation.splitter:
            return f"cross-validation ({validation.splitter}, {validation.n_splits:,} splits)"
        repeats = validation.n_splits // validation.n_folds
        return f"stratified {validation.n_folds}-fold cross-validation, repeated {repeats} times"
    return {
        "apparent": f"apparent performance, in the {subjects} used for fitting",
        "optimism": "apparent performance, less Harrell's bootstrap estimate of optimism",
        "held-out": f"performance in held-out {subjects}, after fitting to {validation.n_train:,} others",
    }[validation.kind]


def describe_selection_rule(rule: str, selection: CutoffSelection | None, model: str = "") -> str:
    """Return the label of `rule`, with the constraints of `selection`."""
    text = f"{CUTOFF_RULE_LABELS[rule]} of {model} model" if model else CUTOFF_RULE_LABELS[rule]
    minimums = {"sensitivity": selection.min_sensitivity, "specificity": selection.min_specificity} if selection else {}
    constraints = [f"{rate} at least {minimum:g}" for rate, minimum in minimums.items() if minimum]
    return f"{text} among cut-offs with {fmt.join_with_and(constraints)}" if constraints else text


def describe_selection_sample(result: Comparison, subjects: str) -> str:
    """Describe the rows on which data-driven cut-offs were selected."""
    if result.settings.is_subgroup:
        return f"the {subjects} of all subgroups together"
    samples = {"cv": f"each split's training {subjects}", "held-out": f"the training {subjects}"}
    return samples.get(result.validation.kind if result.validation else "", f"these {subjects}")


def describe_cutoff_rule(
    result: Comparison, origin: str, role: str, selection: CutoffSelection | None = None, model: str = ""
) -> str:
    if origin == "operating_point":
        return f"chosen for {describe_constraint(get_operating_points(result)[role])}"
    if origin in CUTOFF_RULE_LABELS:
        return f"chosen by {describe_selection_rule(origin, selection, model)}"
    return "the event rate"


def _describe_cutoff_origin(
    result: Comparison, origin: str, selection: CutoffSelection | None, model: str, subjects: str, role: str = "new"
) -> str:
    if origin in ("given", "yes_no"):
        return "given by the analyst" if origin == "given" else "the higher of two values"
    selection_sample = describe_selection_sample(result, subjects)
    if result.validation and result.validation.kind == "cv":
        selection_sample += " (median shown)"
    rule, n_ties = describe_cutoff_rule(result, origin, role, selection, model), len(selection.ties) if selection else 1
    return f"{rule} in {selection_sample}" + (f" (the lowest of {n_ties:,} tied optima)" if n_ties > 1 else "")


def _join_cutoff_labels(texts: list[str]) -> str:
    if len(texts) > _MAX_LISTED_CUTOFFS:
        return f"{len(texts):,} values from {texts[0]} to {texts[-1]}"
    return fmt.join_with_and(texts)


def describe_cutoffs(result: Comparison, subjects: str = "rows") -> str:
    """Describe the cut-offs and how they were selected."""
    settings, table = result.settings, result.reclassification
    new = describe_group_cutoffs(result.cutoffs) or _join_cutoff_labels(table.cutoff_labels)
    if result.old_cutoffs is None:
        model = f"the {settings.cutoff_chosen_on}"
        selection = result.cutoff_selection or result.old_cutoff_selection
        return f"{new}, {_describe_cutoff_origin(result, settings.cutoff_origin, selection, model, subjects)}"
    old, old_origin = (_join_cutoff_labels(table.old_cutoff_labels), settings.old_cutoff_origin or "given")
    old_origin_text = _describe_cutoff_origin(result, old_origin, result.old_cutoff_selection, "that", subjects, "old")
    new_origin_text = _describe_cutoff_origin(result, settings.cutoff_origin, result.cutoff_selection, "that", subjects)
    if old_origin_text == new_origin_text:
        return f"{old} for the old model and {new} for the new one, each {new_origin_text}"
    return f"{old} for the old model, {old_origin_text}, and {new} for the new one, {new_origin_text}"
