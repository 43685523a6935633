"""The C-index within strata, against R and against sums over all pairs. The data are simulated."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskcompare as rc
from riskcompare.data.scores import Scores
from riskcompare.measures.concordance import build_concordance
from tests import oracles
from tests.helpers import METHODS

COHORT = pd.read_csv(Path(__file__).parents[1] / "data" / "sim_concordance.csv")

# From survival 3.8: concordance(Surv(tied_time, status == 1) ~ score + strata(group %% stratum_count), reverse = TRUE),
# with timewt = "n/G2" and ymax = 6 for Uno's C. The values are C of old and new, and the errors of new and new - old.
# R omits Uno's weight in a stratum with one event, which 25 strata have and 12 do not.
R_VALUES = {
    ("harrell", 3, False): (0.686292690465, 0.734739607480, 0.021494928765, 0.018005956035),
    ("harrell", 3, True): (0.697935919337, 0.744109211986, 0.023518764043, 0.020018072052),
    ("harrell", 25, False): (0.682131661442, 0.741065830721, 0.026212904706, 0.024114599077),
    ("harrell", 25, True): (0.694401790295, 0.761926904573, 0.027487004177, 0.027469369377),
    ("uno", 3, False): (0.667265130438, 0.724534611355, 0.021165705932, 0.018079453981),
    ("uno", 3, True): (0.677942864068, 0.731242680607, 0.023837397479, 0.020759227469),
    ("uno", 12, False): (0.670884095438, 0.738950119240, 0.022604896585, 0.021752413124),
    ("uno", 12, True): (0.669093807979, 0.748384424476, 0.026702940750, 0.024933816612),
}


@pytest.mark.parametrize(("estimator", "stratum_count", "is_weighted"), [*R_VALUES])
def test_estimates_and_errors_match_r(estimator, stratum_count, is_weighted):
    weight, strata = COHORT.weight if is_weighted else None, COHORT.group % stratum_count
    outcome = rc.Survival(
        COHORT.tied_time, COHORT.status == 1, horizon=6, censoring="independent", sample_weight=weight
    )
    result = rc.concordance_difference(
        outcome, COHORT.old, COHORT.new, estimator=estimator, strata=strata, method="wald"
    )
    expected = R_VALUES[estimator, stratum_count, is_weighted]
    assert_allclose([result.old.estimate, result.new.estimate], expected[:2], rtol=0, atol=1e-11)
    # R takes G as known, which matters more in small strata. Finite differences check Uno's influence values below.
    assert_allclose([result.new.se, result.se], expected[2:], rtol=1e-9 if estimator == "harrell" else 0.05)


def compute_pooled_concordance(time, status, score, weight, strata, horizon):
    pair_weights = np.zeros((len(time), len(time)))
    for rows in (np.flatnonzero(strata == code) for code in np.unique(strata)):
        pair_weights[np.ix_(rows, rows)] = oracles.compute_pair_weights(time[rows], status[rows], weight[rows], horizon)
    return (pair_weights * oracles.compare_score_pairs(score)).sum() / pair_weights.sum()


@pytest.mark.parametrize(("estimator", "horizon"), [("harrell", None), ("uno", 6)])
def test_resamples_and_influence_match_oracle_with_competing_events(estimator, horizon):
    rows, rng = COHORT[:70], np.random.default_rng(0)
    outcome = rc.Survival(rows.tied_time, rows.status, horizon=6, competing=2, sample_weight=rows.weight)
    design, order = outcome.build_design()
    time, status, score = rows.iloc[order][["tied_time", "status", "new"]].to_numpy().T
    strata, counts = rng.integers(3, size=70), rng.poisson(1.0, (3, 70)).astype(float)
    refitted = (score + rng.normal(size=counts.shape)).round(1)

    def compute_expected(scores, counts):
        resamples = zip(*np.broadcast_arrays(scores, counts * design.sampling_weights), strict=True)
        return np.array([compute_pooled_concordance(time, status, *row, strata, horizon) for row in resamples])

    fixed, batched = (build_concordance(Scores(design, s, 0, strata=strata), estimator) for s in (score, refitted))
    assert_allclose(fixed.compute_value(design.compute_weights(counts))[:, 0], compute_expected(score, counts))
    assert_allclose(batched.compute_value(design.compute_weights(counts))[:, 0], compute_expected(refitted, counts))
    assert_allclose(batched.compute_value(design.weights.broadcast_resamples(3))[:, 0], compute_expected(refitted, 1))
    up, down = (compute_expected(score, 1 + step * np.eye(70)) for step in (1e-4, -1e-4))
    assert_allclose(*fixed.iter_influence(), (up - down) / 2e-4, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimator", ["harrell", "uno"])
def test_one_stratum_equals_no_strata_with_clusters(estimator, method):
    outcome = rc.Survival(COHORT.time, COHORT.status, horizon=6, competing=2, groups=COHORT.group)
    unstratified, stratified = (
        rc.concordance_difference(outcome, COHORT.old, COHORT.new, estimator=estimator, method=method, strata=strata)
        for strata in (None, ["a"] * len(COHORT))
    )
    assert_allclose(
        [stratified.estimate, stratified.se, *stratified.ci], [unstratified.estimate, unstratified.se, *unstratified.ci]
    )


@pytest.mark.parametrize("prevalence", [None, 0.1])
def test_binary_outcome_compares_matched_sets(prevalence):
    """The sets have 2 concordant pairs, 1 tied pair and 1 discordant pair."""
    outcome = rc.Binary([1, 0, 0, 1, 0, 1, 0], prevalence=prevalence)
    result = rc.concordance(outcome, [3, 2, 1, 5, 5, 8, 9], strata=list("aaabbcc"))
    assert result.estimate == pytest.approx(2.5 / 4)


@pytest.mark.parametrize("estimator", ["harrell", "uno"])
def test_strata_within_clusters_are_resampled_as_new_strata(estimator):
    """A cluster that is drawn twice has twice its pairs, not four times, so C is a ratio of cluster totals."""
    rows = COHORT[:70].assign(group=np.arange(70) // 10)
    outcome = rc.Survival(rows.time, rows.status, horizon=6, competing=2, sample_weight=rows.weight, groups=rows.group)
    design, order = outcome.build_design()
    time, status, score = rows.iloc[order][["time", "status", "new"]].to_numpy().T
    measure = build_concordance(Scores(design, score, 0, strata=design.clusters), estimator)
    totals = []
    for mask in design.clusters == np.arange(7)[:, None]:
        horizon = 6 if estimator == "uno" else None
        pairs = oracles.compute_pair_weights(time[mask], status[mask], design.sampling_weights[mask], horizon)
        totals.append([(pairs * oracles.compare_score_pairs(score[mask])).sum(), pairs.sum()])
    (concordant, comparable), counts = np.transpose(totals), np.array([2.0, 0, 1, 3, 0, 0, 1])
    resampled = measure.compute_value(design.compute_weights(counts[design.clusters]))
    assert_allclose(resampled, counts @ concordant / (counts @ comparable))
    residuals = concordant - comparable * concordant.sum() / comparable.sum()
    assert_allclose(design.sum_by_cluster(*measure.iter_influence()), residuals / comparable.sum(), atol=1e-12)


def test_result_says_within_strata():
    result = rc.concordance(rc.Survival(COHORT.time, COHORT.status == 1), COHORT.new, strata=COHORT.group % 3)
    assert "Harrell's C within strata" in str(pickle.loads(pickle.dumps(result)))


def test_strata_of_one_row_have_no_pairs():
    outcome = rc.Survival(COHORT.time, COHORT.status == 1, sample_weight=COHORT.weight)
    result = rc.concordance(outcome, COHORT.new, strata=COHORT.index)
    assert np.isnan(result.estimate)
    assert "no stratum has an event and a row" in " ".join(result.notes)


def test_invalid_strata_raise_and_missing_strata_can_be_omitted():
    outcome, score, strata = rc.Survival([1, 2, 3, 4, 5], [1, 1, 1, 1, 0]), [2, 1, 0, 4, 3], ["a", "a", None, "b", "b"]
    assert rc.concordance(outcome, score, strata=strata, nan_policy="omit").estimate == 1
    with pytest.raises(ValueError, match="strata has 1"):
        rc.concordance(outcome, score, strata=strata)
    with pytest.raises(ValueError, match="strata has 2"):
        rc.concordance(outcome, score, strata=["a", "b"])
    with pytest.raises(ValueError, match="added_terms=1 cannot be combined with strata"):
        rc.concordance_difference(outcome, score, score, strata=list("aaabb"), added_terms=1)
