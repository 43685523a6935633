"""Griffe extension for the API page. Griffe reads source files, so it does not run `fill_docstring`."""

import griffe

from riskcompare.docstrings import expand_placeholders


class ExpandPlaceholders(griffe.Extension):
    def on_instance(self, *, obj, **kwargs):
        if obj.docstring:
            obj.docstring.value = expand_placeholders(obj.docstring.value)
