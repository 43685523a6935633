"""Detection rates for in-sample risks, and error rates with ``added_terms``."""

from functools import cache, partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.data.validation import check_pair
from riskcompare.diagnostics.in_sample import detect_risk_source
from riskcompare.evaluation.surrogate_models import fit_surrogate_models
from riskcompare.inference.options import InferenceOptions
from tests import fitted

from .common import covers, print_table, shows_improvement, simulate_percentages

CUTOFF = 0.3
MEASURES = ("auc", "brier", "idi", "diff_nri", "category_nri")
IN_SAMPLE = ("regression", "memorised")


def _fit_models(rows, fit):
    """Return the old and new model as functions from rows to risks."""
    if fit == "scikit-learn":
        return fitted.fit_nested_models(rows, fitted.fit_classifier, make=LogisticRegression)
    if fit == "forest":
        forest = partial(RandomForestClassifier, 25, random_state=0)
        return fitted.fit_nested_models(rows, fitted.fit_classifier, make=forest)
    if fit == "not nested":
        return [fitted.fit_regression(rows, columns) for columns in ([0, 1, 2], [0, 1, 3, 4, 5, 6])]
    models = fitted.fit_nested_models(rows, penalty={"ridge": 1.0, "strong ridge": 30.0}.get(fit, 0.0))
    if fit == "rounded":
        return [lambda test, model=model: model(test).round(3) for model in models]
    return models


def _detect_source(rows, risks):
    return detect_risk_source(check_pair(rows.build_outcome(), *risks, None, "raise"))


def _check_false_improvement(rows, risks):
    """Flag false improvements in continuous NRI, the most biased measure. NaN counts as none."""
    classical = rc.diff_nri(rows.build_outcome(), *risks, method="wald", in_sample=False)
    risk_source = _detect_source(rows, risks)
    return {
        "called in-sample": float(risk_source in IN_SAMPLE),
        '"better", Wald': float(classical.ci.low > 0),
        '"better", auto': float(risk_source not in IN_SAMPLE and rc.diff_nri(rows.build_outcome(), *risks).ci.low > 0),
    }


def _run_in_sample_trial(rng, design, fit, n, rate):
    rows = fitted.make_cohort(design, n, rng, 5, 0.0, rate)
    return _check_false_improvement(rows, [model(rows) for model in _fit_models(rows, fit)])


def _run_out_of_fold_trial(rng, design, n, markers, effect):
    rows = fitted.make_cohort(design, n, rng, markers, effect)
    risks = fitted.predict_out_of_fold(rows, penalty=1.0)
    declared = rc.compare_models(rows.build_outcome(), *risks, cutoffs=CUTOFF, folds=fitted.assign_folds(rows))
    # With one repeat the continuous NRI has no interval.
    return _check_false_improvement(rows, risks) | {'"better" by the IDI, folds=': float(declared.idi.ci.low > 0)}


def _run_held_out_trial(rng, design, n, markers, effect, strength):
    """Fit on one half of a stratified split and run the detection on the other."""
    rows = fitted.make_cohort(design, 2 * n, rng, markers, effect, strength=strength)
    test_mask = np.zeros(2 * n, dtype=bool)
    test_mask[np.argsort(rows.y, kind="stable")[::2]] = True
    test = rows.take(test_mask)
    risk_source = _detect_source(test, [model(test) for model in _fit_models(rows.take(~test_mask), "ridge")])
    return {"called in-sample": float(risk_source in IN_SAMPLE)}


@cache
def _get_test_cohort(design, effect, rate):
    return fitted.make_cohort("cox" if design == "cox" else "binary", 10_000, 1, 1, effect, rate)


def _compute_expected_values(patients, old, new):
    """Return each measure's expectation over the outcomes of ``patients``."""
    true_risk = patients.event_probability
    event, nonevent = true_risk / true_risk.sum(), (1 - true_risk) / (1 - true_risk).sum()

    def auc(risk):
        order = np.argsort(risk)
        return event[order] @ (np.cumsum(nonevent[order]) - nonevent[order] / 2)

    return {
        "auc": auc(new) - auc(old),
        "brier": np.mean((new - true_risk) ** 2 - (old - true_risk) ** 2),
        "idi": (event - nonevent) @ (new - old),
        "diff_nri": (event - nonevent) @ np.sign(new - old),
        "category_nri": (event - nonevent) @ (1.0 * (new >= CUTOFF) - (old >= CUTOFF)),
    }


def _compute_added_terms_intervals(outcome, risks, markers):
    result = rc.compare_models(outcome, *risks, added_terms=markers, cutoffs=CUTOFF)
    return {name: getattr(result, name).ci for name in MEASURES}


def _flag_improvements(intervals):
    return {
        f'"better", {name}': shows_improvement((-high, -low) if name == "brier" else (low, high))
        for name, (low, high) in intervals.items()
    }


def _run_noise_trial(rng, design, fit, n, rate, markers):
    rows = fitted.make_cohort(design, n, rng, markers, 0.0, rate)
    outcome, risks = rows.build_outcome(), [model(rows) for model in _fit_models(rows, fit)]
    score_pair = check_pair(outcome, *risks, None, "raise")
    try:
        surrogate_models = fit_surrogate_models(score_pair, markers, detect_risk_source(score_pair))
    except ValueError:
        return {"refused": 1.0}
    pvalue = surrogate_models.test_added_terms(InferenceOptions("auto")).pvalue
    rejects = pvalue < 0.05
    # Otherwise no interval shows an improvement, so the bootstrap need not be run.
    intervals = _compute_added_terms_intervals(outcome, risks, markers) if rejects else dict.fromkeys(MEASURES, (0, 0))
    rates = {"refused": 0.0, "no test": float(np.isnan(pvalue)), "test rejects": float(rejects)}
    return rates | _flag_improvements(intervals)


def _run_marker_trial(rng, design, n, rate, effect):
    rows = fitted.make_cohort(design, n, rng, 1, effect, rate)
    models, patients = _fit_models(rows, "plain"), _get_test_cohort(design, effect, rate)
    intervals = _compute_added_terms_intervals(rows.build_outcome(), [model(rows) for model in models], 1)
    true_values = _compute_expected_values(patients, *(model(patients) for model in models))
    covered = {f"coverage, {name}": covers(intervals[name], true_values[name]) for name in MEASURES}
    return _flag_improvements(intervals) | covered


def _print_scenarios(title, trial, repeats, names, scenarios):
    print_table(title, {scenario: simulate_percentages(trial, repeats, *scenario) for scenario in scenarios}, names)


def simulate_detection(repeats):
    fits = ("scikit-learn", "strong ridge", "not nested", "rounded")
    scenarios = [("binary", fit, 500, 0.3) for fit in fits]
    scenarios += [("binary", "ridge", 100, 0.22), ("cox", "plain", 100, 0.2)]
    scenarios += [(design, "plain", 500, 0.3) for design in ("cox", "weighted", "clustered")]
    names = ["design", "fit", "n", "event rate"]
    title = "Fitted to the same rows, with 5 noise markers (%)"
    _print_scenarios(title, _run_in_sample_trial, repeats, names, scenarios)
    title = "Forests on their own rows, in a tenth as many samples (%)"
    _print_scenarios(title, _run_in_sample_trial, max(repeats // 10, 8), names, [("binary", "forest", 500, 0.3)])

    scenarios = [("binary", n, 5, 0.0, 1.0) for n in (30, 100, 500, 5000)]
    scenarios += [("binary", 500, 1, 0.0, 1.0), ("binary", 500, 1, 0.6, 1.0)]
    scenarios += [("binary", 500, 1, 0.0, 0.0), ("binary", 200, 1, 3.0, 10.0)]
    scenarios += [(design, 500, 1, 0.0, 1.0) for design in ("weighted", "cox")]
    names = ["design", "n", "markers", "effect", "old model's strength"]
    _print_scenarios("Held-out risks: false alarms (%)", _run_held_out_trial, repeats, names, scenarios)

    scenarios = [("binary", n, 5, 0.0) for n in (100, 500, 3000)]
    scenarios += [("binary", 500, 1, 0.0), ("binary", 500, 1, 0.6), ("binary", 3000, 1, 0.6)]
    title = "Pooled out-of-fold risks of ridge regressions (%)"
    _print_scenarios(title, _run_out_of_fold_trial, repeats, ["design", "n", "markers", "effect"], scenarios)


def simulate_noise_markers(repeats):
    scenarios = [("binary", "plain", 500, 0.3, markers) for markers in (1, 5)]
    scenarios += [("binary", fit, 500, 0.3, 5) for fit in ("scikit-learn", "ridge", "rounded")]
    scenarios += [("binary", "plain", 75, 0.3, markers) for markers in (1, 5)]
    scenarios += [(design, "plain", 400, 0.3, 5) for design in ("weighted", "clustered", "cox")]
    names = ["design", "fit", "n", "event rate", "markers"]
    _print_scenarios('With added_terms, noise: false "better" (%)', _run_noise_trial, repeats, names, scenarios)


def simulate_real_marker(repeats):
    scenarios = [("binary", 500, 0.3, 0.6), ("binary", 75, 0.3, 1.0)]
    scenarios += [(design, 200, 0.3, 0.8) for design in ("weighted", "clustered", "cox")]
    title = "With added_terms, a real marker: power, and coverage of the value on new patients (%)"
    _print_scenarios(title, _run_marker_trial, repeats, ["design", "n", "event rate", "effect"], scenarios)


def main(repeats):
    simulate_detection(repeats)
    simulate_noise_markers(repeats)
    simulate_real_marker(repeats)
