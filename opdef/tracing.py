"""Traces one call of an operator: checks its relation, picks an implementation, and runs that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import attrs

from opdef.closures.guards import watch
from opdef.closures.reach import fingerprint
from opdef.conversions import as_tensors, concrete, map_sizes, named, stand_ins, strong, type_of
from opdef.definition import Declaration, overrides, schema
from opdef.definition.solver import IncompleteType, Relation, Reporter, Solver, agree
from strategies import Implementation, Target, dispatch
from strategies.dispatch import Offer
from topi.autodiff.marks import is_recording, recording
from topi.computes.elementwise.maps import mapped
from topi.errors import NeedsTensors, TraceError, TypeInferenceError, blaming
from topi.ir import ANY, Atom, TupleType, ranges, sizes, tensor_types, trace
from topi.lowering.schedule import Label
from topi.lowering.scheduled import traced_as
from topi.util import trees


@attrs.define
class Dispatching(trace.Trace):
    """A trace that picks implementations for `target`, from strategies registered by `as_of`."""

    target: Target = attrs.field(kw_only=True)
    as_of: int = attrs.field(kw_only=True)
    calls: list[Choice] = attrs.Factory(list)  # A nested call comes before its caller.
    subjects: set[str] = attrs.Factory(set)  # The operators whose tuning records it looked up.


class OtherChoice(Exception):
    """Raised when new sizes select another implementation, and so need a new trace."""


def related_type(op: Declaration, attrs: Any, inputs: Sequence[Any]) -> Any:
    """Infer the result type of `op` from the types `inputs`, by solving its type relation."""
    solver, result = Solver(), IncompleteType()
    solver.solve([Relation(op._relation(attrs), [*map(strong, inputs), result])])
    return solver.resolve(result)


def computed_type(
    op: Declaration, attrs: Any, inputs: Sequence[Any], record: trace.Trace | None = None
) -> Any:
    """Infer the result type of `op` by tracing its compute. A data-dependent size is `Any`."""
    with (record or trace.Trace()).active():
        result = _computed(op, op.compute, attrs, stand_ins(named(inputs), itertools.count(-1, -1)))
    return map_sizes(type_of(result), _vague)


def _vague(n: Any) -> Any:
    """Return the size `n`, or `Any` if it depends on data or on a placeholder for an `Any`."""
    unknown = n is ANY or any(a.op == "data" or a.label[0] == "?" for a in sizes.leaves(n))
    return ANY if unknown else n


def check_agreement(related: Any, computed: Any, by: str = "its compute") -> None:
    if not agree(related, computed):
        raise TypeInferenceError(f"its relation says {related}, but {by} gives {computed}")


def offer(op: Declaration, attrs: Any, inputs: Sequence[Any], target: Target, as_of: int) -> Offer:
    """The implementations of `op` for the types `inputs`, best first. Its own compute is last."""
    options: list[Implementation] = []
    if functions := op.strategies.functions(target, as_of):
        shown = [map_sizes(type_, _vague) for type_ in inputs[: op._arity]]
        out_type = computed_type(op, attrs, inputs)
        options += dispatch.ranked(functions, attrs, shown, out_type, target)
    if len(inputs) > op._arity:
        options = [_positional(op, x) for x in options if op._knows(x.compute, inputs)]
    options.append(Implementation(op.compute, f"{op.name}.generic"))
    subject, digest = f"{op.__module__}.{op.name}", cache(partial(fingerprint, op.compute))
    return Offer(subject, target, attrs, options, digest, op.forced)


def _positional(op: Declaration, option: Implementation) -> Implementation:
    """Wrap the `when` of `option`, so that it gets only the types of the positional inputs."""
    if (when := option.when) is None:
        return option
    return option._replace(when=lambda *types: when(*types[: op._arity]))


class Choice:
    """A call of `op`, an operator or a jitted function, and the implementation that it selects.

    It is also a check of the trace, which raises if new sizes would select another.
    """

    def __init__(self, op: Any, offer: Offer, inputs: Sequence[Any], record: Dispatching) -> None:
        self.op, self.name = op, getattr(op, "__name__", "jit")
        self.offer, self.inputs = offer, inputs
        self.within = record.origin  # The operator whose compute made this call, if any.
        self.result: Any = None
        self._types = [type_of(x) for x in inputs]
        # A forced implementation's `when` must be asked also of sizes that depend on data.
        self.leaves = _leaves(self._types if offer.forced else ())
        self.selection = offer.select(self.types(record.values))
        self.chosen = self.selection.chosen
        record.subjects.add(offer.subject)
        if self.selection.declined or self.chosen.when is not None or offer.may_be_tuned:
            record.requirements.append(self)

    def types(self, values: dict[Atom, int]) -> list[Any]:
        """The types of the inputs, with `values` for their sizes."""
        return [concrete(type_, values) for type_ in self._types]

    def check(self, values: dict[Atom, int]) -> None:
        if self.offer.select(self.types(values)) != self.selection:
            raise OtherChoice


@attrs.frozen
class _ShapeFunction:
    """A check that runs the relation on each call's real sizes, and compares it with `result`."""

    op: Declaration
    options: Any = attrs.field(eq=schema.value_key)
    types: tuple[Any, ...]
    result: Any
    by: str

    @property
    def leaves(self) -> frozenset[Atom]:
        return _leaves(self.types)

    def check(self, values: dict[Atom, int]) -> None:
        with blaming(self.op.name):
            related = related_type(self.op, self.options, [concrete(t, values) for t in self.types])
            check_agreement(related, concrete(self.result, values, ANY), self.by)


def apply(op: Declaration, attrs: Any, inputs: Sequence[Any]) -> Any:
    """Trace a call of `op`, with the implementation that the active trace's target picks."""
    watch(op, attrs)
    record, types = trace.current(), tuple(map(type_of, inputs))
    values, own = record.values, Implementation(op.compute, f"{op.name}.generic")
    with blaming(op.name):
        if op.rel is not None and _leaves(types) <= values.keys():
            # On bad input, the relation's error is clearer than the compute's.
            related_type(op, attrs, [concrete(type_, values) for type_ in types])
        chosen = own
        if isinstance(record, Dispatching):
            call = Choice(op, offer(op, attrs, types, record.target, record.as_of), inputs, record)
            chosen = call.chosen

        def traced(marked: bool) -> tuple[Any, bool]:
            with record.labelled(record.label, op.name), recording(marked):
                compute = partial(_computed, op, chosen.compute, attrs)
                return traced_as(chosen.name, chosen.schedule, compute, inputs), marked

        try:  # Stages whose gradient comes from elsewhere are never differentiated.
            result, marked = traced(is_recording() and op.gradient is None)
        except NeedsTensors:
            if chosen.compute is op.compute:
                raise
            result, marked = traced(False)
        by = "its compute" if chosen.compute is op.compute else f"the implementation {chosen.name}"
        if op.rel is not None:
            result = trees.map_leaves(lambda x: x.astype(x.dtype), result)  # No longer weak.
            record.requirements.append(_ShapeFunction(op, attrs, types, type_of(result), by))
        elif chosen.compute is not op.compute:
            wanted, got = computed_type(op, attrs, types), type_of(result)
            if not agree(concrete(wanted, values, ANY), concrete(got, values, ANY)):
                raise TypeInferenceError(f"its compute gives {wanted}, but {by} gives {got}")
    if op.opaque:
        record.barriers.update(trees.present((inputs, result)))
    if is_recording() and op.gradient is not None:
        result = overrides.registered(op, attrs, inputs, result)
    elif is_recording() and chosen.compute is not op.compute:
        with record.labelled(own.name):
            declared = _computed(op, op.compute, attrs, inputs)
        if not (marked and overrides.stands_for(result, declared, inputs)):
            result = overrides.borrowed(declared, result)
    if isinstance(record, Dispatching):
        call.result = result
        record.calls.append(call)
    return result


def applied(op: Declaration, attrs: Any) -> Callable[..., Any]:
    """Return `op`, with `attrs`, as a function of symbolic tensors."""
    return lambda *inputs: apply(op, attrs, inputs)


def apply_to_scalars(op: Declaration, attrs: Any, inputs: Sequence[Any]) -> Any:
    """Call `op` on scalars inside a formula, by inlining its compute with no dispatch."""
    if is_recording() and op.gradient is not None:
        raise NeedsTensors(
            "its registered gradient works on tensors, and this call is inside a topi.compute; "
            "call it on tensors, or register a gradient for the operator that calls it"
        )
    watch(op, attrs)
    return op._invoke(op.compute, attrs, inputs)


def _leaves(types: Sequence[Any]) -> frozenset[Atom]:
    shapes = (t.shape for t in tensor_types(TupleType(types)))
    return frozenset().union(*(sizes.leaves(n) for shape in shapes for n in shape))


def tunable(fn: Callable[..., Any], static: dict[str, Any], *inputs: Any) -> Any:
    """Trace `fn(*inputs, **static)` for `jit`, giving its own loops one tuned schedule."""
    record = trace.current()
    name = getattr(fn, "__name__", "jit")
    if not isinstance(record, Dispatching) or isinstance(fn, Declaration):
        return fn(*inputs, **static)
    subject = f"{getattr(fn, '__module__', '')}.{getattr(fn, '__qualname__', name)}()"
    # Its record holds only a schedule, which stays right when the weights that it reads change.
    digest = cache(partial(fingerprint, fn, with_values=False))
    offered = Offer(subject, record.target, static, [Implementation(fn, name)], digest)
    schedule = Choice(fn, offered, inputs, record).chosen.schedule
    with record.labelled(record.label if schedule is None else Label.of("", schedule)):
        return fn(*inputs, **static)


def _unified(op: Declaration, attrs: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    """Return `inputs` with one name for sizes that the relation of `op` requires to be equal."""
    if op.rel is None or len(tensors := trees.present(inputs)) < 2:
        return inputs
    types, reporter = [strong(type_of(x)) for x in inputs], Reporter()
    with trace.Trace().active(), suppress(Exception):  # `apply` reports its errors.
        op._relation(attrs)([*types, IncompleteType()], reporter)
    names = {atom for atom in _leaves(types) if atom.op == "name"}
    solved = ranges.solve(trace.equalities(reporter._undecided, names), names, {})
    for atom, n in solved.items():
        trace.require(sizes.of_atom(atom), "==", n, "expected equal sizes, got {} and {}")
    for k, x in enumerate(tensors):
        shape = tuple(ranges.substitute(n, solved) for n in x.shape)
        tensors[k] = x if sizes.same_shape(shape, x.shape) else mapped(shape, x.at)
    return trees.refilled(tuple(inputs), tensors)  # type: ignore[no-any-return]


def _computed(
    op: Declaration, compute: Callable[..., Any], attrs: Any, inputs: Sequence[Any]
) -> Any:
    """Run `compute`, which is that of `op` or an implementation, on the tensors `inputs`."""
    for name, value in zip(op.input_names, inputs):
        is_tuple = trees.nests(value) and name != "by"  # Several keys are a tuple too.
        if value is not None and is_tuple != (name in op.sequences):
            expected = "a tuple of tensors" if name in op.sequences else "a tensor"
            raise TypeInferenceError(f"{name}: expected {expected}, got {type_of(value)}")
    result = op._invoke(compute, attrs, _unified(op, attrs, inputs))
    if any(leaf is None for leaf in trees.leaves(result)):
        raise TraceError(f"a compute returns a tensor or a tuple of them, got {result!r}")
    return as_tensors(result)
