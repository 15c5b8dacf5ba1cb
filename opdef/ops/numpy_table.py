"""NumPy's functions on traced values and expressions, with NumPy's meaning, from one table.

An entry has NumPy's names for its parameters. An argument that no entry takes is refused.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import topi
from opdef import ops
from opdef.api.op import Op
from topi.errors import AttrError, TraceError
from topi.ir import Operators, Size, Tensor
from topi.ir.stages import alias
from topi.util import trees

_op: Any = ops  # Its operators take traced values, whatever their stubs say.
_LACKING = "as opdef has no such function; call it outside, or through topi.extern"


def _accumulated(scan: Op, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """NumPy's `cumsum` and `cumprod` widen integers to 64 bits, and ours keep their dtype."""
    widest = {"b": "int64", "i": "int64", "u": "uint64"}.get(a.dtype.kind)
    return scan(a, axis, widest if dtype is None else dtype)


def _array(x: Any) -> Any:
    """`x` with a shape and a dtype. As in `numpy.asarray`, a number is no longer weak."""
    return _op.cast(x, getattr(x, "dtype", "int64")) if isinstance(x, Operators) else np.asarray(x)


def _at_least(ndim: int, x: Any) -> Any:
    return _array(x) if np.ndim(x) >= ndim else np.expand_dims(x, [*range(ndim - np.ndim(x))])


def _dot(a: Any, b: Any) -> Any:
    a, b = _array(a), _array(b)
    if b.ndim > 2:
        raise AttrError("b: expected a vector or a matrix; use numpy.einsum or @")
    return a @ b if a.ndim and b.ndim else a * b


def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    planes = _op.moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    at = _op.arange(topi.minimum(*planes.shape[-2:]))
    return planes[..., at, at]


def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return _diagonal(v.reshape(v.shape[0], v.shape[-1]), k)
    row = _op.pad(v, (max(k, 0), max(-k, 0)))
    return _op.where(_op.eye(row.shape[0], k=k, dtype=bool), row, _op.zeros_like(row))


def _round(a: Any, decimals: int = 0) -> Any:
    if decimals < 0:
        raise AttrError(f"decimals: expected 0 or more, got {decimals}")
    return a if a.dtype.kind in "iu" else np.rint(a * 10.0**decimals) / 10.0**decimals


def _insert(arr: Any, obj: int, values: Any) -> Any:
    flat = np.ravel(arr)
    if type(obj) is not int or (obj and abs(obj) > len(flat)):
        raise AttrError(f"obj: expected one int within the length, got {obj}")
    return np.concatenate([flat[:obj], np.ravel(values).astype(flat.dtype), flat[obj:]])


def _unique(ar: Any, return_index: bool = False, return_inverse: bool = False, **more: Any) -> Any:
    values, first, inverse, *counts = _op.unique(ar, **more)
    rest = [*[first] * return_index, *[inverse.reshape(ar.shape)] * return_inverse, *counts]
    return (values, *rest) if rest else values


# The operators that take NumPy's arguments under NumPy's names.
_ALIKE = (
    "sum", "prod", "mean", "max", "min", "std", "any", "all", "argmax", "argmin", "real", "imag",
    "angle", "broadcast_to", "transpose", "flip", "squeeze", "expand_dims", "moveaxis", "swapaxes",
    "roll", "pad", "stack", "split", "take", "take_along_axis", "searchsorted", "diff", "tril",
    "triu", "outer", "repeat", "tile", "zeros_like", "ones_like",
    "linalg.norm", "linalg.solve", "linalg.cholesky",
)  # fmt: skip
# NumPy's own code for these only reads dtypes.
_OF_DTYPES = (np.result_type, np.iscomplexobj, np.isrealobj)

TABLE: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name.removeprefix("linalg.")) for name in _ALIKE},
    **{f.__name__: getattr(f, "_implementation") for f in _OF_DTYPES},  # noqa: B009
    "amax": _op.max,
    "amin": _op.min,
    "var": _op.variance,
    "shape": lambda a: () if isinstance(a, Size) else a.shape,
    "ndim": lambda a: len(np.shape(a)),
    "size": lambda a, axis=None: math.prod(a.shape) if axis is None else a.shape[axis],
    "where": lambda condition, *xs: _op.where(condition, *xs) if xs else np.nonzero(condition),
    "nonzero": lambda a: tuple(_op.nonzero(a).T),
    "argwhere": lambda a: _op.nonzero(a),
    "count_nonzero": lambda a, axis=None: np.sum(a != 0, axis),
    "unique": _unique,
    "bincount": lambda x, weights=None, minlength=0: _op.bincount(x, weights, minlength),
    "sort": lambda a, axis=-1, kind=None, *, stable=None: _op.sort(a, axis),
    "argsort": lambda a, axis=-1, kind=None, *, stable=None: _op.argsort(a, axis),
    "clip": lambda a, a_min=None, a_max=None, **bounds: _op.clip(
        a, **{"min": a_min, "max": a_max} | bounds
    ),
    "round": _round,
    "around": _round,
    "cumsum": partial(_accumulated, _op.cumsum),
    "cumprod": partial(_accumulated, _op.cumprod),
    "add.accumulate": lambda a, axis=0, dtype=None: np.cumsum(a, axis, dtype),
    "multiply.accumulate": lambda a, axis=0, dtype=None: np.cumprod(a, axis, dtype),
    "maximum.accumulate": lambda a, axis=0: _op.cummax(a, axis),
    "minimum.accumulate": lambda a, axis=0: _op.cummin(a, axis),
    "logaddexp.accumulate": lambda a, axis=0: _op.logcumsumexp(a, axis),
    "add.reduce": partial(_op.sum, axis=0),
    "multiply.reduce": partial(_op.prod, axis=0),
    "maximum.reduce": partial(_op.max, axis=0),
    "minimum.reduce": partial(_op.min, axis=0),
    "logaddexp.reduce": partial(_op.logsumexp, axis=0),
    "copy": lambda a: alias(a, object()) if isinstance(a, Tensor) else _op.where(True, a, a),
    "astype": lambda x, dtype, copy=True: x.astype(dtype),
    "full_like": lambda a, fill_value: _op.where(True, _array(fill_value).astype(a.dtype), a),
    "reshape": lambda a, shape: _op.reshape(a, shape),
    "ravel": lambda a: _op.reshape(a, -1),
    "matrix_transpose": lambda x: _op.swapaxes(x, -1, -2),
    "atleast_1d": lambda x: _at_least(1, x),
    "atleast_2d": lambda x: _at_least(2, x),
    "concatenate": lambda arrays, axis=0: _op.concatenate(arrays, axis),
    "vstack": lambda tup: np.concatenate([_at_least(2, x) for x in tup]),
    "hstack": lambda tup: np.concatenate([_at_least(1, x) for x in tup], int(np.ndim(tup[0]) > 1)),
    "column_stack": lambda tup: np.hstack([np.atleast_2d(np.transpose(x)).T for x in tup]),
    "append": lambda arr, values, axis=None: np.concatenate([_array(arr), _array(values)], axis),
    "insert": _insert,
    "dot": _dot,
    "inner": lambda a, b: _dot(a, np.transpose(b)),
    "einsum": lambda subscripts, *operands, optimize=None: _op.einsum(operands, subscripts),
    "diagonal": _diagonal,
    "diag": _diag,
    "trace": lambda a, offset=0, axis1=0, axis2=1: _diagonal(a, offset, axis1, axis2).sum(-1),
    "linalg.inv": lambda a: _op.solve(a, _op.eye(a.shape[-1], dtype=a.dtype)),
}


def dispatch(name: str, function: Any, args: Any, named: dict[str, Any]) -> Any:
    """The value of NumPy's `function`, which is called `name` within NumPy, on traced arguments."""
    entry, problem = TABLE.get(name), f"numpy.{name} cannot be traced, {_LACKING}"
    try:
        if isinstance(entry, Op):
            return _call_operator(entry, inspect.signature(function), args, named)
        if entry is not None:
            return entry(*args, **named)
    except TypeError as error:
        # An entry that is called wrongly raises before it has a frame.
        if not isinstance(error, AttrError) and error.__traceback__.tb_next:  # type: ignore[union-attr]
            raise
        reason = str(error).rpartition("() ")[2]
        problem = f"numpy.{name} cannot be traced with these arguments: {reason}"
    for x in trees.leaves([args, named]):
        if isinstance(x, Operators):
            x._unknown(problem)  # With numbers in the place of sizes, the call may yet work.
    raise TraceError(problem)


def _call_operator(op: Op, numpys: inspect.Signature, args: Any, named: dict[str, Any]) -> Any:
    """Give `op` its inputs by position, and by name each other argument that is no default."""
    given = numpys.bind(*args, **named).arguments
    inputs, more = [given.pop(k) for k in list(given)[: len(op.inputs)]], given.pop("kwargs", {})
    chosen = {k: x for k, x in given.items() if x is not numpys.parameters[k].default}
    return op(*inputs, **chosen, **more)
