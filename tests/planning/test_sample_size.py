"""Test `sample_size` against the closed-form formula and simulated scores."""

import math
import pickle

import numpy as np
import pytest
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.results.measure_spec import MEASURES
from tests import simulated

PILOT = simulated.make_cohort(600, 1)
BINORMAL = {"auc": (0.75, 0.8), "correlation": 0.7, "event_rate": 0.2}
CUTOFF_MEASURES = ("category_nri", "net_benefit", "sensitivity", "specificity", "ppv", "npv")


def compute_expected_n(n, se, distance, tail=0.025, power=0.8):
    return math.ceil(n * ((ndtri(1 - tail) + ndtri(power)) * se / distance) ** 2)


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_every_paired_measure_in_every_design(design):
    y, old, new = simulated.make_study(design, 400, 2)
    frame = rc.compare_models(y, old, new, cutoffs=0.25, method="wald").to_frame()
    rows = frame[frame.part.isin(["difference", "total"]) | (frame.measure == "median_improvement")]
    assert set(rows.measure) <= set(MEASURES)
    for row in rows.itertuples():
        cutoffs = 0.25 if row.measure in CUTOFF_MEASURES else None
        plan = rc.sample_size(y, old, new, measure=row.measure, cutoffs=cutoffs, difference=0.02)
        assert plan.n == compute_expected_n(400, row.se, 0.02), row.measure


def test_pilot_sample_size_with_alternative_level_and_margin():
    estimate = rc.auc_difference(*PILOT, method="wald")
    plan = rc.sample_size(*PILOT)
    assert plan.n == compute_expected_n(600, estimate.se, estimate.estimate)
    assert plan.n_events == math.ceil(plan.n * PILOT[0].mean())
    assert plan.power_at(plan.n - 1) < 0.8 <= plan.power_at(plan.n)
    assert pickle.loads(pickle.dumps(plan)) == plan
    options = {"difference": 0, "null": -0.02, "alternative": "greater", "confidence_level": 0.99}
    assert rc.sample_size(*PILOT, power=0.9, **options).n == compute_expected_n(600, estimate.se, 0.02, 0.01, 0.9)
    reversed_plan = rc.sample_size(PILOT[0], PILOT[2], PILOT[1])
    assert reversed_plan.n == plan.n
    assert "favours the old model" in reversed_plan.notes[0]


def test_concordance_needs_no_horizon():
    y, old, new = PILOT
    time, status = simulated.make_follow_up(y, np.random.default_rng(0))
    outcome = rc.Survival(time, status)
    estimate = rc.concordance_difference(outcome, old, new, method="wald")
    plan = rc.sample_size(outcome, old, new, measure="concordance")
    assert plan.n == compute_expected_n(600, estimate.se, estimate.estimate)
    assert plan.n_events == math.ceil(plan.n * status.mean())


@pytest.mark.parametrize("correlation", [-0.3, 0.7, 0.95])
def test_binormal_variance_matches_delong_in_large_sample(correlation):
    rng, n = np.random.default_rng(0), 200_000
    y = np.arange(n) < 0.2 * n
    scores = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    scores += np.outer(y, 2**0.5 * ndtri([0.75, 0.8]))
    se = rc.auc_difference(y, *scores.T, method="wald").se
    plan = rc.sample_size(**BINORMAL | {"correlation": correlation})
    assert plan.n == pytest.approx(compute_expected_n(n, se, 0.05), rel=0.025)


def test_in_sample_pilot_requires_explicit_difference():
    X, y, old, new = simulated.make_marker_table(300, effect=0.5)
    fits = [LogisticRegression(tol=1e-8).fit(X[columns], y).predict_proba(X[columns]) for columns in (old, new)]
    with pytest.raises(ValueError, match="too optimistic"):
        rc.sample_size(y, *fits)
    assert "fitted to the pilot" in rc.sample_size(y, *fits, difference=0.02).notes[0]
    assert rc.sample_size(y, *fits, in_sample=False).n > 0


def test_text_table_and_plot_report_sample_size():
    plt = pytest.importorskip("matplotlib.pyplot")
    plan = rc.sample_size(*simulated.make_study("clustered", 400), power=0.85, difference=0.02)
    for text in (repr(plan), plan.methods()):
        assert f"{plan.n:,}" in text
        assert "85% power" in " ".join(text.split())
    assert plan.table().loc["85%"].tolist() == [plan.n, plan.n_events, math.ceil(plan.n / 4)]
    assert plan.table()["Participants"].is_monotonic_increasing
    ax = plan.plot()
    assert np.interp(plan.n, *ax.lines[0].get_data()) == pytest.approx(0.85, abs=0.002)
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"difference": 0}, "null value"),
        ({"alternative": "less"}, "wrong side"),
        ({"null": 0.5}, "margin"),
        ({"null": -2}, "null must be between -1 and 1"),
        ({"difference": 5}, "difference must be between"),
        ({"power": 80}, "pass 0.8"),
        ({"power": 0.01}, "power must be above"),
        ({"measure": "nri"}, "measure must be one of"),
        ({"measure": "category_nri"}, "needs cutoffs"),
        ({"measure": "net_benefit", "cutoffs": [0.1, 0.2]}, "exactly one cut-off"),
        ({"cutoffs": 0.2}, "no cut-offs"),
        ({"min_change": 0.1}, "diff_nri"),
        ({"measure": "idi", "scale": "score"}, "needs risks"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        rc.sample_size(*PILOT, **options)


def test_missing_or_degenerate_variance_source_raises():
    with pytest.raises(ValueError, match="no variance"):
        rc.sample_size(PILOT[0], PILOT[1], PILOT[1])
    for arguments, options in [((), {}), (PILOT, BINORMAL), ((), {"auc": (0.7, 0.8)})]:
        with pytest.raises(TypeError, match="either a pilot"):
            rc.sample_size(*arguments, **options)
    for overrides in ({"auc": (0.7, 0.7)}, {"correlation": 1}, {"event_rate": 0}, {"measure": "idi"}):
        with pytest.raises(ValueError, match=next(iter(overrides))):
            rc.sample_size(**BINORMAL | overrides)


def test_methods_uses_time_unit_and_subjects():
    plan = rc.sample_size(*simulated.make_study("censored", 300), difference=0.05)
    text = plan.methods(time_unit="years", subjects="women")
    assert "pilot of 300 women" in text and text.count("by 5 years") == 2
    assert "participants" not in text
