"""Kernels over the same rows as one `RowsKernel`, in which a team of threads takes each row.

A reduction that could be part of such a chain runs in the same way when it is alone, so that fusion
changes no bit.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

import attrs

from topi.backend import BUFFER, NOWHERE, Launch
from topi.gpu import teams
from topi.gpu.aggregates import CARRIED, aggregates
from topi.gpu.compensated import compensated
from topi.gpu.spreads import MAX_SLOTS, at_least, evaluate
from topi.gpu.teams import Chip, RowsKernel
from topi.gpu.tiling import ceil
from topi.ir import FALSE, ONE, ZERO, Scalar, cast, scalar
from topi.ir.dtypes import INT64, UINT32, UINT64, is_float
from topi.lowering import kernels
from topi.lowering.core_kernel import Pass, RowReduceKernel
from topi.lowering.identities import identities
from topi.lowering.kernels import AXES, INNER, LENGTH, Kernel, MapKernel, ScanKernel, parameter
from topi.lowering.legalize import divided, lesser
from topi.lowering.schedule import Inapplicable

_INDEX = tuple(scalar.variable("axis", k, INT64, 1) for k in range(3))
_ROW: Any = _INDEX[0]
_OWN = scalar.variable("own", 0, INT64)  # Stands for the position in the row while a part is moved.
_SHORT = 8  # A row of up to this many elements gets one thread.
_FEWEST_LANES = 8  # Any other row gets enough threads to fill a sector of memory.
_LANE = 16  # The elements of a longer row that each thread takes.
_LONG = 1 << 15  # Longer rows are cut among blocks, unless there are `_MANY`.
_MANY = 128
_LONGEST = 1 << 18


def _suits(kernel: Kernel, parameters: Sequence[int]) -> TypeGuard[ScanKernel]:
    """Whether `kernel` is a reduction of rows that one team each can take."""
    rows, length, inner = parameters[:3]
    if not isinstance(kernel, ScanKernel) or kernel.schedule or kernel.seeded or inner != 1:
        return False
    longest = _LONGEST if rows >= _MANY else _LONG
    return kernel.reduction and kernel.commutative and not kernel.redoes and 0 < length <= longest


class _Share(NamedTuple):
    """How `lanes` threads share a row whose length is from `shortest` to `longest`, or is any."""

    lanes: int
    shortest: int = 0
    longest: int | None = None

    @property
    def length(self) -> Any:
        """The length of a row, in a form that has a `spreads.bound`."""
        return lesser(parameter(1), self.longest) if self.longest else parameter(1)


def _shared(length: int, chip: Chip) -> _Share:
    """Choose a row's threads. Lengths are rounded up, so that similar lengths share a kernel."""
    lanes = 1 if length <= _SHORT else max(at_least(ceil(length, _LANE)), _FEWEST_LANES)
    lanes = min(lanes, chip.threads)
    grain = max(4 * lanes, at_least(length) // 4)
    longest = ceil(length, grain) * grain
    is_unrolled = longest <= MAX_SLOTS * lanes
    return _Share(lanes, longest - grain + 1, longest) if is_unrolled else _Share(lanes)


def alone(kernel: Kernel, parameters: Sequence[int], chip: Chip) -> Kernel:
    """Give the `RowsKernel` with the arguments of `kernel`, if it needs one, or else `kernel`."""
    # Integers come out the same however they are grouped.
    if _suits(kernel, parameters) and any(is_float(x.dtype) for x in kernel.start):
        return _alone(kernel, _shared(parameters[1], chip), chip.slow_float64)
    return kernel


@lru_cache(maxsize=512)
def _alone(kernel: ScanKernel, share: _Share, slow_float64: bool) -> RowsKernel:
    leaf = _summed(kernel, slow_float64).replaced({kernels.OUTER: _ROW, INNER: ZERO})
    return _rows([Pass.of((ONE, share.length, ONE), leaf)], share, (), **kernel._signature)


def joined(launches: Sequence[Launch], rows: int, chip: Chip) -> Launch | None:
    """Give one launch that does all the `launches` of a chain, or None if they must run apart."""
    sums = [x for x in launches if not isinstance(x.kernel, MapKernel)]
    length = sums[0].parameters[1] if sums else 0
    extents = {tuple(x.parameters[:2]) for x in sums}
    if extents != {(rows, length)} or not all(_suits(x.kernel, x.parameters) for x in sums):
        return None
    share = _shared(length, chip)
    places = {y: dtype for x in launches for y, dtype in zip(x.operands, x.kernel.operands)}
    public, private = ([x for x in places if (x.array == BUFFER) == flag] for flag in (False, True))
    operands = {x: k for k, x in enumerate(public)} | {x: -1 - k for k, x in enumerate(private)}
    dtypes, buffers = (tuple(places[x] for x in some) for some in (public, private))
    faults = [operands[x.operands[x.kernel.fault]] for x in launches if x.kernel.fault is not None]
    numbers: dict[int, Scalar] = {}

    def argument(n: int) -> Scalar:
        """The parameter for `n`. Equal values get the same, so that the parts share their loads."""
        return parameter(1) if n == length else numbers.setdefault(n, parameter(3 + len(numbers)))

    def as_pass(launch: Launch) -> Pass:
        kernel, parameters, own, _ = launch
        count, is_map = math.prod(parameters[:3]), isinstance(kernel, MapKernel)
        if count not in (rows, rows * length) or kernel.schedule:
            raise Inapplicable("a part has other rows, or a schedule")
        is_wide = count > rows or not is_map
        position = (INNER if is_map else LENGTH) if is_wide else ZERO
        at = _unravelled(position, parameters[:3], count // rows, argument) if is_map else None

        def place(k: int, offset: Scalar) -> tuple[int, Scalar]:
            size = own[k].nbytes // kernel.operands[k].itemsize
            if own[k].array != BUFFER or size == rows:
                return operands[own[k]], ZERO if own[k].array == BUFFER else offset
            if size != count or not _is_flat(offset, parameters):
                raise Inapplicable("a part needs the element of another thread")
            return operands[own[k]], _OWN

        leaf = (kernel if is_map else _summed(kernel, chip.slow_float64)).relocated(place)
        values = {parameter(k): argument(n) for k, n in enumerate(parameters[3:], 3)}
        values |= {_OWN: position, **dict(zip(AXES, at or (_ROW, LENGTH, ZERO)))}
        extents = tuple(share.length if x is position else ONE for x in AXES)
        return Pass.of(extents, leaf.replaced(values))

    try:
        parts = [*map(as_pass, launches)]
    except Inapplicable:
        return None
    signature = {"num_parameters": 3 + len(numbers), "fault": min(faults, default=None)}
    kernel = _rows(parts, share, buffers, operands=dtypes, **signature)
    launch = Launch(kernel, [rows, length, 1, *numbers], public, NOWHERE)
    in_registers = teams.layout_for(kernel, launch.parameters, chip).words is ZERO
    return launch if in_registers and len(faults) < 2 else None


def _unravelled(
    position: Scalar, extents: Sequence[int], width: int, argument: Callable[[int], Scalar]
) -> tuple[Scalar, ...]:
    """The three indices, in a map of `extents`, of a `position` in the current row of `width`."""
    dtype = UINT32 if math.prod(extents) < 2**32 else UINT64
    rest, at = _ROW * (argument(width) if width > 1 else 1) + position, []
    for k in (2, 1, 0):
        if k == 2 and extents[k] == width:
            rest, index = _ROW, position
        elif math.prod(extents[:k]) == 1:
            rest, index = ZERO, rest
        else:
            pair = divided(cast(rest, dtype), cast(argument(extents[k]), dtype))
            rest, index = (cast(x, INT64) for x in pair)
        at.append(index)
    return tuple(at[::-1])


def _is_flat(offset: Scalar, parameters: Sequence[int]) -> bool:
    """Whether `offset` counts the elements of a kernel in row-major order."""
    given = {parameter(k): n for k, n in enumerate(parameters)} | dict.fromkeys(AXES, 0)
    strides = (kernels.known_value(kernels.stride(offset, axis), parameters) for axis in AXES)
    return evaluate(offset, given) == 0 and all(
        parameters[k] == 1 or n == math.prod(parameters[k + 1 : 3]) for k, n in enumerate(strides)
    )


def _rows(parts: Sequence[Pass], share: _Share, buffers: Any, **signature: Any) -> RowsKernel:
    """A kernel of `parts`. A buffer has a row's size, so only registers keep it on the chip."""
    signature.update(stores=(), each=(), after=(), fixed=(), state_sizes=())
    return RowsKernel(
        **signature,
        index=_INDEX,
        before=tuple(parts),
        buffers=buffers,
        buffer_sizes=(parameter(1),) * len(buffers),
        serial=False,
        lanes=share.lanes,
        shortest=share.shortest,
    )


def _summed(kernel: Any, slow_float64: bool) -> RowReduceKernel:
    """Rewrite a reduction to carry its `aggregates`, which start from their identities."""
    fields, join, advance, _ = aggregates(kernel)
    state, late = kernels.variables("state", fields), kernels.variables("late", fields)
    combine = scalar.applied(join, early=state)
    totals = scalar.replace(advance, {CARRIED: FALSE, **dict(zip(late, state))})
    whole = attrs.evolve(
        kernel,
        elements=scalar.applied(fields, state=kernel.elements),
        combine=combine,
        start=identities(combine),
        seeded=True,
        final_stores=tuple(x.replaced(dict(zip(state, totals))) for x in kernel.final_stores),
    )
    whole = compensated(whole) if slow_float64 else whole
    return RowReduceKernel(**attrs.asdict(whole.in_order(), recurse=False), combine=whole.combine)
