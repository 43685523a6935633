"""The row model of a `Comparison` or `Study`: one type for printing, export and the forest plots."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from .. import formatting as fmt
from ..results import Comparison, Difference, Estimate, HypothesisTest
from ..results.base import JOINT_TEST_PART
from ..results.estimates import SecondTest
from ..results.measure_spec import MEASURES, get_measure_spec
from ..results.study import DEFAULT_OUTCOME_NAME, Study
from ..results.tables import invert_estimate
from .cutoffs import NUMBER_NEEDED, select_operating_point_measures
from .labels import CUTOFF_RULE_LABELS, PART_LABELS, format_fmi, format_statistic

CALIBRATION_MEASURES = ("observed_expected", "calibration_slope")
NESTED_TEST = "likelihood_ratio"
_SECOND_TEST_MARK = "†"
_SECOND_TEST_LABELS = {
    "added_terms": "test of added terms",
    "refit": "test that allows for refitting",
    "cutoff": "test without the cut-off shift",
}

type Column = Literal[
    "label", "cutoffs", "pvalue", "pvalue_holm", "fmi", "footnote",
    "old", "new", "difference",  # with intervals
    "old_value", "new_value", "difference_value",  # without intervals
    "apparent_old", "apparent_new", "apparent_difference",
]  # fmt: skip


class ReportRow(NamedTuple):
    """One measure, one part of an NRI or IDI, or one test. In a `Study`, that of one model."""

    measure: str
    label: str  # the measure's or, in a `Study`, the model's name
    part: str = ""  # "events" or "non-events"
    old: Estimate | None = None
    new: Estimate | None = None
    difference: Estimate | None = None
    statistic: str = ""  # of a test, in place of the difference
    pvalue: float = math.nan
    pvalue_holm: float = math.nan
    cutoffs: tuple[float, ...] = ()  # only if they differ between the rows of a measure
    apparent: ReportRow | None = None  # the same row before the optimism correction
    min_decimals: int = 0  # of `old` and `new`, unless `digits` is given

    @property
    def estimates(self) -> list[Estimate]:
        return [e for e in (self.new, self.difference, self.old) if e is not None]

    def format_cells(self, columns: Iterable[Column], digits: int | None = None) -> list[str]:
        return [self._format_column(column, digits) for column in columns]

    def _format_column(self, column: Column, digits: int | None) -> str:
        match column.split("_"):
            case ["label"]:
                return f"  {self.part}" if self.part else self.label
            case ["cutoffs"]:
                point = self.estimates[0].operating_point if self.cutoffs else None
                return str(point or ", ".join(fmt.format_cutoffs(self.cutoffs)))
            case ["fmi"]:
                return format_fmi(self.difference) if self.difference else ""
            case ["pvalue", *_]:
                return format_marked_pvalue(getattr(self, column), self.difference)
            case ["footnote"]:
                name = get_marked_test(self.difference)
                return name and f"{_SECOND_TEST_MARK} from the {_SECOND_TEST_LABELS[name]}"
            case ["apparent", side]:  # with the decimals of the corrected estimate
                corrected = getattr(self, side)
                decimals = get_decimals(corrected, digits, self._get_min_decimals(side)) if corrected else digits
                return format_cell(getattr(self.apparent, side, None), interval=False, digits=decimals)
            case ["difference"] if self.statistic:
                return self.statistic
        side = column.removesuffix("_value")
        return format_cell(
            getattr(self, side), interval=side == column, digits=digits, min_decimals=self._get_min_decimals(side)
        )

    def _get_min_decimals(self, side: str) -> int:
        return 0 if side == "difference" else self.min_decimals


def build_text_table(title: str, columns: Mapping[Column, str], rows: Iterable[ReportRow]) -> fmt.Table:
    """Return a table of the labels of `rows`, and of `columns`, whose values are the headings."""
    return fmt.Table(title, ("", *columns.values()), [row.format_cells(("label", *columns)) for row in rows])


def is_widened(estimate: Estimate) -> bool:
    """Return whether a second test widened the interval to 0, not a bootstrap quantile of 0."""
    method_record = estimate.method_record
    is_fixed_bootstrap = method_record.rule == "bootstrap" and method_record.scheme == "fixed"
    may_be_widened = not is_fixed_bootstrap or method_record.cutoff_corrected or method_record.requires_nested_test
    return may_be_widened and estimate.null == 0 and estimate.estimate != 0 and 0 in estimate.ci


def get_marked_test(estimate: Estimate | None) -> SecondTest:
    """Return the second test that set a printed value of `estimate`, or "" if there is none."""
    if estimate is None or estimate.pvalue < fmt.MIN_PRINTED_PVALUE:  # both tests print alike
        return ""
    if estimate.second_test or not is_widened(estimate):
        return estimate.second_test
    method_record = estimate.method_record  # Results of 0.1.0 and 0.2.0 do not record the test.
    return (
        "added_terms" if method_record.requires_nested_test else "cutoff" if method_record.cutoff_corrected else "refit"
    )


def format_marked_pvalue(pvalue: float, estimate: Estimate | None) -> str:
    """Format `pvalue`, with a mark if a second test set that of `estimate`."""
    text = fmt.format_pvalue(pvalue)
    return text + _SECOND_TEST_MARK if text and get_marked_test(estimate) else text


def format_marked_cell(estimate: Estimate | None) -> str:
    """Format `estimate` and its interval for a figure, with the mark that its p-value has in a table."""
    is_marked = estimate is not None and get_marked_test(estimate) and not math.isnan(estimate.pvalue)
    return format_cell(estimate) + (_SECOND_TEST_MARK if is_marked else "")


def get_decimals(estimate: Estimate, digits: int | None = None, min_decimals: int = 0) -> int:
    return max(fmt.choose_decimals(estimate.estimate, *estimate.ci), min_decimals) if digits is None else digits


def get_distinguishing_decimals(*differences: Estimate | None) -> int:
    """Return the decimals at which two values print differently if their difference is reported as nonzero.

    It is so reported if it is significant, or nonzero at the largest precision among `differences`.
    Values that are more than one unit of the last decimal apart never round to the same text.
    """
    defined = [e for e in differences if e is not None and e.estimate != 0 and math.isfinite(e.estimate)]
    precision = max(map(get_decimals, defined), default=0)
    nonzero = (e.estimate for e in defined if round(e.estimate, precision) or e.ci.low > 0 or e.ci.high < 0)
    return max((math.floor(-math.log10(abs(value))) + 1 for value in nonzero), default=0)


def format_limits(estimate: Estimate, digits: int | None = None) -> str:
    """Format as ``0.184 to 0.429``. A limit widened to 0 is exact, so it has no decimals."""
    if any(map(math.isnan, estimate.ci)):
        return ""
    decimals, widened = get_decimals(estimate, digits), is_widened(estimate)
    return " to ".join("0" if widened and x == 0 else fmt.format_number(x, decimals) for x in estimate.ci)


def format_cell(
    estimate: Estimate | None, *, interval: bool = True, digits: int | None = None, min_decimals: int = 0
) -> str:
    if estimate is None:
        return ""
    decimals = get_decimals(estimate, digits, min_decimals)
    if interval and (limits_text := format_limits(estimate, decimals)):
        return f"{fmt.format_number(estimate.estimate, decimals)} ({limits_text})"
    decimals = max(fmt.choose_decimals(estimate.estimate), min_decimals) if digits is None else digits
    return fmt.format_number(estimate.estimate, decimals)


def _set_min_decimals(rows: list[ReportRow]) -> list[ReportRow]:
    """Give `rows`, which show one measure, the decimals that its differences require."""
    differences = (version.difference for row in rows for version in (row, row.apparent) if version)
    decimals = get_distinguishing_decimals(*differences)
    return [
        row._replace(min_decimals=decimals, apparent=row.apparent and row.apparent._replace(min_decimals=decimals))
        for row in rows
    ]


def is_identical(comparison: Comparison) -> bool:
    return comparison.auc.method_record.rule == "identical"


def is_yes_no(comparison: Comparison) -> bool:
    """Return whether both models are binary tests rather than risks."""
    settings = comparison.settings
    origins = {settings.cutoff_origin, settings.old_cutoff_origin or settings.cutoff_origin}
    cutoffs = {*comparison.cutoffs, *(comparison.old_cutoffs or ())}
    return origins == {"yes_no"} and (settings.scale == "score" or cutoffs == {1})


def select_main_measures(comparison: Comparison) -> list[str]:
    """Return the names of the commonly reported measures that `comparison` contains."""
    names = [name for name, spec in MEASURES.items() if spec.is_main]
    if is_yes_no(comparison):
        names = ["sensitivity", "specificity", "ppv", "npv", "auc", "category_nri"]
    elif rates := select_operating_point_measures([comparison]):
        names[1:1] = rates
    elif comparison.settings.scale == "score" and len(comparison.cutoffs) == 1:
        names[1:1] = ["sensitivity", "specificity"]
    present = {row.value.measure for row in comparison._iter_rows()}
    return [name for name in names if name in present]


def build_comparison_rows(comparison: Comparison) -> list[ReportRow]:
    """Build the rows. Youden's index leads if the cut-off was optimised, favouring one model."""
    fields_by_row: dict[tuple[str, float | None, str], dict[str, Any]] = {}
    table, yes_no = comparison.reclassification, is_yes_no(comparison)
    label_pairs = zip(table.old_cutoff_labels, table.cutoff_labels, strict=True)
    old_point, new_point = (getattr(comparison.classification, role).ppv.operating_point for role in ("old", "new"))
    texts = [" / ".join(dict.fromkeys([str(old_point or old), str(new_point or new)])) for old, new in label_pairs]
    cutoff_labels = dict(zip(comparison.cutoffs, texts, strict=True))
    old_to_new_cutoff = dict(zip(comparison.old_cutoffs or (), comparison.cutoffs, strict=False))
    for part, estimate in comparison._iter_rows():
        if yes_no and estimate.measure == "youden_index":  # the same as the row of "youden"
            continue
        by_cutoff = estimate.cutoffs and "per_cutoff" in get_measure_spec(estimate.measure).requirements
        cutoff = estimate.cutoffs[0] if by_cutoff else None
        cutoff = old_to_new_cutoff[cutoff] if old_to_new_cutoff and part == "old" and cutoff is not None else cutoff
        label = estimate.label if cutoff is None or yes_no else f"{estimate.label} at {cutoff_labels[cutoff]}"
        if estimate.measure == "net_benefit" and comparison._get_score_name():
            label = estimate.title
        class_label = PART_LABELS[part] if part in ("events", "nonevents") else ""
        fields = fields_by_row.setdefault((estimate.measure, cutoff, class_label), {"label": label})
        fields |= {part: estimate} if part in ("old", "new") else {"difference": estimate, "pvalue": estimate.pvalue}
    rows = [ReportRow(measure, part=part, **fields) for (measure, _, part), fields in fields_by_row.items()]
    if comparison.apparent is not None:
        apparent_rows = {(row.label, row.part): row for row in build_comparison_rows(comparison.apparent)}
        rows = [row._replace(apparent=apparent_rows[row.label, row.part]) for row in rows]
    rows = [_set_min_decimals([row])[0] for row in rows]
    youden_first = comparison.settings.cutoff_origin in CUTOFF_RULE_LABELS
    return sorted(rows, key=lambda row: (row.difference is None, row.measure == "youden" and not youden_first))


type CohortOutcomeKey = tuple[str, str]  # a cohort and an outcome
type MeasureKey = tuple[str, int]  # a measure, and the index of its cut-off
type MeasureRows = dict[CohortOutcomeKey, list[ReportRow]]
type StudyRows = dict[MeasureKey, MeasureRows]


def build_study_rows(study: Study) -> StudyRows:
    """Index the rows by measure and (cohort, outcome), with the reference first."""
    rows: dict[MeasureKey, dict[CohortOutcomeKey, dict[str, ReportRow]]] = {}
    for model, cohort, outcome, _, value, *_ in study._iter_values():
        by_model = rows.setdefault((value.measure, 0), {}).setdefault((cohort, outcome), {})
        by_model[model] = ReportRow(value.measure, model, new=value)
    if select_operating_point_measures(study._get_all_comparisons()):
        label = "Number needed to evaluate"
        rows[NUMBER_NEEDED, 0] = {
            key: {
                model: ReportRow(NUMBER_NEEDED, model, new=invert_estimate(row.estimates[0], NUMBER_NEEDED, label))
                for model, row in by_model.items()
            }
            for key, by_model in rows["ppv", 0].items()
        }
    for model, cohort, outcome, part, estimate, cutoff_index, pvalue_holm in study._compute_differences():
        if part in ("events", "nonevents"):
            continue
        measure = estimate.measure
        by_model = rows.setdefault((measure, cutoff_index), {}).setdefault((cohort, outcome), {})
        if isinstance(estimate, Difference):
            reference = by_model.setdefault(study.reference, ReportRow(measure, study.reference, new=estimate.old))
            by_model.setdefault(model, ReportRow(measure, model, new=estimate.new))
            if reference.estimates[0].cutoffs != estimate.old.cutoffs:
                continue  # a study stored by 0.2.0 has this difference at the other model's cut-off
        new = by_model[model].new if model in by_model else None
        by_model[model] = ReportRow(measure, model, "", None, new, estimate, "", estimate.pvalue, pvalue_holm)
    return {
        measure_key: {key: _set_min_decimals(_order_rows(study, key, by_model)) for key, by_model in by_key.items()}
        for measure_key, by_key in rows.items()
    }


def _order_rows(study: Study, key: CohortOutcomeKey, by_model: Mapping[str, ReportRow]) -> list[ReportRow]:
    """Return the rows in model order. If only some models are corrected, the others follow the apparent reference."""
    rows = [by_model[model] for model in get_model_names(study) if model in by_model]
    uncorrected_names = study._get_uncorrected_models(*key)
    apparent_rows = [row for row in rows if row.label in uncorrected_names]
    if apparent_rows and isinstance(difference := apparent_rows[0].difference, Difference):
        apparent_rows.insert(0, ReportRow(apparent_rows[0].measure, study.reference, new=difference.old))
    corrected_rows = [row for row in rows if row.label not in uncorrected_names]
    return [*corrected_rows, *(row._replace(label=f"{row.label}, apparent") for row in apparent_rows)]


def select_model_measures(*, main_only: bool) -> list[str]:
    """Return the names of the measures that have both a value for each model and a difference."""
    specs = (spec for spec in MEASURES.values() if spec.build_single and spec.has_difference)
    return [spec.name for spec in specs if spec.is_main or not main_only]


def describe_holm_family(study: Study) -> str:
    """Name the comparisons that Holm's adjustment counts, which are those with a p-value."""
    n_comparisons = len(get_model_names(study)) - 1
    is_defined = {not math.isnan(result.auc.pvalue) for result in study.comparisons.values()}
    return f"the {n_comparisons} comparisons" if is_defined == {True} else "the comparisons that have a p-value"


def get_model_names(study: Study) -> list[str]:
    return list(dict.fromkeys([study.reference, *study._get_names("model")]))


def get_cohort_outcome_keys(study: Study, cohorts: list[str] | None = None) -> list[CohortOutcomeKey]:
    selected_cohorts = study._get_names("cohort") if cohorts is None else cohorts
    return [(cohort, outcome) for outcome in study._get_names("outcome") for cohort in selected_cohorts]


def format_cohort_outcome(key: CohortOutcomeKey, all_keys: list[CohortOutcomeKey]) -> str:
    """Join the components of `key` that vary among `all_keys`; return "" if none does."""
    return ", ".join(key[i] for i in (1, 0) if len({other[i] for other in all_keys}) > 1)


def _get_defined_estimates(rows_by_key: MeasureRows) -> list[Estimate]:
    estimates = [row.estimates[0] for rows in rows_by_key.values() for row in rows]
    return [estimate for estimate in estimates if not math.isnan(estimate.estimate)] or estimates


def format_shared_cutoffs(rows_by_key: MeasureRows) -> str | None:
    """Format the operating point or at most three cut-offs of all rows of a measure. Return None if they differ."""
    first, *others = {e.operating_point or e.cutoffs for e in _get_defined_estimates(rows_by_key)}
    if others:
        return None
    return ", ".join(fmt.format_cutoffs(first if len(first) <= 3 else ())) if isinstance(first, tuple) else str(first)


def format_measure_label(rows_by_key: MeasureRows) -> str:
    label, cutoffs = _get_defined_estimates(rows_by_key)[0].label, format_shared_cutoffs(rows_by_key)
    return f"{label} at {cutoffs}" if cutoffs else label


def format_confidence_level(study: Study) -> str:
    return fmt.format_percent(next(study._iter_values()).value.confidence_level)


def get_sample_counts(study: Study, key: CohortOutcomeKey) -> tuple[int, int]:
    """Return the numbers of evaluated rows and of events."""
    cohort, outcome = key
    if design := study._get_design(cohort, outcome):
        return design.n, design.n_events
    counts = study.counts.get(cohort) or next(iter(study.counts.values()))
    return counts["rows"], counts["events" if outcome == DEFAULT_OUTCOME_NAME else f"events: {outcome}"]


def format_nested_test_name(study: Study) -> str:
    """Return the name of the test of added terms, which depends on the design."""
    tests = (result.likelihood_ratio for result in study.comparisons.values())
    return " or ".join(dict.fromkeys(test.method for test in tests if test))


def format_chi_squared(statistic: float, df: float) -> str:
    return f"chi-squared {statistic:.1f}, {df:g} df"


def _build_test_row(measure: str, label: str, test: HypothesisTest, pvalue_holm: float = math.nan) -> ReportRow:
    statistic = "Bonferroni" if test.df is None else format_chi_squared(test.statistic, test.df)
    if test.df is not None and math.isfinite(test.denominator_df):  # F or D2
        statistic = format_statistic(test, 1)
    statistic = "not tested" if math.isnan(test.statistic) and test.df is not None else statistic
    return ReportRow(measure, label, statistic=statistic, pvalue=test.pvalue, pvalue_holm=pvalue_holm)


def build_nested_test_rows(study: Study, key: CohortOutcomeKey) -> list[ReportRow]:
    return [
        _build_test_row(NESTED_TEST, model if part == JOINT_TEST_PART else f"{model}, {part}", test, pvalue_holm)
        for model, part, test, pvalue_holm in study._iter_nested_tests(*key)
    ]


def build_joint_test_rows(study: Study, key: CohortOutcomeKey, measure: str) -> list[ReportRow]:
    """Return the row of the joint test, which exists for the AUCs of three or more models."""
    test = study.equal_aucs.get(key) if measure == "auc" else None
    if test is None or math.isnan(test.pvalue) or len(get_model_names(study)) < 3:
        return []
    return [_build_test_row(measure, "Joint test", test)]
