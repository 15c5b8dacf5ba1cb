"""Trial calls of an operator, found from its declaration alone."""
