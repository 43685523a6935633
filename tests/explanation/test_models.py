"""Column matching and attribution for every type of fitted model."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import riskcompare as rc
from riskcompare.comparison.development import read_model
from riskcompare.data.table import read_table

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["heart rate", "b", "c"])
Y = (2 * X["heart rate"] + X.b + RNG.logistic(size=60) > 0).astype(int)
REVERSED = X.iloc[:, ::-1]


class RiskFunctionModel:
    """Like the package's own fitted models: ``predict_risk``, and no record of its columns."""

    def __init__(self, risk):
        self.risk, self.cells = risk, 0

    def predict_risk(self, X, horizon=None):
        self.cells += X.size
        return np.asarray(self.risk(X))


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A risk that is linear in the columns, whose SHAP values are slope * (x - mean)."""

    SLOPES = np.array([0.05, 0.02, 0.01])

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.array([0, 1]), 3
        self.columns_ = list(getattr(X, "columns", []))
        return self

    def predict_proba(self, X):
        risk = 0.5 + np.asarray(X) @ self.SLOPES
        return np.column_stack([1 - risk, risk])


class FakeLightGBM(LinearClassifier):
    """Records a space as an underscore, and takes columns by position."""

    @property
    def feature_name_(self):
        return [c.replace(" ", "_") for c in self.columns_] or [f"Column_{j}" for j in range(3)]

    feature_names_in_ = feature_name_


class FakeCatBoost(LinearClassifier):
    """Has no ``feature_names_in_``. Takes a frame's columns by name and an array's by position."""

    @property
    def feature_names_(self):
        return self.columns_ or ["0", "1", "2"]

    def predict_proba(self, X):
        return super().predict_proba(X[self.columns_] if self.columns_ and hasattr(X, "columns") else X)


@pytest.mark.parametrize("model_class", [FakeLightGBM, FakeCatBoost])
def test_lightgbm_and_catboost_feature_names_are_matched(model_class):
    expected = (X - X.mean()) * LinearClassifier.SLOPES
    shap_values = rc.explain(model_class().fit(X, Y), REVERSED.assign(extra=1.0)).values
    pd.testing.assert_frame_equal(shap_values[X.columns], expected)
    for data in (X, X.to_numpy()):
        np.testing.assert_allclose(rc.explain(model_class().fit(X.to_numpy(), Y), data).values, expected)


def test_ambiguous_lightgbm_names_raise():
    with pytest.raises(ValueError, match="two columns of X as 'heart_rate'"):
        rc.explain(FakeLightGBM().fit(X, Y), X.assign(heart_rate=0))


def test_wrapper_without_feature_names_matches_by_name():
    model = CalibratedClassifierCV(FakeCatBoost(), cv=2).fit(X, Y)
    shap_values, expected = (rc.explain(model, data[:5]).values for data in (REVERSED, X))
    pd.testing.assert_frame_equal(shap_values, expected, check_like=True)


@pytest.mark.parametrize("names", [[2, 0, 1], [10, 20, 30]])
def test_integer_column_names_are_not_indices(names):
    def compute_contributions(data):
        old, new = (
            rc.with_columns(LogisticRegression(), data.columns[column_indices]).fit(data, Y)
            for column_indices in ([0], [2, 0])
        )
        result = rc.explain_improvement(old, new, data.iloc[:, ::-1], Y, max_background=5)
        expected = rc.idi(Y, old.predict_proba(data)[:, 1], new.predict_proba(data)[:, 1])
        assert result.idi == pytest.approx(expected.estimate)
        return result.contributions[data.columns].tolist()

    assert compute_contributions(X.set_axis(names, axis=1)) == pytest.approx(compute_contributions(X))


def test_imputer_inside_with_columns_runs_before_mixing():
    data = X.assign(b=X.b.mask(X.c > 0))
    steps = make_pipeline(rc.BlankOutliers(), rc.DropMissing(1), KNNImputer(), LogisticRegression())
    model = rc.with_columns(steps, ["b", "heart rate"]).fit(data, Y)
    imputed = model[1][:-1].transform(data[["b", "heart rate"]])
    shap_values = rc.explain(model, data[:9]).values[["b", "heart rate"]]
    np.testing.assert_allclose(shap_values, rc.explain(model[1][-1], imputed[:9]).values)


@pytest.mark.parametrize(("event", "nonevent"), [("died", "lived"), ("yes", "no"), (2, 1)])
def test_zero_one_classes_match_other_outcome_labels(event, nonevent):
    old, new = (XGBClassifier(n_estimators=n, n_jobs=1).fit(X, Y) for n in (1, 3))
    y = Y.map({1: event, 0: nonevent})
    result = rc.explain_improvement(old, new, X, y, pos_label=event, max_background=2)
    expected = rc.idi(Y, old.predict_proba(X)[:, 1], new.predict_proba(X)[:, 1])
    assert result.idi == pytest.approx(expected.estimate, abs=1e-6)


def test_event_encoded_as_zero_raises():
    model = LogisticRegression().fit(X, 1 - Y)
    with pytest.raises(ValueError, match="gives 1 less often where y is 'died'"):
        rc.explain_improvement(model, model, X, Y.map({1: "died", 0: "lived"}), pos_label="died")


def test_explain_accepts_model_with_predict_risk():
    old, new = (RiskFunctionModel(lambda X: 0 * X.b + 0.5), RiskFunctionModel(lambda X: 0.5 + X.b / 10))
    y = Y.map({1: "died", 0: "lived"})
    contributions = rc.explain_improvement(old, new, X, y, pos_label="died").contributions
    expected = (X.b[Y == 1].mean() - X.b[Y == 0].mean()) / 10
    assert contributions.to_dict() == pytest.approx({"heart rate": 0, "b": expected, "c": 0})
    np.testing.assert_allclose(rc.explain(new, X).values.b, (X.b - X.b.mean()) / 10)


def test_prediction_cost_is_linear_in_unused_columns():
    cells = []
    for width in (40, 400):
        wide = pd.DataFrame(np.random.default_rng(1).random((10, width)))
        model = RiskFunctionModel(lambda X: (X[3] + X[17] + X[30]) / 3)
        result = rc.explain(model, wide)
        expected = (wide - wide.mean()) / 3 * wide.columns.isin([3, 17, 30])
        np.testing.assert_allclose(result.values, expected, atol=1e-12)
        assert result.method == "exact"
        cells.append(model.cells)
    assert cells[1] < 15 * cells[0]


def test_sparse_and_interaction_only_columns_are_detected():
    rare = np.zeros((200, 12))
    rare[150, 7] = 1
    values = rc.explain(RiskFunctionModel(lambda X: X[:, 7]), rare, background=rare[:3]).values
    np.testing.assert_array_equal(values, rare)

    # Column 0 contributes 1 if added first and 0 if added second; column 1 offsets it.
    mixed = RiskFunctionModel(lambda X: X[:, 0] * (1 - X[:, 1]))
    values = rc.explain(mixed, np.ones((1, 12)), background=np.zeros((1, 12))).values
    assert values.loc[0].tolist() == [0.5, -0.5, *[0] * 10]


def test_global_rng_is_never_seeded(monkeypatch):
    for name in ("seed", "set_state"):
        monkeypatch.setattr(np.random, name, lambda *_: pytest.fail("It was reseeded."))
    wide = np.random.default_rng(2).random((5, 9))
    rc.explain(RiskFunctionModel(lambda X: X.prod(axis=1)), wide).plot(Figure().add_subplot())


def test_single_row_without_background_and_sparse_input_raise():
    with pytest.raises(ValueError, match="background="):
        rc.explain(LinearClassifier().fit(X, Y), X[:1])
    with pytest.raises(TypeError, match=r"X\.toarray\(\)"):
        rc.explain(LinearClassifier().fit(X, Y), sparse.csr_array(X))


@pytest.mark.parametrize("names", [list(X.columns), [2, 0, 1]])
def test_fitted_estimator_matches_wrapped_pipeline(names):
    data = X.assign(b=X.b.mask(X.c > 0)).set_axis(names, axis=1)
    outcome = rc.Binary(Y.map({1: "died", 0: "lived"}), pos_label="died")
    steps = make_pipeline(KNNImputer(), LogisticRegression())
    fitted = read_model("new", steps, 0).fit(read_table("X", data), outcome)
    shap_values = rc.explain(fitted, data.iloc[:9, ::-1]).values
    expected = rc.explain(steps.fit(data, Y), data[:9]).values
    pd.testing.assert_frame_equal(shap_values, expected, check_like=True, atol=1e-6)


@pytest.mark.parametrize("censored", [False, True])
def test_regression_contributions_sum_to_idi(censored):
    time = np.random.default_rng(5).exponential(size=len(Y))
    y = rc.Survival(time, Y, horizon=1) if censored else rc.Binary(Y)
    old, new = (read_model("model", spec, 0).fit(read_table("X", X), y) for spec in (["b"], "~ b * `heart rate`"))
    result = rc.explain_improvement(old, new, REVERSED, y, max_background=3)
    assert result.idi == pytest.approx(rc.idi(y, old.predict_risk(X), new.predict_risk(X)).estimate)
    assert result.contributions["c"] == 0
    with pytest.raises(ValueError, match="missing"):
        rc.explain(new, X.assign(b=X.b.mask(X.c > 0)))
