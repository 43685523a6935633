"""Frozen LightGBM models on reordered columns, compared with the library on the training order."""

import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import riskcompare as rc
from tests.models.test_estimator import LR, X, Y, fit_model

TRAINING = X.set_axis(["heart rate", "age", "crp"], axis=1)
REORDERED = TRAINING.iloc[:, ::-1]


def make_lightgbm():
    return LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)


FROZEN = FrozenEstimator(make_lightgbm().fit(TRAINING, Y))
ESTIMATORS = {
    "alone": FROZEN,
    "in a pipeline": make_pipeline("passthrough", FROZEN),
    "in a calibrator": CalibratedClassifierCV(FROZEN, cv=2),
    "in a vote": VotingClassifier([("a", FROZEN), ("b", LR())], voting="soft"),
    "in a stack": StackingClassifier([("a", FROZEN), ("b", LR())], cv=2),
    "frozen pipeline": FrozenEstimator(make_pipeline(make_lightgbm()).fit(TRAINING, Y)),
    "frozen search": FrozenEstimator(GridSearchCV(make_lightgbm(), {}, cv=2).fit(TRAINING, Y)),
    "frozen calibrator": FrozenEstimator(CalibratedClassifierCV(make_lightgbm(), cv=2).fit(TRAINING, Y)),
}


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("is_selected", [False, True])
def test_frozen_lightgbm_gets_columns_by_name(kind, is_selected):
    estimator = rc.with_columns(ESTIMATORS[kind], list(REORDERED)) if is_selected else ESTIMATORS[kind]
    fitted = fit_model(estimator, rc.Binary(Y), REORDERED)
    expected = ESTIMATORS[kind].fit(TRAINING, Y).predict_proba(TRAINING)[:, 1]
    assert fitted.predict_risk(REORDERED) == pytest.approx(expected)
    for model in (fitted, fitted.estimator):
        explanation = rc.explain(model, REORDERED[:3])
        assert explanation.values.sum(axis=1).to_numpy() + explanation.base_value == pytest.approx(expected[:3])


def test_unmatched_lightgbm_columns_raise():
    with pytest.raises(ValueError, match="columns that X lacks: 'crp'"):
        fit_model(FROZEN, rc.Binary(Y), TRAINING.rename(columns={"crp": "CRP"}))
    with pytest.raises(ValueError, match="two columns of X as 'heart_rate'"):
        fit_model(ESTIMATORS["frozen search"], rc.Binary(Y), TRAINING.assign(heart_rate=0.0))
    members = [("a", FROZEN), ("b", FrozenEstimator(make_lightgbm().fit(REORDERED, Y)))]
    with pytest.raises(ValueError, match="another column order"):
        fit_model(VotingClassifier(members, voting="soft"), rc.Binary(Y), TRAINING)
