"""Stratified samples: R's survey variance, the Rao-Wu bootstrap, and subsets that keep the design."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit

import riskcompare as rc
from riskcompare.data.censoring_selection import compute_dependence_pvalue
from riskcompare.regression.fit import fit_terms
from riskcompare.regression.proportional_hazards import compute_hazard_tests
from tests.helpers import load_cox_cohort

EXPECTED = json.loads((Path(__file__).parents[1] / "data" / "sampling_strata.json").read_text())
DATA = load_cox_cohort()[0].eval("stratum = centre % 13").eval("unit = centre // 13").eval("y = status == 1")
RISKS = expit(DATA.age / 30 - 2.5), expit(DATA.marker - 0.5)
IN_SUBGROUP = (DATA.unit > 0) & (DATA.age > 60)
FORMULAS = "~ age + marker", "~ age + marker + stage"
WALD = {"method": "wald", "in_sample": False}
parametrize_units = pytest.mark.parametrize("units", ["clusters", "rows"])


def get_design(units="clusters", **overrides):
    groups = DATA.unit if units == "clusters" else None
    return {"sample_weight": DATA.weight, "groups": groups, "sampling_strata": DATA.stratum} | overrides


@parametrize_units
def test_regressions_match_r(units):
    expected, settings = EXPECTED[units], {"validation": "apparent", "method": "wald"}
    logistic = rc.compare_estimators(*FORMULAS, DATA, rc.Binary(DATA.y, **get_design(units)), **settings)
    outcome = rc.Survival(DATA.time, DATA.y, horizon=30, **get_design(units))
    cox = rc.compare_estimators(*FORMULAS, DATA, outcome, **settings)
    table, df = logistic.models.new.coefficients, expected["df"]
    assert table.se.tolist() == pytest.approx(expected["logistic_se"], rel=1e-6)
    assert cox.models.new.coefficients.se.tolist() == pytest.approx(expected["cox_se"], rel=1e-6)
    assert ((table.ci_high - table.estimate) / table.se).tolist() == pytest.approx([stats.t.ppf(0.975, df - 4)] * 5)
    assert logistic.likelihood_ratio.statistic / 2 == pytest.approx(expected["wald_f"], rel=1e-6)
    # R's residual degrees of freedom are the design's, plus 1, minus the number of coefficients.
    assert logistic.likelihood_ratio.pvalue == pytest.approx(stats.f.sf(expected["wald_f"], 2, df - 4), rel=1e-5)
    assert cox.likelihood_ratio.pvalue == pytest.approx(stats.f.sf(cox.likelihood_ratio.statistic / 2, 2, df - 3))


@pytest.mark.parametrize(("event_rate", "n_permutations"), [(0.3, 0), (0.015, 20)])
def test_default_test_is_calibrated_for_few_events_but_not_for_few_units(event_rate, n_permutations):
    rng, (stratum, unit) = np.random.default_rng(0), np.divmod(np.arange(1500) % 30, 2)
    outcome = rc.Binary(rng.random(1500) < event_rate, groups=unit, sampling_strata=stratum)
    X, settings = {"marker": rng.normal(size=1500)}, {"validation": "apparent", "method": rc.Bootstrap(20)}
    test = rc.compare_estimators([], ["marker"], X, outcome, **settings).likelihood_ratio
    assert test.n_permutations == n_permutations
    assert n_permutations or test.pvalue == pytest.approx(stats.f.sf(test.statistic, 1, 15))


@parametrize_units
def test_standard_error_matches_r_and_bootstrap(units):
    outcome, expected = rc.Binary(DATA.y, **get_design(units)), EXPECTED[units]
    assert rc.brier_difference(outcome, *RISKS, **WALD).se == pytest.approx(expected["brier_se"], rel=1e-9)
    bootstrap = rc.brier_difference(outcome, *RISKS, method=rc.Bootstrap(4000), in_sample=False)
    assert bootstrap.se == pytest.approx(expected["brier_se"], rel=0.04)
    assert rc.brier_difference(outcome, *RISKS, in_sample=False).df <= expected["df"]


@parametrize_units
def test_subsets_keep_empty_units(units):
    outcome, expected = rc.Binary(DATA.y, **get_design(units)), EXPECTED[units]["subgroup_brier_se"]
    incomplete = outcome, RISKS[0].where(IN_SUBGROUP), RISKS[1]
    zero_weighted = rc.Binary(DATA.y, **get_design(units, sample_weight=DATA.weight * IN_SUBGROUP))
    study = rc.compare_many(outcome, dict(zip("ab", RISKS, strict=True)), reference="a", by=IN_SUBGROUP, **WALD)
    (subgroup_se,) = study.differences().query("cohort == 'True' and measure == 'brier'").se
    assert subgroup_se == pytest.approx(expected, rel=1e-9)
    assert rc.brier_difference(*incomplete, nan_policy="omit", **WALD).se == pytest.approx(expected, rel=1e-9)
    assert rc.brier_difference(zero_weighted, *RISKS, **WALD).se == pytest.approx(expected, rel=1e-9)
    bootstrap = rc.brier_difference(zero_weighted, *RISKS, method=rc.Bootstrap(4000), in_sample=False)
    assert bootstrap.se == pytest.approx(expected, rel=0.06)


def test_rao_wu_counts_have_the_moments_of_their_multinomial():
    strata = np.repeat([0, 1, 2], [2, 3, 4])
    design, rows = rc.Binary(np.arange(9) % 2, sampling_strata=strata).build_design(np.arange(8))
    counts = design.sampling_strata.draw_counts(np.random.default_rng(0), 40_000)[:, np.argsort(rows)]
    assert set(counts[:, :2].ravel()) == {0, 2} and (counts[:, 2:5].sum(axis=1) == 3).all()
    same_stratum, sizes = strata[:8, None] == strata[:8], np.bincount(strata)[strata[:8]]
    assert counts.mean(axis=0) == pytest.approx(np.ones(8), abs=0.02)
    assert np.cov(counts.T) == pytest.approx((np.eye(8) * sizes - same_stratum) / (sizes - 1), abs=0.03)


def test_estimator_refits_use_fractional_counts():
    X, outcome = DATA[["age", "marker"]], rc.Binary(DATA.y, **get_design())
    unpenalised = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    settings = {"validation": "apparent", "method": rc.Bootstrap(20), "n_jobs": 1}
    actual, expected = (rc.compare_estimators(["age"], m, X, outcome, **settings) for m in (unpenalised, [*X]))
    assert actual.brier.se == pytest.approx(expected.brier.se, rel=1e-6)


@pytest.mark.parametrize("validation", ["cv", GroupShuffleSplit(6, test_size=0.5), "optimism"], ids=str)
def test_validation_of_fixed_models_keeps_the_design(validation):
    """Fixed models do not depend on the training rows, so each scheme estimates the variance of fixed risks."""
    X = pd.DataFrame({"old": RISKS[0].where(IN_SUBGROUP), "new": RISKS[1]})
    outcome, models = rc.Binary(DATA.y, **get_design()), (rc.Fixed("old"), rc.Fixed("new"))
    result = rc.compare_estimators(*models, X, outcome, validation=validation, nan_policy="omit")
    expected = rc.brier_difference(outcome, X.old, X.new, nan_policy="omit", in_sample=False)
    assert result.brier.se == pytest.approx(expected.se, rel=1e-9 if validation == "cv" else 0.3)


def test_one_stratum_gives_the_cluster_results():
    outcomes = [
        rc.Survival(DATA.time, DATA.y, horizon=30, groups=DATA.centre, sampling_strata=strata)
        for strata in (None, np.zeros(len(DATA)))
    ]
    pvalues = [compute_dependence_pvalue(d, [RISKS[1].to_numpy()[i]]) for d, i in (y.build_design() for y in outcomes)]
    assert pvalues[1] == pytest.approx(pvalues[0], rel=1e-9)
    clustered, stratified = (rc.decision_curve(y, *RISKS, thresholds=[0.2, 0.4]).to_frame() for y in outcomes)
    pd.testing.assert_frame_equal(clustered, stratified)


def test_pooled_study_names_the_design_and_pickles():
    outcome = rc.Binary(DATA.y, **get_design())
    models = dict(zip(("old", "new"), FORMULAS, strict=True))
    study = rc.validate(models, (DATA, outcome), internal="cv")
    assert "in 40 clusters, from 13 sampling strata" in study.methods()
    result = rc.compare_estimators(*FORMULAS, DATA, outcome, method=rc.Bootstrap(50))
    pooled = pickle.loads(pickle.dumps(rc.pool([result, result])))
    assert "13 sampling strata" in " ".join(str(pooled).split()) and "Rao and Wu" in pooled.methods()
    pd.testing.assert_frame_equal(pooled.models.new.coefficients, result.models.new.coefficients)
    assert rc.auc(pickle.loads(pickle.dumps(outcome)), RISKS[1]) == rc.auc(outcome, RISKS[1])


def test_marker_screen_uses_the_design():
    outcome = rc.Binary(DATA.y, **get_design())
    screen = rc.screen_markers("~ age + stage", ["marker"], DATA, outcome, transform=None)
    row, expected = screen.to_frame().iloc[0], EXPECTED["clusters"]
    assert row.se == pytest.approx(expected["logistic_se"][2], rel=1e-4)
    assert np.log(row.ratio_high / row.ratio) / row.se == pytest.approx(stats.t.ppf(0.975, expected["df"]))
    assert "sampling strata" in screen.methods()


def test_proportional_hazards_test_uses_the_design_df():
    outcome = rc.Survival(DATA.time, DATA.y, horizon=30, **get_design())
    design, rows = outcome.build_design()
    (test,) = compute_hazard_tests(fit_terms(design, DATA.marker.to_numpy()[None, rows]).predictors[0], [[0]])
    assert test.pvalue == pytest.approx(stats.f.sf(test.statistic, 1, EXPECTED["clusters"]["df"]))


def test_subgroups_that_share_a_stratum_are_dependent():
    outcome, risks = rc.Binary(DATA.y, **get_design("rows")), dict(zip("ab", RISKS, strict=True))
    with pytest.raises(ValueError, match="sampling_strata have rows in several levels of 'sex'"):
        rc.compare_many(outcome, risks, reference="a", by=DATA.sex).compare_subgroups("male")
    assert len(rc.compare_many(outcome, risks, reference="a", by=DATA.stratum < 6).compare_subgroups("True"))


def test_strata_of_cases_get_a_note():
    notes = [rc.brier_difference(rc.Binary(DATA.y, sampling_strata=s), *RISKS).notes for s in (DATA.y, DATA.sex)]
    assert ["event rate is treated as known" in " ".join(texts) for texts in notes] == [True, False]


def test_bootstrap_ends_if_no_resample_has_both_classes():
    outcome = rc.Binary([1, 1, 0, 0], groups=[1, 1, 2, 2], sampling_strata=[1] * 4)
    assert np.isnan(rc.auc(outcome, [0.4, 0.2, 0.3, 0.1], method=rc.Bootstrap(20)).ci.low)


def test_invalid_designs_are_refused():
    y = [0, 1, 0, 1]
    with pytest.raises(ValueError, match=r"only one cluster .* undefined: 'north'\."):
        rc.Binary(y, groups=[1, 2, 1, 1], sampling_strata=["south", "south", "north", "north"])
    with pytest.raises(ValueError, match=r"only one row .* undefined: 7\."):
        rc.Survival([1, 2, 3, 4], y, sampling_strata=pd.Series([3, 3, 7, 3]))
    for name in ("groups", "sampling_strata"):
        with pytest.raises(ValueError, match=f"{name} has levels that differ only in case or spaces: 'A', 'a'"):
            rc.Binary(y, **{name: ["A", "A", "a", "a"]})
        assert len(rc.Binary(y, **{name: pd.Categorical(["A", "A", "a", "a"])})) == 4
    with pytest.raises(ValueError, match="sampling_strata has 1"):
        rc.auc(rc.Binary(y, sampling_strata=[1, 1, 1, None]), [0.1, 0.2, 0.3, 0.4])
    with pytest.raises(ValueError, match="stratify=True"):
        rc.auc(rc.Binary(y, sampling_strata=[1] * 4), [0.1, 0.2, 0.3, 0.4], method=rc.Bootstrap(stratify=True))


def test_cox_model_without_terms_has_no_hazard_test():
    outcome = rc.Survival(DATA.time, DATA.y, horizon=30, **get_design())
    result = rc.compare_estimators([], ["marker"], DATA, outcome, validation="apparent", method="wald")
    assert result.models.old.proportional_hazards.pvalue.isna().all()
