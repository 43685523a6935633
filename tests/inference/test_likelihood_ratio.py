"""The test of added terms with few events per parameter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import chi2

import riskcompare as rc
from riskcompare.regression.fit import fit_terms
from riskcompare.regression.nested_test import compute_nested_test
from tests.helpers import load_cox_cohort


def run_nested_tests(outcome, old, added, seed=0):
    """Return the uncalibrated test and the default test."""
    design, rows = outcome.build_design()
    fits = [fit_terms(design, x[:, rows]) for x in (old, np.vstack([old, added]))]
    return [compute_nested_test(*fits, calibrated=calibrated, seed=seed) for calibrated in (False, True)]


def encode_levels(level):
    return (level == np.unique(level)[1:, None]).astype(float)


def compute_g_statistic(y, level):
    """Return the likelihood ratio statistic of the contingency table of ``y`` by ``level``."""
    observed = np.array([np.bincount(level, y), np.bincount(level, ~y)])
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(y)
    return 2 * np.sum(observed[observed > 0] * np.log((observed / expected)[observed > 0]))


@pytest.mark.parametrize(("n", "n_levels"), [(300, 50), (1500, 150)])  # the second is stored sparse
def test_statistic_is_scaled_by_permutation_mean(n, n_levels):
    rng = np.random.default_rng(0)
    y, level = rng.random(n) < 0.3, np.arange(n) % n_levels
    uncalibrated, default = run_nested_tests(rc.Binary(y), np.empty((0, n)), encode_levels(level))
    assert default.statistic == uncalibrated.statistic == approx(compute_g_statistic(y, level))
    assert (uncalibrated.n_permutations, uncalibrated.notes) == (0, ())
    assert default.n_permutations > 0 and "calibrated" in default.notes[0]
    mean = np.mean([compute_g_statistic(rng.permutation(y), level) for _ in range(1000)])
    implied_mean = default.statistic * default.df / chi2.isf(default.pvalue, default.df)
    assert implied_mean == approx(mean, rel=0.03) and mean > 1.08 * default.df


@pytest.mark.parametrize("design", ["plain", "weights", "clusters"])
@pytest.mark.parametrize("cox", [False, True])
def test_nested_test_controls_type_i_error_and_has_power(cox, design):
    rng = np.random.default_rng(1)

    def simulate_pvalue(effect):
        old, level, cluster = rng.normal(size=(1, 120)), np.arange(120) % 15, np.arange(120) // 2
        time = rng.exponential(3 * np.exp(-0.5 * old[0] - effect * (level % 2)))
        settings = {"weights": {"sample_weight": rng.uniform(0.3, 3, 120)}}.get(design, {})
        settings |= {"groups": cluster} if design == "clusters" else {}
        if cox:
            outcome = rc.Survival(time.clip(0, 1), time < 1, horizon=1, **settings)
        else:
            outcome = rc.Binary(time < 1, **settings)
        return run_nested_tests(outcome, old, encode_levels(level))[1].pvalue

    null_pvalues = np.array([simulate_pvalue(0) for _ in range(50)])
    assert np.mean(null_pvalues < 0.05) <= 0.1 and 0.42 < null_pvalues.mean() < 0.7
    assert simulate_pvalue(2.5) < 0.01


def test_permutation_calibration_applies_only_to_sparse_data():
    table, terms, _ = load_cox_cohort()
    outcome = rc.Binary(table.event)
    uncalibrated, default = run_nested_tests(outcome, terms[:2], terms[2:])
    assert default == uncalibrated
    rare_levels = encode_levels(np.minimum(np.arange(400) // 2, 4))
    first, second = (run_nested_tests(outcome, terms[:2], rare_levels)[1] for _ in range(2))
    assert first.n_permutations and first == second


@given(st.integers(0, 2**32), st.integers(4, 25), st.booleans(), st.booleans(), st.booleans())
def test_pvalue_is_valid_for_tiny_samples(seed, n, cox, weighted, clustered):
    rng = np.random.default_rng(seed)
    status = np.r_[1, 0, rng.integers(3, size=n - 2)]
    settings = {"sample_weight": rng.lognormal(size=n)} if weighted else {}
    settings |= {"groups": np.arange(n) % 3} if clustered else {}
    if cox:
        time = np.r_[2, 6, rng.integers(1, 7, n - 2)]
        outcome = rc.Survival(time, status, horizon=5, competing=2, **settings)
    else:
        outcome = rc.Binary(status == 1, **settings)
    x = np.vstack([rng.normal(size=(2, n)), rng.random((3, n)) < 0.2])
    x = rng.permutation(x)
    uncalibrated, default = run_nested_tests(outcome, x[:2], x[2:], seed)
    assert 0 <= default.pvalue <= 1
    assert weighted or clustered or default.pvalue >= uncalibrated.pvalue


def test_leukemia_example_uses_uncalibrated_chi_squared():
    data = rc.datasets.load_leukemia()
    x = data[["wbc", "nodes", "consolidation"]].to_numpy(dtype=float).T
    default = run_nested_tests(rc.Binary(data["died"]), x[:2], x[2:])[1]
    assert "16.908 on 1 df, p = 3.92e-05" in repr(default)
