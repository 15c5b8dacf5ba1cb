"""The operands of a scan or a reduction: its elements, its traced binop and their dtypes."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from topi.computes.elementwise import as_scalar, as_tensor, broadcast_to, maths
from topi.computes.loops import associativity, carry
from topi.computes.loops.algebra import Binop
from topi.computes.loops.bodies import as_formulas, gathers_by_operands
from topi.computes.loops.carry import UserStep, cast_each
from topi.errors import NeedsTensors, TypeInferenceError, blaming
from topi.ir import DType, Scalar, Shape, Tensor, Tensors, TensorType, Values, graphs, hints, scalar
from topi.ir.dtypes import FLOAT64, as_dtype, carry_dtype, is_complex, is_float
from topi.ir.loops import plain_operation
from topi.util import trees


class ComplexState(Exception):
    """Has the dtypes of a state, of which some are complex. `paired.on_parts` then splits them."""


@attrs.frozen(eq=False, repr=False)
class Monoid:
    """A traced `binop` with the `elements` that it combines, for a scan or a reduction.

    It works in the dtypes `carries`, and gives results in `dtypes`. The shape of each of `elements`
    begins with `shape`. `operations` names each component's op, such as "add", or has None.
    """

    structure: trees.Structure
    dtypes: tuple[DType, ...]
    carries: tuple[DType, ...]
    binop: Binop
    operations: Sequence[str | None]
    shape: Shape
    elements: Tensors

    @classmethod
    def trace(
        cls, data: Any, binop: Any, dtype: Any, initial: Any = None, loop_ndim: int | None = None
    ) -> "Monoid":
        """Trace `binop` on `data`. With no `dtype`, dtypes widen to hold it and `initial`."""
        structure = trees.structure(data)
        tensors, shape = carry.with_loop_axes(trees.leaves(data), loop_ndim)
        cores = [x.shape[len(shape) :] for x in tensors]
        asked, starts = asked_dtypes(dtype, structure), spread(initial, structure, "initial")
        dtypes = [x.dtype if wanted is None else wanted for x, wanted in zip(tensors, asked)]

        def flat(early: Values, late: Values) -> tuple[Values, Values]:
            return carry.split_binop(binop, structure, early, late), ()

        user = UserStep(flat, "binop", on_scalars=loop_ndim is None)
        while True:
            types = list(map(TensorType, cores, map(carry_dtype, dtypes)))
            try:
                operands, update, _ = user.tried(types, types, widens=True)
                if user.on_scalars and gathers_by_operands(update):
                    raise NeedsTensors
            except NeedsTensors:
                if not user.on_scalars:
                    raise
                user = UserStep(flat, "binop", on_scalars=False)
                continue
            results = map(carry.first_element, update)
            settled = list(map(settled_dtype, dtypes, results, starts, asked))
            if settled == dtypes:
                break
            dtypes = settled
        if any(map(is_complex, dtypes)):
            raise ComplexState(dtypes)
        operations = list(map(plain_operation, update, operands, operands[len(types) :]))
        plain = {k: name for k, name in enumerate(operations) if name in ("add", "multiply")}
        floats = (k for k in plain if is_float(dtypes[k]))
        wide = {k: str(plain[k]) for k in floats if _is_alone(k, operands, update)}
        narrow = [t.dtype for t in types]
        carries = tuple(FLOAT64 if k in wide else x for k, x in enumerate(narrow))

        def function(early: Values, late: Values) -> Values:
            results: Values
            if user.on_scalars:
                names = dict(zip(operands, (*early, *late)))
                formulas = [early[k] if k in wide else x for k, x in enumerate(update)]
                results = scalar.replace(formulas, names)
            else:
                results = user(cast_each(early, narrow), cast_each(late, narrow))[0]
            exact = {k: getattr(maths, name)(early[k], late[k]) for k, name in wide.items()}
            return cast_each([exact.get(k, x) for k, x in enumerate(results)], carries)

        traced = Binop(
            function,
            core_ndim=None if user.on_scalars else len(cores[0]),
            products=tuple(k for k, name in wide.items() if name == "multiply"),
            widened=tuple(k for k, name in wide.items() if name == "add" and narrow[k] != FLOAT64),
        )
        rounded = cast_each(cast_each(tensors, dtypes), carries)
        elements = [broadcast_to(x, (*shape, *core)) for x, core in zip(rounded, cores)]
        if not (user.on_scalars or any(cores)):
            traced = Binop.of(as_formulas(traced.loop(elements, ())))
        return cls(structure, tuple(dtypes), carries, traced, operations, shape, elements)

    @property
    def cores(self) -> list[Shape]:
        """Each component's shape after the loop's axes: the part that `binop` takes whole."""
        return [x.shape[len(self.shape) :] for x in self.elements]

    def probed(self, associative: Any, initial: Tensors = (), in_window: bool = False) -> Binop:
        """Return the binop, with `why_in_order` set if it may not be regrouped.

        `associative` is the user's claim; None runs a test. Here tensors get one only `in_window`.
        """
        if not isinstance(associative, bool | None):
            message = f"associative: expected True, False or None, got {associative!r}"
            raise TypeInferenceError(message)
        if associative is not None or all(self.operations):
            why = "associative=False was given" * (associative is False)
        elif self.binop.core_ndim is not None and not in_window:
            why = associativity.NOT_YET
        else:
            why = associativity.counterexample(self.binop.loop(self.elements, ()), tuple(initial))
        return attrs.evolve(self.binop, why_in_order=why)

    def identity(self, identity: Any, shape: Shape) -> list[Tensor]:
        """Broadcast `identity` (a value, tuple or function of a dtype) to states of `shape`."""
        values = per_component(identity, self.structure, self.dtypes, "identity")
        for value, core in zip(values, self.cores):
            if value is None or isinstance(value, str) or as_tensor(value).ndim > len(core):
                expected = f"a number or a tensor of the core shape {core}" if core else "a scalar"
                hint = "" if core or value is None or isinstance(value, str) else hints.LOOP_NDIM
                raise TypeInferenceError(f"identity: expected {expected}, got {value!r}{hint}")
        with blaming("identity"):
            return self._carried([*map(maths.cast, map(as_tensor, values), self.dtypes)], shape)

    def initial(self, initial: Any, shape: Shape, axis: int | None = None) -> list[Tensor]:
        """Broadcast the carry-in `initial` to states of `shape`. It may lack the groups' `axis`."""
        given = map(as_tensor, per_component(initial, self.structure, self.dtypes, "initial"))
        values = [cast_each([x], [t])[0] if x.type.weak else x for x, t in zip(given, self.dtypes)]
        if axis is not None:
            ranks = (len(shape) + len(core) for core in self.cores)
            values = [carry.with_group_axis(x, n, axis) for x, n in zip(values, ranks)]
        with blaming("initial"):
            return self._carried(values, shape)

    def _carried(self, values: Tensors, shape: Shape) -> list[Tensor]:
        pairs = zip(cast_each(values, self.carries), self.cores)
        return [broadcast_to(x, (*shape, *core)) for x, core in pairs]


def _is_alone(k: int, operands: Values, update: Values) -> bool:
    """Whether no other component of a binop reads the operands of component `k`."""
    own, others = operands[k :: len(update)], [x for j, x in enumerate(update) if j != k]
    if isinstance(own[0], Scalar):
        return all(x.free.isdisjoint(update[k].free) for x in others)
    return {x.stage for x in own}.isdisjoint(graphs.walk(others))


def spread(value: Any, structure: trees.Structure, what: str) -> list[Any]:
    """List a value for each leaf of `structure`: from a matching tuple, or `value` repeated."""
    count = len(trees.leaves(structure))
    if trees.structure(value) is None or (structure is None and what == "initial"):
        return [value] * count
    trees.require(value, structure, what + ": expected {}, got {}", TypeInferenceError)
    return trees.leaves(value)


def per_component(
    given: Any, structure: trees.Structure, dtypes: Sequence[DType], what: str
) -> list[Any]:
    """List the value of `given` for each component, calling any function on that one's dtype."""
    pairs = enumerate(zip(spread(given, structure, what), dtypes))
    return [spread(x(t), structure, what)[k] if callable(x) else x for k, (x, t) in pairs]


def asked_dtypes(dtype: Any, structure: trees.Structure) -> list[DType | None]:
    """The dtype that the caller wants for each component, if any."""
    wanted = spread(dtype, structure, "dtype")
    return [None if x is None or str(x) == "" else as_dtype(x) for x in wanted]


def settled_dtype(dtype: DType, result: Scalar, initial: Any, asked: DType | None) -> DType:
    """Widen `dtype` to hold a binop's `result` and `initial`, unless a dtype was `asked` for."""
    if asked is not None and is_complex(result.dtype) and not is_complex(asked):
        raise TypeInferenceError(f"dtype: {asked} was asked for, but binop gives complex numbers")
    given = [("binop gives", result)]
    if initial is not None and not callable(initial):
        value = carry.first_element(as_tensor(initial))
        # A whole Python float loses nothing, and nor does an infinity that is only ever compared.
        if value.weak and value.op == "const" and value.dtype == FLOAT64 and not is_float(dtype):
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
        dtype = dtype if keeps else carry.promoted(dtype, value)
    return dtype
