"""`estimate_impact`, against hand counts and the identities with the NRI and net benefit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskcompare as rc
from tests import oracles, simulated

Y = [1, 1, 1, 1, 0, 0, 0, 0, 0, 0]
OLD = [0.3, 0.3, 0.1, 0.1, 0.3, 0.3, 0.3, 0.1, 0.1, 0.1]
NEW = [0.3, 0.3, 0.2, 0.1, 0.3, 0.1, 0.1, 0.1, 0.1, 0.1]


def test_hand_counts_and_text():
    result = rc.estimate_impact(Y, OLD, NEW, cutoff=0.2, risk_reduction=0.25)
    assert_allclose(result.to_frame()["estimate"], [-10_000, 50_000, 40_000, 2500, 5000, 7500, 10, 16 / 3])
    for model, inverse in ((OLD, result.number_needed_to_treat.old), (NEW, result.number_needed_to_treat.new)):
        low, high = rc.classification_metrics(Y, model, cutoff=0.2).ppv.ci
        assert_allclose(inverse.ci, [4 / high, 4 / low])
    assert "per 100,000 people" in str(result) and "7,500 (" in str(result)
    assert pickle.loads(pickle.dumps(result)) == result


def test_cutoff_by_group():
    cutoff = rc.CutoffsByGroup([0, 0, 1, 1, 0, 0, 0, 0, 0, 1], {0: 0.3, 1: 0.1})
    result = rc.estimate_impact(Y, OLD, NEW, cutoff=cutoff, risk_reduction=0.5, population=10)
    assert_allclose(result.to_frame()["estimate"], [-2, 8, 6, 0, 2, 2, 4, 3], atol=1e-12)


def test_wald_error_is_that_of_a_paired_mean():
    y, old, new = simulated.make_cohort(300, 1)
    result = rc.estimate_impact(y, old, new, cutoff=0.3, risk_reduction=0.2, method="wald", in_sample=False)
    change = 100_000 * ((new >= 0.3) * 1.0 - (old >= 0.3))
    assert_allclose([result.treated.se, result.events_prevented.se], np.std([change, 0.2 * y * change], 1) / 300**0.5)


def test_censored_counts_match_weighted_oracle():
    y, old, new = simulated.make_cohort(300, 1)
    time, status = simulated.make_follow_up(y, np.random.default_rng(2), competing=True)
    outcome = rc.Survival(time, status, horizon=5, competing=2, censoring="independent")
    _, weight = oracles.compute_censoring_weights(time, status, 5)
    result = rc.estimate_impact(outcome, old, new, cutoff=0.3, risk_reduction=0.2, in_sample=False)
    is_prevented = (new >= 0.3) & (status == 1) & (time <= 5)
    assert result.events_prevented.new.estimate == pytest.approx(20_000 * np.average(is_prevented, weights=weight))
    wald = rc.estimate_impact(outcome, old, new, cutoff=0.3, risk_reduction=0.2, in_sample=False, method="wald").treated
    change = 100_000 * ((new >= 0.3) * 1.0 - (old >= 0.3))
    assert_allclose([wald.estimate, wald.se], [change.mean(), change.std() / 300**0.5])


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_every_design_gives_event_rate_times_change_in_sensitivity(design):
    y, old, new = simulated.make_study(design, 300, 2)
    options = {"risk_reduction": 1, "population": 1, "in_sample": False, "method": rc.Bootstrap(100)}
    result, everyone = (rc.estimate_impact(y, old, new, cutoff=cutoff, **options) for cutoff in (0.2, 0))
    rates = rc.compare_models(y, old, new, cutoffs=0.2, in_sample=False, method="wald").classification
    expected = everyone.events_prevented.new.estimate * rates.sensitivity.estimate
    assert result.events_prevented.estimate == pytest.approx(expected)
    assert everyone.treated.new.estimate == pytest.approx(1)
    assert result.treated.new.se == pytest.approx(rates.new.alert_rate.se, rel=0.3)


def test_nobody_treated_leaves_number_needed_to_treat_undefined():
    result = rc.estimate_impact(Y, OLD, NEW, cutoff=0.9, risk_reduction=0.2)
    assert result.treated.new.estimate == 0 and np.isnan(result.number_needed_to_treat.new.estimate)


def test_pool_averages_and_requires_the_same_assumptions():
    results = [rc.estimate_impact(Y, OLD, risks, cutoff=0.2, risk_reduction=0.25) for risks in (NEW, OLD)]
    assert rc.pool(results).events_prevented.estimate == pytest.approx(1250)
    with pytest.raises(ValueError, match="differ in"):
        rc.pool([results[0], rc.estimate_impact(Y, OLD, NEW, cutoff=0.2, risk_reduction=0.5)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"risk_reduction": 20}, "risk_reduction must be from 0 to 1; got 20"),
        ({"risk_reduction": 0}, "risk_reduction must be greater than 0; got 0"),
        ({"population": -5}, "population must be greater than 0; got -5"),
        ({"cutoff": 7.5}, "cutoff must be from 0 to 1; got 7.5"),
        ({"cutoff": "youden"}, "cutoff must be a prespecified risk or a CutoffsByGroup; got 'youden'"),
        (
            {"cutoff": rc.CutoffsByGroup([0] * 10, {0: [0.1, 0.2]})},
            "cutoff must have one cut-off for each level; got 2",
        ),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rc.estimate_impact(Y, OLD, NEW, **{"cutoff": 0.2, "risk_reduction": 0.2} | arguments)
