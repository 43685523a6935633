"""Number formatting, and rendering of tables and paragraphs as text or HTML."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from itertools import accumulate, takewhile
from typing import NamedTuple, Self, SupportsInt

WIDTH = 88
_MIN_LABEL_WIDTH = 16
_P_VALUE_PATTERN, _SPACE_PLACEHOLDER = re.compile(r"\bp [<=] "), "\0"  # never broken across lines
UNDEFINED = "n/a"


def choose_decimals(*values: float, min_decimals: int = 3) -> int:
    """Return the decimals needed for two significant digits of the largest value."""
    magnitudes = [abs(v) for v in values if math.isfinite(v)]
    # Without an interval, a tiny value is indistinguishable from a solver's error around 0.
    if max(magnitudes, default=0.0) < (1e-15 if len(magnitudes) > 1 else 1e-9):
        return min_decimals
    return max(min_decimals, 1 - math.floor(math.log10(max(magnitudes))))


def format_number(value: float, decimals: int = 3) -> str:
    if math.isnan(value):
        return UNDEFINED
    # A limit just below 0 keeps its sign, as that decides the test. Rounding error does not.
    return f"{0.0 if abs(value) < 10.0 ** -(decimals + 6) else value:.{decimals}f}"


def format_with_interval(value: float, low: float, high: float, decimals: int | None = None) -> str:
    """Format as ``0.306 (0.184 to 0.429)``, or as `value` alone if a limit is NaN."""
    digits = choose_decimals(value, low, high) if decimals is None else decimals
    if math.isnan(low) or math.isnan(high):
        return format_number(value, digits)
    return f"{format_number(value, digits)} ({format_number(low, digits)} to {format_number(high, digits)})"


MIN_PRINTED_PVALUE = 0.001


def format_pvalue(p: float) -> str:
    if math.isnan(p):
        return ""
    return "<0.001" if p < MIN_PRINTED_PVALUE else f"{p:.3f}"


def format_pvalue_clause(p: float) -> str:
    """Format as ``p = 0.031`` or ``p < 0.001``."""
    return "p < 0.001" if p < MIN_PRINTED_PVALUE else f"p = {format_number(p)}"


def format_percent(proportion: float) -> str:
    return f"{100 * proportion:.10g}%"


def format_count(value: float) -> str:
    """Format a row count, with one decimal if weighting made it fractional."""
    return f"{value:,.0f}" if round(value, 6) == round(value) else f"{value:,.1f}"


def pluralize(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def join_with_and(items: Iterable[str]) -> str:
    """Join `items` as ``a``, ``a and b``, or ``a, b and c``."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def truncate_text(text: str, max_length: int | None) -> str:
    return text if max_length is None or len(text) <= max_length else f"{text[: max_length - 3]}..."


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_values(values: Iterable[object], max_items: int = 8) -> str:
    """Join the reprs of the first `max_items` values, for an error message."""
    items = list(values)
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(repr(item) for item in items[:max_items]) + suffix


def format_rows(indices: Iterable[SupportsInt]) -> str:
    """Name rows by their 0-based positions, for an error message."""
    positions = sorted(set(map(int, indices)))
    return f"{pluralize(len(positions), 'row')} (position{'s' * (len(positions) > 1)} {format_values(positions)})"


def format_cutoffs(cutoffs: Sequence[float]) -> list[str]:
    """Format `cutoffs` with the fewest significant digits (at least 4) that are distinct."""
    for digits in range(4, 18):
        texts = [f"{c:.{digits}g}" for c in cutoffs]
        if len(set(texts)) == len(texts):
            break
    return texts


class Table(NamedTuple):
    """A table of strings. Columns not indexed by `left_aligned` are right-aligned."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_aligned: tuple[int, ...] = (0,)
    groups: Sequence[tuple[str, int]] = ()  # (heading, column span) pairs above the header


class Bullets(NamedTuple):
    title: str
    items: Sequence[str]


class AttachedParagraph(NamedTuple):
    """A paragraph that follows the block above it without a blank line."""

    text: str


type Block = str | AttachedParagraph | Table | Bullets


def _get_group_spans(table: Table) -> list[tuple[str, range]]:
    ends = accumulate(span for _, span in table.groups)
    return [(name, range(end - n, end)) for (name, n), end in zip(table.groups, ends, strict=True)]


def _select_columns(table: Table, column_indices: Sequence[int]) -> Table:
    header, *rows = ([row[i] for i in column_indices] for row in (table.header, *table.rows))
    left = tuple(j for j, i in enumerate(column_indices) if i in table.left_aligned)
    groups = [(name, n) for name, span in _get_group_spans(table) if (n := sum(i in span for i in column_indices))]
    return Table(table.title, header, rows, left, groups)


def drop_empty_columns(table: Table) -> Table:
    columns = range(len(table.header))
    return _select_columns(table, [i for i in columns if any(row[i] for row in table.rows)])


def _compute_column_widths(table: Table, gap: int) -> list[int]:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    for name, span in _get_group_spans(table):
        required_width = len(f"- {name} -" if name and len(span) > 1 else name)
        widths[span[0]] += max(required_width + gap - sum(widths[i] + gap for i in span), 0)
    return widths


def _compute_excess_width(table: Table, gap: int) -> int:
    return sum(_compute_column_widths(table, gap)) + gap * (len(table.header) - 1) - WIDTH


def fits_width(table: Table) -> bool:
    return _compute_excess_width(table, 1) <= 0


def _align_columns(table: Table, gap: int) -> list[str]:
    widths, separator = _compute_column_widths(table, gap), " " * gap
    group_headings = [
        f" {name} ".center(span_width, "-") if name and len(span) > 1 else name.rjust(span_width)
        for name, span in _get_group_spans(table)
        for span_width in [sum(widths[i] + gap for i in span) - gap]
    ]
    rows = [
        [
            cell.ljust(width) if i in table.left_aligned else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in (table.header, *table.rows)
    ]
    return [separator.join(row).rstrip() for row in (group_headings, *rows) if "".join(row).strip()]


def compute_label_width(table: Table) -> int:
    """Return the width that the other columns leave for the first."""
    return WIDTH - sum(width + 2 for width in _compute_column_widths(table, 2)[1:])


def wrap_labels(table: Table, width: int, *, align_top: bool = False) -> Table:
    """Wrap the first column. The other cells are on a label's last line or, with `align_top`, its first."""
    rows = []
    for label, *cells in table.rows:
        indent = " " * (len(label) - len(label.lstrip(" ")) if align_top else 0)
        lines = textwrap.wrap(label, width, subsequent_indent=f"{indent} ") or [""]
        cell_index = 0 if align_top else len(lines) - 1
        rows += [[line, *(cells if i == cell_index else [""] * len(cells))] for i, line in enumerate(lines)]
    return table._replace(rows=rows)


def _render_table_lines(table: Table) -> list[str]:
    """Render `table` within `WIDTH`: reduce the gap, else wrap labels, else split columns."""
    excess, columns = _compute_excess_width(table, 2), range(len(table.header))
    if fits_width(table):
        return _align_columns(table, 2 if excess <= 0 else 1)
    available_width = compute_label_width(table)
    if 0 in table.left_aligned and available_width >= _MIN_LABEL_WIDTH:
        return _align_columns(wrap_labels(table, available_width), 2)
    label_columns = [*takewhile(table.left_aligned.__contains__, columns)]
    value_columns = columns[len(label_columns) :]
    if len(value_columns) < 2:
        max_length = WIDTH // len(columns) - 2
        header, *rows = ([truncate_text(c, max_length) for c in row] for row in (table.header, *table.rows))
        return _align_columns(Table(table.title, header, rows, table.left_aligned), 2)
    half = (len(value_columns) + 1) // 2
    halves = (
        _select_columns(table, [*label_columns, *half_columns])
        for half_columns in (value_columns[:half], value_columns[half:])
    )
    return [line for part in halves for line in _render_table_lines(part)]


def _wrap_text(text: str, initial_indent: str = "") -> str:
    indent = " " * len(initial_indent)
    protected_text = _P_VALUE_PATTERN.sub(lambda match: match[0].replace(" ", _SPACE_PLACEHOLDER), text)
    return textwrap.fill(
        protected_text, WIDTH, initial_indent=initial_indent, subsequent_indent=indent, break_on_hyphens=False
    ).replace(_SPACE_PLACEHOLDER, " ")


def render_text(blocks: Iterable[Block]) -> str:
    parts: list[str] = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(_wrap_text(block))
            continue
        if isinstance(block, AttachedParagraph):
            parts[-1:] = ["\n".join([*parts[-1:], _wrap_text(block.text)])]
            continue
        if isinstance(block, Table):
            lines = _render_table_lines(block)
        else:
            lines = [_wrap_text(item, "- ") for item in block.items]
        if lines:
            parts.append("\n".join([_wrap_text(block.title), *lines] if block.title else lines))
    return "\n\n".join(parts)


def disable_mathjax(html: str) -> str:
    """Wrap `html` so that notebooks do not typeset text between dollar signs."""
    html = html.replace("$", "<span>$</span>")
    return f'<div class="riskcompare tex2jax_ignore mathjax_ignore">{html}</div>'


def _render_html_row(cells: Sequence[str], left: tuple[int, ...], tag: str) -> str:
    # The only colour is a translucent grey, so the table inherits the page's theme.
    border_width = "2px" if tag == "th" else "1px"
    style = f"padding:.2em .7em;border-bottom:{border_width} solid #8884;white-space:pre"
    row = "".join(
        f'<{tag} style="{style};text-align:{"left" if i in left else "right"}">{escape(cell)}</{tag}>'
        for i, cell in enumerate(cells)
    )
    return f"<tr>{row}</tr>"


def render_html(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, str | AttachedParagraph):
            parts.append(f"<p>{escape(block if isinstance(block, str) else block.text)}</p>")
            continue
        if isinstance(block, Table):
            group_cells = "".join(
                f'<th colspan="{span}" style="text-align:center">{escape(name)}</th>' for name, span in block.groups
            )
            head = (group_cells and f"<tr>{group_cells}</tr>") + _render_html_row(
                block.header, block.left_aligned, "th"
            )
            rows = "".join(_render_html_row(row, block.left_aligned, "td") for row in block.rows)
            body = (
                '<div style="overflow-x:auto"><table style="border-collapse:collapse;margin:0;'
                'color:inherit;table-layout:auto;font-variant-numeric:tabular-nums">'
                f"<thead>{head}</thead><tbody>{rows}</tbody></table></div>"
            )
        elif block.items:
            items = "".join(f"<li>{escape(item)}</li>" for item in block.items)
            body = f'<ul style="margin:0">{items}</ul>'
        else:
            continue
        parts.append(f'<p style="margin:1em 0 .3em;font-weight:600">{escape(block.title)}</p>')
        parts.append(body)
    return disable_mathjax("".join(parts))


class Text(str):
    """A string whose repr has no quotes, and which renders as HTML in a notebook."""

    html: str

    def __new__(cls, text: str, html: str | None = None) -> Self:
        self = super().__new__(cls, text)
        self.html = html or render_html(filter(None, text.splitlines()))
        return self

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def render_document(blocks: Sequence[Block]) -> Text:
    return Text(render_text(blocks), render_html(blocks))
