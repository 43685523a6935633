"""Every function detects survival probabilities and risks on a case-control scale."""

import numpy as np
import pytest
from scipy.special import expit, logit

import riskcompare as rc
from tests import simulated

PAIRED_FUNCTIONS = {
    rc.compare_models: {"cutoffs": 0.3},
    rc.category_nri: {"cutoffs": 0.3},
    rc.reclassification_table: {"cutoffs": 0.3},
    rc.idi: {},
    rc.diff_nri: {},
    rc.auc_difference: {},
    rc.brier_difference: {},
    rc.decision_curve: {},
}


def get_flagged_arguments(result, keyword):
    """Return the names of the arguments whose notes contain `keyword`."""
    return [note.split()[0] for note in result.notes if keyword in note]


@pytest.mark.parametrize("function", PAIRED_FUNCTIONS)
@pytest.mark.parametrize("design", ["binary", "censored", "weighted", "clustered"])
def test_paired_functions_name_the_reversed_model(function, design):
    y, old, new = simulated.make_study(design, 300)
    assert get_flagged_arguments(function(y, old, 1 - new, **PAIRED_FUNCTIONS[function]), "survival") == ["risk_new"]
    assert not get_flagged_arguments(function(y, old, new, **PAIRED_FUNCTIONS[function]), "survival")


@pytest.mark.parametrize("function", [rc.auc, rc.roc_curve, rc.select_cutoff, rc.calibration])
def test_single_model_functions_detect_reversed_scores(function):
    y, _, new = simulated.make_cohort(200)
    assert get_flagged_arguments(function(y, 1 - new), "survival") in (["score"], ["risk"])


def test_reversed_raw_scores_are_detected_on_any_scale():
    y, _, new = simulated.make_cohort(200)
    assert get_flagged_arguments(rc.auc(y, -1e200 * logit(new)), "survival") == ["score"]


def test_uninformative_and_constant_models_are_rarely_flagged():
    rng = np.random.default_rng(0)
    y = np.arange(60) < 15
    assert sum(bool(rc.roc_curve(y, rng.random(60)).notes) for _ in range(400)) <= 6
    assert not any(rc.roc_curve(y, np.full(60, risk)).notes for risk in np.linspace(0, 1, 41))


@pytest.mark.parametrize("function", PAIRED_FUNCTIONS)
def test_case_control_scale_is_detected(function):
    y, old, new = simulated.make_study("case-control", 200, rate=0.05)
    unshifted = expit(logit(old) - logit(0.05))
    assert get_flagged_arguments(function(y, unshifted, new, **PAIRED_FUNCTIONS[function]), "case-control") == [
        "risk_old"
    ]
    assert not get_flagged_arguments(function(y, new > 0.05, new, **PAIRED_FUNCTIONS[function]), "case-control")
