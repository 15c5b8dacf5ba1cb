"""Calls on arrays that need more than a kernel: those of Dask, and those that autograd follows."""
