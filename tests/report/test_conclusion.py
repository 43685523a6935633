"""The conclusion, on simulated models with known true performance."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import riskcompare as rc
from tests import simulated

Y, OLD, NEW = simulated.make_cohort(3000)
JITTER = np.random.default_rng(1).normal(size=3000)
SMALL_COHORT = simulated.make_cohort(80, rng=2, equal=True)
CASES = {
    "better": ((Y, OLD, NEW), "the new model is better", "calibration"),
    "worse": ((Y, NEW, OLD), "the new model is worse", "better"),
    "identical": ((Y, OLD, OLD), "identical risks", "no evidence"),
    "too few to tell": (SMALL_COHORT, "no evidence", "negligible"),
    "alike": ((Y, NEW, expit(logit(NEW) + 0.02 * JITTER)), "negligible difference", "no evidence"),
    "rescaled": ((Y, 0.6 * NEW, NEW), "IDI comes from calibration, not from ranking", "is better"),
    "old too low": ((Y, 0.6 * OLD, NEW), "old model is miscalibrated", "comes from"),
    "overconfident": ((Y, OLD, expit(6 * logit(NEW))), "better, but its risks are less", "is better"),
    "only bolder": ((Y, NEW, expit(2 * logit(NEW))), "its risks are less accurate", "better"),
    "reversed": ((Y, OLD, 1 - NEW), "Check the input", "is better"),
    "a trade-off": ((Y, NEW > 0.15, NEW > 0.4), "less sensitive but more specific", "evidence"),
    "yes/no tests": ((Y, OLD > 0.3, NEW > 0.3), "Sensitivity goes from", "Brier"),
}


@pytest.mark.parametrize("case", CASES)
def test_conclusion_matches_simulated_scenario(case):
    data, expected_text, forbidden_text = CASES[case]
    result = rc.compare_models(*data)
    assert expected_text in result.conclusion and forbidden_text not in result.conclusion
    assert 1 <= len(re.findall(r"\.(?: |$)", result.conclusion)) <= 3
    assert " ".join(str(result).split()).startswith(result.conclusion)


def test_conclusion_reports_uncertainty_when_auc_ci_contains_zero():
    data = rc.datasets.load_leukemia()
    old = ["wbc", "nodes"]
    result = rc.compare_estimators(old, [*old, "consolidation"], data, data["died"], validation="cv")
    assert result.likelihood_ratio.pvalue < 0.001 and result.auc.ci.low < 0
    assert "by how much is uncertain" in result.conclusion
    assert f"from no gain in the AUC to a gain of {result.auc.ci.high:.2f}." in result.conclusion
    assert "too little" not in result.conclusion


def test_in_sample_conclusion_recommends_added_terms():
    table, y, old, new = simulated.make_marker_table(200, effect=0.8)
    fits = rc.compare_estimators(old, new, table, y, validation="apparent", method="wald").models
    risks = fits.old.predict_risk(table), fits.new.predict_risk(table)
    for method in ("wald", "auto"):
        result = rc.compare_models(y, *risks, method=method)
        assert "cannot show" in result.conclusion and "added_terms" in result.conclusion
        assert f"up to {result.terms_beyond_chance} terms" in result.conclusion
    low, high = result.classical["idi"].ci
    assert f"{low:.3f} to {high:.3f}" in str(result) and "Classical: too optimistic" in str(result)


def test_widened_limit_note_reports_nested_test_alpha():
    table, y, old, new = simulated.make_marker_table(300, effect=0.3, rng=9)
    result = rc.compare_estimators(old, new, table, y)
    assert 0.025 < result.likelihood_ratio.pvalue < 0.05
    footnote = "† p (doubled) and any limit of 0 are from the test of added terms, which must reach p < 0.025"
    assert footnote in " ".join(result.summary().split())
    assert "p < 0.025" in result.methods()
    assert "too weak to call it better" in result.conclusion
    assert "but a claim of improvement needs p < 0.025)" in result.conclusion


def test_identical_models_omit_footnotes():
    text = str(rc.compare_models(Y, OLD, OLD))
    assert not any(phrase in text for phrase in ("fairer", "Intervals:", "Pencina"))


def test_conclusion_gives_the_joint_test_and_that_of_the_event():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["age", "marker"])
    times = rng.exponential(np.exp(-X)).T
    times[1] += 0.95  # the marker affects only the competing event, just before the horizon or later
    y = rc.Survival(times.min(axis=0), times.argmin(axis=0) + 1, horizon=1, competing=2)
    result = rc.compare_estimators(["age"], ["age", "marker"], X, y, validation="cv")
    assert "for the event alone (p = 0.020)" in result.conclusion  # R's anova.coxph gives 0.02002: a type I error.
    assert "competitors together (p < 0.001)" in result.conclusion


def test_footnote_explains_pvalue_bound_from_nested_test():
    table, y, old, new = simulated.make_marker_table(150, effect=0)
    result = rc.compare_estimators(old, new, table, y)
    assert result.idi.pvalue >= min(1, 2 * result.likelihood_ratio.pvalue)
    assert "† p (doubled) and any limit of 0 are from the test of added terms" in str(result)


def test_conclusion_uses_auc_at_horizon_when_concordance_disagrees():
    rng = np.random.default_rng(0)
    age, acute = rng.normal(size=(2, 3000))
    true_risk, long_term_risk = expit(-3 + 0.5 * age + 0.8 * acute), expit(-2.75 + 0.45 * age)
    time = np.where(rng.random(3000) < true_risk, rng.random(3000), 1 + rng.exponential(10 * np.exp(-age)))
    outcome = rc.Survival(np.minimum(time, 14), time < 14, horizon=1)
    result = rc.compare_models(outcome, long_term_risk, true_risk, in_sample=False)
    assert result.concordance.ci.high < 0 < result.auc.ci.low
    assert result.conclusion.startswith("The new model is better")
    assert f"AUC at the horizon goes from {result.auc.old.estimate:.3f}" in result.conclusion
    assert "Harrell's C over the whole follow-up is lower" in result.conclusion
    assert list(result.table().index[:2]) == ["AUC", "Harrell's C"]
    study = rc.compare_many(outcome, {"old": long_term_risk, "new": true_risk}, reference="old", in_sample=False)
    assert 0 < str(study).index("AUC") < str(study).index("Harrell's C over the whole follow-up")


def test_significantly_different_values_are_printed_differently():
    rng = np.random.default_rng(0)
    age, marker = rng.normal(size=(2, 40_000))
    old, new = expit(age - 4.85), expit(age + 0.6 * marker - 5)
    y = rng.random(40_000) < new
    brier_scores = [np.mean((y - risks) ** 2) for risks in (old, new)]
    assert f"{brier_scores[0]:.3f}" == f"{brier_scores[1]:.3f}"
    old_text, new_text = (f"{score:.4f}" for score in brier_scores)
    result = rc.compare_models(y, old, new, cutoffs=0.02, in_sample=False)
    assert result.brier.ci.high < 0 and f"Brier score goes from {old_text} to {new_text}" in result.conclusion
    study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.02, in_sample=False)
    for view in (result, study):
        for text in (str(view), view.summary(), view.table().to_csv()):
            assert re.search(rf"{old_text}\b.*{new_text}\b", text, re.S)
    assert result.table(digits=2).loc["Brier score", "Old"].startswith("0.01 (")
