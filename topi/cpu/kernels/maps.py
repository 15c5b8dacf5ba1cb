"""Map kernels."""

from topi.cpu.kernels.frame import Frame
from topi.cpu.kernels.loops import roots_of, sweep, walk
from topi.cpu.kernels.tasks import Task
from topi.lowering.kernels import INNER, LENGTH, OUTER, MapKernel

_BAND = 128  # Steps along LENGTH that a transpose takes before it moves on along INNER.


def rows(kernel: MapKernel, width: int, task: Task) -> None:
    """Vectors along INNER."""
    b, roots = task.frame.b, roots_of(kernel.stores)
    with b.loop(*task.outer) as o, b.loop(*task.length) as t:
        row = task.frame.at({OUTER: o, LENGTH: t})
        sweep(row, INNER, task.inner, width, roots, lambda lanes: lanes.store(kernel.stores))


def columns(kernel: MapKernel, width: int, task: Task) -> None:
    """Vectors along LENGTH, where INNER is too narrow for them."""
    b = task.frame.b

    def body(lanes: Frame) -> None:
        with b.loop(*task.inner) as i:
            lanes.at({INNER: i}).store(kernel.stores)

    with b.loop(*task.outer) as o:
        sweep(task.frame.at({OUTER: o}), LENGTH, task.length, width, roots_of(kernel.stores), body)


def whole_squares(kernel: MapKernel, width: int, task: Task) -> None:
    """`squares` with no partial vector, which would be gathered and stored under a mask.

    The last one ends with INNER, and stores some elements again. So no result may be an input.
    """
    squares(kernel, width, task, whole=True)


def squares(kernel: MapKernel, width: int, task: Task, whole: bool = False) -> None:
    """A transpose: vectors along INNER, of an input that is contiguous along LENGTH."""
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
