"""Absolute risks under competing causes, against the product-limit sum over every event time."""

import numpy as np
import pytest
from pytest import approx

from riskcompare.solvers.absolute_risk import compute_absolute_risk


def compute_product_limit_risk(relative_hazards, increments):
    risk, survival = 0, 1
    for increment in increments.T:
        exit_probability = increment[:, None] * relative_hazards
        exit_probability /= np.maximum(exit_probability.sum(axis=0), 1)
        risk, survival = (risk + survival * exit_probability[0], survival * (1 - exit_probability.sum(axis=0)))
    return risk


@pytest.mark.parametrize("n_causes", [2, 3])
@pytest.mark.parametrize(("n_periods", "error"), [(16, 3e-3), (256, 1e-4), (2000, 1e-12)])
def test_period_aggregation_matches_product_limit_risk(n_causes, n_periods, error):
    rng = np.random.default_rng(0)
    relative_hazards = np.exp(rng.normal(0, 1.5, (n_causes, 1500)))
    cause = rng.integers(n_causes, size=2000)
    increments = (cause == np.arange(n_causes)[:, None]) / np.arange(6000, 0, -3)
    increments[:, 700] = 0.05  # many events at one time
    actual = compute_absolute_risk(relative_hazards, increments, n_periods)
    assert actual == approx(compute_product_limit_risk(relative_hazards, increments), abs=error)
    assert not compute_absolute_risk(relative_hazards, increments[:, :0], n_periods).any()


@pytest.mark.parametrize(("n_causes", "n_times", "n_rows"), [(1, 40, 5), (2, 9, 5), (3, 40, 700), (2, 40, 2500)])
def test_resamples_are_independent(n_causes, n_times, n_rows):
    rng = np.random.default_rng(0)
    relative_hazards = rng.lognormal(size=(n_causes, 5, n_rows))
    increments = rng.lognormal(-6, 2, size=(n_causes, 5, n_times))
    increments[:, 1], increments[-1, 2] = 0, 0
    expected = [compute_absolute_risk(relative_hazards[:, i], increments[:, i], 16) for i in range(5)]
    np.testing.assert_allclose(compute_absolute_risk(relative_hazards, increments, 16), expected, rtol=1e-13)
