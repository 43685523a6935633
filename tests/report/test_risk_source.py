"""The text claims only what is known about the rows that supplied risks were fitted to."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier

import riskcompare as rc
from tests import fitted, simulated

ROWS = fitted.make_cohort("binary", 400, effect=1.0)
SCORES = ROWS.x[:, :2].sum(axis=1) / 2, ROWS.x.sum(axis=1) / 2
PUBLISHED = pd.DataFrame({"old": expit(SCORES[0] - 1), "new": expit(SCORES[1] - 1)})


def test_recalibrated_risks_name_call_that_gives_intervals():
    risks = [sm.Logit(ROWS.y, sm.add_constant(score)).fit(disp=0).predict() for score in SCORES]
    result = rc.compare_models(ROWS.y, *risks, cutoffs=0.3)
    study = rc.compare_many(ROWS.y, dict(zip("ab", risks, strict=True)), reference="a", cutoffs=0.3)
    assert "only recalibrated" in result.conclusion
    for notes in (result.notes, study.notes, rc.auc_difference(ROWS.y, *risks).notes):
        assert any("compare_estimators(Fixed('old', recalibrate='slope')" in note for note in notes)
    models = [rc.Fixed(name, recalibrate="slope") for name in PUBLISHED]
    assert rc.compare_estimators(*models, PUBLISHED, ROWS.y, cutoffs=0.3).auc.ci.low > 0


@pytest.mark.parametrize(
    ("in_sample", "opening"),
    [(None, "If these rows are new to both models, the new model is better"), (False, "The new model is better")],
)
def test_verdict_is_conditional_unless_risks_are_declared_held_out(in_sample, opening):
    options = {"cutoffs": 0.3, "in_sample": in_sample}
    result = rc.compare_models(ROWS.y, PUBLISHED.old, PUBLISHED.new, **options)
    study = rc.compare_many(ROWS.y, PUBLISHED, reference="old", by=np.arange(400) // 350, **options)
    for comparison in (result, rc.pool([result, result]), study.comparison("new", "0")):
        assert comparison.conclusion.startswith(opening)
    for text in (str(study), study.summary(), str(rc.pool([study, study]))):
        assert ("only if these rows are new to every model" in " ".join(str(text).split())) == (in_sample is None)


def test_verdict_is_conditional_for_fixed_columns_but_not_for_fitted_models():
    X = PUBLISHED.assign(age=ROWS.x[:, 0], marker=ROWS.x[:, 2])
    compare = partial(rc.compare_estimators, ["age"], X=X[:200], y=ROWS.y[:200], validation=(X[200:], ROWS.y[200:]))
    assert compare(["age", "marker"]).conclusion.startswith("The new model is better")
    assert compare(rc.Fixed("new")).conclusion.startswith("If the fixed risks were not fitted to these rows, the new")


@pytest.mark.parametrize("validation", ["auto", "cv", "held-out"])
@pytest.mark.parametrize("column", ["forest", "regression"])
def test_in_sample_fixed_column_gets_no_intervals(column, validation):
    forest = RandomForestClassifier(30, random_state=0).fit(ROWS.x, ROWS.y)
    X = PUBLISHED.assign(age=ROWS.x[:, 0], forest=forest.predict_proba(ROWS.x)[:, 1])
    X["regression"], y = fitted.predict_in_sample(ROWS)[1], ROWS.y
    if validation == "held-out":
        rows = fitted.make_cohort("binary", 100, rng=1)
        validation, X, y = (X, y), pd.DataFrame(expit(rows.x), columns=["age", "forest", "regression"]), rows.y
    result = rc.compare_estimators(["age"], rc.Fixed(column), X, y, validation=validation, cutoffs=0.3)
    assert np.isnan([*result.auc.ci, result.idi.pvalue]).all() and "cannot show" in result.conclusion
    assert any("Fixed column look in-sample" in note for note in result.notes)
    assert "properties of a model fitted" in result.methods() and "in the training set" not in result.methods()


def test_two_in_sample_fixed_columns_get_no_intervals():
    X = pd.DataFrame(dict(zip("ab", fitted.predict_in_sample(ROWS), strict=True)))
    assert np.isnan(rc.compare_estimators(rc.Fixed("a"), rc.Fixed("b"), X, ROWS.y, cutoffs=0.3).auc.pvalue)


def test_single_repeat_table_is_not_called_a_mean():
    y, old, new = simulated.make_cohort(300)
    text = str(rc.compare_models(y, old, new, folds=np.arange(300) % 5))
    assert "Reclassification (out of fold)" in text
