"""Ranks and cut-offs agree on which scores are tied."""

import numpy as np
import pytest

import riskcompare as rc
from riskcompare.data.scores import Ranking


def test_scores_within_rounding_error_are_tied():
    y, score = [0, 0, 1, 1], [0.1, 0.3, 0.1 + 0.2, 0.9]
    assert rc.auc(y, score).estimate == rc.auc(y, np.round(score, 9)).estimate == 0.875
    assert rc.select_cutoff(y, score).ties == (0.3, 0.9)


def test_adjacent_float32_scores_are_distinct():
    score = np.float32([0.1, 0.4, np.nextafter(np.float32(0.4), np.float32(1)), 0.9])
    assert rc.auc([0, 0, 1, 1], score).estimate == 1
    assert rc.select_cutoff([0, 0, 1, 1], score).specificity == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("seed", range(15))
def test_selected_cutoff_reproduces_sensitivity_and_specificity(dtype, seed):
    rng = np.random.default_rng(seed)
    y, score = np.arange(30) % 2, rng.choice([-3.3, 0.01, 0.4, 0.5, 0.99], 30).astype(dtype)
    score += np.spacing(score) * rng.integers(-6, 7, 30).astype(dtype)
    selected = rc.select_cutoff(y, score)
    positive = score >= selected.cutoff
    rates = (positive[y == 1].mean(), 1 - positive[y == 0].mean())
    assert (selected.sensitivity, selected.specificity) == pytest.approx(rates)
    metrics = rc.classification_metrics(y, score, cutoff=selected.cutoff)
    assert (metrics.sensitivity.estimate, metrics.specificity.estimate) == pytest.approx(rates)


def test_ties_are_detected_per_resample():
    ranking = Ranking(np.array([[0.1 + 0.2], [0.4]]), np.array([[0.3, 0.1], [0.3, 0.1]]))
    assert ranking.nonevents_below.tolist() == [[1], [2]]
    assert ranking.nonevents_at_or_below.tolist() == [[2], [2]]


def test_distinct_risks_near_one_are_not_tied():
    risk, y = 1 - np.arange(8) * 2.0**-53, np.arange(8) < 3
    assert rc.auc(y, risk).estimate == 1
    assert rc.concordance(rc.Survival(np.arange(1, 9), np.ones(8)), risk).estimate == 1
    assert rc.select_cutoff(y, risk).cutoff == risk[2]
    assert rc.classification_metrics(y, risk, cutoff=risk[2]).specificity.estimate == 1


def test_point_scores_near_one_are_tied():
    y, score = [1, 0, 1, 0], [0.7 + 0.2 + 0.1, 1, 2, 0]
    assert score[0] < 1
    assert rc.auc(y, score).estimate == 0.875
    assert rc.classification_metrics(y, score, cutoff=1).sensitivity.estimate == 1
