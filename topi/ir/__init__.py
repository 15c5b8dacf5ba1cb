"""The data that every pass works on: dtypes, sizes, scalar expressions, tensors and stages."""
