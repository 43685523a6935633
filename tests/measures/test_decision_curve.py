"""The decision curve's three scales, and their bands."""

import pickle

import numpy as np
import pytest
from pytest import approx

import riskcompare as rc
from tests import simulated

THRESHOLDS = np.array([0.05, 0.2, 0.5])


def compute_expected_curves(y, risk):
    harm, treated = THRESHOLDS / (1 - THRESHOLDS), risk >= THRESHOLDS[:, None]
    benefit = (treated * y).mean(axis=1) - harm * (treated * (1 - y)).mean(axis=1)
    treat_all = y.mean() - harm * (1 - y.mean())
    return np.array([benefit, benefit / y.mean(), (benefit - treat_all) / harm])


def get_scales(curve):
    return curve, curve.standardised, curve.interventions_avoided


def test_each_scale_matches_definition():
    y, old, new = simulated.make_cohort(300)
    curve = rc.decision_curve(y, old, new, thresholds=THRESHOLDS)
    for curve_name, risk in {"old": old, "new": new, "treat_all": np.ones(300)}.items():
        assert np.array([getattr(scaled, curve_name) for scaled in get_scales(curve)]) == approx(
            compute_expected_curves(y, risk)
        )
    frame = curve.to_frame("standardised")
    assert list(frame) == list(curve.to_frame()) and len(frame) == 9
    assert frame.query("curve == 'new'").ci_low.tolist() == curve.standardised.new_ci[0].tolist()
    with pytest.raises(ValueError, match="measure must be one of"):
        curve.to_frame("standardized benefit")


@pytest.mark.parametrize("design", ["binary", "censored", "weighted", "case-control", "clustered"])
def test_band_coverage_and_width(design):
    y, _, risk = simulated.make_cohort(200_000, 99)
    true_values = compute_expected_curves(y, risk)
    curves = [rc.decision_curve(*simulated.make_study(design, 500, i), thresholds=THRESHOLDS) for i in range(200)]
    values = np.array([[scaled.new for scaled in get_scales(curve)] for curve in curves])
    low, high = np.moveaxis([[scaled.new_ci for scaled in get_scales(curve)] for curve in curves], 2, 0)
    coverage, width = (((low <= true_values) & (true_values <= high)).mean(axis=0), (high - low).mean(axis=0))
    assert coverage.min() >= 0.9
    assert np.median(width / (3.92 * values.std(axis=0))) < 1.25


@pytest.mark.parametrize("design", ["plain", "weighted", "clustered", "prevalence"])
def test_bands_are_within_possible_range(design):
    rng = np.random.default_rng(0)
    risk = rng.beta(0.5, 1.2, 300)
    y = rng.random(300) < risk
    options = {
        "weighted": {"sample_weight": rng.uniform(1, 3, 300)},
        "clustered": {"groups": np.arange(300) // 3},
        "prevalence": {"prevalence": 0.3},
    }
    curve = rc.decision_curve(rc.Binary(y, **options.get(design, {})), risk, risk / 2)
    # At threshold 0 every row is positive, so the band is the interval of the event rate.
    low_rate, high_rate = (0.3, 0.3) if design == "prevalence" else curve.old_ci[:, 0]
    assert low_rate - 1e-12 <= curve.treat_all[0] <= high_rate + 1e-12
    for scale, maximum in ((curve, high_rate), (curve.standardised, 1), (curve.interventions_avoided, 1 - low_rate)):
        for values, (low, high) in ((scale.old, scale.old_ci), (scale.new, scale.new_ci)):
            assert high[1:].max() <= maximum + 1e-3
            assert (low[1:] <= values[1:] + 1e-12).all() and (values[1:] <= high[1:] + 1e-12).all()
    assert curve.new_ci[1, -1] < 0.02  # No row is positive.


@pytest.mark.parametrize("is_weighted", [False, True])
def test_single_model_curve_matches_formula_and_paired_bands(is_weighted):
    y, old, new = simulated.make_cohort(200)
    weight = 1 + is_weighted * (np.arange(200) % 3)
    outcome, thresholds = rc.Binary(y, sample_weight=weight, groups=np.arange(200) // 2), [0.2, 0.4]
    curve, paired = (rc.decision_curve(outcome, *risks, thresholds=thresholds) for risks in ([new], [old, new]))
    expected = [np.average((new >= t) * (y - (1 - y) * t / (1 - t)), weights=weight) for t in thresholds]
    assert curve.new == pytest.approx(expected)
    assert curve.standardised.new_ci == pytest.approx(paired.standardised.new_ci)
    assert curve.old is None and curve.old_ci is None
    assert curve.to_frame()["curve"].unique().tolist() == ["new", "treat_all"]
    assert "Model" in str(curve) and "Old" not in str(curve)
    assert pickle.loads(pickle.dumps(curve)) == curve
    assert rc.pool([curve, curve]).new == pytest.approx(expected)
    with pytest.raises(ValueError, match="differ in the models of the decision curve"):
        rc.pool([curve, paired])
