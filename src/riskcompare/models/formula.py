"""Formulas and lists of columns, as terms that are products of factors.

formulaic parses a formula and supplies its transforms. The result is plain data, which can be
stored, and evaluated without parsing again.

References
----------
Wilkinson GN, Rogers CE (1973). Symbolic description of factorial models for analysis of variance.
Applied Statistics 22, 392-399.
"""

import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

lazy from formulaic import Formula, SimpleFormula
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser import DefaultFormulaParser

from ..formatting import format_values
from .expressions import MAX_TERMS, Factor, make_term_count_error, parse_factor, parse_special_call

_MASKABLE_PATTERN = re.compile(r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`(?P<name>[^`]+)`|[\w.]+""")
_PLACEHOLDER_PATTERN = re.compile(r"'?_masked_\d+_'?")
_MAX_EXPANDED_TERMS = 200_000  # formulaic expands this many terms in about a second.


type Term = tuple[Factor, ...]


def build_column_terms(name: str, features: Sequence[Any]) -> tuple[Term, ...]:
    if len(features) > MAX_TERMS:
        raise make_term_count_error(name, f"at least {len(features):,}")
    for feature in features:
        if not isinstance(feature, Hashable):
            raise TypeError(f"{name} must list column names; found a {type(feature).__name__}.")
    if duplicates := [feature for feature, count in Counter(features).items() if count > 1]:
        raise ValueError(f"{name} lists {format_values(duplicates)} more than once.")
    return tuple((Factor(str(feature), (feature,)),) for feature in features)


class _MaskedFormula:
    """A formula with placeholders for the names and strings that formulaic's parser would alter.

    That parser drops the backticks of keywords, normalises Unicode, and counts brackets in strings.
    """

    def __init__(self, formula: str) -> None:
        self._placeholders: dict[str, str] = {}
        self.text = _MASKABLE_PATTERN.sub(self._mask_token, formula)
        self._sources = {placeholder: source for source, placeholder in self._placeholders.items()}

    def _mask_token(self, match: re.Match[str]) -> str:
        placeholder = f"_masked_{len(self._placeholders)}_"
        if text := match["text"]:
            if "\\" in text or set(text).isdisjoint("()[]{}`"):
                return text
            return self._placeholders.setdefault(repr(text[1:-1]), repr(placeholder))
        name = match["name"] or match[0]
        if unicodedata.is_normalized("NFKC", name):
            if not match["name"]:
                return name
            if name.isidentifier() and not keyword.iskeyword(name):
                return f" {name} "
        return f" {self._placeholders.setdefault(f'`{name}`', placeholder)} "

    def unmask_text(self, text: str) -> str:
        return _PLACEHOLDER_PATTERN.sub(lambda match: self._sources.get(match[0], match[0]), text)


def _get_symbol(node: Any) -> str:
    return str(node.operator.symbol) if hasattr(node, "operator") else ""


def _list_nodes(root: Any, symbols: Container[str] | None = None) -> list[Any]:
    """Return a parse tree's nodes, parents first, descending only through ``symbols`` if given."""
    nodes = [root]
    for node in nodes:  # Iterative, because the tree depth of a sum equals its length.
        if symbols is None or _get_symbol(node) in symbols:
            nodes.extend(getattr(node, "args", ()))
    return nodes


def _describe_lost_term(node: Any) -> str | None:
    """Return the problem and its fix if the operator at ``node`` discards a term as written."""
    symbol = _get_symbol(node)
    if symbol not in ("**", "^", "*", ":", "/", "-"):
        return None
    *left_operands, right = (list(operand.to_terms()) for operand in node.args)
    left = left_operands[0] if left_operands else []
    if symbol == "-":
        summands = _list_nodes(node.args[0], {"+"}) if left_operands else []
        written = [term for summand in summands if not _get_symbol(summand) for term in summand.to_terms()]
        for term in right:
            if str(term) != "1" and (term not in left or term in written):
                return (
                    f"removes the term {term}, which {'it also adds' if term in left else 'is not in the model'}. "
                    "For a difference, write I(a - b); for a column name with a hyphen, write `a-b`."
                )
    elif symbol in ("**", "^"):
        if len(left) == 1:
            return (
                f"has {left[0]}{symbol}{right[0]}, which in a formula is just {left[0]}. "
                f"For a power, write I({left[0]}**{right[0]})."
            )
    elif len(right) == 1 and set(node.to_terms()) <= set(left):
        return f"crosses {right[0]} with itself, which adds no term. For a square, write I({right[0]}**2)."
    return None


def _count_expanded_terms(nodes: Sequence[Any]) -> int:
    """Return the number of terms in the expanded formula, before duplicates are dropped."""
    count_by_node: dict[int, int] = {}
    for node in reversed(nodes):
        operand_counts = [count_by_node[id(operand)] for operand in getattr(node, "args", ())]
        symbol = _get_symbol(node)
        if symbol in ("**", "^") and str(node.args[1]).isdigit():
            term_count = operand_counts[0] ** min(int(str(node.args[1])), MAX_TERMS)
        elif symbol in ("*", ":"):
            term_count = math.prod(operand_counts) + (sum(operand_counts) if symbol == "*" else 0)
        else:
            term_count = max(sum(operand_counts), 1)
        count_by_node[id(node)] = min(term_count, _MAX_EXPANDED_TERMS)
    return count_by_node[id(nodes[0])]


def _parse_formula(name: str, formula: str, masked: _MaskedFormula) -> Any:
    left_side, tilde, right_side = formula.partition("~")
    if not tilde:
        raise TypeError(
            f"{name} is the text {formula!r}, which is not a model. To fit a regression, pass a "
            f"list of column names, [{formula!r}], or a formula, {'~ ' + formula!r}. If that "
            f"column holds a model's risks, pass Fixed({formula!r})."
        )
    if left_side.strip():
        raise ValueError(
            f"{name} must be a one-sided formula such as {'~' + right_side!r}; got {formula!r}. Pass the outcome as y."
        )
    if right_side.strip() == ".":
        raise ValueError(f"{name} must name its columns: '.' could include the outcome.")
    if len(set(right_side.split("+"))) > 2 * MAX_TERMS:  # Checked first, as parsing is slow.
        raise make_term_count_error(name, f"over {MAX_TERMS}")
    try:
        nodes = _list_nodes(DefaultFormulaParser().get_ast(masked.text))
        if _count_expanded_terms(nodes) >= _MAX_EXPANDED_TERMS:
            raise make_term_count_error(name, "too many")
        parsed = Formula(masked.text)
    except (FormulaicError, SyntaxError) as error:
        reason = masked.unmask_text(str(error).partition("\n")[0])
        raise ValueError(f"{name} is not a valid formula ({formula!r}): {reason}") from None
    if not isinstance(parsed, SimpleFormula):
        raise ValueError(f"{name} must be a formula of one part, without '|'; got {formula!r}.")
    if problem := next(filter(None, map(_describe_lost_term, nodes)), None):
        raise ValueError(f"{name} {masked.unmask_text(problem)}")
    return parsed


class FormulaParts(NamedTuple):
    """A formula's terms, and the arguments of its ``strata()`` and ``offset()`` calls."""

    terms: tuple[Term, ...]
    strata: tuple[Factor, ...]
    offsets: tuple[Factor, ...]


def split_formula(name: str, formula: str) -> FormulaParts:
    """Return the parts of ``formula``. Main effects precede interactions, as in R. The intercept is implicit."""
    masked = _MaskedFormula(formula)
    parsed = [term.factors for term in _parse_formula(name, formula, masked)]
    nonconstant_terms = [term for term in parsed if any(f.eval_method.value != "literal" for f in term)]
    if len(nonconstant_terms) == len(parsed):
        raise ValueError(f"{name} removes the intercept, which a risk model needs. Leave out '- 1' or '0 +'.")
    if len(nonconstant_terms) > MAX_TERMS:
        raise make_term_count_error(name, f"at least {len(nonconstant_terms):,}")
    terms, factors = [], {}
    special_factors: dict[str, list[Factor]] = {"strata": [], "offset": []}
    for term in nonconstant_terms:
        is_call = len(term) == 1 and term[0].eval_method.value == "python"
        if is_call and (call := parse_special_call(name, masked.unmask_text(term[0].expr))):
            special_factors[call[0]] += call[1]
        else:
            terms.append(term)
    for factor in dict.fromkeys(factor for term in terms for factor in term):
        source, is_column = masked.unmask_text(factor.expr), factor.eval_method.value == "lookup"
        column = source.strip("`")
        factors[factor.expr] = Factor(column, (column,)) if is_column else parse_factor(name, source)
    strata, offsets = (tuple(dict.fromkeys(arguments)) for arguments in special_factors.values())
    return FormulaParts(tuple(tuple(factors[factor.expr] for factor in term) for term in terms), strata, offsets)
