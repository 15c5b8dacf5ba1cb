"""Gradients, tangents and batches of an executable, by the rules of `topi.autodiff`."""
