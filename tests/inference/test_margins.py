"""Tests against a user-specified null value."""

from functools import partial

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

import riskcompare as rc
from tests import simulated
from tests.helpers import METHODS

Y, OLD, NEW = simulated.make_cohort(120)
PAIRED = {
    "category_nri": partial(rc.category_nri, cutoffs="youden"),
    "diff_nri": rc.diff_nri,
    "idi": rc.idi,
    "median": rc.median_improvement,
    "youden": rc.youden_difference,
    "auc": rc.auc_difference,
    "partial_auc": partial(rc.auc_difference, specificity=(0.5, 1)),
    "sensitivity": partial(rc.sensitivity_difference, specificity=0.8),
    "concordance": rc.concordance_difference,
    "average_precision": rc.average_precision_difference,
    "brier": rc.brier_difference,
    "net_benefit": partial(rc.net_benefit_difference, threshold=0.2),
}
parametrize_paired_measures = pytest.mark.parametrize("measure", PAIRED.values(), ids=PAIRED)


def assert_pvalue_matches_interval(compute_result):
    two_sided = compute_result()
    for alternative in ("two-sided", "greater", "less"):
        for limit in compute_result(alternative=alternative).ci:
            for null in (limit - 1e-4, limit + 1e-4):
                if two_sided.bounds.low + 1e-3 < null < two_sided.bounds.high - 1e-3:
                    result = compute_result(alternative=alternative, null=null)
                    assert (result.pvalue < 0.05) == (not result.ci.low <= null <= result.ci.high)
                    assert (result.null, result.estimate) == (null, two_sided.estimate)


@parametrize_paired_measures
@pytest.mark.parametrize("method", [METHODS[0], METHODS[1], METHODS[3]], ids=["auto", "wald", "bca"])
def test_margins_agree_with_intervals(measure, method):
    assert_pvalue_matches_interval(partial(measure, Y, OLD, NEW, method=method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("score", [NEW, Y + NEW], ids=["usual", "perfect"])
@pytest.mark.parametrize("specificity", [None, (0.8, 1)])
def test_single_auc_pvalue_matches_interval(method, score, specificity):
    assert_pvalue_matches_interval(partial(rc.auc, Y, score, method=method, specificity=specificity))


@pytest.mark.parametrize("effect", [0.0, 1.0])
def test_nested_fit_margins_match_intervals(effect):
    X, y, old, new = simulated.make_marker_table(150, effect=effect)
    fits = rc.compare_estimators(old, new, X, y, validation="apparent").models
    risks = fits.old.predict_risk(X), fits.new.predict_risk(X)
    assert_pvalue_matches_interval(partial(rc.auc_difference, y, *risks, added_terms=1))


def test_wald_pvalues_match_normal_formula():
    single = rc.auc(Y, NEW, null=0.5, method="wald")
    assert single.pvalue == approx(2 * norm.sf((single.estimate - 0.5) / single.se))
    assert np.isnan(rc.auc(Y, NEW).pvalue)
    difference = rc.auc_difference(Y, OLD, NEW, null=-0.05, alternative="greater", method="wald")
    assert difference.pvalue == approx(norm.sf((difference.estimate + 0.05) / difference.se))


@parametrize_paired_measures
def test_identical_models_are_non_inferior_and_not_superior(measure):
    run_test = partial(measure, Y, OLD, OLD, alternative="greater")
    assert [run_test(null=null).pvalue for null in (-0.05, 0, 0.05)] == [0, 1, 1]


def test_margin_applies_only_to_total():
    default, margin = rc.idi(Y, OLD, NEW), rc.idi(Y, OLD, NEW, null=-0.05)
    assert (margin.events, margin.nonevents) == (default.events, default.nonevents)
    table = rc.nri_from_table([[57, 61], [5, 425]], [[455, 9], [177, 56]], null=0.34)
    assert table.pvalue > 0.5 and table.events.pvalue < 0.001


@parametrize_paired_measures
def test_invalid_null_raises(measure):
    with pytest.raises(ValueError, match=r"null must be strictly between.*pass -0\.05"):
        measure(Y, OLD, NEW, null=-5)
    with pytest.raises(TypeError, match="null must be a number"):
        measure(Y, OLD, NEW, null="0.1")
