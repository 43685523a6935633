"""A formula's terms have the values that pandas gives, row by row. The data are simulated."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import riskcompare as rc
from riskcompare.data.table import read_table
from riskcompare.models.regression import Regression
from riskcompare.stored import restore

from .test_encoding import build_design_frame

RNG, N = np.random.default_rng(0), 150
STAGES = ["low", "mid", "high"]
DATA = pd.DataFrame(
    {
        "age": RNG.integers(30, 100, N),
        "lab": RNG.normal(1.3, 0.2, N).round(1),
        "a": RNG.random(N) < 0.5,
        "b": RNG.random(N) < 0.5,
        "sex": RNG.choice(["male", "female"], N),
        "stage": pd.Categorical(RNG.choice(STAGES, N), ["none", *STAGES], ordered=True),
    }
)
OUTCOME = rc.Binary(RNG.random(N) < 0.2 + 0.2 * DATA.a + 0.2 * DATA.b)
A, B = DATA.a.astype(int), DATA.b.astype(int)


def fit_formula(formula, data=DATA):
    model, table = Regression.from_formula("new", formula), read_table("X", data)
    model.check_inputs([table], OUTCOME)
    return model.fit(table, OUTCOME)


def assert_term_equals(term, expected, training=DATA, new=None):
    design = build_design_frame(f"~ {term}", training, new)
    assert_allclose(design, np.asarray(expected, dtype=float)[:, None], rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((age > 65) + a + b)", (DATA.age > 65).astype(int) + A + B),
        ("I(a - b)", A - B),
        ("I(-a)", -A),
        ("I(a / (b + 1))", A / (B + 1)),
        ("I((a | b) + ~a)", (A | B) + 1 - A),
        ("np.add(a, b)", A + B),
        ("a.add(b)", A + B),
        ("exp(a)", np.exp(A)),
        ("I(np.maximum(a, b) & a)", A),
        ("center(a)", A - A.mean()),
    ],
)
@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_booleans_are_numbers_in_arithmetic(term, expected, dtype):
    assert_term_equals(term, expected, DATA.astype({"a": dtype}))


def test_missing_boolean_does_not_change_other_rows():
    model, incomplete = fit_formula("~ I(a + b)"), DATA.astype({"a": "boolean"})
    incomplete.loc[0, "a"] = pd.NA
    expected = fit_formula("~ total", DATA.assign(total=A + B)).predict_risk({"total": (A + B).mask(A.index == 0)})
    assert_allclose(model.predict_risk(incomplete), expected)


def test_extra_ufunc_argument_raises():
    with pytest.raises(ValueError, match=r"3 arguments to np.logical_or\(\), which takes 2"):
        fit_formula("~ np.logical_or(a, b, age > 65)")


def test_exp10_is_a_power_of_ten():
    assert_term_equals("exp10(lab)", 10**DATA.lab)


# Each expected value is computed by pandas, with the integers as int64.
TERMS = {
    "I((age > 65) + a + b)": lambda d: (d.age > 65).astype(int) + d.a.astype(int) + d.b.astype(int),
    "I(age**2 - 100 * age)": lambda d: d.age**2 - 100 * d.age,
    "np.square(age)": lambda d: d.age**2,
    "I(age**-1)": lambda d: 1 / d.age,
    "I(age.astype(str) == '70')": lambda d: d.age == 70,
    "I(lab >= 1.3)": lambda d: d.lab >= 1.3,
    "I(lab * a >= 1.3)": lambda d: d.lab * d.a >= 1.3,
    "I(lab == 1.1)": lambda d: d.lab == 1.1,
    "I(age * (~a & b))": lambda d: d.age * (~d.a & d.b),
    "I(stage.cat.codes * 100)": lambda d: d.stage.cat.codes.astype(int) * 100,
    "I(stage >= 'mid')": lambda d: d.stage >= "mid",
    "I(age * (sex == 'male'))": lambda d: d.age * (d.sex == "male"),
    "sex.str.len()": lambda d: d.sex.str.len(),
}
ROWS = st.tuples(
    st.integers(1, 127),
    st.sampled_from([0.7, 1.1, 1.3, 1.4]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["male", "female"]),
    st.sampled_from(STAGES),
)
DTYPES = st.fixed_dictionaries(
    {
        "age": st.sampled_from(["int64", "int8", "uint8", "uint64", "Int16", "UInt8", "int8[pyarrow]"]),
        "lab": st.sampled_from(["float64", "float32", "Float32", "Float64", "float[pyarrow]"]),
        "a": st.sampled_from(["bool", "boolean", "bool[pyarrow]", "object"]),
        "sex": st.sampled_from(["str", "object", "string", "category", pd.ArrowDtype(pa.string())]),
    }
)


def to_polars(frame):
    text_frame = pl.from_pandas(frame.astype({"stage": str}))
    return text_frame.with_columns(pl.col("stage").cast(pl.Enum(list(frame.stage.cat.categories))))


CONTAINERS = st.sampled_from([pd.DataFrame, to_polars, pa.table])


@settings(max_examples=100)
@given(st.sampled_from(list(TERMS)), st.lists(ROWS, min_size=1, max_size=6), DTYPES, DTYPES, CONTAINERS, CONTAINERS)
def test_term_equals_pandas_column_in_any_table(term, rows, dtypes, new_dtypes, container, new_container):
    frame = pd.DataFrame(rows, columns=DATA.columns).astype({"stage": DATA.stage.dtype})
    training, expected = container(frame.astype(dtypes)), TERMS[term](frame)
    assert_term_equals(term, expected, training)
    assert_term_equals(term, expected[-1:], training, new_container(frame[-1:].astype(new_dtypes)))


@pytest.mark.parametrize("term", TERMS)
def test_single_row_predicts_as_precomputed_column(term):
    column = {"x": TERMS[term](DATA)}
    model, expected = fit_formula(f"~ {term}"), fit_formula("~ x", column).predict_risk(column)
    assert_allclose(model.predict_risk(DATA), expected)
    for index in range(3):
        row = DATA.iloc[[index]].astype({"a": int, "stage": str})
        assert_allclose(model.predict_risk(row), expected[index])


@pytest.mark.parametrize("term", ["I(code == '1')", "code.isin(['1'])", "code.str.startswith('1')"])
def test_numeric_text_is_text_where_expression_quotes_it(term):
    assert_term_equals(term, A, {"code": A.astype(str)})


def test_integer_indicators_combine_as_conditions():
    assert_term_equals("I(a & b)", A & B, {"a": A, "b": B})


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("I(age ^ 2)", None, "a power is written"),
        ("I(age > 65 & a)", None, "conditions in parentheses"),
        ("I(~age)", None, "conditions in parentheses"),
        ("I(~a)", {"a": [2]}, "was boolean in the training rows; got 2"),
        ("I(stage.cat.codes)", {"stage": ["other"]}, "'other', for which .* has no code"),
        ("I(stage > 'low')", {"stage": ["other"]}, "cannot be computed"),
    ],
)
def test_value_without_meaning_in_term_raises(term, new, message):
    with pytest.raises(ValueError, match=message):
        build_design_frame(f"~ {term}", DATA, new)


def restore_format_2_coding(code, features, labelled):
    """Return a factor's coding from the fields that release 0.2.0 stored."""
    factor = restore("Factor", 2, {"name": "term", "features": features, "code": code, "as_labels": False})
    return restore("Coding", 2, {"factor": factor, "labelled": labelled, "state": (), "suffixes": ("",)})


@pytest.mark.parametrize(
    ("code", "features", "expected"),
    [
        ("I(_columns[0] + _columns[1])", ("a", "b"), DATA.a | DATA.b),
        ("exp10(_columns[0])", ("age",), DATA.age.astype(float) ** 10),
        ("I(_columns[0] >= 1.3)", ("lab",), DATA.lab > 1.35),
    ],
)
def test_stored_model_keeps_fitted_meaning(code, features, expected):
    coding = pickle.loads(pickle.dumps(restore_format_2_coding(code, features, (False,) * len(features))))
    assert_allclose(coding.evaluate_factor(read_table("X", DATA.astype({"lab": "float32"}))).array[0], expected)


def test_stored_model_without_categories_raises_on_absent_level():
    coding = restore_format_2_coding("I(_columns[0].cat.codes)", ("stage",), (True,))
    data = DATA.assign(stage=DATA.stage.cat.remove_unused_categories())
    assert_allclose(coding.evaluate_factor(read_table("X", data)).array[0], data.stage.cat.codes)
    with pytest.raises(ValueError, match="Refit the model"):
        coding.evaluate_factor(read_table("X", data[:1]))


@pytest.mark.parametrize("method", ["map", "replace"])
@pytest.mark.parametrize("dtype", [str, object, "category"])
@pytest.mark.parametrize("points", [{"low": 0, "mid": 1, "high": 5}, {"low": 0, "mid": 0, "high": 2.5}])
def test_mapping_to_numbers_gives_one_linear_term(method, dtype, points):
    assert_term_equals(f"stage.{method}({points})", [points[x] for x in DATA.stage], DATA.astype({"stage": dtype}))


@pytest.mark.parametrize(
    "name", ["Treatment", "Sum", "Diff", "Poly", "Helmert", "contr", "np", "int", "str", "C", "age.cat", "np.count"]
)
def test_reserved_name_is_a_column(name):
    data, is_male = DATA.assign(**{name: DATA.sex}), DATA.sex == "male"
    assert_term_equals(f"I(age * ({name} != 'female').astype(int))", DATA.age * is_male, data)
    assert_term_equals(f"{name}.eq('male')", is_male, data)
    assert_term_equals(f"I({name}.str[0] == 'm')", is_male, data)
    assert_term_equals(f"C({name}, Treatment('male'))", ~is_male, data)


@pytest.mark.parametrize("name", ["class", "log", "None", "\u00b5g", "m\u00b2", "a b", "it's (%)", "1", "a~b"])
def test_backticks_quote_any_name(name):
    data = {name: DATA.lab, f"{name} 2": DATA.age}
    design = build_design_frame(f"~ `{name}` + np.log(`{name} 2` / `{name}`)", data)
    assert_allclose(design, np.c_[DATA.lab, np.log(DATA.age / DATA.lab)])
    assert design.columns[0] == name


def test_unquoted_name_is_not_normalised():
    assert_term_equals("log(\u00b5g)", np.log(DATA.lab), {"\u00b5g": DATA.lab, "\u03bcg": DATA.age})


def test_string_may_contain_brackets():
    assert_term_equals("I(band == '(0, 65]')", DATA.age <= 65, {"band": pd.cut(DATA.age, [0, 65, 100])})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ age + age^2", r"write I\(age\*\*2\)"),
        ("~ age**3", r"write I\(age\*\*3\)"),
        ("~ log(`my lab`)**2", r"write I\(log\(`my lab`\)\*\*2\)"),
        ("~ age*age", "crosses age with itself"),
        ("~ age:sex:age", "crosses age with itself"),
        ("~ age*sex*age", "crosses age with itself"),
        ("~ age + crp-delta", "delta, which is not in the model.*`a-b`"),
        ("~ age*sex - age:lab", "age:lab, which is not in the model"),
        ("~ -age + lab", "age, which is not in the model"),
        ("~ lab + (-age)", "age, which is not in the model"),
        ("~ sbp + dbp + sbp-dbp", r"dbp, which it also adds.*I\(a - b\)"),
    ],
)
def test_vanishing_term_raises(formula, message):
    with pytest.raises(ValueError, match=message):
        Regression.from_formula("new", formula)


@pytest.mark.parametrize(
    ("formula", "expected"),  # R's attr(terms(formula), "term.labels")
    [
        ("~ (age + lab + a)^2 - lab:age", ["age", "lab", "a", "age:a", "lab:a"]),
        ("~ age*lab - lab", ["age", "age:lab"]),
        ("~ (age + lab)*age", ["age", "lab", "age:lab"]),
    ],
)
def test_effective_operators_match_r(formula, expected):
    actual = build_design_frame(formula, DATA).columns
    assert [set(name.split(":")) for name in actual] == [set(name.split(":")) for name in expected]


def compare_with_omitted_level(term):
    data = DATA.assign(site=np.resize(["a", "c", "d"], N))
    data.loc[0, ["site", "lab"]] = "b", np.nan
    data["trend"] = data.site.map({"a": 0, "b": 1, "c": 2, "d": 5})
    y = np.random.default_rng(1).random(N) < 0.4
    options = {"nan_policy": "omit", "validation": "apparent", "method": "wald", "cutoffs": 0.5}
    return rc.compare_estimators("~ lab", f"~ lab + {term}", data, y, **options).models.new.coefficients


def test_contrasts_apply_when_level_is_only_in_omitted_rows():
    actual, expected = map(compare_with_omitted_level, ["C(site, {'trend': [0, 1, 2, 5]})", "trend"])
    assert_allclose(actual.estimate, expected.estimate)
    assert [term[-5:] for term in compare_with_omitted_level("C(site, Treatment('d'))").term[2:]] == ["[T.a]", "[T.c]"]


@pytest.mark.parametrize(
    ("contrasts", "message"),
    [
        ("Treatment('typo')", "typo"),
        ("Treatment('b')", "require 'b'"),
        ("'typo'", "bad contrasts"),
        ("{'trend': [0, 1]}", "'a', 'b', 'c', 'd'"),
    ],
)
def test_invalid_contrasts_raise_when_level_is_only_in_omitted_rows(contrasts, message):
    with pytest.raises(ValueError, match=message):
        compare_with_omitted_level(f"C(site, {contrasts})")


def test_fold_without_reference_level_is_fitted():
    fold = read_table("X", DATA).take(np.flatnonzero(DATA.stage != "mid"))
    design = build_design_frame("~ C(stage, Treatment('mid'))", fold)
    assert_allclose(design.iloc[:, 0], fold.data.stage == "high")


@pytest.mark.parametrize(
    "values",
    [
        ["065", *map(str, range(40, 95))],
        ["065", "70", "75"],
        [f"{age:03}" for age in range(40, 95)],
        [f"\u2212{i / 10}" for i in range(1, 30)] + ["0.5"],
        [f"\u2013{i / 10}" for i in range(1, 5)],
        [f"{i}\u202f200" for i in range(1, 30)],
        [f"${i}.50" for i in range(30)],
        [f"{i / 10} mg/L" for i in range(30)],
    ],
    ids=lambda values: values[0],
)
def test_ambiguous_numeric_text_raises_unless_categorical(values):
    with pytest.raises(ValueError, match=r"X\['x'\].*astype\('category'\)"):
        build_design_frame(["x"], {"x": values})
    expected = pd.get_dummies(pd.Categorical(values), drop_first=True)
    assert_allclose(build_design_frame(["x"], {"x": pd.Categorical(values)}), expected)


@pytest.mark.parametrize(
    "term",
    [
        "age.rank()",
        "I(age - age.mean())",
        "I((age - age.mean()) / 1e12)",
        "I(age > age.median())",
        "age.shift(fill_value=0)",
        "age.cumsum()",
        "sex.duplicated()",
        "sex.map(sex.value_counts())",
        "I(sex.astype('category').cat.codes)",
        "I(age.groupby(sex).transform('mean'))",
        "scale(age.rank())",
    ],
)
def test_row_dependent_term_raises(term):
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit_formula(f"~ {term}")


@pytest.mark.parametrize("term", ["lab.fillna(0)", "I(lab.isna())", "np.where(np.isnan(lab), 0, lab)"])
def test_missing_value_function_on_column_raises(term):
    with pytest.raises(ValueError, match="only on rows without missing values"):
        Regression.from_formula("new", f"~ {term}")


def test_fillna_completes_partial_mapping():
    assert_term_equals("I(stage.map({'high': 2}).fillna(0))", 2 * (DATA.stage == "high"))


@pytest.mark.parametrize("term", ["sex", "C(sex)", "I(sex == 'male')", "age:sex", "sex.map({'male': 1, 'female': 0})"])
@pytest.mark.parametrize("dtype", [str, "category"])
def test_level_variants_are_matched_or_refused_in_prediction(term, dtype):
    model = fit_formula(f"~ {term}", DATA.astype({"sex": dtype}))
    assert_allclose(model.predict_risk(DATA.assign(sex=" " + DATA.sex.astype(str) + "\xa0")), model.predict_risk(DATA))
    for variant in ("Male", "ma le"):
        with pytest.raises(ValueError, match=f"only in case or spaces: 'male', '{variant}'"):
            model.predict_risk({"age": [50, 60], "sex": ["female", variant]})
    with pytest.raises(ValueError, match="Recode it"):
        model.predict_risk({"age": [50, 60], "sex": [0, 1]})


def test_declared_case_variants_are_distinct_levels():
    genotype = pd.Categorical(np.where(DATA.a, "AA", "Aa"))
    model = fit_formula("~ I(gene == 'AA')", {"gene": genotype})
    expected = fit_formula("~ a").predict_risk({"a": [True, False, False]})
    assert_allclose(model.predict_risk({"gene": ["AA", "Aa", "aa"]}), expected)
