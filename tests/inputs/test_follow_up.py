"""Rounding error and horizons of follow-up times."""

import numpy as np
import pytest

import riskcompare as rc
from riskcompare.data.design import merge_near_times

RNG = np.random.default_rng(0)
RISK = RNG.random(300)
TIME = np.minimum(np.ceil(RNG.exponential(2 / RISK) * 10) / 10, 5)
STATUS = (TIME < 5) * RNG.choice([0, 1, 1, 2], 300)
ENTRY = RNG.uniform(59, 64, 300).round(2)


@pytest.mark.parametrize("entry", [ENTRY, 60.1])
@pytest.mark.parametrize("horizon", [2.3, 5])
def test_auc_ignores_rounding_error_in_age_differences(entry, horizon):
    exact, rounded = (
        rc.auc(rc.Survival(time, STATUS, horizon=horizon, competing=2), RISK) for time in (TIME, (entry + TIME) - entry)
    )
    assert rounded == exact


def test_float32_times_snap_to_horizon():
    time = np.float32(ENTRY + TIME) - np.float32(ENTRY)
    outcome = rc.Survival(time, TIME < 5, horizon=5)
    assert outcome.build_design()[0].summary.n_censored == 0


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_only_rounding_error_is_merged(unit):
    time = np.array([1 + 2e-12, np.nan, 1, 1 + 1e-12, 1 + 1e-6, 0, 2 + 1e-12, 2, 1e12]) * unit
    np.testing.assert_array_equal(merge_near_times(time), time[[2, 1, 2, 2, 4, 5, 7, 7, 8]])


def test_outcomes_at_shares_follow_up_arrays():
    early, late = rc.outcomes_at(TIME, STATUS, horizons=[2, 4], competing=2).values()
    assert early.follow_up.time is late.follow_up.time and early.has_same_follow_up(late)
    assert rc.auc(late, RISK) == rc.auc(rc.Survival(TIME, STATUS, horizon=4, competing=2), RISK)
    assert early.has_same_follow_up(rc.Survival(TIME, STATUS, competing=2))
    for other in (
        rc.Survival(TIME + 1, STATUS, competing=2),
        rc.Survival(TIME, STATUS, event=2, competing=1),
        rc.Survival(TIME, STATUS, competing=2, sample_weight=RISK),
        early.take(np.arange(10)),
        rc.Binary(STATUS == 1),
    ):
        assert not early.has_same_follow_up(other) and not other.has_same_follow_up(early)


def test_design_without_horizon_has_no_censoring_model():
    design, rows = rc.Survival(TIME, STATUS, competing=2).build_design(check=True)
    assert design.summary.horizon is None and design.censoring is None
    assert (design.n_events, design.n_known) == ((STATUS == 1).sum(), 300)
    np.testing.assert_array_equal(design.follow_up.time, TIME[rows])


@pytest.mark.parametrize("rows", [RISK > 0.3, RNG.integers(0, 300, 300)])
def test_take_matches_outcome_built_from_subset(rows):
    def make_outcome(indices):
        design_options = {"sample_weight": ENTRY[indices], "groups": np.arange(300)[indices] // 3}
        return rc.Survival(TIME[indices], STATUS[indices], horizon=4, competing=2, **design_options)

    assert rc.auc(make_outcome(slice(None)).take(rows), RISK[rows]) == rc.auc(make_outcome(rows), RISK[rows])
