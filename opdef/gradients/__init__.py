"""Backward passes as executables, on the reverse sweep of `topi.autodiff`."""
