"""The batched logistic solver."""

import numpy as np
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit

from riskcompare.solvers import logistic
from tests import simulated


def make_sorted_data(n=200):
    table, y, _, _ = simulated.make_marker_table(n, noise=2, effect=0.6)
    order = np.argsort(-y)
    return sm.add_constant(table.to_numpy()[order]).T, y[order]


def test_batched_fit_matches_statsmodels():
    x, y = make_sorted_data()
    counts = np.random.default_rng(0).multinomial(len(y), np.full(len(y), 1 / len(y)), 8).astype(float)
    fit = logistic.fit(x, y.sum(), counts, np.full(len(x), 3.0))
    for weight, coefficients in zip(counts, fit.coefficients, strict=True):
        expected = sm.GLM(y, x.T, sm.families.Binomial(), freq_weights=weight).fit(tol=1e-12).params
        assert coefficients == approx(expected, abs=1e-8)
    assert not fit.separated.any()


def test_fit_flags_separation_and_converges_to_limiting_risks():
    x, y = make_sorted_data(5000)
    x[-1] = np.arange(len(y)) == 0  # a level that contains a single event
    weights = np.ones((2, len(y)))
    weights[1, 0] = 0
    fit = logistic.fit(x, y.sum(), weights, np.zeros(len(x)))
    assert fit.separated.tolist() == [True, False]
    expected_risks = sm.Logit(y[1:], x[:-1, 1:].T).fit(disp=0).predict()
    risks = expit(fit.coefficients @ x)
    assert risks[0, 0] == approx(1) and risks[:, 1:] == approx(np.array([expected_risks, expected_risks]), abs=1e-7)
