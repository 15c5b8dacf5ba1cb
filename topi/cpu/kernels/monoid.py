"""A scan's `combine` on values and on vectors, and the carry that is folded through it.

Regrouping can overflow the state's `watched` components. Such a stretch is redone in order.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.llvm.builder import INT32, Value, Variable, Variables, mangled
from topi.ir import BOOL, FLOAT64, Scalar, scalar
from topi.lowering.identities import identity
from topi.lowering.kernels import LENGTH, ScanKernel

_IDEMPOTENT = {"maximum", "minimum", "bitwise_and", "bitwise_or"}


class Combiner:
    """Emits a scan's `combine`. If `plain` names its operations ("add"), it has an `identity`."""

    def __init__(self, kernel: ScanKernel, plain: Sequence[str], frame: Frame) -> None:
        self._combine = scalar.rewrite(kernel.combine, _contracted)
        self.kernel, self.b, self._frame = kernel, frame.b, frame.hoisted(self._combine)
        self.dtypes = [x.dtype for x in kernel.start]
        self.identity = [self.b.const(identity(op, x), x) for op, x in zip(plain, self.dtypes)]
        self._idempotent = [name in _IDEMPOTENT for name in plain]
        self._float_sums = set(plain) == {"add"} and set(self.dtypes) == {FLOAT64}

    def combine(self, early: Values, late: Values) -> Values:
        lanes = max(x.lanes for x in (*early, *late))
        both = self._frame.given(state=early, late=late)
        return [x.spread(lanes) for x in both.values(self._combine)]

    def prefix(self, values: Values) -> Values:
        """Emit the inclusive scan of one vector: each upper half takes in its lower half's end.

        With this grouping, a running sum of non-negative values never decreases.
        """
        width = values[0].lanes
        for half in (1 << k for k in range(width.bit_length() - 1)):
            ends = [k // (2 * half) * 2 * half + half - 1 for k in range(width)]
            if self.identity:
                # The lower halves are combined with the identity, which saves a second shuffle.
                order = [end if k & half else width + k for k, end in enumerate(ends)]
                parts = zip(values, self.identity, self._idempotent)
                early = [x.shuffle(order, x if own else e.spread(width)) for x, e, own in parts]
                in_register = self._float_sums and 2 * half < width
                values = (self._by_multiplier if in_register else self.combine)(early, values)
            else:
                joined = self.combine([x.shuffle(ends) for x in values], values)
                uppers = [k + width if k & half else k for k in range(width)]
                values = [x.shuffle(uppers, y) for x, y in zip(values, joined)]
        return values

    def _by_multiplier(self, early: Values, late: Values) -> Values:
        """Add as `early * 1 + late`, which gives the same bits and uses the idle multipliers."""
        one = self.b.intrinsic("arithmetic.fence", self.b.const(1, FLOAT64))
        return [self.b.intrinsic("fmuladd", a, one, b) for a, b in zip(early, late)]

    def of(self, values: Values, formulas: Sequence[Scalar]) -> Values:
        """Evaluate `formulas` with `values` in the place of the "state" variables."""
        return self._frame.given(state=values).values(formulas)

    def scan(self, lanes: Frame, carry: Carry, doubts: Doubts | None = None) -> Values:
        """Return the scan of the elements at `lanes` from `carry`, and advance `carry` past them.

        `doubts` takes note of the totals within the vector.
        """
        b, elements = self.b, lanes.vectors(self.kernel.elements)

        def whole() -> Values:
            local = self.prefix(elements)
            if doubts:
                doubts.note(local, lanes.mask)
            scanned = carry.before(local)
            # Only this one `combine` has to wait for the previous vector.
            carry.set([*map(_one_register, carry.before(_last_lane(local, lanes)))])
            return scanned

        if not (self._idempotent and all(self._idempotent)):
            return whole()
        # A running maximum seldom moves. If no element moves it, no combination of them does.
        results, moved = Variables(carry.get()), b.const(False, BOOL)
        for old, new in zip(carry.get(), carry.before(elements)):
            moved |= _bits(old).ne(_bits(new))
        with b.if_(moved.any()):
            results.set(whole())
        return results.get()

    def overflows(self, before: Carry, after: Values) -> Value:
        """Whether a watched component is NaN or infinite `after`, but was not so `before`."""
        found = self.b.const(False, BOOL)
        for k in self.kernel.watched:
            was_finite = ~before.present | ~not_finite(before.get()[k]).any()
            found |= was_finite & not_finite(after[k]).any()
        return found


class Doubts:
    """Gathers the range tests, `kernel.gates`, which say that regrouping may have spoilt a scan."""

    def __init__(self, monoid: Combiner, width: int) -> None:
        self._monoid, self._tests = monoid, monoid.kernel.gates
        none = monoid.b.const(False, BOOL).spread(width)
        self._found = [Variable(none, lasting=True) for _ in self._tests[:2]]

    def clear(self) -> None:
        for flags in self._found:
            flags.set(False)

    def note(self, totals: Values, mask: Value | None = None) -> None:
        for flags, found in zip(self._found, self._monoid.of(totals, self._tests[:2])):
            flags.set(flags.get() | (found & mask if mask else found))

    def fail(self, incoming: Carry) -> Value:
        """Whether the stretch must be done again in order after the state `incoming`."""
        monoid, b = self._monoid, self._monoid.b
        if not self._tests:
            return b.const(False, BOOL)
        doubtful, nonzero = (flags.get() for flags in self._found)
        fails = Variable(b.const(False, BOOL))
        carried, large = (x & incoming.present for x in monoid.of(incoming.get(), self._tests[1:]))
        with b.if_((doubtful | large).any(), likely=False):
            finite = (~not_finite(incoming.get()[k]).any() for k in monoid.kernel.watched)
            fails.set((nonzero | carried).any() & reduce(operator.or_, finite, ~incoming.present))
        return fails.get()


class Output:
    """Stores the results of a scan, one vector after another.

    `previous` is the result before the first vector. A vector in which the scan overflows, or that
    is `doubtful`, is first done again in order, from the result before it.
    """

    def __init__(self, monoid: Combiner, previous: Values, width: int) -> None:
        self._monoid, self._width = monoid, width
        self._held = Variables(x.spread(width) for x in previous)

    def last(self, count: Value) -> Values:
        """Return the latest result, given that `count` results have been written."""
        return [x.lane((count - 1) & (self._width - 1)) for x in self._held.get()]

    def write(self, lanes: Frame, scan: Values, doubtful: Value, carry: Carry | None) -> None:
        """Store one vector of results. If it had to be redone in order, correct `carry` too."""
        kernel, width = self._monoid.kernel, self._width
        shown = scanned = self._repaired(lanes, scan, doubtful, carry) if kernel.watched else scan
        if kernel.exclusive:
            later = range(width - 1, 2 * width - 1)
            shown = [x.shuffle(later, y) for x, y in zip(self._held.get(), scanned)]
        self._held.set(scanned)
        lanes.given(state=shown).store(kernel.stores)

    def _repaired(self, lanes: Frame, scan: Values, doubtful: Value, carry: Carry | None) -> Values:
        monoid, b, width, kernel = self._monoid, self._monoid.b, self._width, self._monoid.kernel
        assert lanes.lanes
        first, count = lanes.position(LENGTH), lanes.lanes.count or width
        real = [b.where(lanes.mask, x, 0) for x in scan] if lanes.mask else scan
        results = Variables(scan)
        suspect = reduce(operator.or_, (not_finite(real[k]) for k in kernel.watched))
        with b.if_(suspect.any() | doubtful, likely=False):
            running = Carry(monoid, [x.lane(width - 1) for x in self._held.get()])
            with b.if_(first.eq(0) & (not kernel.seeded)):
                running.forget()
            with b.if_(monoid.overflows(running, real) | doubtful):
                row = lanes.first.without(LENGTH)
                with b.loop(0, count) as k:
                    running.absorb(row.at({LENGTH: first + k}).values(kernel.elements))
                    results.set(b.choose(b.iota(width) >= k, running.get(), results.get()))
                if carry:
                    carry.set(running.get())
        return results.get()


class Carry:
    """A row's running total, in `width` equal lanes. `present` is false while it is empty."""

    def __init__(self, monoid: Combiner, seed: Values | None, width: int = 1) -> None:
        b, self._monoid = monoid.b, monoid
        values = seed or monoid.identity or [b.const(0, x) for x in monoid.dtypes]
        self._values = Variables(x.spread(width) for x in values)
        self._present = Variable(b.const(bool(seed or monoid.identity), BOOL))

    def get(self) -> Values:
        return self._values.get()

    def set(self, values: Values) -> None:
        self._values.set(values)
        self._present.set(True)

    def before(self, late: Values) -> Values:
        """Return `combine(carry, late)`, or just `late` while the carry is empty."""
        return self._monoid.b.choose(self.present, self._monoid.combine(self.get(), late), late)

    def absorb(self, late: Values) -> None:
        self.set(self.before(late))

    def copy(self, width: int = 1) -> Carry:
        other = Carry(self._monoid, self.get(), width)
        other._present.set(self._present.get())
        return other

    def forget(self) -> None:
        """Empty the carry, so that `before` returns its argument unchanged."""
        self.set(self._monoid.identity or self.get())
        self._present.set(bool(self._monoid.identity))

    @property
    def present(self) -> Value:
        return self._present.get()


def _contracted(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    """Rebuild `x` on `args`, as one `multiply_add` if it is `a * b + c` of a binop's operands."""
    if x.op == "add" and x.dtype.kind == "f":
        for product, rest in (args, args[::-1]):
            if product.op == "multiply" and any(v.role in ("state", "late") for v in product.free):
                return scalar.node("multiply_add", (*product.args, rest), x.dtype)
    return scalar.node(x.op, args, x.dtype, x.payload)


def not_finite(x: Value) -> Value:
    """Whether `x` is NaN or infinite."""
    like = x.builder.const(False, BOOL).spread(x.lanes)
    classes = x.builder.const(0b10_0000_0111, INT32)
    found: Value = x.builder.call(f"llvm.is.fpclass.{mangled(x)}", like, x, classes)
    return found


def _bits(x: Value) -> Value:
    return x.view(np.dtype(f"i{x.dtype.itemsize}")) if x.dtype.kind == "f" else x


def _one_register(x: Value) -> Value:
    """Rebuild a 64-bit vector of equal lanes from its lower half, to compute one register only."""
    return x.shuffle([*range(x.lanes // 2)] * 2) if x.dtype.itemsize == 8 else x


def _last_lane(values: Values, frame: Frame) -> Values:
    """The last real lane of each value, in every lane."""
    assert frame.lanes
    width, count = frame.lanes.width, frame.lanes.count
    if count is None:
        return [x.shuffle([width - 1] * width) for x in values]
    return [x.lane(count - 1).spread(width) for x in values]
