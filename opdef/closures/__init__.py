"""What a traced function reads besides its arguments, and whether any of that has changed.

`loads` finds the names, attributes and items that bytecode reads, `reach` follows them through the
objects that they stand for, and `guards` compiles what was found into one test for each call.
"""
