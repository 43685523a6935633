"""The print-out, table and methods paragraph of a `MarkerScreen`."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

lazy import pandas as pd

from .. import formatting as fmt
from ..results.screening import MarkerResult, MarkerScreen, ScreenedOutcome
from .methods import describe_cox_models, describe_design, describe_exclusions, describe_model
from .references import ParagraphWriter
lazy from ..results.frames import TextFrame

_MAX_PRINTED_ROWS, _MAX_REPORTED_ROWS, _MAX_PRINTED_NAMES, _MAX_NAME_LENGTH = 10, 50, 3, 24
_UNITS = {"scale": "per SD", "rank": "per normal score", None: "per unit"}
# The author, the error rate that is controlled, and the key of the reference.
_ADJUSTMENTS = {
    "fdr_bh": ("Benjamini-Hochberg", "false discovery rate", "benjamini1995"),
    "fdr_by": ("Benjamini-Yekutieli", "false discovery rate", "benjamini2001"),
    "holm": ("Holm", "family-wise error rate", "holm"),
}
_ROBUST_TEST = (
    "standard errors were sandwich estimates, and markers were tested by weighted score tests with a saddlepoint "
    "approximation {}, corrected for the design effect."
)
_LIKELIHOOD_RATIO_TEST = "markers were tested by likelihood ratio tests."
SELECTION_CAVEAT = "The top markers were selected on the training rows, which inflates their ratios"


def format_ratio_label(screen: MarkerScreen, rows: Sequence[MarkerResult]) -> str:
    kinds = {"Hazard" if screen.outcomes[row.outcome].model.kind == "cox" else "Odds" for row in rows}
    return f"{kinds.pop() if len(kinds) == 1 else 'Odds or hazard'} ratio {_UNITS[screen.transform]}"


def format_threshold(screen: MarkerScreen) -> str:
    author, error_rate, _ = _ADJUSTMENTS[screen.adjust]
    return f"{error_rate} of {fmt.format_percent(screen._alpha)} ({author})"


def format_ratio(row: MarkerResult, decimals: int | None = None) -> str:
    """Format the ratio and its interval, by default with enough decimals to separate the limits."""
    if decimals is None and not 1e-2 < row.ratio_low <= row.ratio_high < 1e6 and not math.isnan(row.ratio):
        return f"{row.ratio:.3g} ({row.ratio_low:.3g} to {row.ratio_high:.3g})"
    decimals = fmt.choose_decimals(row.ratio_high - row.ratio_low, min_decimals=2) if decimals is None else decimals
    return fmt.format_with_interval(row.ratio, row.ratio_low, row.ratio_high, decimals)


def _format_small_pvalue(p: float) -> str:
    """Format a p-value in scientific notation if it is small, because "<0.001" would hide the ranking."""
    return "<1e-300" if p < 1e-300 else f"{p:.1e}" if p < fmt.MIN_PRINTED_PVALUE else fmt.format_pvalue(p)


def _format_columns(screen: MarkerScreen, rows: Sequence[MarkerResult], digits: int | None) -> dict[str, list[str]]:
    level, decimals = fmt.format_percent(screen.confidence_level), 4 if digits is None else digits
    change = f"Held-out change in C ({level} CI)" if screen._has_test_rows else "Apparent change in C"
    return {
        "Events/rows": [f"{row.n_events:,}/{row.n:,}" for row in rows],
        f"{format_ratio_label(screen, rows)} ({level} CI)": [format_ratio(row, digits) for row in rows],
        "p": [_format_small_pvalue(row.pvalue) for row in rows],
        "Adjusted p": [_format_small_pvalue(row.pvalue_adjusted) for row in rows],
        change: [fmt.format_with_interval(row.delta_c, row.delta_c_low, row.delta_c_high, decimals) for row in rows],
    }


def build_table(screen: MarkerScreen, max_markers: int | None, digits: int | None) -> TextFrame:
    rows = [row for outcome in screen.outcomes for row in screen._select_rows(outcome, max_markers)]
    columns = _format_columns(screen, rows, digits)
    if any(row.note for row in rows):
        columns["Note"] = [row.note for row in rows]
    index = pd.MultiIndex.from_tuples([(row.outcome, str(row.marker)) for row in rows], names=["Outcome", "Marker"])
    return TextFrame(columns, index if len(screen.outcomes) > 1 else index.droplevel(0))


def _list_names(names: Sequence[str]) -> str:
    n_others = len(names) - _MAX_PRINTED_NAMES
    return fmt.join_with_and([*names[:_MAX_PRINTED_NAMES], *([f"{n_others:,} more"] if n_others > 0 else [])])


def _summarize_notes(screen: MarkerScreen) -> Iterator[str]:
    """Yield one line for each kind of note, so that the length does not depend on the number of markers."""
    names_by_note: dict[str, dict[Hashable, str]] = {}
    for row in screen.rows:
        if row.note:
            is_unreadable = getattr(row.note, "kind", "") == "marker_unreadable"
            note = (
                "Not tested: text, categories, dates or infinite values; see to_frame()." if is_unreadable else row.note
            )
            names_by_note.setdefault(note, {})[row.marker] = fmt.truncate_text(str(row.marker), _MAX_NAME_LENGTH)
    yield from (f"{_list_names([*names.values()])}. {note}" for note, names in names_by_note.items())
    yield from screen.notes


def _describe_concordance(record: ScreenedOutcome) -> str:
    if record.model.kind != "cox":
        return "the AUC"
    text = "Harrell's C" + (" within strata" if record.model.strata else "")
    return text + (" (competing events censored)" if record.design.n_competing else "")


def build_blocks(screen: MarkerScreen) -> list[fmt.Block]:
    records, n_markers = screen.outcomes.values(), len(screen.rows) // len(screen.outcomes)
    tested = [row for row in screen.rows if not math.isnan(row.pvalue)]
    counts = Counter(row.outcome for row in tested if row.pvalue_adjusted <= screen._alpha)
    models = fmt.join_with_and(dict.fromkeys(describe_model(record.model) for record in records))
    summary = f"Significant at a {format_threshold(screen)}: {counts.total():,} of {len(tested):,} tested"
    if len(records) > 1:
        by_outcome = [f"{counts[name]:,} for {name}" for name in sorted(screen.outcomes, key=lambda n: -counts[n])]
        summary += f", adjusted within each of {len(records):,} outcomes ({_list_names(by_outcome)})"
    blocks: list[fmt.Block] = [f"Screen of {fmt.pluralize(n_markers, 'marker')}, each added to {models}. {summary}."]
    if top := sorted(tested, key=lambda row: row.pvalue)[:_MAX_PRINTED_ROWS]:
        labels = {"Marker": [str(row.marker) for row in top]}
        labels |= {"Outcome": [row.outcome for row in top]} if len(records) > 1 else {}
        columns = {name: [fmt.truncate_text(x, _MAX_NAME_LENGTH) for x in texts] for name, texts in labels.items()}
        level = fmt.format_percent(screen.confidence_level)
        events, ratios, _, adjusted, changes = _format_columns(screen, top, None).values()
        columns |= {} if screen._has_test_rows or len(records) > 1 else {"Events/rows": events}
        columns |= {f"Ratio ({level} CI)": ratios, "Adjusted p": adjusted, "Change in C": changes}
        title = f"Top {fmt.pluralize(len(top), 'result')} by p-value; to_frame() has all"
        blocks.append(fmt.Table(title, [*columns], [*zip(*columns.values(), strict=True)], tuple(range(len(labels)))))
        measures = " or ".join(dict.fromkeys(map(_describe_concordance, records)))
        caveat = (
            f". The changes in C, with {level} CIs, are from the held-out rows."
            if screen._has_test_rows
            else " and their apparent changes in C. To measure the gains, pass validation=(X_test, y_test)."
        )
        blocks.append(f"Ratio: {format_ratio_label(screen, top).lower().replace('sd', 'SD')}. C is {measures}.")
        blocks.append(fmt.AttachedParagraph(SELECTION_CAVEAT + caveat))
    return [*blocks, fmt.Bullets("Notes", [*_summarize_notes(screen)])]


def build_summary_blocks(screen: MarkerScreen) -> list[fmt.Block]:
    """Return the print-out, with the table of `build_table` in place of its own."""
    frame = build_table(screen, _MAX_REPORTED_ROWS, None).drop(columns="Note", errors="ignore")
    labels, frame = tuple(range(frame.index.nlevels)), frame.reset_index()
    table = fmt.Table("Top markers by p-value", [*frame], frame.to_numpy().tolist(), labels)
    return [table if isinstance(block, fmt.Table) else block for block in build_blocks(screen)]


def _describe_outcome(screen: MarkerScreen, name: str, writer: ParagraphWriter) -> Iterator[str]:
    record, subjects = screen.outcomes[name], writer.subjects
    design, prefix = record.design, f"for {name}, " if len(screen.outcomes) > 1 else ""
    n_tested = sum(not math.isnan(row.pvalue) for row in screen._select_rows(name))
    clusters = f", in {design.n_clusters:,} clusters" if design.n_clusters else ""
    yield (
        f"{prefix}the base model was {describe_model(record.model)}, in {design.n:,} {subjects} with "
        f"{fmt.pluralize(design.n_events, 'event')}{clusters}, and {fmt.pluralize(n_tested, 'marker')} could be tested."
    )
    yield from describe_exclusions(design, writer)
    # Those sentences on strata and competing events describe absolute risks, which a screen does not use.
    yield from describe_cox_models([record.model._replace(strata=())], replace(design, n_competing=0), writer)
    yield from describe_design(replace(design, n_competing=0, has_entry=False), writer)
    if record.model.strata:
        yield f"Each stratum of {' by '.join(record.model.strata)} had its own baseline hazard."
    if design.n_competing:
        yield "Models were of the cause-specific hazard of the event."
    if design.weighted or design.prevalence is not None:
        yield f"{prefix}the {subjects} were weighted to represent the population."
    yield prefix + (_ROBUST_TEST.format(writer.cite("dey")) if record.is_robust else _LIKELIHOOD_RATIO_TEST)
    text = f"{prefix}discrimination was measured by the paired change in {_describe_concordance(record)}"
    if record.entry_horizon is not None:
        unit = f" {writer.time_unit}" if writer.time_unit else ""
        text += f", for the risks at {record.entry_horizon:g}{unit} after entry, on the time since entry"
    if (test := record.test_design) is None:
        yield f"{text}; it is apparent, and is inflated for the top markers by their selection."
    else:
        yield f"{text}, in {test.n:,} held-out {subjects} with {fmt.pluralize(test.n_events, 'event')}."


def build_paragraph(screen: MarkerScreen, time_unit: str | None, subjects: str) -> str:
    writer, (author, error_rate, reference) = ParagraphWriter(time_unit, subjects), _ADJUSTMENTS[screen.adjust]
    scaling = {"scale": "standardised and ", "rank": "converted to normal scores and ", None: ""}[screen.transform]
    sentences = [
        f"Each of {fmt.pluralize(len(screen.rows) // len(screen.outcomes), 'marker')} was {scaling}added alone to a "
        f"base model. Both models were fitted to the {writer.subjects} that had a value of that marker.",
        *(sentence for name in screen.outcomes for sentence in _describe_outcome(screen, name, writer)),
    ]
    if n_permutations := max(row.n_permutations for row in screen.rows):
        sentences.append(
            f"Where events were few for a marker, a p-value up to 0.1 was calibrated on {n_permutations} "
            f"permutations of that marker ({writer.format_seed(screen.settings.seed)})."
        )
    family = "each outcome's" if len(screen.outcomes) > 1 else "the"
    sentences.append(
        f"The {author} procedure {writer.cite(reference)} controlled the {error_rate} among {family} tested markers."
    )
    return writer.build_paragraph(sentences, screen.settings)
