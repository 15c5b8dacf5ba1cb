"""The text form's printer, and the syntax it shares with the parser. See docs/text-format.md."""
