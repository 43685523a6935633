"""The text, tables and figures of a `MarkerScreen`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import riskcompare as rc
from tests.screening.test_screen_markers import BASE, DATA, EXPECTED, MARKERS, make_survival

NAME = "<b>$x_1$ & 5%"
X = DATA.rename(columns={"marker": NAME}).assign(constant=1)
SCREEN = rc.screen_markers(BASE, [NAME, "noise", "constant"], X, make_survival(DATA), transform=None)


def test_printout_fits_one_screen_and_warns_of_selection():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 60))).add_prefix("a long name of a marker, number ")
    X.iloc[:, 15:30], X.iloc[:, 30:45] = 1.0, np.nan
    X = X.assign(**{f"text {i}": f"value {i}" for i in range(15)})
    text = str(rc.screen_markers([], X.columns, X, {f"outcome {i}": DATA.died for i in range(5)}))
    assert len(text.splitlines()) <= 30 and max(map(len, text.splitlines())) <= 88
    assert "inflates their ratios and their apparent changes in C" in " ".join(text.split())
    assert "and 12 more. Not tested: constant." in " ".join(text.split())


def test_table_formats_the_top_markers():
    table, expected = SCREEN.table(max_markers=2, digits=3), EXPECTED["cox"]["marker"]
    low, ratio, high = np.exp(expected["coefficient"] + 1.959964 * expected["se"] * np.array([-1, 0, 1]))
    assert table.index.tolist() == [NAME, "noise"]
    assert table.loc[NAME, "Hazard ratio per unit (95% CI)"] == f"{ratio:.3f} ({low:.3f} to {high:.3f})"
    assert table.loc[NAME, "Apparent change in C"] == f"{expected['delta_c']:.3f}"
    assert r"\$x\_1\$ \& 5\%" in table.to_latex()
    assert SCREEN.table().loc["constant", "Note"] == "Not tested: constant."


def test_methods_describe_the_design():
    y = rc.Survival(DATA.time, DATA.status, competing=2, groups=DATA.centre)
    screen = rc.screen_markers(
        "~ age + strata(sex)",
        MARKERS,
        DATA[200:],
        y.take(range(200, len(DATA))),
        adjust="holm",
        transform="rank",
        validation=(DATA[:200], y.take(range(200))),
    )
    methods = screen.methods(subjects="patients")
    for phrase in ("normal scores", "cause-specific", "sandwich", "within strata", "200 held-out patients", "Holm"):
        assert phrase in methods and phrase not in SCREEN.methods()
    assert "apparent" in SCREEN.methods() and "apparent" not in methods + str(screen)


def test_plots_show_the_frame():
    frame = SCREEN.to_frame()
    volcano, forest = SCREEN.plot_volcano(Figure().subplots()), SCREEN.plot_forest(Figure().subplots(), max_markers=2)
    points = {points.get_gid(): points.get_offsets().tolist() for points in volcano.collections}
    assert [*points["significant"], *points["other"]] == np.c_[frame.ratio, -np.log10(frame.pvalue)][:2].tolist()
    assert len(points["significant"]) == 1 and volcano.texts[0].get_text() == NAME
    intervals = [[*line.get_xdata()] for line in forest.lines if line.get_gid() == "interval"]
    assert intervals == frame[["ratio_low", "ratio_high"]][:2].to_numpy().tolist()


def test_plot_needs_the_name_of_one_of_several_outcomes():
    screen = rc.screen_markers(["age"], ["age"], DATA, {"a": DATA.died, "b": DATA.status == 2})
    with pytest.raises(ValueError, match="outcome must be one of 'a', 'b'; got None"):
        screen.plot_forest()
    assert screen.plot_volcano(Figure().subplots(), outcome="b").get_title("left") == "Marker screen: b"


def test_pickle_dict_and_html(tmp_path):
    assert pickle.loads(pickle.dumps(SCREEN)) == SCREEN
    assert [row["marker"] for row in SCREEN.to_dict()["rows"]] == [NAME, "noise", "constant"]
    SCREEN.to_html(tmp_path / "screen.html")
    html = (tmp_path / "screen.html").read_text("utf-8")
    assert html.count("<img") == 2 and "&lt;b&gt;" in html and "<b>" not in html and "Benjamini" in html
