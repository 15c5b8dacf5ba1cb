"""A kernel's expressions as IR at one point of its loops, for one element or a vector of them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from topi.cpu.llvm import CACHE_LINE, INT32, Array, Builder, Value, functions
from topi.ir import BOOL, INT64, TRUE, Scalar, scalar
from topi.lowering.kernels import Store, roots_of, stride, variables
from topi.util.interning import postorder

Values = Sequence[Value]

MAX_GAP = 4  # Up to this stride, a vector is loaded whole with what lies between its elements.


@attrs.frozen
class Lanes:
    """A vector's elements: `width` neighbours on `axis` from `base`.

    If `count` is set, only that many lanes are real, and the others are masked off.
    If `piecewise`, each index division is the same in all lanes. `first` is the frame of lane 0.
    """

    axis: Scalar
    base: Value
    width: int
    count: Value | None
    piecewise: bool
    first: Frame


class Frame:
    """Emits expressions as IR, each once. A value that is equal in all lanes stays a scalar."""

    def __init__(self, b: Builder, operands: Sequence[Array], known: dict[Scalar, Value]) -> None:
        self.b, self.operands, self._values = b, operands, dict(known)
        self.lanes: Lanes | None = None
        self.mask: Value | None = None
        self.diverted: Mapping[Store, Callable[[Value], None]] = {}
        self.ahead: Scalar | None = None  # An axis on whose next place each access prefetches.

    @property
    def width(self) -> int:
        return self.lanes.width if self.lanes else 1

    @property
    def first(self) -> Frame:
        """The frame of the first lane alone."""
        return self.lanes.first if self.lanes else self

    def position(self, axis: Scalar) -> Value:
        """Return the index on `axis` of this frame's element, or of its vector's first lane."""
        return self.first.value(axis)

    def at(self, known: Mapping[Scalar, Value] | Iterable[tuple[Scalar, Value]]) -> Frame:
        """Return a copy of this frame in which the variables in `known` have those values."""
        inner, news = copy.copy(self), dict(known)
        inner._values = self._values | news
        if self.lanes:
            uniform = {x: value for x, value in news.items() if value.lanes == 1}
            inner.lanes = attrs.evolve(self.lanes, first=self.lanes.first.at(uniform))
        return inner

    def given(self, **roles: Values) -> Frame:
        """Return a copy in which the variables of each role, such as `state`, have these values."""
        return self.at(pair for role, xs in roles.items() for pair in zip(variables(role, xs), xs))

    def each(self, axis: Scalar, start: Value | int, stop: Value | int) -> Iterator[Frame]:
        """Emit a loop along `axis`, and yield the frame of its body."""
        with self.b.loop(start, stop) as index:
            yield self.at({axis: index})

    def without(self, axis: Scalar) -> Frame:
        """Return a copy of this scalar frame that forgets `axis` and all that depends on it."""
        known = {x: value for x, value in self._values.items() if axis.var not in x.free}
        return Frame(self.b, self.operands, known)

    def across(
        self,
        axis: Scalar,
        base: Value,
        width: int,
        count: Value | None = None,
        quotients: Mapping[Scalar, Value] | None = None,
    ) -> Frame:
        """Return a frame of `width` lanes along `axis` from `base`, of which `count` are real.

        `quotients` has the values of index divisions that are the same in all its lanes.
        """
        first = self.at({axis: base, **(quotients or {})})
        if width == 1:
            return first
        inner = self.at({axis: base + self.b.iota(width), **(quotients or {})})
        inner.lanes = Lanes(axis, base, width, count, bool(quotients), first)
        if count is not None:
            inner.mask = self.b.iota(width, INT32) < count.astype(INT32)
        return inner

    def hoisted(self, roots: Iterable[Scalar]) -> Frame:
        """Emit the invariant loads and floats of `roots`, in a copy for a nonempty loop."""
        inner, bound = self.at({}), {x.var for x in self._values if x.op == "var"}
        ready = (x for x in scalar.walk(roots) if x.free <= bound)
        inner.values(x for x in ready if x.op == "load" or x.dtype.kind == "f")
        return inner

    def value(self, root: Scalar) -> Value:
        return self.values([root])[0]

    def values(self, roots: Iterable[Scalar]) -> list[Value]:
        known, roots = self._values, list(roots)
        for x in postorder(roots, lambda x: () if x in known or x.op == "load" else x.args):
            if x in known:
                continue
            if x.op == "const":
                known[x] = self.b.const(x.value, x.dtype)
            elif x.op == "load":
                known[x] = self._load(self.operands[x.operand], *x.args)
                self._prefetch(x.operand, x.args[0])
            elif (edge := self._edge(x)) is not None:
                known[x] = edge
            else:
                known[x] = functions.apply(x.op, x.dtype, [known[arg] for arg in x.args])
                if _is_extreme(x):  # Merged with the NaN test around it, it is no `maxps`.
                    known[x] = self.b.intrinsic("arithmetic.fence", known[x])
        return [known[root] for root in roots]

    def _prefetch(self, operand: int, offset: Scalar) -> None:
        """Prefetch what this access will touch at the next place on the axis `ahead`."""
        if self.ahead is None or operand < 0 or self.ahead.var not in offset.free:
            return
        nodes = scalar.walk([offset])
        if not any(x.op == "load" or (x.op == "var" and x.var.role == "state") for x in nodes):
            (coming,) = scalar.replace([offset], {self.ahead: self.ahead + 1})
            array, lanes = self.operands[operand], self.width if is_unit(self.step(offset)) else 1
            for k in range(0, lanes, CACHE_LINE // array.dtype.itemsize):
                array.prefetch(self.first.value(coming) + k, level=2)

    def _edge(self, x: Scalar) -> Value | None:
        """If `x` is `0 <= index` on consecutive indices, compute it from lane 0. Else None."""
        if not self.lanes or x.op != "less_equal" or x.args[0] is not scalar.ZERO:
            return None
        index, b, width = x.args[1], self.b, self.width
        if not all(map(is_index_arithmetic, scalar.walk([index]))):
            return None
        if not is_unit(step := self.step(index)):
            return None
        first = b.minimum(self.lanes.first.value(index), width)
        first, lanes = b.where(first < -width, -width, first).astype(INT32), b.iota(width, INT32)
        return lanes >= -first if step is scalar.ONE else lanes <= first

    def real(self, flags: Value) -> Value:
        """`flags`, but false in each lane that is masked off."""
        return flags if self.mask is None else flags & self.mask

    def vectors(self, roots: Iterable[Scalar]) -> list[Value]:
        return [x.spread(self.width) for x in self.values(roots)]

    def blend(self, new: Values, old: Values) -> Values:
        """Return `new`, but with `old` in each lane that is masked off."""
        return new if self.mask is None else self.b.choose(self.mask, new, old)

    def step(self, offset: Scalar) -> Scalar | None:
        """How far `offset` moves from lane to lane, if that is the same for all."""
        if self.lanes is None:
            return scalar.ZERO
        states = (x for x in scalar.walk([offset]) if x.op == "var" and x.var.role == "state")
        if any(self._values[x].lanes > 1 for x in states):
            return None
        return stride(offset, self.lanes.axis, piecewise=self.lanes.piecewise)

    def _start(self, offset: Scalar, step: Scalar) -> Value:
        """The lowest offset of a contiguous vector."""
        first = self.first.value(offset)
        return first if step is scalar.ONE else first - (self.width - 1)

    def _guard(self, guard: Scalar, uniform: bool) -> Value | None:
        """Return the mask `guard` & real lanes. A `uniform` access keeps a scalar guard as is."""
        condition = None if guard is TRUE else self.value(guard)
        if self.mask is None or (uniform and (condition is None or condition.lanes == 1)):
            return condition
        return self.mask if condition is None else self.mask & condition

    def _known_count(self, guard: Scalar) -> int | None:
        """Return the constant count of real lanes, if `guard` masks nothing more. Else None."""
        count = self.lanes.count if self.lanes and guard is TRUE else None
        return int(count.name) if count is not None and count.name.isdecimal() else None

    def _load(self, array: Array, offset: Scalar, guard: Scalar) -> Value:
        step, width, first = self.step(offset), self.width, self.first
        mask = self._guard(guard, step is scalar.ZERO)
        if step is scalar.ZERO:
            return array.load(first.value(offset), 1, mask and mask.any())
        if step is not None and (count := self._known_count(guard)):
            start, gap = first.values([offset, step])
            if step is scalar.ONE:
                return array.load(start, count).resized(width)
            return self.b.vector([array.load(start + gap * k) for k in range(count)]).resized(width)
        if step is not None and is_unit(step):
            mask = mask and _in_memory_order(mask, step)
            return _in_memory_order(array.load(self._start(offset, step), width, mask), step)
        if step is not None and step.op == "const" and 1 < step.value <= MAX_GAP:
            apart = int(step.value)
            span = apart * (width - 1) + 1
            if mask is not None and mask.lanes > 1:
                span, none = apart * width, self.b.const(False, BOOL).spread(width)
                mask = mask.shuffle([width if k % apart else k // apart for k in range(span)], none)
            return array.load(first.value(offset), span, mask).shuffle(range(0, span, apart))
        if step is not None and mask is None:
            start, gap = first.values([offset, step])
            return self.b.vector([array.load(start + gap * k) for k in range(width)])
        return array.load(self.value(offset).spread(width), width, mask)

    def store(self, stores: Sequence[Store]) -> None:
        """Emit `stores`, with all their loads first, since an output may be an input."""
        self.values(x for x in scalar.walk(roots_of(stores)) if x.op == "load")
        for store in stores:
            if store in self.diverted:
                self.diverted[store](self.value(store.value).spread(self.width))
            else:
                self.write(store, self.value(store.value))

    def write(self, store: Store, value: Value) -> None:
        array, step, width = self.operands[store.operand], self.step(store.offset), self.width
        uniform = step is scalar.ZERO and value.lanes == 1
        mask, first = self._guard(store.guard, uniform), self.first
        self._prefetch(store.operand, store.offset)
        if uniform:
            array.store_if_any(first.value(store.offset), value, mask)
        elif step is scalar.ONE and (count := self._known_count(store.guard)):
            array.store(first.value(store.offset), value.spread(width).resized(count))
        elif step is not None and is_unit(step):
            start, value = self._start(store.offset, step), value.spread(width)
            array.store(start, _in_memory_order(value, step), mask and _in_memory_order(mask, step))
        elif step is not None and mask is None:
            start, gap = first.values([store.offset, step])
            for k in range(width):
                array.store(start + gap * k, value.lane(k))
        else:
            array.store(self.value(store.offset).spread(width), value.spread(width), mask)


def is_unit(step: Scalar | None) -> bool:
    return step is not None and step.op == "const" and abs(int(step.value)) == 1


def is_index_arithmetic(x: Scalar) -> bool:
    if x.op == "var":
        return x.var.role in ("axis", "parameter")
    small = x.op == "const" and x.dtype == INT64 and abs(int(x.value)) < 2**32
    return small or x.op in ("add", "multiply")


def _is_extreme(x: Scalar) -> bool:
    """Whether `x` picks the greater or the lesser of two floats."""
    picks = x.op == "where" and x.dtype.kind == "f" and x.args[0].op == "less"
    return picks and set(x.args[0].args) == set(x.args[1:])


def _in_memory_order(value: Value, step: Scalar) -> Value:
    """The lanes of a contiguous vector, reversed if it steps down through memory."""
    keeps = step is scalar.ONE or value.lanes == 1
    return value if keeps else value.shuffle(range(value.lanes)[::-1])
