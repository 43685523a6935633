"""Reading, row selection and caching of feature tables."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from riskcompare.data.table import align_columns, read_table

COLUMNS = {"a": [1.0, np.nan, 3.0, 0.0], "b": [5.0, 6.0, 0.0, 8.0]}
FRAME = pd.DataFrame(COLUMNS, index=[9, 7, 5, 3])
MATRIX = FRAME.to_numpy()
CONTAINERS = {
    "pandas": (FRAME, pd.DataFrame, "b"),
    "integer names": (FRAME.set_axis([1, 0], axis=1), pd.DataFrame, 0),
    "polars": (pl.DataFrame(COLUMNS), pl.DataFrame, "b"),
    "arrow": (pa.table(COLUMNS), pd.DataFrame, "b"),
    "dict": (COLUMNS, pd.DataFrame, "b"),
    "records": (FRAME.to_dict("records"), pd.DataFrame, "b"),
    "structured": (FRAME.to_records(index=False), pd.DataFrame, "b"),
    "array": (MATRIX, np.ndarray, 1),
    "rows": (MATRIX.tolist(), np.ndarray, 1),
    "sparse matrix": (sparse.coo_matrix(MATRIX), sparse.csr_matrix, 1),
    "sparse array": (sparse.dok_array(MATRIX), sparse.csr_array, 1),
}


@pytest.mark.parametrize(("data", "expected_type", "second_feature"), CONTAINERS.values(), ids=CONTAINERS)
def test_take_selects_rows_of_every_container(data, expected_type, second_feature):
    subset = read_table("X", data).take(np.array([3, 1, 0])).take(np.array([1, 1, 0]))
    for table in (subset, pickle.loads(pickle.dumps(subset))):
        assert len(table) == 3
        assert isinstance(table.data, expected_type)
        dense = table.data.toarray() if table.is_sparse else np.asarray(table.data)
        np.testing.assert_array_equal(dense, MATRIX[[1, 1, 3]])
        assert np.asarray(table.get_column(second_feature)).tolist() == [6, 6, 8]
        assert list(table.count_missing().values()) == [2, 0]


def test_selections_share_cache():
    table, calls = read_table("X", FRAME), []
    for rows in ([0, 1], [2]):
        table.take(np.array(rows)).get_cached("key", lambda full_table: calls.append(len(full_table)))
    assert calls == [4]


def test_selected_rows_are_c_contiguous_copy():
    subset = read_table("X", np.asfortranarray(MATRIX)).take(np.arange(4)).data
    assert subset.flags.c_contiguous
    assert not np.shares_memory(subset, MATRIX)


def test_missing_text_is_counted():
    assert read_table("X", {"lab": ["1", "NA", "", ".", None]}).count_missing() == {"lab": 4}


def test_columns_are_matched_by_name():
    reference = read_table("X", FRAME)
    other = align_columns(reference, read_table("Z", FRAME[["b", "a"]]).take(np.array([2])))
    assert other.data.to_numpy().tolist() == [[3, 0]]
    with pytest.raises(ValueError, match="lacks 'b' and adds 'c'"):
        align_columns(reference, read_table("Z", FRAME.rename(columns={"b": "c"})))
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        read_table("X", FRAME[["a", "a"]]).get_column("a")
    with pytest.raises(ValueError, match="no column 'c'"):
        reference.get_column("c")


def test_read_table_does_not_import_sklearn():
    code = (
        "import sys, numpy as np; from riskcompare.data.table import read_table; "
        "read_table('X', {'a': [1]}).take(np.array([0])).data; assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
