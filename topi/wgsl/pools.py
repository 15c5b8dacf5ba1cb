"""Packs a kernel's smallest operands into shared buffers, if a device has too few bindings."""

from collections import Counter
from typing import NamedTuple

import attrs

from topi.backend import Launch, Place
from topi.errors import UnsupportedError
from topi.gpu.tiling import ceil
from topi.ir.dtypes import DType
from topi.ir.scalar import Scalar, make
from topi.lowering.kernels import parameter


class Move(NamedTuple):
    """The copy of an operand to its place in a pool, and back afterwards if it is `written`."""

    own: Place
    pooled: Place
    written: bool


def pooled(launch: Launch, bindings: int) -> tuple[Launch, list[int], list[Move]]:
    """Pool operands until `bindings` suffice. Give the launch, the pools' sizes and the copies."""
    kernel, parameters, places, scratch = launch
    # A strided input has no `nbytes`, and stays where it is.
    spare = [k for k, place in enumerate(places) if place.nbytes and k != kernel.fault]
    spare.sort(key=lambda k: -places[k].nbytes)
    moved: dict[int, int] = {}  # Operand -> where it begins in its pool, in bytes.
    sizes: Counter[DType] = Counter()
    while len(places) - len(moved) + len(sizes) > bindings:
        if not spare:
            raise UnsupportedError(
                f"a kernel reads too many strided arrays for this device's {bindings} bindings: "
                "copy some of them first"
            )
        k = spare.pop()
        moved[k] = sizes[kernel.operands[k]]
        sizes[kernel.operands[k]] += ceil(places[k].nbytes, 8) * 8
    kept, pools = [k for k in range(len(places)) if k not in moved], list(sizes)
    starts = {k: parameter(len(parameters) + j) for j, k in enumerate(moved)}

    def place(k: int, offset: Scalar) -> tuple[int, Scalar]:
        if k in moved:
            return len(kept) + pools.index(kernel.operands[k]), make("add", offset, starts[k])
        return k if k < 0 else kept.index(k), offset

    smaller = attrs.evolve(
        kernel.relocated(place),
        operands=(*(kernel.operands[k] for k in kept), *pools),
        num_parameters=len(parameters) + len(moved),
        fault=None if kernel.fault is None else kept.index(kernel.fault),
    )
    numbers = [*parameters, *(at // kernel.operands[k].itemsize for k, at in moved.items())]
    whole = [Place(-1 - j, 0, sizes[dtype]) for j, dtype in enumerate(pools)]
    moves = []
    for k, at in moved.items():
        there = Place(-1 - pools.index(kernel.operands[k]), at, places[k].nbytes)
        moves.append(Move(places[k], there, k in kernel.written))
    launch = Launch(smaller, numbers, [*(places[k] for k in kept), *whole], scratch)
    return launch, list(sizes.values()), moves
