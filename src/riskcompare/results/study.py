"""The result of evaluating several models on several cohorts and outcomes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from .. import formatting as fmt
from ..arguments import BenefitMeasure, ForestPart, check_choice
from ..docstrings import fill_docstring
from .base import Reportable, Row, build_long_frame, freeze_mappings, frozen
from .comparison import Comparison
from .estimates import Estimate, HypothesisTest, RandomEffects
from .settings import DesignSummary
lazy from ..inference.meta_analysis import apply_holm_adjustment, fit_random_effects
lazy from ..inference.subgroup_differences import compare_subgroups
lazy from ..plots.forest import plot_cohorts, plot_forest
lazy from ..plots.study import plot_calibration, plot_decision_curve, plot_over_time, plot_precision_recall, plot_roc
lazy from ..report.notes import collect_study_notes
lazy from ..report.study_methods import build_paragraph
lazy from ..report.study_text import build_blocks, build_summary_blocks
lazy from ..report.tables import build_study_table
lazy from .frames import TextFrame

ALL_COHORT, INTERNAL_COHORT, DEFAULT_OUTCOME_NAME = "all", "internal", "outcome"
DEFAULT_GROUP_NAME = "subgroup"  # default name of an unnamed ``by``
_KEY_COLUMNS = ["model", "cohort", "outcome"]


class StudyEntry(NamedTuple):
    """One estimate of a study, with its model, cohort, outcome and part."""

    model: str
    cohort: str
    outcome: str
    part: str  # "value" for one model; "difference", "events" or "nonevents" for a comparison
    value: Estimate
    cutoff_index: int = 0  # cutoff index, for a measure evaluated at several cutoffs
    pvalue_holm: float = math.nan


@fill_docstring
@frozen("Study")
class Study(Reportable):
    """Models evaluated on cohorts and outcomes, from `validate` or `compare_many`.

    Internal validation is the cohort ``"internal"``; all the rows given to `compare_many` are the cohort
    ``"all"``.

    Attributes
    ----------
    performance : dict
        By (model, cohort, outcome), a dict of `Estimate` by measure.
    comparisons : dict
        By (model, cohort, outcome), that model's `Comparison` with the reference.
    equal_aucs : dict
        By (cohort, outcome), the joint `HypothesisTest` that all the models have the same AUC.
    estimators : dict
        By (model, outcome), the fit to all the development rows: the scikit-learn estimator or, for other
        models, what `Comparison.models` holds. Empty for `compare_many`.
    reference : str
        The name of the model that each other one is compared with.
    %(notes)s
    by : str or None
        The name of the subgroup variable of `compare_many`, if any; for several, a phrase that lists them.
    subgroups : dict
        By subgroup variable, the cohort name of each level.
    sites : tuple of str
        The cohorts that ``sites`` of `validate` held out in turn.
    counts, fitting_notes, dependent_variables, designs, single_model_comparisons
        Internal records, used by `pool`, the reports and the figures.

    Examples
    --------
    %(example_risks)s
    >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
    >>> study.performance["new", "all", study.to_frame()["outcome"][0]]["auc"].estimate
    0.875
    """

    reference: str
    performance: Mapping[tuple[str, str, str], Mapping[str, Estimate]]
    comparisons: Mapping[tuple[str, str, str], Comparison]
    estimators: Mapping[tuple[str, str], Any] = field(compare=False)
    counts: Mapping[str, Mapping[str, int]]
    fitting_notes: tuple[str, ...]
    equal_aucs: Mapping[tuple[str, str], HypothesisTest] = frozendict()
    designs: Mapping[tuple[str, str], DesignSummary] = frozendict()  # by (cohort, outcome)
    by: str | None = None  # name of the grouping variable, if the cohorts are subgroups of "all"
    # Self-comparisons of a single-model study, by (cohort, outcome), for curves and methods text.
    single_model_comparisons: Mapping[tuple[str, str], Comparison] = frozendict()

    subgroups: Mapping[str, Mapping[str, str]] = frozendict()
    dependent_variables: tuple[str, ...] = ()  # subgroup variables with a cluster in several levels
    sites: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        freeze_mappings(self)

    def _split_by_variable(self) -> list[Study]:
        """Return a study of ``"all"`` and the levels of each subgroup variable, or else only this study."""

        def select_variable(name: str) -> Study:
            cohorts = {ALL_COHORT, *self.subgroups[name].values()}
            performance = {key: value for key, value in self.performance.items() if key[1] in cohorts}
            comparisons = {key: value for key, value in self.comparisons.items() if key[1] in cohorts}
            subgroups = {name: self.subgroups[name]}
            return replace(self, by=name, subgroups=subgroups, performance=performance, comparisons=comparisons)

        return [*map(select_variable, self.subgroups)] if len(self.subgroups) > 1 else [self]

    def _get_uncorrected_models(self, cohort: str, outcome: str) -> list[str]:
        """Return the models without a correction for optimism, if other models have one."""
        comparisons = self._get_comparisons(cohort, outcome)
        names = [name for name, comparison in comparisons.items() if comparison.apparent is None]
        return names if len(names) < len(comparisons) else []

    def _format_model_label(self, model: str, keys: Iterable[tuple[str, str]]) -> str:
        """Return ``model``, marked if it is apparent beside corrected models in any (cohort, outcome) of ``keys``."""
        return f"{model}, apparent" if any(model in self._get_uncorrected_models(*key) for key in keys) else model

    def _get_names(self, label: str) -> list[str]:
        return list(dict.fromkeys(key[_KEY_COLUMNS.index(label)] for key in self.performance))

    def _resolve_outcome(self, outcome: str | None) -> str:
        outcomes = self._get_names("outcome")
        use_only_outcome = outcome is None and len(outcomes) == 1
        return outcomes[0] if use_only_outcome else check_choice("outcome", outcome, outcomes)

    def _resolve_cohort(self, cohort: object) -> str:
        """Return the validated cohort name, by default the first. Accepts a raw ``by`` level."""
        cohorts = self._get_names("cohort")
        return cohorts[0] if cohort is None else check_choice("cohort", str(cohort), cohorts)

    def _get_disjoint_cohorts(self) -> list[str]:
        """Return the names of the mutually disjoint cohorts."""
        return [cohort for cohort in self._get_names("cohort") if cohort not in (ALL_COHORT, INTERNAL_COHORT)]

    def _get_cohort_noun(self) -> str:
        """Return the noun for one of the disjoint cohorts of `validate`."""
        return "site" if len(self.sites) == len(self._get_disjoint_cohorts()) > 0 else "cohort"

    def _get_comparisons(self, cohort: str, outcome: str) -> dict[str, Comparison]:
        """Return the comparisons keyed by new model; empty if the cohort is not estimable."""
        if (cohort, outcome) in self.single_model_comparisons:
            return {self.reference: self.single_model_comparisons[cohort, outcome]}
        return {key[0]: comparison for key, comparison in self.comparisons.items() if key[1:] == (cohort, outcome)}

    def _get_all_comparisons(self) -> list[Comparison]:
        return [*self.comparisons.values(), *self.single_model_comparisons.values()]

    def _get_design(self, cohort: str, outcome: str) -> DesignSummary | None:
        if (cohort, outcome) in self.designs:
            return self.designs[cohort, outcome]
        return next((comparison.design for comparison in self._get_comparisons(cohort, outcome).values()), None)

    def _iter_values(self) -> Iterator[StudyEntry]:
        for key, estimates in self.performance.items():
            yield from (StudyEntry(*key, "value", estimate) for estimate in estimates.values())

    def _compute_differences(self) -> list[StudyEntry]:
        """Return the differences, Holm-adjusted over models per cohort, outcome and measure."""
        entries: list[StudyEntry] = []
        families: dict[tuple[Any, ...], list[int]] = {}
        for key, comparison in self.comparisons.items():
            occurrence_counts: Counter[tuple[str, str]] = Counter()
            for part, estimate in comparison._iter_rows():
                if part not in ("old", "new"):
                    cutoff_index = occurrence_counts[estimate.measure, part]
                    occurrence_counts[estimate.measure, part] += 1
                    families.setdefault((*key[1:], estimate.measure, part, cutoff_index), []).append(len(entries))
                    entries.append(StudyEntry(*key, part, estimate, cutoff_index))
        for family in families.values():
            adjusted = apply_holm_adjustment(np.array([entries[i].value.pvalue for i in family]))
            for i, pvalue in zip(family, adjusted.tolist(), strict=True):
                entries[i] = entries[i]._replace(pvalue_holm=pvalue)
        return entries

    def _group_cohort_estimates(self) -> dict[tuple[str, str, str, str, int], dict[str, Estimate]]:
        """Return each disjoint cohort's estimate, by model, outcome, measure, part and cutoff."""
        centres = set(self._get_disjoint_cohorts())
        total_differences = (e for e in self._compute_differences() if e.part not in ("events", "nonevents"))
        estimates_by_key: dict[tuple[str, str, str, str, int], dict[str, Estimate]] = {}
        for part, entries in (("value", self._iter_values()), ("difference", total_differences)):
            for entry in entries:
                if entry.cohort in centres:
                    key = (entry.model, entry.outcome, entry.value.measure, part, entry.cutoff_index)
                    estimates_by_key.setdefault(key, {})[entry.cohort] = entry.value
        return estimates_by_key

    def _uses_wald_method(self) -> bool:
        """Return whether the call had ``method="wald"``."""
        return any(estimates["auc"].method_record.rule == "wald" for estimates in self.performance.values())

    def _fit_random_effects(self, estimates: Iterable[Estimate]) -> RandomEffects:
        return fit_random_effects(list(estimates), is_wald=self._uses_wald_method())

    def _iter_nested_tests(self, cohort: str, outcome: str) -> Iterator[tuple[str, str, HypothesisTest, float]]:
        """Yield (model, part, test, Holm-adjusted p-value) for each test of each model nested with the reference.

        The test uses all training rows, so it is reported for the first cohort only, unless that is a site.
        """
        models = self._get_names("model") if cohort == self._resolve_cohort(None) and cohort not in self.sites else []
        comparisons = ((model, self.comparisons.get((model, cohort, outcome))) for model in models)
        tests = {model: c._get_nested_tests() for model, c in comparisons if c}
        for model, by_part in tests.items():
            for part, test in by_part.items():
                pvalues = {name: other[part].pvalue for name, other in tests.items() if part in other}
                adjusted = apply_holm_adjustment(np.array([*pvalues.values()]))
                yield model, part, test, float(adjusted[[*pvalues].index(model)])

    @property
    def notes(self) -> tuple[str, ...]:
        return collect_study_notes(self)

    def _build_blocks(self) -> list[fmt.Block]:
        return build_blocks(self)

    def summary(self) -> str:
        """Return the full report: every table and note. ``print`` shows a one-screen subset."""
        return fmt.render_document(build_summary_blocks(self))

    def _build_frame(
        self, entries: Sequence[StudyEntry], tests: Mapping[tuple[str, str, str, str], HypothesisTest] = frozendict()
    ) -> pd.DataFrame:
        labels = pd.DataFrame([key[:3] for key in (*entries, *tests)], columns=_KEY_COLUMNS)
        test_rows = ((key[3], test) for key, test in tests.items())
        estimate_columns = build_long_frame((Row(entry.part, entry.value) for entry in entries), test_rows)
        if any(self._get_uncorrected_models(*key) for key in self.designs):
            labels["validation"] = [self._get_validation_label(*key) for key in labels.itertuples(index=False)]
        return TextFrame(pd.concat([labels, estimate_columns], axis=1))

    def _get_validation_label(self, model: str, cohort: str, outcome: str) -> str:
        uncorrected_models = self._get_uncorrected_models(cohort, outcome)
        return "corrected" if uncorrected_models and model not in uncorrected_models else "apparent"

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per model, cohort, outcome and measure.

        If ``added_terms`` omits some models, the column ``validation`` labels each row as corrected or apparent.
        """
        return self._build_frame(list(self._iter_values())).drop(columns="part")

    def differences(self) -> pd.DataFrame:
        """Return each model minus the reference, by cohort, outcome and measure.

        Each model is at its own cut-off, as in `to_frame`; the ``cutoff`` column has that of ``model``.
        ``pvalue_holm`` is adjusted for the number of models compared with the reference. The tests of added
        terms come last, as in `Comparison.to_frame`. They use the training rows, and are listed under the first cohort.
        """
        entries, cohort, tests = self._compute_differences(), self._resolve_cohort(None), {}
        adjusted_pvalues = [entry.pvalue_holm for entry in entries]
        for outcome in self._get_names("outcome"):
            for model, part, test, pvalue_holm in self._iter_nested_tests(cohort, outcome):
                tests[model, cohort, outcome, part] = test
                adjusted_pvalues.append(pvalue_holm)
        return self._build_frame(entries, tests).assign(pvalue_holm=adjusted_pvalues)

    def heterogeneity(self) -> pd.DataFrame:
        """Return heterogeneity tests and random-effects summaries across subgroups or cohorts.

        There is a row for each ``model``, ``outcome``, ``measure`` and ``part``: the model's own
        ``"value"``, or its ``"difference"`` from the reference. ``"all"`` and ``"internal"``
        are excluded, as is a cohort without an estimate; ``n_cohorts`` counts the rest. With several
        subgroup variables, the first column, ``by``, names the variable.

        ``statistic``, ``df`` and ``pvalue`` are Cochran's Q test, and ``i2`` is the share of the
        variation that is not chance, from 0 to 1. ``estimate``, ``ci_low`` and ``ci_high`` are the
        random-effects mean (REML, Hartung-Knapp). ``prediction_low`` and ``prediction_high`` bound
        the true value in a new cohort, and need three cohorts. ``tau2``, the variance between
        cohorts, is on the ``scale`` of the pooling: logit or log where that suits the measure, but
        its own under ``method="wald"``, when Q for two AUCs is the unpaired DeLong test.
        """
        if len(self.subgroups) > 1:
            frames = {study.by: study._build_heterogeneity_frame() for study in self._split_by_variable()}
            return pd.concat(frames, names=["by"]).reset_index(level=0).reset_index(drop=True)
        if len(self._get_disjoint_cohorts()) < 2:
            raise ValueError(
                f"heterogeneity needs two or more subgroups or cohorts besides {ALL_COHORT!r} and "
                f"{INTERNAL_COHORT!r}; this study has "
                f"{fmt.format_values(self._get_names('cohort'))}. Pass by= to compare_many, or "
                "more cohorts to validate."
            )
        return self._build_heterogeneity_frame()

    def _build_heterogeneity_frame(self) -> pd.DataFrame:
        rows = []
        for (*labels, _), cohort_estimates in self._group_cohort_estimates().items():
            estimates = list(cohort_estimates.values())
            cutoffs = {cutoff for estimate in estimates for cutoff in estimate.cutoffs}
            cutoff = cutoffs.pop() if len(cutoffs) == 1 else math.nan
            rows.append((*labels, cutoff, *self._fit_random_effects(estimates)))
        labels = ["model", "outcome", "measure", "part", "cutoff"]
        return TextFrame(rows, columns=[*labels, *RandomEffects._fields])

    @fill_docstring
    def compare_subgroups(self, reference: Any) -> pd.DataFrame:
        """Return each subgroup minus a reference subgroup, for each model's measures and its differences.

        The interval combines the two subgroups' own, possibly asymmetric, limits (Zou and Donner, 2008). Rates are
        at the cut-offs of the whole sample. Intervals and p-values are not adjusted for multiplicity.

        Parameters
        ----------
        reference : level, or dict of levels by variable
            The level that each other one is compared with. With several subgroup variables it must be a dict,
            and only its variables are compared.

        Returns
        -------
        pandas.DataFrame
            A row for each ``by``, ``level``, ``model``, ``outcome``, ``measure``, ``part`` and ``cutoff``, as in
            `heterogeneity`. ``estimate`` is ``level_estimate`` minus ``reference_estimate``, with ``ci_low``,
            ``ci_high`` and ``pvalue``.

        Raises
        ------
        ValueError
            If ``reference`` is not a level, the study has no subgroups, the risks are in-sample, or a cluster has
            rows in several levels.

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", by=["a", "b"] * 4, cutoffs=0.5)
        >>> gaps = study.compare_subgroups("a").query("measure == 'sensitivity' and part == 'value'")
        >>> gaps[["level", "reference", "model"]].values.tolist()
        [['b', 'a', 'old'], ['b', 'a', 'new']]
        """
        return compare_subgroups(self, reference)

    @fill_docstring
    def comparison(self, model: str, cohort: Any = None, outcome: str | None = None) -> Comparison:
        """Return one model's comparison with the reference, by default in the first cohort.

        Parameters
        ----------
        model : str
            The name of a model other than the reference.
        %(cohort)s
        %(outcome)s

        Returns
        -------
        Comparison
            The reference is the old model, and ``model`` is the new one. Where a rule selects the cut-offs,
            each model has its own, and the reference's is in ``old_cutoffs``.

        Raises
        ------
        ValueError
            If ``model``, ``cohort`` or ``outcome`` is not in the study, or that cohort has no comparison.

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        >>> study.comparison("new").auc.estimate
        0.1875
        """
        check_choice("model", model, [m for m in self._get_names("model") if m != self.reference])
        key = (model, self._resolve_cohort(cohort), self._resolve_outcome(outcome))
        if key not in self.comparisons:
            raise ValueError(f"In {key[1]!r}: {self.performance[key]['auc'].notes[-1]}")
        return self.comparisons[key]

    def cohort_table(self) -> pd.DataFrame:
        """Return each cohort's counts of rows, events by outcome, and missing values by feature."""
        frame = pd.DataFrame.from_dict(dict(self.counts), orient="index")
        return TextFrame(frame.rename_axis("cohort"))

    @fill_docstring
    def table(self, *, measures: str | Sequence[str] | None = None, digits: int | None = None) -> pd.DataFrame:
        """Return each model's value and difference from the reference, formatted for publication.

        Export the table with ``to_markdown``, ``to_latex``, ``to_excel`` or ``to_csv``.

        Parameters
        ----------
        measures : "all" or list of str, optional
            Names from the ``measure`` column of `to_frame` or `differences`. By default the main measures.
        %(digits)s

        Returns
        -------
        pandas.DataFrame
            The table, with formatted strings as values.

        Raises
        ------
        ValueError
            If ``measures`` contains an unknown name, or ``digits`` is out of range.

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        >>> "0.875" in study.table(measures=["auc"]).to_csv()
        True
        """
        return build_study_table(self, measures, digits)

    @fill_docstring
    def methods(self, *, time_unit: str | None = None, subjects: str = "rows") -> str:
        """Return a methods paragraph that describes this study, followed by its references.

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
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        >>> "patients" in study.methods(subjects="patients")
        True
        """
        return build_paragraph(self, time_unit, subjects)

    @fill_docstring
    def plot(self, ax: Axes | None = None, *, measure: str = "auc", outcome: str | None = None) -> Axes:
        """Draw a forest plot of one measure across cohorts. For subgroups it is `plot_forest`.

        Parameters
        ----------
        %(ax)s
        measure : str, default "auc"
            A name from the ``measure`` column of `to_frame`.
        outcome : str, optional
            The name of an outcome. By default all of them.

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``measure`` or ``outcome`` is not in the study.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot(ax)
        """
        if self.by is not None:
            return self.plot_forest(ax, measure=measure, outcome=outcome)
        return plot_cohorts(self, ax, measure, outcome)

    @fill_docstring
    def plot_forest(
        self,
        ax: Axes | None = None,
        *,
        measure: str = "auc",
        part: ForestPart = "value",
        model: str | None = None,
        outcome: str | None = None,
    ) -> Axes:
        """Plot each subgroup's or cohort's estimate, then the summary of `heterogeneity`.

        The summary is a diamond, with the prediction interval as a bar. Two subgroups get only Cochran's Q test.

        Parameters
        ----------
        %(ax)s
        measure : str, default "auc"
            A name from the ``measure`` column of `to_frame` or `differences`.
        part : {"value", "difference"}, default "value"
            Whether to plot each model's value, or its difference from the reference.
        model, outcome : str, optional
            The name of a model and of an outcome. By default there is a block for each.

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``part`` is invalid, or ``measure``, ``model`` or ``outcome`` is not in the study.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", by=["a", "b"] * 4, cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot_forest(ax, measure="brier")
        """
        return plot_forest(self, ax, measure, part, model, outcome)

    @fill_docstring
    def plot_over_time(self, ax: Axes | None = None, *, measure: str = "auc", cohort: Any = None) -> Axes:
        """Plot a measure, such as ``"auc"`` or ``"brier"``, at each horizon of `outcomes_at`.

        Parameters
        ----------
        %(ax)s
        measure : str, default "auc"
            A name from the ``measure`` column of `to_frame`.
        %(cohort)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If the study does not have several horizons, or ``measure`` or ``cohort`` is not in it.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> outcomes = rc.outcomes_at([1, 2, 3, 4, 6, 7, 8, 9], y, horizons=[2, 5])
        >>> risks = {"old": dict.fromkeys(outcomes, old), "new": dict.fromkeys(outcomes, new)}
        >>> study = rc.compare_many(outcomes, risks, reference="old", cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot_over_time(ax)
        """
        return plot_over_time(self, ax, measure, self._resolve_cohort(cohort))

    @fill_docstring
    def plot_roc(self, ax: Axes | None = None, *, cohort: Any = None, outcome: str | None = None) -> Axes:
        """Plot every model's ROC curve, by default in the first cohort.

        Parameters
        ----------
        %(ax)s
        %(cohort)s
        %(outcome)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``cohort`` or ``outcome`` is not in the study.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot_roc(ax)
        """
        return plot_roc(self, ax, cohort, outcome)

    @fill_docstring
    def plot_precision_recall(self, ax: Axes | None = None, *, cohort: Any = None, outcome: str | None = None) -> Axes:
        """Plot every model's precision-recall curve, by default in the first cohort.

        Parameters
        ----------
        %(ax)s
        %(cohort)s
        %(outcome)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``cohort`` or ``outcome`` is not in the study.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot_precision_recall(ax)
        """
        return plot_precision_recall(self, ax, cohort, outcome)

    @fill_docstring
    def plot_calibration(self, ax: Axes | None = None, *, cohort: Any = None, outcome: str | None = None) -> Axes:
        """Plot every model's calibration curve, by default in the first cohort.

        Parameters
        ----------
        %(ax)s
        %(cohort)s
        %(outcome)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``cohort`` or ``outcome`` is not in the study, or the study has scores instead of risks.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot_calibration(ax)
        """
        return plot_calibration(self, ax, cohort, outcome)

    @fill_docstring
    def plot_decision_curve(
        self,
        ax: Axes | None = None,
        *,
        cohort: Any = None,
        outcome: str | None = None,
        thresholds: tuple[float, float] | None = None,
        measure: BenefitMeasure = "net_benefit",
    ) -> Axes:
        """Plot each model's net benefit, as `Comparison.plot_decision_curve` without bands.

        Parameters
        ----------
        %(ax)s
        %(cohort)s
        %(outcome)s
        %(thresholds_range)s
        %(benefit_measure)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If an argument has an invalid value, or the study has scores instead of risks.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> study = rc.compare_many(y, {"old": old, "new": new}, reference="old", cutoffs=0.5)
        %(example_axes)s
        >>> ax = study.plot_decision_curve(ax)
        """
        return plot_decision_curve(self, ax, cohort, outcome, thresholds, measure)
