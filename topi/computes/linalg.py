"""Norms, and linear algebra for small matrices, batched or in a step.

Each factorisation is a `recur` over the columns, so it fuses, and its gradient is derived.
"""

from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_shapes, broadcast_to
from topi.computes.loops import at_least, reduction
from topi.computes.loops.recurrence import recur
from topi.computes.patterns import arange, swapaxes
from topi.computes.shapes.along import gather, positions, provided
from topi.computes.shapes.views import reshape
from topi.errors import LinAlgError, TypeInferenceError
from topi.ir import DType, Tensor, as_axes, trace
from topi.ir.dtypes import carry_dtype, float_dtype, part_dtype, promote
from topi.util import trees


def _dtypes(*tensors: Tensor) -> tuple[DType, DType]:
    """The dtype of a result, and the dtype to work in."""
    dtype = promote([(float_dtype(x.dtype), False) for x in tensors])[0]
    return dtype, carry_dtype(dtype)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """NumPy's `linalg.norm`: the Euclidean norm over any axes, or the `ord`-norm along one."""
    tensor, is_euclidean = as_tensor(x), ord in (None, "fro")
    if not is_euclidean and len(as_axes(axis, tensor.ndim)) != 1:
        raise TypeInferenceError("ord: only the Frobenius norm takes two axes; pass None")
    dtype, working = _dtypes(tensor)
    size, power = maths.abs(maths.cast(tensor, working)), 2 if is_euclidean else ord
    if abs(power) == float("inf"):
        result = (reduction.max if power > 0 else reduction.min)(size, axis, keepdims=keepdims)
    elif power == 0:
        result = reduction.sum(size != 0, axis, keepdims=keepdims)
    else:
        total = reduction.sum(size * size if power == 2 else size**power, axis, keepdims=keepdims)
        # As for `abs`, the gradient at 0 is 0, where the root's own is infinite.
        root = maths.sqrt(total) if power == 2 else total ** (1 / power)
        result = maths.where(total == 0, maths.stop_gradient(root), root)
    return maths.cast(result, part_dtype(dtype))


def _square(a: Any) -> Tensor:
    x = as_tensor(a)
    if x.ndim < 2:
        raise TypeInferenceError(f"a: expected a matrix or a stack of them, got rank {x.ndim}")
    trace.require(x.shape[-2], "==", x.shape[-1], "a: expected a square matrix, got {} by {}")
    return x


def _line(matrix: Tensor, k: Tensor, axis: int) -> Tensor:
    """Return row `k` (for `axis` 0) or column `k` (for `axis` 1) of `matrix`, keeping rank 2."""
    return gather(matrix, reshape(k, (1, 1)), axis)


def _over_columns(step: Any, state: Any, *data: Tensor, reverse: bool = False) -> Any:
    """Run `step` once per column of the matrices `state`, with its number and a row of `data`."""
    first = trees.leaves(state)[0]
    numbers = at_least(arange(first.shape[-2]), first.ndim - 1)
    return recur(step, state, (numbers, *data), -1, reverse, loop_ndim=numbers.ndim)


def _eliminate(system: tuple[Tensor, Tensor], element: Any) -> Any:
    """Bring the greatest remaining entry of column k to row k, and clear the column below it."""
    (k,), rows = element, positions(2, 0, system[0].shape[0])
    sizes = maths.where(rows >= k, maths.abs(_line(maths.stop_gradient(system[0]), k, 1)), -1)
    is_greatest = (sizes == reduction.reduce(sizes, maths.maximum, -1, None)) & (rows >= k)
    best = reduction.reduce(maths.where(is_greatest, rows, k), maths.maximum, 0, None)
    order = maths.where(rows == k, best, maths.where(rows == best, k, rows))
    a, b = (gather(x, order, 0) for x in system)
    pivot = _line(_line(a, k, 1), k, 0)
    factors = _line(a, k, 1) / maths.where(pivot == 0, 1, pivot)
    return [maths.where(rows > k, x - factors * _line(x, k, 0), x) for x in (a, b)], None


def _substituted(a: Tensor, b: Tensor, lower: bool = False) -> Any:
    """Solve a @ x = b by substitution, using only the upper or the `lower` triangle of `a`."""

    def step(x: Tensor, element: Any) -> Any:
        (k, column), rows = element, positions(2, 0, x.shape[0])
        pivot = _line(column[:, None], k, 0)
        row = _line(x, k, 0) / provided(pivot != 0, pivot, "a matrix is singular", LinAlgError)
        rest = maths.where(rows > k if lower else rows < k, x - column[:, None] * row, x)
        return maths.where(rows == k, row, rest), None

    return _over_columns(step, b, swapaxes(a, -1, -2), reverse=not lower)[0]


def _solution(a: Any, b: Any, method: Any) -> Any:
    """`method(a, b)` on matrices of one dtype and batch shape. A vector b is one column."""
    left, given = _square(a), as_tensor(b)
    if not given.ndim:
        raise TypeInferenceError("b: expected a vector, a matrix or a stack of them, got rank 0")
    right = given[:, None] if given.ndim == 1 else given
    trace.require(left.shape[-1], "==", right.shape[-2], "b: expected {} rows, got {}")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    dtype, working = _dtypes(left, right)
    x = method(*(broadcast_to(x.astype(working), (*batch, *x.shape[-2:])) for x in (left, right)))
    return maths.cast(x[..., 0] if given.ndim == 1 else x, dtype)


def solve(a: Any, b: Any) -> Any:
    """The x with a @ x = b, by elimination with partial pivoting. A singular matrix raises."""
    return _solution(a, b, lambda *xs: _substituted(*_over_columns(_eliminate, xs)[0]))


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Any:
    """`solve` for the upper or the `lower` triangle of a. The other triangle plays no part."""
    return _solution(a, b, lambda left, right: _substituted(left, right, lower))


def cholesky(a: Any) -> Any:
    """The lower triangular L with L @ conj(L).T = a, from the lower triangle of a."""

    def step(rest: Tensor, element: Any) -> Any:
        (k,), rows = element, positions(2, 0, rest.shape[0])
        pivot = maths.real(_line(_line(rest, k, 1), k, 0))
        checked = provided(~(pivot <= 0), pivot, "a matrix is not positive definite", LinAlgError)
        root = maths.sqrt(checked)
        column = maths.where(rows > k, _line(rest, k, 1) / root, maths.where(rows == k, root, 0))
        return rest - column * maths.conj(column).T, column[:, 0]

    matrix = _square(a)
    dtype, working = _dtypes(matrix)
    return swapaxes(_over_columns(step, matrix.astype(working))[1], -1, -2).astype(dtype)
