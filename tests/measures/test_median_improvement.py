"""The median improvement, on simulated data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import riskcompare as rc
from riskcompare.data.scores import ScoreSet
from riskcompare.data.validation import check_pair
from riskcompare.evaluation.fixed_risks import evaluate_measure
from riskcompare.inference.options import check_options
from riskcompare.measures.median_improvement import MedianImprovement
from tests import oracles, simulated
from tests.helpers import METHODS


def compute_median_improvement(y, old, new, method="auto"):
    score_pair = check_pair(y, old, new, None, "raise")
    return evaluate_measure(MedianImprovement(score_pair), check_options(method, 0.95))


@pytest.mark.parametrize("digits", [1, 15])
@pytest.mark.parametrize("n", [12, 13, 40, 201])
def test_estimate_matches_oracle(n, digits):
    rng = np.random.default_rng(n)
    y, old, new = simulated.make_cohort(n, rng, rate=0.5)
    old, new, weight = old.round(digits), new.round(digits), rng.integers(1, 4, n)
    time, status = simulated.make_follow_up(y, rng, competing=True)
    censored = rc.Survival(time, status, horizon=5, competing=2)
    for outcome, (event, row_weight) in (
        (y, (y, np.ones(n))),
        (rc.Binary(y, sample_weight=weight), (y, weight)),
        (censored, oracles.compute_censoring_weights(time, status, 5)),
    ):
        expected = oracles.compute_median_improvement(*(x[row_weight > 0] for x in (event, old, new, row_weight)))
        assert compute_median_improvement(outcome, old, new).estimate == pytest.approx(expected, abs=1e-12)


def test_batched_weights_and_scores_match_oracle():
    rng = np.random.default_rng(0)
    y, old, new = simulated.make_cohort(60, rng)
    design = check_pair(y, old, new, None, "raise").design
    y, (old, new) = np.sort(y)[::-1], rng.random((2, 4, 60))
    counts = rng.poisson(1.0, (4, 60)).astype(float)

    def compute_expected(scores, weights):
        rows = zip(scores, weights, strict=True)
        return [[oracles.compute_median_improvement(y, old[i], new[i], weight)] for i, weight in rows]

    fixed, refitted = (
        MedianImprovement(ScoreSet(design, {"old": old[i], "new": new[i]}, 0).make_pair()) for i in (0, slice(4))
    )
    assert_allclose(fixed.compute_value(design.compute_weights(counts)), compute_expected([0] * 4, counts))
    assert_allclose(refitted.compute_value(design.compute_weights(counts)), compute_expected(range(4), counts))
    assert_allclose(refitted.compute_value(design.weights), compute_expected(range(4), np.ones((4, 60))))


def test_se_matches_normal_theory():
    """The variance of a normal sample's median is pi / 2 times that of its mean."""
    n, sd = 5000, 0.05
    change = np.tile(norm.ppf((np.arange(n) + 0.5) / n, scale=sd), 2)
    result = compute_median_improvement(np.repeat([1, 0], n), np.full(2 * n, 0.5), 0.5 + change)
    assert result.se == pytest.approx(sd * np.sqrt(np.pi / n), rel=0.02)


@pytest.mark.parametrize("design", ["binary", "competing", "weighted", "clustered"])
def test_interval_has_nominal_coverage(design):
    y, old, new = simulated.make_cohort(400_000)
    true_value = np.median((new - old)[y == 1]) - np.median((new - old)[y == 0])
    intervals = [compute_median_improvement(*simulated.make_study(design, 200, i)).ci for i in range(400)]
    assert 0.92 <= np.mean([low <= true_value <= high for low, high in intervals]) <= 0.98


@pytest.mark.parametrize("method", METHODS)
def test_binary_scores_identical_models_and_two_rows(method):
    y, old, new = simulated.make_cohort(80)
    assert compute_median_improvement(y, 1.0 * (old > 0.2), 1.0 * (new > 0.2), method).estimate == 0
    assert compute_median_improvement(y, old, old, method).pvalue == 1
    assert compute_median_improvement([1, 0], [0.5, 0.5], [0.75, 0.25], method).estimate == 0.5


def test_interval_covers_both_tied_values_adjacent_to_median():
    new = np.repeat([1.0, 0.0, 0.0], [26, 24, 50])
    result = compute_median_improvement(np.repeat([1, 0], 50), np.zeros(100), new)
    assert result.ci.low <= 0 < result.estimate == 1
