"""Out-of-fold risks declared by ``folds=``, and the variance rules of cross-validation."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import riskcompare as rc

N = 240
rng = np.random.default_rng(0)  # simulated data
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["age", "a", "b"])
Y = rng.random(N) < expit(X.age + X.a - 0.7).to_numpy()
CLUSTERS, WEIGHTS = np.arange(N) // 2, rng.uniform(0.5, 2, N)
FOLDS = np.column_stack([rng.permutation(N // 2)[CLUSTERS] % 4 for _ in range(2)])
EVENT_TIME, CENSORING_TIME = rng.exponential(2 * np.exp(-X.age - X.a)), rng.exponential(4, N)
OLD, NEW = (
    expit(X[columns].sum(axis=1).to_numpy()[:, None] - 0.7 + 0.05 * FOLDS) for columns in (["age"], ["age", "a"])
)
OUTCOMES = {
    "binary": Y,
    "weighted": rc.Binary(Y, sample_weight=WEIGHTS),
    "clustered": rc.Binary(Y, groups=CLUSTERS),
    "censored": rc.Survival(np.minimum(EVENT_TIME, CENSORING_TIME), EVENT_TIME < CENSORING_TIME, horizon=1),
    "missing": np.where(np.arange(N) % 17 == 0, np.nan, Y),
}


class LabelSplitter:
    def __init__(self, folds):
        self.folds = folds

    def split(self, *_):
        return [(np.flatnonzero(f != k), np.flatnonzero(f == k)) for f in self.folds.T for k in np.unique(f)]


def predict_out_of_fold(model, folds, is_complete, **row_arguments):
    risks = np.empty(folds.shape)
    for repeat, fold in np.ndindex(folds.shape[1], 4):
        is_test = folds[:, repeat] == fold
        train = ~is_test & is_complete
        model.fit(X[train], Y[train], **{name: values[train] for name, values in row_arguments.items()})
        risks[is_test, repeat] = model.predict_proba(X[is_test])[:, 1]
    return risks


def assert_same_estimates(actual, expected, excluded=(), **tolerances):
    columns = ["measure", "estimate", "se", "ci_low", "ci_high", "pvalue"]
    frames = (frame.loc[~frame.measure.isin(excluded), columns] for frame in (actual.to_frame(), expected.to_frame()))
    pd.testing.assert_frame_equal(*frames, **tolerances)


@pytest.mark.parametrize(("design", "n_repeats"), [("binary", 1), ("weighted", 2), ("clustered", 2), ("missing", 2)])
def test_folds_equal_compare_estimators(design, n_repeats):
    y, folds, models = OUTCOMES[design], FOLDS[:, :n_repeats], (GaussianNB(), LogisticRegression(alpha=0, tol=1e-10))
    expected = rc.compare_estimators(*models, X, y, validation=LabelSplitter(folds), nan_policy="omit", n_jobs=1)
    is_complete = ~np.isnan(y) if design == "missing" else True
    row_arguments = {"sample_weight": WEIGHTS} if design == "weighted" else {}
    risks = [predict_out_of_fold(model, folds, is_complete, **row_arguments) for model in models]
    actual = rc.compare_models(y, *risks, folds=folds, nan_policy="omit")
    assert_same_estimates(actual, expected, atol=1e-6)
    assert actual.cutoffs == pytest.approx(expected.cutoffs)


def test_folds_equal_compare_estimators_under_censoring():
    y, models, risks = OUTCOMES["censored"], (["age", "b"], ["age", "a"]), np.empty((2, *FOLDS.shape))
    for repeat, fold in np.ndindex(2, 4):
        train = FOLDS[:, repeat] != fold
        outcome = rc.Survival(
            np.minimum(EVENT_TIME, CENSORING_TIME)[train], (EVENT_TIME < CENSORING_TIME)[train], horizon=1
        )
        fits = rc.compare_estimators(
            *models, X[train], outcome, validation="apparent", method="wald", cutoffs=0.3
        ).models
        risks[:, ~train, repeat] = [fit.predict_risk(X[~train]) for fit in (fits.old, fits.new)]
    expected = rc.compare_estimators(*models, X, y, validation=LabelSplitter(FOLDS), cutoffs=0.3)
    actual = rc.compare_models(y, *risks, folds=FOLDS, cutoffs=0.3)
    # A regression selects its Youden cutoff on its training risks, and ranks by its linear predictor for the
    # influence values of C. folds= has neither.
    assert_same_estimates(actual, expected, excluded=["youden", "concordance"])
    assert actual.concordance.estimate == pytest.approx(expected.concordance.estimate)
    assert actual.concordance.se == pytest.approx(expected.concordance.se, rel=0.05)


def test_compare_many_evaluates_subgroups_on_their_folds():
    by = np.where(X.b > 0, "high", "low")
    by[np.flatnonzero(~Y)[:5]] = "no events"
    study = rc.compare_many(Y, {"old": OLD, "new": NEW}, reference="old", by=by, folds=FOLDS, cutoffs=0.3)
    for cohort, mask in {"all": by != "", "low": by == "low"}.items():
        actual = study.comparison("new", cohort)
        expected = rc.compare_models(Y[mask], OLD[mask], NEW[mask], folds=FOLDS[mask], cutoffs=0.3)
        for name in ("auc", "brier", "idi", "diff_nri", "category_nri"):
            assert getattr(actual, name).ci == pytest.approx(getattr(expected, name).ci)
    assert "out-of-fold predictions" in study.methods() and "development" not in study.methods()
    assert "Evaluated by cross-validation" in str(study)


def test_subgroup_of_one_cluster_has_intervals():
    centre = FOLDS[:, 0]
    risks = {"old": OLD[:, 0], "new": NEW[:, 0]}
    study = rc.compare_many(rc.Binary(Y, groups=centre), risks, reference="old", by=centre, folds=centre)
    fixed = rc.auc_difference(Y[centre == 0], OLD[centre == 0, 0], NEW[centre == 0, 0], in_sample=False)
    assert study.comparison("new", "0").auc.se == pytest.approx(2**0.5 * fixed.se, rel=0.05)


def test_scores_use_per_model_cutoffs_and_levels():
    grade = pd.cut(X.age, [-9, 0, 9], labels=["low", "high"])
    scores = rc.compare_models(Y, grade, 100 * NEW, scale="score", folds=FOLDS, cutoffs={"old": "high", "new": 30})
    risks = rc.compare_models(Y, (X.age > 0) * 0.6, NEW, folds=FOLDS, cutoffs=0.3)
    assert scores.category_nri.ci == pytest.approx(risks.category_nri.ci) and scores.auc.ci == risks.auc.ci
    assert "high" in str(scores.reclassification)
    assert rc.compare_models(Y, 100 * OLD, NEW, scale="score", folds=FOLDS).old_cutoffs[0] > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"in_sample": False}, "folds .* in_sample=False"),
        ({"added_terms": 2}, "folds .* added_terms=2"),
        ({"method": "wald"}, "folds .* 'auto'; got 'wald'"),
        ({"folds": 5}, "folds must hold .* got 5"),
        ({"folds": KFold()}, "folds must hold .* got KFold"),
        ({"folds": ["a"] * N}, "folds must have at least 2 labels; got only 'a'"),
        ({"folds": FOLDS[1:, 0]}, r"\(240,\) for risk_old and \(239,\) for folds"),
        ({"folds": Y * 1}, "folds must have a fold with both events and non-events; got 2"),
        ({"folds": np.where(Y, np.nan, 1)}, "folds"),
        ({"folds": np.tile(FOLDS, 2), "risk_new": NEW}, r"\(240, 2\) for risk_new and \(240, 4\) for folds"),
        ({"y_true": OUTCOMES["clustered"], "folds": np.arange(N) % 4}, "folds splits the cluster of row 0 .* 0 and 1"),
    ],
)
def test_invalid_folds_are_refused(arguments, message):
    defaults = {"y_true": Y, "risk_old": OLD[:, 0], "risk_new": NEW[:, 0], "folds": FOLDS[:, 0]}
    with pytest.raises((ValueError, TypeError), match=message):
        rc.compare_models(**defaults | arguments)


def test_variance_factors_are_in_the_interval():
    data = Y, OLD[:, 0], NEW[:, 0]
    result = rc.compare_models(*data, folds=FOLDS[:, 0], cutoffs=0.3)
    fixed = rc.compare_models(*data, in_sample=False, cutoffs=0.3)
    for name, factor in {"brier": 2, "idi": 2.8, "category_nri": 1}.items():
        assert (getattr(result, name).se / getattr(fixed, name).se) ** 2 == pytest.approx(factor, rel=0.05)
    assert "one repeat" in result.diff_nri.notes[-1] and np.isnan([*result.diff_nri.ci, result.diff_nri.pvalue]).all()
    # Identical repeats have no variance from changes of direction, which leaves the factor.
    repeated = rc.compare_models(Y, OLD[:, [0, 0]], NEW[:, [0, 0]], folds=FOLDS[:, [0, 0]], cutoffs=0.3)
    assert (repeated.diff_nri.se / fixed.diff_nri.se) ** 2 == pytest.approx(3.2, rel=0.05)
    assert "empirical factors 2.8 and 3.2" in result.methods() and "only if it remained" not in result.methods()


def test_continuous_nri_rarely_separates_equal_binary_markers():
    n_significant = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b = (rng.random((2, 400)) < 0.2) * 1.0
        table = pd.DataFrame({"age": rng.normal(size=400), "a": a, "b": b})
        y = rng.random(400) < expit(-1.6 + 0.8 * table.age + 1.1 * (a + b))
        result = rc.compare_estimators(["age", "a"], ["age", "b"], table, y, validation="cv", cutoffs=0.25, rng=seed)
        n_significant += result.diff_nri.pvalue < 0.05
    assert n_significant <= 2  # The factor 3.2 alone rejects in about half of the samples.


@pytest.mark.parametrize("design", ["binary", "weighted", "censored"])
def test_fold_without_events_contributes_only_to_pooled_measures(design):
    outcome = OUTCOMES[design]
    is_event = (np.minimum(CENSORING_TIME, 1) > EVENT_TIME) if design == "censored" else Y
    row_mask = is_event | (np.arange(N) % 2 == 0)
    site, risks = np.where(row_mask, FOLDS[:, 0], 4), {"old": OLD[:, 0], "new": NEW[:, 0]}
    result = rc.compare_models(outcome, *risks.values(), folds=site, cutoffs=0.3)
    reduced_outcome = Y[row_mask] if design == "binary" else outcome.take(row_mask)
    reduced = rc.compare_models(
        reduced_outcome, *(x[row_mask] for x in risks.values()), folds=site[row_mask], cutoffs=0.3
    )
    if design != "censored":  # Censoring weights depend on the rows.
        assert (result.auc.estimate, *result.auc.ci) == pytest.approx((reduced.auc.estimate, *reduced.auc.ci))
    assert result.brier.estimate == pytest.approx(rc.compare_models(outcome, *risks.values()).brier.estimate)
    assert any("1 of 5 folds" in note for note in result.notes)
    by = {"site": site, "parity": np.arange(N) % 2}  # The odd non-events are all in the fold without events.
    study = rc.compare_many(outcome, risks, reference="old", folds=site, by=by, cutoffs=0.3)
    assert any("No fold has both" in note for note in study.notes)
    assert any("There are no events" in note for note in study.notes)
