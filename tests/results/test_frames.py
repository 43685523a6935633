"""Exports of the frames and series whose labels are the user's column names."""

import io
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest

import riskcompare as rc


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(80, 2)), columns=["=1+1", "EF_%"]), rng.random(80) < 0.4
    result = rc.compare_estimators(["=1+1"], list(X), X, y, validation="apparent", method="wald", cutoffs=0.4)
    gain = rc.explain_improvement(result.models.old, result.models.new, X, y, max_background=2)
    return {
        "coefficients": result.models.new.coefficients,
        "contributions": gain.contributions,
        "importance": gain.new.importance,
        "rounded importance": gain.new.importance.round(2).reset_index(),
        "values": gain.new.values,
    }


@pytest.mark.parametrize("name", ["coefficients", "contributions", "importance", "rounded importance", "values"])
def test_column_names_are_exported_as_text(tables, name):
    table, buffer = pickle.loads(pickle.dumps(tables[name])), io.BytesIO()
    table.to_excel(buffer)
    cells = [cell for row in openpyxl.load_workbook(buffer).active.iter_rows() for cell in row]
    assert [cell.data_type for cell in cells if cell.value == "=1+1"] == ["s"]
    assert r"EF\_\%" in table.to_latex() and r"EF\_%" in table.to_markdown()
    assert "'=1+1" in table.to_csv() and "'=1+1" not in table.to_csv(escape=False)
