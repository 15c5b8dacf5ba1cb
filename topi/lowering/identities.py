"""Scans under a plain sum, maximum or the like, which can start from a true identity."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from topi.ir import DType, Scalar, dtypes, scalar
from topi.lowering.kernels import LENGTH, RecurKernel, ScanKernel, Store, parameter, variables


def identity(operation: str, dtype: DType) -> Any:
    """Return the identity element of `operation` in `dtype`. For a float sum that is -0.0."""
    extremes = {"maximum": dtypes.lowest(dtype), "minimum": dtypes.highest(dtype)}
    values = {"add": -0.0, "multiply": 1, "bitwise_and": -1, **extremes}
    return np.array(values.get(operation, 0)).astype(dtype)


def identities(combine: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """The `identity` of each component of a binop whose components all commute."""
    return tuple(scalar.const(identity(x.op, x.dtype), x.dtype) for x in combine)


def in_order(kernel: ScanKernel) -> RecurKernel:
    """Turn a scan into a recurrence, from an identity if it has one, to spare a test per step."""
    if kernel.seeded or not kernel.commutative:
        return kernel.in_order()
    state = variables("state", kernel.start)

    def showing_start(stores: Sequence[Store], count: Scalar) -> tuple[Store, ...]:
        nothing = scalar.make("equal", count, scalar.ZERO)
        shown = {x: scalar.make("where", nothing, y, x) for x, y in zip(state, kernel.start)}
        return tuple(store.replaced(shown) for store in stores)

    return attrs.evolve(
        kernel,
        seeded=True,
        start=identities(kernel.combine),
        stores=showing_start(kernel.stores, LENGTH) if kernel.exclusive else kernel.stores,
        final_stores=showing_start(kernel.final_stores, parameter(1)),
    ).in_order()
