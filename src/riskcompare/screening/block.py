"""Screening of one block of markers: the task that joblib distributes.

Markers with the same missing rows share a base fit and its C-index. Each such group has its own `Design`: weights of
0 would leave the missing rows in Efron's counts of tied events.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..arrays import Floats, dot, gather, ignore_float_errors
from ..data.markers import read_marker
from ..data.scores import ScorePair, Scores
from ..evaluation.fixed_risks import evaluate_measure
from ..inference.options import InferenceOptions
from ..measures.concordance import build_concordance
from ..measures.difference import PairedDifference
from ..messages import Note, format_note
from ..parallel import single_blas_thread
from ..regression.fit import RegressionFit, round_predictor
from ..regression.predictor import CONSTANT_TOLERANCE
from ..results.screening import MarkerResult
from .fit import BaseFit, LinearModel, MarkerFit, Sample, Subsample, WarmStart

_MAX_BATCH_ELEMENTS = 2**20  # A batch shares each pass over the base terms.


class ScreenTask(NamedTuple):
    """The input that the blocks of one outcome share."""

    outcome: str
    samples: Sequence[Sample]  # The training rows, then the held-out rows if there are any.
    start: WarmStart
    horizon: float | None
    transform: str | None
    options: InferenceOptions


def _transform_marker(marker: Floats, held_out: Floats | None, weight: Floats, transform: str | None) -> float:
    """Scale both arrays in place, as fitted to ``marker``. Return the factor for the reported coefficient."""
    total = weight.sum()
    if transform == "rank":
        levels, codes = np.unique(marker, return_inverse=True)
        level_weights = np.bincount(codes, weight)
        scores = ndtri((level_weights.cumsum() - level_weights / 2) / total)
        marker[:] = scores[codes]
        if held_out is not None:
            held_out[:] = np.interp(held_out, levels, scores)
        return 1.0
    mean = dot(weight, marker) / total
    sd = math.sqrt(dot(weight, np.square(marker - mean)) / total * len(marker) / (len(marker) - 1))
    for values in (marker,) if held_out is None else (marker, held_out):
        values[:] = (values - mean) / sd
    return 1.0 if transform else 1 / sd


class _MarkerGroup:
    """The markers that have the same missing rows. C is evaluated on the last of `subsamples`."""

    def __init__(self, task: ScreenTask, training: Subsample, evaluated: Subsample | None) -> None:
        self.task, self.base, self.evaluated = task, BaseFit(training, task.start), evaluated
        self.base_scores = None if evaluated is None else self._compute_scores(evaluated, self.base.model)

    def _compute_scores(self, evaluated: Subsample, model: LinearModel, marker: Floats | None = None) -> Scores:
        values, design = model.values, evaluated.design
        if evaluated is not self.base.subsample:
            x = evaluated.x if marker is None else np.vstack([evaluated.x, marker])
            values = model.slopes @ (x - model.centre[:, None]) + (0 if evaluated.offset is None else evaluated.offset)
        values = round_predictor(values)
        if design.follow_up is not None and (entry := design.follow_up.entry) is not None:
            # The baseline hazard after entry differs between rows, so the linear predictor does not rank the risks.
            training, predictor = self.base.subsample, replace(self.base.predictor, values=model.values)
            baseline = RegressionFit(training.design, training.x, (predictor,)).baseline
            assert baseline is not None
            values = baseline.predict_risk(values[None], self.task.horizon, evaluated.strata, entry)
        return Scores(design, values, 0.0, strata=evaluated.strata)

    def _compare_concordance(self, model: LinearModel, marker: Floats | None) -> dict[str, Any]:
        """Return the fields of `MarkerResult` that describe the change in C."""
        if self.evaluated is None or self.base_scores is None:
            return {"note": format_note(Note("marker_not_validated"))}
        design = self.evaluated.design
        pair = ScorePair(design, self.base_scores, self._compute_scores(self.evaluated, model, marker))
        measure = PairedDifference(build_concordance, pair)
        if marker is None:  # An apparent difference has no valid interval.
            se = np.linalg.norm(design.aggregate_influence(next(measure.iter_influence())))
            return {"delta_c": float(measure.compute_estimate()[0]), "delta_c_se": float(se)}
        difference = evaluate_measure(measure, self.task.options)
        names = ("delta_c", "delta_c_se", "delta_c_low", "delta_c_high", "delta_c_pvalue", "n_test")
        values = (difference.estimate, difference.se, *difference.ci, difference.pvalue, design.n)
        return dict(zip(names, values, strict=True))

    def _describe_fit(self, marker: Floats, fit: MarkerFit, factor: float) -> dict[str, Any]:
        """Return the fields of `MarkerResult` that describe the coefficient and its test."""
        se, test = self.base.test_marker(marker, fit, self.task.options.seed)
        fields = {"statistic": test.statistic, "pvalue": test.pvalue, "n_permutations": test.n_permutations}
        if fit.separated:
            return fields | {"note": format_note(Note("marker_separated"))}
        return fields | {"coefficient": factor * float(fit.model.slopes[-1]), "se": factor * se}

    def screen_batch(self, columns: Sequence[Sequence[Floats]]) -> Iterator[dict[str, Any]]:
        """Yield the fields of `MarkerResult` for each of ``columns``, which has its values in each sample."""
        rows, weight = self.base.subsample.rows, self.base.predictor.family.weight
        markers = np.array([gather(column[0], rows) for column in columns])
        held_out = [column[1][self.evaluated.rows] if self.evaluated and column[1:] else None for column in columns]
        factors = [
            _transform_marker(*pair, weight, self.task.transform) for pair in zip(markers, held_out, strict=True)
        ]
        for marker, values, factor, fit in zip(markers, held_out, factors, self.base.iter_fits(markers), strict=True):
            if fit is None:
                yield {"note": format_note(Note("marker_collinear"))}
            else:
                yield self._compare_concordance(fit.model, values) | self._describe_fit(marker, fit, factor)


def _read_marker(task: ScreenTask, columns: Sequence[Any]) -> list[Floats]:
    """Return a marker's values in each sample. Raise ValueError or TypeError unless they are numbers."""
    pairs = zip(columns, task.samples, strict=True)
    return [gather(read_marker("the marker", column), sample.table_rows) for column, sample in pairs]


def _is_constant(values: Floats) -> bool:
    return math.isclose(np.nanmin(values), np.nanmax(values), rel_tol=CONSTANT_TOLERANCE)


def _screen_group(task: ScreenTask, group: dict[Any, list[Floats]]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the names of markers that have the same missing rows, each with some fields of its `MarkerResult`."""
    masks = [~np.isnan(values) for values in next(iter(group.values()))]
    is_event = task.samples[0].outcome.get_class_masks()[0][masks[0]]
    yield from ((name, {"n": len(is_event), "n_events": int(is_event.sum())}) for name in group)
    subsamples = [*map(Subsample.from_mask, task.samples, masks, strict=True)]
    training, kind = subsamples[0], "marker_no_events" if len(is_event) else "marker_missing"
    varying = {name: values for name, values in group.items() if training and not _is_constant(values[0])}
    note = format_note(Note("marker_constant" if training else kind))
    yield from ((name, {"note": note}) for name in group if name not in varying)
    if training and varying:
        models = _MarkerGroup(task, training, subsamples[-1])
        with models.base_scores.enable_cache() if models.base_scores else nullcontext():
            for names in batched(varying, max(_MAX_BATCH_ELEMENTS // len(is_event), 1), strict=False):
                yield from zip(names, models.screen_batch([varying[name] for name in names]), strict=True)


@ignore_float_errors
@single_blas_thread()
def screen_block(task: ScreenTask, markers: dict[Any, Sequence[Any]]) -> list[MarkerResult]:
    """Return the results of ``markers``, which maps a name to its column in each table. P-values are not adjusted."""
    fields: dict[Any, dict[str, Any]] = {name: {} for name in markers}
    groups: dict[bytes, dict[Any, list[Floats]]] = {}
    for name, columns in markers.items():
        try:
            values = _read_marker(task, columns)
        except (TypeError, ValueError) as error:
            fields[name] = {"note": format_note(Note("marker_unreadable", reason=str(error)))}
        else:
            groups.setdefault(np.packbits(np.isnan(np.concatenate(values))).tobytes(), {})[name] = values
    for group in groups.values():
        for name, new_fields in _screen_group(task, group):
            fields[name] |= new_fields
    return [MarkerResult(task.outcome, name, **marker_fields) for name, marker_fields in fields.items()]
