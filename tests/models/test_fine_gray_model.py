"""`FineGray` as a model of `compare_estimators` and `validate`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import riskcompare as rc

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
R = json.loads((DATA_DIRECTORY / "fine_gray.json").read_text())["tied"]
DATA = pd.read_csv(DATA_DIRECTORY / "sim_cox.csv")
APPARENT = {"validation": "apparent", "method": "wald", "cutoffs": 0.2}
OLD, NEW = rc.FineGray(["age", "sex"]), rc.FineGray("~ age + sex + marker")


def make_outcome(data=DATA, **options):
    return rc.Survival(data.time, data.status, horizon=60, competing=2, **options)


def test_fit_and_wald_test_agree_with_crr():
    result = rc.compare_estimators(OLD, NEW, DATA, make_outcome(), **APPARENT)
    model = pickle.loads(pickle.dumps(result)).models.new
    assert_allclose(model.coefficients.subdistribution_hazard_ratio, np.exp(R["coefficients"]), rtol=1e-7)
    assert_allclose(model.coefficients.se, R["se"], rtol=1e-7)
    assert_allclose(model.predict_risk(DATA[:20]), R["risks"], rtol=1e-7)
    assert result.likelihood_ratio.statistic == pytest.approx((R["coefficients"][2] / R["se"][2]) ** 2)
    assert not result.cause_tests and "competitors" not in result.conclusion
    assert "Fine-Gray regression" in str(model) and "Subdistribution hazard ratio" in str(model)
    methods = " ".join(result.methods().split())
    assert "a Fine-Gray regression on age and sex" in methods and "by a robust Wald test" in methods
    assert not any(phrase in methods for phrase in ("Cox regression", "Recalibration", "each cause"))


def test_offset_at_estimate_leaves_other_coefficients_and_risks():
    offset_model = rc.FineGray(f"~ age + sex + offset({R['coefficients'][2]} * marker)")
    model = rc.compare_estimators(offset_model, NEW, DATA, make_outcome(), **APPARENT).models.old
    assert_allclose(model.coefficients.estimate, R["coefficients"][:2], rtol=1e-6)
    assert_allclose(model.predict_risk(DATA[:20]), R["risks"], rtol=1e-6)


@pytest.mark.parametrize("internal", ["optimism", KFold(3)])
def test_validate_and_pool_with_weights_and_clusters(internal):
    train, test = DATA[:300], DATA[300:]
    outcome = make_outcome(train, sample_weight=train.weight, groups=train.index // 2)
    tables = (train.assign(marker=train.marker + scale * train.weight) for scale in (0, 0.5))
    cohorts = {"test": (test, make_outcome(test))}
    studies = [rc.validate({"old": OLD, "new": NEW}, (X, outcome), cohorts, internal=internal) for X in tables]
    pooled, key = rc.pool(studies), ("new", "outcome")
    assert_allclose(
        pooled.estimators[key].coefficients.estimate,
        np.mean([study.estimators[key].coefficients.estimate for study in studies], axis=0),
    )
    result = pooled.comparisons["new", "internal", "outcome"]
    assert result.likelihood_ratio.method.startswith("Robust Wald") and np.isfinite(result.auc.ci).all()


@pytest.mark.parametrize("old", [["age"], rc.Fixed("risk", "slope")])
def test_other_kinds_of_model_are_not_nested(old):
    data, new = DATA.assign(risk=-np.expm1(-np.exp(DATA.age / 50 - 2))), NEW
    assert rc.compare_estimators(old, new, data, make_outcome(), **APPARENT).likelihood_ratio is None


def test_without_competing_event_equals_cox_regression():
    outcome = rc.Survival(DATA.time + DATA.index / 1000, DATA.event, horizon=60)
    result = rc.compare_estimators(NEW.formula, NEW, DATA, outcome, **APPARENT)
    assert_allclose(result.models.new.predict_risk(DATA), result.models.old.predict_risk(DATA))
    assert any("no training row has a competing event" in note for note in result.notes)


@pytest.mark.parametrize(
    ("model", "outcome", "message"),
    [
        (NEW, DATA.event, "needs a Survival"),
        (rc.FineGray("~ age + strata(sex)"), make_outcome(), r"strata\(sex\), which FineGray"),
        (NEW, make_outcome(entry=DATA.time / 100), r"Survival\(entry=\)"),
    ],
)
def test_unsupported_design_raises(model, outcome, message):
    with pytest.raises(ValueError, match=message):
        rc.compare_estimators(model, model, DATA, outcome, **APPARENT)


def test_invalid_formula_type_raises():
    with pytest.raises(TypeError, match=r"formula must be .* got 3"):
        rc.FineGray(3)
