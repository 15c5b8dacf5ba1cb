"""Prints the passes of a loop with a tensor state as loops and barriers, in CUDA C++ or WGSL.

A pass is a kernel that runs inside the loop. A team of threads shares out its elements.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from topi.gpu.printer import Dialect, Named, Printer, block, variable
from topi.gpu.teams import CoreLayout, value
from topi.gpu.tiling import ceil
from topi.ir import scalar
from topi.ir.dtypes import INT64, UINT64
from topi.ir.scalar import ONE, ZERO, Scalar, const
from topi.lowering.core_kernel import CoreKernel, Gate, Pass
from topi.lowering.kernels import AXES, Kernel, RecurKernel, Scalars, Store, variables

_UINT32 = np.dtype("uint32")
RANK = scalar.variable("rank", 0, _UINT32)  # Of a thread within its series' team.


class Nest:
    """Prints passes. The caller's code must declare `RANK`, `SLOT`, `SLOTS` and the `index`."""

    def __init__(self, layout: CoreLayout, dialect: Dialect) -> None:
        self._layout, self._dialect = layout, dialect

    def passes(self, parts: Sequence[Pass]) -> list[str]:
        """Print `parts`, with a barrier at the end and between any passes that would race."""
        barrier = [self._dialect.barrier] * (self._layout.team > 1)
        lines: list[str] = []
        read: set[int] = set()
        written: set[int] = set()
        for part in parts:
            kernel = part.kernel
            reads = {x.operand for x in kernel.nodes() if x.op == "load"}
            writes = kernel.written - {self._layout.kernel.fault}
            if not (written.isdisjoint(reads | writes) and read.isdisjoint(writes)):
                lines, read, written = lines + barrier, set(), set()
            read, written = read | reads, written | writes
            if isinstance(kernel, Gate):  # The whole team reads one flag, so it leaves together.
                lines += self._leaving(
                    kernel.closed, [*barrier, "break;" if kernel.ends else "continue;"]
                )
            elif isinstance(kernel, CoreKernel):
                lines += self._nested(kernel, part.extents)
            else:
                lines += self._shared_out(kernel, part.extents)
        return lines + barrier * bool(lines)

    def _leaving(self, condition: Scalar, statements: list[str]) -> list[str]:
        text = Printer(self._dialect)
        test = block(f"if ({text(condition)})", statements)
        return block("", [*text.lines, *test])

    def _nested(self, kernel: CoreKernel, extents: Scalars) -> list[str]:
        outer, length, inner = zip(kernel.index, extents)
        steps = self._loop(*length, self.passes(kernel.each))
        series = [*self.passes(kernel.before), *steps, *self.passes(kernel.after)]
        return self._loop(*outer, self._loop(*inner, series))

    def _shared_out(self, kernel: Kernel, extents: Scalars) -> list[str]:
        """Print a pass whose map elements, or recurrence rows, are shared among the threads."""
        is_recurrence = isinstance(kernel, RecurKernel)
        axes = [0, 2] if is_recurrence else [0, 1, 2]
        count: Any = math.prod((extents[k] for k in axes), start=ONE)
        if count is ZERO:
            return []
        item = _counter("item", count)
        position, rest = {AXES[1]: scalar.cast(_counter("step", extents[1]), INT64)}, item
        for k in reversed(axes):
            n = scalar.cast(extents[k], item.dtype)
            if extents[k] is ONE:
                position[AXES[k]] = ZERO
            elif all(extents[j] is ONE for j in axes if j < k):
                position[AXES[k]] = scalar.cast(rest, INT64)
            else:
                position[AXES[k]] = scalar.cast(scalar.node("rem", (rest, n), item.dtype), INT64)
                rest = scalar.node("quot", (rest, n), item.dtype)
        state = variables("state", getattr(kernel, "start", ()))
        carried = variables("carried", state)
        kernel = kernel.replaced(position | dict(zip(state, carried)))
        before = Printer(self._dialect, prefix="fixed")
        # A pass over nothing may load nothing, so one whose size is not known moves nothing out.
        known = all(n.op == "const" and n.value for n in extents)
        hoisted = {x: before(x) for x in _invariants(kernel) if known}

        def named(x: Scalar) -> str | None:
            return hoisted.get(x) or variable(x)

        text = Printer(self._dialect, named)
        if isinstance(kernel, RecurKernel):
            starts = [self._mutable(x, text(start)) for x, start in zip(carried, kernel.start)]
            step = self._statements(named, kernel.stores, zip(carried, kernel.update))
            if kernel.finished is not None:
                step = [*self._leaving(carried[kernel.finished], ["break;"]), *step]
            body = [
                *text.lines,
                *starts,
                *self._loop(_counter("step", extents[1]), extents[1], step, unroll=4),
                *block("", self._statements(named, kernel.final_stores)),
            ]
        else:
            body = self._statements(named, kernel.stores)
        loop = self._loop(item, count, body, shared=True, unroll=1 if is_recurrence else 4)
        return block("", [*before.lines, *loop])

    def _statements(
        self, named: Named, stores: Sequence[Store], updates: Iterable[tuple[Scalar, Scalar]] = ()
    ) -> list[str]:
        text = Printer(self._dialect, named)
        effects = [text.store(self._layout.kernel, store) for store in stores]
        effects += [f"{variable(x)} = {text.copy(new)};" for x, new in updates]
        return [*text.lines, *effects]

    def _mutable(self, x: Scalar, first: str) -> str:
        dialect = self._dialect
        return dialect.mutable.format(type=dialect.type(x.dtype), name=variable(x), value=first)

    def _loop(
        self, counter: Scalar, end: Scalar, body: list[str], shared: bool = False, unroll: int = 1
    ) -> list[str]:
        text, name, team = Printer(self._dialect), variable(counter), self._layout.team
        begin, step = (RANK, const(team)) if shared and team > 1 else (ZERO, ONE)
        first, limit, stride = (text(scalar.cast(x, counter.dtype)) for x in (begin, end, step))
        head = f"for ({self._mutable(counter, first)} {name} < {limit}; {name} += {stride})"
        whole = self._layout.unrolled and counter.var.role != "axis"
        hint = self._dialect.unroll.format(times="" if whole else unroll).strip()
        loop = [*[hint] * bool(hint), *block(head, body)]
        return block("", [*text.lines, *loop]) if text.lines else loop


def _invariants(kernel: Kernel) -> list[Scalar]:
    """The nodes that are constant during a pass, which a compiler would not hoist past stores."""
    fixed: dict[Scalar, None] = {}
    for x in kernel.nodes():
        moves = x.op == "var" and x.var.role in ("item", "step", "carried")
        changes = x.op == "load" and x.operand in kernel.written
        if not (moves or changes) and all(arg in fixed for arg in x.args):
            fixed[x] = None
    return [x for x in fixed if x.args]


def _counter(name: str, end: Scalar) -> Scalar:
    return scalar.variable(name, 0, _UINT32 if end.op == "const" and end.value < 2**31 else UINT64)


class LoopTests(NamedTuple):
    """The most loop conditions that a thread evaluates in code that is `taken`, or is `skipped`.

    Skipped code counts, as a driver that runs threads as vector lanes still enters each loop once.
    """

    taken: int = 0
    skipped: int = 0

    def then(self, other: "LoopTests") -> "LoopTests":
        return LoopTests(self.taken + other.taken, self.skipped + other.skipped)

    def repeated(self, count: int) -> "LoopTests":
        return LoopTests(count * (1 + self.taken) + 1 + self.skipped, 1 + self.skipped)


def loop_tests(parts: Sequence[Pass], team: int, parameters: Sequence[int]) -> LoopTests:
    """Count the loop conditions that `parts` test, since a driver may limit them per dispatch."""

    def tests(part: Pass) -> LoopTests:
        kernel, (outer, length, inner) = part.kernel, (value(n, parameters) for n in part.extents)
        if isinstance(kernel, CoreKernel):
            ends = loop_tests((*kernel.before, *kernel.after), team, parameters)
            steps = loop_tests(kernel.each, team, parameters).repeated(length)
            return ends.then(steps).repeated(inner).repeated(outer)
        if isinstance(kernel, RecurKernel):
            return LoopTests().repeated(length).repeated(ceil(outer * inner, team))
        return LoopTests().repeated(ceil(outer * length * inner, team))

    return reduce(LoopTests.then, map(tests, parts), LoopTests())
