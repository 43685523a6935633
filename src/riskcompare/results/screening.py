"""The result of screening many markers."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from .. import formatting as fmt
from ..arguments import check_choice, check_count
from ..docstrings import fill_docstring
from ..stored import stored
from ..version import __version__
from .base import Reportable, freeze_mappings, frozen
from .settings import DesignSummary, ModelDescription
lazy from ..plots.screening import plot_forest, plot_volcano
lazy from ..report.screening import build_blocks, build_paragraph, build_table
lazy from .frames import TextFrame


@stored("MarkerResult")
class MarkerResult(NamedTuple):
    """One row of `MarkerScreen.to_frame`."""

    outcome: str
    marker: Hashable
    n: int = 0
    n_events: int = 0
    coefficient: float = math.nan
    se: float = math.nan
    ratio: float = math.nan
    ratio_low: float = math.nan
    ratio_high: float = math.nan
    statistic: float = math.nan
    pvalue: float = math.nan
    pvalue_adjusted: float = math.nan
    delta_c: float = math.nan
    delta_c_se: float = math.nan
    delta_c_low: float = math.nan
    delta_c_high: float = math.nan
    delta_c_pvalue: float = math.nan
    n_test: int = 0
    note: str = ""
    n_permutations: int = 0  # that calibrated `pvalue`; not a column


_HELD_OUT_COLUMNS = ["delta_c_low", "delta_c_high", "delta_c_pvalue", "n_test"]


@stored("ScreenedOutcome")
class ScreenedOutcome(NamedTuple):
    """The base model of one outcome and its rows, for the reports."""

    model: ModelDescription
    design: DesignSummary
    test_design: DesignSummary | None  # of the held-out rows
    is_robust: bool
    entry_horizon: float | None  # With delayed entry, C ranks the risks at this horizon.


@stored("ScreenSettings")
class ScreenSettings(NamedTuple):
    seed: int
    version: str = __version__
    numpy_version: str = np.__version__


@fill_docstring
@frozen("MarkerScreen")
class MarkerScreen(Reportable):
    """The markers of `screen_markers`, each added alone to a base regression. It holds no rows of the data.

    Attributes
    ----------
    rows : tuple of named tuples
        The rows of `to_frame`.
    adjust, transform, confidence_level
        The options of `screen_markers`.
    %(notes)s
    outcomes, settings
        Internal records, used by the reports.

    Examples
    --------
    %(example_screen)s
    >>> screen.rows[0].marker
    'consolidation'
    """

    rows: tuple[MarkerResult, ...]
    adjust: str
    transform: str | None
    confidence_level: float
    notes: tuple[str, ...]
    outcomes: Mapping[str, ScreenedOutcome]
    settings: ScreenSettings

    def __post_init__(self) -> None:
        freeze_mappings(self)

    @property
    def _has_test_rows(self) -> bool:
        return any(record.test_design for record in self.outcomes.values())

    @property
    def _alpha(self) -> float:
        """The level at which the reports call an adjusted p-value significant."""
        return round(1 - self.confidence_level, 12)

    def _select_rows(self, outcome: str | None, max_markers: int | None = None) -> list[MarkerResult]:
        """Return the first rows of ``outcome``, which may be None if there is only one."""
        if outcome is None and len(self.outcomes) > 1:
            raise ValueError(f"outcome must be one of {fmt.format_values(self.outcomes)}; got None.")
        name = next(iter(self.outcomes)) if outcome is None else check_choice("outcome", outcome, self.outcomes)
        count = None if max_markers is None else check_count("max_markers", max_markers, 1, 10**9)
        return [row for row in self.rows if row.outcome == name][:count]

    def _build_blocks(self) -> list[fmt.Block]:
        return build_blocks(self)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each outcome and marker. Each outcome's rows are sorted by p-value.

        The columns are ``outcome``, ``marker``, ``n``, ``n_events``, ``coefficient``, ``se``, ``ratio`` (of odds or
        hazards), ``ratio_low``, ``ratio_high``, ``statistic`` (chi-squared), ``pvalue``, ``pvalue_adjusted``,
        ``delta_c``, ``delta_c_se`` and ``note``. Held-out rows add ``delta_c_low``, ``delta_c_high``,
        ``delta_c_pvalue`` and ``n_test``.
        """
        frame = TextFrame(self.rows, columns=MarkerResult._fields).drop(columns="n_permutations")
        return frame if self._has_test_rows else frame.drop(columns=_HELD_OUT_COLUMNS)

    @fill_docstring
    def table(self, *, max_markers: int | None = 20, digits: int | None = None) -> pd.DataFrame:
        """Return a table of each outcome's top markers, formatted for publication.

        Parameters
        ----------
        %(max_markers)s
        %(digits)s

        Returns
        -------
        pandas.DataFrame
            The table, with formatted strings as values.

        Raises
        ------
        ValueError
            If ``max_markers`` or ``digits`` is out of range.

        Examples
        --------
        %(example_screen)s
        >>> screen.table().index.tolist()
        ['consolidation', 'nodes']
        """
        return build_table(self, max_markers, None if digits is None else check_count("digits", digits, 0, 15))

    @fill_docstring
    def methods(self, *, time_unit: str | None = None, subjects: str = "rows") -> str:
        """Return a methods paragraph that describes this screen, followed by its references.

        Parameters
        ----------
        %(time_unit)s
        %(subjects)s

        Returns
        -------
        str
            The paragraph and its references.

        Raises
        ------
        %(text_errors)s

        Examples
        --------
        %(example_screen)s
        >>> "Benjamini" in screen.methods(subjects="patients")
        True
        """
        return build_paragraph(self, time_unit, subjects)

    @fill_docstring
    def plot_volcano(self, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
        """Plot each marker's p-value against its ratio, and name the top significant markers.

        Parameters
        ----------
        %(ax)s
        %(outcome)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``outcome`` is unknown, or is required.
        %(import_error)s

        Examples
        --------
        %(example_screen)s
        %(example_axes)s
        >>> screen.plot_volcano(ax).get_xlabel()
        'Odds ratio per SD'
        """
        return plot_volcano(self, ax, self._select_rows(outcome))

    @fill_docstring
    def plot_forest(self, ax: Axes | None = None, *, outcome: str | None = None, max_markers: int | None = 20) -> Axes:
        """Plot the ratios of the top markers, with their intervals.

        Parameters
        ----------
        %(ax)s
        %(outcome)s
        %(max_markers)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``outcome`` is unknown or is required, or ``max_markers`` is not positive.
        %(import_error)s

        Examples
        --------
        %(example_screen)s
        %(example_axes)s
        >>> screen.plot_forest(ax).get_xlabel()
        'Odds ratio per SD'
        """
        return plot_forest(self, ax, self._select_rows(outcome, max_markers))
