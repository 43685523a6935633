"""The conclusion of a comparison, in one to three sentences.

It is based on the test of the added terms, the AUC and the Brier score. An NRI or IDI never determines it, since
miscalibration alone can increase them. Nor does Harrell's C, which covers the whole follow-up rather than the horizon.
"""

import math
from typing import Literal

from .. import formatting as fmt
from ..messages import format_note
from ..results import BrierDifference, Comparison, Difference, Estimate, HypothesisTest
from .notes import (
    INVALID_INPUT_NOTE_KINDS,
    assumes_held_out_rows,
    collect_comparison_notes,
    get_nested_test_alpha,
    get_note_kind,
    get_remedy_note,
    is_apparent,
    is_untested,
    tests_after_recalibration,
    tests_all_causes,
)
from .rows import format_cell, format_limits, get_distinguishing_decimals, is_identical, is_yes_no

# Smaller changes in the AUC or scaled Brier score are reported as negligible.
MIN_RELEVANT_DIFFERENCE = 0.01
# A slope or observed/expected ratio in this range is not reported as miscalibration.
ACCEPTABLE_CALIBRATION_RANGE = (0.8, 1.25)

type Finding = Literal["better", "worse", "same", "close", "unclear"]

_RANKING_PHRASES = {
    "better": "ranks patients better",
    "worse": "ranks patients worse",
    "same": "ranks patients exactly as the old one does",
    "close": "ranks patients about as well as the old one",
}
_ACCURACY_PHRASES = {
    "better": "its risks are more accurate",
    "worse": "its risks are less accurate",
    "close": "its risks are about as accurate",
    "unclear": "it is not clear that its risks differ in accuracy",
}


def _is_negligible(difference: Estimate) -> bool:
    return all(abs(limit) < MIN_RELEVANT_DIFFERENCE for limit in difference.ci)


def _get_significant_sign(difference: Estimate) -> int:
    """Return the sign of `difference` if its interval excludes 0, otherwise 0."""
    return (difference.ci.low > 0) - (difference.ci.high < 0)


def _classify_difference(sign: int, is_negligible: bool) -> Finding:
    if sign:
        return "better" if sign > 0 else "worse"
    return "close" if is_negligible else "unclear"


def _get_brier(result: Comparison) -> BrierDifference | None:
    return None if is_yes_no(result) or result.settings.scale == "score" else result.brier


def _classify_ranking(result: Comparison) -> Finding:
    if result.auc.estimate == 0 and result.auc.se == 0:
        return "same"
    return _classify_difference(_get_significant_sign(result.auc), _is_negligible(result.auc))


def _get_auc_name(result: Comparison) -> str:
    return "the AUC" if result.design.horizon is None else "the AUC at the horizon"


def _describe_change(measure: Difference) -> str:
    """Return the predicate that describes the change in `measure` from old to new."""
    decimals = get_distinguishing_decimals(measure)
    old, new = (format_cell(e, interval=False, min_decimals=decimals) for e in (measure.old, measure.new))
    return f"stays at {old}" if old == new else f"goes from {old} to {new}"


def _is_significant(result: Comparison, test: HypothesisTest | None) -> bool:
    return test is not None and test.pvalue < 1 - result.settings.confidence_level


def _rejects_nested_test(result: Comparison) -> bool:
    return _is_significant(result, result.likelihood_ratio)


def _describe_missed_level(result: Comparison) -> str:
    """Name the stricter level that an improvement needs, if a significant test of added terms misses it."""
    measure, test = result.auc, result.likelihood_ratio
    level = get_nested_test_alpha(measure.confidence_level, measure.alternative)
    if test and measure.method_record.requires_nested_test and _rejects_nested_test(result) and test.pvalue >= level:
        return f"a claim of improvement needs p < {level:.3g}"
    return ""


def _is_held_out(result: Comparison) -> bool:
    return result.validation is not None and result.validation.kind == "held-out"


def _get_event_test(result: Comparison) -> HypothesisTest | None:
    return next(iter(result.cause_tests.values()), None)


def _describe_nested_test(result: Comparison) -> str:
    test = result.likelihood_ratio
    if test is None or math.isnan(test.pvalue):
        return ""
    significance = "significant" if _rejects_nested_test(result) else "not significant"
    qualifier = " after recalibration" * tests_after_recalibration(result) + " in the training rows" * _is_held_out(
        result
    )
    causes = " for the event and its competitors together" if tests_all_causes(result) else ""
    pvalue = ", but ".join(filter(None, (fmt.format_pvalue_clause(test.pvalue), _describe_missed_level(result))))
    text = f"the added terms are {significance}{causes}{qualifier} ({pvalue})"
    if (event_test := _get_event_test(result)) is None or math.isnan(event_test.pvalue):
        return text
    is_significant = _is_significant(result, event_test)
    conjunction = "and" if is_significant == _rejects_nested_test(result) else "but"
    event_finding = f"{conjunction} {'significant' if is_significant else 'not significant'} for the event alone"
    return f"{text}, {event_finding} ({fmt.format_pvalue_clause(event_test.pvalue)})"


def _describe_significant_difference(ranking: Finding, accuracy: Finding | None) -> str:
    """Return the main finding when `ranking` or `accuracy` differs significantly."""
    if accuracy is None:
        return f"the new model discriminates {ranking} between events and non-events"
    if ranking == accuracy:
        return f"the new model is {ranking}: it {_RANKING_PHRASES[ranking]}, and {_ACCURACY_PHRASES[accuracy]}"
    if ranking == "unclear":
        direction = "more" if accuracy == "better" else "less"
        return f"the new model's risks are {direction} accurate, but its ranking is not clearly different"
    conjunction = "and" if accuracy == "close" else "but"
    text = f"the new model {_RANKING_PHRASES[ranking]}, {conjunction} {_ACCURACY_PHRASES[accuracy]}"
    if accuracy in ("better", "worse"):
        text += f", which suggests {accuracy} calibration"
    return text


def _describe_fit_improvement(result: Comparison) -> str:
    if _is_held_out(result):
        return "the added terms improved the fit to the training rows, but no gain is clear here"
    if tests_all_causes(result) and not _is_significant(result, _get_event_test(result)):
        if any(_is_significant(result, test) for test in result.cause_tests.values()):
            return "the added terms predict a competing event, but no gain is clear for the event itself"
        return "the added terms improve the fit, but perhaps only for a competing event"
    if _describe_missed_level(result):
        return "the added terms may improve the model, but the evidence is too weak to call it better"
    measure = result.auc
    if measure.ci.high < MIN_RELEVANT_DIFFERENCE:
        return f"the added terms improve the fit, but do little or nothing for {_get_auc_name(result)}"
    if tests_after_recalibration(result):
        return "the added terms improve the fit, but the gain in performance is uncertain"
    max_gain = fmt.format_number(measure.ci.high, 2)
    return (
        "the added terms improve the model, but by how much is uncertain: the data allow "
        f"anything from no gain in {_get_auc_name(result)} to a gain of {max_gain}"
    )


def _describe_rate_differences(result: Comparison) -> str:
    """Describe significant rate differences of binary tests; the AUC would mask a trade-off."""
    rates = result.classification.sensitivity, result.classification.specificity
    directions = {
        adjective: "more" if _get_significant_sign(rate) > 0 else "less"
        for adjective, rate in zip(("sensitive", "specific"), rates, strict=True)
        if rate is not None and _get_significant_sign(rate)
    }
    trade_off = len(set(directions.values())) > 1
    text = (" but " if trade_off else " and ").join(
        f"{direction} {rate_adjective}" for rate_adjective, direction in directions.items()
    )
    if trade_off:
        text += ", so the choice depends on which error matters more"
    elif len(directions) == 1:
        other = "specificity" if "sensitive" in directions else "sensitivity"
        text += f", with no clear difference in {other}"
    return text and f"the new test is {text}"


def _describe_main_finding(result: Comparison) -> str:
    measure, brier, ranking = (result.auc, _get_brier(result), _classify_ranking(result))
    if math.isnan(measure.ci.low):
        return "the data are too few to say whether the new model is better"
    if is_yes_no(result) and (text := _describe_rate_differences(result)):
        return text
    accuracy = (
        None if brier is None else _classify_difference(-_get_significant_sign(brier), _is_negligible(brier.scaled))
    )
    is_negligible = (ranking == "same" or _is_negligible(measure)) and (not brier or _is_negligible(brier.scaled))
    measures = f"{_get_auc_name(result)} and the scaled Brier score" if brier else _get_auc_name(result)
    bound = f"any change in {measures} is under {MIN_RELEVANT_DIFFERENCE}"
    is_unconfirmed = tests_after_recalibration(result) and not (_rejects_nested_test(result) or _is_held_out(result))
    if ranking == "better" and is_unconfirmed:  # Recalibration alone leaves the ranking unchanged.
        return "the new model appears to rank patients better, but the test of its added terms does not confirm that"
    if {ranking, accuracy} & {"better", "worse"}:
        text = _describe_significant_difference(ranking, accuracy)
        return f"{text}, though only slightly ({bound})" if is_negligible else text
    if ranking == "same" and accuracy != "close":
        text = f"the new model {_RANKING_PHRASES['same']}"
        return f"{text}, and {_ACCURACY_PHRASES[accuracy]}" if accuracy else text
    if is_negligible:
        return f"there is no more than a negligible difference between the models: {bound}"
    if is_untested(result):
        return "these risks cannot show whether the new model is better without a test of the added terms"
    if _rejects_nested_test(result):
        return _describe_fit_improvement(result)
    return (
        "there is no evidence that the new model is better or worse, but the intervals are too "
        "wide to rule out a relevant difference"
    )


def _describe_evidence(result: Comparison) -> str:
    measure = result.auc
    text = f"{_get_auc_name(result)} {_describe_change(measure)}"
    if not math.isnan(measure.ci.low) and _classify_ranking(result) != "same":
        level = fmt.format_percent(measure.confidence_level)
        text += f" ({level} CI of the change {format_limits(measure)})"
    other = result.concordance
    if other is not None and _get_significant_sign(other) != _get_significant_sign(measure):
        other_finding = ("is lower", "does not clearly differ", "is higher")[_get_significant_sign(other) + 1]
        text += f", while {other.label} over the whole follow-up {other_finding}"
    if brier := _get_brier(result):
        text += f", and the Brier score {_describe_change(brier)}"
    return "; ".join(filter(None, (text, _describe_nested_test(result))))


def _describe_miscalibration(result: Comparison) -> str:
    """Name the model, if any, that is significantly miscalibrated relative to the other."""
    assert result.calibration is not None
    old, new = result.calibration.old, result.calibration.new
    low, high = ACCEPTABLE_CALIBRATION_RANGE
    for name in ("observed_expected", "slope"):
        for model, calibration, other in (("new", new, old), ("old", old, new)):
            if calibration is None:
                continue
            estimate, other_value = getattr(calibration, name), getattr(other, name).estimate if other else 1
            is_significant = estimate.ci.high < min(1, other_value) or estimate.ci.low > max(1, other_value)
            if is_significant and not low <= estimate.estimate <= high:
                value = f"{estimate.label.lower()} {estimate.estimate:.2f}"
                return f"the {model} model is miscalibrated ({value})"
    return ""


def _describe_calibration_effect(result: Comparison) -> str:
    """Describe the contribution of calibration to a significant NRI or IDI."""
    if result.calibration is None:
        return ""
    ranking, miscalibration = _classify_ranking(result), _describe_miscalibration(result)
    estimates_by_name = {"NRI": (result.category_nri, result.diff_nri), "IDI": (result.idi,)}
    signs = {
        name: {_get_significant_sign(e) for e in estimates if e} - {0} for name, estimates in estimates_by_name.items()
    }
    directions = signs["NRI"] | signs["IDI"]
    if not directions or result.settings.scale == "score":
        return miscalibration
    noun = "change" if len(directions) > 1 else "gain" if 1 in directions else "loss"
    subject = f"the {noun} in {fmt.join_with_and(name for name in signs if signs[name])}"
    agrees = {"better": 1, "worse": -1}.get(ranking) in directions
    if ranking == "same" or (miscalibration and not agrees and ranking != "unclear"):
        return ": ".join(filter(None, (f"{subject} comes from calibration, not from ranking", miscalibration)))
    if miscalibration:
        return f"{miscalibration}, and calibration, not ranking, may explain some of {subject}"
    if agrees or _rejects_nested_test(result):
        return ""
    return f"{subject} is not conclusive, since calibration alone can cause one"


def _describe_recalibration_gain(result: Comparison) -> str:
    """Describe how much of a fitted model's significant gain over published risks their recalibration achieves."""
    gain, brier = result.recalibration_gain, result.brier
    if gain is None or brier is None:
        return ""
    published, fitted, sign = ("old", "new", 1) if brier.estimate < 0 else ("new", "old", -1)
    if sign not in (_get_significant_sign(result.auc), -_get_significant_sign(brier)):
        return ""
    total_gain = abs(brier.estimate)
    share = "none" if gain <= 0 else "all" if gain >= total_gain else f"about {gain / total_gain:.0%}"
    amounts = (fmt.format_number(value, fmt.choose_decimals(total_gain)) for value in (gain, total_gain))
    return (
        f"recalibrating the {published} model, which leaves its ranking unchanged, gives {share} of the {fitted} "
        f"model's gain in the Brier score ({' against '.join(amounts)})"
    )


def _describe_rate_changes(result: Comparison) -> str:
    rates = (result.classification.sensitivity, result.classification.specificity)
    return ", and ".join(
        f"{rate.label.lower()} {_describe_change(rate)}"
        + ("" if math.isnan(rate.pvalue) else f" ({fmt.format_pvalue_clause(rate.pvalue)})")
        for rate in rates
        if rate is not None
    )


def _build_in_sample_sentences(result: Comparison) -> list[str]:
    measure, terms = result.auc, result.terms_beyond_chance
    main_finding = (
        "these results cannot show whether the new model predicts better, since the models were "
        f"fitted and evaluated on the same rows ({_get_auc_name(result)} "
        f"{_describe_change(measure)})"
    )
    evidence = _describe_nested_test(result)
    if terms is not None:
        evidence = "the gain in fit is not significant even for a single added term"
        if terms:
            term_limit = "a single term" if terms == 1 else f"up to {terms:,} terms"
            evidence = f"the gain in fit is significant if the new model adds {term_limit}"
    if _is_held_out(result):
        return [main_finding, evidence]
    remedy = f"for a verdict, {format_note(get_remedy_note(result))}"
    if result.validation is None and result.settings.in_sample == "detected":
        remedy += ", with Fixed(column, recalibrate=...) for published models that were only recalibrated"
    return [main_finding, evidence, remedy]


def describe_held_out_condition(result: Comparison, models: str) -> str:
    """Return the condition under which ``result``, which assumes held-out rows, is valid."""
    if result.validation and any(model.scale == "score" for model in result.validation.models):
        return "no fixed score or risk was derived from these rows"
    return "the fixed risks were not fitted to these rows" if result.validation else f"these rows are new to {models}"


def _build_sentences(result: Comparison) -> list[str]:
    if is_identical(result):
        return [f"the two models give identical {result.settings.scale}s, so neither is better"]
    if is_apparent(result):
        return _build_in_sample_sentences(result)
    supplement = _describe_rate_changes(result) if is_yes_no(result) else _describe_calibration_effect(result)
    supplement = "; ".join(filter(None, (supplement, _describe_recalibration_gain(result))))
    main_finding = _describe_main_finding(result)
    if assumes_held_out_rows(result) and not math.isnan(result.auc.ci.low):
        main_finding = f"if {describe_held_out_condition(result, 'both models')}, {main_finding}"
    return [main_finding, _describe_evidence(result), supplement]


def build_conclusion(result: Comparison) -> str:
    sentences = [sentence for sentence in _build_sentences(result) if sentence]
    if any(get_note_kind(note) in INVALID_INPUT_NOTE_KINDS for note in collect_comparison_notes(result)):
        input_warning = "check the input before using these results: the notes say why it looks wrong"
        sentences = [input_warning, f"with the input as given, {sentences[0]}", *sentences[1:2]]
    return " ".join(f"{fmt.capitalize_first(sentence)}." for sentence in sentences)
