"""The table for a manuscript, and the tidy frame."""

import re

import pytest

import riskcompare as rc
from tests import simulated

TABLE, Y, OLD, NEW = simulated.make_marker_table(150, effect=0.8)
FITTED = rc.compare_estimators(OLD, NEW, TABLE, Y, cutoffs=[0.2, 0.4], method=rc.Bootstrap(40))
DATA = simulated.make_cohort(200)
RESULTS = {
    "optimism": FITTED,
    "chosen": rc.compare_models(*DATA),
    "own cut-offs": rc.compare_models(*DATA, cutoffs={"old": [0.2, 0.3], "new": [0.3, 0.4]}),
    "scores": rc.compare_models(*DATA, scale="score"),
    "censored": rc.compare_models(*simulated.make_study("competing", 200), cutoffs=[0.2, 0.4]),
}


def test_default_table_has_main_measures():
    table = FITTED.table()
    assert len(table) <= 10 and list(table.index[:2]) == ["Likelihood ratio test", "AUC"]
    assert table.iloc[0, 2] == f"{FITTED.likelihood_ratio.statistic:.2f} on 1 df"


def test_table_applies_measures_and_digits():
    table, idi = FITTED.table(measures=["idi", "net_benefit"], digits=2), FITTED.idi
    assert list(table.index[[0, 1, -1]]) == ["IDI", "IDI, events", "Net benefit at 0.4"]
    assert table.iloc[0, 2] == f"{idi.estimate:.2f} ({idi.ci.low:.2f} to {idi.ci.high:.2f})"
    assert not re.search(r"\.\d{3}", table.drop(columns="p").to_string())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": ["auc", "nri"]}, "'category_nri'.*'nri'"),
        ({"measures": []}, "empty"),
        ({"measures": 3}, "list of names"),
        ({"digits": -1}, "digits"),
    ],
)
def test_table_rejects_invalid_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        FITTED.table(**options)


@pytest.mark.parametrize("name", RESULTS)
def test_frame_and_table_contain_every_estimate(name):
    frame = RESULTS[name].to_frame()
    labels = list(frame.columns[: frame.columns.get_loc("estimate")])
    sizes = frame.groupby(labels).size()
    assert len(sizes) == len(frame) == len(frame.value_counts(labels))
    index_columns = [label for label in labels if label != "part"]
    wide = frame.pivot_table("estimate", index_columns, "part")
    assert wide.count().sum() == frame.estimate.count()
    assert frame.cutoff.dtype == float and frame.query("measure == 'auc'").cutoff.isna().all()
    table = RESULTS[name].table(measures="all")
    corrected_rows = frame.query("validation == 'corrected'") if "validation" in frame else frame
    assert table.index.is_unique
    assert (table.iloc[:, :3] != "").sum().sum() == len(corrected_rows)
