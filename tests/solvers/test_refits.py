"""Refits by BFGS, by conjugate gradients and with dropped terms, against one Newton fit for each resample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskcompare as rc
from riskcompare.data.validation import check_single
from riskcompare.regression.predictor import FineGrayFamily, build_families, fit_predictor
from riskcompare.solvers import quasi_newton
from riskcompare.solvers.newton import is_sparse

ROW_COUNT = 3000


def simulate_family(kind, rng):
    """Return a family and three covariates in its row order."""
    x = rng.normal(size=(3, ROW_COUNT))
    times = np.array([rng.uniform(1, 30, ROW_COUNT), *rng.exponential([5 * np.exp(-x[0]), 20 + 0 * x[0]])])
    time, status = np.ceil(10 * times.min(axis=0)) / 10, times.argmin(axis=0)
    entry, weight = rng.integers(5, size=ROW_COUNT), rng.uniform(1, 1.5, ROW_COUNT)
    outcome = {
        "logistic": rc.Binary(status == 1, sample_weight=weight),
        "cox": rc.Survival(time, status == 1, horizon=3, sample_weight=weight),
        "stratified": rc.Survival(entry + time, status == 1, entry=entry, horizon=3),
        "fine_gray": rc.Survival(time, status, horizon=3, competing=2),
    }[kind]
    scores = check_single(outcome, np.arange(ROW_COUNT), None, "raise")
    strata = rng.integers(4, size=ROW_COUNT) if kind == "stratified" else None
    family = FineGrayFamily(scores.design) if kind == "fine_gray" else build_families(scores.design, strata)[0]
    return family, x[:, scores.values.astype(int)]


def assert_refits_match_newton(family, x, counts, expected_rank_deficient):
    offset, weights = 0.1 * x[0] ** 2, family.compute_weights(counts)
    predictor = fit_predictor(family, x, offset, family.weight, family.row_mask)
    values, separated, rank_deficient = predictor.refit(weights)
    assert rank_deficient.tolist() == expected_rank_deficient and not separated.any()
    for actual, weight in zip(values, weights, strict=True):
        difference = actual - fit_predictor(family, x, offset, weight, (weight > 0) & family.row_mask).values
        assert_allclose(difference, difference[0] if family.first_term else 0, atol=1e-4)
    return predictor


@pytest.mark.parametrize("kind", ["logistic", "cox", "stratified", "fine_gray"])
@pytest.mark.parametrize("max_bfgs_steps", [15, 1])
def test_large_sample_refits_match_newton(kind, max_bfgs_steps, monkeypatch):
    monkeypatch.setattr(quasi_newton, "_MAX_STEPS", max_bfgs_steps)
    rng = np.random.default_rng(0)
    family, x = simulate_family(kind, rng)
    x[2] = x[2] > 0
    counts = rng.poisson(1, (4, ROW_COUNT)).astype(float)
    counts[0], counts[1] = 1, counts[1] * x[2]  # converged at the start; a constant term
    predictor = assert_refits_match_newton(family, x, counts, [False, True, False, False])
    assert predictor._influence is not None


@pytest.mark.parametrize("kind", ["logistic", "cox", "stratified", "fine_gray"])
def test_sparse_refits_match_newton(kind):
    rng = np.random.default_rng(1)
    family, x = simulate_family(kind, rng)
    levels = rng.integers(60, size=ROW_COUNT)
    x = np.vstack([x[0], x[0] + 1e-3 * x[1], levels == np.arange(1, 60)[:, None]])
    counts = rng.poisson(3, (3, ROW_COUNT)).astype(float)
    counts[1, levels == 7], counts[2, np.isin(levels, [0, 30])] = 0, 0  # Level 0 is the reference.
    assert is_sparse(assert_refits_match_newton(family, x, counts, [False, True, True]).terms)
