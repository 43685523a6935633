"""Validation schemes: fixed risks, optimism and cross-validation, for any measure."""
