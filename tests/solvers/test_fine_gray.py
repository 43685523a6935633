"""The Fine-Gray model, and the recalibration of `Fixed` risks under competing events."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.model_selection import KFold

import riskcompare as rc
from riskcompare.regression.fit import fit_terms
from riskcompare.regression.predictor import FineGrayFamily
from riskcompare.solvers import cox
from riskcompare.solvers.fine_gray import SubdistributionRiskSets

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
R = json.loads((DATA_DIRECTORY / "fine_gray.json").read_text())
TIED, COMPETING = (pd.read_csv(DATA_DIRECTORY / f"sim_{name}.csv") for name in ("cox", "competing"))
TERMS = np.array([TIED.age, TIED.sex == "male", TIED.marker], dtype=float)
TIME, STATUS = TIED.time.to_numpy(float), TIED.status.clip(upper=2).to_numpy()
APPARENT = {"validation": "apparent", "method": "wald", "cutoffs": 0.2}


def fit_fine_gray(time, status, x, horizon=60, **options):
    design, rows = rc.Survival(time, status, horizon=horizon, competing=2, **options).build_design()
    return fit_terms(design, x[:, rows], families=[FineGrayFamily(design)]), rows


def make_outcome(data=COMPETING, horizon=5, **options):
    return rc.Survival(data.time, data.status, horizon=horizon, competing=2, **options)


def test_fit_agrees_with_crr_under_ties():
    equation = fit_fine_gray(TIME, STATUS, TERMS)[0].equation
    assert_allclose(equation.coefficients[0], R["tied"]["coefficients"], rtol=1e-7)
    assert_allclose(equation.standard_errors[0], R["tied"]["se"], rtol=1e-7)
    assert_allclose(equation.predict_risk(TERMS[:, :20]), R["tied"]["risks"], rtol=1e-7)


def test_tied_example_agrees_with_hand_calculation():
    # One of the 5 rows at risk at time 2 is censored, so the competing event has weight 4/5 at time 3.
    # With r = exp(b), the risk sets sum to 3r + 3 at time 2 and 1.8r + 2 at time 3, which has two events.
    # The score equation 2 = r / (r + 1) + 3.6r / (1.8r + 2) is 1.8r^2 - 2r - 4 = 0.
    time, status, x = [1, 2, 2, 3, 3, 4], [2, 0, 1, 1, 1, 0], np.array([[1.0, 0, 1, 1, 0, 0]])
    ratio = (2 + np.sqrt(4 + 4 * 1.8 * 4)) / 3.6
    baseline = 1 / (3 * ratio + 3) + 2 / (1.8 * ratio + 2)
    equation = fit_fine_gray(time, status, x, horizon=3)[0].equation
    assert_allclose(equation.coefficients, [[np.log(ratio)]])
    assert_allclose(equation.predict_risk(np.array([[0.0, 1]])), 1 - np.exp(-baseline * np.array([1, ratio])))


def test_weights_and_resample_counts_equal_repeated_rows():
    rng = np.random.default_rng(0)
    weights, counts = rng.integers(1, 4, len(TIME)), rng.poisson(1, (3, len(TIME)))
    counts[0, np.quantile(TIME[STATUS == 0], 0.5) <= TIME] = 0  # G reaches 0 before the last row.
    counts[0, (TIME[counts[0] > 0].max() == TIME) & (STATUS > 0)] = 0
    horizon = 12
    fit, rows = fit_fine_gray(TIME, STATUS, TERMS, horizon, sample_weight=weights)
    risks = [fit.risks, *fit.refit(counts[:, rows])[0]]
    for actual, frequencies in zip(risks, [weights, *(weights * counts)], strict=True):
        repeated = np.repeat(np.arange(len(TIME)), frequencies)
        equation = fit_fine_gray(TIME[repeated], STATUS[repeated], TERMS[:, repeated], horizon)[0].equation
        assert_allclose(actual, equation.predict_risk(TERMS[:, rows]), atol=1e-6)


def test_sparse_terms_give_the_dense_fit():
    risk_sets, weight = SubdistributionRiskSets(TIME, STATUS == 1, STATUS == 2), np.ones((1, len(TIME)))
    fit = cox.fit(csr_array(TERMS), risk_sets, weight, np.zeros(3))
    assert_allclose(fit.coefficients[0], R["tied"]["coefficients"], rtol=1e-6)


@pytest.mark.parametrize("recalibrate", ["intercept", "slope"])
def test_recalibration_agrees_with_crr_at_each_horizon(recalibrate):
    X = COMPETING.assign(early=COMPETING.new)
    model = rc.Fixed({2: "early", 5: "new"}, recalibrate)
    fitted = rc.compare_estimators(rc.Fixed("old"), model, X, make_outcome(), **APPARENT).models.new
    for horizon, expected in R["recalibrated"].items():
        assert_allclose(fitted.predict_risk(X[:20], int(horizon)), expected[recalibrate]["risks"], rtol=1e-7)


def test_recalibration_agrees_with_finegray_and_coxph_under_ties():
    X = COMPETING.assign(time=np.ceil(COMPETING.time) - (COMPETING.status == 0) / 2)
    fitted = rc.compare_estimators(rc.Fixed("old"), rc.Fixed("new", "slope"), X, make_outcome(X), **APPARENT).models.new
    assert_allclose(fitted.predict_risk(X[:20]), R["efron_risks"], rtol=1e-6)


@pytest.mark.parametrize("recalibrate", ["intercept", "slope"])
def test_recalibration_preserves_true_risks(recalibrate):
    rng = np.random.default_rng(0)
    age, marker = rng.normal(size=(2, 20_000))
    hazards = np.array([0.05 * np.exp(age + marker / 2), 0.08 * np.exp(1.2 * age)])
    times = np.vstack([rng.uniform(1, 30, len(age)), rng.exponential(1 / hazards)])
    risk = hazards[0] / hazards.sum(axis=0) * -np.expm1(-2 * hazards.sum(axis=0))
    X = pd.DataFrame({"time": times.min(axis=0), "status": times.argmin(axis=0), "risk": risk})
    models = rc.Fixed("risk"), rc.Fixed("risk", recalibrate)
    result = rc.compare_estimators(*models, X, make_outcome(X, 2), **APPARENT)
    assert np.abs(result.models.new.predict_risk(X) - risk).mean() < 0.006
    assert result.calibration.new.observed_expected.estimate == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("scheme", ["optimism", "cv", "held-out"])
def test_each_scheme_corrects_underestimated_risks(scheme, weighted):
    X = COMPETING.assign(halved=COMPETING.new / 2)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X)) if weighted else None
    outcome = make_outcome(sample_weight=weights)
    test_rows = X.assign(time=X.time * 0.999)
    validation = {"cv": KFold(5), "held-out": (test_rows, make_outcome(test_rows, sample_weight=weights))}.get(
        scheme, scheme
    )
    models = rc.Fixed("halved"), rc.Fixed("halved", "slope")
    result = rc.compare_estimators(*models, X, outcome, cutoffs=0.3, validation=validation)
    assert result.calibration.old.observed_expected.estimate > 1.5
    assert result.calibration.new.observed_expected.estimate == pytest.approx(1, abs=0.05)
    assert "Fine-Gray model" in result.methods()


def test_nested_recalibrations_get_the_robust_wald_test_of_crr():
    models = rc.Fixed("new", "intercept"), rc.Fixed("new", "slope")
    test = rc.compare_estimators(*models, COMPETING, make_outcome(), **APPARENT).likelihood_ratio
    expected = R["recalibrated"]["5"]["slope"]
    assert test.method.startswith("Robust Wald")
    assert test.statistic == pytest.approx(((expected["coefficients"] - 1) / expected["se"]) ** 2, rel=0.01)


def test_fine_gray_and_cox_models_are_not_nested():
    models = rc.Fixed("new", "slope"), "~ log(-log(1 - new)) + old"
    result = rc.compare_estimators(*models, COMPETING, make_outcome(), **APPARENT)
    assert result.likelihood_ratio is None
    with pytest.raises(ValueError, match="cannot be for both horizon=5"):
        result.models.old.predict_risk(COMPETING, 8)


def test_validate_and_pool_use_the_fine_gray_model():
    models = {"published": rc.Fixed("new"), "updated": rc.Fixed("new", "slope")}
    test_rows = COMPETING.assign(time=COMPETING.time * 0.999)
    cohorts = {"external": (test_rows, make_outcome(test_rows))}
    study = rc.validate(models, (COMPETING, make_outcome()), cohorts, internal=None, cutoff=0.3)
    pooled = rc.pool([study.comparison("updated", "external")] * 2)
    assert "Fine-Gray model" in study.methods()
    assert "Fine-Gray model" in pooled.methods()
    assert_allclose(pooled.models.new.predict_risk(COMPETING[:20]), R["recalibrated"]["5"]["slope"]["risks"], rtol=1e-7)
