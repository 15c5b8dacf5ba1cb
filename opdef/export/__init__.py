"""A module written as an object file and a C header."""
