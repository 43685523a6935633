"""Every export escapes user-supplied strings and preserves numeric values."""

import csv
import io
import re
from html import unescape

import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from riskcompare.results.frames import TextFrame

FORMULAS = ["=1+1", "-0.012 (-0.030 to 0.004)", "+ crp", "@risk", " =A1"]
MARKUP = ["<b>", "a|b", "*a* _b_ __c__", "$x$", "[a](b)", "`a`", r"a\|b", "&lt;", "~~a~~"]
TEXTS = [*FORMULAS, *MARKUP, "#N/A", "{=A1}", "0.010", "<0.001", "ci_low"]


def make_text_frame(text):
    return TextFrame({text: [text], "number": [-0.25], "n": [3]}, pd.Index([text], name=text))


def render_markdown_cells(markdown):
    """Render `markdown`, assert that no cell contains a tag, and return the cell texts."""
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    cells = re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", html)
    assert "<" not in "".join(cells)
    return [unescape(cell) for cell in cells]


@pytest.mark.parametrize("text", TEXTS)
def test_excel_round_trips_text(text):
    file = io.BytesIO()
    make_text_frame(text).to_excel(file)
    cells = [cell for row in openpyxl.load_workbook(file).active for cell in row]
    assert [cell.value for cell in cells] == [text, text, "number", "n", text, text, -0.25, 3]
    assert "".join(cell.data_type for cell in cells) == "ssssssnn"


@pytest.mark.parametrize(("mode", "sheet"), [("overlay", "mine"), ("new", "mine1")])
def test_excel_writer_preserves_existing_formulas(tmp_path, mode, sheet):
    path = tmp_path / "book.xlsx"
    pd.DataFrame({"sum": ["=2+2"]}).to_excel(path, sheet_name="mine", startrow=8)
    with pd.ExcelWriter(path, engine="openpyxl", mode="a", if_sheet_exists=mode) as writer:
        make_text_frame("=1+1").to_excel(writer, sheet_name="mine", startcol=1)
    workbook = openpyxl.load_workbook(path)
    assert (workbook[sheet]["C2"].value, workbook[sheet]["C2"].data_type) == ("=1+1", "s")
    assert workbook["mine"]["B10"].data_type == "f"


@pytest.mark.parametrize("text", TEXTS)
def test_csv_escapes_only_formulas(text):
    expected = f"'{text}" if text in FORMULAS else text
    rows = list(csv.reader(io.StringIO(make_text_frame(text).to_csv())))
    assert rows == [[expected, expected, "number", "n"], [expected, expected, "-0.25", "3"]]
    assert make_text_frame(text).to_csv(escape=False) == pd.DataFrame(make_text_frame(text)).to_csv()


@pytest.mark.parametrize("text", TEXTS)
def test_markdown_renders_the_exact_text(text):
    markdown, expected = make_text_frame(text).to_markdown(floatfmt=".3f"), text.strip()
    assert render_markdown_cells(markdown) == [expected, expected, "number", "n", expected, expected, "-0.250", "3"]
    assert not re.search(r"(?<!\\)\$", markdown)


def test_exports_escape_multiindex_categoricals_and_selected_columns():
    long = TextFrame({"model": pd.Categorical(["=a|b"]), "by": "*c*", "on": "_d_", "x": -1.5})
    wide = long.pivot(index=["model", "by"], columns="on", values=["x"])
    assert render_markdown_cells(wide.to_markdown()) == ["model", "by", "x, _d_", "=a|b", "*c*", "-1.5"]
    assert wide.to_csv().splitlines()[-1] == "'=a|b,*c*,-1.5"
    assert long.to_csv(columns=["model"], index=False).split() == ["model", "'=a|b"]
    assert r"\_d\_" in wide.to_latex()
    assert "5\\% &" in make_text_frame("5%").to_latex(columns=["5%"])
    assert long.model[0] == "=a|b"


def test_markdown_of_numeric_and_empty_frames():
    numbers = TextFrame({"n": [12345678], "x": [0.5]})
    assert render_markdown_cells(numbers.to_markdown(index=False)) == ["n", "x", "12345678", "0.5"]
    assert render_markdown_cells(make_text_frame("a")[:0].to_markdown()) == ["a", "a", "number", "n"]
