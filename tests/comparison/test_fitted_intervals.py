"""Test that estimates, intervals and p-values are consistent under every validation scheme."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold, StratifiedShuffleSplit

import riskcompare as rc
from tests import simulated

X, Y, OLD, NEW = simulated.make_marker_table(200, effect=0.8)
TIME, STATUS = simulated.make_follow_up(Y, np.random.default_rng(0))
X = X.assign(published=expit(X.x0 - 2), rival=expit(X.x0 + X.marker0 - 1))


@pytest.mark.parametrize("validation", ["auto", "held-out"])
def test_rows_without_a_cluster_are_omitted(validation):
    groups = np.where(np.arange(200) == 7, np.nan, np.arange(200) // 2)
    new = NEW if validation == "auto" else rc.with_columns(LogisticRegression(), NEW)
    if validation == "held-out":
        validation = simulated.make_marker_table(100, 1)[:2]
    has_cluster = ~np.isnan(groups)
    actual, expected = (
        rc.compare_estimators(
            OLD, new, X[NEW][rows], rc.Binary(Y[rows], groups=groups[rows]), validation=validation, nan_policy="omit"
        )
        for rows in (slice(None), has_cluster)
    )
    assert actual.auc.ci == approx(expected.auc.ci)


def test_corrected_nri_is_zero_for_identical_models():
    outcome = rc.Survival(TIME[:40], STATUS[:40], horizon=5)
    result = rc.compare_estimators(OLD, OLD[::-1], X[:40], outcome, validation="optimism")
    assert result.diff_nri.estimate == result.category_nri.estimate == 0


@pytest.mark.parametrize("seed", range(3))
def test_corrected_differences_are_new_minus_old(seed):
    table, y, old, new = simulated.make_marker_table(50, seed, effect=1.5)
    result = rc.compare_estimators(old, new, table, y, cutoffs=[0.05, 0.8], validation="optimism")
    for _, estimate in result._iter_rows():
        if isinstance(estimate, rc.Difference):
            assert estimate.estimate == approx(estimate.new.estimate - estimate.old.estimate, nan_ok=True), estimate
        if isinstance(estimate, rc.Improvement):
            assert estimate.estimate == approx(estimate.events.estimate + estimate.nonevents.estimate), estimate
    for rates in (pair.new for pair in result.classification.by_cutoff.values()):
        assert rates.youden.estimate == approx(rates.sensitivity.estimate + rates.specificity.estimate - 1)


def test_apparent_likelihood_ratios_have_intervals_on_the_log_scale():
    rates = rc.compare_estimators(OLD, NEW, X, Y, validation="apparent").classification.new
    assert 1 < rates.positive_likelihood_ratio.ci.low < rates.positive_likelihood_ratio.estimate
    assert rates.positive_likelihood_ratio.method_record.rule == "log"


def test_random_splits_count_all_the_tested_rows():
    """Testing each fixed risk about 8 times gives nearly the interval of a single evaluation."""
    splitter = StratifiedShuffleSplit(40, test_size=0.2, random_state=0)
    models = rc.Fixed("published"), rc.Fixed("rival")
    actual = rc.compare_estimators(*models, X, Y, cutoffs=0.3, validation=splitter)
    single_evaluation = rc.classification_metrics(Y, X.rival, cutoff=0.3)
    width = np.ptp(actual.classification.new.sensitivity.ci)
    assert width == approx(np.ptp(single_evaluation.sensitivity.ci), rel=0.15)


def test_ppv_undefined_in_first_split_has_interval():
    max_risk_index = X.published.to_numpy().argmax()
    splitter = next(
        splitter
        for splitter in (ShuffleSplit(10, test_size=0.3, random_state=i) for i in range(20))
        if max_risk_index not in next(splitter.split(X))[1]
    )
    result = rc.compare_estimators(rc.Fixed("published"), NEW, X, Y, cutoffs=X.published.max(), validation=splitter)
    assert np.ptp(result.classification.old.ppv.ci) > 0.7  # The denominator is one row.


def test_counts_constant_across_repeats_are_exact_integers():
    result = rc.compare_estimators(rc.Fixed("rival"), NEW, X, Y, cutoffs=0.3, validation="cv")
    rates, positive = result.classification.old, X.rival >= 0.3
    assert (rates.tp, rates.fp) == (positive[Y == 1].sum(), positive[Y == 0].sum())


def test_kaplan_meier_table_matches_nri_under_random_splits():
    outcome = rc.Survival(TIME, STATUS, horizon=5, estimator="km")
    splitter = ShuffleSplit(4, test_size=0.4, random_state=0)
    result = rc.compare_estimators(OLD, NEW, X, outcome, cutoffs=0.3, validation=splitter)
    table = result.reclassification.events.to_numpy()
    assert (table[0, 1] - table[1, 0]) / table.sum() == approx(result.category_nri.events.estimate)


def test_cv_method_label_names_original_design():
    outcome = rc.Survival(TIME, STATUS, horizon=5)
    calibration = rc.compare_estimators(OLD, NEW, X, outcome, validation="cv").calibration.new
    assert calibration.ici.method.endswith(" [IPCW]")


@pytest.mark.parametrize("validation", ["cv", "optimism"])
def test_intercept_only_calibration_ignores_rounding_error(validation):
    outcome = rc.Binary(Y, prevalence=0.05)
    ratio = rc.compare_estimators([], OLD, X, outcome, validation=validation).calibration.old.observed_expected
    assert ratio.estimate == approx(1) and np.isnan(ratio.pvalue) and "do not vary" in ratio.notes[0]


@pytest.mark.parametrize("method", ["auto", rc.Bootstrap(50)])
def test_fixed_model_has_zero_optimism(method):
    result = rc.compare_estimators(rc.Fixed("published"), NEW, X, Y, method=method)
    assert result.auc.old.estimate == approx(roc_auc_score(Y, X.published), abs=1e-12)
    assert result.calibration.old.observed_expected.estimate == approx(Y.sum() / X.published.sum())
    assert result.auc.new.estimate < result.apparent.auc.new.estimate


@pytest.mark.parametrize("validation", ["auto", "cv"])
def test_fixed_models_have_no_refit_variance(validation):
    models = rc.Fixed("published"), rc.Fixed("rival")
    result = rc.compare_estimators(*models, X, Y, validation=validation)
    expected = rc.idi(Y, X.published, X.rival)
    assert result.idi.estimate == approx(expected.estimate)
    assert result.idi.statistic == approx(expected.statistic, rel=0.02)
    assert "refitting" not in result.methods()


SCHEMES = [
    {"validation": "optimism"},
    {"validation": "cv"},
    {"validation": "apparent"},
    {"validation": "splitter"},
    *(
        {"validation": "optimism", "method": rc.Bootstrap(60, interval=kind)}
        for kind in ("percentile", "bca", "basic", "normal")
    ),
]
MODELS = [(["a"], ["a", "b"]), (["a", "b"], ["yes"]), ([], ["a"]), (rc.Fixed("risk"), "~ a * yes")]


@pytest.mark.parametrize("seed", range(28))
def test_intervals_are_nondegenerate_bounded_and_consistent_with_pvalues(seed):
    rng = np.random.default_rng(seed)
    design, scheme = simulated.DESIGNS[seed % 7], SCHEMES[seed % len(SCHEMES)]
    outcome, old, new = simulated.make_study(design, rng.choice([60, 120]), rng)
    table = pd.DataFrame({"a": logit(old), "b": logit(new), "yes": 1 * (new > 0.3), "risk": old})
    if scheme["validation"] == "splitter":
        scheme = {"validation": GroupKFold(3) if design == "clustered" else StratifiedKFold(3)}
    cutoffs = ["youden", "event_rate", [0.05, 0.5]][rng.integers(3)]
    result = rc.compare_estimators(*MODELS[seed // 7], table, outcome, cutoffs=cutoffs, **scheme)
    for _, estimate in result._iter_rows():
        if np.isnan(estimate.ci.low):
            assert estimate.notes or estimate.method_record.rule == "withheld", estimate
            continue
        assert estimate.bounds.low <= estimate.ci.low < estimate.ci.high <= estimate.bounds.high, estimate
        if not np.isnan(estimate.pvalue):
            assert (estimate.pvalue < 0.05) == (not estimate.ci.low <= estimate.null <= estimate.ci.high), estimate


def test_corrected_slope_of_null_model_is_stable_across_seeds():
    table, y, old, _ = simulated.make_marker_table(120, 3, rate=0.2)
    results = (rc.compare_estimators(["marker0"], old, table, y, rng=i) for i in range(4))
    assert np.ptp([result.calibration.old.slope.estimate for result in results]) < 0.3


def test_explicit_bootstrap_controls_type_i_error_for_equal_markers():
    """Using only the variance of the optimism rejects in 23% of samples."""
    samples = (simulated.make_marker_table(150, seed)[:2] for seed in range(40))
    results = (rc.compare_estimators(["x0"], ["x1"], *sample, method=rc.Bootstrap(50)) for sample in samples)
    assert sum(result.idi.pvalue < 0.05 for result in results) <= 4
