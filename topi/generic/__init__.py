"""The generic target: kernels interpreted with NumPy. Slow and obvious, it defines the others."""
