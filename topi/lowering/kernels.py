"""Kernels: what a back end is asked to run. They hold no sizes, so they double as cache keys.

Every kernel runs over three axes, (OUTER, LENGTH, INNER), whose extents are its first three int64
parameters. Its operands are flat buffers, read by "load" nodes and written by `Store`s; offsets
count elements, and may be negative on a strided input. OUTER and INNER are never empty. LENGTH is
empty only where there are `final_stores`, and then no element may be loaded.

An output may be the very memory of an input that is loaded at the same offset, so an element's
loads come before its stores.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar, cast

import attrs
import numpy as np

from topi.ir import INT64, ONE, TRUE, ZERO, DType, Scalar, make, scalar
from topi.ir.scalar import variables as variables
from topi.util.interning import cached_property

OUTER, LENGTH, INNER = AXES = tuple(scalar.variable("axis", k, INT64) for k in range(3))

Scalars: TypeAlias = tuple[Scalar, ...]
Known: TypeAlias = tuple[tuple[int, int], ...]  # The numbers and the values of some parameters.
T = TypeVar("T")
K = TypeVar("K", bound="Kernel")

# The numbers of the index variables. A kernel has the first three, and "slot" if it has groups.
AXIS_NAMES: tuple[str, ...] = ("outer", "length", "inner", "slot", "series", "lane", "first series")
AXIS_NAMES += tuple(f"{name} {k}" for name in ("line", "along") for k in range(3))


def extra_axis(name: str) -> Scalar:
    """The index variable of one of the `AXIS_NAMES`."""
    return scalar.variable("axis", AXIS_NAMES.index(name), INT64)


def parameter(number: int) -> Scalar:
    return scalar.variable("parameter", number, INT64)


@attrs.frozen
class Store:
    """`operands[operand][offset] = value`, where `guard` holds."""

    operand: int
    # `==` on a scalar builds an expression, so these compare by identity.
    offset: Scalar = attrs.field(eq=id)
    value: Scalar = attrs.field(eq=id)
    guard: Scalar = attrs.field(default=TRUE, eq=id)

    def rewritten(self, rule: Callable[[Scalar, Scalars], Scalar]) -> "Store":
        """Return this store with `scalar.rewrite` by `rule` applied to its three expressions."""
        return Store(self.operand, *scalar.rewrite((self.offset, self.value, self.guard), rule))

    def replaced(self, values: Mapping[Scalar, Scalar]) -> "Store":
        """Return this store with each key of `values` replaced in its three expressions."""
        return Store(self.operand, *scalar.replace((self.offset, self.value, self.guard), values))


def roots_of(stores: Iterable[Store]) -> list[Scalar]:
    return [x for store in stores for x in (store.offset, store.value, store.guard)]


@attrs.frozen(kw_only=True, cache_hash=True)
class Kernel:
    """What every kernel has: the dtypes of its buffers, and `stores` that happen once per element.

    `fault` is the number of the operand, if any, that flags a failed bounds check. Guarded stores
    set it, and any number of threads may store the same 1 there. `schedule` is the one that its
    implementation asks for, if any.
    """

    operands: tuple[DType, ...] = ()
    num_parameters: int = 0
    stores: tuple[Store, ...]
    fault: int | None = None
    schedule: Any = None

    in_place = True  # Whether no element is loaded again once it may have been stored.

    @property
    def ends_early(self) -> bool:
        """Whether data decide how many steps the kernel takes, so that LENGTH is only a bound."""
        return False

    def scalars(self) -> list[Scalar]:
        """The root of every expression in the kernel."""
        return list(_parts(self, Scalar))

    def nodes(self) -> Iterator[Scalar]:
        """Every node of its expressions once, operands first."""
        return scalar.walk(self.scalars())

    def rewritten(self, transform: Callable[[Sequence[Scalar]], Iterable[Scalar]]) -> Self:
        """This kernel with `transform(self.scalars())` in place of its expressions."""
        results = iter(transform(self.scalars()))
        return cast(Self, _mapped(self, lambda x: next(results) if isinstance(x, Scalar) else None))

    def replaced(self, values: Mapping[Scalar, Scalar]) -> Self:
        """This kernel with some nodes replaced, as by `scalar.replace`."""
        return self.rewritten(lambda roots: scalar.replace(roots, values))

    def all_stores(self) -> list[Store]:
        """The `stores`, and then those of any other field, such as `final_stores`."""
        return list(_parts(self, Store))

    @cached_property
    def written(self) -> frozenset[int]:
        """The numbers of the operands that it stores to."""
        return frozenset(store.operand for store in self.all_stores())

    @cached_property
    def loaded(self) -> frozenset[int]:
        """The numbers of the operands that it loads from."""
        return frozenset(x.operand for x in self.nodes() if x.op == "load")

    def with_stores(self, change: Callable[[Store], Iterable[Store]]) -> Self:
        """This kernel with `change(store)` in the place of each of `all_stores`."""

        def changed(part: Any) -> tuple[Store, ...] | None:
            stores = isinstance(part, tuple) and part and isinstance(part[0], Store)
            return tuple(new for store in part for new in change(store)) if stores else None

        return cast(Self, _mapped(self, changed))

    def retyped(self, change: Callable[[DType], DType]) -> Self:
        """This kernel with `change(dtype)` for the dtype of each operand and buffer."""
        return cast(Self, _mapped(self, lambda x: change(x) if isinstance(x, np.dtype) else None))

    def relocated(self, place: Callable[[int, Scalar], tuple[int, Scalar]]) -> Self:
        """This kernel with `place(operand, offset)` for the operand and offset of each access."""

        def load(x: Scalar, args: Scalars) -> Scalar:
            operand, offset = place(x.operand, args[0])
            return scalar.node("load", (offset, args[1]), x.dtype, operand)

        loaded = self.rewritten(lambda roots: scalar.rewrite(roots, load=load))
        return loaded.with_stores(lambda s: [Store(*place(s.operand, s.offset), s.value, s.guard)])

    @property
    def _signature(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("operands", "num_parameters", "fault")}

    @property
    def axes(self) -> Scalars:
        """The kernel's own variables for OUTER, LENGTH and INNER."""
        return AXES

    @cached_property
    def offsets(self) -> Scalars:
        """The offset of each load and of each per-element store."""
        loads = [x.args[0] for x in self.nodes() if x.op == "load"]
        return (*loads, *(store.offset for store in self.stores))

    @cached_property
    def _stride_parameters(self) -> dict[int, list[int]]:
        products = [x.args for x in self.nodes() if x.op == "multiply"]
        return {
            axis.var.number: [b.var.number for a, b in products if a is axis and _is_parameter(b)]
            for axis in self.axes
        }

    def unit_strides(self, axis: Scalar, parameters: Sequence[int], also: int = 0) -> Known:
        """(number, value) for each parameter that multiplies `axis` and is -1, 0, 1 or `also`."""
        numbers = self._stride_parameters[axis.var.number]
        return tuple([(k, parameters[k]) for k in numbers if parameters[k] in (-1, 0, 1, also)])

    def specialized(self, known: Iterable[tuple[int, int]]) -> Self:
        """Return this kernel with a constant for each (parameter number, value) in `known`."""
        return self.replaced({parameter(k): scalar.const(value) for k, value in known})


def _parts(part: Any, kind: type[T]) -> Iterator[T]:
    """Yield each instance of `kind` within `part`, searching tuples and attrs fields deeply."""
    if isinstance(part, kind):
        yield part
    elif isinstance(part, tuple) or attrs.has(type(part)):
        for x in part if isinstance(part, tuple) else attrs.astuple(part, recurse=False):
            yield from _parts(x, kind)


def _mapped(part: Any, change: Callable[[Any], Any]) -> Any:
    """Copy `part`, replacing each nested value x by `change(x)` wherever that is not None."""
    if (new := change(part)) is not None:
        return new
    if isinstance(part, tuple):
        return tuple([_mapped(x, change) for x in part])
    if not attrs.has(type(part)):
        return part
    fields = attrs.asdict(part, recurse=False)
    return attrs.evolve(part, **{name: _mapped(x, change) for name, x in fields.items()})


@attrs.frozen(kw_only=True, cache_hash=True)
class MapKernel(Kernel):
    """A kernel whose elements are independent of each other, and so may run in any order."""


@attrs.frozen(kw_only=True, cache_hash=True)
class RecurKernel(Kernel):
    """A recurrence, run in order along LENGTH. `update` and `stores` see the pre-step state.

    `start` and `final_stores` depend on OUTER and INNER alone; `final_stores` see the last state.
    Once the bool component `finished` is true no step changes the state, so the loop may end there.
    A back end must end it there, as LENGTH may be vast. Such a kernel has no `stores`.
    """

    start: Scalars
    update: Scalars
    final_stores: tuple[Store, ...]
    finished: int | None = None

    @property
    def ends_early(self) -> bool:
        return self.finished is not None


@attrs.frozen(kw_only=True, cache_hash=True)
class ScanKernel(Kernel):
    """A scan of `elements` along LENGTH under `combine`, of the "state" and "late" variables.

    In `stores` the state is the scan's value at that element, and in `final_stores` it is the
    total. If `seeded`, `start` is a carry-in. If not, it is only an output (the first of an
    exclusive scan, the total of nothing), never combined. `combine` may load, at offsets free of
    the axes.

    `products` numbers the components that are plain float products: where regrouping takes one out
    of `SAFE_PRODUCTS`, that stretch is redone in order. So is one over which a `watched` component
    stops being finite, and one that fails the tests in `gates`, which are the first three of an
    `overflow.Gates`. In a `reduction` no per-element store reads the state, and grouping may
    differ from a scan's. A `widened` state is larger than the results that it is rounded to.
    Grouping depends on `combine`, these flags and the extents alone.
    """

    elements: Scalars
    combine: Scalars
    start: Scalars
    seeded: bool
    exclusive: bool
    final_stores: tuple[Store, ...]
    products: tuple[int, ...] = ()
    watched: tuple[int, ...] = ()
    gates: Scalars = ()
    reduction: bool = False
    widened: bool = False
    narrow_sums: tuple[int, ...] = ()  # Plain sums in float64, of floats that have fewer bits.

    @property
    def redoes(self) -> bool:
        """Whether a GPU may have to redo part of the scan in order. Sums are rescaled instead."""
        return bool(self.products or (self.watched and not self.commutative))

    @cached_property
    def commutative(self) -> bool:
        """Whether each component is plainly a sum, a maximum or the like of its own operands."""
        return scalar.all_commutative(self.combine)

    def in_order(self) -> RecurKernel:
        """Return the recurrence that computes this scan one element at a time."""
        state = variables("state", self.start)
        update = scalar.applied(self.combine, late=self.elements)
        if not self.seeded:
            first = make("equal", LENGTH, ZERO)
            update = tuple(make("where", first, x, new) for x, new in zip(self.elements, update))
        seen = {} if self.exclusive else dict(zip(state, update))
        return RecurKernel(
            **self._signature,
            stores=tuple(store.replaced(seen) for store in self.stores),
            start=self.start,
            update=update,
            final_stores=self.final_stores,
        )


# If every prefix of a tile is within these magnitudes, no regrouping left the normal range.
SAFE_PRODUCTS = (2.0**-500, 2.0**500)

POSITION = scalar.variable("state", 0, INT64)


@attrs.frozen(kw_only=True, cache_hash=True)
class CompactKernel(Kernel):
    """A filter: `stores` run only where `mask` holds, with `POSITION` the count kept so far.

    OUTER and INNER have extent one.
    """

    mask: Scalar = attrs.field(eq=id)

    def as_scan(self) -> ScanKernel:
        stores = (attrs.evolve(s, guard=scalar.all_of([self.mask, s.guard])) for s in self.stores)
        counts = counting(self.mask, exclusive=True)
        return ScanKernel(**self._signature, stores=tuple(stores), final_stores=(), **counts)


def counting(mask: Scalar, exclusive: bool) -> dict[str, Any]:
    """The fields of a `ScanKernel` that counts in `POSITION` how often `mask` holds."""
    combine = make("add", POSITION, *variables("late", [POSITION]))
    scan = {"elements": (scalar.cast(mask, INT64),), "combine": (combine,), "start": (ZERO,)}
    return scan | {"seeded": False, "exclusive": exclusive}


def _is_parameter(x: Scalar) -> bool:
    return x.op == "var" and x.var.role == "parameter"


def stride(offset: Scalar, axis: Scalar, *, piecewise: bool = False) -> Scalar | None:
    """How far `offset` moves per step along `axis`, or None if that varies along it.

    With `piecewise`, the answer is for a stretch over which no "index_divide" changes.
    """
    strides: dict[Scalar, Scalar | None] = {axis: ONE}
    for x in scalar.walk([offset]):
        if axis.var not in x.free or (piecewise and x.op == "index_divide"):
            strides[x] = ZERO
        elif x is not axis:
            steps = [step for arg in x.args if (step := strides[arg]) is not None]
            strides[x] = _stride_of(x, steps) if len(steps) == len(x.args) else None
    return strides[offset]


def _stride_of(x: Scalar, steps: list[Scalar]) -> Scalar | None:
    if all(step is ZERO for step in steps):
        return ZERO
    if x.op in ("add", "subtract", "negative"):
        return make(x.op, *steps)
    if x.op == "multiply" and steps[1] is ZERO:
        return make("multiply", steps[0], x.args[1])
    if x.op == "multiply" and steps[0] is ZERO:
        return make("multiply", steps[1], x.args[0])
    return None


def known_value(x: Scalar | None, parameters: Sequence[int]) -> int | None:
    """The value of `x` if it is a constant or one of the `parameters`, and otherwise None."""
    if x is not None and _is_parameter(x):
        return parameters[x.var.number]
    return int(x.value) if x is not None and x.op == "const" else None
