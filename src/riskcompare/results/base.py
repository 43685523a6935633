"""Base classes of results: immutability, printing, value equality, pickling and long frames."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
lazy import pandas as pd

from .. import formatting as fmt
from ..docstrings import fill_docstring
from ..stored import frozen as frozen
lazy from ..plots.html_report import write_report
lazy from ..report import small_results
lazy from .export import export_result
lazy from .frames import LongFrame

if TYPE_CHECKING:
    from .estimates import Estimate, HypothesisTest


def _freeze_mapping(mapping: Mapping[Any, Any]) -> Mapping[Any, Any]:
    return frozendict({k: _freeze_mapping(v) if isinstance(v, dict) else v for k, v in mapping.items()})


def freeze_mappings(result: object) -> None:
    """Replace each dict field by a frozendict: the ``__post_init__`` of a result with one."""
    state = vars(result)
    state |= {name: _freeze_mapping(v) for name, v in state.items() if isinstance(v, dict)}


def values_equal(left: Any, right: Any) -> bool:
    """Return whether two values are recursively equal, with NaN equal to NaN."""
    if isinstance(left, float | np.ndarray):
        return right is not None and np.array_equal(left, right, equal_nan=True)
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(values_equal, left, right, strict=True))
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(values_equal(left[key], right[key]) for key in left)
    return bool(left == right)


class Result:
    """Base class with text and HTML representations and value equality (NaN equals NaN)."""

    def _build_blocks(self) -> list[fmt.Block]:
        return small_results.build_blocks(self)

    def __repr__(self) -> str:
        return fmt.render_text(self._build_blocks())

    def _repr_html_(self) -> str:
        return fmt.render_html(self._build_blocks())

    def to_dict(self) -> dict[str, Any]:
        """Return the documented attributes, recursively, as the types of strict JSON.

        ``"format"`` is the version of the layout, and ``"type"`` is each result's class. NaN is None, and the
        infinities are ``"Infinity"`` and ``"-Infinity"``. A note is ``{"kind", "text"}``. A frame is ``{"index",
        "columns", "data"}``. Keys are strings, and a tuple key is nested. The conversion is one-way: to store a
        result, pickle it.
        """
        return export_result(self)

    def __eq__(self, other: object) -> bool:
        field_names = (field.name for field in fields(self) if field.compare)  # type: ignore[arg-type]
        return type(other) is type(self) and all(
            values_equal(getattr(self, name), getattr(other, name)) for name in field_names
        )


class Reportable(Result):
    """Base class of results with an HTML report. Each registers its content with `plots.html_report.build_page`."""

    @fill_docstring
    def to_html(self, path: str | os.PathLike[str], *, time_unit: str | None = None, subjects: str = "rows") -> None:
        """Write a self-contained HTML file with the conclusion, tables, notes, figures and methods.

        Parameters
        ----------
        path : str or pathlib.Path
            The file to write. An existing file is replaced.
        %(time_unit)s
        %(subjects)s

        Returns
        -------
        None
            The file has no scripts, and loads no other file.

        Raises
        ------
        %(text_errors)s
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     study.to_html(f"{directory}/report.html")
        """
        write_report(self, path, time_unit, subjects)


class Row(NamedTuple):
    """One row of a long table: an estimate and the name of its part of the measure."""

    part: str
    value: Estimate


JOINT_TEST_PART = "test"  # the part of `Comparison.likelihood_ratio` in a long table


def build_long_frame(rows: Iterable[Row], nested_tests: Iterable[tuple[str, HypothesisTest]] = ()) -> pd.DataFrame:
    """Return a row for each estimate, then for each (part, test of added terms), with its statistic as the estimate."""
    records: list[tuple[object, ...]] = [
        (
            *(estimate.measure, part, estimate.cutoffs[0] if len(estimate.cutoffs) == 1 else math.nan),
            *(estimate.estimate, estimate.se, *estimate.ci, estimate.pvalue, estimate.method),
        )
        for part, estimate in rows
    ]
    for part, test in nested_tests:
        method = f"{test.method}, {test.df} df"
        records.append(("likelihood_ratio", part, math.nan, test.statistic, *[math.nan] * 3, test.pvalue, method))
    numeric_columns = ["estimate", "se", "ci_low", "ci_high", "pvalue"]
    return LongFrame(records, columns=["measure", "part", "cutoff", *numeric_columns, "method"])


def build_curve_frame(labels: Mapping[str, Any], curves: Mapping[str, Any], method: str, **limits: Any) -> pd.DataFrame:
    """Return ``curves`` in long format, with ``labels`` as columns that identify the points."""
    inference_columns = dict.fromkeys(("se", "ci_low", "ci_high", "pvalue"), math.nan) | limits
    frames = [
        pd.DataFrame({"curve": name, **labels, "estimate": values, **inference_columns, "method": method})
        for name, values in curves.items()
    ]
    return pd.concat(frames, ignore_index=True)


def collect_notes(rows: Iterable[Row]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for row in rows for note in row.value.notes))


class Estimates(Result):
    """Base class of results that consist of a sequence of estimates."""

    def _iter_rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def __float__(self) -> float:
        raise TypeError(
            f"A {type(self).__name__} has several estimates, so it is not a number. Select one attribute or, for "
            "scikit-learn, use riskcompare.make_scorer."
        )

    def __mul__(self, factor: float) -> float:
        """Return a float. scikit-learn's scorers multiply a metric by its sign, and require a number."""
        return float(self) * factor

    __rmul__ = __mul__

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per estimate.

        The columns are ``measure``, ``part``, ``cutoff``, ``estimate``, ``se``, ``ci_low``,
        ``ci_high``, ``pvalue`` and ``method``.
        """
        return build_long_frame(self._iter_rows())
