"""The printer, and the words that it shares with the parser. docs/text-format.md defines them."""
