"""A point score against a risk model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

import riskcompare as rc

N, RNG = 300, np.random.default_rng(8)
X = pd.DataFrame({"x": RNG.normal(size=N), "marker": RNG.normal(size=N)})
X["points"] = np.round(2 * X["x"] + 4).clip(0, 9)
RISK = expit(X["x"] + X["marker"] - 1).to_numpy()
Y = RNG.random(N) < RISK
OUTCOMES = {
    "binary": Y,
    "weighted and clustered": rc.Binary(Y, sample_weight=1 + np.arange(N) % 3, groups=np.arange(N) // 3),
    "competing": rc.Survival(RNG.exponential(5, N), np.where(Y, 1, np.arange(N) % 2 * 2), horizon=4, competing=2),
}
SCALE, CUTOFFS = {"old": "score", "new": "risk"}, {"old": 5, "new": 0.3}
SCORE = rc.Fixed("points", scale="score")


def get_numbers(estimate):
    return pytest.approx((estimate.estimate, *estimate.ci))


def assert_same_risk_measures(result, expected, side="new"):
    for get_estimate in (
        lambda r, s: getattr(r.brier, s),
        lambda r, s: getattr(r.brier.scaled, s),
        lambda r, s: getattr(r.calibration, s).slope,
        lambda r, s: getattr(r.net_benefit[0.3], s),
    ):
        actual = get_estimate(result, side)
        assert (actual.estimate, *actual.ci) == get_numbers(get_estimate(expected, "new"))


@pytest.mark.parametrize("design", OUTCOMES)
def test_risk_model_keeps_its_measures(design):
    y = OUTCOMES[design]
    result = rc.compare_models(y, X["points"], RISK, scale=SCALE, cutoffs=CUTOFFS)
    assert_same_risk_measures(result, rc.compare_models(y, X["points"] / 10, RISK, cutoffs=0.3))
    ranks = rc.compare_models(y, X["points"], RISK, scale="score", cutoffs=CUTOFFS)
    assert (result.auc, result.category_nri) == (ranks.auc, ranks.category_nri)
    assert (result.idi, result.diff_nri, result.calibration.old, result.decision_curve.old) == (None,) * 4
    assert np.isnan([result.brier.estimate, result.brier.old.estimate]).all()


def test_risk_model_may_be_the_old_one():
    result = rc.compare_models(
        Y, RISK, X["points"], scale={"old": "risk", "new": "score"}, cutoffs={"old": [0.3, 0.5], "new": [5, 7]}
    )
    assert_same_risk_measures(result, rc.compare_models(Y, X["points"] / 10, RISK, cutoffs=0.3), "old")
    assert result.brier.old.estimate == pytest.approx(np.mean((Y - RISK) ** 2))
    assert "Net benefit at 0.5" in result.summary()
    assert "integrated calibration index" in result.methods()
    assert "New model" not in str(result.calibration)
    assert "Treat all" in str(result.decision_curve)
    figure = result.plot("all")
    assert (figure.axes[4].get_ylabel(), figure.axes[4].get_xlabel()) == ("Risk category: Old", "Score category: New")


def test_reports_omit_the_measures_of_the_score():
    result = rc.compare_models(Y, X["points"], RISK, scale=SCALE, cutoffs=CUTOFFS, names=("Points", "Model"))
    for version in (result, pickle.loads(pickle.dumps(result)), rc.pool([result, result])):
        frame = version.to_frame().query("measure in ['brier', 'net_benefit', 'calibration_slope']")
        assert frame["part"].tolist() == ["new"] * 3
        assert "Points is a score" in str(version)
        assert 'not calculated for the score "Points"' in version.methods()


def test_in_sample_risks_are_detected_beside_a_score():
    features = X[["x", "marker"]]
    fitted = LogisticRegression(alpha=0, tol=1e-10).fit(features, Y).predict_proba(features)[:, 1]
    assert np.isnan(rc.compare_models(Y, X["points"], fitted, scale=SCALE).auc.pvalue)


def test_out_of_fold_risks_beside_a_score():
    folds = np.arange(N) % 4
    result = rc.compare_models(Y, X["points"], RISK, scale=SCALE, cutoffs=CUTOFFS, folds=folds)
    assert_same_risk_measures(result, rc.compare_models(Y, X["points"] / 10, RISK, cutoffs=0.3, folds=folds))


def test_compare_many_takes_scales_by_name():
    study = rc.compare_many(
        Y,
        {"model": RISK, "points": X["points"], "small": expit(X["x"] - 1)},
        reference="model",
        scale={"model": "risk", "points": "score", "small": "risk"},
        cutoffs={"model": 0.3, "points": 5, "small": 0.3},
        by=np.where(Y | (X["x"] > -1), "a", "no events"),
    )
    assert set(study.to_frame().query("measure == 'brier'")["model"]) == {"model", "small"}
    assert set(study.differences().query("measure in ['idi', 'net_benefit']")["model"]) == {"small"}
    assert "points" not in study.summary().split("Calibration (1 is ideal)")[1].split("\n\n")[0]
    assert "For small, we calculated" in study.methods()
    for ax in (study.plot_calibration(), study.plot_decision_curve()):
        assert "points" not in "".join(text.get_text() for text in ax.get_legend().get_texts())


@pytest.mark.parametrize("validation", ["apparent", "optimism", StratifiedKFold(3), (X[:150] + 0.01, Y[150:])])
def test_fixed_score_by_validation_scheme(validation):
    table, options = X.assign(risk=X["points"] / 10), {"validation": validation}
    if isinstance(validation, tuple):
        options = {"validation": (validation[0].assign(risk=validation[0]["points"] / 10), validation[1])}
    result = rc.compare_estimators(SCORE, ["x", "marker"], table, Y, cutoffs=CUTOFFS, **options)
    expected = rc.compare_estimators(rc.Fixed("risk"), ["x", "marker"], table, Y, cutoffs=0.3, **options)
    assert result.auc.estimate == pytest.approx(expected.auc.estimate, abs=2e-3)  # The resample counts may differ.
    assert result.brier.new.estimate == pytest.approx(expected.brier.new.estimate, abs=1e-3)
    assert (result.old_cutoffs, result.cutoffs, result.idi) == ((5,), (0.3,), None)
    assert "an existing score (points)" in result.methods()


def test_one_score_serves_several_horizons_and_sites():
    outcomes = rc.outcomes_at(RNG.exponential(5, N), Y, horizons=[3, 5])
    study = rc.validate({"points": SCORE, "model": ["x"]}, (X, outcomes), sites=np.arange(N) % 2, internal=None)
    for outcome in outcomes:
        assert study.comparison("model", 1, outcome).old_cutoffs[0] in set(X["points"])
        assert "brier" not in study.performance["points", "1", outcome]
        assert "calibration_slope" in study.performance["model", "1", outcome]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoffs": 0.3}, "cannot share a cut-off.*got 0.3"),
        ({"cutoffs": {"old": 5, "new": 5}}, r"cutoffs\['new'\].*5"),
        ({"scale": {"old": "score"}}, "dict of scale needs an entry for each model.*got 'old'"),
        ({"scale": {"old": "points", "new": "risk"}}, r"scale\['old'\] must be one of .*got 'points'"),
        ({"scale": {"old": "risk", "new": "score"}}, "risk_old must hold risks"),
        ({"added_terms": 1}, "added_terms=1 requires nested models on one scale"),
        ({"min_change": 0.1}, "min_change.*got 0.1"),
    ],
)
def test_invalid_supplied_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        rc.compare_models(Y, X["points"], RISK, **{"scale": SCALE} | options)


def test_invalid_fitted_arguments_raise():
    with pytest.raises(ValueError, match=r"cannot share a cut-off.*'points', 'model'; got 0\.3"):
        rc.validate({"points": SCORE, "model": ["x"]}, (X, Y), cutoff=0.3)
    with pytest.raises(ValueError, match="equally many"):
        rc.compare_estimators(SCORE, ["x"], X, Y, cutoffs={"old": [3, 5], "new": 0.3})
    with pytest.raises(ValueError, match="recalibrate='slope'"):
        rc.Fixed("points", recalibrate="slope", scale="score")
    with pytest.raises(ValueError, match="must hold numbers"):
        rc.compare_estimators(SCORE, ["x"], X.assign(points=pd.cut(X["points"], 2, labels=["low", "high"])), Y)
