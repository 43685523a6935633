"""pandas subclasses that keep NaN cutoffs in groupings and escape text on export."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

lazy import pandas as pd

from .. import formatting as fmt
from ..stored import stored


@stored("LongFrame", by_state=True)
class LongFrame(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame in which a ``cutoff`` of NaN is a valid group key.

    Most measures have no cut-off, and pandas would drop their rows from every grouping.
    """

    @property
    def _constructor(self) -> type[LongFrame]:
        return LongFrame

    def groupby(self, *args: Any, dropna: bool = False, **kwargs: Any) -> Any:
        return super().groupby(*args, dropna=dropna, **kwargs)

    def value_counts(self, *args: Any, dropna: bool = False, **kwargs: Any) -> Any:
        return super().value_counts(*args, dropna=dropna, **kwargs)

    def pivot_table(self, values: Any = None, *args: Any, **kwargs: Any) -> Any:
        # Its dropna=False would also add every combination of labels that does not occur.
        sentinels = {} if isinstance(values, str) and values == "cutoff" else {"cutoff": -math.inf}
        table = pd.DataFrame(self).fillna(sentinels).pivot_table(values, *args, **kwargs)
        return table.rename(index={-math.inf: math.nan}, columns={-math.inf: math.nan})


_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
# "ci_low", "<0.001" and "A & B" are not Markdown syntax, so they stay unescaped for readability.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|$~^]|(?<![^\W_])_|_(?![^\W_])")
_ENTITY_START = re.compile(r"&(?=#?\w+;)")
_TAG_START = re.compile(r"<(?=[A-Za-z/!?]|\S+>)")
_FORMULA_START = re.compile(r"\s*[-+=@]")


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _escape_markdown(text: str) -> str:
    text = _TAG_START.sub("&lt;", _ENTITY_START.sub("&amp;", text))
    return "<br>".join(_MARKDOWN_SPECIAL.sub(r"\\\g<0>", text).splitlines())


def _escape_csv(text: str) -> str:
    return f"'{text}" if _FORMULA_START.match(text) else text


def _find_text_columns(frame: pd.DataFrame) -> list[int]:
    return [j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]


def _escape_frame(frame: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    """Return a base DataFrame copy with ``escape`` applied to cells, labels and axis names."""

    def escape_value(value: object) -> object:
        return escape(value) if isinstance(value, str) else value

    escaped = pd.DataFrame(frame).rename(index=escape_value, columns=escape_value)
    escaped = escaped.rename_axis(index=escape_value, columns=escape_value)
    for column_index in _find_text_columns(escaped):
        escaped.isetitem(
            column_index, pd.Series(map(escape_value, escaped.iloc[:, column_index]), escaped.index, dtype=object)
        )
    return escaped


def _collect_strings(frame: pd.DataFrame) -> set[str]:
    strings: set[str] = set()
    _escape_frame(frame, lambda text: strings.add(text) or text)  # type: ignore[func-returns-value]
    return strings


@contextmanager
def _suppress_formulas(writer: pd.ExcelWriter, sheet_name: str, texts: set[str]) -> Iterator[None]:
    """Write ``texts`` as string cells within this context. Other formulas are unaffected."""
    if writer.engine == "xlsxwriter":
        sheet = writer.sheets.get(sheet_name) or writer.book.add_worksheet(sheet_name)
        handlers = dict(sheet.write_handlers)
        sheet.add_write_handler(str, lambda _, *cell: sheet.write_string(*cell) if cell[2] else None)
        yield
        sheet.write_handlers = handlers
    elif writer.engine == "openpyxl":
        existing_sheets = set(writer.sheets)
        yield
        (written_sheet,) = set(writer.sheets) - existing_sheets or {sheet_name}  # if_sheet_exists="new" renames it
        for row in writer.sheets[written_sheet].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e") and cell.value in texts:  # a formula, or "#N/A"
                    cell.data_type, cell.quotePrefix = "s", True
    else:  # OpenDocument text is never a formula
        yield


@stored("TextFrame", by_state=True)
class TextFrame(LongFrame):
    """A DataFrame that escapes its text for LaTeX, Markdown, spreadsheets and notebooks.

    pandas would pass "95% CI" to LaTeX as the start of a comment, and "=1+1" to Excel as a
    formula. Numeric values are unchanged. ``escape=False`` disables escaping.
    """

    @property
    def _constructor(self) -> type[TextFrame]:
        return TextFrame

    def _to_base_frame(self, escape: Callable[[str], str] | None, columns: Any = None) -> pd.DataFrame:
        frame = pd.DataFrame(self if columns is None else self[list(columns)])
        return frame if escape is None else _escape_frame(frame, escape)

    def to_latex(self, *args: Any, columns: Any = None, escape: bool = True, **kwargs: Any) -> Any:
        frame = self._to_base_frame(_escape_latex if escape else None, columns)
        return frame.to_latex(*args, escape=False, **kwargs)

    def to_csv(self, *args: Any, columns: Any = None, escape: bool = True, **kwargs: Any) -> Any:
        """Write CSV, with an apostrophe before text that a spreadsheet would parse as a formula."""
        return self._to_base_frame(_escape_csv if escape else None, columns).to_csv(*args, **kwargs)

    def to_markdown(self, *args: Any, index: bool = True, escape: bool = True, **kwargs: Any) -> Any:
        frame = self._to_base_frame(_escape_markdown if escape else None)
        # tabulate would print a label of several levels as a tuple, with backslashes doubled.
        if frame.columns.nlevels > 1:
            frame = frame.set_axis([", ".join(map(str, label)) for label in frame], axis=1)
        if index:
            names = ["" if name is None else name for name in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
        options = {"disable_numparse": _find_text_columns(frame) if len(frame) else True} | kwargs
        return frame.astype(object).to_markdown(*args, index=False, **options)

    def to_excel(self, excel_writer: Any, sheet_name: str = "Sheet1", **kwargs: Any) -> None:
        if isinstance(excel_writer, pd.ExcelWriter):
            with _suppress_formulas(excel_writer, sheet_name, _collect_strings(self)):
                pd.DataFrame(self).to_excel(excel_writer, sheet_name=sheet_name, **kwargs)
            return
        writer_options = {k: kwargs.pop(k, None) for k in ("engine", "storage_options", "engine_kwargs")}
        with pd.ExcelWriter(excel_writer, **writer_options) as writer:
            self.to_excel(writer, sheet_name, **kwargs)

    def _repr_html_(self) -> str:
        return fmt.disable_mathjax(self.to_html())


@stored("TextSeries", by_state=True)
class TextSeries(pd.Series):  # type: ignore[misc]
    """A Series that is exported as a `TextFrame`."""

    @property
    def _constructor(self) -> type[TextSeries]:
        return TextSeries

    @property
    def _constructor_expanddim(self) -> type[TextFrame]:
        return TextFrame

    def to_latex(self, *args: Any, **kwargs: Any) -> Any:
        return self.to_frame().to_latex(*args, **kwargs)

    def to_csv(self, *args: Any, **kwargs: Any) -> Any:
        return self.to_frame().to_csv(*args, **kwargs)

    def to_excel(self, *args: Any, **kwargs: Any) -> None:
        self.to_frame().to_excel(*args, **kwargs)
