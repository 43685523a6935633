"""Internal-external validation: each site is a cohort, predicted by models fitted to the other sites.

References
----------
Royston, Parmar and Sylvester (2004). Statistics in Medicine 23, 907-926.
Steyerberg and Harrell (2016). Journal of Clinical Epidemiology 69, 245-247.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Ints
from ..data.cohorts import DEVELOPMENT, Cohort, CohortRows, build_subgroup_design, read_subgroups
from ..data.columns import check_aligned
from ..data.table import Table
from ..formatting import format_values, pluralize
from ..messages import Note
from ..models.model import Model
from .development import fit_models
from .fitted_set import FittedModelSet, ValidationConfig
from .study import CohortEvaluator


def _requires_column(model: Model, full_table: Table, reduced_table: Table) -> bool:
    """Return whether ``model`` requires a column that only ``full_table`` has."""
    try:
        model.get_required_columns(reduced_table)
    except ValueError:
        model.get_required_columns(full_table)  # Raise if it also lacks another column.
        return True
    return False


def read_sites(sites: Any, full_table: Table, cohorts: Sequence[Cohort], models: Iterable[Model]) -> dict[str, Ints]:
    """Return each site's row indices. ``full_table`` is the development table, with the column ``sites``."""
    development, is_column = cohorts[0], isinstance(sites, str)
    if is_column and sites not in full_table:
        raise ValueError(f"sites must be a column of X, {format_values(full_table.features, 20)}; got {sites!r}.")
    variable = read_subgroups(full_table.get_column(sites) if is_column else sites, "sites")
    for model in models if is_column else ():
        if _requires_column(model, full_table, development.table):
            raise ValueError(
                f"{model.name} uses the column sites={sites!r}, but a held-out site has no training rows to estimate "
                "its effect. Remove that column from the model."
            )
    if n_missing := int(variable.column.missing.sum()):
        raise ValueError(f"sites has {pluralize(n_missing, 'missing value')}. Drop those rows, or give them a site.")
    all_rows = np.arange(len(full_table))
    for outcome in development.outcomes.values():
        check_aligned([full_table.as_column(), variable.column, *outcome.columns])
        if outcome.sampling_strata is not None and variable.has_shared_clusters(outcome, all_rows):
            raise ValueError(
                "A stratum of sampling_strata has rows in several sites, so the sites' estimates are dependent. If "
                "each site was sampled separately, pass the combinations of site and stratum as sampling_strata."
            )
        if variable.has_shared_clusters(outcome, all_rows):
            raise ValueError(
                "A cluster of groups has rows in several sites, so a model would be trained and tested on the same "
                "cluster. Assign each cluster to one site or, if labels repeat across sites, make them unique."
            )
    rows_by_site = dict(variable.split(all_rows))
    if len(rows_by_site) < 2:
        raise ValueError(f"sites must have at least 2 levels; got {format_values(rows_by_site)}.")
    if duplicates := [cohort.name for cohort in cohorts if cohort.name in rows_by_site]:
        raise ValueError(f"sites cannot have the level {format_values(duplicates)}, which is the name of a cohort.")
    return rows_by_site


class SiteModelSet(NamedTuple):
    """The `ModelSet` of the fits to all development rows, followed by those without each site."""

    final: FittedModelSet
    by_site: Mapping[str, FittedModelSet]

    @property
    def names(self) -> list[str]:
        return self.final.names

    @property
    def cohort_rows(self) -> dict[str, CohortRows]:
        return self.final.cohort_rows | {site: model_set.cohorts[site] for site, model_set in self.by_site.items()}

    def iter_cohorts(self) -> Iterator[tuple[str, CohortEvaluator]]:
        for model_set in (self.final, *self.by_site.values()):
            yield from model_set.iter_cohorts()

    def collect_notes(self, outcome: str) -> Iterator[Note]:
        sites_by_note: dict[Note, list[str]] = {}
        for site, model_set in self.by_site.items():
            for note in dict.fromkeys(model_set.collect_notes(outcome)):
                sites_by_note.setdefault(note, []).append(site)
        yield from (final_notes := [*self.final.collect_notes(outcome)])
        for note, sites in sites_by_note.items():
            if note not in final_notes:
                yield Note("without_site", sites=format_values(sites), note=note)

    def export_estimators(self) -> dict[str, Any]:
        return self.final.export_estimators()


def _take_cohort(cohort: Cohort, name: str, rows: Ints) -> Cohort:
    return Cohort(name, cohort.table.take(rows), {key: outcome.take(rows) for key, outcome in cohort.outcomes.items()})


def _apply_subgroup_design(model_set: FittedModelSet, site_rows: Ints, final: FittedModelSet) -> FittedModelSet:
    """Return ``model_set`` with the site as a subgroup: it has its own prevalence, and may be a single cluster."""
    ((site, rows),), full = model_set.cohorts.items(), final.development
    summary = rows.design.summary
    if summary.n_clusters != 1 and summary.prevalence is None:
        return model_set
    design, _ = build_subgroup_design(full.outcome, np.sort(site_rows[rows.row_indices]), full.design, full.row_indices)
    summary = replace(design.summary, n_omitted=summary.n_omitted, n_zero_weight=summary.n_zero_weight)
    return replace(model_set, cohorts={site: rows._replace(design=replace(design, summary=summary))})


def fit_leave_one_site_out(
    final: Mapping[str, FittedModelSet], development: Cohort, rows_by_site: Mapping[str, Ints], config: ValidationConfig
) -> dict[str, SiteModelSet]:
    """Return ``final``, which is keyed by outcome, extended by a fit without each site."""
    models = next(iter(final.values())).models
    by_outcome: dict[str, dict[str, FittedModelSet]] = {outcome: {} for outcome in final}
    for site, rows in rows_by_site.items():
        training_rows = np.delete(np.arange(len(development.table)), rows)
        training = _take_cohort(development, f"{DEVELOPMENT} without {site}", training_rows)
        cohorts = [training, _take_cohort(development, site, rows)]
        try:
            model_sets = fit_models(models, cohorts, config._replace(scheme=None), check_cohorts=False)
        except ValueError as error:
            error.add_note(f"The models were being fitted without the site {site!r}.")
            raise
        for outcome, model_set in model_sets.items():
            by_outcome[outcome][site] = _apply_subgroup_design(model_set, rows, final[outcome])
    return {outcome: SiteModelSet(final[outcome], by_site) for outcome, by_site in by_outcome.items()}
