"""Invalid input raises a specific error; equivalent input formats give identical results."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import riskcompare as rc
from tests import simulated

Y, OLD, NEW = simulated.make_cohort(40)
YES_NO, TIME = np.where(Y, "Yes", "No"), np.arange(1.0, 41)


def replace_first(values, value):
    return [value, *values[1:].tolist()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_true": Y + 1}, "labels 1, 2.*pos_label=2"),
        ({"y_true": YES_NO}, "labels 'No', 'Yes'"),
        ({"y_true": YES_NO, "pos_label": "yes"}, "not a label.*'No', 'Yes'"),
        ({"y_true": replace_first(YES_NO, "yes "), "pos_label": "Yes"}, "'No', 'Yes', 'yes '"),
        ({"y_true": Y * 0}, "found only 0"),
        ({"y_true": OLD}, "outcome is the first argument"),
        ({"y_true": replace_first(YES_NO, np.nan), "pos_label": "Yes"}, "y_true has 1"),
        ({"y_true": rc.Binary(Y), "pos_label": 1}, "Binary"),
        ({"y_true": np.where(Y, "10", "9"), "pos_label": 10, "risk_old": np.c_[1 - OLD, OLD]}, "larger label"),
        ({"y_true": rc.Binary(Y, groups=replace_first(TIME // 2, " "))}, "groups has 1"),
        ({"y_true": []}, "empty"),
        ({"risk_old": OLD[1:]}, "y_true has 40, risk_old has 39"),
        ({"risk_old": OLD * 100}, "risk_old.*percentages"),
        ({"risk_old": OLD - 0.5}, "logits"),
        ({"risk_old": replace_first(OLD, np.inf)}, "1 infinite value"),
        ({"risk_old": replace_first(OLD, "12%")}, "'12%'.*percent"),
        ({"risk_old": replace_first(OLD, "0,12")}, "'0,12'.*decimal comma"),
        ({"risk_old": np.c_[OLD, OLD]}, "do not sum to 1"),
        ({"risk_old": np.c_[OLD, OLD, OLD]}, r"shape \(40, 3\)"),
        ({"risk_old": np.c_[1 - OLD, OLD], "pos_label": 0}, "not the larger label"),
        ({"risk_old": np.full(40, np.nan), "nan_policy": "omit"}, "Every row"),
        ({"y_true": pd.Series(Y), "risk_new": pd.Series(NEW)[::-1]}, "reindex.*to_numpy"),
        ({"cutoffs": [10, 30]}, "For 10%, pass 0.1"),
        ({"cutoffs": []}, "from 1 to 1,000"),
        ({"cutoffs": np.linspace(0, 1, 1001)}, "got 1,001"),
        ({"cutoffs": np.nan}, "finite"),
        ({"cutoffs": "best"}, "'youden'"),
        ({"confidence_level": 95}, "pass 0.95"),
        ({"method": "delong"}, "'wald'"),
        ({"nan_policy": "propagate"}, "'omit'"),
        ({"min_change": -0.1}, "min_change"),
        ({"names": ("A", "A")}, "two different"),
        ({"y_true": rc.Binary(Y, groups=[1] * 40)}, "one cluster"),
        ({"y_true": rc.Binary(Y, sample_weight=1 - Y)}, "no event"),
        ({"y_true": rc.Survival(TIME, Y, horizon=0.5)}, r"before the first event.* to 40"),
        ({"y_true": rc.Survival(TIME, Y, horizon=41)}, r"past the last follow-up.* to 40"),
    ],
)
def test_invalid_values_raise_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        rc.compare_models(**{"y_true": Y, "risk_old": OLD, "risk_new": NEW} | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"y_true": "died"},
        {"risk_old": None},
        {"risk_old": dict(enumerate(OLD))},
        {"risk_old": iter(OLD)},
        {"risk_old": OLD + 0j},
        {"method": rc.Bootstrap},
        {"cutoffs": None},
        {"cutoffs": True},
        {"in_sample": "no"},
        {"names": "AB"},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_invalid_types_raise_type_error(arguments):
    with pytest.raises(TypeError, match=next(iter(arguments))):
        rc.compare_models(**{"y_true": Y, "risk_old": OLD, "risk_new": NEW} | arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rc.Bootstrap(10**7 + 1), "n_resamples"),
        (lambda: rc.Bootstrap(interval="BCa"), "'bca'"),
        (lambda: rc.Bootstrap(n_jobs=0), "n_jobs"),
        (lambda: rc.Bootstrap(rng=-1), "rng"),
        (lambda: rc.Binary(Y, sample_weight=-OLD), "sample_weight cannot be negative"),
        (lambda: rc.Binary(Y, prevalence=5), "pass 0.05"),
        (lambda: rc.Survival(-TIME, Y, horizon=5), "time cannot be negative"),
        (lambda: rc.Survival(TIME, Y + 1, horizon=5), "event=2, censored=1.*competing=2"),
        (lambda: rc.Survival(TIME, replace_first(Y, 9), horizon=5), "undeclared codes: 9"),
        (lambda: rc.Survival(TIME, Y, horizon=5, competing=1), "both event and competing"),
        (lambda: rc.nri_from_table([[1, 2, 3]], [[1, 2, 3]]), "square"),
        (lambda: rc.nri_from_table([[0.1, 0.4], [0.2, 0.3]], np.eye(2)), "whole counts"),
        (lambda: rc.nri_from_table(pd.DataFrame(np.eye(2)), pd.DataFrame(np.eye(2)).iloc[::-1, ::-1]), "one order"),
        (lambda: rc.nri_from_table(np.eye(3), np.eye(2)), "same categories"),
        (lambda: rc.nri_from_table(*[[[1, 2, 3], [3, 4, 7], [4, 6, 10]]] * 2), "totals"),
    ],
)
def test_invalid_settings_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "incomplete_risk",
    [
        replace_first(OLD, np.nan),
        replace_first(OLD, None),
        replace_first(OLD, pd.NA),
        replace_first(OLD, ""),
        pd.array(replace_first(OLD, None), dtype="Float64"),
        pd.Series(replace_first(OLD, None), dtype="float64[pyarrow]"),
        pl.Series(replace_first(OLD, None)),
        np.ma.array(OLD, mask=np.arange(40) == 0),
    ],
)
def test_missing_risks_follow_nan_policy(incomplete_risk):
    with pytest.raises(ValueError, match=r"risk_old has 1.*nan_policy='omit'"):
        rc.compare_models(Y, incomplete_risk, NEW)
    result = rc.compare_models(Y, incomplete_risk, NEW, nan_policy="omit")
    assert (result.n, result.n_omitted) == (39, 1) and "1 row with missing" in result.idi.notes[0]
    assert result.to_frame().equals(rc.compare_models(Y[1:], OLD[1:], NEW[1:]).to_frame())


def test_missing_status_and_groups_follow_nan_policy():
    groups = pd.Series(replace_first(np.arange(40) // 2, None), dtype="Int64").astype("string")
    status = pd.array([*Y[:-1], None], dtype="Int64")
    outcome = rc.Survival(TIME, status, horizon=30, groups=groups)
    with pytest.raises(ValueError, match="status has 1, groups has 1"):
        rc.idi(outcome, OLD, NEW)
    complete = rc.Survival(TIME[1:-1], Y[1:-1], horizon=30, groups=groups[1:-1])
    assert rc.idi(outcome, OLD, NEW, nan_policy="omit").se == rc.idi(complete, OLD[1:-1], NEW[1:-1]).se


@pytest.mark.parametrize("cutoffs", [[0.3, 0.1], [0, 0.1, 0.3, 1], pd.Series([0.1, 0.3], dtype="float32")])
def test_cutoffs_are_normalized(cutoffs):
    assert rc.category_nri(Y, OLD, NEW, cutoffs=cutoffs).cutoffs == (0.1, 0.3)


def test_custom_status_codes_match_defaults():
    expected = rc.idi(rc.Survival(TIME, Y, horizon=30), OLD, NEW)
    assert rc.idi(rc.Survival(TIME, Y + 1, horizon=30, event=2, censored=1), OLD, NEW) == expected
    assert rc.idi(rc.Survival(TIME, YES_NO, horizon=30, event="Yes", censored=["No", "lost"]), OLD, NEW) == expected
    with pytest.raises(TypeError, match=r"dt\.days"):
        rc.Survival(pd.to_timedelta(TIME, unit="D"), Y, horizon=30)


def test_outcome_copies_its_input():
    y, weight = Y.copy(), OLD.copy()
    outcome = rc.Binary(y, sample_weight=weight)
    expected = rc.auc(outcome, NEW)
    y[:], weight[:] = 0, 1
    assert rc.auc(outcome, NEW) == expected


def test_rank_measures_accept_any_finite_score():
    for measure in (rc.auc_difference, rc.average_precision_difference, rc.youden_difference):
        assert measure(Y, 100 * OLD, np.log(NEW)).estimate == measure(Y, OLD, NEW).estimate
