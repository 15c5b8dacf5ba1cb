"""Rolling windows, after van Herk, Gil and Werman.

A series is cut into blocks as long as the window. Each result combines a suffix of the previous
block with a prefix of its own. A task is whole blocks, so every schedule gives the same bits.
A window that regrouping took out of range, or that may not be regrouped, is totalled in order.
"""

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import side_by_side, step_roots, walk
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm import Arrays, Value, Variable, Variables
from topi.ir import BOOL, INT64, Scalar, make, scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, extra_axis
from topi.lowering.keyed_kernels import QueueKernel, WindowKernel

_LANE, _SPAN = extra_axis("lane"), scalar.variable("parameter", -1, INT64)


class Windows:
    """Emits what every rolling total needs, for the vector of series `lanes`."""

    def __init__(self, kernel: WindowKernel | QueueKernel, lanes: Frame) -> None:
        self.kernel, self.b = kernel, lanes.b
        self.lanes = lanes.hoisted([*kernel.combine, *kernel.start])
        self.start = self.lanes.vectors(kernel.start)
        # The position of the last element that is known not to be finite.
        self.tainted = Variable(self.b.const(-1).spread(lanes.width))

    def element(self, position: Value) -> Values:
        return self.lanes.at({LENGTH: position}).vectors(self.kernel.elements)

    def combine(self, early: Values, late: Values) -> Values:
        return self.lanes.given(state=early, late=late).vectors(self.kernel.combine)

    def _holds(self, condition: Scalar, state: Values) -> Value:
        return self.lanes.given(state=state).vectors([condition])[0]

    def in_order(self, first: Value, stop: Value) -> Values:
        """Total the elements from `first` up to `stop`, one by one."""
        b, total = self.b, Variables(self.start)
        with b.loop(first, stop) as k:
            element = self.element(k)
            total.set(b.choose(k.eq(first), element, self.combine(total.get(), element)))
            spoiled = self._holds(self.kernel.not_finite, element)
            self.tainted.set(b.where(spoiled, k, self.tainted.get()))
        return total.get()

    def repair(self, total: Variables, first: Value, stop: Value) -> None:
        """Redo in order the `total` from `first` to `stop`, if regrouping took it out of range."""
        b, lost = self.b, self._holds(self.kernel.lost, total.get())
        with b.if_(lost.any(), likely=False):
            lost = self.lanes.real(lost)
            with b.if_((lost & (self.tainted.get() < first)).any()):
                again = self.in_order(first, stop)
                total.set(b.choose(lost & (self.tainted.get() < first), again, total.get()))


def series(kernel: WindowKernel, width: int, task: Task, axis: Scalar) -> None:
    """Emit a task that rolls over `width` neighbouring rows on `axis`, one in each vector lane."""
    buffers, follows = _buffers(kernel, width, task), task.length[0] > 0
    for lanes in side_by_side(task, axis, width, kernel.scalars()):
        _walk(kernel, buffers, task.length, follows, lanes)


def stretches(kernel: WindowKernel, width: int, task: Task) -> None:
    """Emit a task with a stretch of one row in each lane. The row's two ends use scalar code."""
    b, (first, stop), buffers = task.frame.b, task.length, _buffers(kernel, width, task)
    size = task.frame.value(kernel.window)
    begin = b.where(first > 0, first, size)
    span = (stop - begin) // (size * width) * size
    shifted = kernel.replaced({LENGTH: make("add", LENGTH, make("multiply", _LANE, _SPAN))})
    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o, INNER: b.const(0), _SPAN: span})
        with b.if_(span > 0):
            lanes = row.across(_LANE, b.const(0), width)
            _walk(shifted, buffers, (begin, begin + span), b.const(True, BOOL), lanes)
        with b.loop(0, 2) as k:
            low, high = b.where(k > 0, begin + span * width, first), b.where(k > 0, stop, begin)
            with b.if_(low < high):
                _walk(kernel, buffers, (low, high), low > 0, row)


def _buffers(kernel: WindowKernel, width: int, task: Task) -> Arrays:
    count = make("multiply", kernel.window, scalar.const(width))
    return Arrays(task.local(x.dtype, count) for x in kernel.start)


def _walk(
    kernel: WindowKernel, buffers: Arrays, bounds: Range, follows: Value, lanes: Frame
) -> None:
    """Emit the windows in `bounds`, which begin a block. If `follows`, read the block before too.

    Each element takes the place in `buffers` of a suffix that has been used. At the block's end
    they all turn into suffixes.
    """
    windows = Windows(kernel, lanes)
    b, lanes, width, combine = lanes.b, windows.lanes, lanes.width, windows.combine
    prefix, total, previous = (Variables(windows.start) for _ in range(3))
    offset, joins = Variable(b.const(0)), Variable(b.const(False, BOOL))
    size = lanes.value(kernel.window)

    def step(frame: Frame, writes: bool = True) -> None:
        t = frame.value(LENGTH)
        window = b.where(t < size, 0, t + 1 - size), t + 1
        if kernel.lost is scalar.TRUE:
            total.set(windows.in_order(*window))
        else:
            regroup(frame)
        if kernel.lost.op != "const":
            with b.if_(t >= bounds[0] - 1):
                windows.repair(total, *window)
        if writes:
            shown = previous if kernel.exclusive else total
            frame.given(state=shown.get()).store(kernel.stores)
        previous.set(total.get())

    def regroup(frame: Frame) -> None:
        k, element = offset.get(), frame.vectors(kernel.elements)
        with b.if_(k.eq(0), likely=False) as otherwise:
            prefix.set(element)
            otherwise()
            prefix.set(combine(prefix.get(), element))
        buffers.store(k * width, element)
        offset.set(k + 1)
        total.set(prefix.get())
        with b.if_((k + 1).eq(size), likely=False) as otherwise:
            suffix = Variables(element)
            with b.loop(1, k) as back:
                suffix.set(combine(buffers.load((k - back) * width, width), suffix.get()))
                buffers.store((k - back) * width, suffix.get())
            offset.set(0)
            joins.set(True)
            otherwise()
            with b.if_(joins.get()):
                total.set(combine(buffers.load((k + 1) * width, width), prefix.get()))

    before = 1 if kernel.lost is scalar.TRUE else size
    with b.if_(follows), b.loop(bounds[0] - before, bounds[0]) as t:
        step(lanes.at({LENGTH: t}), writes=False)
    for frame in walk(lanes, bounds, step_roots(kernel), kernel.stores):
        step(frame)
