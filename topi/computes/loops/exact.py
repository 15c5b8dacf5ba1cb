"""Scans of narrow integers that raise `RangeError` where a result would wrap."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.loops.carry import split_binop
from topi.computes.loops.monoid import Monoid, asked_dtypes, per_component
from topi.computes.shapes import along
from topi.errors import RangeError
from topi.ir.dtypes import INT64, UINT64, DType, is_integer
from topi.util import trees


def overflow_message(dtype: DType) -> str:
    """What a `RangeError` says of a result that does not fit `dtype`."""
    return f'a result does not fit {dtype}; pass dtype="int64", or dtype="{dtype}" to let it wrap'


class Narrow(NamedTuple):
    """A scan whose `components` are narrow integers, and how to run it in 64 bits."""

    monoid: Monoid
    function: Callable[[Any, Any], Any]
    components: tuple[int, ...]

    @property
    def are_sums(self) -> bool:
        """Whether all `components` are plain scalar sums, which are checked without widening."""
        sums = all(self.monoid.operations[k] == "add" for k in self.components)
        return sums and self.monoid.binop.core_ndim is None

    @property
    def wide(self) -> Any:
        """The dtypes to run the scan in."""
        dtypes = [
            (UINT64 if dtype.kind == "u" else INT64) if k in self.components else dtype
            for k, dtype in enumerate(self.monoid.dtypes)
        ]
        return trees.unflatten(self.monoid.structure, dtypes)

    def identity(self, given: Any) -> Any:
        """Return the identity `given`, with any function in it called on the narrow dtype."""
        values = per_component(given, self.monoid.structure, self.monoid.dtypes, "identity")
        return trees.unflatten(self.monoid.structure, values)

    def binop(self, early: Any, late: Any) -> Any:
        """Apply the binop, clamping products just outside the narrow range so they fit 64 bits."""
        structure, operands = self.monoid.structure, (trees.leaves(early), trees.leaves(late))
        results = split_binop(self.function, structure, *operands)
        for k in (k for k in self.components if self.monoid.operations[k] == "multiply"):
            limit = 1 << 8 * self.monoid.dtypes[k].itemsize
            limit = limit if self.monoid.dtypes[k].kind == "u" else limit // 2 + 1
            held = maths.clip(results[k], -limit, limit)
            results[k] = maths.where(maths.minimum(*(x[k] for x in operands)) == limit, limit, held)
        return trees.unflatten(structure, results)

    def fitted(self, results: Sequence[Any]) -> Any:
        """Cast the 64-bit `results` back to narrow dtypes. Reading one that overflows raises."""
        leaves = list(results)
        for k in self.components:
            dtype, limits = self.monoid.dtypes[k], np.iinfo(self.monoid.dtypes[k])
            fits = (leaves[k] >= limits.min) & (leaves[k] <= limits.max)
            message = overflow_message(dtype)
            leaves[k] = along.provided(fits, maths.cast(leaves[k], dtype), message, RangeError)
        return trees.unflatten(self.monoid.structure, leaves)


def narrow_integers(monoid: Monoid, binop: Any, dtype: Any) -> Narrow | None:
    """Return a `Narrow` for the integer components under 64 bits that lack a `dtype`, or None."""
    pairs = enumerate(zip(monoid.dtypes, asked_dtypes(dtype, monoid.structure)))
    components = tuple(k for k, (own, asked) in pairs if asked is None and is_narrow(own))
    return Narrow(monoid, binop, components) if components else None


def is_narrow(dtype: DType) -> bool:
    """Whether `dtype` is an integer of under 64 bits."""
    return is_integer(dtype) and dtype.itemsize < 8
