"""Invariants between the views of a result, over designs, validation schemes and entry points. Data are simulated."""

import math
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import riskcompare as rc

ROW_COUNT, TRAINING_COUNT = 400, 240
MODELS = {"base": ["age"], "weak": ["age", "noise"], "strong": ["age", "marker"]}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 3)), columns=["age", "marker", "noise"])
X["published"] = expit(0.7 * X.age + 0.3 * X.marker - 1)
Y = (RNG.random(ROW_COUNT) < expit(0.8 * X.age + 0.8 * X.marker - 0.8)).to_numpy()
EVENT_TIME = RNG.exponential(6 / np.exp(0.6 * X.age + 0.5 * X.marker))
CENSORING_TIME = RNG.exponential(8 / np.exp(0.8 * X.marker))  # Only the models with the marker detect this.
TIME, STATUS = np.minimum(EVENT_TIME, CENSORING_TIME), (EVENT_TIME <= CENSORING_TIME).astype(int)
OUTCOMES = {
    "binary": rc.Binary(Y),
    "weighted": rc.Binary(Y, sample_weight=RNG.uniform(1, 3, ROW_COUNT)),
    "clustered": rc.Binary(Y, groups=np.arange(ROW_COUNT) // 4),
    "case-control": rc.Binary(Y, prevalence=0.2),
    "censored": rc.Survival(TIME, STATUS, horizon=3),
    "competing": rc.Survival(TIME, STATUS * RNG.choice([1, 1, 1, 2], ROW_COUNT), horizon=3, competing=2),
}
RISKS = {  # The scales differ, so that the models' cut-offs do.
    "base": expit(0.8 * X.age - 1),
    "weak": expit(0.8 * X.age + 0.2 * X.noise),
    "strong": expit(0.8 * X.age + 0.8 * X.marker - 2),
}


def split_rows(design):
    return [(X.iloc[rows], OUTCOMES[design].take(rows)) for rows in np.split(np.arange(ROW_COUNT), [TRAINING_COUNT])]


def run_validate(design, models=MODELS, *, external=False, **options):
    development, cohort = split_rows(design)
    return rc.validate(models, development, {"external": cohort} if external else None, rng=0, **options)


def run_compare_estimators(design, validation):
    development, cohort = split_rows(design)
    validation = cohort if validation == "held-out" else validation
    return rc.compare_estimators(MODELS["base"], MODELS["strong"], *development, validation=validation, rng=0)


def run_compare_many(design, **options):
    return rc.compare_many(OUTCOMES[design], RISKS, reference="base", **options)


def run_compare_models(design, **options):
    return rc.compare_models(OUTCOMES[design], RISKS["base"], RISKS["strong"], **options)


def run_nested_risks():
    fit = LogisticRegression(alpha=0, tol=1e-10).fit
    risks = {name: fit(X[columns], Y).predict_proba(X[columns])[:, 1] for name, columns in MODELS.items()}
    return rc.compare_many(Y, risks, reference="base", added_terms=1)


def run_pool():
    """Pool two imputations, of which only the second has risks that predict censoring."""
    imputations = ({"base": RISKS["base"], "new": RISKS[name]} for name in ("weak", "strong"))
    return rc.pool([rc.compare_many(OUTCOMES["censored"], risks, reference="base") for risks in imputations])


STUDIES = {
    **{f"supplied, {design}": lambda design=design: run_compare_many(design) for design in OUTCOMES},
    "subgroups": lambda: run_compare_many("binary", by=np.arange(ROW_COUNT) % 2, method="wald"),
    "given cut-offs": lambda: run_compare_many("censored", cutoffs=[0.2, 0.4], confidence_level=0.9),
    "supplied folds, censored": lambda: run_compare_many("censored", folds=np.arange(ROW_COUNT) % 4),
    "added terms": run_nested_risks,
    "pooled": run_pool,
    "held-out, censored": lambda: run_validate("censored", external=True, internal=None),
    "held-out, clustered": lambda: run_validate("clustered", external=True, internal=None, cutoff="topleft"),
    "optimism, binary": lambda: run_validate("binary", MODELS | {"fixed": rc.Fixed("published")}),
    "optimism, censored": lambda: run_validate("censored", method=rc.Bootstrap(40)),
    "cv, weighted": lambda: run_validate("weighted", internal="cv", external=True),
    "random splits, censored": lambda: run_validate("censored", internal=3),
}
COMPARISONS = {
    "models, competing": lambda: run_compare_models("competing"),
    "models, bootstrap": lambda: run_compare_models("binary", method=rc.Bootstrap(200), cutoffs=0.3),
    "estimators, held-out": lambda: run_compare_estimators("case-control", "held-out"),
    "estimators, cv": lambda: run_compare_estimators("binary", "cv"),
}
CASES = STUDIES | COMPARISONS
KEY_COLUMNS = ["model", "cohort", "outcome", "measure"]


@cache
def get_result(case):
    return CASES[case]()


def get_comparisons(case):
    return list(get_result(case).comparisons.values()) if case in STUDIES else [get_result(case)]


def normalize_whitespace(text):
    return " ".join(str(text).split())


def assert_cell_matches(cell, *values):
    """Assert that the numbers in ``cell`` are ``values``, rounded to the decimals shown."""
    numbers = re.findall(r"-?\d+\.?\d*", cell.replace(",", ""))
    assert numbers, cell
    for number, value in zip(numbers, values, strict=False):
        assert float(number) == pytest.approx(value, abs=0.5001 * 10 ** -len(number.partition(".")[2])), cell


@pytest.mark.parametrize("case", STUDIES)
def test_study_difference_equals_model_minus_reference(case):
    study = get_result(case)
    values = study.to_frame().set_index(KEY_COLUMNS).estimate.to_dict()
    differences = study.differences().query("part == 'difference'").drop_duplicates(KEY_COLUMNS)  # lowest cut-off
    actual = {key: value for key, value in differences.set_index(KEY_COLUMNS).estimate.items() if key in values}
    assert {key[-1] for key in actual} >= {"auc", "brier", "sensitivity", "specificity", "ppv", "npv"}
    expected = {key: values[key] - values[study.reference, *key[1:]] for key in actual}
    assert actual == pytest.approx(expected, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("case", CASES)
def test_comparison_difference_equals_new_minus_old(case):
    for result in get_comparisons(case):
        rates = result.classification
        for difference in (result.auc, result.brier, result.youden, rates.sensitivity, *result.net_benefit.values()):
            assert difference.estimate == pytest.approx(difference.new.estimate - difference.old.estimate, abs=1e-9)


@pytest.mark.parametrize("case", ["supplied, binary", "subgroups", "held-out, clustered", "cv, weighted"])
def test_category_nri_of_a_study_is_the_sum_of_the_gains_in_rates(case):
    for result in get_comparisons(case):
        rates = result.classification
        assert result.category_nri.estimate == pytest.approx(rates.sensitivity.estimate + rates.specificity.estimate)


@pytest.mark.parametrize("case", CASES)
def test_interval_agrees_with_pvalue(case):
    for result in get_comparisons(case):
        frame = result.to_frame().query("part not in ('old', 'new')").dropna(subset=["pvalue", "ci_low"])
        excludes_zero = (frame.ci_low > 0) | (frame.ci_high < 0)
        disagreements = frame[excludes_zero != (frame.pvalue < 1 - result.settings.confidence_level)]
        assert len(frame) and disagreements.empty, disagreements.to_string()


@pytest.mark.parametrize("case", STUDIES)
def test_study_table_matches_frames(case):
    study = get_result(case)
    for measure in ("auc", "sensitivity"):
        table = study.table(measures=[measure]).reset_index()
        value_column, difference_column = table.filter(like="CI)")
        for frame, column in ((study.to_frame(), value_column), (study.differences(), difference_column)):
            for row in frame[frame.measure == measure].drop_duplicates(KEY_COLUMNS).itertuples():
                cells = table[(table.Model == row.model) & (table.get("Cohort", row.cohort) == row.cohort)][column]
                assert_cell_matches(cells.iloc[0], row.estimate, row.ci_low, row.ci_high)
                assert measure != "auc" or cells.iloc[0] in study.summary()


@pytest.mark.parametrize("case", CASES)
def test_comparison_text_matches_result(case):
    result = get_comparisons(case)[-1]
    printed, methods = normalize_whitespace(result), result.methods(subjects="patients")
    assert f"{result.n} rows" in printed and f"{result.n_events} events" in printed
    assert re.search(rf"\b{result.n}\b", methods) and "patients" in methods
    level, cells = f"{result.settings.confidence_level:.0%}", result.table(measures=["auc"]).iloc[0]
    assert level in printed and level in methods and level in cells.index[2]
    for cell, estimate in zip(cells, (result.auc.old, result.auc.new, result.auc), strict=False):
        assert_cell_matches(cell, estimate.estimate, *estimate.ci)
    if result.settings.n_resamples:
        assert re.search(rf"\b{result.settings.n_resamples:,}\b", methods)


@pytest.mark.parametrize("case", STUDIES)
def test_study_text_matches_result(case):
    study = get_result(case)
    summary, methods = normalize_whitespace(study.summary()), study.methods(subjects="patients")
    for (cohort, _), design in study.designs.items():
        assert re.search(rf"{design.n} rows(,| and) {design.n_events} events", summary)
        assert f"{design.n} patients" in methods or (study.by and cohort != "all")
    for (_, *key), result in study.comparisons.items():
        assert result.design.censoring == study.designs[*key].censoring
        assert (result.design.censoring in ("risks", "mixed")) == ("Cox model for censoring" in methods)
        assert (result.old_cutoffs is not None) == ("its own cut-off" in methods)
        assert f"{result.settings.confidence_level:.0%}" in methods


@pytest.mark.parametrize("case", ["supplied, censored", "held-out, censored", "optimism, censored"])
def test_censoring_model_is_selected_on_all_models(case):
    assert {result.design.censoring for result in get_comparisons(case)} == {"risks"}


def test_pooled_methods_state_that_censoring_models_differed():
    for result in (get_result("pooled"), *get_comparisons("pooled")):
        assert "censoring model differed between imputations" in result.methods()
        assert "reverse Kaplan-Meier" in result.methods()


@pytest.mark.parametrize("case", ["added terms", "cv, weighted", "held-out, censored"])
def test_frames_have_the_likelihood_ratio_test(case):
    study = get_result(case)
    rows = study.differences().query("measure == 'likelihood_ratio'").set_index("model")
    assert rows.index.tolist() == ["weak", "strong"]
    assert rows.pvalue_holm.min() == pytest.approx(2 * rows.pvalue.min())
    for model, row in rows.iterrows():
        result = study.comparison(model)
        pair_row = result.to_frame().query("measure == 'likelihood_ratio'").iloc[0]
        expected = result.likelihood_ratio.statistic, result.likelihood_ratio.pvalue
        assert (row.estimate, row.pvalue) == (pair_row.estimate, pair_row.pvalue) == expected
        assert row.method.endswith(f"{result.likelihood_ratio.df} df") and math.isnan(row.ci_low)


def test_note_on_copied_rows_is_on_every_estimate():
    study = rc.validate(MODELS, (X, Y), {"copy": (X[:100], Y[:100])}, internal=None)
    for estimates in study.performance.values():
        assert all("copies of training rows" in " ".join(estimate.notes) for estimate in estimates.values())
