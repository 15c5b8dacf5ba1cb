"""What a case should give, and how far from that a right answer may lie."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from opdef.checking import relation, runner
from opdef.checking.case import Array, Case, Disputed, Fault, Refused, WrongValue, eps_of, wide
from opdef.checking.report import difference, result_name
from opdef.conversions import per_result
from topi.errors import ArgumentError
from topi.ir import FLOAT32, FLOAT64, DType, Extern, is_complex, is_float, semantics, sizes
from topi.ir.loops import Loop, has_core_kernel
from topi.util import cached_property, trees

_ULPS = 32  # The error allowed for one element, times the root of the length that is combined.
_NUDGES = 3  # How often the inputs' last bits are changed, to see how far that moves a result.

# The user's (rtol, atol). None means to derive one from the dtype and the data.
Tolerance = tuple[float | None, float | None]


class Expected:
    """The right result for `case`. The constructor raises `Refused` if the case has no result."""

    def __init__(self, case: Case, tolerance: Tolerance) -> None:
        self.case, self._tolerance = case, tolerance
        relation.result_type(case)
        self._result, self._answer = runner.answer(case), cache(runner.answer)

    def require_in_domain(self) -> None:
        """Raise `Disputed` if only one of the reference and the compute gives NaN."""
        with suppress(Fault):  # A crash is met again, and reported, when the compute is tested.
            own = runner.own_compute(self.case) if self.case.reference else ()
            for ours, theirs in zip(trees.leaves(own), _parts(self._result, own)):
                if ours.shape == theirs.shape and ((ours != ours) != (theirs != theirs)).any():
                    raise Disputed("only one of its compute and its reference gives NaN")

    def compare(self, actual: Any, who: str, rerun: Callable[[Case], Any]) -> None:
        """Raise a `Fault` unless `actual`, which `rerun` gave, is right to within rounding."""
        against = "its compute on generic" if self.case.reference is None else "its reference"
        if not (wanted := _parts(self._result, actual)):
            ours, theirs = (trees.describe(trees.structure(x)) for x in (actual, self._result))
            raise Fault(f"{who} gives {ours}, but {against} gives {theirs}")
        for k, (got, want) in enumerate(zip(trees.leaves(actual), wanted)):
            name = result_name(actual, k)
            if want.dtype.kind not in "biufcV":
                raise Fault(f"{against} gives no array of numbers", f"{name}: {want!r}")
            if got.shape != want.shape and (got.size or want.size):
                detail = f"{name}: expected shape {want.shape}, got {got.shape}"
                raise Fault(f"{who} gives another shape than {against}", detail)
            asked = self.case.named.get("dtype")
            if isinstance(asked, str) and want.dtype.name == asked != got.dtype.name:
                raise Fault(f"{who} ignores dtype=, which {against} obeys", f"got {got.dtype}")
            if got.size and (wrong := self._wrong(got, want, k, rerun)).any():
                headline = f"{who} gives other values than {against}"
                raise WrongValue(headline, *difference(name, _like(want, got.dtype), got, wrong))

    def _wrong(self, got: Array, want: Array, k: int, rerun: Callable[[Case], Any]) -> Array:
        """Mask the elements of result `k` where `got` differs from `want` beyond rounding."""
        if not (wrong := ~_same(got, _like(want, got.dtype))).any():
            return wrong
        (rtol, atol), exact = self._tolerance, not is_float(got.dtype)
        rtol = (0.0 if exact else self._rtol(got.dtype)) if rtol is None else rtol
        atol = rtol * self._scale(want) if atol is None else atol
        if rtol or atol:
            wrong &= ~(_gap(got, want) <= atol + rtol * _magnitude(want))
        if wrong.any() and self.case.reference is not None:
            # A reference that sums in float32 is itself less accurate than what it judges.
            finer = _again(self._answer, self._nearby[0], k, want)
            wrong &= ~_same(got, _like(finer, got.dtype))
            wrong &= ~(_gap(got, finer) <= atol + rtol * _magnitude(finer)) | exact
        if not wrong.any() or self._tolerance != (None, None):
            return wrong
        # Where the inputs' last bits move the result, as after cancellation, so may rounding.
        moved = self._moved(self._answer, k, want)
        wrong &= ~((moved > 0) & (_gap(got, want) <= moved * (1 if exact else self._ulps / 4)))
        are_round = (_same(_nudged(x, 0), x).all() for x in self.case.arrays)
        if not exact and self._length > 1 and all(are_round):
            # No nudge moves round inputs, yet large terms that were made from them may cancel.
            wrong &= ~(_gap(got, want) <= rtol * _magnitude(want).max())
        if not exact and self._length > 1 and _leaves_range(want, got.dtype):
            # Once a running value leaves the dtype's range, where it overflows is up to grouping.
            wrong &= np.isfinite(wide(got)) & np.isfinite(wide(want))
        if not exact and wrong.any() and self.may_be_regrouped:
            # The implementation's own grouping may be the one that cancels.
            size = np.maximum(_magnitude(got), self._scale(got) or 1.0)
            share = (_magnitude(self._moved(rerun, k, got)) / size).max()
            wrong &= ~(_gap(got, want) <= 4 * min(share, 1.0) * size)
        return wrong

    @property
    def may_be_regrouped(self) -> bool:
        """Whether the case has a float scan or reduction, whose result depends on grouping."""
        folds = (x for x in self.case.stages if isinstance(x, Loop) and x.kind != "recur")
        return any(is_float(x.dtype) for fold in folds for x in fold.update)

    @cached_property
    def _nearby(self) -> list[Case]:
        """The case in 64 bits, and then a few versions of it with other last bits."""
        nudged = ([_nudged(x, seed) for x in self.case.arrays] for seed in range(_NUDGES))
        return [self.case.widened(), *map(self.case.with_arrays, nudged)]

    def _moved(self, run: Callable[[Case], Any], k: int, result: Array) -> Array:
        """Measure how far `result`, number `k` of `run`, moves with the inputs' last bits."""
        gaps = [_gap(_again(run, case, k, result), result) for case in self._nearby[1:]]
        return np.asarray(np.fmax.reduce(gaps, initial=0))

    @cached_property
    def _length(self) -> int:
        """The most input elements that may be combined into one element of the result."""
        lengths: list[sizes.Dim] = [1]
        for stage in self.case.stages:
            if isinstance(stage, Loop):
                lengths.append(sizes.product(stage.shape[k] for k in stage.axes))
            if isinstance(stage, Extern) or has_core_kernel(stage):
                lengths.append(self.case.size)
        return max(n if isinstance(n, int) else self.case.size for n in lengths)

    @property
    def _ulps(self) -> float:
        return _ULPS * math.sqrt(self._length)

    def _rtol(self, dtype: DType) -> float:
        """The relative tolerance, which follows the least precise float dtype in the call."""
        dtypes = (dtype, *(x.dtype for x in self.case.arrays))
        coarsest = max(map(eps_of, filter(is_float, dtypes)))
        return 8 * coarsest + self._ulps * min(coarsest, eps_of(FLOAT32))

    def _scale(self, want: Array) -> float:
        """The size of a typical value, to which errors near zero are compared."""
        inputs = max((_typical(x) for x in self.case.arrays), default=0.0)
        return max(_typical(want), min(inputs, 1.0))


def _parts(result: Any, like: Any) -> list[Array]:
    """List the arrays in a reference's `result`, or none if it is not nested as `like` is."""
    try:
        return list(map(np.asarray, per_result(result, trees.structure(like), "")))
    except ArgumentError:
        return []


def _again(run: Callable[[Case], Any], case: Case, k: int, before: Array) -> Array:
    """Return result `k` of `run(case)`, or `before` if that gives none of the same shape."""
    with suppress(Refused, Fault, IndexError):
        if (other := np.asarray(trees.leaves(run(case))[k])).shape == before.shape:
            return other
    return before


def _like(want: Array, dtype: DType) -> Array:
    """Convert the expected values to the result's `dtype`, unless that would drop a fraction."""
    if is_complex(want.dtype) and not is_complex(dtype):
        return want
    if not is_float(dtype) and (is_float(want.dtype) or dtype.kind == "b"):
        return want
    return np.asarray(semantics.convert(want, dtype))


def _same(a: Array, b: Array) -> Array:
    if is_float(a.dtype) or is_float(b.dtype):
        a, b = wide(a), wide(b)
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _gap(a: Array, b: Array) -> Array:
    return np.asarray(np.abs(wide(a) - wide(b)))


def _magnitude(x: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(wide(x)), posinf=0))


def _typical(x: Array) -> float:
    magnitudes = _magnitude(x)
    return float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 0.0


def _leaves_range(x: Array, dtype: DType) -> bool:
    limit, magnitudes = math.sqrt(ml_dtypes.finfo(dtype).max), _magnitude(x)
    return bool(((magnitudes > limit) | ((magnitudes > 0) & (magnitudes < 1 / limit))).any())


def _nudged(x: Array, seed: int) -> Array:
    """Change the last bits of `x` at random. Equal values stay equal, and multiples of 1/8 stay."""
    if not is_float(x.dtype):
        return x
    if is_complex(x.dtype):
        z = x.copy()
        z.real, z.imag = _nudged(x.real, seed), _nudged(x.imag, seed)
        return z
    values, inverse = np.unique(x.astype(FLOAT64), return_inverse=True)
    steps = np.random.default_rng(seed).choice([-4, -2, 2, 4], values.shape)
    moved = np.where(values % 0.125 == 0, values, values * (1 + steps * eps_of(x.dtype)))
    return np.asarray(moved[inverse].reshape(x.shape).astype(x.dtype))
