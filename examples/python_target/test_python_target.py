"""Run after `pip install examples/python_target`. Nothing here imports the package itself."""

import opdef.testing

test_conformance = opdef.testing.conformance_tests("python")
