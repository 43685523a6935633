"""The joint test of several AUCs; Cochran's Q and the random-effects intervals; differences between subgroups.

The centres are binormal, so that each one's true AUC is known: with events shifted by d standard
deviations it is Phi(d / sqrt 2).
"""

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

import riskcompare as rc
from riskcompare.comparison.performance import run_equal_auc_test
from riskcompare.data.validation import check_score_set
from riskcompare.inference.meta_analysis import fit_random_effects
from riskcompare.inference.options import InferenceOptions
from tests import simulated

from .common import covers, print_table, simulate_percentages

AUC, GAIN, RATE = 0.72, 0.05, 0.25
GAIN_SD_RATIO = 0.1  # SD of the gain divided by the SD of the logit AUC


def _make_outcome(rng, design, y, groups):
    return {
        "binary": lambda: y,
        "censored": lambda: rc.Survival(*simulated.make_follow_up(y, rng), horizon=simulated.HORIZON),
        "weighted": lambda: rc.Binary(y, sample_weight=rng.lognormal(0, 0.7, len(y))),
        "clustered": lambda: rc.Binary(y, groups=groups),
    }[design]()


def _run_joint_test_trial(rng, design, n, gain):
    """Four models that share half their noise. The last is better by `gain`."""
    size = 4 if design == "clustered" else 1
    groups = np.arange(n) // size
    y = (rng.random(n // size) < RATE)[groups].astype(int)
    noise = (rng.normal(size=(5, n)) + rng.normal(size=(5, n // size))[:, groups]) / 2**0.5
    shifts = 2**0.5 * ndtri(AUC + np.array([0, 0, 0, gain]))
    risks = expit((noise[0] + noise[1:]) / 2**0.5 + shifts[:, None] * y - 1.5)
    outcome = _make_outcome(rng, design, y, groups)
    sample = check_score_set(outcome, dict(zip("abcd", risks, strict=True)), None, "raise")
    return {m: run_equal_auc_test(sample, InferenceOptions(m)).pvalue < 0.05 for m in ("auto", "wald")}


def _run_multicentre_trial(rng, k, n, logit_auc_sd):
    """The last of k + 1 centres is the new one, which the prediction interval should cover."""
    aucs = expit(logit(AUC) + logit_auc_sd * rng.normal(size=k + 1))
    gains = GAIN + GAIN_SD_RATIO * logit_auc_sd * rng.normal(size=k + 1)
    differences = []
    for auc, gain, size in zip(aucs, gains, rng.integers(n // 2, 3 * n // 2, k), strict=False):
        y, noise = (np.arange(size) < RATE * size).astype(int), rng.normal(size=(3, size))
        shifts = 2**0.5 * ndtri(np.clip([auc, auc + gain], 0.01, 0.99))
        old, new = 0.8 * noise[0] + 0.6 * noise[1:] + shifts[:, None] * y
        differences.append(rc.auc_difference(y, old, new, in_sample=False))
    rates = {}
    for part, estimates, mean, new in (
        ("AUC", [difference.old for difference in differences], AUC, aucs[-1]),
        ("gain", differences, GAIN, gains[-1]),
    ):
        summary = fit_random_effects(estimates, is_wald=False)
        rates[f"{part}: Q rejects"] = summary.pvalue < 0.05
        rates[f"{part}: mean"] = covers((summary.ci_low, summary.ci_high), mean)
        rates[f"{part}: new centre"] = covers((summary.prediction_low, summary.prediction_high), new)
    return rates


def _run_subgroup_trial(rng, design, n, loss):
    """A subgroup of `n` rows against one of 400. In the first, the new model's AUC is lower by `loss`."""
    size, cutoff_logit = 4 if design == "clustered" else 1, -1.5
    groups, in_subgroup = np.arange(n + 400) // size, np.arange(n + 400) < n
    y = (rng.random(groups[-1] + 1) < RATE)[groups].astype(int)
    noise = (rng.normal(size=(3, len(y))) + rng.normal(size=(3, groups[-1] + 1))[:, groups]) / 2**0.5
    old_shift, new_shift, subgroup_shift = 2**0.5 * ndtri([AUC, AUC + 2 * GAIN, AUC + 2 * GAIN - loss])
    old, new = 0.8 * noise[0] + 0.6 * noise[1:] + cutoff_logit
    risks = {
        "old": expit(old + old_shift * y),
        "new": expit(new + np.where(in_subgroup, subgroup_shift, new_shift) * y),
    }
    outcome, cutoff = _make_outcome(rng, design, y, groups), expit(cutoff_logit)
    study = rc.compare_many(outcome, risks, reference="old", by=in_subgroup, cutoffs=cutoff, in_sample=False)
    frame = study.compare_subgroups(False).query("model == 'new'").set_index(["measure", "part"])
    rates = {}
    for label, key, truth in (
        ("AUC", ("auc", "value"), -loss),
        ("gain", ("auc", "difference"), -loss),
        ("sensitivity", ("sensitivity", "value"), ndtr(subgroup_shift) - ndtr(new_shift)),
        ("specificity", ("specificity", "value"), 0.0),
    ):
        row = frame.reindex([key]).iloc[0]  # A subgroup without events has no difference.
        rates[f"{label}: rejects"] = row["pvalue"] < 0.05
        rates[f"{label}: covers"] = covers((row["ci_low"], row["ci_high"]), truth)
    return rates


def main(repeats):
    cases = [
        (design, n, gain)
        for design in ("binary", "censored", "weighted", "clustered")
        for n, gain in ((120, 0.0), (500, 0.0), (500, 0.08))
    ]
    rows = {case: simulate_percentages(_run_joint_test_trial, repeats, *case) for case in cases}
    print_table("Joint test of four AUCs: % rejected", rows, ["design", "n", "gain of one model"])
    cases = [(k, 300, logit_auc_sd) for k in (2, 4, 8, 15) for logit_auc_sd in (0.0, 0.15, 0.3)]
    rows = {case: simulate_percentages(_run_multicentre_trial, repeats, *case) for case in [*cases, (15, 60, 0.0)]}
    names = ["centres", "mean n", "SD of logit AUC"]
    print_table("Across centres: % rejected by Q, and % covered by each interval", rows, names)
    cases = [
        (design, n, loss)
        for design in ("binary", "censored", "weighted", "clustered")
        for n, loss in ((80, 0.0), (400, 0.0), (400, 0.1))
    ]
    rows = {case: simulate_percentages(_run_subgroup_trial, repeats, *case) for case in cases}
    print_table("A subgroup against one of 400 rows: % rejected and % covered", rows, ["design", "n", "loss of AUC"])
