"""A traced `binop` with its identity and dtypes: what scans and reductions settle alike."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from topi.computes import associativity, maths
from topi.computes.algebra import ScalarAlgebra
from topi.computes.carry import carry_dtype, closed, on_scalars, promoted, split_binop
from topi.computes.maps import as_scalar, as_tensor, broadcast_to, scope
from topi.computes.widening import Halves
from topi.errors import TraceError, TypeInferenceError, blaming
from topi.ir import hints, scalar, trace
from topi.ir.cores import Tensors
from topi.ir.dtypes import BOOL, FLOAT64, DType, as_dtype, is_float
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Tensor
from topi.util import trees


@attrs.frozen(eq=False, repr=False)
class Monoid:
    """`update` works in the `carries`, which are at least as wide as the results' `dtypes`."""

    structure: trees.Structure
    dtypes: tuple[DType, ...]
    carries: tuple[DType, ...]
    update: tuple[Scalar, ...]
    products: tuple[int, ...]
    why_in_order: str = ""

    @classmethod
    def trace(
        cls, data: Any, binop: Callable[[Any, Any], Any], dtype: Any, initial: Any = None
    ) -> "Monoid":
        """A component with no `dtype` widens until it holds what `binop` and `initial` give it."""
        structure = trees.structure(data)
        if not trees.leaves(data):
            raise TypeInferenceError("data: expected a tensor or a tuple of them, got an empty one")
        asked = asked_dtypes(dtype, structure)
        given = [
            as_tensor(x).dtype if wanted is None else wanted
            for x, wanted in zip(trees.leaves(data), asked)
        ]
        starts = spread(initial, structure, "initial")
        dtypes = tuple(given)
        while True:
            carries = list(map(carry_dtype, dtypes))
            results = _trace_binop(binop, structure, carries)
            settled = tuple(map(settled_dtype, dtypes, results, starts, asked))
            if settled == dtypes:
                break
            dtypes = settled
        update = list(map(scalar.cast, results, carries))
        products = []
        for k, carry in enumerate(carries):
            if is_float(carry) and _is_plain(update, k) and not trace.current().in_step:
                carries[k] = FLOAT64
                update[k] = scalar.make(update[k].op, *_operands(k, FLOAT64))
                products += [k] if update[k].op == "multiply" else []
        return cls(structure, dtypes, tuple(carries), tuple(update), tuple(products))

    def probed(self, associative: Any, elements: Tensors, initial: Tensors = ()) -> "Monoid":
        """With the reason, if there is one, why it may not be regrouped on these `elements`."""
        if associative is None and scalar.all_commutative(self.update):
            return self
        graph = associativity.as_graph(self.update)
        why = associativity.why_in_order(associative, *graph, elements, initial)
        return attrs.evolve(self, why_in_order=why)

    def carried(self, values: Sequence[Any]) -> tuple[Tensor, ...]:
        """`values` rounded to the results' dtypes, and then in the carries'."""
        return tuple(
            maths.cast(maths.cast(as_tensor(x), dtype), carry)
            for x, dtype, carry in zip(values, self.dtypes, self.carries)
        )

    def identity(self, identity: Any, shape: Shape) -> tuple[Tensor, ...]:
        """`identity` is a value, a tuple, or a function of each component's dtype."""
        values = per_component(identity, self.structure, self.dtypes, "identity")
        for value in values:
            if value is None or isinstance(value, str) or as_tensor(value).shape:
                hint = "" if value is None or isinstance(value, str) else hints.LOOP_NDIM
                raise TypeInferenceError(f"identity: expected a scalar, got {value!r}{hint}")
        return tuple(broadcast_to(x, shape) for x in self.carried(values))

    def initial(self, initial: Any, shape: Shape) -> tuple[Tensor, ...]:
        """A carry-in. One that is wider than the result keeps its precision, up to the carry's."""
        values = list(
            map(as_tensor, per_component(initial, self.structure, self.dtypes, "initial"))
        )
        with blaming("initial"):
            return tuple(
                broadcast_to(rounded if x.type.weak else maths.cast(x, rounded.dtype), shape)
                for x, rounded in zip(values, self.carried(values))
            )

    @property
    def algebra(self) -> ScalarAlgebra:
        return ScalarAlgebra(self.update, self.products, self.why_in_order)

    def segmented(self) -> "Monoid":
        """With a last, bool component: where it is true, what came before is forgotten."""
        return attrs.evolve(
            self,
            dtypes=(*self.dtypes, BOOL),
            carries=(*self.carries, BOOL),
            update=self.algebra.segmented().update,
        )


def spread(value: Any, structure: trees.Structure, what: str) -> list[Any]:
    """One value per component, from a matching tuple or from a single value for all."""
    count = len(trees.leaves(structure))
    if trees.structure(value) is None or (structure is None and what == "initial"):
        return [value] * count
    if trees.structure(value) != structure:
        came = trees.describe(trees.structure(value))
        raise TypeInferenceError(f"{what}: expected {trees.describe(structure)}, got {came}")
    return trees.leaves(value)


def per_component(
    given: Any, structure: trees.Structure, dtypes: Sequence[DType], what: str
) -> list[Any]:
    """`spread`, with each function called on its component's dtype."""
    return [
        spread(value(dtypes[k]), structure, what)[k] if callable(value) else value
        for k, value in enumerate(spread(given, structure, what))
    ]


def asked_dtypes(dtype: Any, structure: trees.Structure) -> list[DType | None]:
    """The dtype that the caller wants for each component, if any."""
    return [
        None if wanted is None or str(wanted) == "" else as_dtype(wanted)
        for wanted in spread(dtype, structure, "dtype")
    ]


def _operands(k: int, dtype: DType, depth: int = 0) -> tuple[Scalar, Scalar]:
    return scalar.variable("state", k, dtype, depth), scalar.variable("late", k, dtype, depth)


def _trace_binop(
    binop: Callable[[Any, Any], Any], structure: trees.Structure, dtypes: Sequence[DType]
) -> tuple[Scalar, ...]:
    with scope() as depth, on_scalars(), Halves().tracing(widens=True):
        early, late = zip(*(_operands(k, dtype, depth) for k, dtype in enumerate(dtypes)))
        results = split_binop(binop, structure, early, late)
    update = closed(results, depth, "binop")
    update = tuple(
        map(_as_weak_as, scalar.rewrite(update, scalar.rebuild), map(as_scalar, results))
    )
    if any(x.op == "read" and x.free for x in scalar.walk(update)):
        raise TraceError("binop cannot index a tensor by its operands; a step of topi.recur can")
    return update


def _as_weak_as(x: Scalar, like: Scalar) -> Scalar:
    return scalar.with_weak(x, like.weak)


def settled_dtype(dtype: DType, result: Scalar, initial: Any, asked: DType | None) -> DType:
    """The dtype of a component after one `binop`. If one was `asked` for, it stays."""
    given = [("binop gives", result)]
    if initial is not None and not callable(initial):
        start = as_tensor(initial)
        value = start.at((0,) * start.ndim)
        # A whole Python float loses nothing, and nor does an infinity that is only ever compared.
        if value.weak and value.op == "const" and is_float(value.dtype) and not is_float(dtype):
            compared = np.isinf(value.value) and result.op in ("maximum", "minimum", "where")
            whole = float(value.value).is_integer() and abs(value.value) < 2**63
            value = as_scalar(0 if compared else int(value.value)) if compared or whole else value
        given += [("initial is", value)]
    for cause, value in given:
        if asked is not None and is_float(value.dtype) and not is_float(asked):
            raise TypeInferenceError(
                f"dtype: {asked} was asked for, but {cause} {value.dtype}, whose fractions it "
                "would lose; ask for a float dtype, or round with topi.cast"
            )
        keeps = asked is not None or value.dtype == carry_dtype(dtype)
        dtype = dtype if keeps else promoted(dtype, value)
    return dtype


def _is_plain(update: Sequence[Scalar], k: int) -> bool:
    """Whether component `k` is a sum or product of its own operands, and no other reads them."""
    return (
        update[k].op in ("add", "multiply")
        and scalar.is_commutative(update[k], k)
        and all(x.free.isdisjoint(update[k].free) for j, x in enumerate(update) if j != k)
    )
