"""Graphs of operator calls: their nodes, text form, types, and the expressions that users hold."""
