"""A fitted Cox model's Harrell's C is that of its linear predictor. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.model_selection import KFold

import riskcompare as rc
from riskcompare.inference.bootstrap import Replicates
from tests import oracles

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=150), "marker": RNG.lognormal(size=150)})
EVENT_TIME = RNG.exponential(1 / (0.05 * np.exp(0.4 * X["age"] + 1.2 * X["marker"])))
TIME = np.minimum(EVENT_TIME, RNG.uniform(2, 12, 150))
STATUS = (TIME == EVENT_TIME).astype(int)
HORIZONS = (0.5, 9)


def make_outcome(horizon, rows=slice(None)):
    return rc.Survival(TIME[rows], STATUS[rows], horizon=horizon, censoring="independent")


def compute_expected_concordance(model, rows=slice(None)):
    predictor = X[rows].to_numpy() @ model.coefficients["estimate"].to_numpy()
    return oracles.compute_concordance(TIME[rows], STATUS[rows], predictor, np.ones(len(predictor)))


@pytest.mark.parametrize("horizon", HORIZONS)
def test_apparent_concordance_ranks_linear_predictor(horizon):
    result = rc.compare_estimators(["age"], list(X), X, make_outcome(horizon), validation="apparent", method="wald")
    assert horizon < 9 or (result.models.new.predict_risk(X) == 1).sum() > 5
    assert result.concordance.new.estimate == approx(compute_expected_concordance(result.models.new), abs=1e-12)


def test_held_out_concordance_ranks_linear_predictor():
    train, test = slice(75), slice(75, None)
    held_out = (X[test], make_outcome(9, test))
    result = rc.compare_estimators(["age"], list(X), X[train], make_outcome(9, train), validation=held_out)
    assert result.concordance.new.estimate == approx(compute_expected_concordance(result.models.new, test), abs=1e-12)


def test_cross_validated_concordance_is_independent_of_horizon():
    early, late = (
        rc.compare_estimators(["age"], list(X), X, make_outcome(horizon), validation=KFold(3)).concordance
        for horizon in HORIZONS
    )
    assert (early.new.estimate, early.estimate) == approx((late.new.estimate, late.estimate), abs=1e-12)


def test_optimism_is_computed_on_linear_predictor(monkeypatch):
    counts = np.random.default_rng(1).multinomial(150, np.full(150, 1 / 150), 20).astype(float)
    corrected = []
    for horizon in HORIZONS:  # Use the same resamples, although design order depends on the horizon.
        ordered_counts = counts[:, make_outcome(horizon).build_design()[1]]
        monkeypatch.setattr(
            "riskcompare.evaluation.optimism.resample_counts",
            lambda design, statistic, options, resamples=ordered_counts, **_: Replicates(statistic(resamples), ()),
        )
        method = rc.Bootstrap(100, rng=0)
        result = rc.compare_estimators(["age"], list(X), X, make_outcome(horizon), validation="optimism", method=method)
        corrected.append(result.concordance.new.estimate)
    assert corrected[0] == approx(corrected[1], abs=1e-9)


def test_competing_events_are_ranked_on_absolute_risk():
    status = np.where((np.arange(150) % 3 == 0) & (STATUS == 1), 2, STATUS)
    outcome = rc.Survival(TIME, status, horizon=5, competing=2, censoring="independent")
    result = rc.compare_estimators(["age"], list(X), X, outcome, validation="apparent", method="wald")
    expected = oracles.compute_concordance(TIME, status, result.models.new.predict_risk(X), np.ones(150))
    assert result.concordance.new.estimate == approx(expected)
