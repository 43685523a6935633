"""Plotting functions. This package computes no statistics."""
