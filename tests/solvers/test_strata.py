"""Cox fits with strata and delayed entry, against explicit risk sets and hand-worked examples."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskcompare as rc
from riskcompare.data.design import FollowUp
from riskcompare.regression.fit import MISSING_STRATUM_NOTE, fit_terms
from riskcompare.solvers import cox
from riskcompare.solvers.cox import RiskSets


def simulate_rows(n_rows, n_strata, seed=0):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 20, n_rows).astype(float)
    time = entry + rng.integers(1, 15, n_rows)
    return entry, time, rng.integers(0, 3, n_rows), rng.integers(0, n_strata, n_rows), rng.normal(size=(2, n_rows))


def build_membership(risk_sets, entry, time, event, strata):
    """Return each row's Efron weight in each event's risk set, in the order of ``risk_sets``."""
    entry, time, event, strata = (values[risk_sets.order] for values in (entry, time, event, strata))
    membership = []
    for row in risk_sets.events:
        is_tied = event & (time == time[row]) & (strata == strata[row])
        is_at_risk = (strata == strata[row]) & (entry < time[row]) & (time[row] <= time)
        membership.append(is_at_risk - is_tied * is_tied[:row].sum() / is_tied.sum())
    return np.array(membership)


@pytest.mark.parametrize(("n_strata", "has_entry"), [(1, True), (3, False), (3, True), (40, True)])
@pytest.mark.parametrize("log_range", [1, 20])
def test_sums_equal_those_of_explicit_risk_sets(n_strata, has_entry, log_range):
    entry, time, status, strata, x = simulate_rows(120, n_strata)
    event, rng = status == 1, np.random.default_rng(1)
    risk_sets = RiskSets(time, event, strata=strata if n_strata > 1 else None, entry=entry if has_entry else None)
    membership = build_membership(risk_sets, entry * has_entry, time, event, strata)
    values, event_values = (np.exp(rng.uniform(-log_range, log_range, (3, size))) for size in membership.shape[::-1])
    assert_allclose(risk_sets.sum_at_risk(values), values @ membership.T, rtol=1e-10)
    assert_allclose(risk_sets.sum_terms_at_risk(x, values), (x * values[:, None]) @ membership.T, rtol=1e-8)
    assert_allclose(risk_sets.accumulate_events(event_values), event_values @ membership, rtol=1e-10)
    assert (risk_sets.sort(risk_sets.find_rows_at_risk()) == membership.any(axis=0)).all()


def test_tied_baseline_hazard_by_hand():
    # Stratum 0 at time 2: rows 0, 1 and 2, but not row 3, which enters then. Efron: 1/3 + 1/2. At time 4: rows 2 and 3.
    entry, time = np.array([0.0, 0, 1, 2, 0, 0]), np.array([2.0, 2, 4, 5, 2, 3])
    risk_sets = RiskSets(time, np.array([1, 1, 1, 0, 1, 0]) == 1, strata=np.array([0, 0, 0, 0, 1, 1]), entry=entry)
    assert risk_sets.times.tolist() == [2, 4, 2]
    assert_allclose(cox.compute_baseline_hazard(np.zeros((1, 6)), risk_sets, np.ones((1, 6)))[0], [5 / 6, 1 / 2, 1 / 2])


def fit_rows(entry, time, status, strata, x, horizon, offset=None):
    design, rows = rc.Survival(time - entry, status, horizon=horizon, competing=2).build_design()
    design = replace(design, follow_up=FollowUp(time - entry, status, entry, time).take(rows))
    return fit_terms(design, x[:, rows], strata=strata[rows], offset=None if offset is None else offset[rows]), rows


@pytest.mark.parametrize(("tied", "tolerance"), [(True, 1e-10), (False, 1e-5)])
def test_competing_risks_equal_the_product_limit_by_window(tied, tolerance):
    entry, time, status, strata, x = simulate_rows(200 if tied else 2000, 2)
    time = time + (0 if tied else np.random.default_rng(2).random(len(time)))
    fit, rows = fit_rows(entry, time, status, strata, x, 10)
    baseline = fit.equation.baseline
    for index, row in list(enumerate(rows))[::50]:
        in_window = (baseline.time_strata == strata[row]) & (baseline.times > entry[row])
        increments = baseline.increments[:, in_window & (baseline.times <= entry[row] + 10)]
        hazards = increments * np.exp([[predictor.values[index]] for predictor in fit.predictors])
        hazards /= np.maximum(hazards.sum(axis=0), 1)
        expected = np.cumprod(np.r_[1, 1 - hazards.sum(axis=0)])[:-1] @ hazards[0]
        assert fit.risks[index] == pytest.approx(expected, abs=tolerance)


def test_terms_and_offsets_that_are_constant_within_strata_have_no_effect():
    entry, time, status, strata, x = simulate_rows(200, 3)
    expected = fit_rows(entry, time, status % 2, strata, x, 8)[0]
    actual = fit_rows(entry, time, status % 2, strata, np.vstack([strata**2, x]), 8, offset=60.0 * (1 - strata))[0]
    assert_allclose(actual.equation.coefficients[0], [np.nan, *expected.equation.coefficients[0]])
    assert_allclose(actual.risks, expected.risks, atol=1e-8)


def test_refit_without_a_stratum_equals_the_fit_to_the_other_rows():
    entry, time, status, strata, x = simulate_rows(200, 3)
    time, status = time + np.random.default_rng(2).random(200), status % 2
    (fit, rows), in_bag = fit_rows(entry, time, status, strata, x, 8), strata < 2
    refits = fit.refit(in_bag[None, rows].astype(float))
    equation = fit_rows(entry[in_bag], time[in_bag], status[in_bag], strata[in_bag], x[:, in_bag], 8)[0].equation
    by_stratum = [equation.predict_risk(x, strata=np.full(200, code), entry=entry) for code in (0, 1)]
    mean_risk = -np.expm1(np.average(np.log1p(-np.array(by_stratum)), axis=0, weights=np.bincount(strata)[:2]))
    assert_allclose(refits.risks[0], np.choose(strata, [*by_stratum, mean_risk])[rows], atol=1e-6)
    assert refits.fit_warnings == {MISSING_STRATUM_NOTE: 1}
