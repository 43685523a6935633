"""The batched Cox solver, against R's coxph (tests/data/cox.R) and a reference likelihood."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.sparse import csr_array

from riskcompare.solvers import cox
from riskcompare.solvers.cox import RiskSets
from tests.helpers import load_cox_cohort

TABLE, TERMS, R = load_cox_cohort()
X = TERMS - TERMS.mean(axis=1, keepdims=True)
RISK_SETS = RiskSets(TABLE.time.to_numpy(), TABLE.event.to_numpy() == 1)


def compute_reference_log_likelihood(predictor, time, event, weight):
    total, hazard = 0, weight * np.exp(predictor)
    for t in np.unique(time[event]):
        tied = event & (time == t)
        efron_fractions = np.arange(tied.sum()) / tied.sum()
        at_risk = hazard[time >= t].sum() - efron_fractions * hazard[tied].sum()
        if weight[tied].any():
            total += weight[tied] @ predictor[tied] - weight[tied].mean() * np.log(at_risk).sum()
    return total


@pytest.mark.parametrize("array_type", [np.array, csr_array])
@pytest.mark.parametrize("case", ["plain", "weighted"])
def test_fit_matches_r_coxph(case, array_type):
    weight = TABLE.weight.to_numpy() if case == "weighted" else np.ones(len(TABLE))
    expected = R[case]["new"]
    fit = cox.fit(array_type(X), RISK_SETS, weight[None], np.zeros(5))
    assert fit.coefficients[0] == approx(expected["coefficients"], abs=1e-8)
    assert not fit.separated.any()
    predictor = fit.coefficients @ X
    assert cox.log_likelihood(predictor, RISK_SETS, weight[None]) == approx(expected["log_likelihood"])
    inverse, residuals = cox.linearise_fit(array_type(X), RISK_SETS, weight, fit.coefficients[0])
    assert np.sqrt(np.diag(inverse)) == approx(expected["errors"])
    assert residuals.T[:40] == approx(np.array(R[case]["score_residuals"]), abs=1e-7)
    hazard = cox.compute_baseline_hazard(predictor, RISK_SETS, weight[None])[0, RISK_SETS.times <= 60].sum()
    assert 1 - np.exp(-hazard * np.exp(predictor[0, :40])) == approx(expected["risks"]["60"])


@pytest.mark.parametrize("tied", [True, False])
def test_batched_fit_with_offset_matches_scipy_minimize(tied):
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(2, 60)), rng.normal(size=60)
    time, event = rng.exponential(np.exp(-x[0] - offset)), rng.random(60) < 0.7
    time = np.ceil(4 * time) if tied else time
    counts = rng.multinomial(60, np.full(60, 1 / 60), 4).astype(float)
    fit = cox.fit(x, RiskSets(time, event), counts, np.full(2, 4.0), offset=offset)
    for weight, coefficients in zip(counts, fit.coefficients, strict=True):
        optimum = minimize(
            lambda b, w=weight: -compute_reference_log_likelihood(b @ x + offset, time, event, w), np.zeros(2)
        )
        assert coefficients == approx(optimum.x, abs=1e-5)
    stacked_terms_fit = cox.fit(np.array([x] * 4), RiskSets(time, event), counts, np.zeros(2), offset=offset)
    assert stacked_terms_fit.coefficients == approx(fit.coefficients)


def test_fit_flags_monotone_likelihood():
    weights = np.ones((3, len(TABLE)))
    weights[1, (TABLE.stage == "III") & (TABLE.event == 1)] = 0
    weights[2, TABLE.event == 1] = 0  # with no events there is nothing to fit
    assert cox.fit(X, RISK_SETS, weights, np.zeros(5)).separated.tolist() == [False, True, False]
    time = np.arange(200.0)
    monotone_fit = cox.fit((time[None] - 100) / 58, RiskSets(time, time >= 0), np.ones((1, 200)), np.zeros(1))
    assert monotone_fit.separated[0] and -np.inf < monotone_fit.coefficients[0, 0] < -20


def test_fit_accepts_zero_terms():
    fit = cox.fit(X[:0], RISK_SETS, np.ones((2, len(TABLE))), np.zeros(0))
    assert fit.coefficients.shape == (2, 0) and not fit.separated.any()
