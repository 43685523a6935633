"""Scorers against scikit-learn's metrics and direct formulas, on simulated data."""

import pickle

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.svm import LinearSVC

import riskcompare as rc
from riskcompare.models.estimator import make_survival_target

RNG, N = np.random.default_rng(0), 300
X = RNG.normal(size=(N, 3))
Y = (RNG.random(N) < expit(X @ [1.2, -0.8, 0] - 0.7)).astype(int)
WEIGHT = RNG.uniform(0.2, 3, N)
MODEL = LogisticRegression(alpha=20).fit(X[:100], Y[:100])
RISK = MODEL.predict_proba(X)[:, 1]
FOLLOW_UP = make_survival_target(RNG.exponential(np.exp(-X[:, 0])), RNG.random(N) < 0.7)


class ExponentialModel(BaseEstimator):
    """A survival estimator with scikit-survival's interface and a fixed coefficient."""

    def __init__(self, coefficient=1.0):
        self.coefficient = coefficient

    def fit(self, X, y, sample_weight=None):
        return self

    def predict_survival_function(self, X, return_array=False):
        times = np.array([0.5, 1.0, 2.0])
        curves = np.exp(-0.7 * np.exp(self.coefficient * X[:, :1]) * times)
        return curves if return_array else [np.rec.fromarrays([times, curve], names="x,y") for curve in curves]


def test_estimate_converts_to_float_and_takes_format_specs():
    estimate = rc.auc([1, 1, 0, 0], [3, 2, 2, 1])
    assert (float(estimate), f"{estimate:.2f}", f"{estimate:>7.1%}") == (0.875, "0.88", "  87.5%")
    assert f"{estimate}" == str(estimate) and "CI" in f"{estimate}"


@pytest.mark.parametrize("function", [rc.auc, lambda y, risk: rc.calibration(y, risk).ici])
def test_sklearn_make_scorer_returns_signed_value(function):
    scorer = metrics.make_scorer(function, response_method="predict_proba", greater_is_better=False)
    assert scorer(MODEL, X, Y) == -function(Y, RISK).estimate


@pytest.mark.parametrize(
    "scorer", [metrics.make_scorer(rc.auc, response_method="predict_proba"), rc.make_scorer("auc")]
)
def test_auc_scorers_match_roc_auc_in_model_selection(scorer):
    expected = cross_val_score(MODEL, X, Y, scoring="roc_auc", cv=3)
    assert cross_val_score(MODEL, X, Y, scoring=scorer, cv=3) == pytest.approx(expected)
    assert cross_validate(MODEL, X, Y, scoring={"auc": scorer}, cv=3)["test_auc"] == pytest.approx(expected)
    search = GridSearchCV(LogisticRegression(l1_ratio=1, solver="newton-cd"), {"alpha": [1e4, 1]}, scoring=scorer, cv=3)
    assert pickle.loads(pickle.dumps(search.fit(X, Y))).best_params_ == {"alpha": 1}


def test_sklearn_make_scorer_rejects_result_with_several_estimates():
    with pytest.raises(TypeError, match=r"Calibration has several estimates.*riskcompare\.make_scorer"):
        metrics.make_scorer(rc.calibration, response_method="predict_proba")(MODEL, X, Y)


@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_scores_match_reference_implementations(weight):
    options, is_positive = {"sample_weight": weight}, RISK >= 0.3
    rate, brier = np.average(Y, weights=weight), metrics.brier_score_loss(Y, RISK, **options)
    slope = LogisticRegression(alpha=0, tol=1e-10).fit(logit(RISK)[:, None], Y, **options).coef_.item()
    expected = {
        ("auc", None): metrics.roc_auc_score(Y, RISK, **options),
        ("average_precision", None): metrics.average_precision_score(Y, RISK, **options),
        ("brier", None): -brier,
        ("scaled_brier", None): 1 - brier / (rate * (1 - rate)),
        ("calibration_slope", None): -abs(slope - 1),
        ("observed_expected", None): -abs(np.log(rate / np.average(RISK, weights=weight))),
        ("net_benefit", 0.3): np.average(is_positive * (Y - (1 - Y) * 3 / 7), weights=weight),
        ("sensitivity", 0.3): metrics.recall_score(Y, is_positive, **options),
        ("f1", 0.3): metrics.f1_score(Y, is_positive, **options),
        ("negative_likelihood_ratio", 0.3): -metrics.class_likelihood_ratios(Y, is_positive, **options)[1],
    }
    scores = {(name, cutoff): rc.make_scorer(name, cutoff=cutoff)(MODEL, X, Y, **options) for name, cutoff in expected}
    assert scores == pytest.approx(expected, rel=1e-5)


def test_every_measure_of_a_study_has_a_scorer():
    outcome = rc.Survival(FOLLOW_UP["time"], FOLLOW_UP["event"], horizon=1, censoring="independent")
    risks = {"model": 1 - np.exp(-0.7 * np.exp(X[:, 0])), "other": RISK}
    study = rc.compare_many(outcome, risks, reference="model", cutoffs=0.4, in_sample=False)
    transforms = {"calibration_slope": lambda slope: slope - 1, "observed_expected": np.log}
    for name, estimate in study.performance["model", "all", "outcome"].items():
        if name == "alert_rate":  # It has no optimum.
            continue
        scorer = rc.make_scorer(name, horizon=1, cutoff=0.4 if estimate.cutoffs else None)
        expected = transforms.get(name, float)(estimate.estimate)
        assert abs(scorer(ExponentialModel(), X, FOLLOW_UP)) == pytest.approx(abs(expected)), name


@pytest.mark.parametrize("name", ["ici", "e50", "e90", "calibration_intercept"])
def test_miscalibration_scores_are_negative(name):
    assert rc.make_scorer(name)(MODEL, X, Y) < 0


@pytest.mark.parametrize("labels", [("alive", "dead"), ("well", "ill")])
def test_pos_label_selects_event_column(labels):
    y = np.array(labels)[Y]
    model = LogisticRegression(alpha=20).fit(X[:100], y[:100])
    score = rc.make_scorer("sensitivity", cutoff=0.3, pos_label=labels[1])(model, X, y)
    assert score == pytest.approx(metrics.recall_score(Y, RISK >= 0.3))
    with pytest.raises(ValueError, match="pos_label="):
        rc.make_scorer("brier")(model, X, y)


def test_pos_label_holds_beside_a_scorer_of_the_other_class():
    scoring = {"loss": "neg_log_loss", "auc": rc.make_scorer("auc", pos_label="ill")}
    scores = cross_validate(MODEL, X, np.where(Y, "ill", "well"), scoring=scoring, cv=KFold(2))
    assert scores["test_auc"] == pytest.approx(cross_val_score(MODEL, X, Y, scoring="roc_auc", cv=KFold(2)))


def test_rank_measure_accepts_decision_function():
    model = LinearSVC().fit(X, Y)
    assert rc.make_scorer("auc")(model, X, Y) == pytest.approx(metrics.roc_auc_score(Y, model.decision_function(X)))


@pytest.mark.parametrize("is_requested", [True, False])
def test_metadata_routing_passes_requested_sample_weight(is_requested):
    with config_context(enable_metadata_routing=True):
        model, options = (
            LogisticRegression().set_fit_request(sample_weight=True),
            {"params": {"sample_weight": WEIGHT}},
        )
        scores, expected = (
            cross_val_score(model, X, Y, scoring=scorer.set_score_request(sample_weight=is_requested), cv=3, **options)
            for scorer in (rc.make_scorer("brier"), metrics.get_scorer("neg_brier_score"))
        )
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("is_routed", [False, True])
def test_survival_scorer_selects_true_coefficient_with_weights(is_routed):
    scoring = {name: pickle.loads(pickle.dumps(rc.make_scorer(name, horizon=1))) for name in ("brier", "concordance")}
    with config_context(enable_metadata_routing=is_routed):
        model = ExponentialModel().set_fit_request(sample_weight=False) if is_routed else ExponentialModel()
        search = GridSearchCV(model, {"coefficient": [-1, 1, 4]}, scoring=scoring, refit="brier", cv=KFold(2))
        search.fit(X, FOLLOW_UP, sample_weight=WEIGHT)
    outcome = rc.Survival(FOLLOW_UP["time"][:150], FOLLOW_UP["event"][:150], sample_weight=WEIGHT[:150])
    assert search.best_params_ == {"coefficient": 1}
    assert search.cv_results_["split0_test_concordance"][1] == pytest.approx(
        rc.concordance(outcome, X[:150, 0]).estimate
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("roc_auc", {}, r"name must be one of 'auc', .*'net_benefit'.*'e90'; got 'roc_auc'"),
        ("idi", {}, "name must be one of .*; got 'idi'"),
        ("net_benefit", {}, "name='net_benefit' requires a cutoff"),
        ("auc", {"cutoff": 0.2}, r"name='auc' takes no cutoff; got cutoff=0\.2"),
        ("ppv", {"cutoff": 20}, "cutoff must .*20"),
        ("concordance", {}, "name='concordance' requires .* horizon"),
        ("auc", {"horizon": -1}, "horizon cannot be negative; got -1"),
        ("auc", {"horizon": 1, "pos_label": "dead"}, "pos_label='dead'"),
    ],
)
def test_invalid_arguments_raise(name, options, message):
    with pytest.raises(ValueError, match=message):
        rc.make_scorer(name, **options)


def test_horizon_rejects_classifier():
    with pytest.raises(TypeError, match=r"horizon=1 requires .* got LogisticRegression"):
        rc.make_scorer("auc", horizon=1)(MODEL, X, Y)


def test_sklearn_make_scorer_defaults_to_predicted_classes():
    expected = cross_val_score(MODEL, X, Y, scoring=metrics.make_scorer(metrics.roc_auc_score), cv=3)
    assert cross_val_score(MODEL, X, Y, scoring=metrics.make_scorer(rc.auc), cv=3) == pytest.approx(expected)
