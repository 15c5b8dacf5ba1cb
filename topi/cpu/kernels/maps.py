"""Code for elementwise kernels over (OUTER, LENGTH, INNER), `width` elements to a vector."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_

from topi.cpu.kernels.frame import Frame, is_index_arithmetic
from topi.cpu.kernels.loops import sweep, walk
from topi.cpu.kernels.tasks import Range, Task
from topi.ir import TRUE, Scalar, scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, MapKernel, roots_of, stride
from topi.util.interning import postorder

WIDEST_SQUARE = 16  # The code that transposes a square grows as its area does.
_BAND = 128  # Steps along LENGTH that a transpose takes before it moves on along INNER.
_WINDOW = 4  # With this many guarded loads, a second copy of the body with no guards pays.


def rows(kernel: MapKernel, width: int, task: Task) -> None:
    """Emit a map with vectors along INNER. A vector clear of any padding skips bounds tests."""
    b, roots = task.frame.b, roots_of(kernel.stores)
    tests = _padding_tests(roots)
    interior = [store.replaced(dict.fromkeys(tests, TRUE)) for store in kernel.stores if tests]
    for row in task.each(OUTER, LENGTH):
        for frame in sweep(row, INNER, task.inner, width, roots):
            if not (tests and (lanes := frame.lanes)):
                frame.store(kernel.stores)
                continue
            last = lanes.base + (width if lanes.count is None else lanes.count) - 1
            ends = lanes.first, lanes.first.without(INNER).at({INNER: last})
            with b.if_(reduce(and_, (x for end in ends for x in end.values(tests)))) as otherwise:
                frame.at({}).store(interior)
                otherwise()
                frame.at({}).store(kernel.stores)


def _padding_tests(roots: Sequence[Scalar]) -> list[Scalar]:
    """Find the bounds tests of padded loads that hold for a vector if they hold at its ends."""
    guards = [x.args[1] for x in scalar.walk(roots) if x.op == "load" and x.args[1] is not TRUE]
    parts = postorder(guards, lambda x: x.args if x.op == "bitwise_and" else ())
    tests = (x for x in parts if x.op == "less_equal" and x.args[0] is scalar.ZERO)
    linear = (x for x in tests if all(map(is_index_arithmetic, scalar.walk(x.args))))
    return [x for x in linear if len(guards) >= _WINDOW and stride(x.args[1], INNER) is not None]


def columns(kernel: MapKernel, width: int, task: Task) -> None:
    """Emit a map with vectors along LENGTH, for an INNER that is too narrow for them."""
    for row in task.each(OUTER):
        for lanes in sweep(row, LENGTH, task.length, width, roots_of(kernel.stores)):
            for frame in lanes.each(INNER, *task.inner):
                frame.store(kernel.stores)


def squares(kernel: MapKernel, width: int, task: Task, overlaps: bool) -> None:
    """Emit a transposing map: vectors along INNER, of an input contiguous along LENGTH.

    If `overlaps`, no vector needs a mask: the last overlaps the one before it, and stores again.
    So no result may then be an input.
    """
    b, roots = task.frame.b, roots_of(kernel.stores)
    for row in task.each(OUTER):
        with b.loop(*task.length, _BAND) as t:
            band = t, b.minimum(t + _BAND, task.length[1])
            vectors = row, INNER, task.inner, width
            for lanes in _overlapping(*vectors) if overlaps else sweep(*vectors, roots):
                for step in walk(lanes, band, roots, kernel.stores):
                    step.store(kernel.stores)


def _overlapping(frame: Frame, axis: Scalar, bounds: Range, width: int) -> Iterator[Frame]:
    with frame.b.loop(*bounds, width) as i:
        yield frame.across(axis, frame.b.minimum(i, bounds[1] - width), width)
