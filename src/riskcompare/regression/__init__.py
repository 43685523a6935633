"""Logistic and Cox fits on arrays, and the test of added terms."""
