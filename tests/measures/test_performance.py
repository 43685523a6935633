"""Single-model estimates, and the joint test of several models' AUCs."""

import math

import numpy as np
import pytest
from scipy import stats

import riskcompare as rc
from riskcompare.comparison.performance import (
    check_cohort_estimable,
    evaluate_degenerate_cohort,
    extract_performance,
    index_by_measure,
    iter_single_model_measures,
    run_equal_auc_test,
)
from riskcompare.cutoffs.selection import Cutoffs
from riskcompare.data.scores import Scores
from riskcompare.data.validation import check_score_set
from riskcompare.evaluation.fixed_risks import evaluate_measures
from riskcompare.inference.options import InferenceOptions
from tests import simulated

CUTOFFS = Cutoffs(np.array([0.2]))


def run_joint_test(y, risks, method="auto"):
    return run_equal_auc_test(check_score_set(y, dict(enumerate(risks)), None, "raise"), InferenceOptions(method))


@pytest.mark.parametrize("design", ["binary", "competing", "weighted"])
def test_single_model_estimates_match_paired_estimates(design):
    y, old, new = simulated.make_study(design, 300)
    scores = check_score_set(y, {"old": old, "new": new}, None, "raise").scores["new"]
    single = index_by_measure(
        evaluate_measures(iter_single_model_measures(scores, CUTOFFS), InferenceOptions("auto")).values()
    )
    paired = extract_performance(rc.compare_models(y, old, new, cutoffs=[0.2, 0.4]), "new")
    if design == "competing":
        assert single["concordance"].estimate == pytest.approx(rc.concordance(y, new).estimate)
    assert set(single) | {"concordance"} == set(paired) | {"concordance"}
    for name, expected in paired.items():
        assert (single[name].estimate, *single[name].ci) == pytest.approx((expected.estimate, *expected.ci))


@pytest.mark.parametrize(
    ("outcome", "specificity", "reason"),
    [
        (rc.Binary([0, 0, 0, 0]), 0.25, "no events"),
        (rc.Binary([1, 1, 1, 1]), math.nan, "no non-events"),
        (rc.Survival([1, 2, 3, 4], [1, 0, 1, 0], horizon=9), math.nan, "horizon=9 is past"),
    ],
)
def test_degenerate_cohort_reports_estimable_statistics(outcome, specificity, reason):
    design, rows = outcome.build_design()
    scores = Scores(design, np.array([0.1, 0.3, 0.4, 0.5])[rows], 0.0)
    result = evaluate_degenerate_cohort(
        scores, CUTOFFS, InferenceOptions("bootstrap"), check_cohort_estimable(outcome, design, rows)
    )
    assert math.isnan(result["auc"].estimate)
    assert result["specificity"].estimate == pytest.approx(specificity, nan_ok=True)
    assert all(reason in estimate.notes[-1] for estimate in result.values())


def test_joint_test_matches_delong():
    y, old, new = simulated.make_cohort(200)
    risks = np.round([old, new, simulated.make_cohort(200, 1)[1] / 2 + new / 2], 2)
    psi = (np.sign(risks[:, y == 1, None] - risks[:, None, y == 0]) + 1) / 2
    covariance = np.cov(psi.mean(2)) / y.sum() + np.cov(psi.mean(1)) / (1 - y).sum()
    contrasts = np.array([[1, -1, 0], [0, 1, -1]])
    differences = contrasts @ psi.mean((1, 2))
    expected = differences @ np.linalg.solve(contrasts @ covariance @ contrasts.T, differences)
    for model_risks in (risks, [*risks, risks[1] ** 2, risks[0]]):
        result = run_joint_test(y, model_risks, "wald")
        assert (result.statistic, result.df) == (pytest.approx(expected), 2)
        assert result.pvalue == pytest.approx(stats.chi2.sf(expected, 2))


@pytest.mark.parametrize("method", ["auto", "wald"])
@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_joint_test_of_two_models_equals_paired_test(design, method):
    y, old, new = simulated.make_study(design, 200)
    paired = rc.auc_difference(y, old, new, method=method, in_sample=False)
    assert run_joint_test(y, [old, new], method).pvalue == pytest.approx(paired.pvalue)


def test_joint_test_is_nan_for_identical_rankings():
    y, old, _ = simulated.make_study("weighted", 200)
    result = run_joint_test(y, [old, old**2, old / 2])
    assert math.isnan(result.pvalue) and "rank the rows identically" in result.notes[0]
