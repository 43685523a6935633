"""Slow reference implementations of the measures, with one weight per row."""

from itertools import pairwise

import numpy as np
import statsmodels.api as sm
from scipy.special import logit
from sklearn.metrics import average_precision_score, roc_auc_score


def compute_censoring_weights(time, status, horizon, weight=None):
    """Return each row's event indicator and inverse probability of censoring weight."""
    weight = np.ones(len(time)) if weight is None else weight

    def compute_censoring_survival(t):
        survival = 1.0
        for u in np.unique(time[(status == 0) & (time < t)]):
            censored_weight = weight[(time == u) & (status == 0)].sum()
            survival *= 1 - censored_weight / (censored_weight + weight[time > u].sum())
        return survival

    known = (status != 0) | (time >= horizon)
    inverse = [1 / compute_censoring_survival(min(t, horizon)) if k else 0 for t, k in zip(time, known, strict=True)]
    return ((status == 1) & (time <= horizon)).astype(int), weight * np.array(inverse)


def compute_incidence(time, status, horizon):
    """Return the Aalen-Johansen probability of event 1 by the horizon."""
    event_free, total = 1.0, 0.0
    for t in np.unique(time[time <= horizon]):
        at_risk = (time >= t).sum()
        total += event_free * ((time == t) & (status == 1)).sum() / at_risk
        event_free *= 1 - ((time == t) & (status != 0)).sum() / at_risk
    return total


def _average_by_class(y, values, weight):
    return [np.average(values[y == label], weights=weight[y == label]) for label in (1, 0)]


def _compute_improvement(name, y, change, weight):
    events, nonevents = _average_by_class(y, change, weight)
    parts = {"total": events - nonevents, "events": events, "nonevents": -nonevents}
    return {(name, part, None): value for part, value in parts.items()}


def compute_rates(y, positive, weight):
    tp, fp = weight[positive & (y == 1)].sum(), weight[positive & (y == 0)].sum()
    fn, tn = weight[~positive & (y == 1)].sum(), weight[~positive & (y == 0)].sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "sensitivity": tp / (tp + fn),
            "specificity": tn / (tn + fp),
            "ppv": tp / (tp + fp),
            "npv": tn / (tn + fn),
            "accuracy": (tp + tn) / weight.sum(),
            "alert_rate": (tp + fp) / (tp + fp + tn + fn),
            "f1": 2 * tp / (2 * tp + fp + fn),
            "youden_index": tp / (tp + fn) - fp / (tn + fp),
            "positive_likelihood_ratio": tp * (tn + fp) / (fp * (tp + fn)),
            "negative_likelihood_ratio": fn * (tn + fp) / (tn * (tp + fn)),
        }


def _compute_roc_points(y, score, weight):
    """Return the specificities in increasing order, with their sensitivities."""
    points = [compute_rates(y, score >= c, weight) for c in [*np.unique(score), np.inf]]
    return np.array([(point["specificity"], point["sensitivity"]) for point in points])


def interpolate_sensitivity(y, score, weight, specificity):
    """Interpolate on the first segment of the ROC curve that reaches ``specificity``."""
    for (s0, t0), (s1, t1) in pairwise(_compute_roc_points(y, score, weight)):
        if s1 >= specificity - 1e-12:
            return t0 + (t1 - t0) * (specificity - s0) / (s1 - s0)
    return 0.0


def compute_partial_auc(y, score, weight, low, high):
    """Return the area between specificities ``low`` and ``high``, by the trapezoidal rule."""
    area = 0.0
    for (s0, t0), (s1, t1) in pairwise(_compute_roc_points(y, score, weight)):
        left, right = max(s0, low), min(s1, high)
        if left < right:
            area += (right - left) * np.interp((left + right) / 2, [s0, s1], [t0, t1])
    return area


def compute_max_youden_index(y, score, weight):
    return max(compute_rates(y, score >= c, weight)["youden_index"] for c in np.unique(score))


def select_youden_cutoff(y, risk):
    weight = np.ones(len(y))
    return max(np.unique(risk), key=lambda c: round(compute_rates(y, risk >= c, weight)["youden_index"], 12))


def _compute_model_measures(y, risk, weight, cutoffs):
    brier, rate = np.average((y - risk) ** 2, weights=weight), np.average(y, weights=weight)
    expected = {
        ("auc", None): roc_auc_score(y, risk, sample_weight=weight),
        ("average_precision", None): average_precision_score(y, risk, sample_weight=weight),
        ("brier", None): brier,
        ("scaled_brier", None): 1 - brier / (rate * (1 - rate)),
    }
    for c in cutoffs:
        gain = (risk >= c) * (y - (1 - y) * c / (1 - c))
        expected["net_benefit", c] = np.average(gain, weights=weight)
    return expected


def compute_calibration(y, risk, weight):
    z, settings = logit(risk), {"family": sm.families.Binomial(), "var_weights": weight}
    return {
        "calibration_intercept": sm.GLM(y, np.ones(len(y)), offset=z, **settings).fit().params[0],
        "calibration_slope": sm.GLM(y, sm.add_constant(z), **settings).fit(tol=1e-12).params[1],
        "observed_expected": (weight @ y) / (weight @ risk),
    }


def compute_all_measures(y, old, new, cutoffs, weight=None, calibrate=True):
    """Return every estimate at ``cutoffs``, keyed by (measure, part, cut-off)."""
    weight = np.ones(len(y)) if weight is None else weight
    y, old, new, weight = (values[weight > 0] for values in (y, old, new, weight))
    direction = np.sign(np.digitize(new, cutoffs) - np.digitize(old, cutoffs))
    expected = _compute_improvement("category_nri", y, direction, weight)
    expected |= _compute_improvement("diff_nri", y, np.sign(new - old), weight)
    expected |= _compute_improvement("idi", y, new - old, weight)
    for part, risk in (("old", old), ("new", new)):
        for (name, c), value in _compute_model_measures(y, risk, weight, cutoffs).items():
            expected[name, part, c] = value
            if part == "new":
                expected[name, "difference", c] = value - expected[name, "old", c]
        for c in cutoffs:
            expected |= {(name, part, c): v for name, v in compute_rates(y, risk >= c, weight).items()}
            for name in ("sensitivity", "specificity", "ppv", "npv") if part == "new" else ():
                expected[name, "difference", c] = expected[name, "new", c] - expected[name, "old", c]
        if calibrate:
            expected |= {(name, part, None): v for name, v in compute_calibration(y, risk, weight).items()}
    return expected


def index_comparison_rows(comparison):
    """Return the rows of ``comparison.to_frame()`` under the keys of `compute_all_measures`."""
    rows = {}
    for row in comparison.to_frame().itertuples():
        by_cutoff = row.measure not in ("category_nri", "youden") and not np.isnan(row.cutoff)
        rows[row.measure, row.part, row.cutoff if by_cutoff else None] = row
    return rows


def compute_weighted_median(values, weight):
    """Return the midpoint of the values that minimise the weighted absolute deviation."""
    deviation = np.abs(values[:, None] - values) @ weight
    minimisers = values[np.isclose(deviation, deviation.min(), rtol=1e-12, atol=0)]
    return (minimisers.min() + minimisers.max()) / 2


def compute_median_improvement(y, old, new, weight):
    events, nonevents = (compute_weighted_median((new - old)[y == c], weight[y == c]) for c in (1, 0))
    return events - nonevents


def find_comparable_pairs(time, is_case):
    """Return a mask whose element (i, j) is whether i is a case and j survives longer."""
    return is_case[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~is_case))


def compare_score_pairs(score):
    """Return a matrix whose element (i, j) is 1 if i has the higher score, and 0.5 if tied."""
    return (np.sign(score[:, None] - score) + 1) / 2


def compute_pair_weights(time, status, weight, horizon=None):
    """Return the pair weights of Harrell's C or, given ``horizon``, Uno's C. Status 2 is a competing event."""
    case, inverse = status == 1, np.ones(len(time))
    if horizon is not None:
        case &= time <= horizon
        inverse = compute_censoring_weights(time, status, horizon, weight)[1]
        inverse = inverse / np.where(weight > 0, weight, 1)
    ordered_pair_weights = find_comparable_pairs(time, case) * inverse[:, None] ** 2
    competing = np.outer(case, status == 2) & (time < time[:, None])
    return np.outer(weight, weight) * (ordered_pair_weights + competing * np.outer(inverse, inverse))


def compute_concordance(time, status, score, weight, horizon=None):
    pairs = compute_pair_weights(time, status, weight, horizon)
    return (pairs * compare_score_pairs(score)).sum() / pairs.sum()
