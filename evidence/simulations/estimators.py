"""Type I error, power and interval coverage of `compare_estimators`."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from sklearn.base import BaseEstimator, ClassifierMixin

import riskcompare as rc
from tests import simulated

from .common import covers, print_table, simulate_percentages

BASE = ["x0", "x1"]
NOISE = [f"noise{i}" for i in range(40)]


class Markers(NamedTuple):
    """The true effects of markers a and b, and the columns that each model adds to `BASE`."""

    effect_a: float
    effect_b: float
    old_columns: list[str]
    new_columns: list[str]
    distribution: str = "normal"  # of a and b, which have mean 0 and variance 1
    quadratic_effect: float = 0.0  # of x0, which both models omit


MARKERS = {
    "1 noise": Markers(0.0, 0.0, [], NOISE[:1]),
    "5 noise": Markers(0.0, 0.0, [], NOISE[:5]),
    "40 noise": Markers(0.0, 0.0, [], NOISE),
    "5 noise, misspecified": Markers(0.0, 0.0, [], NOISE[:5], quadratic_effect=0.4),
    "2 equal": Markers(0.6, 0.6, ["b"], ["a"]),
    "2 equal, binary": Markers(0.44, 0.44, ["b"], ["a"], "binary"),
    "2 equal, lognormal": Markers(0.6, 0.6, ["b"], ["a"], "lognormal"),
    "2 equal, misspecified": Markers(0.6, 0.6, ["b"], ["a"], quadratic_effect=0.4),
    "2 equal, tiny": Markers(0.08, 0.08, ["b"], ["a"]),
    "real": Markers(0.6, 0.0, [], ["a"]),
    "real, not nested": Markers(0.6, 0.0, ["b"], ["a"]),
    "real, binary": Markers(0.44, 0.0, [], ["a"], "binary"),
    "real, lognormal": Markers(0.6, 0.0, [], ["a"], "lognormal"),
    "real, tiny": Markers(0.08, 0.0, [], ["a"]),
}
MARKER_TRANSFORMS = {
    "normal": lambda z: z,
    "binary": lambda z: ((ndtr(z) > 0.8) - 0.2) / 0.4,
    "lognormal": lambda z: (np.exp(z) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1)),
}
# The number of rows and the event rate.
SIZES = {
    "n = 500": (500, 0.3),
    "22 events": (150, 0.15),
    "18 events": (120, 0.15),
    "3% of 1,500": (1500, 0.03),
    "5% of 3,000": (3000, 0.05),
    "n = 4,000": (4000, 0.3),
}
SURVIVAL_DESIGNS = ("Cox", "competing")
NAMES = {
    "auc": "AUC",
    "concordance": "C",
    "brier": "Brier",
    "idi": "IDI",
    "diff_nri": "continuous NRI",
    "category_nri": "category NRI",
    "youden": "Youden",
    "average_precision": "AP",
}


class Ridge(ClassifierMixin, BaseEstimator):
    """scikit-learn's default logistic regression on some columns, without its slow checks."""

    def __init__(self, columns):
        self.columns = columns

    def _terms(self, X):
        return np.c_[np.ones(len(X)), np.asarray(X)[:, self.columns]]

    def fit(self, X, y, sample_weight=1):
        x, self.classes_ = self._terms(X), np.array([0, 1])
        self.coef_, penalty = np.zeros(x.shape[1]), np.diag(np.arange(x.shape[1]) > 0)
        for _ in range(6):
            risk = expit(x @ self.coef_)
            score = x.T @ (sample_weight * (y - risk)) - penalty @ self.coef_
            self.coef_ += np.linalg.solve(x.T * (sample_weight * risk * (1 - risk)) @ x + penalty, score)
        return self

    def predict_proba(self, X):
        risk = expit(self._terms(X) @ self.coef_)
        return np.c_[1 - risk, risk]


def simulate_cohort(design, n, rate, marker_name, rng):
    """Return a table and outcome. Weights invert risk-based sampling; clusters are row pairs."""
    markers = MARKERS[marker_name]
    columns = [*BASE, "a", "b", *NOISE[: max(len(markers.new_columns), 5)]]
    size = 3 * n + 100 if design == "weighted" else n
    z = rng.normal(size=(size, len(columns) + 1))
    if design == "clustered":
        z = (z + rng.normal(size=z.shape)[np.arange(n) // 2]) / 2**0.5
    z[:, 2:4] = MARKER_TRANSFORMS[markers.distribution](z[:, 2:4])
    table = pd.DataFrame(z[:, :-1], columns=columns)
    signal = (z[:, 0] + z[:, 1]) / 2**0.5 + markers.effect_a * z[:, 2] + markers.effect_b * z[:, 3]
    signal += markers.quadratic_effect * (z[:, 0] ** 2 - 1)
    signal_sd = np.sqrt(1 + markers.effect_a**2 + markers.effect_b**2 + 2 * markers.quadratic_effect**2)
    if design in SURVIVAL_DESIGNS:
        hazard = -np.log1p(-1.15 * rate) * np.exp(0.8 * signal - 0.3 * signal_sd**2)
        times = [np.minimum(rng.exponential(3, n), 1.2), -np.log(ndtr(z[:, -1])) / hazard]  # by status code
        if design == "competing":
            times.append(rng.exponential(4 * np.exp(-0.5 * z[:, 0])))
        time, status = np.min(times, axis=0), np.argmin(times, axis=0)
        return table, rc.Survival(time, status, horizon=1, competing=2, censoring="independent")
    y = ndtr(z[:, -1]) < expit(simulated.solve_intercept(rate, signal_sd) + signal)
    if design == "weighted":
        inclusion_probability = 0.2 + 0.8 * expit(z[:, 0])
        rows = np.flatnonzero(rng.random(size) < inclusion_probability)[:n]
        return table.iloc[rows], rc.Binary(y[rows], sample_weight=1 / inclusion_probability[rows])
    return table, rc.Binary(y, groups=np.arange(n) // 2 if design == "clustered" else None)


@cache
def get_test_cohort(design, size, marker_name):
    n, rate = SIZES[size]
    population_design = design if design in SURVIVAL_DESIGNS else "binary"
    return simulate_cohort(population_design, max(30_000, 30 * n), rate, marker_name, np.random.default_rng(1))


def check_coverage(result, design, size, marker_name):
    """Return whether each interval covers the full-data models' value on the test cohort."""
    table, y = get_test_cohort(design, size, marker_name)
    table = table.to_numpy() if isinstance(result.models.new, rc.FittedEstimator) else table
    risks = [model.predict_risk(table) for model in (result.models.old, result.models.new)]
    return check_intervals(result, y, risks)


def check_intervals(result, y, risks, strata=None):
    """Return whether each interval covers the value of the two models' ``risks`` for the outcome ``y``."""
    data, settings = (y, *risks), {"method": "wald", "in_sample": False}
    true_values = {
        "auc": rc.auc_difference(*data, **settings),
        "brier": rc.brier_difference(*data, **settings),
        "idi": rc.idi(*data, **settings),
        "diff_nri": rc.diff_nri(*data, **settings),
        "category_nri": rc.category_nri(*data, cutoffs=result.cutoffs, **settings),
    }
    if isinstance(y, rc.Survival):
        true_values["concordance"] = rc.concordance_difference(*data, strata=strata, **settings)
    return {f"covers {name}": covers(getattr(result, name).ci, e.estimate) for name, e in true_values.items()}


def check_improvements(result):
    """Return whether each measure shows an improvement."""
    # A withheld interval claims nothing.
    indicators = {name: float(e.ci.low > 0) for name in NAMES if (e := getattr(result, name))}
    indicators |= {"brier": float(result.brier.ci.high < 0), "Brier worse": float(result.brier.ci.low > 0)}
    if result.likelihood_ratio:
        indicators["likelihood ratio"] = float(result.likelihood_ratio.pvalue < 0.05)
    return indicators


def run_trial(rng, scheme, design, size, marker_name):
    markers = MARKERS[marker_name]
    data = simulate_cohort(design, *SIZES[size], marker_name, rng)
    models, settings = [BASE + markers.old_columns, BASE + markers.new_columns], {"validation": scheme}
    if scheme == "classifiers":
        models = [Ridge([*data[0].columns.get_indexer(m)]) for m in models]
        data, settings = (data[0].to_numpy(), data[1]), {}  # an array is faster to slice
    elif scheme == "held-out":
        settings = {"validation": simulate_cohort(design, *SIZES[size], marker_name, rng)}
    elif scheme == "classical":
        settings = {"validation": "apparent", "method": "wald"}
    result = rc.compare_estimators(*models, *data, rng=rng, n_jobs=1, **settings)
    has_coverage = marker_name.startswith("real") or marker_name == "40 noise" or scheme == "held-out"
    return check_improvements(result) | (check_coverage(result, design, size, marker_name) if has_coverage else {})


def print_report(scenarios, repeats, trial=run_trial):
    rows = {scenario: simulate_percentages(trial, repeats, *scenario) for scenario in scenarios}
    labels = ["validation", "design", "size", "markers"]
    rejection_rates = {
        scenario: row.reindex([*NAMES, "likelihood ratio", "Brier worse"]).rename(NAMES)
        for scenario, row in rows.items()
    }
    print_table('"Better" (%): power for a real marker, and otherwise false', rejection_rates, labels)
    coverage = {
        scenario: row.filter(like="covers").rename(lambda name: NAMES[name.split()[1]])
        for scenario, row in rows.items()
        if "covers auc" in row
    }
    print_table("Coverage (%) of the differences", coverage, labels)


KINDS = ("5 noise", "2 equal", "real")
REGRESSION_SCENARIOS = [
    ("classical", "binary", "n = 500", "5 noise"),
    *(("auto", "binary", "n = 500", m) for m in ("1 noise", *KINDS, "real, not nested")),
    *(("auto", "Cox", "n = 500", m) for m in KINDS),
    # With five more terms and 22 events, the default would be cross-validation.
    *(("auto", d, "22 events", m) for d in ("binary", "Cox") for m in ("1 noise", *KINDS[1:])),
    *(("auto", d, "n = 500", m) for d in ("weighted", "clustered") for m in KINDS),
    *(("held-out", "binary", "n = 500", m) for m in ("1 noise", "5 noise", "real")),
]
CROSS_VALIDATION_SCENARIOS = [
    *(("classifiers", "binary", size, m) for size in ("n = 500", "22 events") for m in KINDS),
    *(("classifiers", d, "n = 500", m) for d in ("weighted", "clustered") for m in KINDS[1:]),
    *(("cv", "Cox", "n = 500", m) for m in KINDS[1:]),
]
ROBUSTNESS_SCENARIOS = [
    ("auto", "binary", "n = 500", "5 noise, misspecified"),
    *(("auto", "binary", "n = 500", f"2 equal, {kind}") for kind in ("binary", "lognormal", "misspecified")),
    *(("cv", "binary", "n = 500", m) for m in ("2 equal, binary", "2 equal, lognormal", "real, binary")),
    ("auto", "binary", "18 events", "real, lognormal"),
]
LARGE_SCENARIOS = [
    ("auto", "binary", "n = 500", "40 noise"),
    ("auto", "binary", "3% of 1,500", "2 equal"),
    *(("auto", "binary", "n = 4,000", m) for m in ("2 equal, tiny", "real, tiny")),
    *(("auto", "competing", "n = 500", m) for m in KINDS[1:]),
]


def _compute_slope_range(rng):
    data = simulate_cohort("binary", *SIZES["22 events"], "real", rng)
    fits = (rc.compare_estimators(BASE, [*BASE, "a"], *data, validation="cv", rng=s) for s in range(10))
    return np.ptp([result.calibration.new.slope.estimate for result in fits])


def simulate_slope_by_seed(repeats):
    ranges = [_compute_slope_range(np.random.default_rng([7, i])) for i in range(max(repeats // 100, 2))]
    print(
        f"Over 10 seeds, the cross-validated calibration slope of a cohort with about 22 events "
        f"has a range of {np.median(ranges):.2f} (median of {len(ranges)} cohorts; the largest, "
        f"{max(ranges):.2f})."
    )
