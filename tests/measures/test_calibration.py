"""The distances from the smooth curve, the joint test, the bins and the histogram."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit

import riskcompare as rc
from tests import oracles, simulated

Y, _, RISK = simulated.make_cohort(600)
MISCALIBRATED = expit(0.3 + 1.4 * logit(RISK))


def compute_expected_distances(y, risk, weight):
    """Return ICI, E50 and E90 from a local linear fit at every risk, with span 2/3."""
    distance = []
    for target_risk in risk:
        offset = np.abs(risk - target_risk)
        bandwidth = np.quantile(offset, 2 / 3, weights=weight, method="inverted_cdf")
        kernel = weight * (1 - np.minimum(offset / bandwidth, 1) ** 3) ** 3
        distance.append(abs(np.polyfit(risk - target_risk, y, 1, w=kernel**0.5)[1].clip(0, 1) - target_risk))
    quantiles = np.quantile(distance, [0.5, 0.9], weights=weight, method="inverted_cdf")
    return [np.average(distance, weights=weight), *quantiles]


def get_distances(result):
    return [result.ici, result.e50, result.e90]


@pytest.mark.parametrize("design", ["binary", "weighted", "case-control", "censored"])
def test_distances_match_per_row_local_regression(design):
    outcome, y, weight = Y, Y, np.ones(len(Y))
    if design == "weighted":
        weight = np.random.default_rng(1).uniform(0.2, 3, len(Y))
        outcome = rc.Binary(Y, sample_weight=weight)
    elif design == "case-control":
        weight = np.where(Y, 0.1 / Y.mean(), 0.9 / (1 - Y.mean()))
        outcome = rc.Binary(Y, prevalence=0.1)
    elif design == "censored":
        time, status = simulated.make_follow_up(Y, np.random.default_rng(1))
        outcome = rc.Survival(time, status, horizon=5, censoring="independent")
        y, weight = oracles.compute_censoring_weights(time, status, 5)
    has_weight = weight > 0
    expected = compute_expected_distances(y[has_weight], MISCALIBRATED[has_weight], weight[has_weight])
    actual = [estimate.estimate for estimate in get_distances(rc.calibration(outcome, MISCALIBRATED))]
    assert actual == approx(expected, abs=0.002)


def test_calibration_matches_r_val_prob():
    # rms::val.prob(MISCALIBRATED, Y), whose lowess has the same span
    result = rc.calibration(Y, MISCALIBRATED)
    assert (result.ici.estimate, result.e90.estimate) == approx((0.05518796, 0.0759499), abs=0.002)
    assert (result.test.statistic, result.test.df) == (approx(24.72171, rel=1e-5), 2)
    assert result.test.pvalue == approx(np.exp(-24.72171 / 2), rel=1e-3)


def test_two_distinct_risks_use_observed_event_rates():
    result = rc.calibration([1, 0, 0, 0, 1, 1, 1, 0, 0, 0], [0.1] * 4 + [0.9] * 6)
    assert [estimate.estimate for estimate in get_distances(result)] == approx([0.4 * 0.15 + 0.6 * 0.4, 0.4, 0.4])


@pytest.mark.parametrize("design", ["binary", "censored", "clustered"])
def test_ici_interval_contains_zero_only_if_calibrated(design):
    covered, detected, rejected = [], [], []
    for seed in range(100):
        outcome, _, risk = simulated.make_study(design, 400, seed)
        calibrated, miscalibrated = (rc.calibration(outcome, factor * risk) for factor in (1, 0.6))
        covered.append([calibrated.ici.ci.low == 0, miscalibrated.ici.ci.low < 0.1 < miscalibrated.ici.ci.high])
        detected.append(miscalibrated.ici.ci.low > 0 and miscalibrated.test.pvalue < 0.05)
        rejected.append(calibrated.test.pvalue < 0.05)
    assert np.mean(covered, axis=0).min() >= 0.9
    assert np.mean(detected) > 0.8 and np.mean(rejected) <= 0.1


def test_clustered_joint_test_matches_sandwich_wald():
    groups = np.arange(len(Y)) // 3
    x, binomial = logit(MISCALIBRATED), sm.families.Binomial()
    deviation, influence = [], []
    for terms in (np.ones((len(Y), 1)), sm.add_constant(x)):
        fit = sm.GLM(Y, terms, binomial, offset=x).fit()
        deviation.append(fit.params[-1])
        by_row = fit.model.score_obs(fit.params) @ fit.cov_params()[-1]
        influence.append(np.bincount(groups, by_row))
    expected = deviation @ np.linalg.solve(np.inner(influence, influence), deviation)
    result = rc.calibration(rc.Binary(Y, groups=groups), MISCALIBRATED).test
    assert (result.statistic, result.df) == (approx(expected, rel=0.03), 2)


def test_ici_interval_is_invariant_to_clustered_duplicates():
    duplicated = rc.Binary(np.tile(Y, 5), groups=np.tile(np.arange(len(Y)), 5))
    original, result = (rc.calibration(Y, MISCALIBRATED), rc.calibration(duplicated, np.tile(MISCALIBRATED, 5)))
    assert result.ici.ci == approx(original.ici.ci, abs=0.003)


def test_constant_risk_has_distances_but_no_joint_test():
    result = rc.calibration(Y, np.full(len(Y), 0.4))
    assert result.ici.estimate == approx(0.4 - Y.mean()) and result.ici.ci.low > 0
    assert np.isnan(result.test.pvalue) and "constant" in result.test.notes[0]


@pytest.mark.parametrize(("n_events", "n_bins"), [(8, 3), (55, 5), (300, 10), (560, 4)])
def test_default_bin_count_depends_on_minority_class(n_events, n_bins):
    y = np.arange(len(Y)) < n_events
    assert len(rc.calibration(y, RISK).curve.n) == n_bins
    assert len(rc.calibration(y, RISK, n_bins=12).curve.n) == 12


def test_histogram_is_per_class_with_constant_size():
    curve = rc.calibration(Y, RISK).curve
    for counts, label in zip(curve.histogram, (1, 0), strict=True):
        assert counts == approx(np.histogram(RISK[label == Y], curve.histogram_edges)[0])
    y, _, risk = simulated.make_cohort(20_000)
    assert len(pickle.dumps(rc.calibration(y, risk).curve)) == len(pickle.dumps(curve))


def test_uncorrected_distances_are_labelled_apparent():
    table, y, old, new = simulated.make_marker_table(150)
    result = rc.compare_estimators(old, new, table, y, cutoffs=0.3, validation="optimism", method=rc.Bootstrap(40))
    corrected, apparent = result.calibration.new, result.apparent.calibration.new
    assert corrected.ici.estimate == apparent.ici.estimate
    assert "apparent" in corrected.ici.label and "apparent" in corrected.test.method
    assert set(result.to_frame().query("measure == 'ici'").validation) == {"apparent"}
