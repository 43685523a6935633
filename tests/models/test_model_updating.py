"""Updating a published model with `Fixed`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.model_selection import KFold

import riskcompare as rc


def simulate_cohort(seed=0, n=800):
    """Simulate a published score that is too high and too extreme, and omits a marker."""
    rng = np.random.default_rng(seed)
    age, marker, noise = rng.normal(size=(3, n))
    y = (rng.random(n) < expit(age + 0.7 * marker - 1)).astype(int)
    published, other = expit(1.5 * age), expit(age + noise - 1)
    return pd.DataFrame({"age": age, "marker": marker, "published": published, "other": other, "y": y})


DATA = simulate_cohort()


def test_overlapping_test_rows_keep_intervals_unless_model_is_fitted():
    test = DATA[300:]
    models = {"published": rc.Fixed("published"), "other": rc.Fixed("other"), "fitted": ["age"]}
    study = rc.validate(models, (DATA[:500], DATA.y[:500]), {"test": (test, test.y)}, internal=None)
    fixed, fitted = (study.comparisons[name, "test", "outcome"] for name in ("other", "fitted"))
    expected = rc.compare_models(test.y, test.published, test.other, in_sample=False)
    assert fixed.auc.ci == pytest.approx(expected.auc.ci)
    assert np.isnan(fitted.auc.ci.low)
    pair = rc.compare_estimators(models["published"], models["other"], DATA, DATA.y, validation=(test, test.y))
    assert pair.auc.ci == pytest.approx(expected.auc.ci)
    for result, is_fixed in ((pair, True), (fixed, True), (fitted, False)):
        (note,) = (note for note in result.notes if "copies of training rows" in note)
        assert ("The risks are fixed" in note) == is_fixed != ("Check the input" in result.conclusion)
    assert any("copies of training rows" in note for note in fitted.auc.new.notes)


@pytest.mark.parametrize("validation", ["optimism", KFold(4), (simulate_cohort(1), simulate_cohort(1).y)])
def test_recalibration_gain_equals_separate_comparison(validation):
    published = rc.Fixed("published")
    result, expected = (
        rc.compare_estimators(published, new, DATA, DATA.y, validation=validation)
        for new in (["age", "marker"], rc.Fixed("published", "slope"))
    )
    assert result.recalibration_gain == pytest.approx(-expected.brier.estimate)
    assert f"gives about {expected.brier.estimate / result.brier.estimate:.0%} of the new model's" in result.conclusion
    assert expected.recalibration_gain is None


def test_recalibration_gain_in_study_and_pool():
    models, test = {"fitted": ["age", "marker"], "published": rc.Fixed("published")}, simulate_cohort(1)
    studies = [
        rc.validate(models, (DATA.assign(age=DATA.age + shift * DATA.other), DATA.y), {"a": (test, test.y)}, internal=3)
        for shift in (0, 1)
    ]
    key = "published", "a", "outcome"
    pooled = rc.pool(studies).comparisons[key]
    assert pooled.recalibration_gain == pytest.approx(studies[0].comparisons[key].recalibration_gain)
    assert "ecalibrating the new model" in pooled.conclusion


def test_recalibration_gain_is_none_for_risk_of_zero():
    data = DATA.assign(published=DATA.published.where(DATA.age > -2, 0))
    result = rc.compare_estimators(rc.Fixed("published"), ["age", "marker"], data, data.y, validation=KFold(3))
    assert result.brier.ci.high < 0 and result.recalibration_gain is None


def test_published_risks_serve_held_out_sites():
    sites, models = DATA.index % 3, {"published": rc.Fixed("published"), "fitted": ["age", "marker"]}
    study = rc.validate(models, (DATA, DATA.y), sites=np.array(["a", "b", "c"])[sites], internal=None)
    train, test = DATA[sites > 0], DATA[sites == 0]
    expected = rc.compare_estimators(*models.values(), train, train.y, validation=(test, test.y))
    assert study.comparisons["fitted", "a", "outcome"].recalibration_gain == pytest.approx(expected.recalibration_gain)


def test_print_out_gives_the_equation_and_a_ratio_only_for_added_terms():
    models = rc.Fixed("published", "slope"), rc.Fixed("published", "slope", add="~marker")
    fits = rc.compare_estimators(*models, DATA, DATA.y, validation="apparent", method="wald").models
    old, new = str(fits.old), str(fits.new)
    assert "Odds ratio" not in old and "logit(risk) = Intercept + Slope * its published value." in old
    assert "the risks in published + marker" in new and new.count(" to ") == 1
