"""Gradients of operators and functions, on the reverse sweep of `topi.autodiff`.

`transforms` has `grad` and `vjp`, `passes` the executables behind them and behind the PyTorch
bridge, `freezing` traces a plain function afresh for each call, and `overrides` is what a call of
an operator leaves in a trace that will be differentiated.
"""
