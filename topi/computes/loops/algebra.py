"""A traced binop, with the scans and totals that keys and windows are composed of."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import broadcast_read, broadcast_to, zeros
from topi.computes.loops.bodies import make_loop
from topi.computes.shapes.along import choose, positions, trailing
from topi.computes.shapes.views import expand_dims, reshape, without
from topi.ir import Combine, Dim, Loop, Map, Scalar, Shape, Tensor, Tensors, Values, ranges, scalar
from topi.ir.dtypes import BOOL, highest, is_complex, lowest


@attrs.frozen(eq=False)
class Binop:
    """A binary operation for scans and reductions: `function(early, late)` combines two states.

    A `value` has a tensor for each component of the state. `core_ndim` is the rank of the first
    component, or None for scalars. The other fields are passed on to a `Loop` and its `Combine`.
    """

    function: Callable[[Values, Values], Values]
    core_ndim: int | None = None
    products: tuple[int, ...] = ()
    widened: tuple[int, ...] = ()
    why_in_order: str = ""

    @classmethod
    def of(cls, stage: Loop) -> "Binop":
        """Extract the binop from `stage`, which is a scan or a reduction."""
        assert stage.combine
        core_ndim = None if stage.on_scalars else stage.update[0].ndim
        options = stage.combine.products, stage.combine.widened, stage.why_in_order
        return cls(lambda early, late: stage.step(early, late)[0], core_ndim, *options)

    @classmethod
    def plain(cls, operation: str) -> "Binop":
        """Make the binop that applies `operation`, such as "add", to each component separately."""
        return cls(lambda early, late: [scalar.make(operation, *x) for x in zip(early, late)])

    def formulas(self, like: Values) -> tuple[Scalar, ...]:
        """Trace the binop on "state" and "late" scalar variables with the dtypes of `like`."""
        return tuple(self.function(scalar.variables("state", like), scalar.variables("late", like)))

    def loop_shape(self, value: Tensors) -> Shape:
        """Return the shape of `value` without the last axes, which `function` takes whole."""
        return value[0].shape[: value[0].ndim - (self.core_ndim or 0)]

    def loop(
        self,
        value: Tensors,
        axis: int | tuple[int, ...],
        start: Tensors | None = None,
        *,
        reverse: bool = False,
        keys: Tensor | None = None,
        window: Dim | Tensor | None = None,
        times: Tensor | None = None,
        positional: bool = False,
        **options: Any,
    ) -> Loop:
        """Build the `Loop` that folds `value`, by default a scan. `options` go to its `Combine`."""
        shape = self.loop_shape(value)
        if start is None:
            rest = without(shape, [axis] if isinstance(axis, int) else axis)
            start = [zeros((*rest, *x.shape[len(shape) :]), x.dtype) for x in value]
        options = {"dtypes": tuple(x.dtype for x in value), "seeded": False, **options}
        if isinstance(window, Tensor) and (window.ndim or times is not None):
            window = broadcast_to(window, shape)
        stage = make_loop(
            lambda early, late: (self.function(early, late), ()),
            *(start, value, shape, axis, self.core_ndim is None),
            reverse=reverse,
            combine=Combine(products=self.products, widened=self.widened, **options),
            keys=None if keys is None else broadcast_to(keys, shape),
            positional=positional or (keys is not None and not options.get("running", True)),
            window=window,
            times=None if times is None else broadcast_to(times, shape),
            why_in_order=self.why_in_order,
        )
        # A kernel by key needs no flag for a first element if it can begin from a true identity.
        needs_start = options.get("exclusive") or stage.positional
        if keys is not None and window is None and needs_start and starts_from_identity(stage):
            return stage.recombined(seeded=True)
        return stage

    def scan(self, value: Tensors, axis: int, reverse: bool = False) -> Tensors:
        """Return the inclusive scan of `value` along `axis`."""
        return self.loop(value, axis, reverse=reverse).outputs[: len(value)]

    def by_key(
        self, value: Tensors, start: Tensors, axis: int, keys: Tensor, **options: Any
    ) -> Tensors:
        """Reduce `value` by `keys` along `axis`, onto `start`, which has one position per key."""
        options |= {"running": False, "seeded": True}
        return self.loop(value, axis, start, keys=keys, **options).outputs

    def total(
        self, start: Tensors, value: Tensors, counts: Tensor, done: Tensor, axis: int = -1
    ) -> Tensors:
        """In order along the loop axis `axis`, the total of the first `counts` elements of `value`.

        Where a series is `done` already, its total is `start`. `counts` are at least 1.
        """

        def step(state: Values, element: Values) -> tuple[Values, Values]:
            (*early, finished), (*late, position, count) = state, element
            joined = choose(position == 0, late, self.function(early, late))
            return [*choose(finished, early, joined), finished | (position + 1 >= count)], ()

        shape = self.loop_shape(value)
        axis %= len(shape)
        elements = [*value, positions(len(shape), axis, shape[axis]), expand_dims(counts, axis)]
        parts = [*start, broadcast_to(done, without(shape, [axis]))], elements, shape, axis
        options: dict[str, Any] = {"finished": len(start), "why_in_order": self.why_in_order}
        return make_loop(step, *parts, self.core_ndim is None, **options).outputs[:-1]

    def segmented(self) -> "Binop":
        """Return this binop with an extra, last bool component that restarts the scan if true."""

        def restarting(early: Values, late: Values) -> Values:
            joined = self.function(early[:-1], late[:-1])
            return [*choose(late[-1], late, joined), early[-1] | late[-1]]

        return attrs.evolve(self, function=restarting)

    def optional(self) -> "Binop":
        """Return this binop with an extra, last bool component that skips the element if false."""

        def skipping(early: Values, late: Values) -> Values:
            joined = choose(early[-1], self.function(early[:-1], late[:-1]), late)
            return [*choose(late[-1], joined, early), early[-1] | late[-1]]

        return attrs.evolve(self, function=skipping)

    def fold(self, earlier: Sequence[tuple[Tensor, Tensors]], last: Tensors) -> Tensors:
        """Combine elementwise the values in `earlier` whose masks hold, in order, and `last`."""
        count, shape = len(last), self.loop_shape(last)
        operands = [*(x for mask, value in earlier for x in (mask, *value)), *last]

        def total(given: Values) -> Values:
            result = given[-count:]
            for k in reversed(range(0, len(given) - count, count + 1)):
                result = choose(given[k], self.function(given[k + 1 :][:count], result), result)
            return result

        if self.core_ndim is None:
            bodies = total([broadcast_read(x, ranges.indices(shape)) for x in operands])
            return [Map.of(shape, body).output() for body in bodies]
        # A loop of one step, with a state that it does not use, maps a function of tensors.
        axis, unused = len(shape), [zeros(shape, BOOL)]
        elements = [expand_dims(x, axis) for x in operands]
        loop = make_loop(lambda state, x: (state, total(x)), unused, elements, (*shape, 1), axis)
        return [reshape(x, old.shape) for x, old in zip(loop.outputs, last)]


def totals(operation: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """The reduction of `x` under a plain `operation`, in the dtype of `x`. An empty one gives 0."""
    return Binop.plain(operation).loop([x], tuple(axes), running=False).output()


def put(x: Tensor, axis: int, keys: Tensor, values: Tensor, distinct: bool = True) -> Tensor:
    """`x` with `values` at the positions `keys` along `axis`. Those out of range are left out."""
    last = Binop(lambda early, late: late)
    return last.by_key([values], [x], axis, trailing(keys, x.ndim), distinct=distinct)[0]


def latest(flags: Tensor, axis: int) -> Tensor:
    """For each position along `axis`, find the last position up to it where `flags` holds, or 0."""
    at = positions(flags.ndim, axis, flags.shape[axis])
    return Binop.plain("maximum").scan([maths.where(flags, at, 0)], axis)[0]


def sum_of_products(a: Tensor, b: Tensor, multiply: Any = maths.multiply) -> Tensor:
    """`a @ b` as a reduction that adds in the dtype of its operands."""
    if b.ndim > 1:
        a, b = (expand_dims(a, -1), b if a.ndim == 1 else expand_dims(b, -3))
    terms = multiply(a, b)
    axes = [terms.ndim - min(b.ndim, 2)]
    if is_complex(terms.dtype):
        parts = (totals("add", part(terms), axes) for part in (maths.real, maths.imag))
        return maths.from_parts(*parts)  # type: ignore[no-any-return]
    return totals("bitwise_or" if terms.dtype == BOOL else "add", terms, axes)


def is_identity(operation: str | None, x: Tensor) -> bool:
    """Whether `x` is visibly a constant that is the identity of `operation`, as 0 is of add."""
    if operation is None or not isinstance(x.stage, Map) or x.stage.body.op != "const":
        return False
    probes = (scalar.const(f(x.dtype), x.dtype) for f in (lowest, highest, lambda _: 1))
    return all(scalar.make(operation, x.stage.body, probe) is probe for probe in probes)


def starts_from_identity(stage: Loop) -> bool:
    """Whether each component of the fold's `start` is visibly the identity of its operation."""
    return all(map(is_identity, stage.operations, stage.start))
