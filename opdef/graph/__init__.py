"""Graphs of operator calls: their nodes, their types and their text."""
