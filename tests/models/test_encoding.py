"""Encoding of column lists and formulas as design matrices."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

from riskcompare.data.table import read_table
from riskcompare.models.encoding import fit_encoding
from riskcompare.models.formula import build_column_terms, split_formula

RNG = np.random.default_rng(0)
N = 120
X = pd.DataFrame(
    {
        "age": RNG.normal(60, 10, N),
        "bili": RNG.lognormal(size=N),
        "sex": RNG.choice(["male", "female"], N),
        "stage": RNG.choice(["I", "II", "III"], N),
        "center": RNG.integers(1, 4, N),
        "my lab": RNG.random(N),
    }
)


def fit_model_encoding(model, data=X):
    terms = split_formula("new", model).terms if isinstance(model, str) else build_column_terms("new", model)
    return fit_encoding("new", terms, read_table("X", data))[0]


def build_design_frame(model, training=X, new=None):
    encoding = fit_model_encoding(model, training)
    x = encoding.encode_table(read_table("X", training if new is None else new))
    return pd.DataFrame(x.T, columns=encoding.get_column_names())


@pytest.mark.parametrize(
    "formula",
    [
        "~ 1",
        "~ age + sex*stage",
        "~ sex + sex:age + age:bili",
        "~ sex:stage",
        "~ (age + sex + stage)**3",
        "~ sex/stage",
        "~ np.log(bili) + I(age**2) + {age / bili} + I(age > 60) + `my lab` + log(`my lab`)",
        "~ C(center) + center(age) + scale(bili):sex + Q('my lab')",
        "~ C(stage, contr.treatment(base='II')) + C(sex, Sum) + C(center, levels=[3, 1, 2])",
        "~ poly(age, 2) + bs(bili, df=4)",
        "~ cr(bili, df=3, constraints='center')*sex",
    ],
)
def test_design_matrix_matches_formulaic(formula):
    data = X.rename(columns={"center": "site"})  # there, the column would hide the function
    expected = model_matrix(formula.replace("C(center", "C(site"), data).drop(columns="Intercept")
    design = build_design_frame(formula)
    assert [name.replace("C(center", "C(site") for name in design] == list(expected)
    assert_allclose(design, expected.astype(float), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "df"),
    [
        ("~ cr(bili, df=3)", 2),
        ("~ cr(bili, df=4) + cr(age, df=3) + sex", 6),
        ("~ cr(bili, df=3)*sex", 5),
        ("~ cr(bili, df=3):age", 3),
        ("~ sex + cr(bili, df=3):sex", 5),
        ("~ cr(bili, df=3)*cr(age, df=3)", 8),
        ("~ cc(age, df=3) + bs(bili, df=4, include_intercept=True)", 5),
    ],
)
def test_splines_that_span_the_intercept_are_not_collinear(formula, df):
    actual, expected = (np.c_[np.ones(N), build_design_frame(formula)], np.asarray(model_matrix(formula, X), float))
    assert actual.shape[1] == df + 1
    assert {np.linalg.matrix_rank(x) for x in (actual, expected, np.c_[actual, expected])} == {df + 1}


def test_transform_state_is_fitted_to_training_rows():
    formula = "~ cr(bili, df=3, constraints='center') + scale(age) + poly(`my lab`, 2)"
    spec = model_matrix(formula, X[:50]).model_spec
    table = read_table("X", X)
    encoding, _ = fit_encoding("new", split_formula("new", formula).terms, table.take(np.arange(50)))
    expected = spec.get_model_matrix(X[50:]).to_numpy()[:, 1:]
    assert_allclose(encoding.encode_table(table.take(np.arange(50, N))).T, expected, atol=1e-12)


def test_splines_extrapolate_beyond_boundary_knots():
    out_of_range = pd.DataFrame({"age": [100.0, 110, 120, 130, 140]})
    assert_allclose(np.diff(build_design_frame("~ cr(age, df=4)", new=out_of_range), 2, axis=0), 0, atol=1e-9)
    assert_allclose(np.diff(build_design_frame("~ bs(age, df=4)", new=out_of_range), 4, axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("model", [["site"], "~ site"])
@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["01", "02", "10"], ["site[T.02]", "site[T.10]"]),
        (["b ", "A", " b", "c"], ["site[T.b]", "site[T.c]"]),
        (["1.5", "2", "3"], ["site"]),
        (["0", "1"], ["site"]),
        ([str(i) for i in range(40)], ["site"]),
        (np.array([1, 2, 3], dtype=object), ["site"]),
        ([True, False], ["site"]),
        (pd.Categorical(["Aa", "aa"], ["aa", "AA", "Aa"]), ["site[T.Aa]"]),
        (pd.Categorical(["1", "2", "3"]), ["site[T.2]", "site[T.3]"]),
        (pd.cut([1, 3], [0, 2, 4]), ["site[T.(2, 4]]"]),
    ],
)
def test_column_type_inference(model, values, names):
    assert fit_model_encoding(model, {"site": values}).get_column_names() == names


@pytest.mark.parametrize("model", [["site"], "~ site", "~ I(site == 'a')"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "2", " 3"], r"codes or amounts.*astype\('category'\).*to_numeric"),
        (["Male", "male", "x"], r"only in case or spaces: 'Male', 'male'\..*lower.*category"),
        (["1.5", "2", "<3"], "found the text '<3'.*category"),
    ],
)
def test_ambiguous_columns_raise(model, values, message):
    with pytest.raises(ValueError, match=message):
        fit_model_encoding(model, {"site": values})


def test_c_declares_ambiguous_columns_categorical():
    assert (
        len(fit_model_encoding("~ C(a) + C(b)", {"a": ["1", "2", "3"], "b": ["Aa", "aa", "AA"]}).get_column_names())
        == 4
    )


def test_formula_supports_dotted_names_and_methods():
    data = {"wt.loss": [1.0, 4, 9], "ph.ecog": [0, 1, 1], "drug": ["ab", "ac", "b"]}
    terms = "np.sqrt(wt.loss) + wt.loss.clip(2, 5) + C(ph.ecog) + drug.str.startswith('a')"
    assert build_design_frame(f"~ {terms}", data).to_numpy().tolist() == [[1, 2, 0, 1], [2, 4, 1, 1], [3, 5, 1, 0]]


def test_levels_are_read_from_polars_arrow_and_numpy():
    enum = pl.DataFrame({"a": pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "hi"]))})
    assert fit_model_encoding(["a"], enum).get_column_names() == ["a[T.hi]"]
    for data in (pl.from_pandas(X), pa.table(X)):
        assert_allclose(build_design_frame("~ age*stage", data), build_design_frame("~ age*stage"))
    assert_allclose(build_design_frame([3, 0], X.to_numpy()), build_design_frame(["stage", "age"]))


def test_unseen_level_is_encoded_as_training_mean():
    design = build_design_frame(["site"], {"site": ["a", "b", "b", "c"]}, {"site": ["c", "z", "a"]})
    assert design.to_numpy().tolist() == [[0, 1], [0.5, 0.25], [0, 0]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("risk", r"\['risk'\].*'~ risk'.*Fixed\('risk'\)"),
        ("died ~ age", "one-sided.*'~ age'"),
        ("~ age + weight", "no column 'weight'"),
        ("~ I(age * N)", "no column 'N'"),
        ("~ age +", "not a valid formula"),
        ("~ log(age", "not a valid formula"),
        ("~ age | sex", "one part"),
        ("~ .", "name its columns"),
        ("~ age - 1", "intercept"),
        ("~ 2:age", "uses no column"),
        ("~ ns(age, 3)", r"calls ns\(\)"),
        ("~ lag(age)", r"calls lag\(\)"),
        ("~ np.log(center - 1)", r"np.log\(center - 1\) is NaN or infinite in \d+ rows"),
        ("~ np.log(sex)", r"np.log\(sex\) cannot be computed"),
        ("~ np.mean(age)", "one value per row"),
        ("~ C(sex, levels=['male'])", "'female', which its levels leave out"),
        ("~ C(sex, Treatment('x'))", "bad contrasts"),
        ("~ bs(age, df=100000)", "at most 500"),
        ("~ C(age):C(bili)", "at most 500"),
        ("~ " + " + ".join(f"x{i}" for i in range(20_000)), "at most 500"),
        ("~ (" + " + ".join(f"x{i}" for i in range(40)) + ")**2", "at most 500"),
        ("~ (" + " + ".join(f"x{i}" for i in range(300)) + ")^4", "at most 500"),
        ("~ " + "*".join(f"x{i}" for i in range(40)), "at most 500"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_formula_raises(formula, message):
    with pytest.raises(ValueError if "~" in formula else TypeError, match=message):
        fit_model_encoding(formula)


def test_term_limit_raises_before_reading_remaining_columns():
    with pytest.raises(ValueError, match="at least 20,000 terms"):
        fit_model_encoding(list(range(20_000)))
    codes = pd.Categorical(range(400))
    with pytest.raises(ValueError, match="at least 798 terms"):
        fit_model_encoding(["a", "b", "absent"], {"a": codes, "b": codes})
