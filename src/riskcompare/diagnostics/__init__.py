"""Checks for in-sample risks and data leakage."""
