"""Observed/expected under censoring. The data are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit

import riskcompare as rc
from riskcompare.data.validation import check_single
from riskcompare.measures.calibration import Recalibration
from tests import oracles

COHORT = pd.read_csv(Path(__file__).parents[1] / "data" / "sim_concordance.csv").assign(risk=lambda d: expit(d.new))
# The risk at 6 from R's summary(survfit(..., weights = w), times = 6), over weighted.mean(plogis(new), w).
R_VALUES = [
    (False, False, 1.023995363904),
    (False, True, 1.018609046802),
    (True, False, 0.917708888104),
    (True, True, 0.910744573528),
]


def make_outcome(competing=True, weighted=False, censoring="independent", **options):
    return rc.Survival(
        COHORT.tied_time,
        COHORT.status if competing else COHORT.status == 1,
        horizon=6,
        competing=2,
        censoring=COHORT[["old", "new"]] if censoring == "covariates" else censoring,
        sample_weight=COHORT.weight if weighted else None,
        **options,
    )


@pytest.mark.parametrize(("competing", "weighted", "expected"), R_VALUES)
def test_ratio_matches_r(competing, weighted, expected):
    result = rc.calibration(make_outcome(competing, weighted), COHORT.risk)
    assert result.observed_expected.estimate == approx(expected, abs=1e-11)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("censoring", ["independent", "risks", "covariates"])
def test_influence_matches_finite_differences(censoring, weighted):
    scores = check_single(make_outcome(True, weighted, censoring), COHORT.risk, None, "raise", risks=True)
    measure, design = Recalibration(scores), scores.design
    *_, influence = measure.iter_influence()
    rows, step = np.arange(0, design.n, 23), 1e-2
    assert rows[-1] >= design.n_known
    upper, lower = (
        measure.compute_value(design.compute_weights(1 + sign * step * np.eye(design.n)[rows]))[:, 2]
        for sign in (1, -1)
    )
    assert influence[rows] == approx((upper - lower) / (2 * step), abs=2e-6)


def test_clustered_standard_error_matches_bootstrap():
    outcome = make_outcome(weighted=True, groups=COHORT.group)
    wald, bootstrap = (
        rc.calibration(outcome, COHORT.risk, method=method).observed_expected
        for method in ("wald", rc.Bootstrap(600, rng=0))
    )
    assert wald.estimate == bootstrap.estimate == approx(R_VALUES[3][2])
    assert wald.se == approx(bootstrap.se, rel=0.1)


@pytest.mark.parametrize("validation", ["apparent", "optimism", "cv"])
def test_fixed_model_ratio_is_independent_of_scheme(validation):
    result = rc.compare_estimators(rc.Fixed("risk"), ["old"], COHORT, make_outcome(), validation=validation)
    expected = oracles.compute_incidence(COHORT.tied_time.to_numpy(), COHORT.status.to_numpy(), 6) / COHORT.risk.mean()
    assert result.calibration.old.observed_expected.estimate == approx(expected)
