"""The brief text respects the line and width limits, and accounts for every warning."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import riskcompare as rc
from tests import simulated

LONG_NAMES = ("An old model with a very long name " * 5, "x" * 200)
TABLE, Y, OLD, NEW = simulated.make_marker_table(150, noise=2)


def normalize_whitespace(text):
    return " ".join(str(text).split())


def assert_within_size_limits(result):
    lines = str(result).splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 88
    summary = result.summary()
    assert max(map(len, summary.splitlines())) <= 88
    assert all(normalize_whitespace(note) in normalize_whitespace(summary) for note in result.notes if len(note) < 400)


@pytest.mark.parametrize("design", simulated.DESIGNS)
@pytest.mark.parametrize("n_cutoffs", [0, 3, 8, 30])
def test_text_within_size_limits_for_each_design(design, n_cutoffs):
    outcome, old, new = simulated.make_study(design, 120)
    old[0] = np.nan
    cutoffs = np.linspace(0.0512, 0.6, n_cutoffs) if n_cutoffs else "youden"
    result = rc.compare_models(outcome, old, new, cutoffs=cutoffs, names=LONG_NAMES, nan_policy="omit")
    assert_within_size_limits(result)
    assert "1 row with missing values omitted" in str(result)


@pytest.mark.parametrize("scheme", ["optimism", "cv", "apparent"])
def test_text_within_size_limits_for_each_validation_scheme(scheme):
    time, status = simulated.make_follow_up(Y, np.random.default_rng(0), competing=True)
    outcome = rc.Survival(time, status, horizon=simulated.HORIZON, competing=2)
    method = "auto" if scheme == "cv" else rc.Bootstrap(40)
    result = rc.compare_estimators(OLD, NEW, TABLE, outcome, cutoffs=[0.1, 0.2, 0.4], validation=scheme, method=method)
    assert_within_size_limits(result)
    if scheme == "optimism":
        (row,) = (line for line in str(result).splitlines() if line.startswith("Harrell's C  "))
        for displayed_result in (result.concordance, result.apparent.concordance):
            assert f"{displayed_result.estimate:.3f}"[:-1] in row


def test_text_within_size_limits_with_long_level_names():
    y, *risks = simulated.make_cohort(200)
    levels = [f"{i}: {'a long answer ' * 4}" for i in range(4)]
    old, new = (pd.cut(risk, [0, 0.1, 0.2, 0.4, 1], labels=levels) for risk in risks)
    assert_within_size_limits(rc.compare_models(y, old, new, scale="score"))


def test_widened_limit_note_appears_once():
    table, y, old, new = simulated.make_marker_table(400, noise=6, rng=1)
    result = rc.compare_estimators(old, new, table, y, validation="cv")
    widened = replace(result.idi, estimate=0.02, pvalue=0.2, ci=result.idi.ci._replace(low=0.0, high=0.03))
    for displayed_result in (replace(result, idi=widened), widened):
        assert "0.020 (0 to 0.030)" in str(displayed_result) and str(displayed_result).count("any limit of 0") == 1


def test_warnings_take_priority_over_tables_and_overflow_is_counted():
    result = rc.compare_estimators(OLD, NEW, TABLE, Y, validation="apparent", method="wald")

    def add_warnings(n):
        notes = tuple(f"Warning {i}: {'words ' * 20}end." for i in range(n))
        return replace(result, validation=replace(result.validation, notes=notes))

    with_8_warnings, with_60_warnings = add_warnings(8), add_warnings(60)
    assert_within_size_limits(with_8_warnings)
    assert_within_size_limits(with_60_warnings)
    assert str(with_8_warnings).count("Warning") == 8
    assert f"{60 - str(with_60_warnings).count('Warning ')} more warnings" in str(with_60_warnings)


def test_method_name_appears_once():
    result = rc.compare_models(*simulated.make_cohort(100), method=rc.Bootstrap(50), cutoffs=0.3)
    for displayed_result in (result, result.idi, result.auc):
        assert normalize_whitespace(displayed_result).count("percentile bootstrap") == 1


def test_summary_supports_repr_html_and_pickle():
    result = rc.compare_models(*simulated.make_cohort(100), names=("<b>", "New"))
    summary = result.summary()
    assert isinstance(summary, str) and repr(summary) == str(summary)
    assert "<table" in summary._repr_html_() and "<b>" not in summary._repr_html_()
    assert "Average precision" in summary._repr_html_()
    assert "Average precision" not in result._repr_html_()
    assert pickle.loads(pickle.dumps(summary)) == summary
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
