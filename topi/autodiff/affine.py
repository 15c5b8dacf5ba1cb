"""The linear recurrence v[t] = M[t] v[t-1] + u[t] as one scan, for a sparse square matrix M."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias

from topi.autodiff.guards import is_one, times, unguarded
from topi.autodiff.reads import as_map
from topi.autodiff.scalars import Adjoint
from topi.computes.elementwise import maths
from topi.computes.loops.scan import scanop
from topi.ir import scalar
from topi.ir.scalar import TRUE, Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Tensor

# (row, column) -> an entry that may be other than zero.
Matrix: TypeAlias = Mapping[tuple[int, int], Adjoint]


def affine_scan(
    matrix: Matrix, vector: Mapping[int, Scalar], shape: Shape, axis: int, reverse: bool
) -> dict[int, Tensor]:
    """Solve for each component of v along `axis`, from `matrix` M and `vector` u. v starts at u.

    Their entries are formulas in the indices of `shape`. The scan carries u, the entries of M that
    a product can change, and, if M can be all zero, a flag that stops even a NaN at such a place.
    """
    if not matrix:
        return {k: as_map(shape, x) for k, x in vector.items()}
    linked = scalar.any_of(dict.fromkeys(entry.guard for entry in matrix.values()))
    entries = {at: x.value if x.guard is linked else x.total for at, x in matrix.items()}
    masked = any(x.guard is not linked for x in matrix.values())  # Its zeros must win too.
    pattern = _closure(set(entries))
    ones = {
        (k, k): entries[k, k]
        for k in vector
        if (k, k) in entries
        and is_one(entries[k, k])
        and not any((k, j) in pattern and (j, k) in pattern for j in vector if j != k)
    }
    parts: dict[Any, Scalar] = dict(vector)
    for row, column in sorted(pattern - ones.keys()):
        parts[row, column] = entries.get((row, column), scalar.const(0, vector[row].dtype))
    if linked is not TRUE:
        parts["linked"] = linked

    def compose(first: Any, second: Any) -> Any:
        early, late = (dict(zip(parts, side)) | ones for side in (first, second))

        def combined(key: Any) -> Any:
            if key == "linked":
                return early[key] & late[key]
            row = key if key in vector else key[0]
            pairs = [((row, j), j if key in vector else (j, key[1])) for j in vector]
            terms = [times(early[b], late[a], masked) for a, b in pairs if a in late and b in early]
            # Entries of M get no guard, which would hide from the back end that they overflowed.
            terms = [*terms, late[key]] if key in vector else list(map(unguarded, terms))
            total = scalar.cast(reduce(maths.add, terms), late[key].dtype) if terms else 0
            return maths.where(late.get("linked", TRUE), total, late[key])

        return tuple(map(combined, parts))

    # No kernel uses the identity, but `check` holds every scan to its own.
    identity = tuple(
        int(key == "linked" or (key not in vector and key[0] == key[1])) for key in parts
    )
    elements = tuple(as_map(shape, x) for x in parts.values())
    scans = scanop(elements, compose, identity, axis, None, False, reverse, associative=True)
    return dict(zip(vector, scans))


def _closure(pattern: set[tuple[int, int]]) -> set[tuple[int, int]]:
    """Where a product of matrices with this pattern may be other than zero."""
    for via in {column for _, column in pattern}:
        rows, columns = [r for r, c in pattern if c == via], [c for r, c in pattern if r == via]
        pattern = pattern | {(r, c) for r in rows for c in columns}
    return pattern
