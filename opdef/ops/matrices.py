"""Ranges, repetitions, small linear algebra and random numbers."""

from typing import Literal

import attrs
import numpy as np

import topi
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.wrapping import Source, wrapped
from topi.ir import Size
from topi.ir.types import as_shape


@attrs.frozen
class ArangeAttrs:
    start: int | Size | float = attr(doc="The first number, or `stop` if that is not given.")
    stop: int | Size | float | None = attr(None, doc="The bound, which is left out.")
    step: int | float = attr(1, doc="The gap between neighbours.")
    dtype: np.dtype | None = attr(None, doc="The result's dtype. None gives int64 or float64.")


@attrs.frozen
class EyeAttrs:
    N: int | Size = attr(doc="The number of rows.")
    M: int | Size | None = attr(None, doc="The number of columns. None gives a square.")
    k: int = attr(0, doc="The diagonal: 0 is the main one, and those above it are positive.")
    dtype: np.dtype = attr("float64", doc="The result's dtype.")


@attrs.frozen
class TriangleAttrs:
    k: int = attr(0, doc="The last diagonal to keep. Those above the main one are positive.")


@attrs.frozen
class RepeatAttrs:
    repeats: int | Size = attr(doc="How many times each element appears.")
    axis: int | None = attr(None, doc="The axis to lengthen. None flattens the input.")


@attrs.frozen
class TileAttrs:
    reps: int | Size | tuple[int | Size, ...] = attr(doc="The number of copies along each axis.")


@attrs.frozen
class SwapaxesAttrs:
    axis1: int = attr(doc="One axis.")
    axis2: int = attr(doc="The other axis.")


@attrs.frozen
class NormAttrs:
    ord: float | Literal["fro"] | None = attr(None, doc="The order. None is the Euclidean norm.")
    axis: int | tuple[int, ...] | None = attr(None, doc="The axes to reduce. None reduces all.")
    keepdims: bool = attr(False, doc="Leave each reduced axis in place, with length one.")


@attrs.frozen
class TriangularAttrs:
    lower: bool = attr(False, doc="Use the lower triangle of a, and not the upper.")


@attrs.frozen
class RandomAttrs:
    shape: tuple[int | Size, ...] = attr((), doc="The shape for each seed.", converter=as_shape)
    dtype: np.dtype = attr("float32", doc="The result's dtype, a real float.")


arange = wrapped(topi.arange, references.arange, ArangeAttrs, Source)
eye = wrapped(topi.eye, np.eye, EyeAttrs, Source)
tril = wrapped(topi.tril, np.tril, TriangleAttrs)
triu = wrapped(topi.triu, np.triu, TriangleAttrs)
outer = wrapped(topi.outer, np.outer)
repeat = wrapped(topi.repeat, np.repeat, RepeatAttrs)
tile = wrapped(topi.tile, np.tile, TileAttrs)
swapaxes = wrapped(topi.swapaxes, np.swapaxes, SwapaxesAttrs)
norm = wrapped(topi.norm, references.norm, NormAttrs)
solve = wrapped(topi.solve, references.solve)
cholesky = wrapped(topi.cholesky, references.cholesky)
solve_triangular = wrapped(topi.solve_triangular, references.solve_triangular, TriangularAttrs)
random_uniform = wrapped(topi.random_uniform, references.random_uniform, RandomAttrs, Source)
random_normal = wrapped(topi.random_normal, references.random_normal, RandomAttrs, Source)
