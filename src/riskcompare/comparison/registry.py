"""The registry: one `MeasureSpec` for each measure of a `Comparison` or `Study`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..cutoffs.selection import Cutoffs, CutoffSelector, PairRule, Rule, resolve_cutoffs
from ..data.design import MergedContingencyTable
from ..data.scores import ScorePair, Scores
from ..inference.measure import Measure, StatisticSpec
from ..measures.auc import AUC
from ..measures.average_precision import AveragePrecision
from ..measures.brier import Brier, BrierScores
from ..measures.calibration import Recalibration
from ..measures.calibration_curve import DISTANCES
from ..measures.category_nri import build_category_nri
from ..measures.classification import (
    NEW_PREDICTED_CLASS,
    OLD_PREDICTED_CLASS,
    RateDifferences,
    Rates,
    build_joint_table,
)
from ..measures.concordance import build_concordance, build_paired_concordance
from ..measures.diff_nri import build_diff_nri
from ..measures.difference import PairedDifference
from ..measures.idi import IDI
from ..measures.median_improvement import MedianImprovement
from ..measures.net_benefit import NetBenefit
from ..measures.operating_point import apply_operating_points
from ..measures.youden import Youden
from ..results.measure_spec import MeasureSpec


class ResultKey(NamedTuple):
    """Identifier of a result: its name in the registry and, optionally, cutoff index and model."""

    name: str
    cutoff_index: int | None = None
    model: str | None = None


type KeyedMeasures = Iterator[tuple[ResultKey, Measure[Any]]]


@dataclass
class PairContext:
    """The argument of `MeasureSpec.build_paired`."""

    score_pair: ScorePair
    spec: ComparisonSpec
    select_cutoffs: CutoffSelector

    @cached_property
    def cutoffs(self) -> Cutoffs:
        return resolve_cutoffs(self.score_pair, self.spec.cutoffs, self.select_cutoffs)

    def iter_paired_measures(self, entry: MeasureSpec) -> KeyedMeasures:
        if entry.build_paired:
            built = entry.build_paired(self)
            yield from [(ResultKey(entry.name), built)] if isinstance(built, Measure) else built
        elif entry.build_single:
            yield ResultKey(entry.name), PairedDifference(entry.build_single, self.score_pair)


def _iter_calibration_measures(context: PairContext) -> KeyedMeasures:
    if context.spec.include_calibration:
        score_pair = context.score_pair
        calibration = score_pair.old.get_cached(Recalibration)
        yield ResultKey("calibration", model="old"), calibration
        if not score_pair.is_identical:
            del calibration
            calibration = Recalibration(score_pair.new)
        yield ResultKey("calibration", model="new"), calibration


def _iter_classification_measures(context: PairContext) -> KeyedMeasures:
    for i, cutoff in enumerate(context.cutoffs.split_by_cutoff()):
        yield from _iter_cutoff_measures(context.score_pair, cutoff, i, context.spec.scale == "risk")


def _iter_cutoff_measures(
    score_pair: ScorePair, cutoff: Cutoffs, cutoff_index: int, is_risk_scale: bool
) -> KeyedMeasures:
    class_table = build_joint_table(score_pair, cutoff.old_model_cutoffs, cutoff)
    if is_risk_scale and cutoff.origin == "given" and cutoff.old is None and not cutoff.by_group:
        yield (ResultKey("net_benefit", cutoff_index), NetBenefit(score_pair, cutoff.reported_values[0], class_table))
    is_batched = score_pair.new.values.ndim == 2  # Then all rates share one pass over the rows.
    old, new = (
        Rates(
            scores,
            model_cutoff,
            model_cutoff.model_optimism,
            MergedContingencyTable(class_table, predicted_class) if is_batched else None,
        )
        for scores, model_cutoff, predicted_class in (
            (score_pair.old, cutoff.old_model_cutoffs, OLD_PREDICTED_CLASS),
            (score_pair.new, cutoff, NEW_PREDICTED_CLASS),
        )
    )
    models = (score_pair.old, cutoff.old_model_cutoffs), (score_pair.new, cutoff)
    for role, rates, model in zip(("old", "new"), (old, new), models, strict=True):
        yield ResultKey("classification", cutoff_index, role), apply_operating_points(rates, Rates.layout, model)
    differences = RateDifferences(class_table, old, new, score_pair.is_identical and cutoff.is_shared)
    yield ResultKey("classification", cutoff_index), apply_operating_points(differences, differences.layout, *models)


def _iter_risk_model_measures(context: PairContext, side: str) -> KeyedMeasures:
    """Yield the measures that need only the risks of the model ``side``, which is compared with itself."""
    design, scores = context.score_pair.design, getattr(context.score_pair, side)
    self_context = PairContext(ScorePair(design, scores, scores), context.spec, context.select_cutoffs)
    for entry in MEASURES.values():
        if entry.build_single and "risks" in entry.requirements and entry.is_applicable(design.follow_up is not None):
            yield from (item for item in self_context.iter_paired_measures(entry) if item[0].model in (None, side))
    cutoffs = context.cutoffs if side == "new" else context.cutoffs.old_model_cutoffs
    for i, threshold in enumerate(cutoffs.reported_values if cutoffs.origin == "given" else ()):
        yield ResultKey("net_benefit", i), NetBenefit(self_context.score_pair, threshold)


class ComparisonSpec(NamedTuple):
    """Specification of the measures that a comparison computes."""

    names: tuple[str, str]
    cutoffs: Rule | PairRule
    min_change: float = 0.0
    include_calibration: bool = True
    scale: str = "risk"  # "score" yields only rank-based and category-based measures.
    risk_model: str | None = None  # "old" or "new", if only that model gives risks. Then `scale` is "score".

    def iter_measures(self, score_pair: ScorePair, select_cutoffs: CutoffSelector) -> KeyedMeasures:
        """Yield the keyed measures lazily, since each holds arrays of the sample's length."""
        context = PairContext(score_pair, self, select_cutoffs)
        for entry in sorted(MEASURES.values(), key=lambda entry: entry.build_order):
            if entry.is_applicable(score_pair.design.follow_up is not None, self.scale == "risk"):
                yield from context.iter_paired_measures(entry)
        if self.risk_model:
            yield from _iter_risk_model_measures(context, self.risk_model)


def build_rates(scores: Scores, cutoffs: Cutoffs) -> Rates:
    """Return one model's rates at its lowest cutoff."""
    return Rates(scores, cutoffs.split_by_cutoff()[0], cutoffs.model_optimism)


_HARRELL_1982 = (
    "Harrell FE Jr, Califf RM, Pryor DB, Lee KL, Rosati RA. Evaluating the yield of medical tests. JAMA "
    "1982;247:2543-2546. doi:10.1001/jama.1982.03320430047030"
)
_PENCINA_2008 = (
    "Pencina MJ, D'Agostino RB Sr, D'Agostino RB Jr, Vasan RS. Evaluating the added predictive ability of a new "
    "marker: from area under the ROC curve to reclassification and beyond. Stat Med 2008;27:157-172. "
    "doi:10.1002/sim.2929"
)
_PENCINA_2011 = (
    "Pencina MJ, D'Agostino RB Sr, Steyerberg EW. Extensions of net reclassification improvement calculations to "
    "measure usefulness of new biomarkers. Stat Med 2011;30:11-21. doi:10.1002/sim.4085"
)
_VICKERS_2006 = (
    "Vickers AJ, Elkin EB. Decision curve analysis: a novel method for evaluating prediction models. Med Decis Making"
    " 2006;26:565-574. doi:10.1177/0272989X06295361"
)

_make_rate_spec = partial(MeasureSpec, source="classification", requirements=("cutoffs", "per_cutoff"), axis_group=None)
_make_calibration_spec = partial(
    MeasureSpec, requirements=("risks",), greater_is_better=None, axis_group=None, has_difference=False
)

# These factors are empirical. A change in risk depends on the fitted coefficients to first order, so a row contributes
# to both the fit and the test, which multiplies the variance by up to 4. docs/evidence.md has their error rates.
# The category NRI has the factor 1 (Bayle et al., 2020): it varies between repeats because single rows cross a cutoff,
# which the variance with fixed risks already includes.
_MEAN_CHANGE_FACTOR, _SIGN_CHANGE_FACTOR = 2.8, 3.2

# In the order of tables and figures.
# fmt: off
_ENTRIES = (
    MeasureSpec("auc", "the AUC", AUC, axis_group="discrimination", is_main=True,
                statistics=[StatisticSpec("auc", "AUC", 0.0, 1.0, "logit")]),
    MeasureSpec("concordance", "Harrell's C", build_concordance,
                lambda context: build_paired_concordance(context.score_pair), requirements=("follow_up",),
                axis_group="discrimination", citation=_HARRELL_1982, is_main=True, build_order=0,
                statistics=[StatisticSpec("concordance", "Harrell's C", 0.0, 1.0, "logit")]),
    MeasureSpec("average_precision", "average precision", AveragePrecision, axis_group="discrimination"),
    MeasureSpec("scaled_brier", "the scaled Brier score", source="brier", requirements=("risks",),
                axis_group="discrimination"),
    MeasureSpec("youden", "the best Youden index", axis_group="discrimination", build_order=1,
                build_paired=lambda context: Youden(context.score_pair, context.select_cutoffs)),
    MeasureSpec("classification", "classification", build_rates, _iter_classification_measures,
                requirements=("cutoffs", "per_cutoff"), greater_is_better=None, axis_group=None, has_difference=False,
                allows_one_class=True, statistics=Rates.quantities, build_order=3),
    MeasureSpec("brier", "the Brier score", Brier, lambda context: BrierScores(context.score_pair),
                requirements=("risks",), greater_is_better=False, is_main=True, allows_one_class=True, build_order=0),
    _make_calibration_spec("calibration", "calibration", Recalibration, _iter_calibration_measures,
                           statistics=(*Recalibration.quantities, *DISTANCES), build_order=4),
    _make_calibration_spec("calibration_slope", "the calibration slope", source="calibration", is_main=True),
    _make_rate_spec("net_benefit", "net benefit", requirements=("risks", "cutoffs", "per_cutoff"), axis_group="",
                    citation=_VICKERS_2006),
    _make_rate_spec("sensitivity", "sensitivity", axis_group="rates"),
    _make_rate_spec("specificity", "specificity", axis_group="rates"),
    _make_rate_spec("ppv", "the PPV"),
    _make_rate_spec("npv", "the NPV"),
    _make_rate_spec("accuracy", "accuracy", has_difference=False),
    _make_rate_spec("f1", "F1", has_difference=False),
    _make_rate_spec("alert_rate", "the alert rate", has_difference=False, greater_is_better=None),
    _make_rate_spec("youden_index", "the Youden index", has_difference=False),
    _make_rate_spec("positive_likelihood_ratio", "LR+", has_difference=False),
    _make_rate_spec("negative_likelihood_ratio", "LR-", has_difference=False, greater_is_better=False),
    MeasureSpec("category_nri", "the category NRI", requirements=("cutoffs",), axis_group="nri", citation=_PENCINA_2008,
                build_paired=lambda context: build_category_nri(context.score_pair, context.cutoffs),
                is_main=True, build_order=1, cv_variance_factor=1.0),
    MeasureSpec("diff_nri", "the continuous NRI", requirements=("risks",), axis_group="nri", citation=_PENCINA_2011,
                build_paired=lambda context: build_diff_nri(context.score_pair, context.spec.min_change),
                is_main=True, build_order=0, cv_variance_factor=_SIGN_CHANGE_FACTOR),
    MeasureSpec("idi", "the IDI", build_paired=lambda context: IDI(context.score_pair), requirements=("risks",),
                axis_group="risk_change", citation=_PENCINA_2008, is_main=True, build_order=0,
                cv_variance_factor=_MEAN_CHANGE_FACTOR),
    MeasureSpec("median_improvement", "the median improvement", requirements=("risks", "follow_up"), build_order=0,
                build_paired=lambda context: MedianImprovement(context.score_pair), axis_group="risk_change",
                cv_variance_factor=_SIGN_CHANGE_FACTOR),
)
# fmt: on
MEASURES = {entry.name: entry for entry in _ENTRIES}  # in the order of tables and figures
