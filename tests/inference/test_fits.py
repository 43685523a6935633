"""Regressions on arrays, against R (tests/data/cox.R) and statsmodels."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit

import riskcompare as rc
from riskcompare.messages import Note, format_notes
from riskcompare.regression.fit import INESTIMABLE_TERMS_NOTE, fit_terms
from riskcompare.regression.nested_test import compute_nested_test
from tests.helpers import load_cox_cohort

TABLE, TERMS, R = load_cox_cohort()
Y = TABLE.event.to_numpy()
SURVIVAL = {
    "plain": rc.Survival(TABLE.time, Y, horizon=60),
    "weighted": rc.Survival(TABLE.time, Y, horizon=60, sample_weight=TABLE.weight),
    "clustered": rc.Survival(TABLE.time, Y, horizon=60, groups=TABLE.centre),
    "competing": rc.Survival(TABLE.time, TABLE.status, horizon=60, competing=2),
}


def fit_outcome(outcome, x, offset=None):
    """Return the fit and the indices of its rows."""
    design, rows = outcome.build_design()
    return fit_terms(design, x[:, rows], offset=None if offset is None else offset[rows]), rows


def run_uncalibrated_test(outcome, small, large, offset=None):
    fits = fit_outcome(outcome, small, offset)[0], fit_outcome(outcome, large)[0]
    return compute_nested_test(*fits, calibrated=False, seed=0)


@pytest.mark.parametrize("case", SURVIVAL)
@pytest.mark.parametrize(("model", "n_terms"), [("old", 2), ("new", 5)])
def test_cox_matches_r(case, model, n_terms):
    fit, rows = fit_outcome(SURVIVAL[case], TERMS[:n_terms])
    equation, expected = pickle.loads(pickle.dumps(fit.equation)), R[case][model]
    errors = "robust_errors" if case in ("weighted", "clustered") else "errors"
    for i, cause in enumerate(expected.get("causes", [expected])):
        assert equation.coefficients[i] == approx(cause["coefficients"], abs=1e-7)
        assert equation.standard_errors[i] == approx(cause[errors], rel=1e-6)
    for horizon in (24, 60):
        risks = equation.predict_risk(TERMS[:n_terms, :40], horizon)
        assert risks == approx(expected["risks"][str(horizon)], abs=1e-6)
    assert fit.risks == approx(equation.predict_risk(TERMS[:n_terms, rows])) and not fit.fit_warnings


def test_cox_tests_match_r():
    baseline, weighted, clustered, competing = (
        run_uncalibrated_test(outcome, TERMS[:2], TERMS) for outcome in SURVIVAL.values()
    )
    assert (baseline.statistic, baseline.df) == (approx(R["plain"]["likelihood_ratio"], abs=1e-6), 3)
    assert weighted.statistic == approx(R["weighted"]["robust_wald"])
    assert clustered.statistic == approx(R["clustered"]["robust_wald"] * 39 / 40 * 400 / 399)
    old, new = (sum(c["log_likelihood"] for c in m["causes"]) for m in R["competing"].values())
    assert (competing.statistic, competing.df) == (approx(2 * (new - old), abs=1e-6), 6)


@pytest.mark.parametrize("weighted", [False, True])
def test_logistic_matches_statsmodels(weighted):
    weight = TABLE.weight.to_numpy() if weighted else None
    fit, rows = fit_outcome(rc.Binary(Y, sample_weight=weight), TERMS)
    model = sm.GLM(Y, sm.add_constant(TERMS.T), sm.families.Binomial(), var_weights=weight)
    expected = model.fit(tol=1e-13, cov_type="HC0" if weighted else "nonrobust")
    equation = fit.equation
    assert [equation.intercept, *equation.coefficients[0]] == approx(expected.params)
    assert [equation.intercept_standard_error, *equation.standard_errors[0]] == approx(expected.bse)
    assert fit.risks == approx(expected.predict()[rows])
    assert equation.predict_risk(TERMS) == approx(expected.predict())


@pytest.mark.parametrize("outcome", [rc.Binary(Y), *SURVIVAL.values()])
def test_collinear_terms_are_dropped_and_no_terms_are_allowed(outcome):
    padded = np.vstack([np.full(400, 0.1), TERMS[:2], 3 * TERMS[0] - TERMS[1], TERMS[2:]])
    fit, baseline = fit_outcome(outcome, padded)[0], fit_outcome(outcome, TERMS)[0]
    assert np.isnan(fit.equation.coefficients[:, [0, 3]]).all() and fit.fit_warnings == (INESTIMABLE_TERMS_NOTE,)
    assert np.delete(fit.equation.standard_errors, [0, 3], 1) == approx(baseline.equation.standard_errors)
    assert fit.equation.predict_risk(padded) == approx(baseline.equation.predict_risk(TERMS))
    empty = fit_outcome(outcome, TERMS[:0])[0]
    assert np.ptp(empty.risks) == 0 and empty.equation.predict_risk(TERMS[:0]) == approx(empty.risks)
    assert empty.refit(np.ones((2, 400)))[0][1] == approx(empty.risks, abs=1e-3)
    assert compute_nested_test(empty, fit, calibrated=False, seed=0).df == 5 * len(fit.predictors)


@pytest.mark.parametrize("outcome", [rc.Binary(Y), SURVIVAL["plain"], SURVIVAL["weighted"]])
def test_nesting_is_determined_by_column_span(outcome):
    mixed = np.random.default_rng(0).normal(size=(5, 5)) @ TERMS + 7
    expected = run_uncalibrated_test(outcome, TERMS[:2], TERMS).statistic
    assert run_uncalibrated_test(outcome, TERMS[:2], mixed).statistic == approx(expected)
    assert run_uncalibrated_test(outcome, TERMS[:2], TERMS[1:]) is None
    assert run_uncalibrated_test(outcome, TERMS, TERMS[:2]) is None
    assert run_uncalibrated_test(outcome, TERMS, mixed).df == 0
    # An offset is a term whose coefficient is known.
    slope = fit_outcome(outcome, TERMS[4:])[0].equation.coefficients[0, 0]
    fixed = fit_outcome(outcome, TERMS[:0], slope * TERMS[4])[0]
    assert fixed.risks == approx(fit_outcome(outcome, TERMS[4:])[0].risks)
    assert run_uncalibrated_test(outcome, TERMS[:0], TERMS[4:], slope * TERMS[4]).pvalue == approx(1, 1e-5)
    assert run_uncalibrated_test(outcome, TERMS[:0], TERMS[:4], slope * TERMS[4]) is None


@pytest.mark.parametrize("kind", ["binary", "prevalence", "cox", "competing"])
def test_refit_matches_fit_on_resampled_rows(kind):
    rng = np.random.default_rng(1)
    time = TABLE.time.to_numpy() + rng.random(400)

    def outcome(rows, weight):
        if kind in ("binary", "prevalence"):
            prevalence = 0.1 if kind == "prevalence" else None
            return rc.Binary(Y[rows], sample_weight=weight, prevalence=prevalence)
        status = TABLE.status.to_numpy() if kind == "competing" else Y
        return rc.Survival(time[rows], status[rows], horizon=60, competing=2, sample_weight=weight)

    # Rows 0 to 3 are a rare reference level, which has no indicator term.
    x = np.vstack([TERMS, np.arange(400) >= 200, (np.arange(400) >= 4) & (np.arange(400) < 200)])
    sampling = TABLE.weight.to_numpy()
    fit, rows = fit_outcome(outcome(np.arange(400), sampling), x)
    counts = rng.poisson(1, (3, 400)).astype(float)
    counts[:, :4] = [[1], [0], [1]]
    risks, fit_warnings, _ = fit.refit(counts[:, rows])
    assert fit_warnings[INESTIMABLE_TERMS_NOTE] == 1
    for row_counts, refit_risks in zip(counts, risks, strict=True):
        drawn = np.flatnonzero(row_counts)
        direct_fit = fit_outcome(outcome(drawn, (row_counts * sampling)[drawn]), x[:, drawn])[0]
        tolerance = 1e-3 if kind == "competing" else 1e-5
        assert refit_risks == approx(direct_fit.equation.predict_risk(x[:, rows]), abs=tolerance)


@pytest.mark.parametrize("outcome", [rc.Binary(Y), SURVIVAL["plain"], SURVIVAL["competing"]])
def test_identical_rows_tie_and_divergence_warns(outcome):
    fit = fit_outcome(outcome, TERMS[1:4])[0]
    resampled = fit.refit(np.random.default_rng(0).poisson(1, (5, 400)))[0]
    for risks in (fit.risks, fit.equation.predict_risk(TERMS[1:4]), *resampled):
        assert len(np.unique(risks)) == 6
    eventless = (Y == 0) & (np.arange(400) < 30)
    fit, rows = fit_outcome(outcome, np.vstack([TERMS, eventless]))
    note = Note("separation" if isinstance(outcome, rc.Binary) else "monotone_likelihood")
    assert fit.fit_warnings == (note,) and "limits" in format_notes(fit.fit_warnings)[0]
    assert fit.risks[eventless[rows]] == approx(0, abs=1e-7) and fit.equation.standard_errors[0, -1] > 100
    assert fit.refit(np.ones((3, 400)))[1] == {note: 3}


def test_many_level_factor_fits_per_level_rates():
    rng = np.random.default_rng(2)
    level = rng.integers(150, size=1500)
    y = rng.random(1500) < expit(rng.normal(-1, 1, 150)[level])
    x = (level == np.arange(150)[:, None]).astype(float)
    fit, rows = fit_outcome(rc.Binary(y), x)
    rates = np.bincount(level, y) / np.bincount(level)
    assert fit.fit_warnings == (Note("separation"), INESTIMABLE_TERMS_NOTE)
    assert fit.risks == approx(rates[level[rows]], abs=1e-7)
    assert fit.equation.predict_risk(x) == approx(rates[level], abs=1e-7)
    assert run_uncalibrated_test(rc.Binary(y), x[:3].sum(axis=0)[None], x).df == 148
    outcome = rc.Survival(np.ceil(rng.exponential(20, 1500)), y, horizon=10)
    x = np.vstack([rng.normal(50, 10, 1500), x[1:]])
    sparse, dense = fit_outcome(outcome, x)[0], fit_outcome(outcome, x + 1)[0]
    assert sparse.risks == approx(dense.risks, abs=1e-6) and sparse.fit_warnings == dense.fit_warnings
    counts = rng.poisson(1, (1, 1500))
    assert sparse.refit(counts)[0] == approx(dense.refit(counts)[0], abs=1e-3)


@pytest.mark.parametrize(
    ("row_count", "outlier", "cluster_count", "expected_reason"),
    [(1000, 25, None, "outliers"), (40, 1, None, "({events}, under 15)"), (1000, 1, 20, "effectively independent")],
)
def test_calibration_note_gives_its_reason(row_count, outlier, cluster_count, expected_reason):
    rng = np.random.default_rng(1)
    terms = np.array([rng.normal(size=row_count), rng.lognormal(0, 0.3, row_count)])
    terms[1, 0], y = outlier, rng.random(row_count) < 0.25
    outcome = rc.Binary(y, groups=cluster_count and np.arange(row_count) % cluster_count)
    fits = (fit_outcome(outcome, x)[0] for x in (terms[:1], terms))
    (note,) = compute_nested_test(*fits, calibrated=True, seed=0).notes
    assert expected_reason.format(events=y.sum()) in note and ("few" in note) == (outlier == 1)
