"""Pickle every stored class with the installed release: python make_every_class.py FILE.xz.

The file holds plain Python values: ``cases`` maps a name to a pickle and its expected outputs,
``fields`` maps each storage name to its field names, and ``X`` is the input of the predictions.
All data are simulated.
"""

import io
import lzma
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import riskcompare as rc
from riskcompare import stored

pd.options.mode.string_storage = "python"  # so that loading needs no pyarrow
ROW_COUNT = 120
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
old, new = expit(X.a - 1).to_numpy(), expit(X.a + X.b - 1).to_numpy()
y = (rng.random(ROW_COUNT) < new).astype(int)
X = X.assign(stage=rng.choice(["I", "II", "III"], ROW_COUNT), risk=old, separator=y + old / 9)
numeric = X[["a", "b"]]
time = np.where(y, rng.uniform(0, 6, ROW_COUNT), rng.uniform(2, 15, ROW_COUNT))
status = np.where((y == 0) & (rng.random(ROW_COUNT) < 0.3), 2, y)
weights, groups = rng.uniform(1, 3, ROW_COUNT), np.arange(ROW_COUNT) // 2
outcomes = {
    "binary": rc.Binary(pd.Series(np.where(y, "dead", "alive")), pos_label="dead"),
    "weighted": rc.Binary(y, sample_weight=weights, groups=groups),
    "case-control": rc.Binary(y, prevalence=0.1),
    "censored": rc.Survival(time, y, horizon=5, estimator="km"),
    "competing": rc.Survival(time, status, horizon=5, competing=2),
    "censoring covariates": rc.Survival(time, y, horizon=5, censoring=X[["a", "stage"]]),
}


def compare_fits(old_model, new_model, outcome=y, table=X, validation="apparent"):
    return rc.compare_estimators(old_model, new_model, table, outcome, validation=validation)


spline = "~ cr(a, df=3) + stage * b"
pipeline = make_pipeline(rc.DropMissing(), rc.BlankOutliers(5, 95), SimpleImputer(), LogisticRegression())
selected = rc.with_columns(LogisticRegression(), ["a"])
cleaned = rc.with_columns(pipeline, ["a", "b"])
imputations = [X.assign(a=X.a + rng.normal(0, 0.1, ROW_COUNT)) for _ in range(2)]
fitted = {
    "logistic": compare_fits(["a"], spline),
    "contrasts": compare_fits(
        "~ C(stage, contr.sum) + scale(a) + I(b**2) + np.log(risk)",
        "~ C(stage, contr.treatment(base='II')) + bs(a, df=4) + poly(b, 2)",
    ),
    "ordered contrasts": compare_fits("~ C(stage, contr.poly)", "~ C(stage, contr.helmert):a"),
    "separated": compare_fits(["a"], ["a", "separator"]),
    "cox": compare_fits(["a"], spline, outcomes["censored"]),
    "cause-specific": compare_fits(["a"], ["a", "b", "stage"], outcomes["competing"]),
    "fixed": compare_fits(rc.Fixed("risk"), rc.Fixed("risk", recalibrate="slope")),
    "fixed cox": compare_fits(rc.Fixed({5: "risk"}), rc.Fixed("risk", recalibrate="intercept"), outcomes["competing"]),
    "estimators": compare_fits(selected, cleaned, validation=(X[60:], y[60:])),
    "optimism": compare_fits(["a"], ["a", "b"], validation="optimism"),
    "pooled fits": rc.pool(compare_fits(["a"], spline, table=table) for table in imputations),
}
given = rc.compare_models(y, old, new, cutoffs=[0.2, 0.4])
classifiers = [model.fit(numeric, y) for model in (selected, cleaned)]
risks = {"old": old, "new": new}
objects = {
    **{f"{name} outcome": outcome for name, outcome in outcomes.items()},
    **{f"{name} models": comparison.models for name, comparison in fitted.items()},
    **{name: fitted[name] for name in ("cause-specific", "optimism", "pooled fits")},
    "weighted": rc.compare_models(outcomes["weighted"], old, new, cutoffs=0.3),
    "given": given,
    "bootstrapped": rc.idi(y, old, new, method=rc.Bootstrap(50, interval="bca", rng=3)),
    "study": rc.validate(
        {"separated": ["a", "separator"], "pipeline": cleaned}, (X, y), {"test": (X[60:], y[60:])}, internal=3
    ),
    "subgroups": rc.compare_many(y, risks, reference="old", by=X.stage == "I", cutoffs=0.3),
    "one model": rc.compare_many(y, {"new": new}, reference="new"),
    "pooled study": rc.pool(rc.compare_many(y, risks | {"old": expit(t.a - 1)}, reference="old") for t in imputations),
    "pooled estimate": rc.pool(rc.idi(y, expit(t.a - 1), new) for t in imputations),
    "concordance": rc.concordance_difference(outcomes["censored"], old, new),
    "median improvement": rc.median_improvement(y, old, new),
    "cutoff": rc.select_cutoff(y, new),
    "sample size": rc.sample_size(y, old, new, measure="auc", difference=0.03),
    "sample size without pilot": rc.sample_size(auc=(0.75, 0.8), correlation=0.7, event_rate=0.2),
    "explanation": rc.explain(classifiers[1], numeric[:10], max_background=5),
    "improvement explanation": rc.explain_improvement(*classifiers, numeric[:30], y[:30], max_background=5),
    "bootstrap": rc.Bootstrap(100, rng=1),
    "fixed specification": rc.Fixed({5: "risk"}, recalibrate="slope"),
    "pipeline": classifiers[1],
    "long frame": given.to_frame(),
    "text frame": given.table(),
}


def compute_outputs(value):
    outputs = {"text": str(value)}
    if hasattr(value, "to_frame"):
        outputs["numbers"] = value.to_frame().select_dtypes("number").to_dict("list")
    if hasattr(value, "table") and hasattr(value, "methods"):
        outputs |= {"table": value.table().to_csv(), "methods": value.methods()}
    if isinstance(value, rc.Pair):
        models = value.old, value.new
        outputs["risks"] = [model.predict_risk(X[:8]).tolist() for model in models]
    if isinstance(value, rc.Binary | rc.Survival):
        auc = rc.auc(value, old)
        outputs["auc"] = [float(auc.estimate), float(auc.se)]
    if hasattr(value, "predict_proba"):
        outputs["probabilities"] = value.predict_proba(numeric[:8]).tolist()
    return outputs


fields = {}


class FieldRecorder(pickle.Pickler):
    """Records the field names of each riskcompare object that it pickles."""

    def reducer_override(self, value):
        if type(value).__module__.startswith("riskcompare"):
            names = value._fields if isinstance(value, tuple) else vars(value)
            is_frame = isinstance(value, pd.DataFrame)  # its state belongs to pandas
            fields.setdefault(type(value).__name__, set()).update(() if is_frame else names)
        return NotImplemented


FieldRecorder(io.BytesIO()).dump(objects)
assert not stored._KINDS.keys() - fields.keys(), stored._KINDS.keys() - fields.keys()
fixture = {
    "format": stored.FORMAT,
    "fields": {name: sorted(names) for name, names in fields.items()},
    "X": X.to_dict("list"),
    "cases": {name: (pickle.dumps(v), compute_outputs(v)) for name, v in objects.items()},
}
Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(fixture)))
