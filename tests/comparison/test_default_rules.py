"""Test each rule of docs/intervals.md for fitted regressions against an independent calculation."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import riskcompare as rc
from riskcompare.evaluation.optimism import _ReplicateMoments
from riskcompare.inference.influence import Moments
from riskcompare.inference.intervals import _compute_moment_percentile_interval
from riskcompare.inference.measure import Measure, StatisticSpec
from riskcompare.inference.options import InferenceOptions
from tests import simulated


@cache
def compare_with_noise(validation):
    table, y, old, new = simulated.make_marker_table(250, noise=30, rng=1)
    return rc.compare_estimators(old, new, table, y, cutoffs=0.3, validation=validation)


@cache
def compare_with_weak_marker():
    table, y, old, new = simulated.make_marker_table(300, effect=0.3, rng=9)
    return rc.compare_estimators(old, new, table, y)


def fit_logistic(terms, y):
    coefficients = np.zeros(terms.shape[1])
    for _ in range(6):
        risk = expit(terms @ coefficients)
        coefficients += np.linalg.solve(terms.T * (risk * (1 - risk)) @ terms, terms.T @ (y - risk))
    return expit(terms @ coefficients)


@pytest.mark.parametrize("validation", ["optimism", "cv"])
def test_harm_is_reported_when_added_terms_are_not_significant(validation):
    result = compare_with_noise(validation)
    brier = result.brier
    assert result.likelihood_ratio.pvalue > 0.05
    assert brier.ci.low > 0 and not brier.second_test
    assert brier.pvalue == approx(2 * stats.t.sf(brier.estimate / brier.se, brier.df))


def test_pool_reports_harm():
    brier = compare_with_noise("cv").brier
    shifted = replace(brier, estimate=brier.estimate + 1e-4, ci=rc.Interval(*np.add(brier.ci, 1e-4)))
    pooled = rc.pool([brier, shifted])
    assert pooled.ci == approx(brier.ci, abs=2e-4) and pooled.ci.low > 0 and pooled.pvalue < 0.05


def test_added_terms_do_not_limit_one_sided_test_of_harm():
    table, y, old, new = simulated.make_marker_table(250, noise=30, rng=1)
    risks = [fit_logistic(np.c_[np.ones(250), table[columns]], y) for columns in (old, new)]
    harm, gain = (rc.brier_difference(y, *risks, added_terms=30, alternative=side) for side in ("greater", "less"))
    assert harm.ci.low > 0 and harm.pvalue < 0.05
    assert gain.ci.high > 0 and gain.pvalue > 0.05


def test_held_out_intervals_equal_those_of_compare_models():
    test_table, test_y, old, new = simulated.make_marker_table(5000, effect=0.3, rng=1)
    table, y, *_ = simulated.make_marker_table(300, effect=0.3, rng=9)
    result = rc.compare_estimators(old, new, table, y, validation=(test_table, test_y), cutoffs=0.3)
    risks = [model.predict_risk(test_table) for model in (result.models.old, result.models.new)]
    expected = rc.compare_models(test_y, *risks, cutoffs=0.3, in_sample=False)
    assert result.likelihood_ratio.pvalue > 0.025 and expected.idi.pvalue < 0.001
    for name in ("auc", "brier", "idi", "diff_nri", "category_nri", "net_benefit", "classification"):
        assert getattr(result, name) == getattr(expected, name), name


def test_non_nested_interval_matches_recentred_percentiles_of_refits():
    table, y, *_ = simulated.make_marker_table(300, effect=1.2, rng=2)
    result = rc.compare_estimators(["x0", "x1"], ["x0", "marker0"], table, y, cutoffs=0.3)
    terms = [np.c_[np.ones(300), table[["x0", column]]] for column in ("x1", "marker0")]
    refitted = []
    for rows in np.random.default_rng(0).integers(300, size=(1500, 300)):
        change = fit_logistic(terms[1][rows], y[rows]) - fit_logistic(terms[0][rows], y[rows])
        refitted.append(change[y[rows] == 1].mean() - change[y[rows] == 0].mean())
    expected = result.idi.estimate + np.quantile(refitted, [0.025, 0.975]) - np.mean(refitted)
    assert result.idi.ci == approx(expected, abs=0.3 * np.std(refitted))
    assert not result.idi.second_test and "percentiles of the refitted values" in result.methods()


@pytest.mark.parametrize("sign", [1, -1])
def test_moment_percentiles_match_gamma_quantiles_and_invert_to_pvalue(sign):
    gamma, quantity = stats.gamma(25), StatisticSpec("idi", "IDI", null=0.0)  # Its skewness is 0.4.
    arguments = sign * gamma.mean(), gamma.std(), InferenceOptions("auto"), np.inf, sign * 0.4
    result = _compute_moment_percentile_interval(quantity, *arguments)
    assert [result.low, result.high] == approx(sorted(sign * gamma.ppf([0.025, 0.975])), abs=0.07 * gamma.std())
    for limit in (result.low, result.high):
        assert _compute_moment_percentile_interval(quantity._replace(null=limit), *arguments).pvalue == approx(0.05)


@pytest.mark.parametrize("correlation", [0.0, 0.8, 0.98])
def test_monte_carlo_error_matches_spread_of_standard_errors(correlation):
    """Each column is an independent run of 300 resamples, whose true standard error is 1."""
    control, noise = np.random.default_rng(0).normal(size=(2, 300, 1000))
    values = correlation * control + np.sqrt(1 - correlation**2) * noise
    moments = _ReplicateMoments(Measure(), values, control)
    errors = np.sqrt(moments.compute_variance(Moments(*np.ones((4, 1000)))))
    assert errors.mean() == approx(1, abs=0.01)
    assert moments.monte_carlo_error.mean() == approx(errors.std(), rel=0.1)
    assert errors.std() == approx(np.sqrt((1 - correlation**4) / 600), rel=0.1)


def test_resampling_continues_for_noisy_errors_and_ignores_other_measures_and_threads():
    table, y, old, new = simulated.make_marker_table(1500, effect=0.1)
    first, second = (
        rc.compare_estimators(old, new, table, y, cutoffs=cutoffs, n_jobs=n_jobs)
        for cutoffs, n_jobs in ((0.3, 1), (0.02, 2))
    )
    assert 4500 / np.sqrt(y.sum()) + 10 < first.settings.n_resamples <= 1000
    assert (first.auc, first.brier, first.idi) == (second.auc, second.brier, second.idi)
    assert first.category_nri.events.estimate == approx(first.classification.sensitivity.estimate)


def test_two_fixed_models_need_only_the_first_batch():
    table, y, *_ = simulated.make_marker_table(1500)
    result = rc.compare_estimators(rc.Fixed("x0"), rc.Fixed("x1"), expit(table), y, cutoffs=0.5)
    assert result.settings.n_resamples == round(4500 / np.sqrt(y.sum()), -1)


def test_pvalue_from_added_terms_is_recorded_and_marked():
    result = compare_with_weak_marker()
    estimate, pvalue = result.diff_nri, 2 * result.likelihood_ratio.pvalue
    assert (estimate.second_test, estimate.pvalue) == ("added_terms", pvalue) and estimate.ci.low <= 0
    for text in (str(result), result.summary(), str(estimate)):
        assert f"{pvalue:.3f}†" in text and text.count("† p (doubled) and any limit of 0") == 1
    table = result.table()
    assert table.loc["Continuous NRI", ["p", "Note"]].tolist() == [f"{pvalue:.3f}†", "† from the test of added terms"]
    assert result.auc.pvalue > pvalue and table.loc["AUC", ["p", "Note"]].tolist() == [f"{result.auc.pvalue:.3f}", ""]


def test_methods_describes_legacy_rules_for_stored_results():
    result = compare_with_weak_marker()
    stored = replace(result, settings=replace(result.settings, has_legacy_rules=True))
    assert "an improvement was called significant only if" in result.methods()
    assert "called a difference significant only if" in stored.methods() and "up to" not in stored.methods()


def test_cutoff_shift_is_the_mean_bootstrap_optimism():
    rng = np.random.default_rng(0)
    y = np.arange(200) < 80
    risk = expit(rng.normal(size=200) + y)
    is_positive, optimism = risk >= risk[y, None], []  # one row for each candidate cut-off
    youden = is_positive[:, y].mean(axis=1) - is_positive[:, ~y].mean(axis=1)
    for counts in rng.multinomial(200, np.full(200, 1 / 200), size=5000):
        resampled = is_positive @ np.where(y, counts / counts[y].sum(), -counts / counts[~y].sum())
        optimism.append(resampled.max() - youden[resampled.argmax()])
    chosen = rc.compare_models(y, risk[::-1], risk, in_sample=False).classification.new.youden
    unshifted = rc.classification_metrics(y, risk, cutoff=chosen.cutoffs[0]).youden
    assert unshifted.ci.low - chosen.ci.low == approx(np.mean(optimism), rel=0.12)
