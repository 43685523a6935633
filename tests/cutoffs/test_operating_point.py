"""`OperatingPoint`: its cut-offs, and intervals that include their error."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm

import riskcompare as rc
from tests import oracles, simulated

Y, OLD, NEW = simulated.make_cohort(400, 4)
AT_SENSITIVITY = rc.OperatingPoint(sensitivity=0.9)


def search_cutoff(y, score, weight, rate, value):
    reached = {
        cutoff: {
            "sensitivity": np.average(score[y == 1] >= cutoff, weights=weight[y == 1]),
            "specificity": np.average(score[y == 0] < cutoff, weights=weight[y == 0]),
            "alert_rate": np.average(score >= cutoff, weights=weight),
        }[rate]
        for cutoff in np.unique(score)
    }
    sign = -1 if rate == "alert_rate" else 1
    cutoff = (max if rate == "sensitivity" else min)(c for c in reached if sign * (reached[c] - value) >= -1e-12)
    return cutoff, reached[cutoff]


@pytest.mark.parametrize(("rate", "value"), [("sensitivity", 0.9), ("specificity", 0.8), ("alert_rate", 0.25)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cutoffs_and_counts_match_exhaustive_search(rate, value, is_weighted):
    weight, points = np.random.default_rng(0).uniform(1, 1 + 3 * is_weighted, len(Y)), np.round(10 * OLD)
    outcome, point = rc.Binary(Y, sample_weight=weight), rc.OperatingPoint(**{rate: value})
    result = rc.compare_models(outcome, points, NEW, scale="score", cutoffs=point, in_sample=False)
    for score, role in ((points, "old"), (NEW, "new")):
        model = getattr(result.classification, role)
        cutoff, reached = search_cutoff(Y, score, weight, rate, value)
        assert (model.cutoff, getattr(model, rate).estimate) == (cutoff, pytest.approx(value))
        assert np.isnan(getattr(model, rate).ci).all()
        assert model.tp / (model.tp + model.fp) == pytest.approx(np.average(Y, weights=weight * (score >= cutoff)))
        assert f"{reached:.3f} with the {role} model" in " ".join(str(result).split())
    assert pickle.loads(pickle.dumps(result)) == result


def test_standard_error_matches_greenhouse_mantel_formula():
    quantiles = norm.ppf((np.arange(5000) + 0.5) / 5000)
    y, score = np.repeat([1, 0], 5000), np.concatenate([quantiles + 1.2, quantiles])
    cutoff = 1.2 + norm.ppf(0.1)
    specificity, slope = norm.cdf(cutoff), norm.pdf(cutoff) / norm.pdf(cutoff - 1.2)
    expected = np.sqrt((specificity * (1 - specificity) + slope**2 * 0.9 * 0.1) / 5000)
    result = rc.classification_metrics(y, score, cutoff=AT_SENSITIVITY, method="wald")
    assert result.specificity.se == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("design", [name for name in simulated.DESIGNS if name != "km"])
def test_every_design_agrees_with_sensitivity_difference(design):
    y, old, new = simulated.make_study(design, 600, 1)
    options = {"in_sample": False, "method": "wald"}
    nri = rc.category_nri(y, old, new, cutoffs=rc.OperatingPoint(specificity=0.8), **options)
    expected = rc.sensitivity_difference(y, old, new, specificity=0.8, **options)
    assert nri.cutoffs == expected.new.cutoffs
    for estimate in (nri, nri.events):
        assert estimate.estimate == pytest.approx(expected.estimate)
        assert_allclose([estimate.se, *estimate.ci], [expected.se, *expected.ci], atol=5e-4)


def test_tied_scores_are_estimated_and_tested_at_the_interpolated_point():
    points, point = np.round(6 * OLD), rc.OperatingPoint(specificity=0.8)
    result = rc.compare_models(Y, points, NEW, scale="score", cutoffs=point, in_sample=False, method="wald")
    old, new = (oracles.interpolate_sensitivity(Y, score, np.ones(len(Y)), 0.8) for score in (points, NEW))
    difference = result.classification.sensitivity
    assert difference.statistic * difference.se == pytest.approx(new - old)
    assert_allclose([difference.old.estimate, difference.new.estimate, difference.estimate], [old, new, new - old])
    assert np.mean(difference.ci) == pytest.approx(new - old)
    assert difference.notes[0].kind == "interpolated_point"
    assert difference.old.title == "Sensitivity at specificity 0.8" in result.table().index


@pytest.mark.parametrize("folds", [None, np.arange(len(Y)) % 4])
def test_alert_rate_matches_hand_computed_share_of_tied_rows(folds):
    points = np.digitize(OLD, np.quantile(OLD, [0.5, 0.9]))  # 10% have 2 points, and 40% have 1
    options = {"scale": "score", "cutoffs": rc.OperatingPoint(alert_rate=0.2), "folds": folds}
    old = rc.compare_models(Y, points, NEW, **options).classification.old
    true_positives = Y[points == 2].sum() + Y[points == 1].sum() / 4
    assert old.number_needed_to_evaluate.estimate == pytest.approx(0.2 * len(Y) / true_positives)
    assert (old.cutoff, old.tp) == (2, Y[points == 2].sum())


def test_bootstrap_agrees_with_reselecting_the_cutoff():
    y, _, score = simulated.make_cohort(2000, 6)
    rows = np.random.default_rng(0).integers(2000, size=(500, 2000))
    replicates = [np.mean(s[~e] < np.quantile(s[e], 0.1)) for e, s in zip(y[rows] == 1, score[rows], strict=True)]
    result = rc.classification_metrics(y, score, cutoff=AT_SENSITIVITY, method="bootstrap")
    assert result.specificity.se == pytest.approx(np.std(replicates), rel=0.25)


def test_constrained_selections_get_the_same_test_and_few_false_differences():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(25):
        y, shared = rng.random(1000) < 0.15, rng.normal(size=1000)
        old, new = expit(-3 + 1.2 * y + 0.8 * shared + 0.6 * rng.normal(size=(2, 1000)))
        selections = {k: rc.select_cutoff(y, v, min_sensitivity=0.9) for k, v in (("old", old), ("new", new))}
        selected, at_point = (
            rc.category_nri(y, old, new, cutoffs=cutoffs, in_sample=False) for cutoffs in (selections, AT_SENSITIVITY)
        )
        assert selected.cutoffs == (selections["new"].cutoff,)
        assert selected.nonevents.pvalue == at_point.nonevents.pvalue
        assert selected.nonevents.estimate == at_point.nonevents.estimate
        pvalues.append(at_point.nonevents.pvalue)
    assert np.sum(np.array(pvalues) < 0.05) <= 4  # binomial(25, 0.05) exceeds 4 with probability 0.007


TABLE = pd.DataFrame({"a": OLD, "b": NEW})


@pytest.mark.parametrize("validation", ["optimism", "cv"])
def test_schemes_include_the_cutoff_error(validation):
    fixed = rc.compare_models(Y, OLD, NEW, cutoffs=AT_SENSITIVITY, in_sample=False).classification
    result = rc.compare_estimators(["a"], ["b"], TABLE, Y, cutoffs=AT_SENSITIVITY, validation=validation)
    difference = result.classification.specificity  # the fits preserve each column's ranks
    assert 0.8 < difference.se / fixed.specificity.se < 1.6
    assert difference.estimate == pytest.approx(difference.new.estimate - difference.old.estimate)
    assert abs(difference.estimate - fixed.specificity.estimate) < difference.se
    assert result.classification.new.tp + result.classification.new.fn == pytest.approx(Y.sum())


def test_validate_freezes_the_development_cutoffs():
    models, cohorts = {"a": rc.Fixed("a"), "b": rc.Fixed("b")}, {"external": (TABLE[250:], Y[250:])}
    study = rc.validate(models, (TABLE[:250], Y[:250]), cohorts, cutoff=AT_SENSITIVITY, internal=None)
    old, new = (search_cutoff(Y[:250], s[:250], np.ones(250), "sensitivity", 0.9)[0] for s in (OLD, NEW))
    expected = rc.compare_models(Y[250:], OLD[250:], NEW[250:], cutoffs={"old": old, "new": new}, in_sample=False)
    assert study.comparison("b", "external").classification.to_frame().equals(expected.classification.to_frame())
    assert "Each model's cut-off was chosen for a sensitivity of at least 0.9 in the development" in " ".join(
        study.methods().split()
    )
    assert f"{np.mean(NEW[250:] >= new):.3f} (" in str(study.summary()).split("Alert rate")[1]
    assert "They are fixed in each cohort, where the models can also differ" in " ".join(str(study).split())
    cell = study.table().loc[("Number needed to evaluate", "b"), "Estimate (95% CI)"]
    assert float(cell.split()[0]) == pytest.approx(1 / Y[250:][NEW[250:] >= new].mean(), abs=0.01)


def test_methods_describe_rules_and_omit_site_cutoffs():
    models, cutoffs = {"a": rc.Fixed("a"), "b": ["b"]}, {"a": 0.3, "b": rc.OperatingPoint(alert_rate=1 / 3)}
    text = rc.validate(models, (TABLE, Y), sites=np.arange(len(Y)) % 2, cutoff=cutoffs, internal=None).methods()
    assert "For a, the cut-off was 0.3. For b, the cut-off was chosen for an alert rate of at most 0.3333 in" in text
    assert "They gave" not in text
    assert "interpolated" not in text


def test_subgroups_use_the_cutoffs_of_all_rows_as_fixed():
    by = np.arange(len(Y)) % 2
    study = rc.compare_many(Y, TABLE, reference="a", by=by, cutoffs=AT_SENSITIVITY, in_sample=False)
    cutoff = study.comparison("b", "all").cutoffs[0]
    expected = rc.classification_metrics(Y[by == 0], NEW[by == 0], cutoff=cutoff)
    assert study.comparison("b", "0").classification.new.to_frame().equals(expected.to_frame())


def test_pool_requires_the_same_point():
    results = [rc.compare_models(Y, OLD, r, cutoffs=AT_SENSITIVITY, in_sample=False) for r in (NEW, (NEW + OLD) / 2)]
    expected = np.mean([result.classification.specificity.estimate for result in results])
    assert rc.pool(results).classification.specificity.estimate == pytest.approx(expected)
    other = rc.compare_models(Y, OLD, NEW, cutoffs=rc.OperatingPoint(sensitivity=0.8), in_sample=False)
    with pytest.raises(ValueError, match="differ in operating_point"):
        rc.pool([results[0], other])


def test_alert_rate_and_number_needed_to_evaluate():
    result = rc.classification_metrics([1, 1, 0, 0, 0, 0, 0, 0], [5, 1, 5, 5, 5, 1, 1, 1], cutoff=5)
    assert (result.alert_rate.estimate, result.number_needed_to_evaluate.estimate) == (0.5, 4.0)
    assert_allclose(result.alert_rate.ci, [0.2152, 0.7848], atol=1e-4)  # Agresti-Coull for 4 of 8
    assert_allclose(result.number_needed_to_evaluate.ci, [1 / result.ppv.ci.high, 1 / result.ppv.ci.low])
    assert rc.classification_metrics([1, 0, 0], [1, 2, 1], cutoff=2).number_needed_to_evaluate.estimate == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sensitivity": 90}, "sensitivity must be strictly between 0 and 1; got 90"),
        ({"alert_rate": 0}, "alert_rate must be strictly between 0 and 1; got 0"),
        ({}, r"one of alert_rate, sensitivity and specificity; got \[\]"),
        ({"sensitivity": 0.9, "specificity": 0.9}, r"got \['sensitivity', 'specificity'\]"),
        ({"alert_rate": 0.1}, r"No cut-off satisfies OperatingPoint\(alert_rate=0.1\): the highest score, 3,"),
    ],
)
def test_invalid_point_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        rc.classification_metrics([1, 1, 0, 0], [3, 2, 3, 1], cutoff=rc.OperatingPoint(**arguments))


def test_kaplan_meier_nri_is_refused():
    with pytest.raises(ValueError, match="needs estimator='ipcw'; got estimator='km'"):
        rc.category_nri(*simulated.make_study("km", 200), cutoffs=AT_SENSITIVITY)
