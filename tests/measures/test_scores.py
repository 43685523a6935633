"""Raw markers, points, ordered categoricals, yes/no tests, and cut-offs selected beforehand."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import riskcompare as rc
from tests import oracles, simulated

Y, OLD, NEW = simulated.make_cohort(200, 2, effect=1.0)
GRADES = ["none", "mild", "marked", "extreme"]
GRADE = np.digitize(OLD, [0.15, 0.3, 0.5])
POINTS, MARKER = GRADE + 1, 40 * NEW - 3
ONES = np.ones(len(Y))


def make_grades(ordered=True):
    return pd.Categorical.from_codes(GRADE, GRADES, ordered=ordered)


@pytest.mark.parametrize("design", simulated.DESIGNS)
@pytest.mark.parametrize("method", ["auto", "wald", rc.Bootstrap(50)])
def test_scores_match_risks_with_same_ranks(design, method):
    y, old, new = simulated.make_study(design, 150)
    risks = rc.compare_models(y, old, new, cutoffs=[0.2, 0.4], method=method).to_frame()
    model_cutoffs = {"old": [2, 4], "new": [-80, -60]}
    result = rc.compare_models(y, 10 * old, 100 * new - 100, scale="score", cutoffs=model_cutoffs, method=method)
    scores, numeric_columns = result.to_frame(), ["estimate", "se", "ci_low", "ci_high", "pvalue"]
    expected = risks[risks.measure.isin(scores.measure)]
    assert scores[numeric_columns].to_numpy() == approx(expected[numeric_columns].to_numpy(), nan_ok=True)
    assert (result.old_cutoffs, result.cutoffs) == ((2, 4), (-80, -60))
    absent = ("idi", "diff_nri", "brier", "calibration", "decision_curve", "median_improvement")
    assert all(getattr(result, name) is None for name in absent) and not result.net_benefit
    assert result.settings.scale == "score"


def test_rule_selects_cutoff_per_model():
    result = rc.compare_models(Y, POINTS, MARKER, scale="score")
    assert result.old_cutoffs == (oracles.select_youden_cutoff(Y, POINTS),)
    assert result.cutoffs == (oracles.select_youden_cutoff(Y, MARKER),)
    assert result.category_nri.estimate == approx(result.youden.estimate)
    assert result.classification.old == rc.classification_metrics(Y, POINTS, cutoff="youden")
    assert result.category_nri.method_record.cutoff_corrected


def test_per_model_cutoffs_define_categories():
    model_cutoffs = {"old": [2, 4], "new": [3, 15]}
    old, new = np.digitize(POINTS, model_cutoffs["old"]), np.digitize(MARKER, model_cutoffs["new"])
    moved = np.sign(new - old)
    nri = rc.category_nri(Y, POINTS, MARKER, cutoffs=model_cutoffs)
    assert nri.estimate == approx(moved[Y == 1].mean() - moved[Y == 0].mean())
    table = rc.reclassification_table(Y, POINTS, MARKER, cutoffs=model_cutoffs).nonevents
    assert table.to_numpy().tolist() == pd.crosstab(old[Y == 0], new[Y == 0]).to_numpy().tolist()
    assert list(table.index) == ["<2", "2 to <4", ">=4"]
    assert list(table.columns) == ["<3", "3 to <15", ">=15"]


def test_same_score_with_different_cutoffs_is_not_identical():
    result = rc.compare_models(Y, POINTS, POINTS, scale="score", cutoffs={"old": 2, "new": 3})
    assert result.auc.ci == (0, 0)
    assert result.classification.specificity.ci.low > 0 < result.category_nri.se


@pytest.mark.parametrize(
    "grades",
    [
        make_grades(),
        pd.Series(make_grades()),
        pd.DataFrame({"grade": make_grades()}),
        pd.Categorical.from_codes(GRADE, [9, 7, 5, 1], ordered=True),
        pd.cut(OLD, [0, 0.15, 0.3, 0.5, 1]),
        pl.Series(np.array(GRADES)[GRADE], dtype=pl.Enum(GRADES)),
    ],
    ids=["categorical", "series", "frame", "falling numbers", "intervals", "polars"],
)
def test_ordered_categoricals_equal_their_ranks(grades):
    assert rc.auc(Y, grades) == rc.auc(Y, POINTS)
    assert rc.concordance_difference(Y, grades, NEW) == rc.concordance_difference(Y, POINTS, NEW)


def test_levels_as_cutoffs():
    model_cutoffs = {"old": ["extreme", "mild"], "new": [3, 15]}
    result = rc.compare_models(Y, make_grades(), MARKER, scale="score", cutoffs=model_cutoffs)
    assert result.category_nri == rc.category_nri(Y, POINTS, MARKER, cutoffs=model_cutoffs | {"old": [2, 4]})
    assert list(result.reclassification.events.index) == ["none", "mild to marked", "extreme"]
    table = rc.classification_metrics(Y, make_grades(), cutoff="marked")
    assert (table.level, table.tp) == ("marked", (Y * (GRADE >= 2)).sum())
    assert rc.select_cutoff(Y, make_grades()).level == GRADES[oracles.select_youden_cutoff(Y, GRADE)]


def test_missing_levels_are_omitted():
    grades = make_grades()
    grades[:3] = np.nan
    assert rc.auc(Y, grades, nan_policy="omit").estimate == rc.auc(Y[3:], GRADE[3:]).estimate


@pytest.mark.parametrize("scale", ["risk", "score"])
def test_binary_scores_skip_cutoff_selection(scale):
    old_positive, new_positive = OLD < 0.25, NEW > 0.25
    result = rc.compare_models(Y, old_positive, new_positive, scale=scale)
    assert result.settings.cutoff_origin == "yes_no" and result.cutoff_selection is None
    assert result.youden.old.estimate == approx(oracles.compute_rates(Y, old_positive, ONES)["youden_index"])
    fixed = rc.classification_metrics(Y, old_positive, cutoff=1)
    assert rc.classification_metrics(Y, old_positive, cutoff="youden") == fixed
    assert result.classification.old.to_frame().equals(fixed.to_frame())
    assert list(result.reclassification.events.index) == ["negative", "positive"]
    report_text = f"{result} {result.summary()} {result.methods()}".lower()
    assert not any(phrase in report_text for phrase in ("chosen", "cut-off corrected", "best cut-off"))


@pytest.mark.parametrize(
    "settings", [{}, {"cutoffs": {"old": ["mild", "extreme"], "new": [3, 15]}}], ids=["rule", "own"]
)
def test_score_comparison_supports_text_table_plot_and_pickle(settings):
    result = rc.compare_models(Y, make_grades(), MARKER, scale="score", **settings)
    for text in (str(result), result.methods(), result.table().to_csv()):
        assert "AUC" in text and "IDI" not in text and "Brier" not in text
    assert result.plot().axes and pickle.loads(pickle.dumps(result)) == result
    plt.close("all")


@pytest.mark.parametrize(
    ("old", "settings", "message"),
    [
        (POINTS, {}, "scale='score'.*compare_estimators"),
        (make_grades(), {}, "scale='score'.*compare_estimators"),
        (make_grades(ordered=False), {"scale": "score"}, "unordered categorical"),
        (POINTS, {"scale": "points"}, "scale must be"),
        (POINTS, {"scale": "score", "min_change": 0.1}, "min_change"),
        (POINTS, {"scale": "score", "cutoffs": "event_rate"}, "is a risk"),
        (POINTS, {"scale": "score", "cutoffs": {"old": [2, 3], "new": 1}}, "same number"),
        (POINTS, {"scale": "score", "cutoffs": {"Old": 2, "New": 1}}, "keys 'old' and 'new'"),
        (make_grades(), {"scale": "score", "cutoffs": {"old": [2], "new": [1]}}, "'mild', 'marked'"),
        (OLD, {"cutoffs": {"old": 2, "new": 0.1}}, "from 0 to 1"),
    ],
)
def test_invalid_scores_and_cutoffs_raise(old, settings, message):
    with pytest.raises(ValueError, match=message) as exc_info:
        rc.compare_models(Y, old, NEW, **settings)
    assert "divide" not in str(exc_info.value)


def test_cutoff_correction_applies_only_to_selection_data():
    selection = rc.select_cutoff(Y, NEW)
    by_rule = rc.classification_metrics(Y, NEW, cutoff="youden")
    assert rc.classification_metrics(Y[::-1], NEW[::-1], cutoff=selection) == by_rule
    assert rc.compare_models(Y, OLD, NEW, cutoffs=selection) == rc.compare_models(Y, OLD, NEW)
    y, old, new = simulated.make_cohort(200, 3)
    fixed = rc.compare_models(y, old, new, cutoffs=selection.cutoff)
    assert rc.compare_models(y, old, new, cutoffs=selection) == fixed
    assert rc.classification_metrics(y, new, cutoff=selection) == fixed.classification.new


def test_constrained_selection_on_old_model_is_corrected():
    selection = rc.select_cutoff(Y, OLD, min_specificity=0.9)
    assert "specificity at least 0.9" in " ".join(str(selection).split())
    result = rc.compare_models(Y, OLD, NEW, cutoffs=selection)
    assert (result.cutoffs, result.settings.cutoff_chosen_on) == ((selection.cutoff,), "old")
    table = rc.classification_metrics(Y, OLD, cutoff=selection)
    assert table == result.classification.old and table.sensitivity.method_record.cutoff_corrected
    assert (table.cutoff, table.specificity.estimate) == approx((selection.cutoff, selection.specificity))
