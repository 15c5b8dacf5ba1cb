"""Helpers that know nothing of the IR."""
