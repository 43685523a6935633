"""The test of `added_terms` is reported only if the supplied risks determine it, or the caller supplies it."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import chi2
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from tests import fitted

HORIZON = 5


def run_nested_test(outcome, risks, **options):
    result = rc.compare_models(outcome, *risks, added_terms=1, cutoffs=0.2, method="wald", **options)
    return result.likelihood_ratio


def simulate_logistic_fits(seed, row_count, intercept, effect):
    """Return the outcome, features, both models' risks and the likelihood ratio from statsmodels."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, 3))
    y = (rng.random(row_count) < expit(intercept + features @ [0.6, 0.4, effect])).astype(int)
    old, new = (sm.Logit(y, sm.add_constant(features[:, :count])).fit(disp=0) for count in (2, 3))
    return y, features, np.array([old.predict(), new.predict()]), 2 * (new.llf - old.llf)


def simulate_survival_cohort(seed):
    """Return time, status (2 is a competing event), features and centre."""
    rng = np.random.default_rng(seed)
    centre, features = rng.integers(0, 3, 400), rng.normal(size=(400, 3))
    shape = np.array([0.6, 1.0, 2.0])[centre]
    event_time = 8 * (rng.exponential(size=400) / np.exp(features @ [0.6, 0.3, 0.3])) ** (1 / shape)
    times = np.c_[np.full(400, 7.0), event_time, rng.exponential(15 / np.exp(0.7 * features[:, 2]))]
    return times.min(axis=1), times.argmin(axis=1), features + np.outer(centre, [0, 0, 1]), centre


def fit_cox_models(time, event, features, strata=None, ties="breslow"):
    """Return both models' risks and linear predictors, and the likelihood ratio from statsmodels."""
    fits = [sm.PHReg(time, features[:, :count], event, strata=strata, ties=ties).fit() for count in (2, 3)]
    predictors = np.array([features[:, : len(fit.params)] @ fit.params for fit in fits])
    risks, strata = np.empty_like(predictors), np.zeros(len(time)) if strata is None else strata
    for risk, ratio in zip(risks, np.exp(predictors), strict=True):
        for rows in (strata == level for level in np.unique(strata)):
            baseline = sum(1 / ratio[rows & (time >= t)].sum() for t in time[rows & event & (time <= HORIZON)])
            risk[rows] = -np.expm1(-baseline * ratio[rows])
    return risks, predictors, 2 * (fits[1].llf - fits[0].llf)


def assert_no_test(test, cause):
    assert math.isnan(test.statistic) and math.isnan(test.pvalue)
    assert cause in test.notes[0] and "likelihood_ratio=" in test.notes[0]


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_cox_statistic_uses_tie_method_of_fit(ties):
    time, status, features, _ = simulate_survival_cohort(0)
    time = np.ceil(time)
    risks, predictors, expected = fit_cox_models(time, status == 1, features, ties=ties)
    outcome = rc.Survival(time, status == 1, horizon=HORIZON)
    assert run_nested_test(outcome, risks).statistic == pytest.approx(expected)
    for scores in (predictors, predictors + 20, np.exp(predictors)):
        assert run_nested_test(outcome, scores, scale="score").statistic == pytest.approx(expected)


@pytest.mark.parametrize(("seed", "saturated_count"), [(42, 1), (45, 1), (103, 2)])
def test_cox_risks_of_exactly_one(seed, saturated_count):
    cohort = fitted.make_cohort("cox", 200, [7, seed], effect=0.8)
    risks, _, expected = fit_cox_models(cohort.time, cohort.y, cohort.x)
    assert np.count_nonzero(risks == 1) == saturated_count
    test = run_nested_test(rc.Survival(cohort.time, cohort.y, horizon=HORIZON), risks)
    if saturated_count == 1:
        assert test.statistic == pytest.approx(expected, abs=1e-3)
    else:
        assert_no_test(test, "2 risks equal 1")


def test_cause_specific_cox_model_is_tested_for_event_only():
    time, status, features, _ = simulate_survival_cohort(1)
    risks, _, expected = fit_cox_models(time, status == 1, features)
    test = run_nested_test(rc.Survival(time, status, horizon=HORIZON, competing=2), risks)
    assert (test.statistic, test.df) == (pytest.approx(expected), 1)


def test_logistic_fit_to_complete_follow_up_is_tested():
    time, status, features, _ = simulate_survival_cohort(1)
    y = (status == 1) & (time <= HORIZON)
    old, new = (sm.Logit(y, sm.add_constant(features[:, :count])).fit(disp=0) for count in (2, 3))
    outcome = rc.Survival(time, status, horizon=HORIZON, competing=2)
    result = rc.idi(outcome, old.predict(), new.predict(), added_terms=1)
    assert result.added_terms_test.statistic == pytest.approx(2 * (new.llf - old.llf))
    assert result.ci.low < result.estimate < result.ci.high


def test_fine_gray_risks_require_likelihood_ratio():
    time, status, features, _ = simulate_survival_cohort(2)
    # Under administrative censoring, Fine-Gray's model is a Cox model in which competing events stay at risk.
    risks, _, expected = fit_cox_models(np.where(status == 1, time, 7.0), status == 1, features)
    outcome = rc.Survival(time, status, horizon=HORIZON, competing=2)
    assert_no_test(run_nested_test(outcome, risks), "Fine-Gray")
    test = run_nested_test(outcome, risks, likelihood_ratio=expected)
    assert (test.statistic, test.df, test.pvalue) == (expected, 1, pytest.approx(chi2.sf(expected, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_stratified_cox_risks_have_no_test(seed):
    time, status, features, centre = simulate_survival_cohort(seed)
    risks, _, _ = fit_cox_models(time, status == 1, features, strata=centre)
    outcome = rc.Survival(time, status == 1, horizon=HORIZON)
    for decimals, cause in ((15, "strata"), (4, "strata"), (2, "rounded to 0.01")):
        assert_no_test(run_nested_test(outcome, risks.round(decimals)), cause)


@pytest.mark.parametrize("seed", range(4))
def test_rounded_risks_are_tested_only_if_precise_enough(seed):
    y, _, risks, expected = simulate_logistic_fits(seed, 3000, -3.2, 0.0)
    assert_no_test(run_nested_test(y, risks.round(2)), "rounded to 0.01")
    y, _, risks, expected = simulate_logistic_fits(seed, 400, -1.0, 0.4)
    assert run_nested_test(y, risks.round(3)).statistic == pytest.approx(expected, abs=0.15)


def test_penalised_risks_are_tested_only_if_close_to_maximum_likelihood():
    y, features, _, expected = simulate_logistic_fits(0, 400, -1.0, 0.4)

    def predict(**options):
        models = ((LogisticRegression(**options), features[:, :count]) for count in (2, 3))
        return [model.fit(X, y).predict_proba(X)[:, 1] for model, X in models]

    assert run_nested_test(y, predict()).statistic == pytest.approx(expected, abs=0.02)
    assert_no_test(run_nested_test(y, predict(alpha=50)), "penalty")
    assert_no_test(run_nested_test(y, predict(class_weight="balanced")), "weights")


def test_weighted_test_approximates_that_of_refitted_models():
    rows = fitted.make_cohort("weighted", 400, effect=0.4)
    outcome = rows.build_outcome()
    expected = rc.compare_estimators([0, 1], [0, 1, 2], rows.x, outcome, validation="apparent", method="wald")
    test = run_nested_test(outcome, fitted.predict_in_sample(rows))
    assert test.statistic == pytest.approx(expected.likelihood_ratio.statistic, rel=0.05)
    assert "only approximate" in test.notes[0]
    assert_no_test(run_nested_test(outcome, fitted.predict_in_sample(rows._replace(weight=np.ones(400)))), "weights")


def test_improvement_requires_determined_or_supplied_test():
    y, _, risks, statistic = simulate_logistic_fits(0, 1500, -3.0, 1.0)
    result = rc.compare_models(y, *risks.round(1), added_terms=1, cutoffs=0.2)
    assert result.idi.ci.low == 0 < result.idi.estimate and math.isnan(result.idi.pvalue)
    assert "cannot show whether the new model is better" in result.conclusion
    assert "did not determine a test" in result.methods() and "n/a on 1 df" not in str(result)
    assert "an improvement has no p" in str(result) and "†" not in str(result)
    assert rc.idi(y, *risks.round(1), added_terms=1, likelihood_ratio=statistic).ci.low > 0


def test_compare_many_reads_likelihood_ratio_by_model_and_outcome():
    y, _, (old, new), expected = simulate_logistic_fits(0, 300, -1.0, 0.4)
    options = {"reference": "old", "added_terms": 1, "method": "wald", "cutoffs": 0.2}
    risks = {"old": old, "a": new, "b": new}
    study = rc.compare_many(y, risks, likelihood_ratio={"a": 3.0}, **options)
    assert [study.comparison(name).likelihood_ratio.statistic for name in "ab"] == pytest.approx([3, expected])
    with pytest.raises(ValueError, match="likelihood_ratio must be a dict by the models"):
        rc.compare_many(y, risks, likelihood_ratio=3.0, **options)
    outcomes, risks = {"x": y, "z": y}, {"old": np.c_[old, old], "a": np.c_[new, new]}
    study = rc.compare_many(outcomes, risks, likelihood_ratio={"a": {"x": 1, "z": 2}}, **options)
    assert [study.comparison("a", outcome=name).likelihood_ratio.statistic for name in "xz"] == [1, 2]
    with pytest.raises(ValueError, match="must be a dict by the outcomes"):
        rc.compare_many(outcomes, risks, likelihood_ratio={"a": 3.0}, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood_ratio": 2}, "requires added_terms"),
        ({"likelihood_ratio": -2, "added_terms": 1}, "at least 0"),
        ({"likelihood_ratio": math.nan, "added_terms": 1}, "must be finite"),
    ],
)
def test_invalid_likelihood_ratio_raises(options, message):
    with pytest.raises(ValueError, match=message):
        rc.idi([1, 0, 1, 0], [0.5, 0.4, 0.3, 0.2], [0.6, 0.3, 0.4, 0.1], **options)
