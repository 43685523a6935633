"""Test `compare_many` overall, in subgroups and at several horizons."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.data import scores
from tests import simulated

N = 300
SEX = np.resize(["male", "female"], N)


def simulate_risks(design="binary"):
    y, old, new = simulated.make_study(design, N)
    noisy = expit(logit(old) + np.random.default_rng(1).normal(0, 0.4, N))
    return y, {"base": old, "+ A": new, "+ B": noisy}


Y, RISKS = simulate_risks()
TIME, STATUS = simulated.make_follow_up(Y, np.random.default_rng(2))
HORIZONS = rc.outcomes_at(TIME, STATUS, horizons=[2, 4], name="death")
RISKS_BY_HORIZON = {name: np.c_[0.4 * risk, 0.8 * risk] for name, risk in RISKS.items()}


def assert_estimates_equal(actual, expected):
    """Assert equal estimates, except the Youden index, whose cutoffs come from the full data."""
    frames = (result.to_frame().query("measure != 'youden'") for result in (actual, expected))
    pd.testing.assert_frame_equal(*frames, rtol=1e-9)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        *((design, {}) for design in simulated.DESIGNS),
        ("binary", {"cutoffs": [0.2, 0.4], "min_change": 0.01, "method": "wald"}),
        ("binary", {"method": rc.Bootstrap(50), "confidence_level": 0.9, "cutoffs": "topleft"}),
        ("binary", {"scale": "score"}),
        ("binary", {"in_sample": True}),
    ],
)
def test_comparisons_match_compare_models(design, options):
    y, risks = simulate_risks(design)
    study = rc.compare_many(y, risks, reference="base", **options)
    if isinstance(rule := options.get("cutoffs", "youden"), str):
        options = options | {"cutoffs": {"old": rule, "new": rule}}
    for name in ("+ A", "+ B"):
        pair = rc.compare_models(y, risks["base"], risks[name], names=("base", name), **options)
        assert study.comparison(name, "all") == pair


def test_comparisons_match_compare_models_under_dependent_censoring():
    censoring_time = np.random.default_rng(3).exponential(1 / RISKS["+ A"] * 2)
    time = np.where(Y == 1, 3.0, 9.0)
    y = rc.Survival(np.minimum(time, censoring_time), (censoring_time > time) * Y, horizon=5)
    study = rc.compare_many(y, {name: RISKS[name] for name in ("base", "+ A")}, reference="base", cutoffs=0.2)
    pair = rc.compare_models(y, RISKS["base"], RISKS["+ A"], cutoffs=0.2)
    assert pair.design.censoring == "risks"
    assert_estimates_equal(study.comparison("+ A", "all"), pair)


def test_nested_fits_get_likelihood_ratio_tests():
    X, y, old, _ = simulated.make_marker_table(200, noise=2, effect=0.8)
    terms = {"base": old, "+ A": [*old, "marker0"], "+ B": [*old, "marker1"]}
    fit = LogisticRegression(alpha=0, tol=1e-10).fit
    risks = {name: fit(X[columns], y).predict_proba(X[columns])[:, 1] for name, columns in terms.items()}
    study = rc.compare_many(y, risks, reference="base", by=SEX[:200], added_terms={"+ A": 1}, cutoffs=0.3)
    pair = rc.compare_models(y, risks["base"], risks["+ A"], added_terms=1, names=("base", "+ A"), cutoffs=0.3)
    assert study.comparison("+ A", "all") == pair
    assert f"{pair.likelihood_ratio.statistic:.1f}" in str(study)
    assert math.isnan(study.equal_aucs["all", "outcome"].pvalue)
    for text in (str(study), study.methods()):  # "+ B" has no p-value, so Holm's adjustment does not count it.
        assert "the comparisons that have a p-value" in " ".join(text.split())
    for name in ("+ A", "+ B"):  # In-sample status is inherited from the full data.
        assert math.isnan(study.comparison(name, "male").auc.pvalue)


@pytest.mark.parametrize("order", [("+ A", "+ B"), ("+ B", "+ A")])
def test_partly_corrected_study_lists_apparent_reference(order):
    X, y, old, _ = simulated.make_marker_table(200, noise=2, effect=0.8)
    terms = {"base": old, "+ A": [*old, "marker0"], "+ B": [*old, "marker1"]}
    fit = LogisticRegression(alpha=0, tol=1e-10).fit
    risks = {name: fit(X[terms[name]], y).predict_proba(X[terms[name]])[:, 1] for name in ("base", *order)}
    study = rc.compare_many(y, risks, reference="base", added_terms={"+ A": 1}, cutoffs=0.3)
    table = study.table(measures=["brier"], digits=6).droplevel("Measure")
    assert list(table.index) == ["base", "+ A", "base, apparent", "+ B, apparent"]
    values = [float(cell.split()[0]) for cell in table.iloc[:, 0]]
    for index in (1, 3):
        assert float(table.iloc[index, 1].split()[0]) == pytest.approx(values[index] - values[index - 1], abs=2e-6)
    assert values[2] == pytest.approx(np.mean((y - risks["base"]) ** 2), abs=1e-6)
    assert "Only the comparisons of '+ A' are corrected" in " ".join(str(study).split())


def test_each_model_is_sorted_once(monkeypatch):
    sorts, sort = [], scores.Ranking.__init__
    monkeypatch.setattr(scores.Ranking, "__init__", lambda *args: sorts.append(sort(*args)))
    rc.compare_many(Y, RISKS, reference="base")
    assert len(sorts) == len(RISKS)


def test_subgroups_use_full_data_cutoffs():
    study = rc.compare_many(Y, pd.DataFrame(RISKS), reference="base", by=SEX, method="wald")
    assert study.cohort_table().rows.to_dict() == {"all": N, "female": N // 2, "male": N // 2}
    rows = SEX == "male"
    for name, risk in RISKS.items():
        cutoff = rc.select_cutoff(Y, risk).cutoff
        actual = study.performance[name, "male", "outcome"]["sensitivity"]
        assert actual.estimate == pytest.approx((risk >= cutoff)[rows & (Y == 1)].mean())
    cutoffs = {"old": rc.select_cutoff(Y, RISKS["base"]).cutoff, "new": cutoff}
    expected = rc.category_nri(Y[rows], RISKS["base"][rows], risk[rows], cutoffs=cutoffs, method="wald")
    assert study.comparison("+ B", "male").category_nri.ci == pytest.approx(expected.ci)
    assert pickle.loads(pickle.dumps(study)) == study


def test_censoring_is_estimated_within_subgroup():
    study = rc.compare_many(HORIZONS, RISKS_BY_HORIZON, reference="base", by=SEX, cutoffs=0.2)
    rows = SEX == "female"
    y = rc.Survival(TIME[rows], STATUS[rows], horizon=4)
    pair = rc.compare_models(y, RISKS_BY_HORIZON["base"][rows, 1], RISKS_BY_HORIZON["+ A"][rows, 1], cutoffs=0.2)
    assert_estimates_equal(study.comparison("+ A", "female", "death by 4"), pair)


def test_case_control_prevalence_is_computed_per_subgroup():
    y, risks = simulate_risks("case-control")
    high, cases = risks["base"] > 0.3, np.arange(N) >= N // 2
    study = rc.compare_many(y, risks, reference="base", by=high)
    events, nonevents = 0.25 * high[cases].mean(), 0.75 * high[~cases].mean()
    actual = study.comparison("+ A", True).design.prevalence
    assert actual == pytest.approx(events / (events + nonevents))


@pytest.mark.parametrize("scale", ["risk", "score"])
@pytest.mark.parametrize("method", ["auto", rc.Bootstrap(30)])
def test_subgroup_without_events_reports_estimable_measures(scale, method):
    by = np.where((Y == 0) & (np.arange(N) < 40), "quiet", SEX)
    study = rc.compare_many(Y, RISKS, reference="base", by=by, method=method, scale=scale)
    estimates = study.performance["+ A", "quiet", "outcome"]
    assert math.isnan(estimates["auc"].estimate) and 0 < estimates["specificity"].estimate <= 1
    assert any(note.startswith("quiet: There are no events") for note in study.notes)
    assert study.heterogeneity().query("measure == 'auc'").n_cohorts.eq(2).all()
    assert "quiet" in str(study) and len(study.table(measures="all"))
    with pytest.raises(ValueError, match="no events"):
        study.comparison("+ A", "quiet")


def test_clusters_and_subgroups():
    centre = np.arange(N) // 100
    study = rc.compare_many(rc.Binary(Y, groups=centre), RISKS, reference="base", by=centre)
    expected = rc.auc(Y[:100], RISKS["base"][:100])
    assert study.performance["base", "0", "outcome"]["auc"].ci == pytest.approx(expected.ci)
    assert not any("several levels" in note for note in study.notes)
    y = rc.Binary(Y, groups=np.arange(N) // 4)
    assert "several levels" in rc.compare_many(y, RISKS, reference="base", by=SEX).notes[0]


def test_levels_keep_their_order_and_rows_are_omitted_for_all():
    by = pd.Series(pd.Categorical(SEX, ["male", "other", "female"]), name="sex")
    by[0] = None
    risks = RISKS | {"+ B": np.where(np.arange(N) == 1, np.nan, RISKS["+ B"])}
    study = rc.compare_many(Y, risks, reference="base", by=by, nan_policy="omit")
    assert list(study.cohort_table().rows.items()) == [("all", 298), ("male", 149), ("female", 149)]
    assert study.comparison("+ A", "all").n_omitted == 2 and "AUC by sex" in str(study)


def test_horizons_by_position_name_or_time():
    def compute_frame(risks):
        return rc.compare_many(HORIZONS, risks, reference="base", cutoffs=0.2).to_frame()

    expected = compute_frame(RISKS_BY_HORIZON)
    brier = rc.brier_difference(HORIZONS["death by 2"], 0.4 * RISKS["base"], 0.4 * RISKS["+ A"])
    row = expected.query("model == '+ A' and outcome == 'death by 2' and measure == 'brier'")
    assert row.estimate.item() == pytest.approx(brier.new.estimate)
    by_time = {name: pd.DataFrame(columns[:, ::-1], columns=[4, 2]) for name, columns in RISKS_BY_HORIZON.items()}
    by_name = {name: dict(zip(HORIZONS, columns.T, strict=True)) for name, columns in RISKS_BY_HORIZON.items()}
    for risks in (by_time, by_name, pd.concat(by_time, axis=1)):
        pd.testing.assert_frame_equal(compute_frame(risks), expected)


def test_scores_apply_to_all_horizons_with_per_model_cutoffs():
    points = {name: np.round(10 * risk) for name, risk in RISKS.items()}
    cutoffs = {"base": [2, 4], "+ A": [3, 5], "+ B": [1, 4]}
    study = rc.compare_many(HORIZONS, points, reference="base", scale="score", cutoffs=cutoffs)
    actual = study.comparison("+ A", "all", "death by 4")
    assert (actual.old_cutoffs, actual.cutoffs) == ((2, 4), (3, 5)) and "Brier" not in str(study)


def test_one_model_across_centres_and_predict_proba():
    columns = np.c_[1 - RISKS["base"], RISKS["base"]]
    study = rc.compare_many(Y, {"base": columns}, reference="base", by=SEX)
    assert study.performance["base", "all", "outcome"]["auc"] == rc.auc(Y, RISKS["base"])
    assert study.differences().empty and set(study.heterogeneity().part) == {"value"}
    assert "Difference" not in str(study) and list(study.table()) == ["Estimate (95% CI)"]


def transform_risks(transform):
    return {name: transform(columns) for name, columns in RISKS_BY_HORIZON.items()}


@pytest.mark.parametrize(
    ("y", "risks", "options", "message"),
    [
        (Y, [*RISKS.values()], {}, "dict or a table"),
        (Y, {}, {}, "got none"),
        (Y, pd.DataFrame(RISKS)[["base", "base"]], {}, "different names"),
        (Y, RISKS, {"reference": "old"}, "reference must be one of"),
        (Y, RISKS | {"C": 100 * RISKS["base"]}, {}, r"risks\['C'\] must hold risks"),
        (Y, RISKS, {"by": [None, *SEX[1:]]}, "by has 1"),
        (Y, RISKS, {"by": SEX[1:]}, "same number of rows"),
        (Y, RISKS, {"by": RISKS["base"]}, "300 levels"),
        (Y, RISKS, {"by": np.resize(["all", "some"], N)}, "level 'all'"),
        (Y, RISKS, {"added_terms": {"base": 1}}, "added_terms must be by"),
        (Y, RISKS, {"cutoffs": {"old": 0.1, "new": 0.2}}, "entry for each model"),
        (Y, RISKS, {"cutoffs": {"base": 0.1, "+ A": 0.2, "+ B": [0.1, 0.2]}}, "B.*same number"),
        (HORIZONS, RISKS, {}, "has one column"),
        (HORIZONS, transform_risks(lambda columns: columns[:, [0, 1, 1]]), {}, "has 3 columns"),
        (HORIZONS, transform_risks(lambda columns: {2: columns[:, 0], 5: columns[:, 1]}), {}, "the keys 2, 5"),
        (HORIZONS, transform_risks(lambda columns: np.c_[1 - columns[:, 0], columns[:, 0]]), {}, "sum to 1"),
        (HORIZONS, transform_risks(lambda columns: columns[:, ::-1]), {}, "falls from horizon 2 to 4"),
        (rc.outcomes_at(TIME, STATUS, horizons=[2, 40]), RISKS_BY_HORIZON, {}, "event by 40.*past"),
    ],
)
def test_invalid_arguments_raise(y, risks, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rc.compare_many(y, risks, **{"reference": "base"} | options)
