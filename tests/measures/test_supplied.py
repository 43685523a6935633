"""Inference on in-sample risks, with and without `added_terms`."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from scipy.stats import chi2
from sklearn.ensemble import RandomForestClassifier

import riskcompare as rc
from tests import fitted

ROWS = fitted.make_cohort("binary", 300, markers=3, effect=0.8)
Y, (OLD, NEW) = ROWS.y, fitted.predict_in_sample(ROWS)
MEASURE_FUNCTIONS = {
    "idi": rc.idi,
    "diff_nri": rc.diff_nri,
    "auc": rc.auc_difference,
    "brier": rc.brier_difference,
    "youden": rc.youden_difference,
    "average_precision": rc.average_precision_difference,
    "category_nri": partial(rc.category_nri, cutoffs="youden"),
}


@pytest.fixture(scope="module")
def corrected():
    return rc.compare_models(Y, OLD, NEW, added_terms=3)


def test_added_terms_on_tutorial_data(reference):
    dataset, _ = reference("leukemia_risks")
    result = rc.compare_models(dataset.y, dataset.old, dataset.new, added_terms=1)
    assert result.idi.estimate < result.apparent.idi.estimate == pytest.approx(0.298, abs=5e-4)
    assert result.likelihood_ratio.statistic == pytest.approx(16.908, abs=5e-4)
    assert 0 < result.idi.ci.low < result.idi.estimate < result.idi.ci.high
    assert result.pencina == rc.compare_models(dataset.y, dataset.old, dataset.new).pencina
    settings = result.settings
    assert (settings.in_sample, settings.added_terms) == ("declared", 1) and settings.n_resamples


def test_missing_added_terms_reports_term_bound_and_wald_results(reference):
    dataset, _ = reference("leukemia_risks")
    result = rc.compare_models(dataset.y, dataset.old, dataset.new)
    assert chi2.sf(16.908, 8) < 0.05 < chi2.sf(16.908, 9) and result.terms_beyond_chance == 8
    wald = rc.compare_models(dataset.y, dataset.old, dataset.new, method="wald")
    assert set(result.classical) == {"category_nri", "diff_nri", "idi", "auc"}
    assert all(actual == getattr(wald, name) for name, actual in result.classical.items())
    assert rc.compare_models(dataset.y, dataset.new, dataset.old).terms_beyond_chance == 0


@pytest.mark.parametrize("name", MEASURE_FUNCTIONS)
def test_individual_functions_require_added_terms_and_match_comparison(name, corrected):
    without_interval = MEASURE_FUNCTIONS[name](Y, OLD, NEW)
    assert np.isnan([*without_interval.ci, without_interval.pvalue]).all()
    phrases = ("added_terms", "in_sample=False", "compare_estimators", "statistically significant for up to")
    assert all(phrase in without_interval.notes[-1] for phrase in phrases)
    actual, expected = MEASURE_FUNCTIONS[name](Y, OLD, NEW, added_terms=3), getattr(corrected, name)
    assert actual.estimate == pytest.approx(expected.estimate, rel=1e-9)
    assert getattr(corrected.apparent, name).estimate == without_interval.estimate
    assert any(f"the apparent one is {without_interval.estimate:.3g}" in note for note in actual.notes)
    assert [*actual.ci, actual.pvalue] == pytest.approx([*expected.ci, expected.pvalue], rel=1e-9)


def test_likelihood_ratio_matches_logistic_fits(corrected):
    old_log_likelihood, new_log_likelihood = (
        sm.Logit(Y, sm.add_constant(ROWS.x[:, :k])).fit(disp=0).llf for k in (2, 5)
    )
    wald = rc.compare_models(Y, OLD, NEW, added_terms=3, method="wald")
    assert wald.likelihood_ratio.pvalue == pytest.approx(chi2.sf(2 * (new_log_likelihood - old_log_likelihood), 3))
    assert corrected.likelihood_ratio.statistic == pytest.approx(2 * (new_log_likelihood - old_log_likelihood))
    assert wald.idi.ci == rc.idi(Y, OLD, NEW, method="wald", in_sample=False).ci


def test_likelihood_ratio_matches_cox_fits():
    rows = fitted.make_cohort("cox", 200, markers=3, effect=0.5)
    fits = [sm.PHReg(rows.time, rows.x[:, :k], rows.y, ties="efron").fit() for k in (2, 5)]
    result = rc.compare_models(rows.build_outcome(), *fitted.predict_in_sample(rows), added_terms=3, cutoffs=0.3)
    assert result.likelihood_ratio.statistic == pytest.approx(2 * (fits[1].llf - fits[0].llf))
    assert np.isfinite([*result.concordance.ci, *result.idi.ci]).all()


@pytest.mark.parametrize("design", ["binary", "weighted", "clustered", "cox"])
def test_noise_predictors_are_not_significant(design):
    rows = fitted.make_cohort(design, 200, markers=12)
    data = rows.build_outcome(), *fitted.predict_in_sample(rows)
    assert rc.diff_nri(*data, in_sample=False).ci.low > 0
    result = rc.diff_nri(*data, added_terms=12)
    assert result.ci.low <= min(0, result.estimate) <= result.estimate <= result.ci.high and result.pvalue > 0.05


def test_corrected_estimates_match_compare_estimators_for_one_old_term():
    risks = [fitted.fit_regression(ROWS, columns)(ROWS) for columns in ([0], [0, 2])]
    actual = rc.compare_models(Y, *risks, added_terms=1, cutoffs=0.3)
    expected = rc.compare_estimators([0], [0, 2], ROWS.x, Y, validation="optimism", cutoffs=0.3)
    for name in MEASURE_FUNCTIONS:
        results = [getattr(result, name) for result in (actual, expected)]
        assert [results[0].estimate, *results[0].ci] == pytest.approx([results[1].estimate, *results[1].ci], abs=1e-4)
    assert actual.apparent.auc.estimate == pytest.approx(expected.apparent.auc.estimate)


def test_logits_and_risks_have_same_auc_interval(corrected):
    result = rc.auc_difference(Y, logit(OLD), logit(NEW), added_terms=3)
    assert result.ci == pytest.approx(corrected.auc.ci)


def test_identical_models_have_pvalue_one():
    result = rc.compare_models(Y, OLD, OLD, added_terms=2)
    assert result.idi.pvalue == 1 and result.likelihood_ratio.pvalue == pytest.approx(1)


def test_added_terms_raises_for_random_forest():
    risks = fitted.predict_in_sample(
        ROWS, fitted.fit_classifier, make=partial(RandomForestClassifier, 30, random_state=0)
    )
    result = rc.compare_models(Y, *risks, cutoffs=0.3)
    assert result.settings.in_sample == "detected" and result.terms_beyond_chance is None
    with pytest.raises(ValueError, match="memorised"):
        rc.idi(Y, *risks, added_terms=3)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        (OLD, NEW, {"added_terms": 0}, "from 1 to"),
        (OLD, NEW, {"added_terms": 1, "in_sample": False}, "omit added_terms"),
        (OLD, NEW, {"added_terms": 70}, "too many"),
        (NEW, OLD, {"added_terms": 3}, "swapped"),
        (OLD, NEW > 0.3, {"added_terms": 3}, "exactly 0 or 1"),
        (1 - OLD, 1 - NEW, {"added_terms": 3}, "slope is -1.00"),
        (OLD, fitted.fit_regression(ROWS, [0, 2])(ROWS), {"added_terms": 1}, "lack"),
    ],
)
def test_added_terms_inconsistent_with_risks_raises(old, new, options, message):
    with pytest.raises(ValueError, match=message):
        rc.idi(Y, old, new, **options)


def test_added_terms_accepts_linear_predictors():
    from_risks = rc.compare_models(Y, OLD, NEW, added_terms=3)
    from_scores = rc.compare_models(Y, logit(OLD), logit(NEW), added_terms=3, scale="score")
    assert from_scores.calibration is None and from_scores.auc.ci == pytest.approx(from_risks.auc.ci)
    assert from_scores.likelihood_ratio.statistic == pytest.approx(from_risks.likelihood_ratio.statistic)
