"""Walking one `Side` of a product a vector at a time, and packing its values into panels.

A side is a matrix of lines: axis 0 picks a line, and axis 1 a place along it. `spans` has a
range on each axis. A run is a stretch of an axis whose addresses need no division.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import attrs

from topi.cpu.kernels.frame import Frame
from topi.cpu.kernels.loops import sweep
from topi.cpu.llvm import Arrays, Value, transposed
from topi.ir import TRUE, Scalar, scalar
from topi.lowering.kernels import Scalars, roots_of, stride
from topi.lowering.products import ALONG, LINE, Side


@attrs.frozen(eq=False)
class Span:
    """`count` positions from `start`, of which there is at least one."""

    start: Value
    count: Value

    def part(self, offset: Value, most: Value | int) -> "Span":
        """Return the span that skips `offset` positions of this one, and has up to `most`."""
        return Span(self.start + offset, offset.builder.minimum(self.count - offset, most))

    def parts(self, most: int) -> Iterator[tuple[Value, "Span"]]:
        """Loop over (offset, `part`). A span that is known to be one part compiles to no loop."""
        b, count = self.count.builder, self.count.name
        if count.isdecimal() and 0 < int(count) <= most:
            yield b.const(0), self
        else:
            with b.loop(0, self.count, most) as offset:
                yield offset, self.part(offset, most)


class Panel(NamedTuple):
    """A packed matrix, with an array for each of a side's values. Lines are `pitch` apart."""

    arrays: Arrays
    pitch: int

    def moved(self, offset: Value) -> "Panel":
        """The part of this panel that begins `offset` elements further on."""
        return Panel(Arrays(x.part(offset, x.dtype) for x in self.arrays), self.pitch)


def addresses(frame: Frame, side: Side, line: Value, term: Value) -> Arrays:
    """Where each value of `side`, which is a plain load, lies at this line and term."""
    at = frame.at(_digits(frame, LINE, side.runs[0], line))
    at = at.at(_digits(at, ALONG, side.runs[1], term))
    return Arrays(frame.operands[x.operand].part(at.value(x.args[0]), x.dtype) for x in side.values)


def buffer_stride(side: Side, axis: Scalar, contiguous: Scalar | None = None) -> int:
    """The constant stride on `axis` of a `side` that is just one of a loop's buffers. Otherwise 0.

    If an axis is given as `contiguous`, the stride on that must be 1.
    """
    x = side.values[0] if len(side.values) == 1 and not (any(side.runs) or side.stores) else TRUE
    if x.op != "load" or x.operand >= 0 or x.args[1] is not TRUE:
        return 0
    fits = contiguous is None or stride(x.args[0], contiguous) is scalar.ONE
    step = stride(x.args[0], axis)
    return int(step.value) if fits and step is not None and step.op == "const" else 0


def _digits(frame: Frame, names: Scalars, runs: Scalars, at: Value) -> dict[Scalar, Value]:
    """Split the position `at` into the variables `names`, as digits with the radices `runs`."""
    known = {}
    for name, length in zip(names[::-1], frame.values(runs[::-1])):
        known[name], at = at % length, at // length
    return {**known, names[0]: at} if runs else dict.fromkeys(names, at)


@contextmanager
def _runs(
    frame: Frame, side: Side, axis: int, span: Span
) -> Iterator[tuple[Frame, tuple[Value, Value], Value]]:
    """Loop over the runs in `span`. Yield a frame, bounds, and their shift to places in `span`."""
    b, start, stop, runs = frame.b, span.start, span.start + span.count, side.runs[axis]
    if not runs:
        yield frame, (start, stop), -start
        return
    length = frame.value(runs[-1])
    with b.loop(start // length, (stop + length - 1) // length) as number:
        first = number * length
        bounds = start - b.minimum(first, start), b.minimum(stop - first, length)
        known = _digits(frame, (LINE, ALONG)[axis][:2], runs[:-1], number)
        yield frame.at(known), bounds, first - start


def visit(
    frame: Frame, side: Side, spans: Sequence[Span], axis: int, lanes: int
) -> Iterator[tuple[Frame, Value, Value]]:
    """Loop over the vectors of `lanes` along `axis` within `spans`. Yield (vector, line, place).

    `place` is the vector's offset in `spans[axis]`, and `line` is its offset in the other span.
    """
    b, roots = frame.b, [*side.values, *roots_of(side.stores)]
    inner, outer, other = (LINE, ALONG)[axis][-1], (LINE, ALONG)[1 - axis], spans[1 - axis]
    with _runs(frame, side, axis, spans[axis]) as (run, bounds, shift):
        if axis == 0 and side.runs[1]:
            # In a convolution the channels go innermost, as the padding is the same for them all.
            period = reduce(operator.mul, frame.values(side.runs[1]))
            with b.loop(0, b.minimum(period, other.count)) as phase:
                known = _digits(frame, outer, side.runs[1], other.start + phase)
                first, count = known.pop(outer[0]), (other.count - phase - 1) // period + 1
                for vector in sweep(run.at(known), inner, bounds, lanes, roots):
                    with b.loop(0, count) as n:
                        at = vector.at({outer[0]: first + n})
                        yield at, phase + n * period, vector.position(inner) + shift
            return
        with _runs(run, side, 1 - axis, other) as (both, lines, start), b.loop(*lines) as line:
            for vector in sweep(both.at({outer[-1]: line}), inner, bounds, lanes, roots):
                yield vector, line + start, vector.position(inner) + shift


def pack(
    frame: Frame, side: Side, spans: Sequence[Span], axis: int, lanes: int, panel: Panel
) -> None:
    """Copy the values of `side` within `spans` into `panel`, with `axis` contiguous.

    The last vector of a run is stored whole, so each line of `panel` needs a vector to spare.
    """
    for vector, line, place in visit(frame, side, spans, axis, lanes):
        panel.arrays.store(line * panel.pitch + place, vector.vectors(side.values))
        vector.store(side.stores)


def pack_transposed(
    frame: Frame, side: Side, spans: Sequence[Span], lanes: int, strip: Panel | int, panel: Panel
) -> None:
    """Copy `side` within `spans` into `panel` with axis 0 contiguous, loading along axis 1.

    `lanes` lines at a time go to the buffer `strip`, and are then transposed in registers.
    If they can be loaded where they lie, `strip` is their pitch.
    """
    b, (lines, along) = frame.b, spans
    with b.loop(0, lines.count, lanes) as line:
        if isinstance(strip, int):
            strip = Panel(addresses(frame, side, lines.start + line, along.start), strip)
        else:
            pack(frame, side, (lines.part(line, lanes), along), 1, lanes, strip)
        with b.loop(0, along.count, lanes) as k:
            corners = strip.moved(k).arrays, panel.moved(k * panel.pitch + line).arrays
            for source, target in zip(*corners):
                square = [source.load(n * strip.pitch, lanes) for n in range(lanes)]
                for n, vector in enumerate(transposed(square)):
                    target.store(n * panel.pitch, vector)
