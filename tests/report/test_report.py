"""Text, frames and exports of a `Comparison`."""

import html
import pickle
import re
import subprocess
import sys

import pandas as pd
import pytest

import riskcompare as rc
from riskcompare import formatting as fmt
from tests import simulated

MARKUP_NAME = "<b>A&B $x$ 50%_"
DATA = simulated.make_cohort(300)
RESULT = rc.compare_models(*DATA, cutoffs=[0.1, 0.3], names=("Old", MARKUP_NAME))


def test_number_formatting():
    assert fmt.format_with_interval(0.3061, 0.184, 0.4294) == "0.306 (0.184 to 0.429)"
    assert fmt.format_with_interval(0.00042, -0.0001, 0.0009) == "0.00042 (-0.00010 to 0.00090)"
    assert [fmt.format_pvalue(p) for p in (0.0004, 0.0312, float("nan"))] == ["<0.001", "0.031", ""]
    assert fmt.format_cutoffs([0.100001, 0.100002]) == ["0.100001", "0.100002"]


def test_summary_content_and_order():
    text = RESULT.summary()
    nri = RESULT.category_nri
    assert f"{nri.estimate:.3f} ({nri.ci.low:.3f} to {nri.ci.high:.3f})" in text
    for part in (
        "300 rows with",
        "given by the analyst",
        "Reclassification",
        "Sensitivity at 0.3",
        "Pencina",
        MARKUP_NAME,
    ):
        assert part in text
    selected_cutoff_text = rc.compare_models(*DATA).summary().split("New minus old")[1]
    assert selected_cutoff_text.index("Best Youden index") < selected_cutoff_text.index("Category NRI")
    assert "Net benefit" not in selected_cutoff_text and text.index("Category NRI") < text.index("Best Youden")


def test_reclassification_reports_observed_and_weighted_counts():
    result = rc.compare_models(*simulated.make_study("competing", 300), cutoffs=0.3)
    assert "as observed" in result.summary() and "as weighted" in str(result)
    table = result.reclassification
    assert table.observed_events.to_numpy().sum() == result.n_events
    assert table.events.to_numpy().sum() + table.nonevents.to_numpy().sum() == pytest.approx(300)


def test_frame_is_tidy():
    frame = RESULT.to_frame()
    assert list(frame.columns[-6:]) == ["estimate", "se", "ci_low", "ci_high", "pvalue", "method"]
    assert not frame.duplicated(["measure", "part", "cutoff"]).any()
    assert frame[["estimate", "se", "ci_low", "ci_high"]].notna().all().all()
    assert frame.query("part not in ('old', 'new')").pvalue.notna().all()
    assert frame.query("measure == 'idi' and part == 'events'").estimate.item() == RESULT.idi.events.estimate


def test_curve_frames_share_estimate_columns():
    for curve in (RESULT.roc.new, RESULT.decision_curve, RESULT.calibration.new.curve):
        assert list(curve.to_frame().columns[-6:]) == list(RESULT.to_frame().columns[-6:])
    frame = RESULT.decision_curve.to_frame()
    assert frame.query("curve == 'new'").estimate.tolist() == RESULT.decision_curve.new.tolist()


def test_table_exports(tmp_path):
    table = RESULT.table()
    assert {"Category NRI", "Category NRI, events", "Category NRI, non-events"} <= set(table.index)
    assert not table.map(lambda cell: "%" in cell).any().any()
    assert r"&lt;b>A&B \$x\$ 50%\_" in table.to_markdown() and MARKUP_NAME in table.to_csv()
    table.to_excel(tmp_path / "table.xlsx")
    assert pd.read_excel(tmp_path / "table.xlsx", index_col=0).loc["AUC", MARKUP_NAME] == table.loc["AUC", MARKUP_NAME]
    for latex in (table.to_latex(), table.to_latex(escape=True), table.head().to_latex()):
        assert r"\textless{}b\textgreater{}A\&B \$x\$ 50\%\_" in latex and r"95\% CI" in latex


@pytest.mark.parametrize("result", [RESULT, RESULT.table()], ids=["comparison", "table"])
def test_html_escapes_model_names(result):
    page = result._repr_html_()
    assert "<b>" not in page and "$x$" not in page
    assert MARKUP_NAME in html.unescape(re.sub("<[^>]+>", "", page))


def test_component_repr_matches_html():
    parts = [RESULT.idi, RESULT.auc, RESULT.pencina["idi"], RESULT.reclassification, RESULT.roc]
    parts += [RESULT.calibration, RESULT.classification, RESULT.decision_curve, RESULT.calibration.new.curve]
    for part in [*parts, rc.select_cutoff(*DATA[:2])]:
        (number, *_) = re.findall(r"\d\.\d+", repr(part))
        assert number in part._repr_html_()


def test_pickle_size_is_bounded():
    result = rc.compare_models(*simulated.make_cohort(300_000), cutoffs=[0.1, 0.3])
    pickled = pickle.dumps(result)
    assert len(pickled) < 300_000 and pickle.loads(pickled) == result


def test_compare_models_does_not_import_lazy_dependencies():
    code = (
        "import sys, riskcompare as rc;"
        "print(rc.compare_models([0, 1] * 2, [.1, .2, .4, .3], [.1, .5] * 2));"
        "sys.exit(len({'pandas', 'sklearn', 'matplotlib', 'scipy.stats'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_precision_recall_curve_prints_precision():
    curve = rc.compare_models([1, 0, 1, 0], [0.6, 0.7, 0.3, 0.2], [0.8, 0.6, 0.4, 0.2]).precision_recall.new
    title, header, *rows = str(curve).splitlines()
    assert "precision-recall" in title and header.split()[-1] == "Precision"
    assert [row.split()[-1] for row in rows] == ["n/a", "1.000", "0.500", "0.667", "0.500"]
