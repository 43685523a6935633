"""Harrell's and Uno's C, against R and against a sum over all pairs. The data are simulated."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskcompare as rc
from riskcompare.data.scores import Scores
from riskcompare.data.validation import check_pair
from riskcompare.evaluation.fixed_risks import evaluate_measure
from riskcompare.inference.options import check_options
from riskcompare.measures.concordance import build_concordance, build_paired_concordance
from tests import oracles, simulated
from tests.helpers import METHODS

DATA = Path(__file__).parents[1] / "data"
COHORT = pd.read_csv(DATA / "sim_concordance.csv")
ESTIMATORS = {"harrell": None, "uno": 6}  # Estimator to horizon.


def make_small_design(competing=True, horizon=6):
    """Return a design with ties, weights and competing events, and its columns in design order."""
    rows = COHORT[:70].assign(status=lambda d: d.status.where(competing | (d.status < 2), 0))
    outcome = rc.Survival(rows.tied_time, rows.status, horizon=horizon, competing=2, sample_weight=rows.weight)
    design, order = outcome.build_design()
    columns = rows.iloc[order][["tied_time", "status", "new"]].to_numpy().T
    return design, *columns


@pytest.mark.parametrize("r", [*pd.read_csv(DATA / "concordance.csv").itertuples()])
def test_concordance_matches_r(r):
    outcome = rc.Survival(
        COHORT[r.time],
        COHORT.status if r.competing else COHORT.status == 1,
        horizon=6,
        competing=2,
        censoring="independent",
        sample_weight=COHORT.weight if r.weighted else None,
        groups=COHORT.group if r.clustered else None,
    )
    result = rc.concordance_difference(outcome, COHORT.old, COHORT.new, estimator=r.estimator, method="wald")
    assert_allclose([result.old.estimate, result.new.estimate], [r.old, r.new], rtol=0, atol=1e-12)
    # R takes G as known, and has no small-sample factor for clusters.
    exact = r.estimator == "harrell" and not r.clustered
    assert_allclose([result.new.se, result.se], [r.se_new, r.se], rtol=1e-9 if exact else 0.03)


@pytest.mark.parametrize("competing", [False, True])
@pytest.mark.parametrize(("estimator", "horizon"), ESTIMATORS.items())
def test_batched_weights_and_scores_match_oracle(estimator, horizon, competing):
    design, time, status, score = make_small_design(competing)
    rng = np.random.default_rng(0)
    counts = rng.poisson(1.0, (3, design.n)).astype(float)
    refitted = (score + rng.normal(size=counts.shape)).round(1)

    def compute_expected(scores, counts):
        rows = zip(*np.broadcast_arrays(scores, counts * design.sampling_weights), strict=True)
        return [[oracles.compute_concordance(time, status, *row, horizon)] for row in rows]

    fixed, batched = (build_concordance(Scores(design, s, 0), estimator) for s in (score, refitted))
    assert_allclose(fixed.compute_value(design.compute_weights(counts)), compute_expected(score, counts))
    assert_allclose(batched.compute_value(design.compute_weights(counts)), compute_expected(refitted, counts))
    assert_allclose(batched.compute_value(design.weights), compute_expected(refitted, 1))


@pytest.mark.parametrize("competing", [False, True])
@pytest.mark.parametrize(("estimator", "horizon"), ESTIMATORS.items())
def test_influence_matches_finite_differences(estimator, horizon, competing):
    design, time, status, score = make_small_design(competing)
    up, down = (
        np.array([oracles.compute_concordance(time, status, score, w, horizon) for w in perturbed_weights])
        for perturbed_weights in (design.sampling_weights * (1 + h * np.eye(design.n)) for h in (1e-4, -1e-4))
    )
    (influence,) = build_concordance(Scores(design, score, 0), estimator).iter_influence()
    assert_allclose(influence, (up - down) / 2e-4, atol=1e-9)


def test_non_kaplan_meier_censoring_uses_known_outcome_pairs():
    design, time, status, score = make_small_design()
    curve = design.censoring
    censoring_stub = SimpleNamespace(reweight=curve.reweight, make_gradient_function=curve.make_gradient_function)
    design = replace(design, censoring=censoring_stub)

    def compute_expected(sampling):
        case, weight = oracles.compute_censoring_weights(time, status, 6, sampling)
        later = oracles.find_comparable_pairs(np.where(status == 2, np.inf, time), case == 1)
        pairs = np.outer(weight, weight) * later
        return (pairs * oracles.compare_score_pairs(score)).sum() / pairs.sum()

    measure = build_concordance(Scores(design, score, 0), "uno")
    step = 1e-4 * np.random.default_rng(0).normal(size=design.n)
    change = compute_expected(design.sampling_weights * (1 + step)) - compute_expected(
        design.sampling_weights * (1 - step)
    )
    assert_allclose(measure.compute_estimate(), compute_expected(design.sampling_weights))
    assert_allclose(next(measure.iter_influence()) @ step, change / 2, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_paired_and_single_results_agree_for_each_method(estimator, method):
    outcome, old, new = simulated.make_study("competing", 400)
    result = rc.concordance_difference(outcome, old, new, estimator=estimator, method=method)
    single = rc.concordance(outcome, new, estimator=estimator)
    assert (result.measure, result.new.label) == ("concordance", f"{estimator.title()}'s C")
    assert result.ci.low < result.estimate < result.ci.high
    assert result.new.estimate == pytest.approx(single.estimate)
    assert result.new.se == pytest.approx(single.se, rel=0.15)
    assert ("IPCW" in result.method) == (estimator == "uno")


@pytest.mark.parametrize("design", ["binary", "weighted", "case-control", "clustered"])
def test_concordance_equals_auc_for_binary_outcome(design):
    data = simulated.make_study(design, 200)
    result, auc = rc.concordance_difference(*data), rc.auc_difference(*data)
    assert (result.estimate, result.ci, result.new.ci) == (auc.estimate, auc.ci, auc.new.ci)
    assert result.measure == "concordance"


@pytest.mark.parametrize("method", METHODS)
def test_harrells_c_needs_no_horizon(method):
    time, score = COHORT.tied_time.to_numpy(), COHORT.new.to_numpy()
    for status in (COHORT.status.to_numpy(), np.ones(len(time))):
        result = rc.concordance(rc.Survival(time, status, competing=2), score, method=method)
        expected = oracles.compute_concordance(time, status, score, np.ones(len(time)))
        assert result.ci.low < result.estimate == pytest.approx(expected)


def test_paired_harrell_c_ignores_censoring_weights():
    outcome, old, new = simulated.make_study("censored", 200)
    score_pair = check_pair(outcome, old, new, None, "raise")
    result = evaluate_measure(build_paired_concordance(score_pair), check_options("wald", 0.95))
    single = rc.concordance_difference(outcome, old, new, method="wald")
    assert result.method == single.method
    assert_allclose(result.ci, single.ci)


def test_perfect_score_is_one_and_no_pairs_is_nan():
    perfect = rc.concordance(rc.Survival(np.arange(1, 21), np.ones(20)), -np.arange(20))
    assert 0.5 < perfect.ci.low < perfect.ci.high == perfect.estimate == 1
    undefined = rc.concordance(rc.Survival([1, 1, 2, 2], [0, 0, 1, 1]), [1, 2, 3, 4])
    assert np.isnan(undefined.estimate)
    assert "no row has longer follow-up than an event" in " ".join(undefined.notes)


def test_scores_within_rounding_error_are_tied():
    outcome = rc.Survival([1, 2, 3], [1, 1, 0], horizon=2)
    assert rc.concordance(outcome, [0.1 + 0.2, 0.3, 0.3]).estimate == 0.5


def test_reversed_score_adds_note():
    outcome, _, new = simulated.make_study("censored", 300)
    assert "higher score must mean a higher risk" in " ".join(rc.concordance(outcome, -new).notes)


def test_threaded_result_equals_serial():
    outcome, old, new = simulated.make_study("censored", 50_000)
    paired, single = rc.concordance_difference(outcome, old, new), rc.concordance(outcome, new)
    assert (paired.new.estimate, paired.new.se) == (single.estimate, single.se)


def test_missing_horizon_and_unknown_estimator_raise():
    outcome = rc.Survival([1, 2, 3], [1, 1, 0])
    with pytest.raises(ValueError, match="Uno's C needs a horizon"):
        rc.concordance(outcome, [3, 2, 1], estimator="uno")
    with pytest.raises(ValueError, match="estimator"):
        rc.concordance(outcome, [3, 2, 1], estimator="somers")
