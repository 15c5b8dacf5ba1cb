"""Code for elementwise kernels over (OUTER, LENGTH, INNER), `width` elements to a vector."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from topi.cpu.kernels.frame import Frame, is_index_arithmetic
from topi.cpu.kernels.loops import roots_of, sweep, walk
from topi.cpu.kernels.tasks import Task
from topi.ir import scalar
from topi.ir.scalar import TRUE, Scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, MapKernel, stride
from topi.util.interning import postorder

WIDEST_SQUARE = 16  # The code that transposes a square grows as its area does.
_BAND = 128  # Steps along LENGTH that a transpose takes before it moves on along INNER.
_WINDOW = 4  # Guarded loads from which a second copy of a kernel's body, with no guards, pays.


def rows(kernel: MapKernel, width: int, task: Task) -> None:
    """Emit a map with vectors along INNER. A vector clear of any padding skips bounds tests."""
    b, roots = task.frame.b, roots_of(kernel.stores)
    tests = _padding_tests(roots)
    interior = [store.replaced(dict.fromkeys(tests, TRUE)) for store in kernel.stores if tests]

    def body(frame: Frame) -> None:
        if not (tests and (lanes := frame.lanes)):
            return frame.store(kernel.stores)
        last = lanes.base + (width if lanes.count is None else lanes.count) - 1
        ends = lanes.first, lanes.first.without(INNER).at({INNER: last})
        with b.if_(reduce(and_, (x for end in ends for x in end.values(tests)))) as otherwise:
            frame.at({}).store(interior)
            otherwise()
            frame.at({}).store(kernel.stores)

    with b.loop(*task.outer) as o, b.loop(*task.length) as t:
        row = task.frame.at({OUTER: o, LENGTH: t})
        sweep(row, INNER, task.inner, width, roots, body)


def _padding_tests(roots: Sequence[Scalar]) -> list[Scalar]:
    """Find the bounds tests of padded loads that hold for a vector if they hold at its ends."""
    guards = [x.args[1] for x in scalar.walk(roots) if x.op == "load" and x.args[1] is not TRUE]
    parts = postorder(guards, lambda x: x.args if x.op == "bitwise_and" else ())
    tests = (x for x in parts if x.op == "less_equal" and x.args[0] is scalar.ZERO)
    linear = (x for x in tests if all(map(is_index_arithmetic, scalar.walk(x.args))))
    return [x for x in linear if len(guards) >= _WINDOW and stride(x.args[1], INNER) is not None]


def columns(kernel: MapKernel, width: int, task: Task) -> None:
    """Emit a map with vectors along LENGTH, for an INNER that is too narrow for them."""
    b = task.frame.b

    def body(lanes: Frame) -> None:
        with b.loop(*task.inner) as i:
            lanes.at({INNER: i}).store(kernel.stores)

    with b.loop(*task.outer) as o:
        sweep(task.frame.at({OUTER: o}), LENGTH, task.length, width, roots_of(kernel.stores), body)


def whole_squares(kernel: MapKernel, width: int, task: Task) -> None:
    """Emit a transposing map in full vectors only, to avoid masked gathers and stores.

    The last vector overlaps the one before, and stores again. So no result may be an input.
    """
    squares(kernel, width, task, whole=True)


def squares(kernel: MapKernel, width: int, task: Task, whole: bool = False) -> None:
    """Emit a transposing map: vectors along INNER, of an input contiguous along LENGTH."""
    b, roots = task.frame.b, roots_of(kernel.stores)
    with b.loop(*task.outer) as o, b.loop(*task.length, _BAND) as t:
        band = t, b.minimum(t + _BAND, task.length[1])

        def body(lanes: Frame) -> None:
            walk(lanes, band, roots, kernel.stores, lambda step: step.store(kernel.stores))

        row = task.frame.at({OUTER: o})
        if whole:
            with b.loop(*task.inner, width) as i:
                body(row.across(INNER, b.minimum(i, task.inner[1] - width), width))
        else:
            sweep(row, INNER, task.inner, width, roots, body)
