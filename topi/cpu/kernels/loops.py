"""The two loops that kernels are made of: vectors along an axis, and steps along LENGTH.

Each loop is a generator of frames. The body of the `for` that takes them emits one iteration, and
runs once for each copy that the loop needs, such as one for whole vectors and one for the rest.
`roots` are the expressions that the body evaluates.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from topi.cpu.kernels.frame import Frame, Values, is_unit
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm import Array, Value, Variables, transposed
from topi.ir import BOOL, TRUE, ZERO, Scalar, scalar, variables
from topi.lowering.kernels import AXES, LENGTH, RecurKernel, ScanKernel, Store, roots_of, stride
from topi.lowering.keyed_kernels import KeyedKernel, WindowKernel

# Shorter series share a page, which defeats the hardware's prefetcher, so we prefetch the next.
_SHORT_WALK = 512
_UNROLLED_COST = 160  # The greatest `scalar.cost` of a square's steps after unrolling.


def take_step(frame: Frame, kernel: RecurKernel | KeyedKernel, state: Values) -> Values:
    """Do the stores of one step from `state`, and give the next state. Loads come first."""
    frame = frame.given(state=state)
    modes = [x for x in variables("state", kernel.start) if x.dtype == BOOL and not frame.lanes]
    following = _by_branches(frame, kernel.update, modes)
    frame.store(kernel.stores)
    return following


def _by_branches(frame: Frame, roots: Sequence[Scalar], conditions: Sequence[Scalar]) -> Values:
    """Emit `roots`, with a branch on the first of `conditions` that chooses several of them.

    A state machine mostly stays in its mode, so the processor can guess and need not wait for it.
    """
    for condition in conditions:
        chosen = [x for x in roots if x.op == "where" and x.args[0] is condition]
        if len(chosen) > 1:
            b, held = frame.b, Variables(frame.b.const(0, x.dtype) for x in chosen)
            with b.if_(b.intrinsic("expect", frame.value(condition), False)) as otherwise:
                for holds in (True, False):
                    own = [x.args[2 - holds] for x in chosen]
                    known = frame.at({condition: b.const(holds, BOOL)})
                    held.set(_by_branches(known, own, [x.args[0] for x in own if x.op == "where"]))
                    if holds:
                        otherwise()
            return frame.at(zip(chosen, held.get())).vectors(roots)
    return frame.vectors(roots)


def until_finished(lanes: Frame, kernel: RecurKernel, length: Value | int) -> None:
    """Emit a vector of series from start to finish, for as many steps as its slowest lane takes."""
    b, done = lanes.b, kernel.finished
    assert done is not None
    wide = varying_states(kernel, lanes.lanes.axis) if lanes.lanes else ()
    first = enumerate(lanes.values(kernel.start))
    held = Variables(x.spread(lanes.width) if k in wide else x for k, x in first)
    with b.if_(lanes.real(~held.get()[done]).any() & (b.const(length) > 0)):
        for step in lanes.hoisted(kernel.update).each(LENGTH, 0, length):
            state = held.get()
            if done not in wide:  # All lanes finish together, so no step needs a mask.
                state[done] = b.const(False, state[done].dtype)
            held.set(step.given(state=state).values(kernel.update))
            b.break_if(~lanes.real(~held.get()[done]).any())
    lanes.given(state=held.get()).store(kernel.final_stores)


def varying_states(kernel: RecurKernel, axis: Scalar) -> set[int]:
    """Number the states of `kernel` that may differ between neighbouring series on `axis`."""
    causes, names = {axis.var}, [x.var for x in variables("state", kernel.start)]
    for _ in names:
        formulas = zip(names, kernel.start, kernel.update)
        causes |= {name for name, first, new in formulas if causes & (first.free | new.free)}
    return {k for k, name in enumerate(names) if name in causes}


def step_roots(kernel: RecurKernel | KeyedKernel | ScanKernel | WindowKernel) -> list[Scalar]:
    """The expressions that one step evaluates."""
    own = kernel.elements if isinstance(kernel, ScanKernel | WindowKernel) else kernel.update
    return [*own, *roots_of(kernel.stores)]


def sweep(
    frame: Frame,
    axis: Scalar,
    bounds: Range,
    width: int,
    roots: Sequence[Scalar],
    hoist: bool = True,
    down: bool = False,
) -> Iterator[Frame]:
    """Loop over the vectors of `width` on `axis` within `bounds`, which are not empty."""
    b, (start, stop), frame = frame.b, bounds, frame.hoisted(roots if hoist else ())
    moving = divisions(roots, axis)
    if width == 1:
        yield from frame.each(axis, start, stop)
    elif moving:
        # A flat index is divided into several. Most vectors lie in one row, and divide just once.
        with b.loop(start, stop, width) as i:
            quotients, steady = quotients_over(frame, axis, i, width, moving)
            with b.if_(steady & (i + width <= stop)) as otherwise:
                yield frame.across(axis, i, width, None, quotients)
                otherwise()
                yield frame.across(axis, i, width, b.minimum(stop - i, width))
    else:
        rest = (stop - start) & (width - 1)
        with b.loop(start, stop - rest, width) as i:
            yield frame.across(axis, start + stop - rest - width - i if down else i, width)
        with b.if_(rest > 0):
            yield frame.across(axis, stop - rest, width, rest)


def side_by_side(task: Task, axis: Scalar, width: int, roots: Sequence[Scalar]) -> Iterator[Frame]:
    """Loop over the series of `task`, in vectors of `width` neighbours on OUTER or on INNER."""
    for frame in task.each(AXES[2 - axis.var.number]):
        yield from sweep(frame, axis, task.bounds(axis), width, roots, hoist=False)


def divisions(roots: Sequence[Scalar], axis: Scalar) -> list[Scalar]:
    """List the divisions of `axis`'s index in `roots`; [] unless all are monotonic in it alone."""
    found = [x for x in scalar.walk(roots) if x.op == "index_divide" and axis.var in x.free]
    others = {label for x in found for label in x.free if label.role != "parameter"} - {axis.var}
    monotonic = all(stride(x.args[0], axis, piecewise=True) is not None for x in found)
    return found if monotonic and not others else []


def quotients_over(
    frame: Frame, axis: Scalar, first: Value, count: int, moving: Sequence[Scalar]
) -> tuple[dict[Scalar, Value], Value]:
    """Return the divisions `moving` at index `first`, and whether `count` indices share them."""
    early, late = (frame.at({axis: first + k}).values(moving) for k in (0, count - 1))
    return dict(zip(moving, early)), reduce(operator.and_, (x.eq(y) for x, y in zip(early, late)))


def walk(
    frame: Frame, bounds: Range, roots: Sequence[Scalar], stores: Sequence[Store]
) -> Iterator[Frame]:
    """Loop over the steps along LENGTH within `bounds`, which are not empty.

    Loads in `roots`, and `stores`, that are contiguous along LENGTH but not across the lanes move
    in squares that are transposed in registers.
    """
    b, (start, stop), frame, lanes = frame.b, bounds, frame.hoisted(roots), frame.lanes
    staged = _Staged(frame, roots, stores)
    if lanes and staged.accesses:
        width = lanes.width
        rest = (stop - start) & (width - 1)
        outside = lanes.first.without(lanes.axis)
        with b.loop(start, stop - rest, width) as corner:
            series = (outside.at({lanes.axis: lanes.base + r}) for r in range(width))
            rows = [x.across(LENGTH, corner, width) for x in series]
            with b.if_(stop - start <= _SHORT_WALK):
                for r in range(width, 2 * width):
                    later = outside.at({lanes.axis: lanes.base + r, LENGTH: corner})
                    for operand, offset in staged.accesses:
                        if frame.step(offset) is not None:  # A gather's would load past the end.
                            frame.operands[operand].prefetch(later.value(offset))
            for x, square in staged.loads.items():
                for k, column in enumerate(transposed([row.value(x) for row in rows])):
                    square.store(k * width, column)
            yield from staged.steps(corner, width)
            for store, square in staged.stores.items():
                columns = [square.load(k * width, width) for k in range(width)]
                for row, values in zip(rows, transposed(columns)):
                    row.write(store, values)
        start = stop - rest
    yield from frame.each(LENGTH, start, stop)


def walk_packed(
    frame: Frame, length: int, roots: Sequence[Scalar], stores: Sequence[Store]
) -> Iterator[Frame]:
    """Loop over the steps of rows that are `length` long. Adjacent rows move as one block."""
    b, frame, width = frame.b, frame.hoisted(roots), frame.width

    def block(offset: Scalar) -> tuple[Value, list[int]]:
        """Where the block begins, and the place in it of each step's lanes."""
        steps = range(length)[:: 1 if stride(offset, LENGTH) is scalar.ONE else -1]
        start = frame.first.at({LENGTH: b.const(steps[0])}).value(offset)
        return start, [t + k * length for t in steps for k in range(width)]

    staged = _Staged(frame, roots, stores, length)
    for x, buffer in staged.loads.items():
        start, places = block(x.args[0])
        buffer.store(0, frame.operands[x.operand].load(start, len(places)).shuffle(places))
    yield from staged.steps(b.const(0), length)
    for store, buffer in staged.stores.items():
        start, places = block(store.offset)
        back = sorted(range(len(places)), key=places.__getitem__)
        frame.operands[store.operand].store(start, buffer.load(0, len(places)).shuffle(back))


class _Staged:
    """Buffers, a vector per step, for accesses contiguous along LENGTH but not across lanes.

    With a `length` the steps are whole rows, and only rows that lie back to back are buffered.
    """

    def __init__(
        self, frame: Frame, roots: Sequence[Scalar], stores: Sequence[Store], length: int = 0
    ) -> None:
        def chosen(offset: Scalar, guard: Scalar) -> bool:
            if frame.lanes is None or frame.mask is not None or guard is not TRUE:
                return False
            if any(label.role == "state" for label in offset.free):
                return False
            step = frame.step(offset)
            crosswise = step is not ZERO and not is_unit(step) and is_unit(stride(offset, LENGTH))
            return crosswise and (not length or step is scalar.const(length))

        buffer = partial(Array.local, frame.b, count=frame.width * (length or frame.width))
        loads = (x for x in scalar.walk(roots) if x.op == "load")
        self.loads = {x: buffer(x.dtype) for x in loads if chosen(*x.args)}
        self.stores = {s: buffer(s.value.dtype) for s in stores if chosen(s.offset, s.guard)}
        self.accesses = [(x.operand, x.args[0]) for x in self.loads]
        self.accesses += [(store.operand, store.offset) for store in self.stores]
        self._frame = frame
        self._cost = 2 + scalar.cost(roots)

    def steps(self, first: Value, count: int) -> Iterator[Frame]:
        """Loop over `count` steps from `first`. Cheap ones are unrolled, to stay in registers."""
        b, width = self._frame.b, self._frame.width
        for t in b.turns(count, unrolled=count * self._cost <= _UNROLLED_COST):
            loaded = {x: buffer.load(t * width, width) for x, buffer in self.loads.items()}
            step = self._frame.at({LENGTH: first + t, **loaded})
            step.diverted = {s: partial(x.store, t * width) for s, x in self.stores.items()}
            yield step
