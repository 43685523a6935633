"""Added terms, coefficients and the recalibration test of `Fixed`."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.model_selection import GroupKFold

import riskcompare as rc
from riskcompare.data.table import read_table
from riskcompare.models.fixed import FixedModel

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
R = json.loads((DATA_DIRECTORY / "updating.json").read_text())
DATA = pd.read_csv(DATA_DIRECTORY / "sim_cox.csv")
DATA["published"] = expit(0.04 * (DATA.age - 60) + 0.5 * (DATA.stage != "I") - 0.5)
APPARENT = {"validation": "apparent", "method": "wald", "cutoffs": 0.2}
ADD = "~ marker + sex"


def compare(outcome, mode="slope", data=DATA, **options):
    models = rc.Fixed("published", mode), rc.Fixed("published", mode, add=ADD)
    return rc.compare_estimators(*models, data, outcome, **(APPARENT | options))


@pytest.mark.parametrize("mode", ["intercept", "slope"])
def test_logistic_update_agrees_with_glm(mode):
    result, deviance = pickle.loads(pickle.dumps(compare(DATA.event, mode))), R["deviance"]
    for model, key in ((result.models.old, mode), (result.models.new, f"{mode}_add")):
        assert_allclose(model.coefficients[["estimate", "se"]], R["logistic"][key], rtol=1e-6)
        assert model.recalibration_test.statistic == pytest.approx(deviance["none"] - deviance[mode])
        assert model.recalibration_test.df == 1 + (mode == "slope")
    assert result.likelihood_ratio.statistic == pytest.approx(deviance[mode] - deviance[f"{mode}_add"])
    assert "and extended with marker + sex" in " ".join(result.methods().split())


def test_prediction_needs_complete_rows_and_known_levels():
    model, rows = compare(DATA.event).models.new, DATA[:20]
    assert model.coefficients.term.tolist() == ["Intercept", "Slope", "marker", "sex[T.male]"]
    rows = rows.assign(marker=rows.marker.mask(rows.index == 0), published=rows.published.mask(rows.index == 1))
    assert_allclose(model.predict_risk(rows), [np.nan, np.nan, *R["logistic_risks"][2:]])
    with pytest.raises(ValueError, match="levels that the training rows lack"):
        model.predict_risk(rows.assign(sex="unknown"))


def test_cox_update_agrees_with_coxph():
    outcome, deviance = rc.Survival(DATA.time, DATA.event, horizon=60), R["cox_deviance"]
    result = compare(outcome)
    table = result.models.new.coefficients[["estimate", "se"]]
    assert_allclose(table[1:], R["cox"], rtol=1e-6)
    assert table.estimate[0] == pytest.approx(R["cox_intercept"][0])
    assert_allclose(result.models.new.predict_risk(DATA[:20]), R["cox_risks"], rtol=1e-6)
    assert result.likelihood_ratio.statistic == pytest.approx(deviance["slope"] - deviance["slope_add"])
    assert result.models.new.recalibration_test.statistic == pytest.approx(deviance["intercept"] - deviance["slope"])
    assert compare(outcome, "intercept").models.new.recalibration_test is None


@pytest.mark.parametrize(("codes", "tolerance"), [({"censored": [0, 2]}, 1e-4), ({"competing": 2}, 0.01)])
def test_survival_intercept_error_agrees_with_numerical_influence(codes, tolerance):
    model, groups = FixedModel("", rc.Fixed("published", "slope", ADD)), DATA.index // 20
    origin = pd.DataFrame({"published": [-np.expm1(-1)], "marker": [0], "sex": ["female"]})

    def make_outcome(cluster=-1):
        weight = DATA.weight * (1 + 1e-4 * (groups == cluster))
        return rc.Survival(DATA.time, DATA.status, horizon=60, sample_weight=weight, groups=groups, **codes)

    fits = (model.fit(read_table("X", DATA), make_outcome(i)) for i in range(-1, 20))
    intercept, *perturbed = (np.log(-np.log1p(-fit.predict_risk(origin)[0])) for fit in fits)
    fitted = compare(make_outcome()).models.new
    assert fitted.coefficients.estimate[0] == pytest.approx(intercept)
    assert fitted.coefficients.se[0] == pytest.approx(np.linalg.norm(perturbed - intercept) / 1e-4, rel=tolerance)
    slope = compare(make_outcome()).models.old.coefficients.iloc[1]
    expected = ((slope.estimate - 1) / slope.se) ** 2 * (19 / 20) * (400 / 399)  # the clusters' variance factor
    assert fitted.recalibration_test.statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    "validation", ["optimism", GroupKFold(3), (DATA[::2].eval("marker = marker + 0.01"), DATA.event[::2])]
)
def test_extension_equals_regression_on_logit(validation):
    formula, options = "~ log(published / (1 - published))", {"validation": validation, "method": "auto"}
    outcome = rc.Binary(DATA.event, sample_weight=DATA.weight, groups=DATA.centre)
    expected = rc.compare_estimators(formula, f"{formula} + marker + sex", DATA, outcome, **(APPARENT | options))
    assert_allclose(compare(outcome, **options).brier.ci, expected.brier.ci)


def test_pool_combines_coefficients_and_recalibration_test():
    outcome = rc.Survival(DATA.time, DATA.status, horizon=60, competing=2)
    results = [compare(outcome, data=DATA.assign(published=DATA.published**power)) for power in (0.8, 1, 1.2)]
    pooled, tables = rc.pool(results).models.new, [result.models.new.coefficients for result in results]
    estimates, errors = (np.array([table[name] for table in tables]) for name in ("estimate", "se"))
    assert_allclose(pooled.coefficients.estimate, estimates.mean(axis=0))
    assert_allclose(pooled.coefficients.se**2, (errors**2).mean(axis=0) + 4 / 3 * estimates.var(axis=0, ddof=1))
    assert pooled.recalibration_test == rc.pool(result.models.new.recalibration_test for result in results)
    assert "subdistribution_hazard_ratio" in pooled.coefficients
    slope_row = next(line.split() for line in repr(pooled).splitlines() if line.strip().startswith("Slope"))
    assert float(slope_row[1]) == pytest.approx(estimates[:, 1].mean(), abs=0.005)
    assert "test of the recalibration: D2" in repr(pooled)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"add": "~ marker"}, ValueError, "needs recalibrate="),
        ({"recalibrate": "slope", "add": "marker"}, TypeError, "add must be a formula"),
        ({"recalibrate": "slope", "add": "~ strata(sex)"}, ValueError, r"strata\(\) or offset\(\) in add"),
        ({"recalibrate": "slope", "add": "~ event"}, ValueError, "the outcome itself"),
    ],
)
def test_invalid_added_terms_raise(options, error, message):
    with pytest.raises(error, match=message):
        rc.compare_estimators([], rc.Fixed("published", **options), DATA, DATA.event)


@pytest.mark.parametrize("mode", ["intercept", "slope"])
def test_extension_of_published_risks_reports_test_of_added_terms(mode):
    models = rc.Fixed("published"), rc.Fixed("published", mode, add=ADD)
    result, deviance = rc.compare_estimators(*models, DATA, DATA.event, **APPARENT), R["deviance"]
    assert result.likelihood_ratio.statistic == pytest.approx(deviance[mode] - deviance[f"{mode}_add"])
    assert result.likelihood_ratio.df == 2
    assert "the added terms are significant after recalibration" in result.conclusion.lower()
    assert "against the same recalibration without them" in " ".join(result.methods().split())


def test_insignificant_added_terms_leave_recalibration_gain_significant():
    data = DATA.assign(low=DATA.published / 5, noise=np.random.default_rng(0).normal(size=len(DATA)))
    outcome, extended = rc.Survival(DATA.time, DATA.event, horizon=60), rc.Fixed("low", "slope", add="~ noise")
    result, unrelated = (
        rc.compare_estimators(rc.Fixed(column), extended, data.assign(copy=data.low), outcome, cutoffs=0.2)
        for column in ("low", "copy")
    )
    assert unrelated.likelihood_ratio is None and result.likelihood_ratio.pvalue > 0.05
    assert result.brier.ci == unrelated.brier.ci and result.brier.ci.high < 0
    assert "not significant after recalibration" in result.conclusion


def test_robust_wald_tests_print_their_f_distribution():
    result = compare(rc.Binary(DATA.event, groups=DATA.index // 20))
    test = result.likelihood_ratio
    assert f"F = {test.statistic * 18 / (2 * 19):.3f} on 2 and 18 df" in repr(test)  # Hotelling's F for 20 clusters
    for robust_test in (test, result.models.new.recalibration_test, result.calibration.new.test):
        assert robust_test.pvalue == pytest.approx(stats.f.sf(robust_test.f_statistic, 2, robust_test.denominator_df))
    assert "F = " in repr(rc.pool([test, test]))
    assert "D2 = " in repr(rc.pool([test, replace(test, statistic=3.0, pvalue=0.3)]))
