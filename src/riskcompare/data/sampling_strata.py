"""Stratified sampling of units (clusters or rows) with replacement: its variance and its bootstrap.

With z_hj the total influence of unit j among the n_h units of stratum h, the variance is

    sum over h of n_h / (n_h - 1) sum over j of (z_hj - mean_h)²

A subset of the rows keeps every n_h. A unit with no row in the subset has z = 0.

References
----------
Rao and Wu (1988). Resampling inference with complex survey data. JASA 83, 231-241.
Korn and Graubard (1999). Analysis of Health Surveys. Wiley, section 5.2.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Floats, Ints, gather, sum_by_group


def encode_units(strata: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """Return each row's unit, numbered consecutively by stratum, and each stratum's unit count.

    A unit is a (stratum, group) pair. A row with a missing stratum or group, coded -1, has unit -1.
    """
    is_labelled, n_groups = (strata >= 0) & (groups >= 0), groups.max(initial=0) + 1
    units = np.full(len(strata), -1)
    keys, units[is_labelled] = np.unique((strata * n_groups + groups)[is_labelled], return_inverse=True)
    return units, np.bincount(keys // n_groups)


@dataclass(frozen=True, eq=False)
class SamplingStrata:
    """The sampling units of the analysed rows, within the whole design."""

    units: Ints  # each row's unit, from `encode_units`
    sizes: Ints  # the unit count of each stratum in the whole design

    @cached_property
    def unit_strata(self) -> Ints:
        """The stratum of each unit of the whole design."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def _nonempty_units(self) -> tuple[Ints, Ints]:
        """Each row's index among the units that have a row, and the number of such units in each stratum."""
        units, indices = np.unique(self.units, return_inverse=True)
        return indices, np.bincount(self.unit_strata[units], minlength=len(self.sizes))

    @property
    def n_strata(self) -> int:
        """The number of strata that have a row."""
        return int(np.count_nonzero(self._nonempty_units[1]))

    @property
    def n_units(self) -> int:
        """The number of units, empty ones included, in the strata that have a row."""
        return int(self.sizes[self._nonempty_units[1] > 0].sum())

    @property
    def df(self) -> int:
        return self.n_units - self.n_strata

    def center_totals(self, influence: Floats) -> Floats:
        """Return sqrt(n_h / (n_h - 1)) (z_hj - mean_h) for every unit, along the last axis."""
        totals, sizes = sum_by_group(self.units, influence, len(self.unit_strata)), self.sizes[self.unit_strata]
        totals -= gather(sum_by_group(self.unit_strata, totals, len(self.sizes)), self.unit_strata) / sizes
        return totals * np.sqrt(sizes / (sizes - 1))

    def draw_counts(self, rng: np.random.Generator, n_resamples: int) -> Floats:
        """Return Rao-Wu row counts: n_h - 1 draws of units from each stratum, multiplied by n_h / (n_h - 1).

        Draws of empty units are skipped, so the cost depends on the rows and not on the whole design.
        """
        indices, nonempty_counts = self._nonempty_units
        is_nonempty = nonempty_counts > 0
        sizes, nonempty_counts = self.sizes[is_nonempty], nonempty_counts[is_nonempty]
        n_draws = rng.binomial(sizes - 1, nonempty_counts / sizes, (n_resamples, len(sizes))).ravel()
        flat_counts = np.tile(nonempty_counts, n_resamples)
        draws = np.repeat(flat_counts.cumsum() - flat_counts, n_draws) + rng.integers(np.repeat(flat_counts, n_draws))
        counts = np.bincount(draws, minlength=flat_counts.sum()).reshape(n_resamples, -1)
        return gather(counts * np.repeat(sizes / (sizes - 1), nonempty_counts), indices)
