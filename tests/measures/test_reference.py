"""Agreement with R, the tutorial and published tables."""

import numpy as np
import pytest
from pytest import approx

import riskcompare as rc

BINARY_DATASETS = ["leukemia_risks", "sim_binary", "sim_tied"]


def assert_matches(result, expected, estimate_atol=1e-9, se_rtol=1e-9):
    for field, value in expected.items():
        if isinstance(value, dict):
            assert_matches(getattr(result, field), value, estimate_atol, se_rtol)
        elif field == "se":
            assert result.se == approx(value, rel=se_rtol)
        else:
            assert getattr(result, field) == approx(value, abs=estimate_atol)


@pytest.mark.parametrize("name", BINARY_DATASETS)
def test_binary_functions_match_r(reference, name):
    dataset, r_values = reference(name)
    data, wald = (dataset.y, dataset.old, dataset.new), {"method": "wald"}
    assert_matches(rc.category_nri(*data, cutoffs=r_values["cutoffs"], **wald), r_values["category_nri"])
    assert_matches(rc.diff_nri(*data, **wald), r_values["continuous_nri"])
    assert_matches(rc.diff_nri(*data, min_change=r_values["min_change"], **wald), r_values["diff_nri"])
    assert_matches(rc.idi(*data, **wald), r_values["idi"])
    assert_matches(rc.auc_difference(*data, **wald), r_values["auc"])
    assert_matches(rc.auc(dataset.y, dataset.new, **wald), r_values["auc"]["new"])
    assert_matches(rc.select_cutoff(dataset.y, dataset.new), r_values["youden_new"])
    assert_matches(rc.brier_difference(*data, **wald), r_values["brier"])
    table = rc.reclassification_table(*data, cutoffs=r_values["cutoffs"])
    assert table.events.to_numpy().tolist() == r_values["table"]["events"]
    assert table.nonevents.to_numpy().tolist() == r_values["table"]["nonevents"]
    assert_matches(rc.nri_from_table(table.events, table.nonevents, **wald), r_values["category_nri"])


@pytest.mark.parametrize("name", BINARY_DATASETS)
def test_binary_comparison_matches_r(reference, name):
    dataset, r_values = reference(name)
    result = rc.compare_models(dataset.y, dataset.old, dataset.new, cutoffs=r_values["cutoffs"], method="wald")
    assert_matches(result, {key: r_values[key] for key in ("category_nri", "idi", "auc", "brier")})
    benefit = result.net_benefit[r_values["net_benefit"]["threshold"]]
    for model in ("old", "new"):
        assert getattr(benefit, model).estimate == approx(r_values["net_benefit"][model], abs=1e-9)
        actual, expected = getattr(result.calibration, model), r_values["calibration"][model]
        assert actual.intercept.estimate == approx(expected["intercept"], abs=1e-7)
        assert actual.slope.estimate == approx(expected["slope"], abs=1e-7)


@pytest.mark.parametrize("name", ["sim_survival", "sim_competing"])
def test_censored_comparison_matches_r(reference, name):
    dataset, r_values = reference(name)
    outcome = rc.Survival(dataset.time, dataset.status, horizon=r_values["horizon"], competing=2)
    result = rc.compare_models(outcome, dataset.old, dataset.new, cutoffs=r_values["cutoffs"], method="wald")
    expected = {key: r_values[key] for key in ("auc", "brier", "idi", "category_nri")}
    assert_matches(result, expected | {"diff_nri": r_values["continuous_nri"]}, 1e-8, 0.01)


@pytest.mark.parametrize("method", ["wald", "bootstrap"])
@pytest.mark.parametrize(("estimator", "key"), [("ipcw", "nricens_ipw"), ("km", "nricens_km")])
def test_censored_nri_matches_r_nricens(reference, estimator, key, method):
    dataset, r_values = reference("sim_survival")
    outcome = rc.Survival(dataset.time, dataset.status, horizon=5, estimator=estimator)
    nri = rc.category_nri(outcome, dataset.old, dataset.new, cutoffs=r_values["cutoffs"], method=method)
    assert nri.estimate == approx(r_values[key]["estimate"], abs=1e-8)
    assert nri.se == approx(r_values[key]["bootstrap_se"], rel=0.07)
    assert {"ipcw": "IPCW", "km": "Kaplan-Meier"}[estimator] in nri.method


@pytest.mark.parametrize(("method", "se_rtol"), [("wald", 0.02), ("bootstrap", 0.1)])
def test_weighted_and_clustered_results_match_r_survey(reference, method, se_rtol):
    dataset, r_values = reference("sim_survey")
    designs = {"weighted": {"sample_weight": dataset.weight}, "clustered": {"groups": dataset.group}}
    for key, design in designs.items():
        data = (rc.Binary(dataset.y, **design), dataset.old, dataset.new)
        nri = rc.category_nri(*data, cutoffs=r_values["cutoffs"], method=method)
        assert_matches(nri, r_values[key]["category_nri"], 1e-8, se_rtol)
        assert_matches(rc.idi(*data, method=method), r_values[key]["idi"], 1e-8, se_rtol)


def test_leukemia_dataset_matches_tutorial(reference):
    dataset, _ = reference("leukemia_risks")
    one_sided = {"method": "wald", "alternative": "greater"}
    nri, idi = (
        rc.diff_nri(dataset.y, dataset.old, dataset.new, **one_sided),
        rc.idi(dataset.y, dataset.old, dataset.new, **one_sided),
    )
    assert (nri.estimate, idi.estimate) == approx((1.1667, 0.2978), abs=5e-5)
    assert (nri.pvalue, idi.pvalue) == approx((1.39e-7, 2.91e-6), rel=4e-3)
    result = rc.compare_models(dataset.y, dataset.old, dataset.new, method="bootstrap")
    assert result.cutoffs == approx((0.8326,), abs=5e-5)
    assert result.reclassification.events.to_numpy().tolist() == [[9, 20], [0, 1]]
    assert result.category_nri.estimate == approx(0.5667, abs=5e-5)


def test_nri_from_table_matches_tutorial():
    tables = [[8, 21], [0, 1]], [[18, 2], [0, 0]]
    nri = rc.nri_from_table(*tables, method="wald", alternative="greater")
    assert nri.estimate == approx(0.6)
    assert nri.pvalue == approx(1.10e-8, rel=5e-3)
    assert (rc.pencina_test(nri).statistic, nri.statistic) == approx((3.56, 5.60), abs=5e-3)


def test_corrected_wbc_value_reproduces_tutorial():
    dataset = rc.datasets.load_leukemia()
    dataset.loc[dataset.wbc == 62.2, "wbc"] = 62.5
    old = ["wbc", "nodes"]
    result = rc.compare_estimators(
        old, [*old, "consolidation"], dataset, dataset.died, validation="apparent", method="wald"
    )
    assert result.cutoffs == approx((0.825,), abs=5e-4)
    assert result.category_nri.estimate == approx(0.6)


def test_nri_matches_published_tables():
    first = rc.nri_from_table([[60, 17], [46, 215]], [[8774, 399], [2551, 2536]], method="wald")
    assert np.round([first.estimate, *first.ci], 2).tolist() == [0.07, 0.02, 0.11]
    assert round(first.pvalue, 3) == 0.005
    events, nonevents = ([[614, 33, 24], [7, 3, 11], [1, 2, 55]], [[377, 13, 4], [2, 3, 2], [1, 1, 2]])
    assert round(rc.nri_from_table(events, nonevents).estimate, 3) == 0.040
    assert round(rc.nri_from_table([[57, 61], [5, 425]], [[455, 9], [177, 56]]).estimate, 4) == 0.3432
