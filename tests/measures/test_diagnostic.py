"""Partial AUC, sensitivity at a specificity, differences in rates, and likelihood ratios."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import norm

import riskcompare as rc
from tests import oracles, simulated
from tests.helpers import METHODS, small_samples

DATA = Path(__file__).parents[1] / "data"
PROC = json.loads((DATA / "diagnostic.json").read_text())
Y, OLD, NEW = simulated.make_cohort(80, 5, rate=0.4)
WEIGHT = np.random.default_rng(1).uniform(0.3, 3, len(Y))
RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")


def compute_metrics_from_counts(tp, fn, fp, tn, **settings):
    y, predicted_class = (np.repeat(x, [tp, fn, fp, tn]) for x in ([1, 1, 0, 0], [1, 0, 1, 0]))
    return rc.classification_metrics(y, predicted_class, cutoff=1, **settings)


@pytest.mark.parametrize("file", PROC)
@pytest.mark.parametrize("model", ["old", "new"])
def test_partial_auc_and_sensitivity_match_r_proc(file, model):
    rows, expected = pd.read_csv(DATA / file), PROC[file][model]
    areas = [rc.auc(rows.y, rows[model], specificity=bounds).estimate for bounds in expected["ranges"]]
    assert areas == approx(expected["partial_auc"], abs=1e-11)
    for s, sensitivity in zip(expected["specificities"], expected["sensitivity"], strict=True):
        result = rc.sensitivity_difference(rows.y, rows.old, rows.new, specificity=s, in_sample=False)
        assert getattr(result, model).estimate == approx(sensitivity, abs=1e-11)


@given(small_samples(), st.sampled_from([0.25, 0.5, 0.9]), st.booleans())
def test_partial_auc_and_sensitivity_match_oracle(data, s, weighted):
    y, old, new = data
    weight = WEIGHT[: len(y)] if weighted else np.ones(len(y))
    outcome = rc.Binary(y, sample_weight=weight)
    area = rc.auc(outcome, new, specificity=(s, 0.95))
    assert area.estimate == approx(oracles.compute_partial_auc(y, new, weight, s, 0.95), abs=1e-12)
    result = rc.sensitivity_difference(outcome, old, new, specificity=s).new
    assert result.estimate == approx(oracles.interpolate_sensitivity(y, new, weight, s), abs=1e-9)
    feasible_cutoffs = [c for c in np.unique(new) if oracles.compute_rates(y, new >= c, weight)["specificity"] >= s]
    assert result.cutoffs == tuple(feasible_cutoffs[:1])


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_full_range_partial_auc_equals_auc(design):
    y, *risks = simulated.make_study(design, 150)
    old, new = (risk.round(1) for risk in risks)
    full_auc, partial_auc = (rc.auc_difference(y, old, new), rc.auc_difference(y, old, new, specificity=(1, 0)))
    for a, b in ((full_auc, partial_auc), (full_auc.new, partial_auc.new)):
        assert (b.estimate, b.se, *b.ci) == approx((a.estimate, a.se, *a.ci))


@pytest.mark.parametrize("digits", [1, 9], ids=["tied", "distinct"])
def test_partial_auc_se_matches_infinitesimal_jackknife(digits):
    def compute_area(weight):
        return oracles.compute_partial_auc(Y, NEW.round(digits), weight, 0.6, 0.9)

    perturbed_areas = np.array([compute_area(WEIGHT * perturbation) for perturbation in 1 + 1e-6 * np.eye(len(Y))])
    class_size = np.where(Y, Y.sum(), (1 - Y).sum())
    expected = np.sqrt((((perturbed_areas - compute_area(WEIGHT)) / 1e-6) ** 2 * class_size / (class_size - 1)).sum())
    outcome = rc.Binary(Y, sample_weight=WEIGHT)
    result = rc.auc(outcome, NEW.round(digits), specificity=(0.6, 0.9), method="wald")
    assert result.se == approx(expected, rel=1e-4)


def test_sensitivity_se_includes_cutoff_variance():
    """Linnet's variance, for normal scores one unit apart."""
    n, z = 20_000, norm.ppf(0.9)
    y, grid = np.repeat([1, 0], n), norm.ppf((np.arange(n) + 0.5) / n)
    score, true_sensitivity = np.concatenate([grid + 1, grid]), norm.sf(z - 1)
    variance = (true_sensitivity * (1 - true_sensitivity) + (norm.pdf(z - 1) / norm.pdf(z)) ** 2 * 0.09) / n
    result = rc.sensitivity_difference(y, -score, score, specificity=0.9, method="wald").new
    assert (result.estimate, result.se) == approx((true_sensitivity, math.sqrt(variance)), rel=0.01)


@pytest.mark.parametrize("design", simulated.DESIGNS)
@pytest.mark.parametrize(
    "measure",
    [partial(rc.sensitivity_difference, specificity=0.8), partial(rc.auc_difference, specificity=(0.7, 1))],
    ids=["sensitivity", "area"],
)
def test_wald_se_approximates_bootstrap_se(design, measure):
    data = simulated.make_study(design, 1500)
    bootstrap_se = measure(*data, method=rc.Bootstrap(200)).se
    assert measure(*data, method="wald").se == approx(bootstrap_se, rel=0.25)


def test_likelihood_ratio_intervals_match_simel():
    table = compute_metrics_from_counts(40, 10, 15, 85, method="wald")
    for name, (a, b) in zip(RATIOS, ((40, 15), (10, 85)), strict=True):
        ratio, se = (a / 50) / (b / 100), math.sqrt(1 / a - 1 / 50 + 1 / b - 1 / 100)
        result = getattr(table, name)
        assert result.estimate == approx(ratio)
        assert result.ci == approx(ratio * np.exp(norm.ppf([0.025, 0.975]) * se))


@pytest.mark.parametrize("method", METHODS)
def test_likelihood_ratios_with_empty_cells(method):
    table = compute_metrics_from_counts(20, 0, 0, 30, method=method)
    positive, negative = (getattr(table, name) for name in RATIOS)
    se = math.sqrt(1 / 20.5 - 1 / 21 + 1 / 0.5 - 1 / 31)
    assert positive.estimate == positive.ci.high == math.inf
    assert positive.ci.low == approx((20.5 / 21) / (0.5 / 31) / math.exp(norm.ppf(0.975) * se))
    assert negative.estimate == negative.ci.low == 0 < negative.ci.high < 1
    assert "no false positives" in str(table)
    undefined_ratio = compute_metrics_from_counts(0, 20, 0, 30, method=method).positive_likelihood_ratio
    assert math.isnan(undefined_ratio.estimate) and "no row is positive" in undefined_ratio.notes[-1]


def test_bootstrap_ratio_uses_analytic_interval_for_rare_false_positives():
    bootstrap_result, auto_result = (compute_metrics_from_counts(20, 5, 1, 40, method=m) for m in ("bootstrap", "auto"))
    assert bootstrap_result.positive_likelihood_ratio.ci == auto_result.positive_likelihood_ratio.ci


@pytest.mark.parametrize("method", ["auto", "wald"])
def test_rate_differences_equal_nri_components(method):
    result = rc.compare_models(Y, OLD, NEW, cutoffs=0.4, method=method)
    table, nri = result.classification, result.category_nri
    for rate, component in ((table.sensitivity, nri.events), (table.specificity, nri.nonevents)):
        assert (rate.estimate, *rate.ci) == approx((component.estimate, *component.ci))
    assert (table.ppv.old, table.ppv.new) == (table.old.ppv, table.new.ppv)
    assert table.by_cutoff[0.4].npv == table.npv


@pytest.mark.parametrize("validation", ["optimism", "cv"])
def test_compare_estimators_reports_consistent_rates(validation):
    X, y, old, new = simulated.make_marker_table(200, effect=1.0)
    result = rc.compare_estimators(old, new, X, y, cutoffs=0.3, validation=validation)
    table = result.classification
    assert table.ppv.estimate == approx(table.new.ppv.estimate - table.old.ppv.estimate)
    sensitivity, specificity = table.new.sensitivity.estimate, table.new.specificity.estimate
    ratio = table.new.positive_likelihood_ratio
    assert ratio.ci.low < ratio.estimate == approx(sensitivity / (1 - specificity))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (partial(rc.auc_difference, specificity=0.9), TypeError, "two ends"),
        (partial(rc.auc_difference, specificity=(80, 100)), ValueError, "pass 0.8"),
        (partial(rc.auc_difference, specificity=(0.9, 0.9)), ValueError, "different ends"),
        (partial(rc.sensitivity_difference, specificity=1), ValueError, "strictly between"),
        (partial(rc.sensitivity_difference, specificity=(0.8, 1)), TypeError, "a number"),
    ],
)
def test_invalid_specificity_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(Y, OLD, NEW)


def test_category_nri_reports_cutoffs_of_both_models():
    y, risk, test = [1, 1, 1, 0, 0, 0], [0.1, 0.3, 0.5, 0.3, 0.1, 0.1], [1, 1, 0, 0, 0, 1]
    result = rc.category_nri(y, risk, test, cutoffs="youden")
    assert (result.old_cutoffs, result.cutoffs) == ((0.3,), (1.0,))
    assert "at 0.3 (old) and 1 (new)" in str(result)
    assert rc.category_nri(y, risk, risk[::-1], cutoffs=0.2).old_cutoffs is None
