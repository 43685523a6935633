"""Pooling results over multiple imputations."""
