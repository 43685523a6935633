"""SHAP values, and the IDI split among the features."""

import itertools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import riskcompare as rc
from riskcompare.datasets.hospitals import make_hospital_cohorts
from riskcompare.explanation.explain import explain, explain_improvement
from riskcompare.models.transformers import BlankOutliers, DropMissing


class FunctionClassifier:
    """A fitted classifier whose risk is a given function of the rows."""

    classes_ = (0, 1)

    def __init__(self, risk):
        self.risk = risk

    def predict_proba(self, X):
        risk = np.asarray(self.risk(X), dtype=float)
        return np.column_stack([1 - risk, risk])


def make_xgboost(**options):
    return XGBClassifier(**{"n_estimators": 15, "max_depth": 3, "n_jobs": 1, **options})


def predict_risk(model, X):
    return model.predict_proba(X[list(model.feature_names_in_)])[:, 1]


def compute_brute_force_shap(model, X, background):
    """Return each feature's marginal contribution, averaged over all permutations."""
    payoffs = {}
    for size in range(X.shape[1] + 1):
        for coalition in itertools.combinations(X.columns, size):
            mixed = pd.concat([background] * len(X), ignore_index=True)
            for name in coalition:
                mixed[name] = X[name].repeat(len(background)).array
            payoffs[frozenset(coalition)] = predict_risk(model, mixed).reshape(len(X), -1).mean(axis=1)
    orders = list(itertools.permutations(X.columns))
    total = {name: np.zeros(len(X)) for name in X.columns}
    for order in orders:
        for i, name in enumerate(order):
            total[name] += payoffs[frozenset(order[: i + 1])] - payoffs[frozenset(order[:i])]
    return pd.DataFrame(total, X.index) / len(orders)


def simulate_cohort(n=120, n_features=4):
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(n, n_features)), range(500, 500 + n), list("abcdefghij")[:n_features])
    return X, (X.a + X.b * X.c + X.c + rng.logistic(size=n) > 0).astype(int)


X, Y = simulate_cohort()
OLD = LogisticRegression().fit(X[["b", "a"]], Y)
NEW = LogisticRegression().fit(X[["a", "b", "c"]], Y)


def test_three_player_game_matches_known_shapley_values():
    """Payoffs are in hundredths."""
    payoffs = {"": 0, "A": 6, "B": 4, "C": 2, "AB": 20, "AC": 15, "BC": 10, "ABC": 24}
    game_model = FunctionClassifier(lambda X: [payoffs["".join(X.columns[row == 1])] / 100 for row in X.to_numpy()])
    null_model = FunctionClassifier(lambda X: np.zeros(len(X)))
    data = pd.DataFrame([[1, 1, 1], [0, 0, 0]], columns=list("ABC"))
    expected = pytest.approx({"A": 0.115, "B": 0.08, "C": 0.045})
    assert explain(game_model, data, background=data[1:]).values.loc[0].to_dict() == expected
    result = explain_improvement(null_model, game_model, data, [1, 0], background=data[1:])
    assert result.contributions.to_dict() == expected


def make_columnwise_transformer(**options):
    return make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["c", "a"]),
        (OneHotEncoder(), ["ward"]),
        **options,
    )


def make_numeric_pipeline(*steps):
    selector = make_column_transformer(("passthrough", [2, 0, 1]))
    return make_pipeline(selector, SimpleImputer(), *steps, LogisticRegression())


MODELS = {
    "one-hot": make_pipeline(make_columnwise_transformer(), LogisticRegression()),
    "sparse": make_pipeline(make_columnwise_transformer(sparse_threshold=1), LogisticRegression()),
    "sparse xgboost": make_pipeline(make_columnwise_transformer(sparse_threshold=1), make_xgboost()),
    "native categories": make_xgboost(enable_categorical=True),
    "expanded": make_pipeline(
        make_column_transformer(
            (make_pipeline(MissingIndicator(), "passthrough"), ["b", "a"]),
            (SplineTransformer(n_knots=3, degree=1), ["c", "b"]),
            (PolynomialFeatures(), ["c"]),
            (make_pipeline(SimpleImputer(), SelectKBest(k=2)), ["b", "a", "c"]),
        ),
        LogisticRegression(),
    ),
    "rare levels": make_numeric_pipeline(FunctionTransformer(np.rint), OneHotEncoder(drop="first", min_frequency=10)),
    "components": make_numeric_pipeline(PCA(2)),
    "products": make_numeric_pipeline(PolynomialFeatures(include_bias=False)),
    "row norms": make_numeric_pipeline(Normalizer()),
    "own function": make_numeric_pipeline(FunctionTransformer(np.fliplr, feature_names_out="one-to-one")),
    "frames": make_numeric_pipeline("passthrough", BlankOutliers(0, 100), DropMissing()).set_output(transform="pandas"),
    "search": RandomizedSearchCV(
        make_numeric_pipeline(), {"logisticregression__alpha": [10, 1]}, n_iter=2, cv=2, random_state=0
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_shap_values_match_brute_force(name):
    data = X[["a", "b", "c"]].assign(a=X.a.mask(X.d > 0.5), ward=pd.Categorical(np.where(X.b > 0, "east", "west")))
    model = MODELS[name].fit(data, Y)
    rows, background = data[:8], data[8:12]
    result = explain(model, rows, background=background)
    expected = compute_brute_force_shap(model, rows, background)
    pd.testing.assert_frame_equal(result.values, expected, atol=1e-6)
    assert result.base_value == pytest.approx(predict_risk(model, background).mean())
    assert result.importance.to_dict() == pytest.approx(expected.abs().mean().to_dict(), abs=1e-6)
    assert result.importance.is_monotonic_decreasing


def test_text_columns_are_passed_unchanged():
    data = pd.DataFrame({"ward": ["icu", "general", None], "age": pd.array([80, 40, 60], "Int64")})
    model = FunctionClassifier(lambda X: 0.3 * X.ward.isin(["icu"]) + X.age.astype(float) / 200)
    np.testing.assert_allclose(explain(model, data).values, [[0.2, 0.1], [-0.1, -0.1], [-0.1, 0]], atol=1e-12)


def test_one_row_and_one_feature():
    result = explain(FunctionClassifier(lambda X: X[:, 0]), [[0.7]], background=[[0.1], [0.3]])
    assert [result.base_value, result.values.iloc[0, 0]] == pytest.approx([0.2, 0.5])
    assert result.plot(Figure().add_subplot()).get_yticklabels()[0].get_text() == "0"


def test_sampled_permutations_approximate_brute_force():
    data, y = simulate_cohort(200, 7)
    model = make_xgboost().fit(data, y)
    rows, background = data[:10], data[10:60]
    result = explain(model, rows, background=background)
    expected = compute_brute_force_shap(model, rows, background)
    assert result.method == "sampled feature orders"
    np.testing.assert_allclose(result.values, expected, atol=0.015)
    total = result.values.sum(axis=1) + result.base_value
    np.testing.assert_allclose(total, predict_risk(model, rows), atol=1e-6)


def test_imputed_value_is_attributed_to_imputed_feature():
    data = X.assign(a=X.a.mask(X.d > 0))
    steps = make_pipeline(KNNImputer().set_output(transform="pandas"), LogisticRegression())
    imputed = steps.fit(data, Y)[0].transform(data)
    pd.testing.assert_frame_equal(
        explain(steps, data[:8]).values, compute_brute_force_shap(steps[1], imputed[:8], imputed[:8])
    )


RNG = np.random.default_rng(4)
TIME = np.where(Y, 2, 6) * RNG.random(len(Y)) + 1
STATUS = np.where(RNG.random(len(Y)) < 0.3, 0, 2 - Y)
OUTCOMES = {
    "labels": Y,
    "missing": Y.mask(X.d > 1),
    "weighted": rc.Binary(Y, sample_weight=RNG.integers(0, 4, len(Y)), prevalence=0.1),
    "censored": rc.Survival(TIME, STATUS, horizon=2.5, competing=2),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_contributions_sum_to_idi(name):
    y = OUTCOMES[name]
    result = explain_improvement(OLD, NEW, X, y, nan_policy="omit", max_background=5)
    expected = rc.idi(y, predict_risk(OLD, X), predict_risk(NEW, X), nan_policy="omit").estimate
    assert [result.contributions.sum(), result.idi] == pytest.approx([expected] * 2, abs=1e-12)
    assert result.contributions["d"] == 0
    assert ("missing values omitted" in repr(result)) == (name == "missing")


def test_contributions_match_brute_force():
    change = compute_brute_force_shap(NEW, X, X[:5]) - compute_brute_force_shap(OLD, X, X[:5])
    expected = change[Y == 1].mean() - change[Y == 0].mean()
    frame = explain_improvement(OLD, NEW, X, Y, background=X[:5]).to_frame()
    assert frame.set_index("feature").estimate.to_dict() == pytest.approx(expected.to_dict())
    assert list(frame) == ["feature", "estimate", "se", "ci_low", "ci_high", "pvalue", "method"]


def test_unused_feature_and_identical_models_contribute_zero():
    data, y = simulate_cohort(61, 9)
    model = LogisticRegression().fit(data, y)
    model.coef_[0, 4] = 0
    assert (explain(model, data, max_background=5).values["e"] == 0).all()
    assert (explain_improvement(model, model, data, y, max_background=5).contributions == 0).all()


def test_event_column_is_resolved_from_classes():
    text_labels = Y.map({1: "died", 0: "lived"})  # the event sorts first
    old, new = (LogisticRegression().fit(X[m.feature_names_in_], text_labels) for m in (OLD, NEW))
    expected = explain_improvement(OLD, NEW, X, Y, background=X[:3])
    for y, label in ((text_labels, "died"), (rc.Binary(text_labels, pos_label="died"), None)):
        result = explain_improvement(old, new, X, y, pos_label=label, background=X[:3])
        pd.testing.assert_series_equal(result.contributions, expected.contributions, atol=1e-6)
    values = explain(new, X, pos_label="died", background=X[:3]).values
    pd.testing.assert_frame_equal(values, expected.new.values, atol=1e-6)
    with pytest.raises(ValueError, match="pos_label="):
        explain(new, X)
    with pytest.raises(ValueError, match="unclear which is the event"):
        explain_improvement(OLD, NEW, X, Y + 1, pos_label=1)
    with pytest.raises(ValueError, match="With a Survival outcome"):
        explain_improvement(old, new, X, OUTCOMES["censored"])


def test_explain_accepts_arrays_lists_and_polars():
    rows = X[:6]
    named, unnamed = LogisticRegression().fit(X, Y), LogisticRegression().fit(X.to_numpy(), Y)
    expected = compute_brute_force_shap(named, rows, rows)
    for model, data in (
        (unnamed, rows.to_numpy()),
        (unnamed, rows.to_numpy().tolist()),
        (unnamed, rows),
        (named, pl.from_pandas(rows)),
    ):
        result = explain(model, data, background=rows.to_numpy())
        np.testing.assert_allclose(result.values, expected, atol=1e-9)


def test_calls_are_deterministic_without_side_effects(capsys):
    data, y = simulate_cohort(40, 8)
    old, new = (LogisticRegression(alpha=alpha).fit(data, y) for alpha in (10, 1))
    inputs = pickle.dumps((old, new, data.to_dict(), y.to_dict()))
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    result = explain_improvement(old, new, data, y, max_background=3)
    result.plot(Figure().add_subplot())
    result.new.plot(Figure().add_subplot())
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    assert pickle.dumps((old, new, data.to_dict(), y.to_dict())) == inputs
    assert capsys.readouterr() == ("", "")

    values = result.new.values
    values.iloc[0, 0] = 9
    assert result == explain_improvement(old, new, data, y, max_background=3)
    assert result != explain_improvement(old, new, data, y, max_background=3, rng=1)
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"old": LogisticRegression()}, ValueError, "old has no classes_"),
        ({"new": LinearSVC()}, TypeError, "new must be a fitted classifier with predict_proba"),
        ({"new": LogisticRegression().fit(X, np.arange(120) % 3)}, ValueError, "two classes"),
        ({"old": LogisticRegression().fit(X.to_numpy()[:, :2], Y)}, ValueError, "2 unnamed"),
        ({"old": FunctionClassifier(lambda X: X.a * np.nan)}, ValueError, "no finite risk for 120 rows"),
        ({"X": X.drop(columns="c")}, ValueError, "new was fitted on columns that X lacks: 'c'"),
        ({"X": X.a}, ValueError, "X must have rows and columns"),
        ({"X": X[:0]}, ValueError, "X is empty"),
        ({"X": X[["a", "a"]]}, ValueError, "repeated column names: 'a'"),
        ({"y": Y[:50]}, ValueError, "same number of rows"),
        ({"y": Y[::-1]}, ValueError, "different indexes"),
        ({"y": OUTCOMES["missing"]}, ValueError, "nan_policy='omit'"),
        ({"y": rc.Survival(TIME, Y)}, ValueError, "horizon="),
        ({"background": X[["a"]]}, ValueError, "background lacks columns"),
        ({"background": [[0, 0]]}, ValueError, "background has 2 columns and X has 4"),
        ({"background": [0, 0, 0, 0]}, ValueError, "background has 1 column and X has 4"),
        ({"max_background": 0}, ValueError, "max_background must be from 1"),
        ({"rng": "seed"}, TypeError, "rng must be"),
    ],
)
def test_invalid_input_raises(overrides, error, message):
    with pytest.raises(error, match=message):
        explain_improvement(**{"old": OLD, "new": NEW, "X": X, "y": Y, **overrides})


def test_plots_escape_names_and_aggregate_remaining_features():
    markup_name = r"$\nonsense$ <b>"
    data = X.rename(columns={"a": markup_name}).assign(ward="east")
    old = FunctionClassifier(lambda X: np.full(len(X), 0.5))
    new = LogisticRegression().fit(data[[markup_name, "b", "c"]], Y)
    result = explain_improvement(old, new, data, Y, max_background=3)
    assert "<b>" not in result._repr_html_()
    assert markup_name in repr(result.new)
    for explanation in (result, result.new):
        ax = Figure().add_subplot()
        assert explanation.plot(ax, max_features=3) is ax
        names = [text.get_text() for text in ax.get_yticklabels()]
        assert names[0] == "Sum of 3 other features"
        assert set(names[1:]) == {markup_name, "c"}
        default_ax = explanation.plot()
        default_ax.figure.canvas.draw()
        assert len(default_ax.get_yticklabels()) == 5
        plt.close(default_ax.figure)
    bars = result.plot(Figure().add_subplot(), max_features=3).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(result.idi)


@pytest.mark.parametrize(
    ("outcome", "true_predictors", "nonlinear_predictor"),
    [
        ("death", {"age", "crp", "ldh", "anion_gap"}, "anion_gap"),
        ("critical", {"crp", "ldh", "respiratory_rate", "glucose"}, "glucose"),
    ],
)
def test_true_predictors_rank_first_in_simulated_study(outcome, true_predictors, nonlinear_predictor):
    def split_features_and_outcome(data):
        event = (data[f"{outcome}_status"] == 1) & (data[f"{outcome}_time"] <= 10)
        return data.iloc[:, :-4], event.astype(int)

    cohorts = make_hospital_cohorts()
    train, (test, y) = (
        split_features_and_outcome(cohorts["development"]),
        split_features_and_outcome(cohorts["other hospitals"]),
    )
    old = make_pipeline(BlankOutliers(), DropMissing(), KNNImputer(), StandardScaler(), LogisticRegression()).fit(
        *train
    )
    new = make_pipeline(BlankOutliers(), make_xgboost(n_estimators=40, max_depth=2)).fit(*train)
    result = explain_improvement(old, new, test, y, max_background=15)
    assert set(result.new.importance.index[:4]) == true_predictors
    assert result.contributions.index[0] == nonlinear_predictor
    expected = rc.idi(y, predict_risk(old, test), predict_risk(new, test))
    assert result.idi == pytest.approx(expected.estimate, abs=1e-6)
    assert expected.ci.low > 0


def test_numeric_string_labels_resolve_event_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
    event = X.b + rng.normal(size=80) > 0
    y = np.where(event, "10", "9")  # as text, "10" is the smaller
    old, new = LogisticRegression().fit(X[["a"]], y), LogisticRegression().fit(X, y)
    change = new.predict_proba(X)[:, 0] - old.predict_proba(X[["a"]])[:, 0]
    result = explain_improvement(old, new, X, y, pos_label="10")
    assert result.idi == pytest.approx(change[event].mean() - change[~event].mean())
