"""The generic target, which interprets kernels with NumPy. Other targets must agree with it."""
