"""A quick test of a `binop` on sample values, which warns if it is plainly not associative."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from topi.ir import scalar, semantics, trace
from topi.ir.dtypes import BOOL, DType, is_float
from topi.ir.scalar import Scalar
from topi.util.interning import postorder

_SAMPLES = 256
_TOLERANCE = 1e-2  # Far above rounding, even where terms cancel.
_CHANCE = 0.02  # The share of samples that may lie by a pole or a threshold.

_READS = ("read", "real", "imag")  # A part is taken of nothing but a read.

_State = list[Any]  # An array of samples for each component.

_probed: WeakValueDictionary[tuple[Any, ...], Scalar] = WeakValueDictionary()


def probe(update: Sequence[Scalar]) -> None:
    """Warn, once for each operator, if the traced `binop` depends on its grouping.

    Many a binop is associative only on what it is fed, such as flags and counts. So it has to fail
    on zeros and ones as well as on ordinary values.
    """
    origin = trace.current().origin
    key = (origin, *map(id, update))
    if key in _probed:
        return
    _probed[key] = max(update, key=lambda x: len(x.args))
    import random

    rng = random.Random(0)  # NumPy's takes longer to import than a cached kernel does to start.

    def uniform() -> Any:
        return np.frombuffer(rng.randbytes(4 * _SAMPLES), "<u4") / 2**32

    def flags(dtype: DType) -> Any:
        return (uniform() < 0.5).astype(dtype)

    def ordinary(dtype: DType) -> Any:
        values = 9 * uniform() if dtype.kind == "u" else 18 * uniform() - 9
        return flags(dtype) if dtype == BOOL else values.round(1).astype(dtype)

    if (example := _counterexample(update, flags)) and _counterexample(update, ordinary):
        warnings.warn(
            f"{origin + ': ' if origin else ''}binop is not associative, so the result depends on "
            f"how the elements are grouped: {example}. topi.recur runs any step strictly in order",
            stacklevel=2,
        )


def _counterexample(update: Sequence[Scalar], draw: Callable[[DType], Any]) -> str | None:
    a, b, c = ([draw(x.dtype) for x in update] for _ in range(3))
    with np.errstate(all="ignore"):
        left = _combine(update, _combine(update, a, b), c)
        right = _combine(update, a, _combine(update, b, c))
        tried = np.all([np.isfinite(x) for x in (*left, *right)], 0)
        broken = tried & np.any([_apart(x, y) for x, y in zip(left, right)], 0)
    if broken.sum() <= _CHANCE * tried.sum():
        return None

    def shown(state: _State) -> str:
        parts = ", ".join(str(x[broken.argmax()]) for x in state)
        return f"({parts})" if len(state) > 1 else parts

    return (
        f"for a = {shown(a)}, b = {shown(b)} and c = {shown(c)}, binop(binop(a, b), c) is "
        f"{shown(left)} and binop(a, binop(b, c)) is {shown(right)}"
    )


def _apart(x: Any, y: Any) -> Any:
    return ~np.isclose(x, y, _TOLERANCE, _TOLERANCE) if is_float(x.dtype) else x != y


def _combine(update: Sequence[Scalar], early: _State, late: _State) -> _State:
    values: dict[Scalar, Any] = {
        scalar.variable(role, k, x.dtype): x
        for role, state in (("state", early), ("late", late))
        for k, x in enumerate(state)
    }
    for x in postorder(update, lambda x: () if x.op in _READS else x.args):
        if x.op == "const":
            values[x] = x.value
        elif x.op in (*_READS, "size"):  # Only a run knows these, and any value will do.
            values[x] = np.asarray(0.75 if is_float(x.dtype) else 3).astype(x.dtype)
        elif x.args:
            function = semantics.function(x.op, x.args[-1].dtype, x.dtype)
            values[x] = function(*(values[arg] for arg in x.args))
    return [np.broadcast_to(values[x], _SAMPLES) for x in update]
