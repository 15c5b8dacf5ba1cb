"""Finds the values that a traced function closes over, and notices when they change.

`loads` finds the names, attributes and items that bytecode reads, `reach` follows them through the
objects that they stand for, and `guards` compiles what was found into one test for each call.
"""
