"""Tables of counts from libraries that label only the columns."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import riskcompare as rc

EVENTS = np.array([[5, 4, 3], [1, 6, 2], [0, 1, 8]])
NONEVENTS = np.array([[30, 2, 1], [9, 10, 3], [4, 5, 6]])
EXPECTED_NRI = (9 - 2) / 30 + (18 - 6) / 70


@pytest.mark.parametrize("make_table", [pl.DataFrame, pa.table])
def test_column_labels_determine_category_order(make_table):
    tables = [counts[[2, 0, 1]].T for counts in (EVENTS, NONEVENTS)]
    labelled = [make_table({"high": t[2], "low": t[0], "medium": t[1]}) for t in tables]
    assert rc.nri_from_table(*labelled).estimate == pytest.approx(EXPECTED_NRI)


def test_auto_generated_labels_are_ignored():
    result = rc.nri_from_table(pl.DataFrame(EVENTS), pl.DataFrame(NONEVENTS))
    assert result.estimate == pytest.approx(EXPECTED_NRI)
