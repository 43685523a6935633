"""Test the public functions on common input formats and user errors. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import riskcompare as rc

RNG, N = np.random.default_rng(0), 200
X = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["a", "b"])
RISK = expit(2 * X.a + X.b).to_numpy()
Y = (RNG.random(N) < RISK).astype(int)


def compare_held_out(old, new, data, outcome=Y[120:], **options):
    test = (data[120:], outcome)
    return rc.compare_estimators(old, new, data[:120], Y[:120], validation=test, **options)


def test_masked_values_reach_an_estimator_as_missing():
    missing_mask, model = (RNG.random(X.shape) < 0.1, make_pipeline(SimpleImputer(), LogisticRegression()))
    masked = np.ma.array(np.where(missing_mask, -999, X), mask=missing_mask)
    assert compare_held_out([], model, masked) == compare_held_out([], model, np.where(missing_mask, np.nan, X))


def test_explain_improvement_uses_outcome_horizon():
    late = rc.Survival(RNG.exponential(1 / RISK), np.ones(N), horizon=2)
    early = late.at(0.5)
    cox = rc.compare_estimators(["a"], ["a", "b"], X, late, validation="apparent").models
    risks = [model.predict_risk(X, horizon=0.5) for model in (cox.old, cox.new)]
    explanation = rc.explain_improvement(cox.old, cox.new, X, early, max_background=3)
    assert explanation.idi == approx(rc.idi(early, *risks).estimate)
    fits = rc.compare_estimators(["a"], LogisticRegression(), X, late, validation=KFold(2)).models
    with pytest.raises(ValueError, match=r"no risk at horizon=0\.5"):
        rc.explain_improvement(fits.old, fits.new, X, early)


@pytest.mark.parametrize("model", [rc.Fixed("alive"), rc.Fixed("alive", "intercept")])
def test_fixed_model_warns_on_survival_probabilities(model):
    data = X.assign(alive=1 - RISK)
    result = rc.compare_estimators(model, ["a"], data, Y, validation="apparent")
    study = rc.validate({"published": model}, (data, Y), internal="apparent")
    assert "survival probabilities" in str(result) and "survival probabilities" in str(study)


def test_case_control_risk_scale_is_detected():
    frozen = FrozenEstimator(LogisticRegression().fit(X, Y))
    cases = rc.Binary(Y, prevalence=0.02)
    for result in (
        rc.compare_estimators(frozen, ["a"], X, cases, validation=KFold(2)),
        compare_held_out(["a"], ["a", "b"], X, cases.take(np.arange(120, N))),
    ):
        assert "not the prevalence" in " ".join(result.notes)


@pytest.mark.parametrize("is_observed", [Y == 1, Y == 0])
def test_outcome_determined_missingness_is_target_leakage(is_observed):
    data = X.assign(day=np.where(is_observed, RNG.uniform(0, 900, N), np.nan))
    with pytest.raises(ValueError, match="'day', which is the outcome itself"):
        rc.compare_estimators(["a"], DecisionTreeClassifier(), data, Y)


def test_train_test_overlap_is_detected_with_float32_and_list_columns():
    data = X.assign(codes=[["x"] * (i % 3) for i in range(N)])
    test = data.astype({"a": "float32"})
    assert rc.compare_estimators(["a"], ["b"], data, Y, validation=(test, Y)).settings.in_sample


def test_object_dtype_dates_raise():
    days = pd.date_range("2020", periods=20).date[np.arange(N) % 20]  # As converted from Arrow.
    with pytest.raises(TypeError, match="holds dates"):
        rc.compare_estimators(["a"], ["a", "day"], X.assign(day=days), Y)


def test_frozen_estimator_selects_columns_by_name():
    fitted = LogisticRegression().fit(X, Y)
    result = compare_held_out(FrozenEstimator(fitted), ["a"], X.assign(site="x")[["site", "b", "a"]])
    assert result.auc.old.estimate == approx(rc.auc(Y[120:], fitted.predict_proba(X[120:])).estimate)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"new": LogisticRegression(), "X": X.assign(sex="f")}, "fitting new .*with_columns"),
        ({"new": "~ I(a^2)"}, "a power is written"),
        ({"new": RISK}, "holds numbers, not column names"),
        ({"validation": GroupKFold(2)}, r"Binary\(y, groups="),
        ({"validation": KFold}, "not its class"),
        ({"X": {"a": 1.0, "b": 2.0}}, "equally long columns"),
    ],
)
def test_input_errors_suggest_correction(overrides, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rc.compare_estimators(**{"old": ["a"], "new": ["b"], "X": X, "y": Y} | overrides)


def test_horizons_within_rounding_error_are_equal():
    outcome = rc.Survival(np.random.default_rng(1).exponential(1 / RISK), np.ones(N), horizon=0.3)
    exact, near = (
        rc.compare_estimators(["a"], ["b"], X[:120], outcome.take(range(120)), validation=(X[120:], test))
        for test in (outcome.at(horizon).take(range(120, N)) for horizon in (0.3, 0.1 + 0.2))
    )
    assert near.auc.estimate == approx(exact.auc.estimate)
