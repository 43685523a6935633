"""Implementations of the `Model` protocol: regressions, fixed risks and scikit-learn estimators."""
