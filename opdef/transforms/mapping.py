"""A function of symbolic tensors, applied to each position of an axis of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from opdef.conversions import as_tensors, result_tensors
from topi.autodiff.batching import Batch
from topi.errors import ArgumentError, AxisError, blaming
from topi.ir import trace
from topi.ir.tensor import Tensor
from topi.util import trees


def per_leaf(axes: Any, value: Any, what: str) -> list[int | None]:
    """List an axis or None for each array in `value`. A single axis covers a whole tuple."""
    if value is None:
        return []
    if not trees.nests(axes):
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
    return trees.unflatten(trees.structure(result), placed)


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
