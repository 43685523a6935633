"""The measure registry, the result builder, the splits and the study loop."""
