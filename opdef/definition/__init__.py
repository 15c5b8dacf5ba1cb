"""What an operator is declared with: an attrs schema, a type relation, a name in the registry."""
