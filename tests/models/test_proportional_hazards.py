"""`FittedRegression.proportional_hazards`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2
from sklearn.model_selection import KFold

import riskcompare as rc
from riskcompare.models import regression

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
R = json.loads((DATA_DIRECTORY / "updating.json").read_text())["zph"]
DATA = pd.read_csv(DATA_DIRECTORY / "sim_cox.csv")
APPARENT = {"validation": "apparent", "method": "wald", "cutoffs": 0.2}


def fit_model(formula, outcome, data=DATA):
    return rc.compare_estimators(formula, formula, data, outcome, **APPARENT).models.new


def test_cause_specific_tests_agree_with_cox_zph():
    model = fit_model("~ age + stage + marker * sex", rc.Survival(DATA.time, DATA.status, horizon=60, competing=2))
    table = pickle.loads(pickle.dumps(model)).proportional_hazards
    assert table.term.tolist() == 2 * ["age", "stage", "marker", "sex", "marker:sex", "GLOBAL"]
    assert table.cause.tolist() == 6 * ["event"] + 6 * ["competing"]
    assert_allclose(table[["statistic", "df", "pvalue"]], R["plain"] + R["competing"], rtol=1e-5)


def test_strata_offset_and_entry_agree_with_cox_zph():
    model = fit_model(
        "~ stage + marker + strata(sex) + offset(age / 50)", rc.Survival(DATA.time, DATA.event, horizon=60)
    )
    assert_allclose(model.proportional_hazards.set_index("term"), R["strata_offset"], rtol=1e-5)
    outcome = rc.Survival(DATA.age + DATA.time, DATA.event, entry=DATA.age, horizon=20)
    model = fit_model("~ stage + marker + strata(sex)", outcome)
    assert_allclose(model.proportional_hazards.set_index("term"), R["entry"], rtol=1e-5)


def compute_slow_scores(time, status, x, weight, coefficient, transformed_time):
    """Return the Fine-Gray scores of x and x g(t) for untied times. Without status 2 they are Cox's."""
    at_risk = time >= time[:, None]
    uncensored = np.prod(np.where(at_risk, 1, 1 - (status == 0) * weight / (at_risk @ weight)), axis=1)
    hazard = np.where(at_risk, 1, (status == 2) * uncensored[:, None] / uncensored) * weight * np.exp(coefficient * x)
    residuals = (status == 1) * weight * (x - hazard @ x / hazard.sum(axis=1))
    return np.array([residuals.sum(), residuals @ transformed_time])


@pytest.mark.parametrize("is_fine_gray", [False, True])
def test_robust_statistic_agrees_with_numerical_derivatives(is_fine_gray):
    rng, n = np.random.default_rng(0), 120
    x, weight, groups = rng.normal(size=n), rng.uniform(0.5, 2, n), np.arange(n) // 2
    time, status = np.sort(rng.exponential(size=n)), rng.choice([0, 1, 2 * is_fine_gray], n, p=[0.2, 0.5, 0.3])
    outcome = rc.Survival(time, status, horizon=1, competing=2, sample_weight=weight, groups=groups)
    model = fit_model(rc.FineGray("~ x") if is_fine_gray else "~ x", outcome, {"x": x})
    transformed_time = 1 - np.r_[1, np.cumprod(1 - (status == 1) / np.arange(n, 0, -1))[:-1]]

    def compute_scores(weight, step=0):
        return compute_slow_scores(time, status, x, weight, model.coefficients.estimate[0] + step, transformed_time)

    scores = compute_scores(weight)
    slopes = compute_scores(weight, 1e-6) - scores
    influence = np.array([compute_scores(weight * (1 + 1e-6 * (groups == i))) - scores for i in range(n // 2)]) / 1e-6
    expected = scores[1] ** 2 / np.square(influence @ [-slopes[1] / slopes[0], 1]).sum()
    # Fine and Gray's variance linearises the censoring curve as Nelson-Aalen's, not Kaplan-Meier's.
    tolerance = 2e-3 if is_fine_gray else 1e-4
    assert_allclose(model.proportional_hazards.iloc[0, 1:].tolist(), [expected, 1, chi2.sf(expected, 1)], tolerance)


def test_inestimable_and_diverging_columns_have_no_degrees_of_freedom():
    data = DATA.assign(double=2 * DATA.age, rare=(DATA.event == 0) & (DATA.index % 20 == 0))
    table = fit_model(
        "~ age + double + rare", rc.Survival(DATA.time, DATA.event, horizon=60), data
    ).proportional_hazards
    assert table.df.tolist() == [1, 0, 0, 1]
    assert table.pvalue.isna().tolist() == [False, True, True, False]


def test_logistic_model_has_no_test():
    assert fit_model("~ age", DATA.event).proportional_hazards is None


@pytest.mark.parametrize("validation", ["optimism", KFold(3)])
def test_only_reported_fits_are_tested(validation, monkeypatch):
    calls, compute = [], regression.compute_hazard_tests
    monkeypatch.setattr(regression, "compute_hazard_tests", lambda *args: calls.append(1) or compute(*args))
    rc.compare_estimators(
        "~ age", "~ marker", DATA, rc.Survival(DATA.time, DATA.event, horizon=60), validation=validation
    )
    assert len(calls) == 2


def test_pool_combines_tests_by_d2():
    outcome = rc.Survival(DATA.time, DATA.event, horizon=60)
    imputed = [DATA.assign(marker=DATA.marker + scale * DATA.weight) for scale in (-1, 0, 1)]
    results = [rc.compare_estimators([], ["marker"], data, outcome, **APPARENT) for data in imputed]
    rows = (result.models.new.proportional_hazards.iloc[0] for result in results)
    expected = rc.pool(rc.HypothesisTest(statistic=row.statistic, pvalue=row.pvalue, df=1, method="") for row in rows)
    assert rc.pool(results).models.new.proportional_hazards.pvalue[0] == pytest.approx(expected.pvalue)
