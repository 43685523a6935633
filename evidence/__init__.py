"""The simulations and benchmarks that produce the figures in docs/evidence-tables.md."""
