"""Cut-off selection."""
