"""Result type of a sample size calculation.

An estimate from n rows has the standard error sd / sqrt(n), so a test of ``difference`` against
``null`` has

    power = Phi(|difference - null| sqrt(n) / sd - z)

with z the test's critical value. Rejections in the wrong direction do not count.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from .. import formatting as fmt
from ..docstrings import fill_docstring
from .base import Result, frozen
from .settings import DesignSummary
lazy from ..plots import power
lazy from ..report import sample_size

_MIN_CLASS_SIZE = 2  # the standard error is undefined below this class size


def _ceil_count(value: float) -> int:
    return math.ceil(round(value, 9))


@fill_docstring
@frozen("SampleSize")
class SampleSize(Result):
    """The sample size required for a planned study.

    Attributes
    ----------
    n : int
        The required number of rows.
    n_events : int
        The events expected among them; for a `Survival`, those seen by the horizon.
    n_clusters : int or None
        Of the pilot's mean size, if it had clusters.
    power, difference, null, confidence_level : float
        The target power, the assumed true difference, the difference under the null hypothesis, and one minus
        the significance level.
    alternative : {"two-sided", "greater", "less"}
        The alternative hypothesis.
    sd : float
        The difference's standard error, times the square root of the number of rows.
    event_rate : float
        The proportion of the rows that are events, before any weighting.
    measure, label : str
        The measure's name as an argument, and in print.
    cutoffs : tuple of float
        The cut-offs that the measure depends on, if any.
    %(notes)s
    auc, correlation
        The arguments of `sample_size`; None if there was a pilot.
    uses_pilot_difference : bool
        Whether ``difference`` was estimated from the pilot.
    pilot
        Internal record of the pilot's design; None without a pilot.

    Examples
    --------
    >>> import riskcompare as rc
    >>> rc.sample_size(auc=(0.75, 0.8), correlation=0.7, event_rate=0.2).n
    704
    """

    measure: str
    label: str
    power: float
    difference: float
    null: float
    confidence_level: float
    alternative: str
    sd: float
    event_rate: float
    cutoffs: tuple[float, ...] = ()
    pilot: DesignSummary | None = None
    uses_pilot_difference: bool = False  # ``difference`` is the pilot estimate
    auc: tuple[float, float] | None = None  # with ``correlation``, the binormal model's inputs
    correlation: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def _critical_value(self) -> float:
        n_tails = 2 if self.alternative == "two-sided" else 1
        return -float(ndtri((1 - self.confidence_level) / n_tails))

    @property
    def n(self) -> int:
        sqrt_n = (self._critical_value + ndtri(self.power)) * self.sd / (self.difference - self.null)
        min_rows = _MIN_CLASS_SIZE / min(self.event_rate, 1 - self.event_rate or 1)
        return _ceil_count(max(sqrt_n**2, min_rows))

    @property
    def n_events(self) -> int:
        return _ceil_count(self.n * self.event_rate)

    @property
    def n_clusters(self) -> int | None:
        if self.pilot is None or self.pilot.n_clusters is None:
            return None
        return _ceil_count(self.n * self.pilot.n_clusters / self.pilot.n)

    def power_at(self, n: ArrayLike) -> Any:
        """Return the power at sample size ``n``.

        Parameters
        ----------
        n : float or array-like
            The number of rows.

        Returns
        -------
        float or numpy.ndarray
            The power, with the shape of ``n``.

        Raises
        ------
        ValueError
            If ``n`` is negative.

        Examples
        --------
        >>> import riskcompare as rc
        >>> plan = rc.sample_size(auc=(0.75, 0.8), correlation=0.7, event_rate=0.2)
        >>> round(float(plan.power_at(plan.n)), 2)
        0.8
        """
        sizes = np.asarray(n, dtype=float)
        if not (sizes >= 0).all():
            raise ValueError(f"n must be a number of rows, 0 or more; got {n!r}.")
        return ndtr(abs(self.difference - self.null) * np.sqrt(sizes) / self.sd - self._critical_value)

    def _build_blocks(self) -> list[fmt.Block]:
        return sample_size.build_blocks(self)

    def table(self) -> pd.DataFrame:
        """Return the rows and events required for this power, and for 70%, 80%, 90% and 95%."""
        return sample_size.build_table(self)

    @fill_docstring
    def methods(self, *, time_unit: str | None = None, subjects: str = "participants") -> str:
        """Return a paragraph that describes the sample size calculation.

        Parameters
        ----------
        %(time_unit)s
        %(subjects)s

        Returns
        -------
        str
            The paragraph.

        Raises
        ------
        %(text_errors)s

        Examples
        --------
        >>> import riskcompare as rc
        >>> plan = rc.sample_size(auc=(0.75, 0.8), correlation=0.7, event_rate=0.2)
        >>> "704 patients" in plan.methods(subjects="patients")
        True
        """
        return sample_size.build_paragraph(self, time_unit, subjects)

    @fill_docstring
    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot power against the number of rows, with the planned size marked.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        %(import_error)s

        Examples
        --------
        >>> import riskcompare as rc
        %(example_axes)s
        >>> ax = rc.sample_size(auc=(0.75, 0.8), correlation=0.7, event_rate=0.2).plot(ax)
        """
        return power.plot_power(self, ax)
