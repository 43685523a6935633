"""Pickle a result of every kind with the installed release: python make.py FILE.

Each is stored by name, with its estimates (None where it has no frame) and its print-out.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import riskcompare as rc

rng = np.random.default_rng(0)  # simulated data
X = rng.normal(size=(120, 2))
old, new = expit(X[:, 0] - 1), expit(X.sum(axis=1) - 1)
y = (rng.random(120) < new).astype(int)
time = np.where(y, rng.uniform(0, 5, 120), rng.uniform(2, 15, 120))
followed = rc.Survival(time, np.where(time > 12, 2, y), horizon=5, competing=2, estimator="km")
weighted = rc.Binary(y, sample_weight=rng.uniform(1, 3, 120), groups=np.arange(120) // 2)
train, test = (X[:70], y[:70]), (X[70:], y[70:])
cleaned = make_pipeline(rc.DropMissing(), rc.BlankOutliers(), SimpleImputer(), LogisticRegression())
models = {"list": [0], "picked": rc.with_columns(LogisticRegression(), [1]), "cleaned": cleaned}
fits = [rc.with_columns(LogisticRegression(), columns).fit(X, y) for columns in ([0], [0, 1])]
given = rc.compare_models(y, old, new, cutoffs=[0.2, 0.4])

results = {
    "given": given,
    "chosen": rc.compare_models(y, old, new, method=rc.Bootstrap(50, interval="bca", rng=3)),
    "in-sample": rc.compare_models(y, old, new, in_sample=True),
    "censored": rc.compare_models(followed, old, new, cutoffs=0.3, method="wald"),
    "weighted": rc.compare_models(weighted, old, new, cutoffs="event_rate"),
    "held-out": rc.compare_estimators([0], [0, 1], *train, validation=test),
    **{kind: rc.compare_estimators([0], [0, 1], X, y, validation=kind) for kind in ("cv", "apparent", "optimism")},
    "study": rc.validate({"a": [0], "b": [0, 1]}, train, {"test": test}, internal=3),
    "study with estimators": rc.validate(models, train, {"test": test}, internal=None),
    "estimate": rc.auc(y, new),
    "interval": given.auc.ci,
    "improvement": rc.idi(y, old, new),
    "difference": rc.auc_difference(y, old, new),
    "brier": rc.brier_difference(y, old, new),
    "test": rc.pencina_test(given.idi),
    "reclassification": rc.reclassification_table(followed, old, new, cutoffs=0.3),
    "classification": rc.classification_metrics(y, new, cutoff="youden"),
    "classification pair": given.classification,
    "cutoff": rc.select_cutoff(y, new),
    "roc": rc.roc_curve(y, new),
    "pair": given.calibration,
    "calibration": rc.calibration(y, new),
    "calibration curve": given.calibration.new.curve,
    "decision curve": rc.decision_curve(y, old, new),
    "explanation": rc.explain(fits[1], X[:20], max_background=5),
    "improvement explanation": rc.explain_improvement(*fits, X[:30], y[:30], max_background=5),
    "bootstrap": rc.Bootstrap(100),
}
stored = {
    name: (r, r.to_frame().estimate.tolist() if hasattr(r, "to_frame") else None, str(r)) for name, r in results.items()
}
Path(sys.argv[1]).write_bytes(pickle.dumps({k: pickle.dumps(v) for k, v in stored.items()}))
