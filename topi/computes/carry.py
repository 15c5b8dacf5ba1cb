"""Calling a user's step or binop, and settling the dtypes of the state that it carries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from topi.computes import maths
from topi.computes.maps import apply, as_tensor, close
from topi.computes.promotion import convert, holds
from topi.errors import TraceError, TypeInferenceError
from topi.ir import hints
from topi.ir.dtypes import BOOL, FLOAT32, DType, is_float, is_half, promote
from topi.ir.scalar import Scalar
from topi.ir.tensor import Tensor
from topi.util import trees

Typed: TypeAlias = tuple[DType, bool]  # A dtype, and whether it is weak.
# Traces a step on a state of these types, and gives an element of each new state and of each `y`.
Trial: TypeAlias = Callable[[Sequence[Typed]], tuple[Sequence[Scalar], Sequence[Scalar]]]


def carry_dtype(dtype: DType) -> DType:
    """What a state of `dtype` is held in between steps: float32 for a 16-bit float."""
    return FLOAT32 if is_half(dtype) else dtype


def promoted(dtype: DType, given: Scalar) -> DType:
    """The dtype that a state of `dtype` widens to, as in NumPy, when it gets `given`."""
    weak = given.weak and (is_float(given.dtype) or is_float(dtype) or holds(dtype, given))
    return promote([(dtype, False), (given.dtype, weak)])[0]


@contextmanager
def on_scalars() -> Iterator[None]:
    """Around a step or binop with no `loop_ndim`: explains why it has no methods of tensors."""
    try:
        yield
    except AttributeError as error:
        if not isinstance(error.obj, Scalar) or not hasattr(Tensor, error.name or ""):
            raise
        raise TraceError(f"a traced scalar has no {error.name!r}{hints.LOOP_NDIM}") from error


def closed(results: Sequence[Any], depth: int, what: str) -> tuple[Scalar, ...]:
    """`maps.close`, for the results of a step or binop with no `loop_ndim`."""
    for x in results:
        if isinstance(x, Tensor) and x.shape:
            raise TraceError(f"{what}'s result: expected a scalar, got {x!r}{hints.LOOP_NDIM}")
    return close(results, depth, what)


def settle(
    given: Sequence[Any], elements: Sequence[Tensor], tried: Trial
) -> tuple[list[Tensor], list[Typed], list[DType]]:
    """Widen a recurrence's state until a step leaves its dtypes alone.

    Gives the `given` state in the dtypes that it is carried in, its own types, and those of `y`.
    """
    if not elements or not given:
        raise TypeInferenceError("recur needs at least one tensor of data and one value of state")
    blank = False if all(x.dtype == BOOL for x in elements) else 0
    start = [as_tensor(blank if callable(x) else x) for x in given]

    def widened(k: int, new: Scalar) -> Typed:
        if types[k][1]:
            return promote([types[k], (new.dtype, new.weak)])
        return promoted(types[k][0], new), False

    types = [(x.dtype, x.type.weak) for x in start]
    while True:
        update, ys = tried(types)
        wider = [widened(k, x) for k, x in enumerate(update)]
        if wider == types:
            break
        types = wider
    start = [
        maths.cast(
            _as_start(as_tensor(x(dtype)) if callable(x) else own, dtype), carry_dtype(dtype)
        )
        for x, own, (dtype, _) in zip(given, start, types)
    ]
    return start, types, [y.dtype for y in ys]


def _as_start(x: Tensor, dtype: DType) -> Any:
    """`x` as `dtype`. A Python int that does not fit is refused."""
    return apply(lambda value: convert(value, dtype), [x]) if x.type.weak else maths.cast(x, dtype)


def split_step(
    step: Callable[[Any, Any], Any], initial: Any, state: Sequence[Any], data: Any, x: Sequence[Any]
) -> tuple[list[Any], Any]:
    """The new state's leaves, and `y`, from `step` on leaves nested as `initial` and `data`."""
    result = step(
        trees.unflatten(trees.structure(initial), state), trees.unflatten(trees.structure(data), x)
    )
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TraceError(f"step's result: expected (state, y), got {result!r}")
    if trees.structure(result[0]) != trees.structure(initial):
        expected, came = (trees.describe(trees.structure(x)) for x in (initial, result[0]))
        raise TraceError(f"step's new state: expected {expected} like initial, got {came}")
    return trees.leaves(result[0]), result[1]


def split_binop(
    binop: Callable[[Any, Any], Any],
    structure: trees.Structure,
    early: Sequence[Any],
    late: Sequence[Any],
) -> list[Any]:
    """The leaves of `binop`'s result, from operands whose leaves are nested as `structure`."""
    if not callable(binop):
        raise TraceError(f"binop: expected a function of two arguments, got {binop!r}")
    result = binop(trees.unflatten(structure, early), trees.unflatten(structure, late))
    if trees.structure(result) != structure:
        came = trees.describe(trees.structure(result))
        raise TraceError(f"binop's result: expected {trees.describe(structure)}, got {came}")
    return trees.leaves(result)
