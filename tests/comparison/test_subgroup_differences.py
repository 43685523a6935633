"""Several subgroup variables, differences between their levels, and labels of partly corrected studies."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.inference.subgroup_differences import subtract_independent_estimates


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(5)
    x, marker = rng.normal(size=(2, 400))
    columns = {"old": expit(x - 1), "new": expit(x + marker - 1), "x": x, "marker": marker}
    columns |= {"sex": rng.choice(["f", "m"], 400), "band": rng.integers(0, 3, 400)}
    return pd.DataFrame(columns).assign(y=rng.random(400) < columns["new"])


def run_study(data, by, y=None, **options):
    y = data["y"] if y is None else y
    return rc.compare_many(y, data[["old", "new"]], reference="old", by=by, cutoffs=0.3, **options)


@pytest.fixture(scope="module")
def study(data):
    return run_study(data, data[["sex", "band"]])


def test_variable_equals_single_variable_study(data, study):
    single = run_study(data, data["band"])
    assert study.performance["new", "band: 2", "outcome"] == single.performance["new", "2", "outcome"]
    heterogeneity = study.heterogeneity().query("by == 'band'").drop(columns="by").reset_index(drop=True)
    pd.testing.assert_frame_equal(heterogeneity, single.heterogeneity())
    pd.testing.assert_frame_equal(study.compare_subgroups({"band": 0}), single.compare_subgroups(0))
    assert "AUC by sex" in study.summary()
    assert "levels of band" in study.summary()
    assert "defined by sex and band in turn" in study.methods()


def test_by_accepts_column_names_of_risks(data, study):
    table = data[["old", "sex", "new", "band"]]
    assert rc.compare_many(data["y"], table, reference="old", by=["sex", "band"], cutoffs=0.3) == study
    with pytest.raises(ValueError, match=r"by must be one of .*; got 'race'"):
        rc.compare_many(data["y"], table, reference="old", by=["sex", "race"])


def test_pooled_and_pickled_studies_keep_the_variables(study):
    assert pickle.loads(pickle.dumps(study)) == study
    expected, actual = (s.compare_subgroups({"sex": "f"})["estimate"] for s in (study, rc.pool([study, study])))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_interval_matches_newcombe(study):
    """Newcombe (1998), Table II, method 10: 56/70 - 48/80 from the two Wilson intervals."""
    template = study.performance["new", "all", "outcome"]["sensitivity"]
    level = replace(template, estimate=0.8, ci=rc.Interval(0.69183, 0.87695))
    reference = replace(template, estimate=0.6, ci=rc.Interval(0.49045, 0.70038))
    assert subtract_independent_estimates(level, reference)[2:5] == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_wald_difference_is_the_unpaired_z_test(data):
    frame = run_study(data, data["sex"], method="wald").compare_subgroups("f")
    row = frame.query("measure == 'auc' and part == 'difference'").iloc[0]
    female, male = (
        rc.auc_difference(rows["y"], rows["old"], rows["new"], method="wald") for _, rows in data.groupby("sex")
    )
    difference, margin = male.estimate - female.estimate, 1.959964 * np.hypot(male.se, female.se)
    assert (row.estimate, row.ci_low, row.ci_high) == pytest.approx(difference + np.array([0, -margin, margin]))


def test_pvalue_agrees_with_interval(study):
    frame = study.compare_subgroups({"sex": "f", "band": 0}).dropna(subset="pvalue")
    assert {"sensitivity", "ppv", "calibration_slope", "net_benefit"} <= set(frame["measure"])
    assert "ici" not in set(frame["measure"])
    assert ((frame["pvalue"] < 0.05) == ((frame["ci_low"] > 0) | (frame["ci_high"] < 0))).all()


def test_level_without_events_has_a_specificity_difference(data):
    frame = run_study(data, np.where(data["y"] | (data["band"] > 0), "a", "b")).compare_subgroups("a")
    assert frame.query("measure == 'specificity'")["pvalue"].notna().tolist() == [True, True]
    assert frame.query("measure == 'auc'")["estimate"].isna().all()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"sex": "x"}, r"reference\['sex'\] must be one of 'f', 'm'; got 'x'"),
        ({"race": "f"}, "key of reference must be one of 'sex', 'band'; got 'race'"),
        ("f", "reference must be a dict .* got 'f'"),
    ],
)
def test_unknown_reference_raises(study, reference, message):
    with pytest.raises(ValueError, match=message):
        study.compare_subgroups(reference)


def test_dependent_levels_and_in_sample_risks_raise(data):
    clustered = rc.Binary(data["y"], groups=data["band"] * 100 + np.arange(400) % 20)
    study = run_study(data, data[["sex", "band"]], clustered)
    assert len(study.compare_subgroups({"band": 0}))
    with pytest.raises(ValueError, match="several levels of 'sex'"):
        study.compare_subgroups({"sex": "f"})
    with pytest.raises(ValueError, match="in-sample"):
        run_study(data, data["sex"], in_sample=True).compare_subgroups("f")


@pytest.mark.parametrize("name", ["added_terms", "likelihood_ratio"])
def test_single_model_refuses_a_nested_test(data, name):
    with pytest.raises(ValueError, match=f"{name} requires a model besides the reference.*got 2"):
        rc.compare_many(data["y"], data[["old"]], reference="old", **{name: 2})


def test_partly_corrected_study_labels_apparent_values(data):
    columns = {"base": ["x"], "marker": ["x", "marker"], "band": ["x", "band"]}
    risks = {
        name: LogisticRegression(alpha=0, tol=1e-10).fit(data[c], data["y"]).predict_proba(data[c])[:, 1]
        for name, c in columns.items()
    }
    study = rc.compare_many(data["y"], risks, reference="base", added_terms={"marker": 1}, cutoffs=0.3)
    labels = set(study.to_frame()[["model", "validation"]].itertuples(index=False, name=None))
    assert labels == {("base", "corrected"), ("marker", "corrected"), ("band", "apparent")}
    assert "band, apparent" in study.summary().split("Calibration (1 is ideal)")[1].split("Notes")[0]
    assert "band, apparent" in [text.get_text() for text in study.plot_forest().get_yticklabels()]


@pytest.mark.parametrize(("risk_shape", "fold_shape"), [((400,), (399,)), ((400, 3), (400,)), ((400, 3), (400, 2))])
def test_mismatched_folds_name_both_shapes(data, risk_shape, fold_shape):
    risks, folds = np.full(risk_shape, 0.3), np.indices(fold_shape)[0] % 5
    with pytest.raises(ValueError, match="folds") as error:
        rc.compare_models(data["y"], risks, risks, folds=folds)
    assert f"{risk_shape} for risk_old and {fold_shape} for folds" in str(error.value)
