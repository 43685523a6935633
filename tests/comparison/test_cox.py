"""Test Cox model comparisons against R, and under every validation scheme and design."""

import numpy as np
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from pytest import approx

import riskcompare as rc
from riskcompare.inference.bootstrap import resample_counts
from riskcompare.inference.options import check_options
from tests.helpers import load_cox_cohort

TABLE, _, R = load_cox_cohort()
OLD, NEW = "~ age + sex", ["age", "sex", "stage", "marker"]
DESIGNS = {
    "plain": {"censored": (0, 2)},
    "km": {"censored": (0, 2), "estimator": "km"},
    "weighted": {"censored": (0, 2), "sample_weight": TABLE.weight},
    "clustered": {"censored": (0, 2), "groups": TABLE.centre},
    "competing": {"competing": 2},
    "modelled censoring": {"competing": 2, "censoring": "risks"},
}


def make_outcome(design):
    return rc.Survival(TABLE.time, TABLE.status, horizon=60, **DESIGNS[design])


@pytest.mark.parametrize("design", ["plain", "weighted", "clustered", "competing"])
def test_cox_fit_matches_r(design):
    result = rc.compare_estimators(OLD, NEW, TABLE, make_outcome(design), validation="apparent", method="wald")
    expected, fitted = R[design], result.models.new
    causes = expected["new"].get("causes", [expected["new"]])
    coefficients = np.concatenate([cause["coefficients"] for cause in causes])
    assert fitted.coefficients.estimate.to_numpy() == approx(coefficients, abs=1e-6)
    for horizon, risks in expected["new"]["risks"].items():
        assert fitted.predict_risk(TABLE[:40], horizon=int(horizon)) == approx(risks, abs=1e-4)
    if design == "plain":
        assert result.likelihood_ratio.statistic == approx(expected["likelihood_ratio"], abs=1e-6)


@pytest.mark.parametrize("design", DESIGNS)
def test_every_scheme_detects_informative_marker(design):
    y = make_outcome(design)
    held_out = TABLE[::2], y.take(np.arange(0, 400, 2))
    results = [
        rc.compare_estimators(OLD, NEW, TABLE, y, validation=scheme, cutoffs=[0.3, 0.5]) for scheme in ("auto", "cv")
    ]
    results.append(rc.compare_estimators(OLD, NEW, TABLE[1::2], y.take(np.arange(1, 400, 2)), validation=held_out))
    optimism, cross_validated, _ = results
    for result in results:
        assert result.concordance.estimate > 0.03 and result.likelihood_ratio.pvalue < 0.01
        assert "DeLong" not in result.auc.method and result.auc.label == "Time-dependent AUC"
    for name in ("concordance", "auc", "idi", "brier", "category_nri", "median_improvement"):
        corrected = getattr(optimism, name)
        assert corrected.ci.low < getattr(cross_validated, name).estimate < corrected.ci.high, name
    assert optimism.concordance.new.estimate < optimism.apparent.concordance.new.estimate


@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning:lifelines")
def test_concordance_optimism_matches_reference_loop():
    table = TABLE.assign(time=TABLE.time + np.linspace(0, 0.5, 400))[["age", "marker", "time", "event"]]
    y, method = rc.Survival(table.time, table.event, horizon=60), rc.Bootstrap(6)
    design, order = y.build_design()
    rows, optimism = table.iloc[order], []
    for counts in resample_counts(design, np.copy, check_options(method, 0.95), is_expensive=True).values:
        fit = CoxPHFitter().fit(rows.assign(w=counts)[counts > 0], "time", "event", weights_col="w")
        resample = rows.iloc[np.repeat(np.arange(400), counts.astype(int))].reset_index(drop=True)
        on_resample, on_original = (
            concordance_index(data.time, -fit.predict_partial_hazard(data), data.event) for data in (resample, rows)
        )
        optimism.append(on_resample - on_original)
    result = rc.compare_estimators(["age"], ["age", "marker"], table, y, method=method)
    corrected, apparent = (comparison.concordance.new.estimate for comparison in (result, result.apparent))
    assert apparent - corrected == approx(np.mean(optimism), abs=2e-4)


def test_linear_term_is_nested_in_spline():
    result = rc.compare_estimators("~ marker", "~ cr(marker, df=4)", TABLE, make_outcome("plain"))
    assert result.likelihood_ratio.df == 2
