"""Intervals, tests and the bootstrap."""

import io
import sys
import threading

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

import riskcompare as rc
from riskcompare import parallel
from riskcompare.data.validation import check_single
from riskcompare.inference.meta_analysis import apply_holm_adjustment
from tests import simulated
from tests.helpers import METHODS

Y, OLD, NEW = simulated.make_cohort(200)


def test_nri_interval_matches_bonett_price():
    nri = rc.nri_from_table([[10, 3], [1, 6]], [[50, 0], [0, 30]])
    centre, variance = 0, 0
    for better, worse, n in ((3, 1, 20), (0, 0, 80)):
        up, down = (better + 1) / (n + 2), (worse + 1) / (n + 2)
        centre, variance = centre + up - down, variance + (up + down - (up - down) ** 2) / (n + 2)
    assert nri.ci == approx(stats.norm.interval(0.95, centre, variance**0.5))
    assert nri.estimate == approx(0.1) and nri.nonevents.ci.low < 0 < nri.nonevents.ci.high


def test_proportions_are_agresti_coull():
    result = rc.classification_metrics(Y, NEW, cutoff=0.3)
    for estimate, n_successes, n_failures in (
        (result.sensitivity, result.tp, result.fn),
        (result.ppv, result.tp, result.fp),
    ):
        assert estimate.ci == approx(proportion_confint(n_successes, n_successes + n_failures, method="agresti_coull"))


def test_auto_tends_to_wald():
    data = simulated.make_cohort(200_000)
    auto, wald = (rc.compare_models(*data, cutoffs=0.3, method=m).to_frame() for m in ("auto", "wald"))
    fixed = auto.measure != "youden"
    for limit in ("ci_low", "ci_high"):
        assert ((auto[limit] - wald[limit]).abs() < 0.05 * wald.se)[fixed].all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("measure", [rc.idi, rc.diff_nri])
def test_one_sided_interval_matches_two_sided_limit(measure, method):
    two_sided = measure(Y, OLD, NEW, method=method, confidence_level=0.9)
    greater = measure(Y, OLD, NEW, method=method, alternative="greater")
    less = measure(Y, OLD, NEW, method=method, alternative="less")
    assert greater.ci == approx((two_sided.ci.low, 2)) and less.ci == approx((-2, two_sided.ci.high))
    assert greater.pvalue == approx(two_sided.pvalue / 2) and less.pvalue > 0.9


@pytest.mark.parametrize("sign", [1, -1])
def test_skew_adjusted_interval_inverts_pvalue(sign):
    change = np.where(np.arange(len(Y)) % 37 == 0, 0.4, -0.02) * Y * sign
    data = (Y, np.full(len(Y), 0.5), 0.5 + change - 0.03 * sign * Y)
    boundary_result = rc.idi(*data, confidence_level=1 - rc.idi(*data).pvalue)
    assert "skew" in boundary_result.method and min(map(abs, boundary_result.ci)) == approx(0, abs=1e-9)


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
def test_intervals_match_scipy(interval):
    def idi(y, change, axis):
        return (change * y).sum(axis) / y.sum(axis) - (change * (1 - y)).sum(axis) / (1 - y).sum(axis)

    y, old, new = simulated.make_cohort(150, rate=0.15, effect=1.5)
    expected = stats.bootstrap((y, new - old), idi, paired=True, n_resamples=40_000, method=interval, random_state=0)
    actual = rc.idi(y, old, new, method=rc.Bootstrap(40_000, interval=interval))
    assert actual.se == approx(expected.standard_error, rel=0.02)
    assert actual.ci == approx(tuple(expected.confidence_interval), abs=0.07 * actual.se)


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_bootstrap_errors_match_analytic_ones(design):
    data = simulated.make_study(design, 1500)
    wald, resampled = (rc.compare_models(*data, cutoffs=0.3, method=m).to_frame() for m in ("wald", rc.Bootstrap(600)))
    assert resampled.se.to_numpy() == approx(wald.se.to_numpy(), rel=0.13)


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize("stratify", [False, True])
def test_row_counts_are_multinomial(n, stratify):
    y = np.arange(n) < n // 2
    design = check_single(y, y, None, "raise").design
    counts, _ = design.draw_counts(np.random.default_rng(0), 2000, stratify)
    assert (counts.sum(axis=1) == n).all()
    size = n // 2 if stratify else n
    frequencies = np.bincount(counts.astype(int).ravel())[:5] / counts.size
    assert frequencies == approx(stats.binom.pmf(range(5), size, 1 / size), abs=2 / counts.size**0.5)
    assert counts[:, : n // 2].sum(axis=1).var() == approx(0 if stratify else n / 4, rel=0.1)


def test_bootstrap_depends_on_seed_and_not_n_jobs():
    data = simulated.make_cohort(5000)

    def run_bootstrap(**settings):
        return rc.compare_models(*data, method=rc.Bootstrap(450, **settings))

    assert run_bootstrap(n_jobs=1) == run_bootstrap(n_jobs=3)
    assert (
        run_bootstrap(rng=np.random.default_rng(5)).idi
        == run_bootstrap(rng=np.random.default_rng(5)).idi
        != run_bootstrap().idi
    )


def test_single_class_resamples_are_redrawn():
    y = np.arange(30) < 2
    for measure in (rc.idi, rc.diff_nri):
        (note,) = [n for n in measure(y, OLD[:30], NEW[:30], method="bootstrap").notes if "again" in n]
        redraw_probability = (28 / 30) ** 30
        assert int(note.split()[0]) == approx(2000 * redraw_probability / (1 - redraw_probability), rel=0.2)
        stratified = measure(y, OLD[:30], NEW[:30], method=rc.Bootstrap(stratify=True))
        assert not any("again" in note for note in stratified.notes)


def test_smallest_bootstrap_pvalue():
    assert rc.idi(Y, OLD, Y, method=rc.Bootstrap(999)).pvalue == 2 / 1000


def test_cutoff_correction_controls_type_i_error():
    rng, n_rejections = np.random.default_rng(0), {"auto": 0, "wald": 0}
    for _ in range(300):
        data = simulated.make_cohort(150, rng, equal=True)
        for method in n_rejections:
            n_rejections[method] += rc.category_nri(*data, cutoffs="youden", method=method).ci.low > 0
    assert n_rejections["auto"] <= 0.04 * 300 and n_rejections["wald"] > 0.07 * 300


def test_in_sample_risks_have_no_difference_intervals(reference):
    table, _ = reference("leukemia_risks")
    detected = rc.compare_models(table.y, table.old, table.new)
    differences = detected.to_frame().query("part not in ('old', 'new')")
    assert differences[["ci_low", "ci_high", "pvalue"]].isna().all().all()
    assert detected.auc.new.ci.low > 0.5 and "added_terms" in detected.conclusion
    assert "too optimistic here" in str(detected) and set(detected.pencina) == {"category_nri", "diff_nri", "idi"}
    assert np.isnan(rc.compare_models(table.y, table.new, table.old).idi.pvalue)
    assert rc.compare_models(table.y, table.old, table.new, in_sample=False).idi.pvalue < 0.01
    assert rc.compare_models(table.y, table.old, table.new, method="wald").idi.pvalue < 0.01
    assert np.isnan(rc.compare_models(Y, OLD, NEW, in_sample=True).idi.pvalue)
    assert rc.compare_models(Y, OLD, OLD, in_sample=True).idi.pvalue == 1
    assert "assume held-out" in rc.compare_models(Y, OLD, NEW).notes[0]


@pytest.mark.parametrize("design", simulated.DESIGNS[1:])
def test_pencina_test_raises_on_unsupported_design(design):
    result = rc.compare_models(*simulated.make_study(design, 100), cutoffs=0.3)
    assert result.pencina == {}
    with pytest.raises(ValueError, match="unweighted, independent, binary"):
        rc.pencina_test(result.idi)


def test_holm_matches_statsmodels():
    p = np.array([0.04, 0.001, 0.03, 0.5])
    assert apply_holm_adjustment(np.append(p, np.nan))[:4] == approx(multipletests(p, method="holm")[1])


def test_omp_num_threads_sets_default_worker_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (parallel.count_workers(None), parallel.count_workers(3)) == (1, 3)


def test_keyboard_interrupt_cancels_pending_tasks():
    started, release = [], threading.Event()

    def task(i):
        started.append(i)
        if i == 0:
            raise KeyboardInterrupt
        release.wait(0.05)

    with pytest.raises(KeyboardInterrupt):
        parallel.run_tasks(task, 10_000, 2, "", 2)
    assert len(started) < 200


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_in_terminals_only(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY_SECONDS", 0)
    rc.idi(Y, OLD, NEW, method=rc.Bootstrap(20_000))
    assert ("Resampling" in stream.getvalue()) == terminal


def test_clustered_duplicates_do_not_narrow_intervals():
    y, old = np.arange(100) < 20, np.full(100, 0.1)
    new = np.where((np.arange(100) >= 20) & (np.arange(100) < 24), 0.3, 0.1)
    rows = np.repeat(np.arange(100), 10)
    original, duplicated = (y, old, new), (rc.Binary(y[rows], groups=rows), old[rows], new[rows])
    a, b = (rc.compare_models(*data, cutoffs=0.2) for data in (original, duplicated))
    assert b.category_nri.events.ci == approx(a.category_nri.events.ci, rel=0.1)
    # The clustered interval also uses t on 19 df instead of z.
    assert 1 < b.classification.new.sensitivity.ci.high / a.classification.new.sensitivity.ci.high < 1.15


def test_predictive_values_at_a_given_prevalence():
    y, positive = np.repeat([1, 0], 300), np.repeat([1, 0, 1, 0], [240, 60, 60, 240])
    metrics = rc.classification_metrics(rc.Binary(y, prevalence=0.01), positive, cutoff=1)
    # Mercaldo's logit interval.
    logit, se = np.log(0.01 * 0.8 / (0.99 * 0.2)), np.sqrt(0.2 / 240 + 0.8 / 60)
    assert metrics.ppv.ci == approx(1 / (1 + np.exp(-np.array(stats.norm.interval(0.95, logit, se)))), rel=0.02)
    assert metrics.npv.ci.low > 0.996


def test_stratified_bootstrap_omits_event_rate_test():
    result = rc.compare_models(Y, OLD, NEW, cutoffs=0.2, method=rc.Bootstrap(200, stratify=True))
    assert np.isnan(result.calibration.new.observed_expected.pvalue)
    assert "event rate" in result.net_benefit[0.2].new.notes[0]
    assert not result.idi.notes and not result.auc.notes and result.calibration.new.slope.se > 0


def test_average_precision_interval_contains_perfect_score():
    assert rc.average_precision_difference(Y, OLD, Y + NEW).new.ci.high == 1
