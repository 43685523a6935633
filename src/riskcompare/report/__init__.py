"""Text, tables and methods paragraphs for results."""
