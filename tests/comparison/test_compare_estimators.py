"""Test each validation scheme of `compare_estimators` against a reference loop."""

import pickle
from collections import Counter
from functools import partial

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedShuffleSplit,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from xgboost import XGBClassifier

import riskcompare as rc
from riskcompare.data.validation import check_single
from riskcompare.inference.bootstrap import resample_counts
from riskcompare.inference.options import check_options
from tests import oracles, simulated
from tests.helpers import SpyClassifier
from tests.oracles import select_youden_cutoff

X, Y, OLD, NEW = simulated.make_marker_table(160, effect=0.8)
LEUKEMIA = rc.datasets.load_leukemia()
TUTORIAL = (["wbc", "nodes"], ["wbc", "nodes", "consolidation"], LEUKEMIA, LEUKEMIA.died)


def fit_reference_risks(columns, train, weight=None):
    x = sm.add_constant(X[columns].to_numpy())
    model = sm.GLM(Y[train], x[train], sm.families.Binomial(), var_weights=weight)
    return model.fit(tol=1e-12).predict(x)


def make_unpenalised_logistic(columns):
    return rc.with_columns(LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12), columns)


def test_leukemia_matches_reference_values():
    result = rc.compare_estimators(*TUTORIAL, validation="apparent")
    test = result.likelihood_ratio
    assert (test.statistic, test.df, test.pvalue) == (approx(16.908, abs=5e-4), 1, approx(3.92e-5, rel=2e-3))
    assert "Likelihood ratio test: 16.908 on 1 df, p = 3.92e-05" in str(result).splitlines()
    assert (result.diff_nri.estimate, result.idi.estimate) == approx((1.1666666666667, 0.29777428119883), abs=1e-9)
    assert result.diff_nri.se == approx(0.253, rel=0.05)
    assert np.isnan([*result.diff_nri.ci, result.diff_nri.pvalue]).all()
    assert any("separation" in note and "of 1,000 resamples" in note for note in result.notes)
    classical = rc.compare_estimators(*TUTORIAL, validation="apparent", method="bootstrap")
    assert classical.diff_nri.ci.low > 0 and "refitting both models" in classical.methods()
    assert rc.compare_estimators(*TUTORIAL, validation="apparent", method="wald").diff_nri.se == approx(0.22709926)


def test_cross_validation_pools_counts_and_ranks_within_folds():
    splitter = RepeatedStratifiedKFold(n_splits=4, n_repeats=2, random_state=1)
    result = rc.compare_estimators(OLD, NEW, X, Y, validation=splitter)
    folds, cutoffs, aucs = [], [], []
    for train, test in splitter.split(X, Y):
        old, new = fit_reference_risks(OLD, train), fit_reference_risks(NEW, train)
        cutoffs.append(select_youden_cutoff(Y[train], new[train]))
        folds.append(pd.DataFrame({"y": Y, "old": old, "new": new, "at": cutoffs[-1]}).iloc[test])
        aucs.append(roc_auc_score(Y[test], new[test]))
    rows = pd.concat(folds)
    y, old, new, row_cutoffs = (rows[name].to_numpy() for name in rows)
    expected = oracles.compute_all_measures(y, old, new, [0.5])
    estimates = oracles.index_comparison_rows(result)
    for name in ("diff_nri", "idi", "brier", "scaled_brier", "average_precision", "calibration_slope"):
        keys = [key for key in expected if key[0] == name]
        assert [estimates[key].estimate for key in keys] == approx([expected[key] for key in keys])
    rates = [oracles.compute_rates(y, risk >= row_cutoffs, np.ones(len(y))) for risk in (old, new)]
    assert result.classification.new.ppv.estimate == approx(rates[1]["ppv"])
    assert result.category_nri.estimate == approx(rates[1]["youden_index"] - rates[0]["youden_index"])
    assert result.auc.new.estimate == approx(np.mean(aucs))  # Fold sizes are equal.

    by_class = (rows.new - rows.old).groupby(rows.y)
    influence = ((rows.new - rows.old - by_class.transform("mean")) / (by_class.transform("size") / 2)).to_numpy()
    by_repeat = pd.Series(influence, rows.index).groupby(level=0).agg(["first", "last"]).to_numpy()
    total_variance, between_repeat_variance = ((by_repeat**2).sum() / 2, by_repeat.var(axis=1, ddof=1).sum())
    assert result.idi.se == approx(
        np.sqrt(total_variance * min(2, 1 + 3 * between_repeat_variance / total_variance)), rel=0.02
    )
    assert result.cutoffs == approx((np.median(cutoffs),))
    assert result.reclassification.events.to_numpy().sum() == approx(Y.sum())
    assert result.classification.new.tp + result.classification.new.fn == approx(Y.sum())
    assert result.pencina == {} and pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize("weighted", [False, True])
def test_table_and_roc_match_estimates_with_unequal_folds(weighted):
    centre = np.repeat([0, 1, 2, 3], [90, 35, 20, 15])
    outcome = rc.Binary(Y, groups=centre, sample_weight=1 + weighted * (X.x1 > 0))
    result = rc.compare_estimators(OLD, NEW, X, outcome, validation=LeaveOneGroupOut())
    events = result.reclassification.events.to_numpy()
    assert result.category_nri.events.estimate == approx((events[0, 1] - events[1, 0]) / events.sum())
    curve = result.roc.new
    assert np.trapezoid(curve.tpr, curve.fpr) == approx(result.auc.new.estimate, abs=1e-3)


def test_held_out_matches_compare_models():
    train, test = np.arange(100), np.arange(100, 160)
    result = rc.compare_estimators(OLD, NEW, X[:100], Y[train], validation=(X[100:], Y[test]), method="wald")
    old, new = fit_reference_risks(OLD, train), fit_reference_risks(NEW, train)
    cutoff = select_youden_cutoff(Y[train], new[train])
    expected = rc.compare_models(Y[test], old[test], new[test], cutoffs=cutoff, method="wald")
    assert result.n == 60 and result.cutoffs == approx((cutoff,))
    for name in ("category_nri", "idi", "auc"):
        assert getattr(result, name).ci == approx(getattr(expected, name).ci)


def test_optimism_matches_reference_loop():
    method, keys = (
        rc.Bootstrap(25),
        [("idi", "total", None), ("auc", "difference", None), ("category_nri", "total", None)],
    )
    keys += [("calibration_slope", "new", None), ("average_precision", "new", None)]
    order, on_resample, on_original = np.argsort(-Y, kind="stable"), [], []
    design, options = check_single(Y, Y, None, "raise").design, check_options(method, 0.95)
    for counts in resample_counts(design, np.copy, options, is_expensive=True).values:
        indices = np.repeat(order, counts.astype(int))
        old, new = fit_reference_risks(OLD, indices), fit_reference_risks(NEW, indices)
        cutoff = [select_youden_cutoff(Y[indices], new[indices])]
        for values, rows in ((on_resample, indices), (on_original, order)):
            values.append([*map(oracles.compute_all_measures(Y[rows], old[rows], new[rows], cutoff).get, keys)])
    result = rc.compare_estimators(OLD, NEW, X, Y, validation="optimism", method=method)
    apparent = oracles.index_comparison_rows(result.apparent)
    corrected = {
        (row.measure, row.part, None): row for row in result.to_frame().query("validation == 'corrected'").itertuples()
    }
    optimism = np.mean(on_resample, axis=0) - np.mean(on_original, axis=0)
    assert [apparent[key].estimate - corrected[key].estimate for key in keys] == approx(optimism, abs=1e-5)
    assert [apparent[key].se for key in keys[:3]] == approx(np.std(on_resample, axis=0, ddof=1)[:3], abs=1e-6)
    assert "Apparent" in str(result) and "Difference, apparent" in result.table()


@pytest.mark.parametrize("validation", ["cv", "apparent"])
def test_column_lists_are_unpenalised_logistic_regression(validation):
    outcome = rc.Binary(Y, sample_weight=np.linspace(0.5, 2, len(Y)), groups=np.arange(len(Y)) // 2)
    settings = {"validation": validation, "method": "auto" if validation == "cv" else rc.Bootstrap(15), "cutoffs": 0.3}
    actual = rc.compare_estimators(OLD, NEW, X, outcome, **settings).to_frame()
    expected = rc.compare_estimators(
        make_unpenalised_logistic(OLD), make_unpenalised_logistic(NEW), X, outcome, **settings
    ).to_frame()
    actual = actual.query("measure != 'likelihood_ratio'")  # Only built-in regressions have this test.
    if validation == "cv":  # a classifier's own cut-off comes from out-of-fold risks
        actual, expected = (frame.query("measure != 'youden'") for frame in (actual, expected))
    assert actual.estimate.to_numpy() == approx(expected.estimate.to_numpy(), abs=1e-5)
    # Classifiers have no test of added terms, so cross-validation applies the variance factors of these measures.
    has_factor = actual.measure.isin(["idi", "diff_nri"] if validation == "cv" else []).to_numpy()
    assert actual.se[~has_factor].to_numpy() == approx(expected.se[~has_factor].to_numpy(), abs=1e-5)
    assert (actual.se[has_factor].to_numpy() < expected.se[has_factor].to_numpy()).all()


@pytest.mark.parametrize("validation", ["cv", StratifiedGroupKFold(4), "held-out"])
def test_fits_and_cutoffs_exclude_held_out_rows(validation):
    SpyClassifier.fits.clear()
    table, groups = X.assign(row=range(len(X))), np.arange(len(X)) // 4
    data = (table, rc.Binary(Y, groups=groups))
    if validation == "held-out":
        data, validation = (table[:100], data[1].take(range(100))), (table[100:], Y[100:])
    result = rc.compare_estimators(SpyClassifier(), SpyClassifier(), *data, validation=validation)
    # Spy gives unseen rows a risk above 0.5: evaluation and cutoffs use only such rows.
    assert result.roc.new.thresholds.min() > 0.5 and result.cutoffs[0] > 0.5
    assert all(count % 2 == 0 for count in Counter(frozenset(f.seen_) for f in SpyClassifier.fits).values())
    for fit in SpyClassifier.fits:
        assert fit.seen_ <= set(data[0].row)
        assert not set(groups[list(fit.seen_)]) & set(groups[list(fit.unseen_)])


def test_estimators_are_cloned_and_results_ignore_n_jobs():
    forest, boosted = RandomForestClassifier(5), rc.with_columns(XGBClassifier(n_estimators=3), OLD)
    labels = np.where(Y, "dead", "well")
    serial, parallel = (
        rc.compare_estimators(boosted, forest, X, labels, pos_label="dead", validation=KFold(3, shuffle=True), n_jobs=n)
        for n in (1, 2)
    )
    assert serial == parallel and serial.likelihood_ratio is None and serial.auc.new.estimate > 0.6
    assert not hasattr(forest, "estimators_") and forest.random_state is None


def test_categories_and_collinear_columns():
    table = X.assign(site=np.resize(["a", "b", "c", "d"], len(X)), copy=2 * X.x0, y=Y)
    fits = [smf.logit(formula, table).fit(disp=0) for formula in ("y ~ x0", "y ~ x0 + site")]
    for variant in (table, table.astype({"site": "category", "x0": str}), pl.from_pandas(table)):
        result = rc.compare_estimators(["x0"], ["x0", "site", "copy"], variant, Y, validation="apparent", method="wald")
        assert result.likelihood_ratio.statistic == approx(2 * (fits[1].llf - fits[0].llf))
        assert result.likelihood_ratio.df == 3 and any("collinear" in note for note in result.notes)
    assert rc.compare_estimators(["x0"], ["x0", "copy"], table, Y).idi.pvalue == 1
    intercept_only = rc.compare_estimators([], ["x0"], table, Y)
    assert intercept_only.likelihood_ratio.statistic == approx(fits[0].llr) and intercept_only.auc.old.estimate == 0.5


@pytest.mark.parametrize("validation", ["cv", "apparent", "optimism"])
def test_missing_factor_level_warning_counts_affected_fits(validation):
    table = X.assign(site=["rare", *np.resize(["a", "b"], len(X) - 1)])
    method = "auto" if validation == "cv" else rc.Bootstrap(200)
    result = rc.compare_estimators(OLD, [*OLD, "site"], table, Y, validation=validation, method=method)
    (note,) = [note for note in result.notes if "missing level" in note]
    assert int(note.split()[2]) == approx(5 if validation == "cv" else 200 / np.e, rel=0.25)
    assert np.isfinite([result.idi.estimate, result.idi.se]).all()


def test_robust_wald_under_clusters_and_weights():
    groups, weight = np.arange(len(Y)) // 2, np.linspace(0.5, 2, len(Y))
    x = sm.add_constant(X.to_numpy())
    for outcome, w, unit in (
        (rc.Binary(Y, groups=groups), weight**0, groups),
        (rc.Binary(Y, sample_weight=weight), weight, np.arange(len(Y))),
    ):
        fit = sm.GLM(Y, x, sm.families.Binomial(), var_weights=w).fit(tol=1e-12)
        scores = pd.DataFrame(x * (w * fit.resid_response)[:, None]).groupby(unit).sum().to_numpy()
        covariance = (fit.cov_params() @ scores.T @ scores @ fit.cov_params())[2:, 2:]
        expected = fit.params[2:] @ np.linalg.solve(covariance, fit.params[2:])
        test = rc.compare_estimators(["x0"], NEW, X, outcome).likelihood_ratio
        assert "Robust Wald" in test.method and (test.statistic, test.df) == (approx(expected, rel=0.01), 2)


def test_cv_reduces_folds_for_few_events_and_omits_missing_rows():
    y = np.arange(len(X)) % 20 == 1
    incomplete = X.assign(marker0=X.marker0.mask(X.index < 1))
    result = rc.compare_estimators(OLD, NEW, incomplete, y, nan_policy="omit", validation="cv")
    assert (result.validation.n_folds, result.n, result.n_omitted) == (2, 159, 1)


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"validation": LeaveOneOut()}, ValueError, "lack events"),
        ({"validation": KFold(3), "y": rc.Binary(Y, groups=np.arange(160) % 9)}, ValueError, "same clusters"),
        ({"validation": "boot"}, ValueError, "'apparent'"),
        ({"validation": 5}, TypeError, "splitter"),
        ({"validation": (X[OLD], Y)}, ValueError, "X_test has no column 'marker0'"),
        ({"method": "wald"}, ValueError, "must be 'auto'"),
        ({"validation": "optimism", "new": LogisticRegression()}, ValueError, "can overfit"),
        ({"y": rc.Survival(Y + 1, Y)}, ValueError, "horizon="),
        ({"validation": StratifiedShuffleSplit(10**9)}, ValueError, "10,000 splits"),
        ({"y": pd.Series(Y)[::-1]}, ValueError, "different indexes"),
        ({"new": SVC()}, TypeError, "predict_proba"),
        ({"new": LogisticRegression(), "X": X.assign(died=Y)}, ValueError, "'died', which is the outcome"),
        ({"new": rc.with_columns(LogisticRegression(), ["age"])}, ValueError, "no column 'age'"),
        ({"new": "marker0"}, TypeError, "list of column names"),
        ({"new": ["x0", "x0"]}, ValueError, "more than once"),
        ({"new": KNeighborsClassifier(), "y": rc.Binary(Y, prevalence=0.1)}, TypeError, "sample_weight"),
        ({"X": X.mask(X > 2)}, ValueError, r"X\['x0'\] has"),
        ({"X": X.assign(x0=["<0.5", *X.x0[1:]])}, ValueError, "'<0.5'"),
        ({"X": X.assign(x0=[f"id{i}" for i in X.index])}, ValueError, "160 levels"),
    ],
)
def test_invalid_arguments_raise(overrides, error, message):
    with pytest.raises(error, match=message):
        rc.compare_estimators(**{"old": OLD, "new": NEW, "X": X, "y": Y} | overrides)


def test_unused_outcome_column_is_not_target_leakage():
    pipeline = make_pipeline(make_column_transformer(("passthrough", NEW)), LogisticRegression())
    held_out = {"validation": (X[100:].assign(died=Y[100:]), Y[100:])}
    with_outcome = rc.compare_estimators(OLD, pipeline, X[:100].assign(died=Y[:100]), Y[:100], **held_out)
    without_outcome = rc.compare_estimators(OLD, LogisticRegression(), X[:100], Y[:100], validation=(X[100:], Y[100:]))
    assert with_outcome.idi.estimate == approx(without_outcome.idi.estimate)


@pytest.mark.parametrize("labels", [(1, 0), ("well", "dead"), (1, 2)])
def test_classifiers_receive_original_labels(labels):
    y, model = np.array(labels)[Y], LogisticRegression(class_weight={labels[0]: 1, labels[1]: 5})
    result = rc.compare_estimators(OLD, model, X[:100], y[:100], validation=(X[100:], y[100:]), pos_label=labels[1])
    risk = LogisticRegression(class_weight={0: 1, 1: 5}).fit(X[:100], Y[:100]).predict_proba(X[100:])[:, 1]
    assert result.brier.new.estimate == approx(np.mean((Y[100:] - risk) ** 2), rel=1e-3)


def test_classifier_cutoff_uses_out_of_fold_risks():
    forest = RandomForestClassifier(20)
    held_out = rc.compare_estimators(OLD, forest, X[:100], Y[:100], validation=(X[100:], Y[100:]))
    assert held_out.classification.new.sensitivity.estimate > 0.4  # In-sample risks give 0.1.
    y = (np.random.default_rng(0).random(2000) < 0.05).astype(int)
    accurate = pd.DataFrame({"x": np.random.default_rng(1).normal(size=2000) + 3.5 * y})
    balanced = LogisticRegression(class_weight="balanced")
    same_ranking = rc.compare_estimators(["x"], balanced, accurate, y).youden
    assert same_ranking.new.estimate == approx(same_ranking.old.estimate, abs=0.02)


def test_explicit_inner_cv_indices_match_direct_fit():
    inner_splits = list(KFold(3).split(X[:100]))
    search = GridSearchCV(LogisticRegression(), {"fit_intercept": [True, False]}, cv=inner_splits)
    result = rc.compare_estimators(OLD, search, X[:100], Y[:100], validation=(X[100:], Y[100:]))
    expected = search.fit(X[:100], Y[:100]).cv_results_["mean_test_score"]
    assert result.models.new.estimator.cv_results_["mean_test_score"] == approx(expected)


def test_fold_cutoff_excludes_test_rows():
    splitter = KFold(2)
    result = rc.compare_estimators(SpyClassifier(), SpyClassifier(), X.assign(row=X.index), Y, validation=splitter)
    risk = 0.5 / (1 + np.exp(-X.x0.to_numpy())) + 0.5
    predicted_positive = [
        risk[test] >= select_youden_cutoff(Y[train], risk[train]) for train, test in splitter.split(X)
    ]
    assert result.classification.new.tp == approx(np.concatenate(predicted_positive) @ Y)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_multiprocessing_backend_matches_serial():
    run = partial(rc.compare_estimators, OLD, LogisticRegression(), X, Y, validation=KFold(2))
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert run() == run(n_jobs=1)


def test_grid_search_does_not_split_clusters():
    rows = np.repeat(np.arange(len(Y)), 4)
    shuffled = np.random.default_rng(0).permutation(rows)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 81]}, scoring="roc_auc", cv=3)
    development = X.to_numpy()[shuffled], rc.Binary(Y[shuffled], groups=shuffled)
    study = rc.validate({"knn": search}, development, {}, internal=2)
    assert study.estimators["knn", "outcome"].best_params_ == {"n_neighbors": 81} and search.cv == 3


def test_unseen_test_levels_warn_or_raise():
    train, test = (X[:100].assign(site=np.resize(["a", "b"], 100)), X[100:].assign(site=np.resize(["a", "c"], 60)))
    result = rc.compare_estimators(OLD, [*OLD, "site"], train, Y[:100], validation=(test, Y[100:]))
    assert any("('c'); 30 rows" in note for note in result.notes)
    for level, message in {"z": "none of theirs", "A": "differ only in case"}.items():
        with pytest.raises(ValueError, match=message):
            rc.compare_estimators(OLD, ["site"], train, Y[:100], validation=(test.assign(site=level), Y[100:]))


def test_train_test_overlap_is_detected():
    assert np.isnan(rc.compare_estimators(OLD, NEW, X, Y, validation=(X, Y)).idi.pvalue)
    forest = RandomForestClassifier(10, min_samples_leaf=5)
    for train, test in ((X, X[::-1]), (X[:100], X), (X.to_numpy()[:100], X.to_numpy())):
        y_test = Y[getattr(test, "index", slice(None))]
        result = rc.compare_estimators(forest, LogisticRegression(), train, Y[: len(train)], validation=(test, y_test))
        assert np.isnan(result.auc.pvalue) and f"{len(train)} of the test rows" in str(result.notes)


def test_chance_duplicate_rows_are_not_leakage():
    signs = np.sign(X)
    result = rc.compare_estimators(OLD, NEW, signs[:80], Y[:80], validation=(signs[80:], Y[80:]))
    assert result.auc.pvalue > 0


def test_auto_validation_selects_optimism_or_cv_by_model_type():
    def get_validation_kind(old, new, table=X):
        return rc.compare_estimators(old, new, table, Y).validation.kind

    assert (
        get_validation_kind(OLD, NEW) == get_validation_kind(rc.Fixed("p"), "~ x0 * x1", X.assign(p=0.3)) == "optimism"
    )
    assert get_validation_kind(OLD, LogisticRegression()) == "cv"
    assert get_validation_kind(OLD, [*OLD, "site"], X.assign(site=pd.Categorical(X.index % 30))) == "cv"


@pytest.mark.parametrize("validation", ["optimism", "cv"])
def test_pvalues_of_nested_improvements_are_bounded_by_likelihood_ratio_pvalue(validation):
    for seed in range(4):
        table, y, old, new = simulated.make_marker_table(200, seed, noise=3)
        result = rc.compare_estimators(old, new, table, y, validation=validation)
        for estimate in (result.diff_nri, result.idi, result.category_nri):
            assert estimate.statistic < 0 or estimate.pvalue >= result.likelihood_ratio.pvalue
            assert (estimate.pvalue < 0.05) == (not estimate.ci.low <= 0 <= estimate.ci.high)


def test_default_resample_count_is_accurate_in_large_sample():
    table, y, old, new = simulated.make_marker_table(6000, effect=0.3)
    default = rc.compare_estimators(old, new, table, y, cutoffs=0.3)
    reference = rc.compare_estimators(old, new, table, y, cutoffs=0.3, method=rc.Bootstrap(600))
    for name in ("auc", "idi", "brier"):
        actual, expected = getattr(default, name), getattr(reference, name)
        assert actual.se == approx(expected.se, rel=0.1) and actual.estimate == approx(
            expected.estimate, abs=0.15 * expected.se
        )


def test_fixed_model_is_not_refitted():
    table = X.assign(calculator=0.4 * fit_reference_risks(OLD, slice(None)))
    result = rc.compare_estimators(rc.Fixed("calculator"), NEW, table, Y)
    assert result.calibration.old.observed_expected.estimate == approx(2.5, rel=0.03)
    assert result.models.old.predict_risk(table) == approx(table.calculator.to_numpy())
    assert result.models.new.predict_risk(X) == approx(fit_reference_risks(NEW, slice(None)))


def test_bootstrap_seed_overrides_rng():
    def get_seed(method, rng):
        held_out = {"validation": (X[100:], Y[100:]), "method": method, "rng": rng}
        return rc.compare_estimators(OLD, NEW, X[:100], Y[:100], **held_out).settings.seed

    assert (get_seed(rc.Bootstrap(20), 5), get_seed(rc.Bootstrap(20, rng=0), 5)) == (5, 0)
