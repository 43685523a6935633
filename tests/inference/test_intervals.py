"""For every measure, method and design, intervals have width, stay in range and match p."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

import riskcompare as rc
from tests import simulated
from tests.helpers import METHODS, small_samples


def make_outcome(design, y):
    rng, n = np.random.default_rng(len(y)), len(y)
    if design in ("censored", "km", "competing"):
        time, status = simulated.make_follow_up(y, rng, design == "competing")
        time[-2:], status[-2:] = (1, 10), (1, 0)
        estimator = "km" if design == "km" else "ipcw"
        return rc.Survival(time, status, horizon=5, competing=2, estimator=estimator)
    options = {
        "weighted": {"sample_weight": rng.uniform(0.2, 5, n)},
        "case-control": {"prevalence": 0.1},
        "clustered": {"groups": (np.arange(n) + n % 2 + 1) // 2},
    }
    return rc.Binary(y, **options.get(design, {}))


@pytest.mark.parametrize("design", simulated.DESIGNS)
@settings(max_examples=25)
@given(small_samples(), st.sampled_from(METHODS), st.sampled_from(["youden", 0.3]))
def test_intervals_are_in_range_and_match_pvalues(design, data, method, cutoffs):
    y, old, new = data
    result = rc.compare_models(make_outcome(design, y), old, new, cutoffs=cutoffs, method=method)
    for _, estimate in result._iter_rows():
        if np.isnan(estimate.ci.low) or estimate.method_record.rule == "identical":
            continue
        assert estimate.bounds.low <= estimate.ci.low < estimate.ci.high <= estimate.bounds.high, estimate
        if not np.isnan(estimate.pvalue):
            assert (estimate.pvalue < 0.05) == (not estimate.ci.low <= estimate.null <= estimate.ci.high), estimate


@example(([0, 1, 0], [0.1, 0.0, 0.0], [0.0, 0.0, 0.0]), "auto")
@given(small_samples(), st.sampled_from(METHODS))
def test_cutoff_correction_never_lowers_pvalue(data, method):
    chosen = rc.category_nri(*data, cutoffs="youden", method=method, in_sample=False)
    # If the new model is a yes/no test, the old model has a separate cut-off.
    table = rc.reclassification_table(*data, cutoffs="youden")
    cutoffs = {"old": table.old_cutoffs or table.cutoffs, "new": table.cutoffs}
    fixed = rc.category_nri(*data, cutoffs=cutoffs, method=method, in_sample=False)
    assert fixed.estimate == approx(chosen.estimate)
    assert not (chosen.to_frame().pvalue < fixed.to_frame().pvalue - 1e-12).any()


@pytest.mark.parametrize("method", ["bootstrap", "wald"])
def test_zero_variance_rates_use_auto_interval(method, reference):
    table, _ = reference("leukemia_risks")
    result = rc.compare_models(table.y, table.old, table.new, method=method)
    old = result.classification.old
    assert old.specificity.estimate == old.ppv.estimate == 1
    # The exact intervals start at 0.832 and 0.025.
    assert old.specificity.ci == approx((0.832, 1), abs=0.04) and old.ppv.ci.low < 0.2
    assert "method='auto'" in old.ppv.notes[-1]
    assert result.category_nri.nonevents.pvalue > 0.1  # 2 of 20 move: exactly 0.5


@pytest.mark.parametrize("heavy", [200, 10_000])
def test_extreme_weight_does_not_inflate_type_i_error(heavy):
    rng, n_rejections = np.random.default_rng(0), 0
    for _ in range(150):
        y, old, new = simulated.make_cohort(400, rng, equal=True)
        weight = np.where(np.arange(400) == y.argmax(), heavy, 1)
        outcome = rc.Binary(y, sample_weight=weight)
        n_rejections += np.array([f(outcome, old, new).pvalue < 0.05 for f in (rc.auc_difference, rc.idi)])
    assert n_rejections.max() <= 0.07 * 150


@pytest.mark.parametrize("n", [40, 300])
def test_kaplan_meier_table_matches_nri(n):
    result = rc.compare_models(*simulated.make_study("km", n), cutoffs=[0.2, 0.4])
    for table, part, sign in (
        (result.reclassification.events.to_numpy(), result.category_nri.events, 1),
        (result.reclassification.nonevents.to_numpy(), result.category_nri.nonevents, -1),
    ):
        net_up = (np.triu(table, 1).sum() - np.tril(table, -1).sum()) / table.sum()
        assert sign * net_up == approx(part.estimate)


def test_calibration_ignores_correct_risks_of_0_and_1():
    y, _, risk = simulated.make_cohort(200)
    with_extremes, without_extremes = (
        rc.calibration([1, 0, *y], [1, 0, *risk], method="wald"),
        rc.calibration(y, risk, method="wald"),
    )
    assert (with_extremes.slope.estimate, with_extremes.slope.se) == approx(
        (without_extremes.slope.estimate, without_extremes.slope.se)
    )
    assert with_extremes.intercept.ci == approx(without_extremes.intercept.ci)
    undefined_slope = rc.calibration([0, 0, *y], [1, 1, *risk], method=rc.Bootstrap(20)).slope
    assert (
        np.isnan(undefined_slope.estimate)
        and "wrong in 2 rows" in undefined_slope.notes[0]
        and "clip" in undefined_slope.notes[0]
    )


def test_clustered_interval_of_model_is_independent_of_partner():
    rng = np.random.default_rng(0)
    groups = np.arange(240) // 8
    row_effect, cluster_effect = rng.normal(size=240), rng.normal(size=30)[groups]
    outcome = rc.Binary(rng.logistic(size=240) < row_effect + cluster_effect - 1, groups=groups)
    old, *partners = 1 / (1 + np.exp(1 - np.array([row_effect, cluster_effect, 0.9 * row_effect])))
    first, second = (rc.compare_models(outcome, old, new, cutoffs=0.3) for new in partners)
    for name in ("average_precision", "auc", "brier"):
        assert getattr(first, name).old.ci == pytest.approx(getattr(second, name).old.ci, rel=1e-9)
    assert first.net_benefit[0.3].old.ci == pytest.approx(second.net_benefit[0.3].old.ci, rel=1e-9)
