"""`out=`: checked before anything is written, and written directly wherever that is safe."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from opdef import arrays as users
from opdef.conversions import per_result
from topi.backend import Array
from topi.errors import ArgumentError
from topi.ir import sizes
from topi.util.overlap import may_overlap, overlaps_itself, share_bytes

# An array's number among those of a run, with its shape and dtype.
Result: TypeAlias = tuple[int, tuple[int, ...], Any]
Pairs: TypeAlias = tuple[tuple[int, int], ...]


def is_ready(out: Any, shape: tuple[int, ...], dtype: Any, inputs: Sequence[Array]) -> bool:
    """Whether a kernel can write straight to `out`. This is a quick test, and may miss cases."""
    if type(out) is not ndarray or out.dtype != dtype or out.shape != shape:
        return False
    flags = out.flags
    owns = flags.owndata
    for x in inputs:
        if (owner := x.base) is None:
            owner = x
        apart = owns and type(owner) is ndarray and owner.flags.owndata
        if owner is out or (not apart and may_overlap(x, out)):
            return False
    return flags.carray


class Outputs:
    """Manages a call's `out=` arrays. A result unsafe to write there directly is copied in last."""

    def __init__(self, plan: Any, inputs: Sequence[Array], out: Any) -> None:
        self._plan, self._backend, self._inputs = plan, plan.backend, inputs
        self._overlap = may_overlap if plan.backend.on_host else plan.backend.overlap
        self._program, structure = plan.specialization.program, plan.structure
        if structure is None or (type(out) is tuple and structure == (None,) * len(out)):
            self._given = [out] if structure is None else [*out]
        else:
            self._given = per_result(out, structure, f"{plan.name}: out")
        self._views = [None if x is None else self._view(k, x) for k, x in enumerate(self._given)]
        address = self._backend.address
        for a, b in itertools.combinations([x for x in self._views if x is not None], 2):
            # The second test is exact, so that two may interleave.
            if self._overlap(a, b) and share_bytes(a, b, address(b) - address(a)):
                raise ArgumentError(
                    f"{plan.name}: out: expected separate arrays, got two that overlap"
                )

    def _name(self, k: int) -> str:
        return f"{self._plan.name}: out" + f"[{k}]" * (self._plan.structure is not None)

    def _view(self, k: int, out: Any) -> Array:
        backend = self._backend
        is_host = type(out) is ndarray and backend.on_host
        if is_host and out.flags.carray:
            return out
        if is_host or backend.owns(out):
            view = out
        elif users.is_torch(out) and (out.is_neg() or out.is_conj()):
            raise ArgumentError(
                f"{self._name(k)}: expected an array whose memory holds its values, got a tensor "
                "that PyTorch negates or conjugates as it is read"
            )
        elif hasattr(out, "__dlpack__") or users.on_gpu(out, self._name(k)):
            view = users.view(out, self._name(k), backend, written=True)
            view = np.asarray(out) if isinstance(out, np.ndarray) else view  # Even if byte-swapped.
        else:
            raise ArgumentError(f"{self._name(k)}: expected an array, got a {type(out).__name__}")
        if isinstance(view, np.ndarray) and not view.flags.writeable:
            raise ArgumentError(f"{self._name(k)}: expected a writable array, got a read-only one")
        if overlaps_itself(view):
            raise ArgumentError(
                f"{self._name(k)}: its elements share memory, with the shape {view.shape} and the "
                f"strides {view.strides}"
            )
        return view

    def provide(self, results: Sequence[Result], last: bool, arrays: list[Array]) -> Pairs:
        """Put an array for each result in `arrays`: the user's if safe and `last`, or a new one.

        Return the numbers in `arrays` of each input and result that are then the same memory.
        """
        shared: Pairs = ()
        for number, shape, dtype in results:
            k = number - self._plan.first_result
            out = self._views[k]
            if out is not None and (out.shape != shape or out.dtype != dtype):
                out = self._views[k] = self._fitted(k, out, shape, dtype)
            # Until every size is known, another `out` may yet be refused.
            pairs = self._overwritten(k, out, dtype) if out is not None and last else None
            arrays[number] = self._backend.empty(shape, dtype) if pairs is None else out
            shared += pairs or ()
        return shared

    def _fitted(self, k: int, out: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        """Check `out` against result `k`, and slice it to `shape` where that depends on data."""
        symbolic = self._program.results[k].shape
        loose = list(map(sizes.depends_on_data, symbolic))
        axes = zip(out.shape, shape, loose)
        fits = out.ndim == len(shape) and all(m >= n if spare else m == n for m, n, spare in axes)
        if not fits or out.dtype.name != dtype.name:
            room = "room for " * any(loose)
            raise ArgumentError(
                f"{self._name(k)}: expected {room}shape {shape} and dtype {dtype}, "
                f"got shape {out.shape} and dtype {out.dtype}"
            )
        if out.shape == shape:
            return out
        part = tuple(map(slice, shape))
        self._given[k] = self._given[k][part]
        return out[part]

    def _overwritten(self, k: int, out: Array, dtype: Any) -> Pairs | None:
        """Pair result `k` with each input that is `out`. None if kernels may not write there."""
        backend, pairs = self._backend, []
        if not (out.flags.c_contiguous and out.dtype == dtype and users.aligned(out, backend)):
            return None
        for number, x in enumerate(self._inputs):
            if x is out or self._overlap(out, x):
                is_alike = x.flags.c_contiguous and x.itemsize == out.itemsize
                same = x is out or (is_alike and backend.address(x) == backend.address(out))
                speculates = self._plan.specialization.record.speculates  # A rerun needs `x`.
                if not same or speculates or (number, k) in self._program.clashes:
                    return None
                pairs.append((1 + number, self._plan.first_result + k))
        return tuple(pairs)

    def deliver(self, arrays: list[Array]) -> None:
        """Copy temporary results into `out`, and put the caller's `out` objects in `arrays`."""
        for k, view in enumerate(self._views):
            number, given = self._plan.first_result + k, self._given[k]
            if view is not None and arrays[number] is not view:
                self._backend.copy(arrays[number], view)
            if given is not view and users.is_torch(given):
                sys.modules["torch"].autograd.graph.increment_version(given)
            arrays[number] = arrays[number] if view is None else given
