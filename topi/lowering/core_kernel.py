"""The kernel of a loop with a tensor state: for each series, passes over its core axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Self

import attrs

from topi.ir import DType, Scalar, scalar
from topi.lowering.kernels import AXES, Kernel, Known, RecurKernel, Scalars, Store, known_value
from topi.util.interning import cached_property

_OVERHEAD = 16  # What starting a pass costs, in elements.
_LIKELY_STEPS = 32  # The steps that a loop which ends early is assumed to take.


@attrs.frozen(kw_only=True, cache_hash=True)
class RowReduceKernel(RecurKernel):
    """A reduction along LENGTH that commutes, and whose `start` is its identity.

    It may be walked in order. Or parts of it may each be walked from `start`, and their states be
    merged by `combine`, of the "state" and "late" variables. No per-element store reads the state.
    """

    combine: Scalars


@attrs.frozen(kw_only=True, cache_hash=True)
class Gate(Kernel):
    """A pass of one element. Where `closed` holds, the series leaves out the rest of this step.

    If the gate `ends` the loop, the series leaves out every later step too.
    """

    closed: Scalar = attrs.field(eq=id)
    ends: bool
    stores: tuple[Store, ...] = ()


@attrs.frozen
class Pass:
    """A `MapKernel`, `RecurKernel`, `CoreKernel` or `Gate` that runs in one step of one series.

    Its three `extents` are constants or parameters, and may be 0. It has no parameters or operands
    of its own. It uses those of the outermost `CoreKernel`, and the `index` of each loop around it.
    Beside the legal operations it may hold `multiply_add(a, b, c)`, which may round only once.
    A product also has a `tiled` form, whose kernel is a `ProductKernel`. A back end runs either.
    """

    extents: Scalars
    kernel: Kernel
    tiled: Pass | None = None

    @classmethod
    def of(cls, extents: Scalars, kernel: Kernel) -> Pass:
        """A pass of `kernel`, whose expressions name the loop's parameters and operands already."""
        return cls(extents, attrs.evolve(kernel, operands=(), num_parameters=0, fault=None))


@attrs.frozen(kw_only=True, cache_hash=True)
class CoreKernel(Kernel):
    """For each series: the passes `before`, then `each` at every step along LENGTH, then `after`.

    A pass sees all that the ones before it wrote. `index` has this loop's own variables for OUTER,
    LENGTH and INNER. Operand -1 - k is buffer k: `buffer_sizes[k]` uninitialised elements that
    belong to one series. A nested kernel has none of its own, and takes its series one by one.

    The parameters numbered in `fixed` follow from the core shapes, and a back end compiles their
    values in. `state_sizes` counts the elements of each innermost state, and `serial` says whether
    a step has a scan or recurrence of a single row. Neither depends on fusion, so both may bear on
    grouping.
    """

    index: Scalars
    before: tuple[Pass, ...]
    each: tuple[Pass, ...]
    after: tuple[Pass, ...]
    buffers: tuple[DType, ...]
    buffer_sizes: Scalars
    fixed: tuple[int, ...]
    state_sizes: Scalars
    serial: bool

    in_place = False

    @property
    def final_stores(self) -> tuple[Store, ...]:
        """The stores of the `after` passes, which happen even where LENGTH is empty."""
        return tuple(store for part in self.after for store in part.kernel.stores)

    @property
    def reloaded(self) -> set[int]:
        """The numbers of the operands, other than buffers, that are both loaded and stored."""
        return {k for k in self.loaded & self.written if k >= 0}

    @property
    def gates(self) -> list[Gate]:
        return [part.kernel for part in self.each if isinstance(part.kernel, Gate)]

    @property
    def ends_early(self) -> bool:
        return any(gate.ends for gate in self.gates)

    def nested(self) -> Iterator[Kernel]:
        """The kernel of each pass of its steps, at any depth."""
        for part in self.each:
            yield from part.kernel.nested() if isinstance(part.kernel, CoreKernel) else ()
            yield part.kernel

    def products(self) -> Iterator[Pass]:
        """The `tiled` form of each pass of its steps, at any depth, that has one."""
        for part in self.each:
            yield from part.kernel.products() if isinstance(part.kernel, CoreKernel) else ()
            yield from [part.tiled] if part.tiled else ()

    def with_buffer_offsets(self, move: Callable[[int, Scalar], Scalar]) -> Self:
        """This kernel with `move(k, offset)` for each offset into buffer k."""
        return self.relocated(lambda k, offset: (k, move(-1 - k, offset) if k < 0 else offset))

    def unit_strides(self, axis: Scalar, parameters: Sequence[int], also: int = 0) -> Known:
        """(number, value) for each `fixed` parameter, and each stride of -1, 0 or 1 on `axis`."""
        return (*[(k, parameters[k]) for k in self.fixed], *super().unit_strides(axis, parameters))

    @property
    def axes(self) -> Scalars:
        return self.index

    def work(self, parameters: Sequence[int]) -> int:
        """Estimate the number of operations in one step of one series."""
        total = 0
        for part, cost in zip(self.each, self._costs):
            outer, length, inner = (known_value(n, parameters) or 0 for n in part.extents)
            length = likely_steps(part.kernel, length)
            if isinstance(part.kernel, CoreKernel):
                total += outer * length * inner * part.kernel.work(parameters)
            else:
                total += (outer * length * inner + _OVERHEAD) * cost
        return total

    @cached_property
    def _costs(self) -> list[int]:
        """The cost of one element of each pass. What is the same for all elements is hoisted."""

        def cost(nodes: Iterator[Scalar]) -> int:
            moving = (x for x in nodes if any(axis.var in x.free for axis in AXES))
            return 2 + scalar.cost_of(x for x in moving if x.dtype.kind == "f")

        return [1 if part.tiled else cost(part.kernel.nodes()) for part in self.each]


@lru_cache(maxsize=64)
def with_shared_operands(kernel: CoreKernel, pairs: tuple[tuple[int, int], ...]) -> CoreKernel:
    """`kernel` with the second operand of each pair for the first, as they are the same memory.

    A back end then sees that the loop loads what it will store, and keeps the two in order.
    """
    names = dict(pairs)
    return kernel.relocated(lambda k, offset: (names.get(k, k), offset))


def likely_steps(kernel: Kernel, length: int) -> int:
    """Guess how many of its `length` steps `kernel` takes, for an estimate of its work."""
    return min(length, _LIKELY_STEPS) if kernel.ends_early else length
