"""Screening of many markers, each added to one base regression."""
