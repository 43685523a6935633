"""Estimators with predict_survival_function, on simulated follow-up."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riskcompare as rc
from riskcompare.data.table import read_table
from riskcompare.models.estimator import Estimator

RNG, N = np.random.default_rng(0), 90
X = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["a", "b"])
TIME, CAUSE = 1 + RNG.exponential(4 * np.exp(-X.a)), RNG.choice(4, N, p=[0.2, 0.5, 0.2, 0.1])
WEIGHT = RNG.uniform(1, 3, N)
ONE_CAUSE = rc.Survival(TIME, CAUSE == 1, horizon=4)


class KaplanMeier(BaseEstimator):
    """Predicts one curve for all rows, with scikit-survival's interface."""

    def fit(self, X, y, sample_weight=None):
        event, time = (y[field] for field in y.dtype.names)
        w = np.ones(len(y)) if sample_weight is None else sample_weight
        self.times_ = np.unique(time)
        hazard = [w[event & (time == t)].sum() / w[time >= t].sum() for t in self.times_]
        self.curve_ = np.cumprod(1 - np.array(hazard))
        return self

    def score(self, X, y):
        return 0

    def predict_survival_function(self, X, return_array=False):
        if return_array:
            return np.tile(self.curve_, (len(X), 1))
        return [SimpleNamespace(x=self.times_, y=self.curve_)] * len(X)


def fit_model(estimator, outcome, data=X):
    model, table = Estimator("new", estimator, 0), read_table("X", data)
    model.check_inputs([table], outcome)
    return model.fit(table, outcome)


def compute_aalen_johansen(cause, weight, horizon):
    survival, risk = 1, 0
    for row in np.argsort(TIME):
        if TIME[row] <= horizon and cause[row]:
            decrement = survival * weight[row] / weight[TIME[row] <= TIME].sum()
            survival, risk = survival - decrement, risk + decrement * (cause[row] == 1)
    return risk


@pytest.mark.parametrize(
    "estimator",
    [
        KaplanMeier(),
        rc.with_columns(make_pipeline(StandardScaler(), KaplanMeier()), ["a"]),
        GridSearchCV(make_pipeline(KaplanMeier()), {}, cv=2),
    ],
)
@pytest.mark.parametrize("cause", [CAUSE == 1, CAUSE])
def test_risks_match_aalen_johansen_at_any_horizon(estimator, cause):
    outcome = rc.Survival(TIME, cause, horizon=4, competing=[2, 3], groups=np.arange(N) // 2)
    fitted = fit_model(estimator, outcome)
    assert fitted.predict_risk(X) == approx(compute_aalen_johansen(cause, np.ones(N), 4))
    for horizon in (0, TIME[1], 1e6):
        assert fitted.predict_risk(X, horizon) == approx(compute_aalen_johansen(cause, np.ones(N), horizon))


def test_weighted_fit_predicts_across_batches():
    outcome = rc.Survival(TIME, CAUSE, horizon=4, competing=[2, 3], sample_weight=WEIGHT)
    risks = fit_model(make_pipeline(KaplanMeier()), outcome).predict_risk(pd.concat([X] * 7))
    assert risks == approx(np.full(7 * N, compute_aalen_johansen(CAUSE, WEIGHT, 4)))


def test_survival_estimator_rejects_binary_outcome():
    with pytest.raises(TypeError, match="survival estimator, but the outcome is binary"):
        fit_model(KaplanMeier(), rc.Binary(CAUSE == 1))


def test_risks_match_scikit_survival():
    pytest.importorskip("sksurv")
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.svm import FastSurvivalSVM
    from sksurv.util import Surv

    search = GridSearchCV(CoxPHSurvivalAnalysis(), {"alpha": [0.1]}, cv=2)
    forest = RandomSurvivalForest(3, random_state=0)
    for estimator, reference in ((search, CoxPHSurvivalAnalysis(0.1)), (forest, forest)):
        fitted = fit_model(rc.with_columns(estimator, ["a", "b"]), ONE_CAUSE)
        curves = reference.fit(X, Surv.from_arrays(CAUSE == 1, TIME)).predict_survival_function(X)
        assert fitted.predict_risk(X) == approx([1 - curve(4) for curve in curves])
        assert fitted.predict_risk(X, 1e6) == approx([1 - curve(TIME.max()) for curve in curves])
        assert not fitted.predict_risk(X, 0.5).any()
    with pytest.raises(TypeError, match="only ranks"):
        fit_model(FastSurvivalSVM(), ONE_CAUSE)
    with pytest.raises(ValueError, match="'days', which is the outcome itself"):
        fit_model(forest, ONE_CAUSE, X.assign(days=TIME * 365.25))
