"""Result types that can be pickled. Those that require pandas are imported from their modules."""

from ..messages import Note
from .base import Estimates, Result, Row, frozen
from .comparison import Comparison
from .curves import Calibration, CalibrationCurve, DecisionCurve, RiskScatter, RocCurve
from .estimates import (
    BrierDifference,
    Difference,
    Estimate,
    HypothesisTest,
    Improvement,
    Interval,
    MethodRecord,
    Pair,
    RandomEffects,
)
from .sample_size import SampleSize
from .settings import DesignSummary, Settings, Validation
from .tables import Classification, ClassificationDifference, ClassificationPair, CutoffSelection, Reclassification

__all__ = [
    "BrierDifference",
    "Calibration",
    "CalibrationCurve",
    "Classification",
    "ClassificationDifference",
    "ClassificationPair",
    "Comparison",
    "CutoffSelection",
    "DecisionCurve",
    "DesignSummary",
    "Difference",
    "Estimate",
    "Estimates",
    "HypothesisTest",
    "Improvement",
    "Interval",
    "MethodRecord",
    "Note",
    "Pair",
    "RandomEffects",
    "Reclassification",
    "Result",
    "RiskScatter",
    "RocCurve",
    "Row",
    "SampleSize",
    "Settings",
    "Validation",
    "frozen",
]
