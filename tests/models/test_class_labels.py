"""Classifiers under each outcome coding, compared with direct fits to 1 for the event."""

import pickle

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from pytest import approx
from sklearn import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import riskcompare as rc
from tests.models.test_estimator import LR, TEXT, X, Y, fit_model

BOOSTING = {"n_estimators": 3, "n_jobs": 1, "scale_pos_weight": 3, "monotone_constraints": (1, 1, 0)}
LABELS = [("living", "dead"), ("no", "yes"), (1, 0), (1, 2)]  # non-event, event
FACTORIES = {  # of the non-event label and the event label
    "lightgbm": lambda *_: LGBMClassifier(verbose=-1, **BOOSTING),
    "xgboost": lambda *_: XGBClassifier(**BOOSTING),
    "calibrated": lambda *_: CalibratedClassifierCV(LGBMClassifier(verbose=-1, **BOOSTING), cv=2),
    "histogram": lambda *_: make_pipeline(HistGradientBoostingClassifier(max_iter=3, monotonic_cst=[1, 1, 0])),
    "class_weight": lambda nonevent, event: LGBMClassifier(verbose=-1, class_weight={event: 4}, **BOOSTING),
    "vote": lambda nonevent, event: VotingClassifier([("a", LR(class_weight={event: 4}))], voting="soft"),
    "grid": lambda nonevent, event: GridSearchCV(
        LR(), {"class_weight": [{nonevent: 9}, {event: 9}]}, scoring="recall", cv=2
    ),
    "scorer": lambda nonevent, event: GridSearchCV(
        LR(), {"class_weight": [{nonevent: 9}, {event: 9}]}, scoring=make_scorer(recall_score, pos_label=event), cv=2
    ),
    "priors": lambda nonevent, event: GaussianNB(priors=[0.9, 0.1] if nonevent < event else [0.1, 0.9]),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", FACTORIES)
def test_event_is_the_positive_class(kind, labels):
    expected = FACTORIES[kind](0, 1).fit(X, Y).predict_proba(X)[:, 1]
    fitted = fit_model(FACTORIES[kind](*labels), rc.Binary(np.array(labels)[Y], pos_label=labels[1]))
    assert fitted.predict_risk(X) == approx(expected)


@pytest.mark.parametrize("labels", LABELS)
def test_study_estimators_predict_the_outcome_labels(labels):
    y, model = np.array(labels)[Y], make_pipeline(LR())
    outcome, expected = rc.Binary(y, pos_label=labels[1]), clone(model).fit(X, y)
    study = rc.validate({"new": model}, (X, outcome), {"test": (X + 1, outcome)}, internal=None, cutoff=0.5)
    fitted = pickle.loads(pickle.dumps(study)).estimators["new", "outcome"]
    assert fitted.classes_.tolist() == expected.classes_.tolist() and (fitted.predict(X) == expected.predict(X)).all()
    for method in ("predict_proba", "predict_log_proba", "decision_function"):
        assert getattr(fitted, method)(X) == approx(getattr(expected, method)(X))
    assert clone(fitted).fit(X, y).predict_proba(X) == approx(expected.predict_proba(X))
    assert fitted[-1].coef_ == approx(LR().fit(X, Y).coef_) and fitted.n_features_in_ == 3
    risk = LR().fit(X, Y).predict_proba(X)[:, 1]
    assert fit_model(FrozenEstimator(fitted), outcome).predict_risk(X) == approx(risk)
    assert rc.explain(fitted, X[:4], pos_label=labels[1]).base_value == approx(risk[:4].mean())
    gain = rc.explain_improvement(expected, fitted, X, outcome, max_background=2)
    assert gain.idi == approx(0, abs=1e-9)


def test_ambiguous_class_weight_raises():
    with pytest.raises(TypeError, match=r"class_weight=\{1: 4\}. Use the outcome's labels"):
        fit_model(LR(class_weight={1: 4}), rc.Binary(TEXT, pos_label="dead"))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("ensemble", [VotingClassifier([], voting="soft"), StackingClassifier([], cv=2)])
def test_learner_beside_a_frozen_classifier_has_the_event_as_positive_class(ensemble, labels):
    def make_ensemble(y):
        members = [("a", FrozenEstimator(LR().fit(X, y))), ("b", FACTORIES["lightgbm"]())]
        return clone(ensemble).set_params(estimators=members)

    y, expected = np.array(labels)[Y], make_ensemble(Y).fit(X, Y).predict_proba(X)[:, 1]
    fitted = fit_model(make_ensemble(y), rc.Binary(y, pos_label=labels[1]))
    assert fitted.predict_risk(X) == approx(expected) and fitted.estimator.classes_.tolist() == sorted(labels)
