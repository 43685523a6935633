"""The two cleaning transformers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from riskcompare.models.transformers import BlankOutliers, DropMissing

NAN = np.nan
parametrize_transformers = pytest.mark.parametrize("transformer_class", [BlankOutliers, DropMissing])


@parametrize_transformers
def test_passes_scikit_learns_checks(transformer_class):
    results = estimator_checks.check_estimator(transformer_class(), on_skip=None, on_fail=None)
    assert len(results) > 30
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@parametrize_transformers
def test_transform_raises_if_unfitted_or_columns_differ(transformer_class):
    X = pd.DataFrame({"a": [1.0, 2, 3], "b": [4.0, 5, 6]})
    with pytest.raises(NotFittedError):
        transformer_class().transform(X)
    with pytest.raises(ValueError, match="feature names"):
        transformer_class().fit(X).transform(X.rename(columns={"b": "c"}))


def test_limits_are_inclusive_training_percentiles():
    train = np.append(np.arange(1001.0), [NAN, np.inf])[:, None]
    test = [[4.9], [5], [500], [995], [995.1], [NAN], [-np.inf]]
    np.testing.assert_array_equal(BlankOutliers().fit(train).transform(test).ravel(), [NAN, 5, 500, 995, NAN, NAN, NAN])


def test_rare_levels_constants_and_empty_columns_are_preserved():
    rare = np.arange(1000) == 0
    train = pd.DataFrame({"rare": rare, "coded": 2 - rare, "unseen": 0, "empty": NAN})
    test = pd.DataFrame({"rare": [1, 0, 99], "coded": [1, 2, 0], "unseen": [1, 0, np.inf], "empty": [3, NAN, 5]})
    np.testing.assert_array_equal(
        BlankOutliers().fit(train).transform(test), [[1, 1, 1, 3], [0, 2, 0, NAN], [NAN, NAN, NAN, 5]]
    )


def test_input_is_not_modified():
    X = np.random.default_rng(0).normal(size=(400, 2))
    before = X.copy()
    assert np.isnan(BlankOutliers().fit_transform(X)).sum() == 8
    np.testing.assert_array_equal(X, before)


def test_max_missing_is_inclusive():
    X = pd.DataFrame({f"gaps{k}": [NAN] * k + [1.0] * (10 - k) for k in (0, 3, 4, 10)})
    drop = DropMissing().fit(X)
    assert drop.get_feature_names_out().tolist() == ["gaps0", "gaps3"]
    assert drop.transform(X * NAN).shape == (10, 2)


def test_drop_missing_supports_text_and_nullable_columns():
    X = pd.DataFrame(
        {
            "ward": ["a", "b", "a", "c"],
            "note": [None, None, "x", "y"],
            "count": pd.array([1, None, 3, 4], dtype="Int64"),
            "flag": pd.array([None, None, True, False], dtype="boolean"),
        }
    )
    selected = DropMissing().set_output(transform="pandas").fit_transform(X)
    pd.testing.assert_frame_equal(selected, X[["ward", "count"]])
    assert DropMissing().fit_transform(X).iloc[:, 0].tolist() == ["a", "b", "a", "c"]


def test_names_and_index_pass_through_a_pipeline():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), range(100, 150), list("abc"))
    X.loc[:130, "b"] = NAN
    steps = make_pipeline(BlankOutliers(), DropMissing(), KNNImputer())
    result = steps.set_output(transform="pandas").fit_transform(X)
    assert list(result.columns) == list(steps.get_feature_names_out()) == ["a", "c"]
    assert result.index.equals(X.index)
    assert BlankOutliers().set_output(transform="polars").fit_transform(X).columns == [*"abc"]
    assert DropMissing().set_output(transform="polars").fit_transform(X).columns == [*"ac"]


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (BlankOutliers(60, 40), ValueError, "lower < upper"),
        (BlankOutliers(0.005, 0.995), ValueError, "lower=0.5, upper=99.5"),
        (BlankOutliers("1"), TypeError, "lower must be a number"),
        (DropMissing(30), ValueError, "pass 0.3"),
        (DropMissing(0.1), ValueError, "Every feature of X is more than 10% missing"),
    ],
)
def test_invalid_parameters_raise(step, error, message):
    with pytest.raises(error, match=message):
        step.fit([[1.0], [NAN]])


def test_drop_missing_keeps_mixed_column_types():
    frame = pd.DataFrame({"site": pd.Categorical(["a", "b"]), "ill": pd.array([True, False]), "x": [None, 1.0]})
    assert DropMissing().fit_transform(frame).equals(frame[["site", "ill"]])


def test_blank_outliers_keeps_a_rare_count():
    counts = np.array([0.0] * 997 + [1, 2, 2])[:, None]
    assert np.array_equal(BlankOutliers().fit_transform(counts), counts)


@parametrize_transformers
def test_output_type_matches_input_type(transformer_class):
    X = pd.DataFrame({"a": [1.0, 2, 2], "b": [4.0, 5, 5]}, index=[7, 3, 3])
    pd.testing.assert_frame_equal(transformer_class().fit_transform(X), X)
    assert transformer_class().fit_transform(pl.from_pandas(X)).equals(pl.from_pandas(X))
    assert isinstance(transformer_class().fit_transform(X.to_numpy()), np.ndarray)


@parametrize_transformers
def test_pickles_contain_no_internal_modules(transformer_class):
    pickled = pickle.dumps(transformer_class().fit([[1.0], [2.0]]))
    assert b"riskcompare.models" not in pickled and pickle.loads(pickled).transform([[1.0]]) == 1


def test_missing_value_markers_count_as_missing():
    X = pd.DataFrame({"ward": ["a", "NA", " ", "."], "dose": ["1", "2", "NA", "2"]})
    for data in (X, X.to_numpy(), pl.DataFrame(X.to_dict("list"))):
        assert DropMissing().fit(data).missing_share_.tolist() == [0.75, 0.25]
    np.testing.assert_array_equal(BlankOutliers().fit_transform(X[["dose"]]).dose, [1, 2, NAN, 2])


def test_limits_match_numpy_percentiles():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((57, 9)) < 0.2, NAN, rng.normal(size=(57, 9)))
    blank = BlankOutliers(3, 88).fit(X)
    np.testing.assert_allclose([blank.lower_, blank.upper_], np.nanpercentile(X, [3, 88], axis=0))
