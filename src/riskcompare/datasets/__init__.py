"""Example data."""

from .hospitals import make_hospital_cohorts
from .leukemia import load_leukemia

__all__ = ["load_leukemia", "make_hospital_cohorts"]
