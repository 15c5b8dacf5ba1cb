"""Graphs as text: the printer, the parser and the drawing. docs/text-format.md has the grammar."""
