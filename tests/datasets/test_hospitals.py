"""The simulated hospital cohorts."""

import numpy as np
import pandas as pd
import pytest

import riskcompare as rc
from riskcompare.datasets.hospitals import make_hospital_cohorts

COHORTS = make_hospital_cohorts()
# From the slides on Vaid et al. (2020): rows, and event rates at days 3 and 10.
PUBLISHED = {
    "development": (1514, (0.026, 0.121), (0.213, 0.329)),
    "other hospitals": (2201, (0.061, 0.224), (0.188, 0.353)),
    "prospective": (175, (0.011, 0.054), (0.143, 0.188)),
    "prospective, other hospitals": (208, (0.014, 0.08), (0.163, 0.219)),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_sizes_and_event_rates_match_published_values(name):
    data, (n, *rates) = COHORTS[name], PUBLISHED[name]
    assert len(data) == n
    assert data.columns.equals(COHORTS["development"].columns)
    for outcome, expected in zip(("death", "critical"), rates, strict=True):
        time, status = data[f"{outcome}_time"], data[f"{outcome}_status"]
        event_rates = [((status == 1) & (time <= day)).mean() for day in (3, 10)]
        assert event_rates == pytest.approx(expected, rel=0.15)
        day_10_outcome = rc.Survival(time, status, horizon=10, competing=2)
        assert rc.auc(day_10_outcome, data["age"]).estimate > 0.4


@pytest.mark.parametrize("name", PUBLISHED)
def test_follow_up_times_and_statuses_are_consistent(name):
    data = COHORTS[name]
    assert set(data.death_status) == set(data.critical_status) == {0, 1, 2}
    assert (data.critical_time > 0).all()
    assert (data.critical_time <= data.death_time).all()
    assert (data.critical_status[data.death_status == 1] == 1).all()
    assert (data.death_time[data.death_status == 0] == 14).all()
    never_critical = data[data.critical_status != 1]
    assert never_critical.critical_time.equals(never_critical.death_time)


def test_cohorts_have_missing_values_outliers_and_drift():
    development, others = COHORTS["development"], COHORTS["other hospitals"]
    missing = development.isna().mean()
    assert list(missing.index[missing > 0.3]) == ["ferritin", "d_dimer", "interleukin_6"]
    assert others.sodium.max() > 1000
    assert others.crp.median() > 1.15 * development.crp.median()


def test_data_are_determined_by_seed():
    pd.testing.assert_frame_equal(make_hospital_cohorts()["prospective"], COHORTS["prospective"])
    assert not make_hospital_cohorts(rng=1)["prospective"].equals(COHORTS["prospective"])
    with pytest.raises(TypeError, match="rng must be"):
        make_hospital_cohorts(rng="seed")


def test_noise_with_same_seed_is_uncorrelated():
    data = COHORTS["development"]
    for noise in np.random.default_rng(0).normal(size=(3, len(data))):
        assert data.corrwith(pd.Series(noise)).abs().max() < 0.2
