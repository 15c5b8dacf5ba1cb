"""Calling a user's step or binop, and the operands and dtypes that every loop settles alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from topi.computes.elementwise import maps, maths
from topi.computes.elementwise.promotion import convert, holds
from topi.computes.elementwise.widening import Halves
from topi.computes.loops.bodies import Step
from topi.computes.shapes.views import expand_dims
from topi.errors import TraceError, TypeInferenceError, blaming
from topi.ir import Scalar, Shape, TensorType, Values, hints, placeholders, scalar, sizes, trace
from topi.ir.callers import called
from topi.ir.dtypes import DType, is_float, promote
from topi.ir.tensor import Input, Tensor
from topi.util import trees


def promoted(dtype: DType, given: Scalar) -> DType:
    """The dtype that a state of `dtype` widens to, as in NumPy, when it gets `given`."""
    is_argument = given.op == "read" and isinstance(given.tensor.stage, Input)  # A call checks it.
    fits = is_float(given.dtype) or is_float(dtype) or holds(dtype, given) or is_argument
    return promote([(dtype, False), (given.dtype, given.weak and fits)])[0]


def with_loop_axes(values: Sequence[Any], loop_ndim: int | None) -> tuple[list[Tensor], Shape]:
    """Return `values` as tensors, and the shape that their first `loop_ndim` axes broadcast to.

    With no `loop_ndim`, all of the axes broadcast. A 0-d tensor is the same everywhere.
    """
    if loop_ndim is not None and (type(loop_ndim) is not int or loop_ndim < 1):
        raise TypeInferenceError(f"loop_ndim: expected an int from 1 up, got {loop_ndim!r}")
    tensors = [maps.as_tensor(x) for x in values]
    if not tensors:
        raise TypeInferenceError("data: expected a tensor or a tuple of them, got an empty one")
    if loop_ndim is None:
        return tensors, maps.broadcast_shapes(*(x.shape for x in tensors))
    for x in tensors:
        if 0 < x.ndim < loop_ndim:
            raise TypeInferenceError(
                f"data: expected {loop_ndim} loop axes, then any core axes, got shape {x.shape}; "
                "an axis of length 1 broadcasts, and a step may close over a tensor"
            )
    tensors = [at_least(x, loop_ndim) for x in tensors]
    return tensors, maps.broadcast_shapes(*(x.shape[:loop_ndim] for x in tensors))


def at_least(x: Tensor, ndim: int) -> Tensor:
    """`x` with leading axes of length one, if it has fewer than `ndim`."""
    return expand_dims(x, list(range(ndim - x.ndim))) if x.ndim < ndim else x


def with_group_axis(x: Tensor, ndim: int, axis: int) -> Tensor:
    """The first state `x`, with a new `axis` that all groups share if it has under `ndim` axes."""
    return expand_dims(at_least(x, ndim - 1), axis) if 0 < x.ndim < ndim else x


def cast_each(values: Values, dtypes: Sequence[DType]) -> list[Any]:
    """Cast each scalar or tensor of `values` to the matching dtype. A Python int has to fit."""

    def converted(x: Any, dtype: DType) -> Any:
        if isinstance(x, Scalar):
            return convert(x, dtype)
        return maps.apply(lambda v: convert(v, dtype), [x]) if x.type.weak else maths.cast(x, dtype)

    return list(map(converted, values, dtypes))


def first_element(x: Any) -> Scalar:
    """An element of a tensor or a scalar, to stand for its dtype."""
    element: Scalar = x.at((0,) * x.ndim) if isinstance(x, Tensor) else x
    return element


class UserStep:
    """Wraps a user's step or binop to take and give flat lists. `what` names it in errors.

    With `on_scalars` it takes the variables of a loop and gives formulas, which if `lifts` may use
    the indices of a compute. Otherwise it takes and gives tensors. In a call with `widens`, the
    16-bit floats that it closes over become float32.
    """

    def __init__(self, function: Step, what: str, on_scalars: bool, lifts: bool = False) -> None:
        self._function, self._what, self.on_scalars, self._lifts = function, what, on_scalars, lifts
        self._traced: dict[tuple[Any, ...], tuple[Values, Values]] = {}
        self.halves = Halves()

    def __call__(
        self, state: Values, element: Values, widens: bool = True
    ) -> tuple[Values, Values]:
        if not self.on_scalars:
            with self.halves.tracing(widens):
                update, emit = self._function(state, element)
            with blaming(f"{self._what}'s result"):
                update, emit = list(map(maps.as_tensor, update)), list(map(maps.as_tensor, emit))
            return list(map(_as_next, update, state)), emit
        key = widens, *((x.dtype, x.weak) for x in (*state, *element))
        if key not in self._traced:
            self._traced[key] = self._formulas(state, element, widens)
        return self._traced[key]

    def tried(
        self, state: Sequence[TensorType], element: Sequence[TensorType], widens: bool
    ) -> tuple[Values, Values, Values]:
        """Trace the function on stand-ins of these types. Return (stand-ins, update, emitted)."""
        if self.on_scalars:
            names = (*scalar.variables("state", state), *scalar.variables("late", element))
            given: Values = [scalar.with_weak(x, t.weak) for x, t in zip(names, (*state, *element))]
        else:
            given = placeholders([*state, *element], object())
        return given, *self(given[: len(state)], given[len(state) :], widens)

    def _formulas(self, state: Values, element: Values, widens: bool) -> tuple[Values, Values]:
        with maps.scope() as depth, self.halves.tracing(widens), _explaining_scalars():

            def within(x: Scalar) -> Scalar:
                return scalar.node("var", (), x.dtype, x.var._replace(depth=depth), x.weak)

            update, emit = self._function([*map(within, state)], [*map(within, element)])
        for x in (x for x in (*update, *emit) if isinstance(x, Tensor) and x.shape):
            raise TraceError(
                f"{self._what}'s result: expected a scalar, got {x!r}{hints.LOOP_NDIM}"
            )
        closed = maps.close([*update, *emit], depth, self._what, self._lifts)
        results = scalar.rewrite(closed)
        weak = map(scalar.with_weak, results, (maps.as_scalar(x).weak for x in update))
        return list(weak), results[len(update) :]


@contextmanager
def _explaining_scalars() -> Iterator[None]:
    """Within this block, a tensor's attribute used on a scalar raises a hint about `loop_ndim`."""
    try:
        yield
    except AttributeError as error:
        if not isinstance(error.obj, Scalar) or not hasattr(Tensor, error.name or ""):
            raise
        raise TraceError(f"a traced scalar has no {error.name!r}{hints.LOOP_NDIM}") from error


def type_of(x: Any) -> TensorType:
    return x.type if isinstance(x, Tensor) else TensorType((), x.dtype, weak=x.weak)


def require_one_shape(a: Any, b: Any, message: str, hint: str = "") -> None:
    """Require `a` and `b` to have one shape. `message` has a "{}" for the type of each."""
    message = message.format(type_of(a), type_of(b))
    if a.ndim != b.ndim:
        raise TypeInferenceError(message + hint)
    for m, n in zip(a.shape, b.shape):
        trace.require(m, "==", n, message.replace("{", "{{").replace("}", "}}"))


def _as_next(new: Tensor, old: Tensor) -> Tensor:
    """Check that a step's result `new` has the shape of the state `old`, and give it that shape."""
    hint = "; a starting state, as topi.full makes, has the loop's other axes before its own"
    hint *= old.ndim < new.ndim
    require_one_shape(old, new, "the state changes shape in a step, from {} to {}", hint)
    return new if sizes.same_shape(new.shape, old.shape) else maps.mapped(old.shape, new.at)


def leafwise(fn: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The binop that applies `fn` to each component of a state by itself."""
    return lambda early, late: trees.refilled(early, map(fn, *map(trees.leaves, (early, late))))


def split_binop(binop: Any, structure: trees.Structure, early: Values, late: Values) -> list[Any]:
    """The leaves of `binop`'s result, from operands whose leaves are nested as `structure`."""
    operands = (trees.unflatten(structure, x) for x in (early, late))
    result = called("binop", "two arguments, as in binop(early, late)", binop, *operands)
    trees.require(result, structure, "binop's result: expected {}, got {}")
    return trees.leaves(result)
