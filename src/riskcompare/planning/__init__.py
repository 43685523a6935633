"""Sample size planning."""
