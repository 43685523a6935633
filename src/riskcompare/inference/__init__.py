"""Standard errors, intervals and tests. No module here depends on a specific measure."""
