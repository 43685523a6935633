"""Pooling over imputations: reference values from mice, and invariants of every result."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import chi2, t
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.imputation.pool import merge_notes
from riskcompare.messages import Note, format_notes
from tests import simulated
from tests.helpers import METHODS

DATA = Path(__file__).parents[1] / "data"
MICE = json.loads((DATA / "pooling.json").read_text())
ROWS = pd.read_csv(DATA / "sim_imputed.csv")
IMPUTED = [ROWS[["age", "sex"]].assign(marker=ROWS[f"marker{i}"]) for i in range(1, 6)]
SURVIVAL_OUTCOME = rc.Survival(ROWS.time, ROWS.y, horizon=4)
ALL_COLUMNS = ["age", "sex", "marker"]


def make_comparisons(noise_scale, design="binary", n=200, m=4, seed=0, effect=0.7, **options):
    y, old, new = simulated.make_study(design, n, seed, effect=effect)
    noise = noise_scale * np.random.default_rng(seed).normal(size=(m, len(new)))
    return [rc.compare_models(y, old, expit(logit(new) + noise_row), **options) for noise_row in noise]


def fit_comparisons(old, new, y=ROWS.y, tables=IMPUTED, **options):
    options = {"validation": "apparent", "method": "wald", "cutoffs": 0.4} | options
    return [rc.compare_estimators(old, new, X, y, **options) for X in tables]


def get_estimates(result):
    return [row.value for row in result._iter_rows()]


def assert_intervals_match_pvalues(result):
    for estimate in get_estimates(result):
        if not np.isnan(estimate.ci.low):
            assert estimate.bounds.low <= estimate.ci.low <= estimate.ci.high <= estimate.bounds.high
        if not np.isnan(estimate.pvalue):
            assert (estimate.pvalue < 0.05) == (not estimate.ci.low <= estimate.null <= estimate.ci.high), estimate


@pytest.mark.parametrize("measure", ["auc", "auc_difference"])
def test_pool_wald_matches_r_mice(measure):
    old = [ROWS.age] if measure == "auc_difference" else []
    results = [getattr(rc, measure)(ROWS.y, *old, (X.age + X.marker).round(2), method="wald") for X in IMPUTED]
    pooled, expected = rc.pool(results), MICE[measure]
    actual = [pooled.estimate, pooled.se, pooled.df, pooled.fmi, *pooled.ci]
    assert actual == pytest.approx(list(expected.values())[:6], rel=1e-7)
    assert type(pooled) is type(results[0])
    if old:
        assert pooled.pvalue == pytest.approx(expected["pvalue"], rel=1e-7)
        assert pooled.estimate == pytest.approx(pooled.new.estimate - pooled.old.estimate)


def test_default_auc_interval_uses_rubins_rules_on_logit_scale():
    y, _, new = simulated.make_cohort(20_000)
    noise = np.random.default_rng(0).normal(size=(5, len(y))) * np.linspace(0.2, 0.5, 5)[:, None]
    results = [rc.auc(y, logit(new) + noise_row) for noise_row in noise]
    aucs = np.array([estimate.estimate for estimate in results])
    total_variance = np.mean(([estimate.se for estimate in results] / (aucs * (1 - aucs))) ** 2) + 1.2 * logit(
        aucs
    ).var(ddof=1)
    pooled = rc.pool(results)
    expected = t.interval(0.95, pooled.df, logit(aucs).mean(), np.sqrt(total_variance))
    assert pooled.ci == pytest.approx(expit(expected), abs=1e-5)


@pytest.mark.parametrize(("old", "key"), [(ALL_COLUMNS[:2], "d2_one_term"), (ALL_COLUMNS[:1], "d2_two_terms")])
def test_likelihood_ratio_matches_r_mice_d2(old, key):
    test = rc.pool(fit_comparisons(old, ALL_COLUMNS)).likelihood_ratio
    actual = [test.statistic / test.df, test.df, test.denominator_df, test.pvalue]
    assert actual == pytest.approx(list(MICE[key].values()), rel=1e-6)


@pytest.mark.parametrize(("y", "key"), [(ROWS.y, "logistic"), (SURVIVAL_OUTCOME, "cox")])
def test_pooled_regression_matches_r_mice_and_mean_linear_predictor(y, key):
    results = fit_comparisons(ALL_COLUMNS[:2], ALL_COLUMNS, y)
    model = pickle.loads(pickle.dumps(rc.pool(results))).models.new
    for column, mice_column in {"estimate": "estimate", "se": "std.error", "pvalue": "p.value"}.items():
        assert list(model.coefficients[column]) == pytest.approx(MICE[key][mice_column], rel=2e-3)
    link = logit if key == "logistic" else lambda risk: np.log(-np.log1p(-risk))
    mean = np.mean([link(result.models.new.predict_risk(IMPUTED[0])) for result in results], axis=0)
    assert link(model.predict_risk(IMPUTED[0])) == pytest.approx(mean, abs=0.005)


def test_models_without_common_terms_average_risks():
    classifier = rc.with_columns(LogisticRegression(), ["age", "marker"])
    shifted_tables = [X.assign(marker=X.marker + i / 10) for i, X in enumerate(IMPUTED[:3])]
    results = fit_comparisons(classifier, "~ age + cr(marker, df=3)", tables=shifted_tables)
    pooled = pickle.loads(pickle.dumps(rc.pool(results)))
    for side in ("old", "new"):
        risks = [getattr(result.models, side).predict_risk(IMPUTED[0]) for result in results]
        actual = getattr(pooled.models, side).predict_risk(IMPUTED[0])
        assert actual == pytest.approx(np.mean(risks, axis=0))
    table = pooled.models.new.coefficients.set_index("term").estimate
    ages = [result.models.new.coefficients.estimate[1] for result in results]
    assert table.dropna().to_dict() == pytest.approx({"age": np.mean(ages)})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("design", ["binary", "censored"])
def test_pool_preserves_identical_results_and_is_continuous(design, method):
    (single_result,) = make_comparisons(0, design, m=1, method=method)
    pooled = rc.pool([single_result] * 3)
    pd.testing.assert_frame_equal(pooled.to_frame(), single_result.to_frame(), check_exact=True)
    assert (pooled.roc, pooled.cutoffs, pooled.notes[-1]) == (
        single_result.roc,
        single_result.cutoffs,
        single_result.notes[-1],
    )
    assert (pooled.settings.n_imputations, pooled.auc.fmi) == (3, 0)
    assert_pooling_is_continuous(single_result)


def assert_pooling_is_continuous(result):
    for estimate in get_estimates(result):
        perturbed = rc.pool([estimate, replace(estimate, estimate=estimate.estimate + 1e-11), estimate])
        actual, expected = ([x.se, *x.ci, x.pvalue, x.statistic] for x in (perturbed, estimate))
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-8, nan_ok=True), estimate


@pytest.mark.parametrize("alternative", ["greater", "less"])
@pytest.mark.parametrize("method", METHODS[:3])
def test_pool_preserves_one_sided_bound(alternative, method):
    y, old, new = simulated.make_cohort(150)
    noise = np.random.default_rng(0).normal(size=(4, len(y)))
    risks = expit(logit(new) + 0.3 * noise)
    results = [rc.idi(y, old, risk, method=method, alternative=alternative) for risk in risks]
    pooled = rc.pool(results)
    assert_pooling_is_continuous(results[0])
    assert_intervals_match_pvalues(pooled)
    assert pooled.ci[alternative == "greater"] == results[0].ci[alternative == "greater"]


@pytest.mark.parametrize("seed", range(8))
def test_intervals_match_pvalues_and_respect_bounds(seed):
    design, method = simulated.DESIGNS[seed % 7], METHODS[seed % 3]
    results = make_comparisons(0.5, design, 60 + 40 * seed, 3, seed, method=method)
    pooled = rc.pool(results)
    assert_intervals_match_pvalues(pooled)
    assert pooled.auc.se > np.mean([result.auc.se for result in results])
    assert 0 < pooled.auc.fmi < 1
    assert pooled.auc.old.fmi == 0


def test_bootstrap_pvalue_floor_keeps_large_effect_significant():
    results = make_comparisons(0.4, n=3000, m=3, effect=2, method=rc.Bootstrap(99), cutoffs=0.2)
    assert rc.pool(results).idi.pvalue < 0.03


def test_nested_difference_requires_pooled_test_rejection():
    X, y, old, new = simulated.make_marker_table(300, effect=1)
    (single_result,) = fit_comparisons(old, new, y, [X], validation="optimism", method="auto")
    assert_pooling_is_continuous(single_result)
    assert single_result.idi.pvalue < 0.05
    assert single_result.idi.added_terms_test == single_result.likelihood_ratio
    # Each imputation's test rejects, but D2 does not: the between-imputation variance is large.
    tests = [replace(single_result.likelihood_ratio, statistic=d, pvalue=chi2.sf(d, 1)) for d in (5.0, 60.0)]
    pooled = rc.pool(replace(single_result.idi, added_terms_test=test) for test in tests)
    assert pooled.pvalue == rc.pool(tests).pvalue > 0.05
    assert_intervals_match_pvalues(pooled)


def test_standalone_estimate_reports_pooled_added_terms_test():
    risks = [
        (result.models.old, result.models.new, X)
        for result, X in zip(fit_comparisons(ALL_COLUMNS[:2], ALL_COLUMNS), IMPUTED, strict=True)
    ]
    pooled = rc.pool(
        rc.auc_difference(ROWS.y, old.predict_risk(X), new.predict_risk(X), added_terms=1) for old, new, X in risks
    )
    assert pooled.pvalue >= pooled.added_terms_test.pvalue
    assert f"D2 = {MICE['d2_one_term']['f']:.3f}" in pooled.notes[-1]


def test_pool_supports_subgroups_and_raw_scores():
    def run_study(X):
        scores = {"age": X.age, "marker": X.marker, "both": X.age + X.marker}
        return rc.compare_many(ROWS.y, scores, reference="age", by=X.sex, scale="score")

    results = [run_study(X) for X in IMPUTED[:3]]
    pooled = rc.pool(results)
    assert pooled.comparison("both", "1") == rc.pool(result.comparison("both", "1") for result in results)
    assert "3 imputed data sets" in pooled.methods()
    assert len(pooled.heterogeneity()) == len(results[0].heterogeneity())


def test_interval_is_nan_if_missing_in_any_imputation():
    y, old, new = simulated.make_cohort(100)
    results = [rc.idi(y, old, new**power, in_sample=power == 1) for power in (1.1, 1)]
    pooled = rc.pool(results)
    assert np.isnan([*pooled.ci, pooled.pvalue]).all()
    assert "1 of 2 imputations give no interval" in pooled.notes[-1]


def test_pooled_tables_and_curves_match_pooled_estimates():
    results = make_comparisons(0.8, m=3)
    pooled = rc.pool(results)
    (cutoff,) = pooled.cutoffs
    assert cutoff == np.median([result.cutoffs for result in results]) == pooled.cutoff_selection.cutoff
    assert "its own cut-offs" in " ".join(pooled.notes)
    rates = pooled.classification.by_cutoff[cutoff].new
    assert rates.sensitivity.estimate == pytest.approx(rates.tp / (rates.tp + rates.fn))
    event_counts = pooled.reclassification.events.to_numpy()
    net = (event_counts[0, 1] - event_counts[1, 0]) / event_counts.sum()
    assert pooled.category_nri.events.estimate == pytest.approx(net)
    roc, precision_recall = pooled.roc.new, pooled.precision_recall.new
    assert np.trapezoid(roc.tpr, roc.fpr) == pytest.approx(pooled.auc.new.estimate)
    area = np.diff(precision_recall.sensitivity) @ precision_recall.precision[1:]
    assert area == pytest.approx(pooled.average_precision.new.estimate)
    curve = pooled.calibration.new.curve
    assert curve.n @ curve.observed == pytest.approx(pooled.n_events, rel=0.01)
    assert pooled.pencina["idi"].n_imputations == 3


def test_pool_aligns_calibration_bins_merged_by_ties():
    y, _, new = simulated.make_cohort(300)
    curve = rc.pool(rc.calibration(y, risk) for risk in (new, new.round(1).clip(0.05, 0.9))).curve
    assert curve.n @ curve.observed == pytest.approx(y.sum())
    assert (curve.ci_low <= curve.observed).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "wald"}, "method: 'auto' and 'wald'"),
        ({"confidence_level": 0.9}, "confidence_level"),
        ({"cutoffs": 0.3}, r"cutoffs: \(0.2,\) and \(0.3,\)"),
        ({"cutoffs": "youden"}, "cutoffs"),
        ({"min_change": 0.1}, "min_change"),
        ({"names": ("A", "B")}, "names"),
        ({"in_sample": True}, "in_sample"),
        ({"n": 150}, "number of rows"),
        ({"design": "censored"}, "differ in"),
    ],
)
def test_pool_rejects_mismatched_analyses(change, message):
    results = make_comparisons(0, m=1, cutoffs=0.2) + make_comparisons(0, m=1, **{"cutoffs": 0.2} | change)
    with pytest.raises(ValueError, match=message):
        rc.pool(results)
    if "names" not in change and "in_sample" not in change:
        with pytest.raises(ValueError, match="differ in"):
            rc.pool(result.diff_nri if "min_change" in change else result.category_nri for result in results)


def test_pool_rejects_invalid_results():
    single_result, second_result = make_comparisons(0.3, m=2)
    pooled = rc.pool([single_result, second_result])
    assert rc.pool([single_result]) is single_result
    for invalid_results, error, message in [
        ([], ValueError, "empty"),
        (single_result, TypeError, "must be a list"),
        ([0.7, 0.8], TypeError, r"results\[0\] must be"),
        ([single_result, single_result.auc], ValueError, "type: 'Comparison' and 'Difference'"),
        ([single_result.auc, single_result.youden], ValueError, "the measure"),
        ([pooled, single_result], ValueError, "already pooled"),
        ([single_result.auc, pooled.auc], ValueError, "already pooled"),
        (
            fit_comparisons(ALL_COLUMNS[:1], ALL_COLUMNS)[:1] + fit_comparisons(ALL_COLUMNS[:2], ALL_COLUMNS)[:1],
            ValueError,
            "models",
        ),
        ([rc.auc(rc.Survival(ROWS.time, ROWS.y, horizon=h), ROWS.age) for h in (3, 4)], ValueError, "horizon"),
    ]:
        with pytest.raises(error, match=message):
            rc.pool(invalid_results)


def test_pool_accepts_studies_with_different_seeds():
    models = {"base": ALL_COLUMNS[:2], "marker": ALL_COLUMNS}
    results = [
        rc.validate(models, (X, ROWS.y), {"again": (X[:99], ROWS.y[:99])}, reference="base", rng=seed)
        for seed, X in enumerate(IMPUTED[:2])
    ]
    pooled = rc.pool(results)
    means = np.mean([result.to_frame().estimate for result in results], axis=0)
    assert list(pooled.to_frame().estimate) == pytest.approx(means, nan_ok=True)
    assert pooled.comparison("marker", "internal").settings.n_imputations == 2
    assert "imputation" in repr(pooled)


@pytest.mark.parametrize("cutoffs", [0.3, "youden"])
def test_cutoff_note_appears_only_for_selected_cutoffs(cutoffs):
    notes = rc.pool(make_comparisons(0.5, cutoffs=cutoffs)).notes
    assert any("selected its own cut-offs" in note for note in notes) == (cutoffs == "youden")


@pytest.mark.parametrize("function", [rc.compare_models, rc.reclassification_table])
def test_pool_rejects_mismatched_old_cutoffs(function):
    data = simulated.make_cohort(200)
    with pytest.raises(ValueError, match="differ in the old model's cutoffs"):
        rc.pool(function(*data, cutoffs={"old": old, "new": 0.3}) for old in (0.2, 0.4))


def test_notes_are_merged_by_topic():
    def make_notes(label, n):
        return format_notes([Note("undefined_in", label=label, n=n)])

    assert len(merge_notes([make_notes("AUC", 1), make_notes("AUC", 2)])) == 1
    assert len(merge_notes([make_notes("E50", 2), make_notes("E90", 2)])) == 2


def test_pool_accepts_imputed_subgroup_variable():
    def run_study(X):
        risks = {"old": expit(X.age / 100), "new": expit(X.age / 100 + X.marker / 4)}
        return rc.compare_many(ROWS.y[X.index], risks, reference="old", by=X.marker > 0)

    results = [run_study(X) for X in IMPUTED]
    assert len({single_result.comparison("new", True).n for single_result in results}) > 1
    pooled = rc.pool(results)
    mean = np.mean([single_result.comparison("new", True).auc.estimate for single_result in results])
    assert pooled.comparison("new", True).auc.estimate == pytest.approx(mean)
    assert "in this subgroup" in " ".join(pooled.notes) and len(pooled.heterogeneity())
    with pytest.raises(ValueError, match="number of rows"):
        rc.pool([results[0], run_study(IMPUTED[1][1:])])


def test_pool_refuses_different_old_cutoffs():
    y, old, new = simulated.make_cohort(200, 0)
    results = [rc.category_nri(y, old, new, cutoffs={"old": cutoff, "new": 0.4}) for cutoff in (0.3, 0.6)]
    with pytest.raises(ValueError, match="the old model's cutoffs"):
        rc.pool(results)


def test_pool_accepts_selected_old_cutoffs():
    y, old, new = simulated.make_cohort(200, 0)
    results = [rc.category_nri(y, old**power, new, cutoffs={"old": "youden", "new": 0.4}) for power in (1, 1.2)]
    assert results[0].old_cutoffs != results[1].old_cutoffs
    assert rc.pool(results).estimate == pytest.approx((results[0].estimate + results[1].estimate) / 2)
