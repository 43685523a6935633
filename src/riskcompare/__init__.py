"""Is the new risk model better than the old one?"""

from . import datasets
from .results import (
    BrierDifference,
    Calibration,
    CalibrationCurve,
    Classification,
    Comparison,
    CutoffSelection,
    DecisionCurve,
    Difference,
    Estimate,
    HypothesisTest,
    Improvement,
    Interval,
    Pair,
    Reclassification,
    RocCurve,
    SampleSize,
)
from .results import migration as _migration
from .results.cutoffs import OperatingPoint
from .results.impact import Impact
from .version import __version__
lazy from .compare import compare_many, compare_models
lazy from .compare_fitted import compare_estimators, compare_fitted_models, validate
lazy from .comparison.scorer import make_scorer
lazy from .cutoffs.groups import CutoffsByGroup
lazy from .cutoffs.youden import select_cutoff
lazy from .data.outcomes import Binary
lazy from .data.survival import Survival, outcomes_at
lazy from .explanation.explain import explain, explain_improvement
lazy from .imputation.models import AveragedModel
lazy from .imputation.pool import pool
lazy from .inference.options import Bootstrap
lazy from .inference.pencina_test import pencina_test
lazy from .measures.auc import auc, auc_difference
lazy from .measures.average_precision import average_precision_difference
lazy from .measures.brier import brier_difference
lazy from .measures.calibration import calibration
lazy from .measures.category_nri import category_nri, nri_from_table, reclassification_table
lazy from .measures.classification import classification_metrics
lazy from .measures.concordance import concordance, concordance_difference
lazy from .measures.diff_nri import diff_nri
lazy from .measures.idi import idi
lazy from .measures.impact import estimate_impact
lazy from .measures.median_improvement import median_improvement
lazy from .measures.net_benefit import decision_curve, net_benefit_difference
lazy from .measures.roc import roc_curve
lazy from .measures.sensitivity import sensitivity_difference
lazy from .measures.youden import youden_difference
lazy from .models.estimator import FittedEstimator
lazy from .models.fine_gray import FineGray
lazy from .models.fixed import FittedFixed, Fixed
lazy from .models.penalised import FittedPenalisedRegression, PenalisedRegression
lazy from .models.pipelines import with_columns
lazy from .models.regression import FittedRegression
lazy from .models.transformers import BlankOutliers, DropMissing
lazy from .planning.sample_size import sample_size
lazy from .results.explanation import Explanation, ImprovementExplanation
lazy from .results.screening import MarkerScreen
lazy from .results.study import Study
lazy from .screening.screen import screen_markers

_migration.install()

__all__ = [
    "AveragedModel",
    "Binary",
    "BlankOutliers",
    "Bootstrap",
    "BrierDifference",
    "Calibration",
    "CalibrationCurve",
    "Classification",
    "Comparison",
    "CutoffSelection",
    "CutoffsByGroup",
    "DecisionCurve",
    "Difference",
    "DropMissing",
    "Estimate",
    "Explanation",
    "FineGray",
    "FittedEstimator",
    "FittedFixed",
    "FittedPenalisedRegression",
    "FittedRegression",
    "Fixed",
    "HypothesisTest",
    "Impact",
    "Improvement",
    "ImprovementExplanation",
    "Interval",
    "MarkerScreen",
    "OperatingPoint",
    "Pair",
    "PenalisedRegression",
    "Reclassification",
    "RocCurve",
    "SampleSize",
    "Study",
    "Survival",
    "__version__",
    "auc",
    "auc_difference",
    "average_precision_difference",
    "brier_difference",
    "calibration",
    "category_nri",
    "classification_metrics",
    "compare_estimators",
    "compare_fitted_models",
    "compare_many",
    "compare_models",
    "concordance",
    "concordance_difference",
    "datasets",
    "decision_curve",
    "diff_nri",
    "estimate_impact",
    "explain",
    "explain_improvement",
    "idi",
    "make_scorer",
    "median_improvement",
    "net_benefit_difference",
    "nri_from_table",
    "outcomes_at",
    "pencina_test",
    "pool",
    "reclassification_table",
    "roc_curve",
    "sample_size",
    "screen_markers",
    "select_cutoff",
    "sensitivity_difference",
    "validate",
    "with_columns",
    "youden_difference",
]
