"""The two loops that kernels are made of: vectors along an axis, and steps along LENGTH."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from topi import scalar
from topi.cpu.builder import Value
from topi.cpu.frame import Frame, is_unit
from topi.cpu.memory import Array, transposed
from topi.lowering.kernels import LENGTH, Store, stride
from topi.scalar import TRUE, ZERO, Scalar

Body = Callable[[Frame], None]


def roots_of(stores: Iterable[Store]) -> list[Scalar]:
    return [x for store in stores for x in (store.offset, store.value, store.guard)]


def sweep(
    frame: Frame,
    axis: Scalar,
    span: tuple[Value, Value],
    width: int,
    roots: Sequence[Scalar],
    body: Body,
    hoist: bool = True,
    down: bool = False,
) -> None:
    """`body` for each vector of `span`, which is not empty. It evaluates `roots`."""
    b, (start, stop), frame = frame.b, span, frame.at({})
    if hoist:
        frame.hoist(roots)
    divisions = _divisions(roots, axis)
    if width == 1:
        with b.loop(start, stop) as i:
            body(frame.at({axis: i}))
    elif divisions:
        # A flat index that is split into several: most vectors lie within one row.
        with b.loop(start, stop, width) as i:
            quotients = frame.at({axis: i}).values(divisions)
            whole = i + width <= stop
            for first, last in zip(quotients, frame.at({axis: i + (width - 1)}).values(divisions)):
                whole &= first.eq(last)
            with b.if_(whole) as otherwise:
                body(frame.across(axis, i, width, None, dict(zip(divisions, quotients))))
                otherwise()
                body(frame.across(axis, i, width, b.minimum(stop - i, width)))
    else:
        rest = (stop - start) & (width - 1)
        with b.loop(start, stop - rest, width) as i:
            body(frame.across(axis, start + stop - rest - width - i if down else i, width))
        with b.if_(rest > 0):
            body(frame.across(axis, stop - rest, width, rest))


def _divisions(roots: Sequence[Scalar], axis: Scalar) -> list[Scalar]:
    """The index divisions that move along `axis`, if each is monotonic and needs no other axis."""
    found = [x for x in scalar.walk(roots) if x.op == "index_divide" and axis.value in x.free]
    others = {label for x in found for label in x.free if label[0] != "parameter"} - {axis.value}
    monotonic = all(stride(x.args[0], axis, piecewise=True) is not None for x in found)
    return found if monotonic and not others else []


def walk(
    frame: Frame,
    span: tuple[Value, Value],
    roots: Sequence[Scalar],
    stores: Sequence[Store],
    body: Body,
) -> None:
    """`body` for each step of `span` along LENGTH, which is not empty.

    What is contiguous along LENGTH, but not across the lanes, moves in squares that are transposed
    in registers.
    """
    b, (start, stop), frame, lanes = frame.b, span, frame.at({}), frame.lanes
    frame.hoist(roots)
    loads = [x for x in scalar.walk(roots) if x.op == "load" and _is_crosswise(frame, *x.args)]
    writes = [store for store in stores if _is_crosswise(frame, store.offset, store.guard)]
    if lanes and (loads or writes):
        width = lanes.width
        rest = (stop - start) & (width - 1)
        dtypes = [*(x.dtype for x in loads), *(store.value.dtype for store in writes)]
        squares = [Array.on_stack(b, dtype, width * width) for dtype in dtypes]
        outside = lanes.first.without(lanes.axis)
        with b.loop(start, stop - rest, width) as corner:
            rows = [
                outside.at({lanes.axis: lanes.base + r}).across(LENGTH, corner, width)
                for r in range(width)
            ]
            for x, square in zip(loads, squares):
                for k, column in enumerate(transposed([row.value(x) for row in rows])):
                    square.store(k * width, column)
            with b.loop(0, width) as t:
                staged = {x: square.load(t * width, width) for x, square in zip(loads, squares)}
                step = frame.at({LENGTH: corner + t, **staged})
                step.diverted = {
                    store: partial(square.store, t * width)
                    for store, square in zip(writes, squares[len(loads) :])
                }
                body(step)
            for store, square in zip(writes, squares[len(loads) :]):
                columns = [square.load(k * width, width) for k in range(width)]
                for row, values in zip(rows, transposed(columns)):
                    row.write(store, values)
        start = stop - rest
    with b.loop(start, stop) as t:
        body(frame.at({LENGTH: t}))


def _is_crosswise(frame: Frame, offset: Scalar, guard: Scalar) -> bool:
    if frame.lanes is None or frame.mask is not None or guard is not TRUE:
        return False
    if any(label[0] == "state" for label in offset.free):
        return False
    step = frame.step(offset)
    return step is not ZERO and not is_unit(step) and is_unit(stride(offset, LENGTH))
