"""Translate the Python expression of a formula's factor to code that can be stored, and evaluate it."""

import ast
import operator
import re
from collections.abc import Callable, Container, Sequence
from functools import cache, lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from formulaic.transforms import TRANSFORMS

from ..data.columns import is_categorical
from ..stored import stored

MAX_TERMS = 500
SPECIAL_FUNCTIONS = ("strata", "offset")
_TYPES = {"bool": bool, "float": float, "int": int, "str": str}
_TYPE_ARGUMENTS = {("astype", 0), ("map", 0), ("apply", 0), ("array", 1), ("asarray", 1)}
_MISSING_VALUE_FUNCTIONS = {"fillna", "isna", "isnull", "notna", "notnull", "combine_first", "isnan", "nan_to_num"}
_CONTRASTS = {"contr", "Treatment", "Sum", "Helmert", "Diff", "Poly"}
_BASIS_FUNCTIONS = {"bs", "cc", "cr", "cs", "poly"}
_ARITHMETIC_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.UAdd: "pos",
}
_LOGICAL_OPERATORS = {ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.Invert: "invert"}
_ARITHMETIC_METHODS = {
    "add",
    "sub",
    "subtract",
    "mul",
    "multiply",
    "div",
    "divide",
    "truediv",
    "floordiv",
    "mod",
    "pow",
}
_QUOTED_PATTERN = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


@stored("Factor")
class Factor(NamedTuple):
    """A column, or an expression in columns."""

    name: str
    features: tuple[Any, ...]
    code: str | None = None  # Python, in _columns[i] and _state[j]; None for a bare column
    n_states: int = 0  # Number of stateful transforms.
    is_categorical: bool = False  # whether it is C(column)


class Categories(NamedTuple):
    """The value of ``C(...)`` in a formula."""

    data: Any
    contrasts: Any = None
    levels: Any = None


def make_term_count_error(name: str, count_text: str) -> ValueError:
    return ValueError(
        f"{name} has {count_text} terms; at most {MAX_TERMS} are fitted without a penalty. Pass a "
        "penalised scikit-learn estimator instead."
    )


def _get_dtype_kind(value: Any) -> str:
    """Return the dtype kind of an array or Series, or "O" for any other value."""
    return str(value.dtype.kind) if getattr(value, "ndim", 0) else "O"


def _apply_arithmetic(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Call ``function`` with booleans as 0 and 1, and integers as floats, which do not wrap around."""
    float_dtypes = [operand.dtype for operand in operands if _get_dtype_kind(operand) == "f"]
    dtype_by_kind = {"b": np.result_type(*float_dtypes or [float]), "i": float, "u": float}
    converted = (
        x.astype(dtype_by_kind[kind]) if (kind := _get_dtype_kind(x)) in dtype_by_kind else x for x in operands
    )
    return function(*converted, **options)


def _apply_logical(function: Callable[..., Any], *operands: Any) -> Any:
    """Call ``function``, and raise where it would operate on the bits of a number."""
    accepts_indicators = function in (operator.and_, operator.or_)
    for operand in operands:
        is_indicator = accepts_indicators and np.ndim(operand) > 0 and np.isin(operand, [0, 1]).all()
        if np.asarray(operand).dtype.kind != "b" and not is_indicator:
            raise TypeError(
                "a power is written **, not ^."
                if function is operator.xor
                else "&, | and ~ take conditions in parentheses, as in (age > 65) & ~(smoker == 1)."
            )
    return function(*(operand.astype(bool) if np.ndim(operand) else operand for operand in operands))


def _apply_transform(transform: Callable[..., Any], data: Any, *arguments: Any, **options: Any) -> Any:
    """Call a stateful transform in double precision."""
    return transform(data.astype(float) if _get_dtype_kind(data) in "biuf" else data, *arguments, **options)


def _drop_categories(data: Any) -> Any:
    """Return a categorical's values. pandas maps it to a categorical only if the mapping is injective."""
    return data.astype(object).infer_objects() if is_categorical(data) else data


def _is_accessor(node: ast.expr, attribute: str) -> bool:
    """Return whether ``node`` is a pandas accessor that has ``attribute``, as in ``x.cat.codes``."""
    return (
        isinstance(node, ast.Attribute)
        and node.attr in ("cat", "str")
        and hasattr(getattr(pd.Series, node.attr), attribute)
    )


def _is_named(node: ast.expr, names: Container[str]) -> bool:
    """Return whether ``node`` starts with one of ``names``, as ``Sum()`` or ``contr.sum`` does."""
    return ast.unparse(node).partition("(")[0].partition(".")[0] in names


def _make_call_node(helper: str, function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper), [ast.parse(function, mode="eval").body, *arguments])


@cache
def _get_formula_functions() -> dict[str, Any]:
    """Return the namespace of a formula, excluding the table's columns."""
    # lag reads other rows, hashed has no named levels, and Q is resolved in parsing.
    transforms = {name: func for name, func in TRANSFORMS.items() if name not in ("lag", "hashed", "Q")}
    # Held-out rows fall outside the training range in most splits. R also extrapolates.
    b_splines = partial(TRANSFORMS["bs"], extrapolation="extend")
    return transforms | _TYPES | {"abs": abs, "round": round, "bs": b_splines, "C": Categories}


# Stored code names these helpers, so a change of meaning needs a new name.
_HELPERS = {
    "_operator": operator,
    "_arithmetic": _apply_arithmetic,
    "_logical": _apply_logical,
    "_transform": _apply_transform,
    "_values": _drop_categories,
}


class _ExpressionRewriter(ast.NodeTransformer):
    """Replace column names by indices, make arithmetic numeric, and pass each transform its state."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self.features: list[Any] = []
        self.n_states = 0

    def _make_column_node(self, feature: Any) -> ast.expr:
        if feature not in self.features:
            self.features.append(feature)
        return ast.parse(f"_columns[{self.features.index(feature)}]", mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._make_column_node(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Treat a dotted name, such as ``wt.loss`` or ``age.cat`` in data from R, as a column name."""
        parts = ast.unparse(node).split(".")
        if parts[0] == "np" and hasattr(np, parts[1]) and all(map(str.isidentifier, parts)):
            return node
        if _is_accessor(node.value, node.attr) or not all(map(str.isidentifier, parts)):
            node.value = self._visit_receiver(node.value, node.attr)
            return node
        return self._make_column_node(".".join(parts))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        node.value, node.slice = self._visit_receiver(node.value, "__getitem__"), self.visit(node.slice)
        return node

    def _visit_receiver(self, node: ast.expr, attribute: str) -> Any:
        """Visit the object whose ``attribute`` is read."""
        if ast.unparse(node) == "np" and hasattr(np, attribute):
            return node
        return self.generic_visit(node) if _is_accessor(node, attribute) else self.visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._rewrite_operator(node, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._rewrite_operator(node, node.operand)

    def _rewrite_operator(self, node: ast.BinOp | ast.UnaryOp, *operands: ast.expr) -> ast.expr:
        if name := _ARITHMETIC_OPERATORS.get(type(node.op)):
            return _make_call_node("_arithmetic", f"_operator.{name}", *operands)
        if name := _LOGICAL_OPERATORS.get(type(node.op)):
            return _make_call_node("_logical", f"_operator.{name}", *operands)
        return node

    def _rewrite_ufunc(self, call: ast.Call, ufunc: Any) -> ast.Call:
        if not isinstance(ufunc, np.ufunc):
            return call
        if len(call.args) > ufunc.nin:  # numpy would use the extra argument as the output array.
            raise ValueError(
                f"{self.model_name} passes {len(call.args)} arguments to {ast.unparse(call.func)}(), "
                f"which takes {ufunc.nin}. Nest the calls."
            )
        if ufunc.__name__.startswith(("bitwise", "invert")) or ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
            return call  # These preserve booleans and cannot overflow.
        return ast.Call(ast.Name("_arithmetic"), [call.func, *call.args], call.keywords)

    def _rewrite_method(self, call: ast.Call, method: ast.Attribute) -> ast.expr:
        is_numpy = ast.unparse(method.value) == "np" and hasattr(np, method.attr)
        method.value = self._visit_receiver(method.value, method.attr)  # A method name is not part of a column name.
        self._visit_arguments(call)
        operands = call.args[:1] if is_numpy else [method.value]
        if method.attr in _MISSING_VALUE_FUNCTIONS and any(
            re.fullmatch(r"_columns\[\d+]", ast.unparse(x)) for x in operands
        ):
            raise ValueError(
                f"{self.model_name} calls {method.attr}() on a column, but a formula is evaluated only on rows "
                "without missing values. Compute that term as a column of X."
            )
        if is_numpy:
            return self._rewrite_ufunc(call, getattr(np, method.attr))
        if method.attr in _ARITHMETIC_METHODS or method.attr.removeprefix("r") in _ARITHMETIC_METHODS:
            function = f"lambda x, *args, **options: x.{method.attr}(*args, **options)"
            rewritten = _make_call_node("_arithmetic", function, method.value, *call.args)
            rewritten.keywords = call.keywords
            return rewritten
        if method.attr in ("map", "replace") and not ast.unparse(method.value).endswith(".str"):
            method.value = ast.Call(ast.Name("_values"), [method.value])
            return ast.Call(ast.Attribute(call, "infer_objects"))
        return call

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute):
            return self._rewrite_method(node, node.func)
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        function = node.func.id
        if function == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._make_column_node(node.args[0].value)
        if function in SPECIAL_FUNCTIONS:
            raise ValueError(
                f"{self.model_name} calls {function}(), which must be a whole term of a logistic or Cox regression's "
                "formula. For an effect that differs between strata, write x:C(sex) + strata(sex)."
            )
        if function not in _get_formula_functions():
            raise ValueError(
                f"{self.model_name} calls {function}(), which is not supported. Formulas have "
                "numpy as np, splines (cr, bs, cc), poly, center, scale, log, exp, I and C. "
                "Compute anything else as a column of X."
            )
        if function in _BASIS_FUNCTIONS:
            self._check_basis_size(node)
        self._visit_arguments(node)
        if function == "exp10":  # formulaic's computes x**10, which models stored by 0.2.0 still use.
            return _make_call_node("_arithmetic", "_operator.pow", ast.Constant(10), *node.args)
        if getattr(TRANSFORMS.get(function), "__is_stateful_transform__", False):
            state = ast.parse(f"_state[{self.n_states}]", mode="eval").body
            node.keywords.append(ast.keyword("_state", state))
            self.n_states += 1
            return ast.Call(ast.Name("_transform"), [node.func, *node.args], node.keywords)
        return self._rewrite_ufunc(node, TRANSFORMS.get(function))

    def _visit_arguments(self, call: ast.Call) -> None:
        """Visit the arguments. A name is a contrast or a type only where the function expects one."""
        function = call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)

        def visit_argument(key: int | str | None, argument: ast.expr) -> Any:
            is_contrast = function == "C" and key in (1, "contrasts") and _is_named(argument, _CONTRASTS)
            expects_type = key == "dtype" or (function, key) in _TYPE_ARGUMENTS
            return argument if is_contrast or (expects_type and _is_named(argument, _TYPES)) else self.visit(argument)

        call.args = [visit_argument(index, argument) for index, argument in enumerate(call.args)]
        for keyword in call.keywords:
            keyword.value = visit_argument(keyword.arg, keyword.value)

    def _check_basis_size(self, basis: ast.Call) -> None:
        sizes = [*basis.args[1:2], *(k.value for k in basis.keywords if k.arg in ("df", "degree"))]
        for size in sizes:
            value = size.value if isinstance(size, ast.Constant) else None
            if isinstance(value, int) and value > MAX_TERMS + 1:
                raise make_term_count_error(self.model_name, f"over {MAX_TERMS}")


def _parse_expression(expression: str) -> ast.Expression:
    source = _QUOTED_PATTERN.sub(lambda match: match[1] or f"Q({match[2]!r})", expression)
    return ast.parse(source.strip(), mode="eval")


def parse_special_call(model_name: str, expression: str) -> tuple[str, list[Factor]] | None:
    """Return the function and the factors of a call of ``strata`` or ``offset``, or None for another expression."""
    call = _parse_expression(expression).body
    if not isinstance(call, ast.Call) or (function := ast.unparse(call.func)) not in SPECIAL_FUNCTIONS:
        return None
    if call.keywords or not call.args or (function == "offset" and len(call.args) > 1):
        expected = "one expression" if function == "offset" else "one or more columns"
        raise ValueError(f"{model_name} has {expression}, but {function}() takes {expected}, and no keyword.")
    factors = [parse_factor(model_name, ast.unparse(argument)) for argument in call.args]
    names = [str(factor.features[0]) if factor.code is None else factor.name for factor in factors]
    if function == "strata":
        factors = [f if f.name.startswith("C(") else parse_factor(model_name, f"C({f.name})") for f in factors]
        names = [str(f.features[0]) if f.is_categorical else name for f, name in zip(factors, names, strict=True)]
    return function, [factor._replace(name=name) for factor, name in zip(factors, names, strict=True)]


def parse_factor(model_name: str, expression: str) -> Factor:
    rewriter = _ExpressionRewriter(model_name)
    code = ast.unparse(rewriter.visit(_parse_expression(expression)))
    features = tuple(rewriter.features)
    if not features:
        raise ValueError(f"{model_name} has the term {expression}, which uses no column.")
    if code == "_columns[0]":
        return Factor(expression, features)
    as_labels = len(features) == 1 and code.startswith(("C(_columns[0])", "C(_columns[0],"))
    return Factor(expression, features, code, rewriter.n_states, as_labels)


@lru_cache(maxsize=MAX_TERMS)
def _compile_expression(code: str) -> CodeType:
    return compile(code, "<formula>", "eval")


def evaluate_expression(code: str, columns: Sequence[Any], state: Sequence[dict[str, Any]]) -> Any:
    """Evaluate a factor's code. Transforms fit an empty ``state`` and reuse a populated one."""
    return eval(_compile_expression(code), _get_formula_functions() | _HELPERS | {"_columns": columns, "_state": state})
