"""Stages that only move elements: views, gathers, borders and joins."""

from topi.computes.shapes.along import choose, inserted, part, positions, replaced, unbroadcast
from topi.computes.shapes.views import expand_dims, flip, moveaxis, reshape, transpose, without

__all__ = ["choose", "inserted", "part", "positions", "replaced", "unbroadcast"]
__all__ += ["expand_dims", "flip", "moveaxis", "reshape", "transpose", "without"]
