"""Estimators under each design, compared with direct scikit-learn fits on simulated data."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from pytest import approx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import brier_score_loss, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RepeatedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    TunedThresholdClassifierCV,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import riskcompare as rc
from riskcompare.data.table import read_table
from riskcompare.models.estimator import Estimator

RNG, N, LR = np.random.default_rng(0), 120, LogisticRegression
X = pd.DataFrame(RNG.normal(size=(N, 3)), columns=list("abc"))
Y = (RNG.random(N) < 1 / (1 + np.exp(0.5 - 1.5 * X.a - X.b))).to_numpy().astype(int)
TEXT, GROUPS = np.where(Y, "dead", "living"), RNG.permutation(N) // 4
WEIGHT = RNG.uniform(0.2, 1, N) * np.where(Y, 1, 4)
# A quarter are censored at time 1, before any event, so the others' censoring weight is 4/3.
IS_CENSORED, ALL_ROWS = np.arange(N) % 4 == 0, np.ones(N, dtype=bool)
FOLLOW_UP = rc.Survival(np.where(IS_CENSORED, 1, np.where(Y, 2, 9)), Y * ~IS_CENSORED, horizon=5)
FITTED = LR().fit(X[:50], Y[:50])

DESIGNS = {  # the outcome, the rows to fit, their weights
    "plain": (rc.Binary(Y), ALL_ROWS, None),
    "text": (rc.Binary(TEXT, pos_label="dead"), ALL_ROWS, None),
    "weights": (rc.Binary(Y, sample_weight=WEIGHT), ALL_ROWS, WEIGHT / WEIGHT.mean()),
    "prevalence": (rc.Binary(Y, prevalence=0.1), ALL_ROWS, np.where(Y, 0.1 / Y.mean(), 0.9 / (1 - Y.mean()))),
    "clusters": (rc.Binary(Y, groups=GROUPS), ALL_ROWS, None),
    "censored": (FOLLOW_UP, ~IS_CENSORED, np.full(90, 4 / 3)),
}


def fit_model(estimator, outcome, data=X, seed=0):
    model, table = Estimator("new", estimator, seed), read_table("X", data)
    model.check_inputs([table], outcome)
    return model.fit(table, outcome)


def make_tree():
    return DecisionTreeClassifier(max_depth=2, random_state=0)


def make_xgboost():
    return XGBClassifier(n_estimators=2, n_jobs=1, random_state=0)


def make_direct_case(make_estimator):
    return make_estimator, lambda x, y, w, cv: make_estimator(cv).fit(x, y, sample_weight=w)


def make_scaled_case(make_estimator):
    def fit_reference(x, y, w, cv):
        return Pipeline([("s", StandardScaler()), ("m", make_estimator())]).fit(x, y, m__sample_weight=w)

    return lambda cv: make_pipeline(StandardScaler(), make_estimator()), fit_reference


def make_search_case(*candidates):
    def make_estimator(cv):
        steps = Pipeline([("m", LR())])
        return GridSearchCV(steps, {"m": candidates}, scoring="neg_log_loss", cv=cv)

    def fit_reference(x, y, w, cv):
        w = np.ones(len(y)) if w is None else w

        def compute_loss(candidate, train, test):
            model = sklearn.clone(candidate).fit(x.iloc[train], y[train], sample_weight=w[train])
            risk = model.predict_proba(x.iloc[test])[:, 1]
            return -np.average(np.log(np.where(y[test], risk, 1 - risk)), weights=w[test])

        best = min(candidates, key=lambda candidate: sum(compute_loss(candidate, *split) for split in cv))
        return sklearn.clone(best).fit(x, y, sample_weight=w)

    return make_estimator, fit_reference


def fit_reference_rfecv(x, y, w, cv):
    with sklearn.config_context(enable_metadata_routing=True):
        score = sklearn.metrics.get_scorer("accuracy").set_score_request(sample_weight=True)
        model = RFECV(LR().set_fit_request(sample_weight=True), cv=cv, scoring=score)
        return model.fit(x, y, sample_weight=w)


def fit_reference_stacking(x, y, w, cv):
    model = StackingClassifier([("a", LR()), ("b", make_tree())], cv=cv)
    return model.fit(x, y, **({} if w is None else {"sample_weight": w}))


def fit_reference_penalised(x, y, w, cv):
    candidates = [LR(alpha=alpha, tol=1e-8) for alpha in (100, 1)]
    return make_search_case(*candidates)[1](x, y, w, cv)


ESTIMATORS = {  # (estimator factory taking cv, reference fit function)
    "logistic": make_direct_case(lambda cv: LR()),
    "pipeline": make_scaled_case(LR),
    "pipeline without routing": make_scaled_case(lambda: AdaBoostClassifier(n_estimators=2, random_state=0)),
    "search": make_search_case(LR(), LR(class_weight="balanced"), LR(alpha=100)),
    "xgboost in a grid": make_search_case(LR(alpha=1e6), make_xgboost()),
    "calibrated": make_direct_case(lambda cv: CalibratedClassifierCV(make_tree(), cv=cv)),
    "logistic cv": (
        lambda cv: LogisticRegressionCV(alphas=[100, 1], cv=cv, scoring="neg_log_loss", tol=1e-8),
        fit_reference_penalised,
    ),
    "elimination": (lambda cv: RFECV(LR(), cv=cv), fit_reference_rfecv),
    "stacking": (lambda cv: StackingClassifier([("a", LR()), ("b", make_tree())], cv=cv), fit_reference_stacking),
    "voting": make_direct_case(lambda cv: VotingClassifier([("a", LR()), ("b", make_tree())], voting="soft")),
    "threshold": (
        lambda cv: TunedThresholdClassifierCV(LR(), cv=cv, thresholds=3),
        make_direct_case(lambda cv: LR())[1],
    ),
    "frozen": (lambda cv: FrozenEstimator(FITTED), lambda *_: FITTED),
    "recalibrated": make_direct_case(lambda cv: CalibratedClassifierCV(FrozenEstimator(FITTED), cv=cv)),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.filterwarnings("ignore:Since FrozenEstimator does not appear to accept")
def test_risks_match_reference_fit(kind, design):
    (make_estimator, fit_reference), (outcome, rows, weight) = ESTIMATORS[kind], DESIGNS[design]
    x, y = X[rows], Y[rows]
    splits = StratifiedGroupKFold(2).split(x, y, GROUPS) if design == "clusters" else StratifiedKFold(2).split(x, y)
    expected = fit_reference(x, y, weight, list(splits)).predict_proba(X)[:, 1]
    assert fit_model(make_estimator(2), outcome).predict_risk(X) == approx(expected, abs=1e-5)


def test_search_uses_weighted_scores_without_mutating_input():
    search = GridSearchCV(make_pipeline(LR()), {}, scoring="neg_brier_score", cv=2)
    before = pickle.dumps(search)
    best_score = fit_model(search, DESIGNS["weights"][0]).estimator.best_score_
    w, losses = DESIGNS["weights"][2], []
    for train, test in StratifiedKFold(2).split(X, Y):
        risk = LR().fit(X.iloc[train], Y[train], w[train]).predict_proba(X.iloc[test])[:, 1]
        losses.append(brier_score_loss(Y[test], risk, sample_weight=w[test]))
    assert best_score == approx(-np.mean(losses))
    assert pickle.dumps(search) == before and not sklearn.get_config()["enable_metadata_routing"]


@pytest.mark.parametrize("cv", [2, StratifiedKFold(2, shuffle=True), GroupKFold(2)])
@pytest.mark.parametrize("routing", [False, True])
def test_nested_folds_do_not_split_clusters(cv, routing):
    class Strict(LR):
        def fit(self, X, y, sample_weight=None):
            assert sample_weight is not None and (X.cluster.value_counts() == 4).all()
            return super().fit(X, y, sample_weight)

    inner = make_pipeline(CalibratedClassifierCV(Strict(max_iter=500), cv=cv))
    outcome = rc.Binary(Y, groups=GROUPS, sample_weight=WEIGHT)
    with sklearn.config_context(enable_metadata_routing=routing):
        fit_model(GridSearchCV(inner, {}, cv=cv, error_score="raise"), outcome, X.assign(cluster=GROUPS))


def test_resampled_duplicates_share_a_fold():
    rows = np.tile(np.arange(N), 3)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 61]}, scoring="roc_auc", cv=3)
    fitted = Estimator("new", search, 0).fit(read_table("X", X).take(rows), rc.Binary(Y).take(rows))
    assert fitted.estimator.best_params_ == {"n_neighbors": 61} and fitted.estimator.cv == 3


def test_candidates_in_a_grid_are_seeded():
    forest = RandomForestClassifier(2)
    search = GridSearchCV(Pipeline([("m", LR())]), [{"m": [forest]}], cv=2)
    risks, same_seed_risks, other_seed_risks = (
        fit_model(search, rc.Binary(Y), seed=s).predict_risk(X) for s in (1, 1, 2)
    )
    assert (risks == same_seed_risks).all() and (risks != other_seed_risks).any() and forest.random_state is None


@pytest.mark.parametrize(
    ("trained", "outcome"),
    [
        (TEXT, rc.Binary(TEXT, pos_label="dead")),
        (Y == 1, rc.Binary(TEXT, pos_label="dead")),
        (1 - Y, rc.Binary(1 - Y, pos_label=0)),
        (np.where(Y, "10", "9"), rc.Binary(9 + Y, pos_label=10)),
    ],
)
def test_frozen_event_column_is_resolved_from_classes(trained, outcome):
    frozen = rc.with_columns(FrozenEstimator(LR().fit(X, trained)), list("abc"))
    fitted = fit_model(frozen, outcome)
    assert fitted.predict_risk(X) == approx(LR().fit(X, Y).predict_proba(X)[:, 1], abs=1e-6)
    assert not fitted.description.refitted


def test_xgboost_gets_1_for_the_event_and_keeps_float32():
    fitted = fit_model(make_xgboost(), DESIGNS["text"][0])
    risk = fitted.predict_risk(X)
    assert fitted.estimator.classes_.tolist() == [0, 1] and risk.dtype == np.float32
    assert (risk == fitted.estimator.predict_proba(X)[:, 1]).all()


@pytest.mark.parametrize("model", [CalibratedClassifierCV(cv=2), BaggingClassifier(n_estimators=2, random_state=0)])
@pytest.mark.parametrize("in_search", [False, True])
def test_default_inner_estimators_get_weights(model, in_search):
    weight = np.resize([0.5, 1.5, 0.25, 1.75], N)  # exact in binary, as trees' ties need
    expected = sklearn.clone(model).fit(X, Y, sample_weight=weight).predict_proba(X)[:, 1]
    estimator = GridSearchCV(make_pipeline(model), {}, cv=2) if in_search else model
    assert fit_model(estimator, rc.Binary(Y, sample_weight=weight)).predict_risk(X) == approx(expected)


def test_fitted_estimator_pickles_and_validates_input():
    steps = make_pipeline(FunctionTransformer(lambda x: x**3), LR())
    fitted, expected = fit_model(steps, rc.Binary(Y)), LR().fit(X**3, Y).predict_proba(X**3)[:, 1]
    assert isinstance(fitted, rc.FittedEstimator) and fitted != fit_model(LR(), rc.Binary(Y))
    pickled = pickle.dumps(fitted)
    assert b"riskcompare.models" not in pickled and pickle.loads(pickled) == fitted
    assert isinstance(pickle.loads(pickled).estimator, Pipeline)
    assert pickle.loads(pickled).predict_risk(X.assign(z="a")[list("czab")]) == approx(expected)
    with pytest.raises(ValueError, match="no column 'c'"):
        fitted.predict_risk(X[["a", "b"]])
    with pytest.raises(ValueError, match="the status at 5, so it has no risk at horizon=3"):
        fit_model(LR(), FOLLOW_UP).predict_risk(X, 3)


@pytest.mark.parametrize(
    ("estimator", "design", "message"),
    [
        (LR, "plain", "not its class"),
        (LinearSVC(), "plain", "no predict_proba"),
        (KNeighborsClassifier(), "weights", "takes no sample_weight, which"),
        (CalibratedClassifierCV(KNeighborsClassifier()), "censored", "in its KNeighborsClassifier"),
        (GridSearchCV(LR(), {}, scoring=lambda *_: 0), "weights", "score that takes no sample_w"),
        (GridSearchCV(LR(), {}, scoring=make_scorer(lambda y, risk: 0)), "weights", "score that takes no sample_w"),
        (GridSearchCV(make_pipeline(AdaBoostClassifier()), {}), "weights", "metadata routing"),
        (GridSearchCV(BaggingClassifier(KNeighborsClassifier()), {}), "weights", "KNeighbors"),
        (GridSearchCV(LR(), {}, cv=RepeatedKFold()), "clusters", "clusters whole"),
        (StackingClassifier([("a", RFECV(LR()))]), "clusters", "inner folds of RFECV"),
        (GridSearchCV(StackingClassifier([("a", LR())]), {}), "clusters", "of StackingClassifier"),
        (FrozenEstimator(LR().fit(X, TEXT)), "plain", "unclear which is the event"),
        (FrozenEstimator(LR()), "plain", "not fitted"),
    ],
)
def test_unsupported_estimator_raises_before_fit(estimator, design, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Estimator("new", estimator, 0).check_inputs([read_table("X", X)], DESIGNS[design][0])


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(make_pipeline(TargetEncoder(), LR()), {}, cv=2, error_score="raise"),
        make_pipeline(TargetEncoder(), GridSearchCV(LR(), {}, cv=2)),
        StackingClassifier([("encoded", make_pipeline(TargetEncoder(), LR()))], cv=2),
    ],
    ids=["inside a search", "before a search", "inside a stack"],
)
def test_weighted_fit_supports_target_encoder(model):
    levels = (X[["a"]] > 0).astype(int)
    risk = fit_model(model, DESIGNS["prevalence"][0], levels).predict_risk(levels)
    assert np.average(risk, weights=DESIGNS["prevalence"][2]) == approx(0.1, abs=0.02)


def test_search_without_routing_uses_weighted_scores():
    search = GridSearchCV(AdaBoostClassifier(n_estimators=2, random_state=0), {}, scoring="neg_brier_score", cv=2)
    outcome, _, weight = DESIGNS["weights"]
    expected = sklearn.clone(search).fit(X, Y, sample_weight=weight).best_score_
    assert fit_model(search, outcome).estimator.best_score_ == approx(expected)


@pytest.mark.filterwarnings("ignore:The default value of the parameter 'scoring'")
def test_weighted_logistic_regression_cv_matches_its_default_scoring():
    model, (outcome, _, weight) = LogisticRegressionCV(cv=3), DESIGNS["weights"]
    expected, fitted = sklearn.clone(model).fit(X, Y, sample_weight=weight), fit_model(model, outcome)
    assert fitted.estimator.scores_ == approx(expected.scores_)
    assert fitted.predict_risk(X) == approx(expected.predict_proba(X)[:, 1])


@pytest.mark.parametrize("in_search", [False, True])
def test_target_encoder_is_seeded(in_search):
    levels, model = X.round(), make_pipeline(TargetEncoder(), LR())
    expected = make_pipeline(TargetEncoder(cv=StratifiedKFold(5, shuffle=True, random_state=7)), LR()).fit(levels, Y)
    fitted = fit_model(GridSearchCV(model, {}, cv=2) if in_search else model, rc.Binary(Y), levels, seed=7)
    assert fitted.predict_risk(levels) == approx(expected.predict_proba(levels)[:, 1]) and model[0].cv == 5


@pytest.mark.parametrize(
    ("model", "row_count"),
    [
        (HistGradientBoostingClassifier(max_iter=1), 10_000),
        (HistGradientBoostingClassifier(max_iter=1), 10_001),
        (HistGradientBoostingClassifier(max_iter=1, early_stopping=True, validation_fraction=None), N),
        (GridSearchCV(HistGradientBoostingClassifier(max_iter=1), {"early_stopping": [True]}, cv=2), N),
        (GradientBoostingClassifier(n_estimators=1), N),
        (GradientBoostingClassifier(n_estimators=1, n_iter_no_change=2), N),
    ],
)
def test_early_stopping_note_matches_the_library_split(model, row_count, monkeypatch):
    data, y, splits = np.resize(X, (row_count, 3)), np.resize(Y, row_count), []

    def record_split(*args, **kwargs):
        splits.append(args)
        return sklearn.model_selection.train_test_split(*args, **kwargs)

    for module in ("_gb", "_hist_gradient_boosting.gradient_boosting"):
        monkeypatch.setattr(f"sklearn.ensemble.{module}.train_test_split", record_split)
    sklearn.clone(model).fit(data, y)
    outcome = rc.Binary(y, groups=np.arange(row_count) // 4)
    notes = Estimator("new", make_pipeline(model), 0).check_inputs([read_table("X", data)], outcome)
    assert len(notes) == bool(splits)


def test_methods_state_refitted_imputation_and_tuning():
    old = make_pipeline(FrozenEstimator(SimpleImputer().fit(X)), LR())
    steps = make_pipeline(KNNImputer(), LR())
    new = GridSearchCV(steps, {"logisticregression__alpha": [0.1, 1]}, scoring="neg_log_loss", cv=2)
    text = rc.compare_estimators(old, new, X, Y, validation=StratifiedKFold(2), cutoffs=0.5).methods()
    assert "SimpleImputer" not in text
    assert (
        "(within each training set, missing values were imputed by KNNImputer; hyperparameters were "
        "tuned by cross-validation with GridSearchCV over alpha, scored by neg_log_loss)"
    ) in " ".join(text.split())
