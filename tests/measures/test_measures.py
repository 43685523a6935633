"""Each measure against a naive reference implementation, under every design."""

from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import logit
from sklearn.metrics import roc_curve

import riskcompare as rc
from tests import oracles, simulated
from tests.helpers import small_samples

CUTOFFS = [0.15, 0.35]


def make_tied_cohort(n=90):
    rng = np.random.default_rng(3)
    y, old, new = simulated.make_cohort(n, rng, rate=0.35)
    time, status = simulated.make_follow_up(y, rng, competing=True)
    old, new = (risk.round(2).clip(0.01, 0.99) for risk in (old, new))
    return y, old, new, np.ceil(time), status, rng.uniform(0.3, 3, n)


Y, OLD, NEW, TIME, STATUS, WEIGHT = make_tied_cohort()


def reweight_to_prevalence(weight):
    return Y, weight * np.where(Y, 0.1 / (weight @ Y), 0.9 / (weight @ (1 - Y)))


# Each design's outcome, and its rows' labels and weights given their sampling weights.
DESIGNS = {
    "weighted": (lambda w: rc.Binary(Y, sample_weight=w), lambda w: (Y, w)),
    "prevalence": (lambda w: rc.Binary(Y, sample_weight=w, prevalence=0.1), reweight_to_prevalence),
    "censored": (
        lambda w: rc.Survival(TIME, STATUS, horizon=4, competing=2, sample_weight=w),
        lambda w: oracles.compute_censoring_weights(TIME, STATUS, 4, w),
    ),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("weight", [np.ones(len(Y)), WEIGHT], ids=["equal", "unequal"])
def test_estimates_match_oracles(design, weight):
    make_outcome, compute_weights = DESIGNS[design]
    y, w = compute_weights(weight)
    result = rc.compare_models(make_outcome(weight), OLD, NEW, cutoffs=CUTOFFS)
    estimates = oracles.index_comparison_rows(result)
    expected = oracles.compute_all_measures(y, OLD, NEW, CUTOFFS, w)
    for model, risk in {"old": OLD, "new": NEW}.items() if design == "censored" else ():
        expected["observed_expected", model, None] = np.average(y, weights=w) / np.average(risk, weights=weight)
    for key, value in expected.items():
        assert estimates[key].estimate == approx(value, abs=1e-7), key
    assert result.youden.old.estimate == approx(oracles.compute_max_youden_index(y, OLD, w))
    assert result.youden.new.estimate == approx(oracles.compute_max_youden_index(y, NEW, w))
    fpr, tpr, thresholds = roc_curve(y, NEW, sample_weight=w, drop_intermediate=False)
    curve = rc.roc_curve(make_outcome(weight), NEW)
    assert np.c_[curve.fpr, curve.tpr, curve.thresholds] == approx(np.c_[fpr, tpr, thresholds])
    decision_curve = rc.decision_curve(make_outcome(weight), OLD, NEW, thresholds=CUTOFFS)
    assert decision_curve.new == approx([estimates["net_benefit", "new", c].estimate for c in CUTOFFS])
    rate = np.average(y, weights=w)
    assert decision_curve.treat_all == approx([rate - (1 - rate) * c / (1 - c) for c in CUTOFFS])
    table = result.reclassification.events.to_numpy()
    both_high = w @ (y * (OLD >= 0.35) * (NEW >= 0.35))
    assert table[2, 2] / table.sum() == approx(both_high / (w @ y))


@pytest.mark.parametrize("design", [*DESIGNS, "km"])
def test_standard_errors_match_infinitesimal_jackknife(design):
    def compute_frame(weight):
        if design == "km":
            settings = {"competing": 2, "estimator": "km", "sample_weight": weight}
            outcome = rc.Survival(TIME, STATUS, horizon=4, **settings)
        else:
            outcome = DESIGNS[design][0](weight)
        return (
            rc.compare_models(outcome, OLD, NEW, cutoffs=CUTOFFS, method="wald")
            .to_frame()
            .query("measure not in ('median_improvement', 'ici', 'e50', 'e90')")
        )  # Medians and absolute distances are not differentiable in the weights.

    base, perturbations = compute_frame(WEIGHT), 1 + 1e-5 * np.eye(len(Y))
    influence = np.array(
        [(compute_frame(WEIGHT * perturbation).estimate - base.estimate) / 1e-5 for perturbation in perturbations]
    )
    ratio = base.se / np.sqrt((influence**2).sum(axis=0))
    has_bessel_correction = base.measure.isin(["idi", "auc", "average_precision", "brier", "scaled_brier"])
    assert ratio[~has_bessel_correction & (base.se > 0)].to_numpy() == approx(1, abs=1e-3)
    assert ratio[has_bessel_correction].between(1, 1.03).all()


def test_kaplan_meier_nri_with_competing_events():
    event = oracles.compute_incidence(TIME, STATUS, 4)
    events = nonevents = 0
    for sign, moved in ((1, NEW > OLD), (-1, NEW < OLD)):
        within = oracles.compute_incidence(TIME[moved], STATUS[moved], 4)
        events += sign * within * moved.mean() / event
        nonevents -= sign * (1 - within) * moved.mean() / (1 - event)
    nri = rc.diff_nri(rc.Survival(TIME, STATUS, horizon=4, competing=2, estimator="km"), OLD, NEW)
    assert (nri.events.estimate, nri.nonevents.estimate) == approx((events, nonevents))


def test_se_is_invariant_to_clustered_duplicates():
    duplicate_indices = np.repeat(np.arange(len(Y)), 2)
    original = rc.diff_nri(Y, OLD, NEW, method="wald")
    clustered = rc.diff_nri(
        rc.Binary(Y[duplicate_indices], groups=duplicate_indices),
        OLD[duplicate_indices],
        NEW[duplicate_indices],
        method="wald",
    )
    assert clustered.se == approx(original.se, rel=0.01)


@given(small_samples(), st.sampled_from(["youden", "topleft", "f1"]), st.sampled_from([None, 0.6]))
def test_select_cutoff_matches_exhaustive_search(data, rule, min_sensitivity):
    y, score, _ = data
    criterion = {}
    for cutoff in np.unique(score):
        tp, fp = int((y & (score >= cutoff)).sum()), int((~y & (score >= cutoff)).sum())
        sensitivity, fpr = Fraction(tp, int(y.sum())), Fraction(fp, int((~y).sum()))
        if sensitivity >= Fraction(str(min_sensitivity or 0)):
            criterion[cutoff] = {
                "youden": sensitivity - fpr,
                "topleft": -((1 - sensitivity) ** 2) - fpr**2,
                "f1": Fraction(2 * tp, tp + fp + int(y.sum())),
            }[rule]
    best = rc.select_cutoff(y, score, rule=rule, min_sensitivity=min_sensitivity)
    assert best.ties == tuple(c for c, value in criterion.items() if value == max(criterion.values()))
    metrics = rc.classification_metrics(y, score, cutoff=best.cutoff)
    assert (metrics.sensitivity.estimate, metrics.specificity.estimate) == approx((best.sensitivity, best.specificity))


def test_select_cutoff_enforces_min_specificity():
    y, score = [1, 1, 0, 1, 0, 0], [5, 4, 3, 2, 1, 6]
    assert rc.select_cutoff(y, score, min_specificity=0.6).cutoff == 4
    with pytest.raises(ValueError, match=r"specificity reaches 0\.6667"):
        rc.select_cutoff(y, score, min_specificity=0.9)


def test_rounding_error_does_not_reclassify():
    y = [1, 1, 0, 0]
    assert rc.diff_nri(y, [0.30, 0.1, 0.2, 0.2], [0.32, 0.1, 0.2, 0.2], min_change=0.02).estimate == 0
    assert rc.diff_nri(y, [1e-9] * 4, [2e-9, 2e-9, 1e-9, 1e-9]).estimate == 1
    float32_risks = np.float32([0.35, 0.35, 0.1, 0.1])
    assert rc.category_nri(y, [0.1] * 4, float32_risks, cutoffs=0.35).estimate == 1
    assert rc.category_nri(y, [0.0] * 4, [0.1, 0.1, 0, 0], cutoffs=np.float32(0.1)).estimate == 1
    assert rc.category_nri(y, [0] * 4, [1 - 0.925, 0.1, 0, 0], cutoffs=0.075).estimate == 1
    best = rc.select_cutoff([1, 0, 1, 0], [0.1 + 0.2, 0.3, 0.9, 0.1])
    assert (best.sensitivity, best.specificity) == (1, 0.5)
    shifted = rc.idi(Y, OLD / 2, OLD / 2 + 0.01)
    assert (shifted.estimate, shifted.pvalue) == (0, 1)


def test_relative_and_weighted_idi_match_definitions():
    change = NEW - OLD
    events, nonevents = change[Y == 1], change[Y == 0]
    unweighted = rc.idi(Y, OLD, NEW)
    assert unweighted.relative == approx(unweighted.estimate / (OLD[Y == 1].mean() - OLD[Y == 0].mean()))
    se = np.sqrt(events.var(ddof=1) / len(events) + nonevents.var(ddof=1) / len(nonevents))
    assert rc.pencina_test(unweighted).statistic == approx((events.mean() - nonevents.mean()) / se)
    weighted = rc.idi(Y, OLD, NEW, sensitivity_weight=0.8)
    assert weighted.estimate == approx(1.6 * events.mean() - 0.4 * nonevents.mean())
    assert np.isnan(weighted.pvalue) and "no overall test" in weighted.notes[0]
    assert 0 < rc.idi(Y, OLD, NEW, sensitivity_weight=0.8, method="wald").pvalue < 1


def test_calibration_standard_errors_match_glm():
    z, binomial = logit(NEW), sm.families.Binomial()
    result = rc.calibration(Y, NEW, method="wald")
    slope = sm.GLM(Y, sm.add_constant(z), binomial).fit(tol=1e-12)
    assert result.slope.se == approx(slope.bse[1], rel=1e-5)
    assert result.slope.statistic == approx((slope.params[1] - 1) / slope.bse[1], rel=1e-5)
    assert result.intercept.se == approx(sm.GLM(Y, np.ones(len(Y)), binomial, offset=z).fit().bse[0], rel=1e-4)


@pytest.mark.parametrize(("shift", "scale"), [(-25, 1), (8, 0.01), (0, 8), (0, -1)])
def test_calibration_converges_for_extreme_miscalibration(shift, scale):
    risk = 1 / (1 + np.exp(-shift - scale * logit(NEW)))
    expected = oracles.compute_calibration(Y, NEW, np.ones(len(Y)))["calibration_slope"] / scale
    result = rc.calibration(Y, risk)
    assert result.slope.estimate == approx(expected, rel=1e-4)
    assert (1 / (1 + np.exp(-logit(risk) - result.intercept.estimate))).sum() == approx(Y.sum())


def test_calibration_curve_matches_deciles_and_true_risk():
    y, _, risk = simulated.make_cohort(20_000)
    curve, order = rc.calibration(y, risk).curve, np.argsort(risk)
    assert curve.n == approx(2000, abs=4)
    assert curve.observed == approx(y[order].reshape(10, -1).mean(axis=1), abs=2e-3)
    assert curve.predicted == approx(risk[order].reshape(10, -1).mean(axis=1), abs=1e-3)
    assert ((curve.ci_low < curve.observed) & (curve.observed < curve.ci_high)).all()
    assert curve.smooth_observed == approx(curve.smooth_predicted, abs=0.03)
    squared = rc.calibration(y, risk**2).curve
    assert squared.smooth_observed[5:-5] == approx(np.sqrt(squared.smooth_predicted[5:-5]), abs=0.06)


def test_inestimable_statistic_is_nan_with_note():
    binary_scores = rc.compare_models(Y, (OLD > 0.3).astype(int), NEW > 0.3, cutoffs=0.5)
    assert binary_scores.n == len(Y) and np.isnan(binary_scores.calibration.new.slope.estimate)
    assert any("exactly 0 or 1" in note for note in binary_scores.notes)
    constant = rc.compare_models(Y, np.full(len(Y), 0.3), NEW)
    assert constant.auc.old.estimate == 0.5 and np.isnan(constant.idi.relative)
    assert "constant" in constant.calibration.old.slope.notes[0]
    single_event = rc.idi([1, 0, 0], [0.2, 0.2, 0.3], [0.5, 0.1, 0.3])
    assert single_event.estimate == approx(0.35) and np.isnan(single_event.se) and single_event.nonevents.se > 0
    assert "Fewer than two rows have an event" in single_event.notes[0]
    assert np.isnan(rc.net_benefit_difference(Y, OLD, NEW, threshold=1).estimate)


def test_reversed_risks_add_note():
    assert "survival probabilities" in rc.auc(Y, 1 - NEW).notes[0]
    assert not rc.auc(Y, NEW).notes
