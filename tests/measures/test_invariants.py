"""One suite of invariants, run over every paired measure."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import riskcompare as rc
from tests import simulated
from tests.helpers import METHODS, small_samples

MEASURES = {
    "category_nri": partial(rc.category_nri, cutoffs=[0.2, 0.4]),
    "diff_nri": partial(rc.diff_nri, min_change=0.02),
    "idi": rc.idi,
    "youden": rc.youden_difference,
    "auc": rc.auc_difference,
    "average_precision": rc.average_precision_difference,
    "brier": rc.brier_difference,
    "net_benefit": partial(rc.net_benefit_difference, threshold=0.2),
}
ALL_MEASURES = MEASURES | {
    "partial_auc": partial(rc.auc_difference, specificity=(0.8, 1)),
    "sensitivity": partial(rc.sensitivity_difference, specificity=0.8),
}
parametrize_measures = pytest.mark.parametrize("measure", ALL_MEASURES.values(), ids=ALL_MEASURES)
Y, OLD, NEW = simulated.make_cohort(120)


@parametrize_measures
@given(small_samples(), st.randoms())
def test_permutation_invariance_and_antisymmetry(measure, data, random):
    y, old, new = data
    order = random.sample(range(len(y)), len(y))
    estimate = measure(y, old, new, method="wald").estimate
    assert measure(y[order], old[order], new[order], method="wald").estimate == approx(estimate, abs=1e-12)
    assert measure(y, new, old, method="wald").estimate == approx(-estimate, abs=1e-12)


CONTAINERS = {
    "list": list,
    "column": lambda x: x[:, None],
    "object": lambda x: x.astype(object),
    "text": lambda x: [repr(value) for value in x.tolist()],
    "series": lambda x: pd.Series(x, index=np.arange(len(x))[::-1]),
    "frame": lambda x: pd.DataFrame({"x": x}),
    "nullable": lambda x: pd.Series(x).convert_dtypes(),
    "categorical": lambda x: pd.Series(x, dtype="category"),
    "arrow": lambda x: pd.Series(x).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.Series,
    "polars frame": lambda x: pl.DataFrame({"x": x}),
    "masked": np.ma.array,
}


@parametrize_measures
def test_result_is_independent_of_container_type(measure):
    expected = measure(Y, OLD, NEW)
    for name, convert in CONTAINERS.items():
        assert measure(convert(Y), convert(OLD), convert(NEW)) == expected, name
    assert measure(Y == 1, np.c_[1 - OLD, OLD], np.c_[1 - NEW, NEW]) == expected
    assert measure(np.where(Y, "dead", "well"), OLD, NEW, pos_label="dead") == expected


@parametrize_measures
@pytest.mark.parametrize("method", ["auto", "wald", rc.Bootstrap(50)])
def test_result_is_deterministic_and_inputs_are_unmodified(measure, method):
    read_only = [np.array(x) for x in (Y, OLD, NEW)]
    for x in read_only:
        x.flags.writeable = False
    result = measure(*read_only, method=method)
    assert result == measure(Y, OLD, NEW, method=method) == pickle.loads(pickle.dumps(result))
    assert result.estimate == measure(Y, OLD, NEW, method="wald").estimate
    assert {type(x) for x in (result.estimate, result.se, *result.ci, result.pvalue)} == {float}


@parametrize_measures
@pytest.mark.parametrize("method", ["auto", "wald", "bootstrap"])
@pytest.mark.parametrize("copy", [OLD, OLD.astype(np.float32)], ids=["same", "float32"])
def test_identical_models_have_zero_difference(measure, method, copy):
    result = measure(Y, OLD, copy, method=method)
    assert (result.estimate, result.pvalue, result.ci) == (0, 1, (0, 0))


@parametrize_measures
def test_trivial_designs_equal_binary_outcome(measure):
    expected, time = measure(Y, OLD, NEW), np.where(Y, 2.0, 5.0)
    for outcome in (
        rc.Binary(Y, sample_weight=np.full(len(Y), 3.0)),
        rc.Binary(Y, groups=np.arange(len(Y))),
        rc.Survival(time, Y, horizon=5),
        rc.Survival(time, Y, horizon=5, estimator="km"),
    ):
        assert measure(outcome, OLD, NEW) == expected


@parametrize_measures
def test_result_is_invariant_to_weight_scale(measure):
    weight = np.random.default_rng(0).uniform(0.2, 3, len(Y))
    a, b = (measure(rc.Binary(Y, sample_weight=weight * k), OLD, NEW) for k in (1, 1e6))
    assert (a.estimate, a.se, *a.ci) == approx((b.estimate, b.se, *b.ci))


@parametrize_measures
def test_pair_count_does_not_overflow_int32(measure):
    tiled = [np.tile(x, 1500) for x in (Y.astype(np.int32), OLD, NEW)]
    assert Y.sum() * (1 - Y).sum() * 1500**2 > 2**31
    assert measure(*tiled, method="wald").estimate == approx(measure(Y, OLD, NEW).estimate)


@given(small_samples(), st.integers(0, 10))
def test_single_cutoff_nri_equals_youden_difference(data, tenths):
    y, old, new = data
    old_metrics, new_metrics = (rc.classification_metrics(y, risk, cutoff=tenths / 10) for risk in (old, new))
    nri = rc.category_nri(y, old, new, cutoffs=tenths / 10)
    assert nri.estimate == approx(new_metrics.youden.estimate - old_metrics.youden.estimate, abs=1e-12)
    assert nri.estimate == approx(nri.events.estimate + nri.nonevents.estimate, abs=1e-12)


@given(small_samples(), st.sampled_from(METHODS), st.sampled_from(["youden", 0.3]), st.sampled_from([0.5, 0.95]))
def test_intervals_agree_with_pvalues_and_nan_has_note(data, method, cutoffs, level):
    result = rc.compare_models(*data, cutoffs=cutoffs, method=method, confidence_level=level)
    frame = result.to_frame()
    tested = frame[frame.pvalue.notna()]
    null = tested.measure.isin(["calibration_slope", "observed_expected"])
    assert ((tested.pvalue < round(1 - level, 9)) == ((tested.ci_low > null) | (tested.ci_high < null))).all()
    assert not (frame.ci_low > frame.ci_high).any()
    assert all(row.value.notes for row in result._iter_rows() if np.isnan(row.value.estimate))
    assert "nan" not in str(result).split()


@pytest.mark.parametrize("design", simulated.DESIGNS)
@pytest.mark.parametrize("method", ["auto", rc.Bootstrap(100)])
def test_compare_models_matches_individual_functions(design, method):
    data = simulated.make_study(design, 200)
    result = rc.compare_models(*data, cutoffs=[0.2, 0.4], min_change=0.02, method=method)
    for name, measure in MEASURES.items():
        actual = result.net_benefit[0.2] if name == "net_benefit" else getattr(result, name)
        assert actual == measure(*data, method=method), name
    assert result.calibration.new == rc.calibration(data[0], data[2], method=method)
    assert result.classification.by_cutoff[0.4].old == rc.classification_metrics(*data[:2], cutoff=0.4, method=method)
