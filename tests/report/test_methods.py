"""The methods paragraph describes exactly the analysis that was run."""

import re

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from tests import simulated

TABLE, Y, OLD, NEW = simulated.make_marker_table(150, effect=0.8)
TABLE["score"] = 1 / (1 + np.exp(1 - TABLE["x0"]))
SMALL_BOOTSTRAP = rc.Bootstrap(30, rng=7)


def get_checked_paragraph(result, **nouns):
    paragraph, references = result.methods(**nouns).split("\n\nReferences\n")
    cited = re.findall(r"\[\d+\]", paragraph)
    assert list(dict.fromkeys(cited)) == re.findall(r"^\[\d+\]", references, re.M)
    assert f"riskcompare {rc.__version__}" in paragraph and f"numpy {np.__version__}" in paragraph
    assert ("seed " in paragraph) == ("same version of numpy" in paragraph)
    return paragraph


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_methods_describes_each_design(design):
    result = rc.compare_models(*simulated.make_study(design, 200))
    text = get_checked_paragraph(result, subjects="patients", time_unit="years")
    is_survival = design in ("censored", "km", "competing")
    assert "200 patients" in text and not re.search(r"\brows?\b", text)
    assert ("DeLong" in text) == (design == "binary")
    assert ("5 years" in text) == ("Kaplan-Meier" in text) == ("Harrell's C" in text) == is_survival
    assert ("clustering" in text) == (design == "clustered")


def test_methods_describes_bootstrap_and_omitted_rows():
    outcome, old, new = simulated.make_study("km", 200)
    old[0] = np.nan
    method = rc.Bootstrap(300, interval="bca", rng=7)
    text = get_checked_paragraph(
        rc.compare_models(outcome, old, new, method=method, nan_policy="omit", min_change=0.02)
    )
    expected_phrases = ("199 rows", "(n = 1)", "BCa", "300 resamples", "seed 7", "above 0.02", "shifted by the")
    assert all(phrase in text for phrase in expected_phrases) and "Kaplan-Meier estimates" in text


def test_methods_describes_cox_and_censoring_models():
    time, status = simulated.make_follow_up(Y, np.random.default_rng(0), competing=True)
    outcome = rc.Survival(time, status, horizon=1, competing=2, censoring="risks")
    text = get_checked_paragraph(
        rc.compare_estimators(OLD, NEW, TABLE, outcome, method=SMALL_BOOTSTRAP), time_unit="years"
    )
    expected_phrases = ("by 1 year ", "Efron's", "cause-specific", "Cox model for censoring", "have an effect")
    assert all(phrase in text for phrase in expected_phrases) and "Kaplan-Meier" not in text


def test_methods_names_only_refitted_models():
    text = get_checked_paragraph(rc.compare_estimators(rc.Fixed("score"), NEW, TABLE, Y, method=SMALL_BOOTSTRAP))
    assert "refitting the new model" in text and "both" not in text and "seed 7" in text


def test_methods_describes_cv_seed_and_cutoff_selection():
    result = rc.compare_estimators(OLD, LogisticRegression(), TABLE, Y, rng=5)
    text = get_checked_paragraph(result)
    assert "seed 5" in text and "chosen on out-of-fold risks" in text
    assert "Nadeau" not in result.methods() and "DeLong" not in text and "nested" not in text


@pytest.mark.parametrize("nouns", [{"subjects": ""}, {"subjects": None}, {"time_unit": 5}])
def test_methods_rejects_invalid_nouns(nouns):
    with pytest.raises((TypeError, ValueError), match="must be a non-empty string"):
        rc.compare_models(*simulated.make_cohort(40), cutoffs=0.3).methods(**nouns)


def test_methods_describes_classification_rates():
    y, old, new = simulated.make_cohort(200)
    tests = get_checked_paragraph(rc.compare_models(y, old > 0.3, new > 0.3))
    assert "sensitivity, specificity" in tests and "calibration" not in tests
    assert "sensitivity, specificity" in get_checked_paragraph(rc.compare_models(y, old, new, scale="score"))


def test_methods_describes_cv_averaging_and_nested_test_sample():
    text = get_checked_paragraph(rc.compare_estimators(OLD, NEW, TABLE, Y, validation="cv"))
    assert "The AUC was averaged" in text and "tested in the fits to all the rows" in text


def test_methods_lists_model_columns():
    result = rc.compare_estimators(["x0"], ["x0", "score"], TABLE, Y, method=SMALL_BOOTSTRAP)
    assert "regression on x0 and score." in get_checked_paragraph(result)


def test_methods_counts_development_rows_and_tested_rows():
    table = TABLE.drop(columns="score")
    table.loc[:2, "x0"] = np.nan
    external_table, external_y, *_ = simulated.make_marker_table(100, effect=0.8, rng=3)
    external_table.loc[:4, "x0"] = np.nan
    cohorts = {"Leeds": (external_table, external_y)}
    study = rc.validate({"old": OLD, "new": NEW}, (table, Y), cohorts, internal=3, nan_policy="omit")
    text, comparison = get_checked_paragraph(study), study.comparison("new", "internal")
    assert f"development cohort of 147 rows with {Y[3:].sum()} events" in text and comparison.design.n < 147
    assert all(f"the {comparison.design.n} of 147 rows" in view.methods() for view in (study, comparison))
    assert "In the development cohort, rows with missing values (n = 3)" in text
    assert "In Leeds, rows with missing values (n = 5)" in text


def test_text_states_cutoff_constraints_per_model():
    y, old, new = simulated.make_cohort(200)
    selection = rc.select_cutoff(y, new, min_sensitivity=0.95)
    per_model = {"old": rc.select_cutoff(y, old, min_specificity=0.9), "new": selection}
    for cutoffs in (selection, per_model):
        result = rc.compare_models(y, old, new, cutoffs=cutoffs)
        for text in (" ".join(str(result).split()), result.methods()):
            assert "among cut-offs with sensitivity at least 0.95" in text
            assert ("specificity at least 0.9" in text) == (cutoffs is per_model)


def test_methods_names_rows_that_chose_a_subgroup_cutoff():
    y, old, new = simulated.make_cohort(200)
    study = rc.compare_many(y, {"old": old, "new": new}, reference="old", by=np.resize(["a", "b"], 200))
    subgroup = study.comparison("new", "a")
    assert subgroup.cutoffs == subgroup.youden.new.cutoffs == (rc.select_cutoff(y, new).cutoff,)
    assert subgroup.methods().count("in the rows of all subgroups together") == 2


def test_methods_says_withheld_only_if_no_classical_test_is_printed():
    y, old, new = simulated.make_cohort(200)
    result = rc.compare_models(y, old, new, in_sample=True)
    text = get_checked_paragraph(result)
    assert "Pencina" in str(result) and "withheld" not in text
    assert "too optimistic: Wald intervals and the z-tests of Pencina" in text
    study = rc.compare_many(y, {"old": old, "new": new}, reference="old", in_sample=True)
    assert "Pencina" not in study.summary() and "were withheld" in get_checked_paragraph(study)


@pytest.mark.parametrize("method", ["wald", rc.Bootstrap(100)])
def test_methods_reports_substitute_intervals(method):
    y, old, new = simulated.make_cohort(200)
    result = rc.compare_models(y, old, new, cutoffs=1e-6, method=method)
    assert result.classification.new.sensitivity.method == "Agresti-Coull"
    assert "a small-sample interval replaced it" in get_checked_paragraph(result)


def test_pooled_methods_states_omitted_barnard_rubin_factor():
    y, old, new = simulated.make_cohort(100)
    pooled = rc.pool([rc.compare_models(y, old, new * factor, cutoffs=0.3) for factor in (1, 0.9)])
    assert "without their factor (df + 1) / (df + 3)" in get_checked_paragraph(pooled)
