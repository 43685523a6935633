"""Cochran's Q and the random-effects summary, against metafor and pROC."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import riskcompare as rc
from riskcompare.inference.meta_analysis import fit_random_effects

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
DATA = pd.read_csv(DATA_DIRECTORY / "sim_centres.csv")
EXPECTED = json.loads((DATA_DIRECTORY / "subgroups.json").read_text())


def compute_auc_heterogeneity(by, method):
    risks = DATA[["base", "marker"]]
    study = rc.compare_many(DATA.y, risks, reference="base", by=DATA[by], method=method)
    return study.heterogeneity().query("model == 'marker' and measure == 'auc'").set_index("part")


def test_wald_heterogeneity_matches_r_metafor():
    rows = compute_auc_heterogeneity("centre", "wald")
    for part in ("value", "difference"):
        expected = {name: min(x, 1) if "high" in name else x for name, x in EXPECTED[part].items()}
        assert rows.loc[part, list(expected)].to_dict() == pytest.approx(expected, rel=1e-7)


def test_auto_method_pools_aucs_on_logit_scale():
    summary, expected = (compute_auc_heterogeneity("centre", "auto").loc["value"], dict(EXPECTED["logit"]))
    assert summary.prediction_low < expected.pop("prediction_low")
    assert summary.prediction_high > expected.pop("prediction_high")
    assert summary[list(expected)].to_dict() == pytest.approx(expected, rel=1e-7)


def test_two_group_q_test_matches_unpaired_delong():
    summary, expected = compute_auc_heterogeneity("sex", "wald").loc["value"], EXPECTED["unpaired"]
    assert summary.statistic == pytest.approx(expected["statistic"] ** 2)
    assert summary.pvalue == pytest.approx(expected["pvalue"], abs=1e-3)  # pROC uses Student's t
    assert math.isnan(summary.prediction_low) and summary.ci_low < summary.estimate


def test_prediction_interval_is_t_interval_without_sampling_error():
    """With a flat prior on tau, k exact values give a t on k - 2 degrees of freedom."""
    values, slope = np.array([0.7, 0.9, 1.0, 1.4, 1.1]), rc.calibration(DATA.y, DATA.base).slope
    summary = fit_random_effects([replace(slope, estimate=x, se=1e-6) for x in values], is_wald=False)
    half_width = stats.t.ppf(0.975, 3) * math.sqrt(values.var() * 5 / 3 * (1 + 1 / 5))
    assert summary.prediction_high == pytest.approx(values.mean() + half_width, rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "wald"])
def test_random_effects_includes_cohort_with_auc_one(method):
    y, risk = [1] * 10 + [0] * 10, np.linspace(0.9, 0.1, 20)
    cohort_aucs = [rc.auc(rows.y, rows.base, method=method) for _, rows in DATA.groupby("centre")]
    textbook = method == "wald"
    summary = fit_random_effects([*cohort_aucs, rc.auc(y, risk, method=method)], is_wald=textbook)
    assert summary.n_cohorts == 7
    assert summary.estimate > fit_random_effects(cohort_aucs, is_wald=textbook).estimate


def test_heterogeneity_uses_external_validation_cohorts():
    (_, development), *external_groups = DATA.groupby("centre")
    cohorts = {str(name): (rows, rows.y) for name, rows in external_groups}
    study = rc.validate({"base": ["base"]}, (development, development.y), cohorts)
    assert study.heterogeneity().n_cohorts.max() == 5
    with pytest.raises(ValueError, match="two or more subgroups"):
        rc.compare_many(DATA.y, DATA[["base", "marker"]], reference="base").heterogeneity()
