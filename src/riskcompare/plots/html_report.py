"""A self-contained HTML page of a result's text and figures."""

import base64
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, singledispatch
from html import escape
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from .. import formatting as fmt
from ..report import comparison_text, screening, study_text
from ..report.cutoffs import NUMBER_NEEDED
from ..report.labels import has_custom_names
from ..report.rows import (
    CohortOutcomeKey,
    build_study_rows,
    format_cohort_outcome,
    get_cohort_outcome_keys,
    get_model_names,
)
from ..results import Comparison
from ..results.screening import MarkerScreen
from ..results.study import ALL_COHORT, Study
from . import style

_IMAGE_DPI = 200
_CLASSIFICATION_MEASURES = (
    "sensitivity",
    "specificity",
    NUMBER_NEEDED,
    "net_benefit",
    "category_nri",
    "diff_nri",
    "idi",
)
_STYLE_SHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 66em; margin: 2em auto;
       padding: 0 1em; overflow-wrap: break-word }
h1 { font-size: 1.6em; line-height: 1.25 }
h2 { font-size: 1.25em; margin-top: 2em; border-bottom: 1px solid #ccc }
h2, h3 { break-after: avoid }
table { font-size: .85em }
img { max-width: 100%; vertical-align: top; margin-bottom: 1em }
li { margin-bottom: .3em }
"""


class FigureSpec(NamedTuple):
    """A figure of the page. Consecutive figures with the same ``heading`` are displayed under it."""

    heading: str
    description: str  # the image's alternative text
    draw: Callable[[], Figure | Axes]
    pixels_per_inch: int = 72  # as displayed; two panels of the default size then fit side by side


class Page(NamedTuple):
    """The content of a result's report, besides its methods paragraph."""

    title: str
    blocks: Sequence[fmt.Block]
    figures: Iterable[FigureSpec]


def _render_image(spec: FigureSpec) -> str:
    """Return an ``img`` element. A PNG, unlike an SVG, cannot be invalidated by the characters of a name."""
    plt, buffer = style.import_pyplot(), io.BytesIO()
    with plt.ioff():
        figure: Any = spec.draw().get_figure(root=True)
        try:
            figure.savefig(buffer, format="png", dpi=_IMAGE_DPI)
        finally:
            plt.close(figure)
    width, data = round(figure.get_figwidth() * spec.pixels_per_inch), base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(spec.description)}" width="{width}" src="data:image/png;base64,{data}">'


def write_report(result: Any, path: object, time_unit: str | None, subjects: str) -> None:
    """Write the page of ``result`` to ``path``, which is opened only after every figure is drawn."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str or a pathlib.Path; got {path!r}.")
    methods, page = result.methods(time_unit=time_unit, subjects=subjects), build_page(result)
    title = escape(page.title)
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE_SHEET}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        fmt.render_html(page.blocks),
        "<h2>Figures</h2>",
    ]
    for heading, figures in groupby(page.figures, attrgetter("heading")):
        lines += [heading and f"<h3>{escape(heading)}</h3>", *map(_render_image, figures)]
    lines += ["<h2>Statistical methods</h2>", fmt.render_html(filter(None, methods.splitlines())), "</body>\n</html>\n"]
    Path(path).write_text("\n".join(lines), encoding="utf-8")


@singledispatch
def build_page(result: Any) -> Page:
    raise NotImplementedError


@build_page.register
def _(result: Comparison) -> Page:
    figure = FigureSpec("", "Both models' curves, and a forest plot of their differences", result.plot, 120)
    old, new = result.names if has_custom_names(result.names) else ("the old model", "The new model")
    return Page(f"{new} against {old}", comparison_text.build_summary_blocks(result), [figure])


@build_page.register
def _(study: Study) -> Page:
    keys = get_cohort_outcome_keys(study, None if study.by is None else [ALL_COHORT])
    conclusions = [
        f"{', '.join(filter(None, [model, format_cohort_outcome(key, keys)]))}: {comparison.conclusion}"
        for key in keys
        for model, comparison in study._get_comparisons(*key).items()
        if model != study.reference
    ]
    heading = f"Conclusions, with {study.reference} as the old model"
    heading += ". They are not adjusted for multiple comparisons" if len(conclusions) > 1 else ""
    introduction, *tables, notes = study_text.build_summary_blocks(study)
    blocks = [introduction, fmt.Bullets(heading, conclusions), *tables, _build_classification_table(study), notes]
    reference, *models = get_model_names(study)
    title = f"{fmt.join_with_and(models)} against {reference}" if models else reference
    return Page(title, blocks, _iter_study_figures(study, keys))


@build_page.register
def _(screen: MarkerScreen) -> Page:
    panels: dict[str, Any] = {"Volcano plot": screen.plot_volcano, "Forest plot": screen.plot_forest}
    figures = [
        FigureSpec("", f"{name} of the markers", partial(draw, outcome=outcome))
        for outcome in screen.outcomes
        for name, draw in panels.items()
    ]
    return Page("Marker screen", screening.build_summary_blocks(screen), figures)


def _build_classification_table(study: Study) -> fmt.Table:
    """Tabulate the measures that the methods paragraph describes and ``summary`` omits."""
    study_rows = build_study_rows(study)
    frame = study.table(measures=[name for name in _CLASSIFICATION_MEASURES if (name, 0) in study_rows])
    rows = frame.reset_index().drop(columns="Note", errors="ignore")  # The notes explain the marks.
    label_columns = tuple(range(frame.index.nlevels))
    return fmt.Table("Classification and reclassification", [*rows], rows.to_numpy().tolist(), label_columns)


def _iter_study_figures(study: Study, keys: list[CohortOutcomeKey]) -> Iterator[FigureSpec]:
    """Yield the forest plots of the AUC, then the curves of each of ``keys``."""
    yield FigureSpec("", "Forest plot of each model's AUC", study.plot_forest)
    if study.comparisons:
        yield FigureSpec("", "Forest plot of the differences in AUC", partial(study.plot_forest, part="difference"))
    for cohort, outcome in keys:
        comparisons = study._get_comparisons(cohort, outcome).values()
        panels: dict[str, Any] = {"ROC": study.plot_roc, "Precision-recall": study.plot_precision_recall}
        if any(comparison.calibration and comparison.decision_curve for comparison in comparisons):
            panels |= {"Calibration": study.plot_calibration, "Decision": study.plot_decision_curve}
        heading = format_cohort_outcome((cohort, outcome), keys)
        for name, draw in panels.items() if comparisons else ():
            yield FigureSpec(heading, f"{name} curves", partial(draw, cohort=cohort, outcome=outcome))
