"""Validation studies."""

import pickle
from collections import Counter

import joblib
import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import clone, metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.tree import DecisionTreeClassifier
from statsmodels.stats.multitest import multipletests

import riskcompare as rc
from riskcompare.comparison import fitting
from riskcompare.data.scores import Ranking
from riskcompare.models.regression import Regression
from riskcompare.regression.fit import RegressionFit
from tests import oracles, simulated
from tests.helpers import SpyClassifier
from tests.oracles import select_youden_cutoff

X, Y, OLD, NEW = simulated.make_marker_table(400, effect=0.8)
DEVELOPMENT, COHORTS = ((X[:200], Y[:200]), {"north": (X[200:300], Y[200:300]), "south": (X[300:], Y[300:])})
MODELS = {
    "base": rc.with_columns(LogisticRegression(), OLD),
    "full": LogisticRegression(),
    "tree": DecisionTreeClassifier(max_depth=3, random_state=0),
}
SPLITTER = StratifiedShuffleSplit(6, test_size=0.25, random_state=0)


@pytest.fixture(scope="module")
def study():
    return rc.validate(MODELS, DEVELOPMENT, COHORTS, reference="base", internal=SPLITTER)


def predict_splits(model, splits):
    """Return the test rows of each split with their predicted risks."""
    frames = []
    for i, (train, test) in enumerate(splits):
        risk = clone(model).fit(X.iloc[np.sort(train)], Y[np.sort(train)]).predict_proba(X.iloc[test])
        frames.append(pd.DataFrame({"split": i, "y": Y[test], "risk": risk[:, 1]}, test))
    return pd.concat(frames)


def compute_reference_metrics(rows, cutoff):
    y, risk = rows.y, rows.risk
    return {
        "average_precision": metrics.average_precision_score(y, risk),
        "brier": metrics.brier_score_loss(y, risk),
        "sensitivity": metrics.recall_score(y, risk >= cutoff),
        "specificity": metrics.recall_score(y, risk >= cutoff, pos_label=0),
        "accuracy": metrics.accuracy_score(y, risk >= cutoff),
        "f1": metrics.f1_score(y, risk >= cutoff),
    }


@pytest.mark.parametrize("name", MODELS)
def test_validate_matches_reference_loop(study, name):
    frame = study.to_frame().query("model == @name").set_index(["cohort", "measure"]).sort_index()
    rows = predict_splits(MODELS[name], SPLITTER.split(*DEVELOPMENT))
    folds = [fold for _, fold in rows.groupby("split")]
    aucs = [metrics.roc_auc_score(fold.y, fold.risk) for fold in folds]
    assert frame.estimate["internal", "auc"] == approx(np.average(aucs, weights=[fold.y.var() for fold in folds]))
    first_predictions, cutoffs = rows[~rows.index.duplicated()], []
    for fold in folds:
        training_predictions = first_predictions.drop(fold.index)
        cutoffs += [
            select_youden_cutoff(training_predictions.y.to_numpy(), training_predictions.risk.to_numpy())
        ] * len(fold)
    expected = compute_reference_metrics(rows, np.array(cutoffs))
    assert frame.estimate["internal"][list(expected)].tolist() == approx(list(expected.values()))

    south = predict_splits(MODELS[name], [(np.arange(200), np.arange(300, 400))])
    expected = compute_reference_metrics(
        south, select_youden_cutoff(first_predictions.y.to_numpy(), first_predictions.risk.to_numpy())
    )
    expected["auc"] = metrics.roc_auc_score(south.y, south.risk)
    assert frame.estimate["south"][list(expected)].tolist() == approx(list(expected.values()))
    assert frame.ci_low["south"][list(expected)].notna().all()


@pytest.mark.parametrize("scheme", ["auto", "cv", "apparent", "held-out"])
@pytest.mark.parametrize("survival", [False, True])
def test_compare_estimators_is_validate_with_two_models(scheme, survival):
    time, status = simulated.make_follow_up(Y, np.random.default_rng(0), competing=True)
    y = rc.Survival(time, status, horizon=5, competing=2) if survival else rc.Binary(Y)
    train, test = ((X.iloc[rows], y.take(rows)) for rows in np.split(np.arange(400), [200]))
    held_out, models = scheme == "held-out", {"Old": OLD, "New": "~ x0 + x1 + marker0"}
    cohorts, internal = ({"test": test}, None) if held_out else (None, scheme)
    study = rc.validate(models, train, cohorts, internal=internal, cutoff=0.3, rng=3)
    expected = rc.compare_estimators(
        *models.values(), *train, validation=test if held_out else scheme, cutoffs=0.3, rng=3
    )
    assert study.comparison("New", "test" if held_out else "internal") == expected
    assert study.estimators["New", "outcome"] == expected.models.new
    assert expected.likelihood_ratio.df == 1 + survival and (expected.concordance is not None) == survival
    assert pickle.loads(pickle.dumps(study)) == study


def test_cox_fit_is_reused_across_horizons(monkeypatch):
    time, status = simulated.make_follow_up(Y, np.random.default_rng(0))
    outcomes, fit, fits = rc.outcomes_at(time, status, horizons=[2, 4]), Regression.fit, []
    monkeypatch.setattr(Regression, "fit", lambda *args: fits.append(0) or fit(*args))
    study = rc.validate({"Cox": NEW}, (X, outcomes), internal=3)
    early, late = (study.estimators["Cox", name] for name in outcomes)
    assert len(fits) == 1 + 3 and late.predict_risk(X, horizon=2) == approx(early.predict_risk(X))


def test_bootstrap_inherits_rng():
    settings = {"internal": None, "method": rc.Bootstrap(20), "rng": 4}
    study = rc.validate({"a": OLD, "b": NEW}, DEVELOPMENT, COHORTS, **settings)
    assert study.comparison("b", "north").settings.seed == 4


def test_the_cohort_table_counts_the_rows_analysed():
    missing_mask = X.index % 4 == 0
    incomplete = X.assign(x1=X.x1.astype(str).mask(missing_mask, "NA"))
    counts = rc.validate({"a": OLD}, (incomplete, Y), nan_policy="omit").cohort_table().iloc[0]
    assert counts[["rows", "events", "missing: x1"]].tolist() == [300, Y[~missing_mask].sum(), 100]


def test_cohorts_must_share_a_horizon():
    early, late = (rc.Survival(np.arange(400) % 9 + 1, Y, horizon=horizon) for horizon in (3, 6))
    with pytest.raises(ValueError, match="same horizon"):
        rc.validate({"a": OLD}, (X, early), {"b": (X, late)})


def test_comparisons_and_holm(study):
    risks = [study.estimators[name, "outcome"].predict_proba(X[300:]) for name in ("base", "full")]
    assert study.comparison("full", "south").idi.ci == approx(rc.idi(Y[300:], *risks).ci, abs=1e-12)
    expected = rc.compare_estimators(
        MODELS["base"], MODELS["full"], *DEVELOPMENT, validation=SPLITTER, names=("base", "full")
    )
    actual = study.comparison("full", "internal")
    assert (actual.auc, actual.idi, actual.classification.new) == (
        expected.auc,
        expected.idi,
        expected.classification.new,
    )
    auc = study.differences().query("cohort == 'north' and measure == 'auc'")
    assert auc.model.tolist() == ["full", "tree"]
    assert auc.pvalue_holm.to_numpy() == approx(multipletests(auc.pvalue, method="holm")[1])


def test_each_model_is_fitted_once_per_split():
    SpyClassifier.fits.clear()
    table = X.assign(row=range(len(X)))
    spies = {name: SpyClassifier() for name in "abc"}
    rc.validate(spies, (table[:200], Y[:200]), {"a": (table[200:], Y[200:])}, internal=7)
    assert sorted(len(fit.seen_) for fit in SpyClassifier.fits) == [160] * 21 + [200] * 3


def test_small_cohorts_report_estimable_measures():
    nonevent_rows, event_rows = np.flatnonzero(Y == 0)[-50:], np.flatnonzero(Y == 1)[-2:]
    cohorts = {
        name: (X.iloc[rows], Y[rows])
        for name, rows in (("none", nonevent_rows), ("two", np.r_[nonevent_rows, event_rows]))
    }
    study = rc.validate(MODELS, DEVELOPMENT, cohorts, internal=None, cutoff=0.3)
    estimates, risk = (
        study.performance["full", "none", "outcome"],
        study.estimators["full", "outcome"].predict_proba(X.iloc[nonevent_rows])[:, 1],
    )
    assert estimates["specificity"].estimate == approx((risk < 0.3).mean()) and estimates["specificity"].ci.low > 0
    assert estimates["brier"].estimate == approx((risk**2).mean()) and np.isnan(estimates["auc"].estimate)
    assert any(note.startswith("none: There are no events") for note in study.notes)
    assert study.comparison("full", "two").n_events == 2
    with pytest.raises(ValueError, match="no events"):
        study.comparison("full", "none")


def test_horizons_with_competing_risks_and_censoring():
    time, status = simulated.make_follow_up(Y, np.random.default_rng(0), competing=True)
    incomplete = X.assign(spare=np.where(X.x0 > 1, np.nan, 0))

    def make_cohort(rows, max_time=np.inf):
        truncated_status = np.where(time[rows] > max_time, 0, status[rows])
        return incomplete[rows], rc.outcomes_at(
            np.minimum(time[rows], max_time), truncated_status, horizons=[2, 4], name="death", competing=2
        )

    cohorts = {"later": make_cohort(slice(200, None)), "brief": make_cohort(slice(200, None), max_time=3)}
    study = rc.validate(
        {"old": OLD, "new": rc.with_columns(LogisticRegression(), NEW)}, make_cohort(slice(200)), cohorts, internal=3
    )
    y, weight = oracles.compute_censoring_weights(time[:200], status[:200], 4)
    fitted = LogisticRegression().fit(X[:200][weight > 0], y[weight > 0], weight[weight > 0])
    expected = rc.auc(cohorts["later"][1]["death by 4"], fitted.predict_proba(X[200:]))
    assert study.performance["new", "later", "death by 4"]["auc"].estimate == approx(expected.estimate)
    assert np.isnan(study.performance["new", "brief", "death by 4"]["auc"].estimate)
    assert any("past the last follow-up" in note for note in study.notes)
    counts = study.cohort_table().loc["development"]
    assert counts[["rows", "events: death by 4", "missing: spare"]].tolist() == [200, y.sum(), (X.x0[:200] > 1).sum()]


def test_print_plot_and_pickle(study):
    auc = study.performance["tree", "north", "outcome"]["auc"]
    assert f"{auc.estimate:.3f} ({auc.ci.low:.3f}" in str(study)
    ax = study.plot(matplotlib.figure.Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["internal", "north", "south"]
    assert pickle.loads(pickle.dumps(study)).to_frame().equals(study.to_frame())


def test_results_are_invariant_to_column_order(study):
    shuffled = {name: (table[NEW[::-1]], y) for name, (table, y) in COHORTS.items()}
    assert rc.validate(MODELS, DEVELOPMENT, shuffled, internal=SPLITTER).to_frame().equals(study.to_frame())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cohorts": {"a": (X.rename(columns={"x1": "age"}), Y)}}, "lacks 'x1' and adds 'age'"),
        ({"cohorts": {"a": (X, {"death": Y})}}, "must have the outcomes"),
        ({"cohorts": {"a": (X, Y[1:])}}, "In 'a'.*same number of rows"),
        ({"cohorts": {"internal": (X, Y)}}, "cannot be named"),
        ({"reference": "lasso"}, "'base', 'full', 'tree'"),
    ],
)
def test_invalid_arguments_raise(overrides, message):
    with pytest.raises(ValueError, match=message):
        rc.validate(**{"models": MODELS, "development": DEVELOPMENT, "cohorts": COHORTS} | overrides)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_local_dask_cluster_matches_serial(study):
    from distributed import Client, LocalCluster, get_task_stream

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(**settings) as cluster,
        Client(cluster),
        get_task_stream() as stream,
        joblib.parallel_config(backend="dask"),
    ):
        remote = rc.validate(MODELS, DEVELOPMENT, COHORTS, internal=SPLITTER)
    assert stream.data and remote.to_frame().equals(study.to_frame())


def test_single_row_followed_past_horizon_is_sufficient():
    time, status = np.where(np.arange(200) == np.argmin(Y), 12.0, 5.0), np.where(Y[:200], 1, 2)
    short_follow_up = rc.Survival(np.full(50, 7.0), np.resize([0, 2], 50), horizon=10, competing=2)
    development = X[:200], rc.Survival(time, status, horizon=10, competing=2)
    study = rc.validate({"m": OLD}, development, {"brief": (X[:50], short_follow_up)})
    assert study.performance["m", "internal", "outcome"]["auc"].estimate > 0.6
    assert study.to_frame().query("cohort == 'brief'").estimate.isna().all()


def count_refits_by_term_count(monkeypatch):
    """Return a counter of refitted resamples, keyed by the regression's number of terms."""
    refit_counts, refit = Counter(), RegressionFit.refit
    monkeypatch.setattr(
        RegressionFit,
        "refit",
        lambda fit, counts: refit_counts.update({fit.n_terms: len(counts)}) or refit(fit, counts),
    )
    return refit_counts


@pytest.mark.parametrize(("capacity", "reference_passes"), [(2**24, 1), (0, 2)])
def test_reference_is_refitted_once_per_resample_within_cache_capacity(monkeypatch, capacity, reference_passes):
    first, second, third = X.columns[:3]
    models = {"base": [first], "second": [first, second], "third": [first, third]}
    settings = {"method": rc.Bootstrap(30), "rng": 1}
    expected = rc.compare_estimators([first], [first, third], X, Y, names=("base", "third"), cutoffs=0.3, **settings)
    monkeypatch.setattr(fitting, "_MAX_CACHED_RISKS", capacity)
    refit_counts = count_refits_by_term_count(monkeypatch)
    study = rc.validate(models, (X, Y), cutoff=0.3, **settings)
    assert refit_counts == {1: 30 * reference_passes, 2: 30 * 2}
    assert study.comparison("third", "internal") == expected


def test_validation_cohort_has_one_ranking_per_model(monkeypatch):
    row_counts, initialize = [], Ranking.__init__

    def record_ranking(ranking, events, nonevents):
        row_counts.append(len(events) + len(nonevents))
        initialize(ranking, events, nonevents)

    monkeypatch.setattr(Ranking, "__init__", record_ranking)
    rc.validate({"a": OLD, "b": NEW, "c": NEW[1:]}, DEVELOPMENT, COHORTS, internal=None)
    assert row_counts.count(100) == 3 * len(COHORTS)
