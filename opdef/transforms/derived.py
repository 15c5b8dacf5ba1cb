"""A function traced for differentiation or for a batch, and the executables derived in that way."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

from opdef.conversions import as_tensors, result_tensors
from opdef.definition.overrides import shaped_like
from opdef.runtime.executable import Executable
from topi.autodiff.batching import Batch
from topi.autodiff.forward import pushforward
from topi.autodiff.marks import recording
from topi.autodiff.reverse import conformed, pullback
from topi.computes.elementwise.maps import as_tensor
from topi.computes.shapes import inserted, zeros_like
from topi.errors import ArgumentError, AxisError, GradientError, blaming
from topi.ir import ANY, Input, Map, Tensor, TensorType, is_float, ranges, trace
from topi.util import postorder, remember, trees

_derived: WeakKeyDictionary[Executable, dict[Hashable, Executable]] = WeakKeyDictionary()


class Recorded:
    """Traces `fn(*inputs)` for differentiation. `fn` must not also close over those tensors."""

    def __init__(self, fn: Callable[..., Any], inputs: Sequence[Any]) -> None:
        with recording():
            result = fn(*inputs)
        self.result = result_tensors(result)
        self.results: list[Tensor] = trees.leaves(self.result)

    def pull(
        self, variables: Sequence[Tensor], cotangents: Sequence[Any], saved: Sequence[Any] = ()
    ) -> list[Tensor]:
        """Return the gradients of `variables`, from `cotangents` and any `saved` result values."""

        def fitted(x: Any, k: int) -> Tensor:
            what = "the cotangent" + f" of result {k}" * (len(self.results) > 1)
            return conformed(shaped_like(as_tensor(x), self.results[k], what), self.results[k])

        given = [
            fitted(g, k) if g is not None and is_float(x.dtype) else None
            for k, (x, g) in enumerate(zip(self.results, cotangents))
        ]
        known = {self.results[k]: fitted(x, k) for k, x in enumerate(saved) if x is not None}
        for x in self.results:
            known |= _parts_in(x, known.get(x, x))
        found = pullback(self.results, given, variables, known)
        return [zeros_like(x) if g is None else g for x, g in zip(variables, found)]

    def push(self, tangents: Mapping[Tensor, Any]) -> tuple[Any, list[Tensor | None]]:
        """Run forward mode. Return the result, and each tensor's tangent (None if not float)."""
        shaped = {x: shaped_like(as_tensor(t), x, "a tangent") for x, t in tangents.items()}
        given = {x: conformed(tangent, x) for x, tangent in shaped.items()}
        results, found = pushforward(self.results, given)
        pairs = zip(results, found)
        filled = [zeros_like(x) if t is None and is_float(x.dtype) else t for x, t in pairs]
        return trees.refilled(self.result, results), filled

    def worth_saving(self, variables: Sequence[Tensor]) -> tuple[bool, ...]:
        """For each result, whether the backward pass would have to compute it again."""
        types = [x.type for x in self.results] * 2
        blanks = [Input.of(-1 - k, type_).output() for k, type_ in enumerate(types)]
        saved, cotangents = blanks[: len(self.results)], blanks[len(self.results) :]
        try:
            with trace.Trace(trace.current().kind).active():
                found = self.pull(variables, cotangents, saved)
        except GradientError:
            found = []  # That is for the backward pass to raise, if one is ever asked for.
        needed = set(postorder(found, lambda x: x.stage.inputs))
        return tuple(x in needed for x in saved)

    @classmethod
    def to_save(cls, fn: Any, inputs: Any, wanted: Sequence[bool]) -> tuple[bool, ...]:
        """Trace `fn` anew; flag the results that `wanted` inputs' gradients would recompute."""
        with trace.Trace().active():
            return cls(fn, inputs).worth_saving([*compress(trees.present(inputs), wanted)])


def _parts_in(x: Tensor, value: Tensor) -> dict[Tensor, Tensor]:
    """If `x` is `complex(a, b)` of two tensors, return {a: value.real, b: value.imag}, else {}."""
    if not isinstance(x.stage, Map) or x.stage.body.op != "complex":
        return {}
    at, parts = ranges.indices(x.shape), zip(x.stage.body.args, (value.real, value.imag))
    reads = [(read.tensor, read, part) for read, part in parts if read.op == "read"]
    return {y: part for y, read, part in reads if y.type == part.type and read is y.at(at)}


def derived(
    base: Executable,
    step: Callable[..., Any],
    *options: Hashable,
    more: Sequence[str] = (),
    declared: Sequence[TensorType] = (),
    workspace: Any = None,
) -> Executable:
    """The cached executable of `step(base.fn, *options, *inputs)`. `more` names further inputs."""
    known, key = _derived.setdefault(base, {}), (step, *options)
    if made := known.get(key):
        return made
    fn, names = partial(step, base.fn, *options), [*base.input_names, *more]
    made = Executable(fn, base.name, names, declared or base.declared, base.target, None, workspace)
    return remember(known, key, made, 32)


def batched(base: Executable, in_axes: tuple[int | None, ...], out_axes: Any) -> Executable:
    """The executable that maps `base` over `in_axes` and stacks the results on `out_axes`."""
    declared = [
        x if axis is None else TensorType(inserted(x.shape, axis % (x.ndim + 1), ANY), x.dtype)
        for x, axis in zip(base.declared, in_axes)
    ]
    return derived(base, over_axes, in_axes, out_axes, declared=declared)


def backward_pass(base: Executable, wanted: tuple[bool, ...]) -> Executable:
    """The executable from the inputs, saved results and cotangents to the `wanted` gradients."""
    return derived(base, _backward, wanted, more=("saved", "cotangent"))


def forward_mode(base: Executable) -> Executable:
    """The executable from the inputs, and a tangent or None for each, to the results' tangents."""
    return derived(base, _tangents, more=("tangents",))


def _backward(fn: Callable[..., Any], wanted: Sequence[bool], *arguments: Any) -> Any:
    *inputs, saved, cotangents = arguments
    variables = list(compress(trees.present(inputs), wanted))
    return tuple(Recorded(fn, inputs).pull(variables, cotangents, saved))


def _tangents(fn: Callable[..., Any], *arguments: Any) -> Any:
    *inputs, tangents = arguments
    given = {x: t for x, t in zip(trees.present(inputs), tangents) if t is not None}
    return tuple(trees.present(Recorded(fn, inputs).push(given)[1]))


def per_leaf(axes: Any, value: Any, what: str) -> list[int | None]:
    """List an axis or None for each array in `value`. A single axis covers a whole tuple."""
    if value is None or not trees.nests(axes):
        return [axes] * len(trees.named_leaves([value], [""]))
    if not trees.nests(value) or not trees.matches(axes, form := trees.structure(value)):
        expected = trees.describe(form) if trees.nests(value) else "an int or None"
        raise ArgumentError(f"{what}: expected {expected}, got {axes}")
    pairs = enumerate(zip(trees.fields(axes), trees.fields(value)))
    return [k for n, pair in pairs for k in per_leaf(*pair, f"{what}[{n}]")]


def over_axes(fn: Callable[..., Any], in_axes: Sequence[Any], out_axes: Any, *inputs: Any) -> Any:
    """Trace `fn` vectorised over `in_axes`, which has an axis or None per array in `inputs`."""
    structure = trees.structure(inputs, arguments=True)
    named = trees.named_leaves(inputs, [f"argument {k}" for k in range(len(inputs))])
    leaves, batch = [x for _, x in named], None
    with blaming("vmap"):
        for k, ((name, value), asked) in enumerate(zip(named, in_axes)):
            if asked is not None:
                x = as_tensors(value)
                axis = _axis(asked, x.ndim, f"in_axes: {name}", "; None leaves an argument whole")
                batch = batch or Batch(x.shape[axis])
                message = f"vmap: {name}: expected {{}} examples on axis {axis}, got {{}}"
                trace.require(batch.size, "==", x.shape[axis], message)
                leaves[k] = batch.example(x, axis)
        if batch is None:
            raise ArgumentError("in_axes: expected an axis for at least one array, got none")
    result = result_tensors(fn(*trees.unflatten(structure, leaves)))
    with blaming("vmap"):
        results = trees.leaves(result)
        batch.rewrite(results)
        pairs = enumerate(zip(results, per_leaf(out_axes, result, "out_axes")))
        placed = [_placed(x, axis, batch, f"out_axes: result {k}") for k, (x, axis) in pairs]
    return trees.refilled(result, placed)


def _placed(x: Tensor, axis: int | None, batch: Batch, what: str) -> Tensor:
    if axis is not None:
        return batch.along(x, _axis(axis, x.ndim + 1, what))
    if x in batch.known:
        raise ArgumentError(f"{what} differs among the examples, so it needs an axis and not None")
    return x


def _axis(axis: int, ndim: int, what: str, hint: str = "") -> int:
    if not -ndim <= axis < ndim:
        raise AxisError(f"{what} has rank {ndim}, and so no axis {axis}{hint}")
    return axis % ndim
