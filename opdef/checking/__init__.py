"""`check`: varied calls of one operator, on every implementation, shrunk when one fails."""
