"""`out=`: checked before anything is written, and written directly wherever that is safe."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from opdef import arrays as users
from opdef.conversions import per_result
from opdef.runtime.specialization import Specialization
from strategies.target import backend_for
from topi.backend import Array
from topi.errors import ArgumentError
from topi.ir import sizes
from topi.util import trees
from topi.util.overlap import overlaps_itself, share_bytes

# An array's number among those of a run, with its shape and dtype.
Result: TypeAlias = tuple[int, tuple[int, ...], Any]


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
        if owner is out or (not apart and np.may_share_memory(x, out)):
            return False
    return flags.carray


class Outputs:
    """Manages a call's `out=` arrays. A result unsafe to write there directly is copied in last."""

    def __init__(self, name: str, specialization: Specialization, inputs: Any, out: Any) -> None:
        self._owner, self._program, self._inputs = name, specialization.program, inputs
        self._backend = backend_for(specialization.record.target)
        self._structure = trees.structure(specialization.result)
        is_one = self._structure is None
        self._given = [out] if is_one else per_result(out, self._structure, f"{name}: out")
        self._views = [None if x is None else self._view(k, x) for k, x in enumerate(self._given)]
        pairs = itertools.combinations([x for x in self._views if x is not None], 2)
        overlap, address = self._backend.overlap, self._backend.address
        # The second test is exact, so that two may interleave.
        if any(overlap(a, b) and share_bytes(a, b, address(b) - address(a)) for a, b in pairs):
            raise ArgumentError(f"{name}: out: expected separate arrays, got two that overlap")

    def _name(self, k: int) -> str:
        return f"{self._owner}: out" + f"[{k}]" * (self._structure is not None)

    def _view(self, k: int, out: Any) -> Array:
        backend = self._backend
        if (type(out) is np.ndarray and backend.on_host) or backend.owns(out):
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

    def provide(self, results: Sequence[Result], last: bool, arrays: list[Array]) -> None:
        """Put an array for each result in `arrays`: the user's if safe and `last`, or a new one."""
        for number, shape, dtype in results:
            k = number - (len(arrays) - len(self._views))
            out = self._views[k]
            if out is not None and (out.shape != shape or out.dtype != dtype):
                out = self._views[k] = self._fitted(k, out, shape, dtype)
            # Until every size is known, another `out` may yet be refused.
            direct = out is not None and last and self._is_safe(k, out, dtype)
            arrays[number] = out if direct else self._backend.empty(shape, dtype)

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

    def _is_safe(self, k: int, out: Array, dtype: Any) -> bool:
        backend = self._backend
        if not (out.flags.c_contiguous and out.dtype == dtype and users.aligned(out, backend)):
            return False
        for number, x in enumerate(self._inputs):
            if backend.overlap(out, x):
                same = x is out or (x.itemsize, backend.address(x)) == (
                    out.itemsize,
                    backend.address(out),
                )
                if not (same and x.flags.c_contiguous) or (number, k) in self._program.clashes:
                    return False
        return True

    def deliver(self, arrays: list[Array]) -> None:
        """Copy temporary results into `out`, and put the caller's `out` objects in `arrays`."""
        first = len(arrays) - len(self._views)
        for number, (given, view) in enumerate(zip(self._given, self._views), first):
            if view is not None:
                if arrays[number] is not view:
                    self._backend.copy(arrays[number], view)
                if users.is_torch(given):
                    sys.modules["torch"].autograd.graph.increment_version(given)
                arrays[number] = given
