"""Validation and conversion of user input to a `Design` and scores."""
