"""`screen_markers` against R, against `compare_estimators` on each marker's rows, and on bad input."""

import json
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from statsmodels.stats.multitest import multipletests

import riskcompare as rc
from riskcompare.regression.saddlepoint import compute_saddlepoint_deviate
from riskcompare.solvers import quasi_newton

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
EXPECTED = json.loads((DATA_DIRECTORY / "screening.json").read_text("utf-8"))
DATA = pd.read_csv(DATA_DIRECTORY / "sim_cox.csv").assign(
    skewed=lambda d: np.exp(d.marker),
    noise=lambda d: np.sin(d.index + 1),
    incomplete=lambda d: d.marker.mask(d.centre % 5 == 0),
    published=lambda d: 0.03 * (d.age - 60),
    died=lambda d: d.status == 1,
)
MARKERS, BASE = ["marker", "skewed", "noise", "incomplete"], "~ age + sex + stage"


def make_survival(data, **options):
    return rc.Survival(data.time, data.died, horizon=24, **options)


def make_entry_outcome(data):
    return rc.Survival(12 * data.age + data.time, data.died, entry=12 * data.age, horizon=12)


def screen_frame(base, markers, X, y, **options):
    return rc.screen_markers(base, markers, X, y, **options).to_frame().set_index("marker")


R_CASES = {
    "logistic": (BASE, DATA.died),
    "logistic_offset": ("~ sex + offset(published)", DATA.died),
    "cox": (BASE, rc.Survival(DATA.time, DATA.status, competing=2)),
    "strata": ("~ age + sex + strata(stage)", make_survival(DATA)),
    "offset": ("~ sex + offset(published)", make_survival(DATA)),
    "entry": ("~ sex + stage", make_entry_outcome(DATA)),
    "weights": (BASE, make_survival(DATA, sample_weight=DATA.weight)),
    "clusters": (BASE, make_survival(DATA, sample_weight=DATA.weight, groups=DATA.centre)),
}


@pytest.mark.parametrize("solver", ["bfgs", "newton"])
@pytest.mark.parametrize("case", R_CASES)
def test_matches_r(case, solver, monkeypatch):
    if solver == "newton":
        monkeypatch.setattr(quasi_newton, "_MAX_STEPS", 0)
    (base, y), expected = R_CASES[case], pd.DataFrame(EXPECTED[case]).T
    frame = screen_frame(base, MARKERS, DATA, y, transform=None).loc[expected.index]
    if case in ("weights", "clusters"):  # R has the Wald test.
        expected = expected.drop(columns=["statistic", "pvalue"], errors="ignore")
    np.testing.assert_allclose(frame[expected.columns], expected, rtol=5e-5, atol=2e-6)
    np.testing.assert_allclose(frame.ratio_high, np.exp(expected.coefficient + 1.959964 * expected.se), rtol=5e-5)
    assert frame.note.eq("").all()


DESIGNS = {
    "binary": (BASE, lambda d: d.died),
    "prevalence": (BASE, lambda d: rc.Binary(d.died, prevalence=0.05)),
    "survey": (
        BASE,
        lambda d: rc.Binary(d.died, sample_weight=d.weight, groups=d.centre, sampling_strata=d.centre % 2),
    ),
    "clusters": (BASE, lambda d: make_survival(d, groups=d.centre)),
    "strata": ("~ sex + offset(published) + strata(stage)", make_survival),
    "entry": ("~ strata(sex)", make_entry_outcome),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_held_out_rows_match_compare_estimators(design):
    (base, make_outcome), training, test = DESIGNS[design], DATA[:280], DATA[280:].query("45 < age < 75")
    arguments = training, make_outcome(training)
    options = {"validation": (test, make_outcome(test)), "nan_policy": "omit"}
    row = screen_frame(base, ["incomplete"], *arguments, transform=None, **options).loc["incomplete"]
    expected = rc.compare_estimators(base, f"{base} + incomplete", *arguments, **options)
    difference, term = expected.concordance or expected.auc, expected.models.new.coefficients.iloc[-1]
    if design == "clusters":  # There, the degrees of freedom count the clusters with an event by the horizon.
        risks = expected.models.old.predict_risk(test), expected.models.new.predict_risk(test)
        difference = rc.concordance_difference(make_outcome(test), *risks, in_sample=False, nan_policy="omit")
    assert row.n_test == test.incomplete.count()
    assert [row.coefficient, row.se, row.ratio_low] == pytest.approx([term.estimate, term.se, term.ratio_low], rel=1e-4)
    assert [row.delta_c, row.delta_c_se, row.delta_c_low, row.delta_c_high, row.delta_c_pvalue] == pytest.approx(
        [difference.estimate, difference.se, *difference.ci, difference.pvalue], rel=1e-4
    )
    if design in ("binary", "strata", "entry"):
        assert row.statistic == pytest.approx(expected.likelihood_ratio.statistic, rel=1e-4)


@pytest.mark.parametrize("make_outcome", [lambda d: d.died, make_survival])
def test_validation_rejects_copies_of_training_rows(make_outcome):
    training, test = DATA[:300], DATA[250:]
    with pytest.raises(ValueError, match="got 50 rows of X_test that are copies"):
        rc.screen_markers(BASE, MARKERS, training, make_outcome(training), validation=(test, make_outcome(test)))


def test_few_events_use_the_calibrated_test_of_compare_estimators():
    data, base = DATA[:60], f"{BASE} + weight + centre + noise"
    row = screen_frame(base, ["marker"], data, data.died).loc["marker"]
    test = rc.compare_estimators(base, f"{base} + marker", data, data.died, validation="apparent").likelihood_ratio
    assert test.n_permutations and stats.chi2.sf(test.statistic, 1) < 0.95 * test.pvalue < 0.1
    assert row.pvalue == pytest.approx(test.pvalue, rel=0.02)


def test_small_sandwich_variance_of_skewed_marker_does_not_lower_pvalue():
    rng = np.random.default_rng(0)
    y, marker = np.arange(3000) < 60, rng.lognormal(size=3000)
    marker[y] = rng.uniform(0.9, 1.3, 60)  # The events are 0.25 standard deviations below the mean.
    X, outcome = {"marker": marker}, rc.Binary(y, sample_weight=np.where(y, 1, 1.01))
    wald = rc.compare_estimators([], ["marker"], X, outcome, validation="apparent", method="wald").likelihood_ratio
    null_totals = np.array([rng.choice(marker, 60, replace=False).sum() for _ in range(20_000)])
    expected = 2 * np.mean(null_totals <= marker[y].sum())  # Its relative Monte Carlo error is 7%.
    assert wald.pvalue < 1e-10
    assert screen_frame([], ["marker"], X, outcome).pvalue.iloc[0] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("quantile", [1e-4, 1e-2, 0.99, 1 - 1e-4])
def test_saddlepoint_matches_the_exact_tail_of_a_skewed_sum(quantile):
    rng = np.random.default_rng(0)
    values, probabilities = np.ceil(rng.lognormal(3, 1, 400)).astype(int), rng.uniform(0.01, 0.15, 400)
    mass = np.eye(1, values.sum() + 1)[0]
    for value, probability in zip(values, probabilities, strict=True):
        mass = (1 - probability) * mass + probability * np.roll(mass, value)
    total = mass.cumsum().searchsorted(quantile)
    lower_tail = mass[:total].sum() + mass[total] / 2
    deviate = compute_saddlepoint_deviate(total - values @ probabilities, values, probabilities)
    assert stats.norm.sf(deviate) == pytest.approx(min(lower_tail, 1 - lower_tail), rel=0.1)


@pytest.mark.parametrize("design", ["weights", "case-cohort", "clusters"])
def test_weighted_screen_of_few_events_has_power_and_its_nominal_level(design):
    rng, n = np.random.default_rng(0), 600
    hidden, site, markers = rng.normal(size=n), rng.integers(30, size=n), rng.normal(size=(n, 210))
    markers[:, :10] = 0.4 * markers[:, :10] + hidden[:, None]
    time = rng.exponential(20 * np.exp(-1.2 * hidden))
    options = {
        "weights": {"sample_weight": rng.lognormal(0, 0.6, n)},
        "case-cohort": {"sample_weight": np.where(time < 1, 1, 10)},
        "clusters": {"groups": site},
    }
    X, y = pd.DataFrame(markers).assign(sex=site % 2), rc.Survival(time.clip(0, 1), time < 1, **options[design])
    X.iloc[:, :210] += 5 * (site % 2)[:, None]
    frame = screen_frame("~ strata(sex)", range(210), X, y).sort_index()
    assert (frame.pvalue_adjusted[:10] < 0.05).all()
    assert stats.kstest(frame.pvalue[10:], "uniform").pvalue > 0.01 and frame.pvalue[10:].min() > 1e-4


@pytest.mark.parametrize("transform", ["scale", "rank"])
def test_transform_is_fitted_to_the_complete_training_rows(transform):
    data = DATA.assign(tied=DATA.incomplete.round(1))
    observed = data.tied[:300].dropna()
    if transform == "scale":
        data["expected"] = (data.tied - observed.mean()) / observed.std()
    else:
        scores = stats.norm.ppf((observed.rank() - 0.5) / len(observed))
        data["expected"] = np.interp(data.tied, np.sort(observed), np.sort(scores))
    arguments, validation = (data[:300], data.died[:300]), (data[300:], data.died[300:])
    actual = screen_frame(BASE, ["tied"], *arguments, transform=transform, validation=validation)
    expected = screen_frame(BASE, ["expected"], *arguments, transform=None, validation=validation)
    np.testing.assert_allclose(actual.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-4)


@pytest.mark.parametrize("adjust", ["fdr_bh", "fdr_by", "holm"])
def test_adjusted_pvalues_match_statsmodels_by_outcome(adjust):
    outcomes = {"death": make_survival(DATA), "other": DATA.status == 2}
    frame = rc.screen_markers(BASE, [*MARKERS, "age"], DATA, outcomes, adjust=adjust).to_frame()
    assert frame.outcome.tolist() == ["death"] * 5 + ["other"] * 5
    for _, rows in frame.groupby("outcome"):
        assert rows.pvalue[:4].is_monotonic_increasing and np.isnan(rows.pvalue_adjusted.iloc[4])
        np.testing.assert_allclose(rows.pvalue_adjusted[:4], multipletests(rows.pvalue[:4], method=adjust)[1])


UNUSABLE_MARKERS = {
    "constant": (0.1, "constant"),
    "rounding error": (np.where(DATA.died, 0.1 + 0.2, 0.3), "constant"),
    "combination": (2 * DATA.age + (DATA.sex == "male"), "collinear"),
    "collinear on its rows": (DATA.age.mask(DATA.centre % 5 == 0), "collinear"),
    "empty": (np.nan, "missing in every row"),
    "no events": (DATA.marker.mask(DATA.died), "lack events"),
    "text": (DATA.sex, "must hold numbers"),
    "category": (DATA.centre.astype("category"), "categorical"),
    "date": (pd.Timestamp("2020-01-01"), "dates"),
    "infinite": (DATA.marker.mask(DATA.index == 3, np.inf), "1 infinite value"),
    "copy": (DATA.died, "separation"),
    "rare": (DATA.index.isin(DATA.index[~DATA.died & (DATA.time > 30)][:3]), "separation"),
}


@pytest.mark.parametrize("y", [DATA.died, make_survival(DATA), make_survival(DATA, groups=DATA.centre)])
def test_unusable_markers_get_a_note_and_do_not_affect_the_others(y):
    data = DATA.assign(**{name: values for name, (values, _) in UNUSABLE_MARKERS.items()})
    frame = screen_frame(BASE, [*UNUSABLE_MARKERS, *MARKERS], data, y)
    for name, (_, phrase) in UNUSABLE_MARKERS.items():
        assert phrase in frame.note[name] and np.isnan(frame.ratio[name])
        assert np.isnan(frame.pvalue[name]) == (phrase != "separation")
    expected = screen_frame(BASE, MARKERS, DATA, y).drop(columns="pvalue_adjusted")
    pd.testing.assert_frame_equal(frame.loc[expected.index, expected.columns], expected, rtol=1e-6)


@pytest.mark.parametrize("make_outcome", [lambda d: d.died, make_survival])
@pytest.mark.parametrize("problem", ["level without events", "level without rows", "level without events on its rows"])
def test_base_term_that_cannot_be_estimated_does_not_affect_a_marker(make_outcome, problem):
    is_level = DATA.centre <= 4
    data = DATA.assign(level=is_level & ~DATA.died if problem == "level without events" else is_level)
    data["z"] = data.marker.mask(data.level & (data.died | (problem == "level without rows")))
    row, rows = (
        screen_frame("~ age + level", ["z"], data, make_outcome(data), transform=None).loc["z"],
        data.dropna(subset="z"),
    )
    rows = rows[~rows.level]  # In the limit, these rows contribute nothing.
    expected = rc.compare_estimators("~ age", "~ age + z", rows, make_outcome(rows), validation="apparent")
    term = expected.models.new.coefficients.iloc[-1]
    assert row.note == ""
    assert [row.coefficient, row.se, row.statistic] == pytest.approx(
        [term.estimate, term.se, expected.likelihood_ratio.statistic], rel=1e-4
    )


def test_marker_that_is_constant_within_strata_is_collinear():
    data = DATA.assign(male=DATA.sex == "male")
    assert "collinear" in screen_frame("~ age + strata(sex)", ["male"], data, make_survival(data)).note["male"]


def test_sparse_base_terms_match_a_single_fit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": pd.Categorical(rng.integers(70, size=5000)), "z": rng.normal(size=5000)})
    y = rng.random(5000) < stats.logistic.cdf(0.3 * data.z)
    data.loc[::20, "z"] = np.nan
    expected = rc.compare_estimators(["site"], ["site", "z"], data, y, validation=(data, y), nan_policy="omit")
    row = screen_frame(["site"], ["z"], data, y, transform=None).loc["z"]
    term = expected.models.new.coefficients.iloc[-1]
    assert [row.coefficient, row.se, row.delta_c] == pytest.approx(
        [term.estimate, term.se, expected.auc.estimate], rel=1e-4
    )


def test_marker_without_held_out_rows_keeps_its_test():
    test = DATA.assign(marker=np.nan)
    row = screen_frame(BASE, ["marker"], DATA, DATA.died, validation=(test, DATA.died)).loc["marker"]
    assert row.statistic == pytest.approx(EXPECTED["logistic"]["marker"]["statistic"])
    assert np.isnan(row.delta_c) and "held-out" in row.note


def test_missing_base_values_follow_nan_policy():
    with pytest.raises(ValueError, match="nan_policy"):
        rc.screen_markers(["incomplete"], ["noise"], DATA, DATA.died)
    screen, complete = rc.screen_markers(["incomplete"], ["noise"], DATA, DATA.died, nan_policy="omit"), DATA.dropna()
    assert screen.to_frame().equals(rc.screen_markers(["incomplete"], ["noise"], complete, complete.died).to_frame())
    assert screen.notes == (f"{len(DATA) - len(complete)} rows with missing values omitted.",)


def test_ratio_that_overflows_is_infinite_without_a_warning():
    assert (
        screen_frame(BASE, ["tiny"], DATA.assign(tiny=DATA.marker / 1e6), DATA.died, transform=None).ratio.item()
        == np.inf
    )


def test_table_types_agree():
    data = DATA[["age", *MARKERS]]
    expected = screen_frame(["age"], MARKERS, data, DATA.died).select_dtypes("number")
    for arguments in (
        (["age"], MARKERS, pl.DataFrame(data.to_dict("list"))),
        (["age"], data.columns[1:], data.astype("Float64")),
        ([0], np.arange(1, 5), data.to_numpy()),
    ):
        np.testing.assert_allclose(screen_frame(*arguments, DATA.died.to_numpy()).select_dtypes("number"), expected)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_threads_and_dask_match_serial():
    from distributed import Client, LocalCluster, get_task_stream

    X = np.random.default_rng(0).normal(size=(400, 71))
    X[::9, 60:] = np.nan
    arguments = [0], range(1, 71), X, make_survival(DATA)
    expected = rc.screen_markers(*arguments, n_jobs=1)
    assert rc.screen_markers(*arguments, n_jobs=2) == expected
    settings = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**settings) as cluster,
        Client(cluster),
        get_task_stream() as stream,
        joblib.parallel_config(backend="dask"),
    ):
        assert rc.screen_markers(*arguments, n_jobs=2) == expected
    assert stream.data


def test_float32_table_is_not_copied():
    rng = np.random.default_rng(0)
    X, y = np.zeros((4000, 1000), dtype=np.float32), rng.random(4000) < 0.3
    X[:, :11] = rng.normal(size=(4000, 11))  # The other markers are constant, so they are only read.
    X = pd.DataFrame(X)
    rc.screen_markers([0], [1], X, y)  # Load the lazy imports.
    tracemalloc.start()
    rc.screen_markers([0], range(1, 1000), X, y, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.memory_usage().sum()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"base": LogisticRegression()}, TypeError, "base must be a list.*LogisticRegression"),
        ({"base": rc.Fixed("weight")}, TypeError, "base must be a list.*offset"),
        ({"base": ["died"]}, ValueError, "the outcome itself"),
        ({"base": "~ strata(sex)"}, ValueError, "needs a Survival"),
        ({"markers": "marker"}, TypeError, "markers must be a list.*str"),
        ({"markers": DATA[MARKERS]}, TypeError, "markers must be a list.*DataFrame"),
        ({"markers": []}, ValueError, "at least one column"),
        ({"markers": ["noise", "noise"]}, ValueError, "'noise' more than once"),
        ({"markers": ["absent"]}, ValueError, "X has no column 'absent'"),
        ({"y": {}}, ValueError, "at least one outcome"),
        ({"y": DATA.died[:10]}, ValueError, "same number of rows"),
        ({"y": {"a": DATA.died, "b": DATA.age < 0}}, ValueError, "In 'b'"),
        ({"y": make_entry_outcome(DATA).at(None)}, ValueError, "requires horizon"),
        ({"adjust": "fdr"}, ValueError, "adjust must be one of"),
        ({"transform": "log"}, ValueError, "transform must be one of"),
        ({"validation": "cv"}, TypeError, "validation must be None or a pair"),
        ({"validation": (DATA[["age"]], DATA.died)}, ValueError, "X_test has no column"),
        ({"validation": (DATA, {"a": DATA.died})}, ValueError, "y_test must have the outcomes"),
        ({"validation": (DATA, make_survival(DATA))}, ValueError, "y and y_test must both be"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_bad_input_raises(changes, error, message):
    with pytest.raises(error, match=message):
        rc.screen_markers(**{"base": ["age"], "markers": MARKERS, "X": DATA, "y": DATA.died} | changes)
