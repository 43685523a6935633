"""Missing-value detection is the same for every argument and container type."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import riskcompare as rc
from riskcompare.data.columns import is_missing
from tests import simulated

Y, OLD, NEW = simulated.make_cohort(60)
TIME = np.arange(1.0, 61)
MARKERS = ["", "  ", "NA", " NA ", "N/A", ".", "nan", "<NA>", None, np.nan, pd.NA, pd.NaT]


@pytest.mark.parametrize("marker", MARKERS, ids=repr)
def test_markers_are_missing_in_every_argument(marker):
    def insert_marker(values):
        return [marker, *map(str, values[1:])]

    for name, outcome, risk in [
        ("y_true", insert_marker(Y * 1), OLD),
        ("score", Y, insert_marker(OLD)),
        ("groups", rc.Binary(Y, groups=insert_marker(TIME // 2)), OLD),
        ("status", rc.Survival(TIME, insert_marker(Y * 1), horizon=40), OLD),
        ("time", rc.Survival(insert_marker(TIME), Y, horizon=40), OLD),
    ]:
        with pytest.raises(ValueError, match=f"{name} has 1 "):
            rc.auc(outcome, risk)


@pytest.mark.parametrize("make_column", [list, pd.Series, pl.Series, pa.array])
def test_plausible_level_names_are_not_missing(make_column):
    assert is_missing(make_column(["None", "null", "Na", "NA", None])).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "make_column",
    [
        pd.Categorical,
        lambda v: pd.Series(v, dtype="category"),
        lambda v: pl.Series(v, dtype=pl.Categorical),
        lambda v: pl.Series(v, dtype=pl.Enum(["NA", "EU"])),
        lambda v: pa.array(v).dictionary_encode(),
        lambda v: pa.chunked_array([v]).dictionary_encode(),
    ],
)
def test_categorical_levels_are_not_missing(make_column):
    assert is_missing(make_column(["NA", "EU", None])).tolist() == [False, False, True]


def test_is_missing_handles_lists_and_datetimes():
    assert is_missing(pd.Series([["a"], None, "."])).tolist() == [False, True, True]
    assert is_missing(pd.to_datetime(["2020-01-01", None])).tolist() == [False, True]


def test_declared_status_code_is_not_missing():
    marked = rc.Survival(TIME, np.where(Y, "died", "."), horizon=40, event="died", censored=".")
    assert rc.auc(marked, OLD) == rc.auc(rc.Survival(TIME, Y, horizon=40), OLD)


def test_group_labels_are_stripped():
    clean = [f"p{i // 2:02}" for i in range(60)]
    padded = [label + " " * (i % 2) for i, label in enumerate(clean)]
    assert rc.auc(rc.Binary(Y, groups=padded), OLD) == rc.auc(rc.Binary(Y, groups=clean), OLD)


@pytest.mark.parametrize("make_column", [pa.array, lambda v: pa.chunked_array([v[:9], v[9:]])])
def test_arrow_columns_match_lists(make_column):
    y, groups = [None, *(Y[1:] == 1).tolist()], [f"p{i // 2}" for i in range(60)]
    result = rc.auc(rc.Binary(make_column(y), groups=make_column(groups)), make_column(OLD), nan_policy="omit")
    assert result == rc.auc(rc.Binary(y, groups=groups), OLD, nan_policy="omit")
