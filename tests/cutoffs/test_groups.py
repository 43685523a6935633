"""`CutoffsByGroup`. The oracle maps each group's risks piecewise linearly, so that its cut-offs become shared ones."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import riskcompare as rc
from tests import simulated

BY_LEVEL, SHARED = {"young": [0.1, 0.2], "old": [0.25, 0.5]}, [0.3, 0.6]
N = 240
BAND = pd.Series(np.random.default_rng(5).choice(list(BY_LEVEL), N), name="band")
Y, OLD, NEW = simulated.make_cohort(N, 2)
CUTOFFS = rc.CutoffsByGroup(BAND, BY_LEVEL)


def map_to_shared(risks, band=BAND):
    return np.array([np.interp(r, [0, *BY_LEVEL[b], 1], [0, *SHARED, 1]) for r, b in zip(risks, band, strict=True)])


def assert_same_at_cutoffs(actual, expected, columns=("estimate", "ci_low", "ci_high", "pvalue")):
    frames = (result.to_frame() for result in (actual, expected))
    actual, expected = (f[f["measure"].isin(["category_nri", "sensitivity", "ppv"])][list(columns)] for f in frames)
    assert len(expected) >= 3
    assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_every_design_matches_shared_cutoffs_on_mapped_risks(design):
    y, old, new = simulated.make_study(design, N, 3)
    actual = rc.compare_models(y, old, new, cutoffs=CUTOFFS, in_sample=False)
    expected = rc.compare_models(y, map_to_shared(old), map_to_shared(new), cutoffs=SHARED, in_sample=False)
    assert_same_at_cutoffs(actual, expected)
    assert_allclose(actual.reclassification.events, expected.reclassification.events)
    assert rc.category_nri(y, old, new, cutoffs=CUTOFFS, in_sample=False).ci == actual.category_nri.ci


@pytest.mark.parametrize("folds", [None, np.arange(N) % 3])
def test_rows_stay_aligned_in_subgroups_and_folds_with_omitted_rows(folds):
    band, old = BAND.mask(BAND.index % 11 == 0), np.where(np.arange(N) % 13 == 0, np.nan, OLD)
    options = {"reference": "old", "by": np.arange(N) % 2, "nan_policy": "omit", "folds": folds}
    actual = rc.compare_many(Y, {"old": old, "new": NEW}, cutoffs=rc.CutoffsByGroup(band, BY_LEVEL), **options)
    mapped = {"old": np.where(band.isna(), np.nan, map_to_shared(old)), "new": map_to_shared(NEW)}
    assert_same_at_cutoffs(actual, rc.compare_many(Y, mapped, cutoffs=SHARED, **options))


TABLE = pd.DataFrame({"band": BAND, "a": OLD, "b": NEW, "mapped a": map_to_shared(OLD), "mapped b": map_to_shared(NEW)})
BY_COLUMN = rc.CutoffsByGroup("band", BY_LEVEL)


@pytest.mark.parametrize("validation", ["optimism", KFold(3, shuffle=True, random_state=0), (TABLE[160:], Y[160:])])
def test_every_scheme_reads_the_column(validation):
    options = {"X": TABLE[:160], "y": Y[:160], "validation": validation}
    actual = rc.compare_estimators(rc.Fixed("a"), rc.Fixed("b"), cutoffs=BY_COLUMN, **options)
    expected = rc.compare_estimators(rc.Fixed("mapped a"), rc.Fixed("mapped b"), cutoffs=SHARED, **options)
    assert_same_at_cutoffs(actual, expected)


def test_validate_reads_groups_from_each_cohort():
    cohorts = {"external": (TABLE[:159:-1], Y[:159:-1])}
    study = rc.validate({"a": ["a"], "b": ["a", "b"]}, (TABLE[:160], Y[:160]), cohorts, cutoff=BY_COLUMN, internal=None)
    result, (X, y) = study.comparison("b", "external"), cohorts["external"]
    risks = (map_to_shared(model.predict_risk(X), X["band"]) for model in (result.models.old, result.models.new))
    assert_same_at_cutoffs(result, rc.compare_models(y, *risks, cutoffs=SHARED, in_sample=False))
    assert "0.1 and 0.2 (band young) or 0.25 and 0.5 (band old)" in " ".join(study.methods().split())


def test_result_holds_the_mapping_and_labels():
    result = pickle.loads(pickle.dumps(rc.compare_models(Y, OLD, NEW, cutoffs=CUTOFFS, in_sample=False)))
    assert result.cutoffs == (1, 2)
    assert result.classification.by_cutoff[2].new.cutoff.by_level == {"young": 0.2, "old": 0.5}
    assert result.reclassification.categories == ["<0.1/0.25", "0.1/0.25 to <0.2/0.5", ">=0.2/0.5"]
    assert not result.net_benefit
    assert json.loads(json.dumps(result.to_dict()))["cutoffs"][0]["by_level"] == {"young": 0.1, "old": 0.25}
    for text in (str(result), result.methods(), str(result.category_nri)):
        assert "0.1 and 0.2 (band young) or 0.25 and 0.5 (band old)" in " ".join(text.split())


def test_pool_requires_the_same_mapping():
    results = [rc.compare_models(Y, OLD, risks, cutoffs=CUTOFFS, in_sample=False) for risks in (NEW, 0.9 * NEW)]
    pooled = rc.pool(results)
    assert pooled.category_nri.estimate == pytest.approx(np.mean([r.category_nri.estimate for r in results]))
    assert pooled.cutoffs[0].by_level == {"young": 0.1, "old": 0.25}
    other = rc.CutoffsByGroup(BAND, BY_LEVEL | {"old": [0.25, 0.6]})
    with pytest.raises(ValueError, match="differ in cutoffs"):
        rc.pool([results[0], rc.compare_models(Y, OLD, NEW, cutoffs=other, in_sample=False)])


def test_scores_and_interval_levels():
    cutoff = rc.CutoffsByGroup(pd.cut([45, 45, 60, 60], [40, 50, 70]), {"(40, 50]": 16, pd.Interval(50, 70): 34})
    result = rc.classification_metrics([1, 0, 1, 0], [16, 15, 33, 34], cutoff=cutoff)
    assert (result.tp, result.fn, result.fp, result.tn) == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("groups", "by_level", "message"),
    [
        (BAND, {"young": [0.1, 0.2], "old": 0.3}, r"cutoffs must have equally many .* \{'young': 2, 'old': 1\}"),
        (BAND, {"young": 0.1}, "groups has levels without cut-offs: 'old'"),
        (BAND, {"young": 0.1, "old": 7.5}, "cutoffs for the level 'old' must be from 0 to 1; got 7.5"),
        (BAND, [0.1, 0.2], r"cutoffs must be a dict by level.*\[0.1, 0.2\]"),
        (BAND[1:], BY_LEVEL, "groups has 239"),
        (BAND.mask(BAND.index == 0), BY_LEVEL, "Missing values: CutoffsByGroup.groups has 1"),
        ("band", BY_LEVEL, "groups must hold each row's level.*'band'"),
    ],
)
def test_invalid_input_raises(groups, by_level, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rc.compare_models(Y, OLD, NEW, cutoffs=rc.CutoffsByGroup(groups, by_level))


def test_held_out_set_requires_a_column_name():
    with pytest.raises(ValueError, match=r"groups must be the name of a column.*got Series"):
        rc.compare_estimators(["a"], ["b"], TABLE, Y, validation=(TABLE, Y), cutoffs=CUTOFFS)
