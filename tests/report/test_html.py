"""`to_html` writes one self-contained page, in which names stay text."""

import base64
import io
import sys
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

import riskcompare as rc
from riskcompare.plots import html_report
from tests import simulated

Y, OLD, NEW = simulated.make_cohort(120)
MODEL, OUTCOME, LEVEL = "<script>a</script>", r"$\bad$ &amp; b", '"><img src=x> $_$'
ALLOWED_TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "h3", "div", "span", "p", "img"}
ALLOWED_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "ul", "li"}


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.image_sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.image_sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(html_report, "_IMAGE_DPI", 30)
    return tmp_path / "report.html"


def test_comparison_page_has_every_section_and_no_external_resource(path):
    result, open_figures = rc.compare_models(Y, OLD, NEW, cutoffs=0.3, names=(OUTCOME, MODEL)), plt.get_fignums()
    result.to_html(str(path), subjects="patients")
    page = ParsedPage(path)
    methods = result.methods(subjects="patients").splitlines()
    expected = [
        f"{MODEL} against {OUTCOME}",
        result.conclusion,
        *result.notes,
        *methods,
        *result.table().loc["AUC"][:3],
    ]
    assert [text for text in expected if text not in page.text] == []
    assert page.tags <= ALLOWED_TAGS
    (source,) = page.image_sources
    assert plt.imread(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,")))).std() > 0
    assert plt.get_fignums() == open_figures


def test_study_page_keeps_names_as_text(path, monkeypatch):
    figures, close = [], plt.close
    monkeypatch.setattr(plt, "close", lambda figure: figures.append(figure) or close(figure))
    risks = {"old": {OUTCOME: OLD, "other": OLD}, MODEL: {OUTCOME: NEW, "other": NEW}}
    by = np.where(np.arange(120) % 2, LEVEL, "b")
    study = rc.compare_many({OUTCOME: Y, "other": Y}, risks, reference="old", by=by, scale="score")
    study.to_html(path)
    page = ParsedPage(path)
    assert page.tags <= ALLOWED_TAGS and all(name in page.text for name in (MODEL, OUTCOME, LEVEL))
    assert study.comparison(MODEL, outcome=OUTCOME).conclusion in page.text
    assert study.table(measures="category_nri")["Difference (95% CI)"].iloc[0] in page.text
    assert len(page.image_sources) == 2 + 2 * 2  # Scores have no calibration or decision curve.
    texts = [text for figure in figures for text in figure.findobj(Text) if "$" in text.get_text()]
    assert texts and not any(text.get_parse_math() for text in texts)


def test_single_model_study_omits_cohort_without_events():
    X = np.column_stack([OLD, NEW])
    cohorts = {"with events": (X[60:], Y[60:]), "without events": (X[Y == 0], Y[Y == 0])}
    study = rc.validate({"model": [0, 1]}, (X[:60], Y[:60]), cohorts, internal=None)
    page = html_report.build_page(study)
    assert page.title == "model"
    assert [figure.heading for figure in page.figures] == ["", *["with events"] * 4]


def test_missing_matplotlib_raises_and_keeps_existing_file(path, monkeypatch):
    path.write_text("previous")
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        rc.compare_many(Y, {"old": OLD, "new": NEW}, reference="old").to_html(path)
    assert path.read_text() == "previous"


def test_invalid_path_raises():
    with pytest.raises(TypeError, match=r"path must be .*; got None"):
        rc.compare_many(Y, {"old": OLD, "new": NEW}, reference="old").to_html(None)
