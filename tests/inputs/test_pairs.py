"""Sums over pairs, against the matrix of all pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riskcompare.data.pairs import ComparablePairs, ConcordantPairs, PairWeights
from tests import oracles


def assert_sums_equal(actual, expected):
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def assert_sums_match_dense_matrix(rng, time, is_case, scores, ranks, n_strata=None):
    """Compare all sums for three resamples of `scores`, whose order and ties are those of `ranks`."""
    n = len(time)
    a, b = rng.random((2, 3, n)) * (rng.random((2, 3, n)) < 0.8)
    is_included = (rng.random(n) < 0.9) | (np.arange(n) == 0)
    rows, strata = np.flatnonzero(is_included), 7 * rng.integers(n_strata or 1, size=n)
    pairs = ComparablePairs(rows, time[rows], is_case[rows], strata if n_strata else None)
    is_comparable = oracles.find_comparable_pairs(time, is_case) * np.outer(is_included, is_included)
    is_comparable = is_comparable * np.equal.outer(strata, strata)
    credit = is_comparable * np.array([oracles.compare_score_pairs(rank) for rank in ranks])
    single, batched = ConcordantPairs(pairs, scores[0]), ConcordantPairs(pairs, scores)
    weights, batched_weights = PairWeights(pairs, a[0], b[0]), PairWeights(pairs, a, b)

    assert_sums_equal(batched_weights.comparable_total, np.einsum("ri,ij,rj->r", a, is_comparable, b))
    assert_sums_equal(single.sum_weights(weights), a[0] @ credit[0] @ b[0])
    assert_sums_equal(single.sum_weights(batched_weights), np.einsum("ri,ij,rj->r", a, credit[0], b))
    assert_sums_equal(batched.sum_weights(batched_weights), np.einsum("ri,rij,rj->r", a, credit, b))
    assert_sums_equal(batched.sum_weights(weights), a[0] @ credit @ b[0])
    for (by_case, by_partner), matrix in (
        (single.sum_weights_by_row(weights), credit[0]),
        ((weights.comparable_by_case, weights.comparable_by_partner), is_comparable),
    ):
        assert_sums_equal(by_case, (matrix @ b[0])[pairs.rows[pairs.cases]])
        assert_sums_equal(by_partner, (a[0] @ matrix)[pairs.rows])


@pytest.mark.parametrize("n_times", [1, 2, 9, 1000])
@pytest.mark.parametrize("n_scores", [1, 3, 10**9])
@pytest.mark.parametrize("n_strata", [None, 1, 3, 40])
def test_sums_match_dense_pair_matrix(n_times, n_scores, n_strata):
    rng = np.random.default_rng(n_times + n_scores)
    for n in (1, 2, 3, 8, 17, 33, 150, 400):
        time, is_case = rng.integers(n_times, size=n), rng.random(n) < rng.uniform(0, 1.1) ** 2
        ranks = rng.integers(n_scores, size=(3, n))
        assert_sums_match_dense_matrix(rng, time, is_case, ranks - 1.0, ranks, n_strata)


@pytest.mark.parametrize("n_strata", [None, 3])
@pytest.mark.parametrize(
    "levels",
    [
        [-1e300, *np.linspace(0, 1, 50)],  # The outlier absorbs the other scores in a difference.
        [0, *(2 + 1e-14 * np.arange(50))],  # Distinct scores that differ only in the bits of the index.
        [-1.7e308, -1, 0, 1.7e308],  # The range overflows.
        [0, 1e-200, 1e-100, 1e-20, 1],
    ],
)
def test_close_and_extreme_scores_keep_their_order_and_ties(levels, n_strata):
    rng = np.random.default_rng(0)
    ranks = rng.integers(len(levels), size=(3, 200))
    scores = np.array(levels)[ranks]
    for perturbed in (scores, np.where(rng.random(scores.shape) < 0.5, scores * (1 + 2e-16), scores)):
        assert_sums_match_dense_matrix(rng, rng.random(200), rng.random(200) < 0.5, perturbed, ranks, n_strata)


def test_signed_zeros_are_tied():
    rng = np.random.default_rng(0)
    scores = rng.choice([-0.0, 0.0, 1.0], (3, 50))
    assert_sums_match_dense_matrix(rng, rng.random(50), rng.random(50) < 0.5, scores, scores)


def test_concordant_count_is_exact_for_large_n():
    """With the halves of the scores' order swapped, only pairs within a half are concordant."""
    half = 40_000
    rows, ones = np.arange(2 * half), np.ones(2 * half)
    pairs = ComparablePairs(rows, rows, ones > 0)
    concordant = ConcordantPairs(pairs, np.roll(-1.0 * rows, half))
    assert concordant.sum_weights(PairWeights(pairs, ones, ones)) == half * (half - 1)
